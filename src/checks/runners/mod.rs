//! What autopilot knows of each test runner.
//!
//! To add a runner, write one file that implements [`TestRunner`], and add its name to the list below.

mod names;
mod project;

use std::path::Path;
use std::sync::LazyLock;

use regex::RegexSet;

use self::project::Project;
use super::results::Tests;

/// Declares each module, and lists the `Runner` in it.
macro_rules! runners {
    ($($name:ident,)*) => {
        $(mod $name;)*
        const ALL: &[&dyn TestRunner] = &[$(&$name::Runner),*];
    };
}

// Of the runners that a project is set up for, the first one here gives its test command.
runners! {
    nextest,
    cargo,
    package_script,
    jest,
    vitest,
    node,
    go,
    pytest,
    make,
}

/// A runner implements only what applies to it.
trait TestRunner: Sync {
    /// The command that runs the project's tests, if the project is set up for this runner.
    fn detect(&self, _project: Project<'_>) -> Option<&'static str> {
        None
    }

    /// The command with the flags that have it run and name every test, if it is a call of this runner that lacks them.
    fn with_all_tests_named(&self, _command: &Command<'_>, _project: Project<'_>) -> Option<String> {
        None
    }

    /// A variable that does the same, and so also works from behind `make` or a script.
    fn variable(&self) -> Option<(&'static str, String)> {
        None
    }

    /// The tests in `output`, if this runner has written some of it.
    fn read(&self, _output: &str) -> Option<Tests> {
        None
    }

    /// A regular expression for the lines of its output that only say that all is well so far.
    fn noise(&self) -> Option<&'static str> {
        None
    }

    /// The files that say which tests it runs, and how. A name may leave out the extension.
    fn setup_files(&self) -> &'static [&'static str] {
        &[]
    }
}

/// One plain command, with no pipe or second command in it.
struct Command<'a> {
    line: &'a str,
    words: Vec<&'a str>,
}

impl<'a> Command<'a> {
    fn new(line: &'a str) -> Self {
        Self { line, words: line.split_whitespace().collect() }
    }

    /// Whether no word starts with any of `flags`.
    fn lacks(&self, flags: &[&str]) -> bool {
        !self.words.iter().any(|word| flags.iter().any(|flag| word.starts_with(flag)))
    }

    fn with_flag_after(&self, subcommand: &str, flag: &str) -> String {
        self.line.replacen(&format!(" {subcommand}"), &format!(" {subcommand} {flag}"), 1)
    }

    fn with_last_flag(&self, flag: &str) -> String {
        format!("{} {flag}", self.line)
    }

    /// The program that it starts, directly or through npx and its like, unless a reporter has been chosen already.
    fn javascript_program(&self) -> Option<&'a str> {
        let is_plain = !["--verbose", "--reporter", "--json", " -- ", "|", ";"]
            .iter()
            .any(|part| self.line.contains(part));
        let is_launcher = |word: &&&str| word.contains('=') || ["npx", "pnpm", "yarn", "exec"].contains(word);
        self.words.iter().find(|word| !is_launcher(word)).filter(|_| is_plain)?.rsplit('/').next()
    }
}

/// The command that runs the tests of the project in `dir`.
pub fn detect_command(dir: &Path) -> Option<&'static str> {
    ALL.iter().find_map(|runner| runner.detect(Project(dir)))
}

/// `line` with the flags that have its runner run and name every test, which most do only when asked. Only autopilot's
/// own runs are changed like this. The agent's stay terse, and so stay cheap.
pub fn with_all_tests_named(line: &str, dir: &Path) -> Option<String> {
    if line.contains([';', '&', '|', '<', '>', '`', '(', '#', '\n']) {
        return None;
    }
    ALL.iter().find_map(|runner| runner.with_all_tests_named(&Command::new(line), Project(dir)))
}

/// The variables that ask for the same.
pub fn variables() -> impl Iterator<Item = (&'static str, String)> {
    ALL.iter().filter_map(|runner| runner.variable())
}

/// Reads the tests of every runner that shows in `output`.
pub fn read_tests(output: &str) -> Option<Tests> {
    ALL.iter().filter_map(|runner| runner.read(output)).reduce(Tests::join)
}

pub fn setup_files() -> impl Iterator<Item = &'static str> {
    ALL.iter().flat_map(|runner| runner.setup_files()).copied()
}

/// The output without the lines that only say that a test has passed, so that its end shows what went wrong.
pub fn without_passes(output: &str) -> String {
    static NOISE: LazyLock<RegexSet> = LazyLock::new(|| {
        RegexSet::new(ALL.iter().filter_map(|runner| runner.noise())).expect("fixed patterns")
    });
    let mut in_passed_block = false;
    let is_kept = |line: &&str| {
        // TAP follows each `ok` with a block of details.
        let is_tap_pass = pattern!(r"^\s*ok \d+ ").is_match(line);
        let is_dropped = in_passed_block && pattern!(r"^\s+(?:---|\.\.\.|\w+: .*)$").is_match(line);
        in_passed_block = is_tap_pass || is_dropped;
        !(in_passed_block || line.trim().is_empty() || NOISE.is_match(line))
    };
    output.lines().filter(is_kept).collect::<Vec<_>>().join("\n")
}
