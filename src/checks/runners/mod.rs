//! What autopilot knows of each test runner.
//!
//! To add a runner, write one file that implements [`TestRunner`], and add its name to the list below.

mod invocation;
mod output;
mod own_report;
mod project;
mod syntax;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::RegexSet;

pub use self::invocation::{Invocation, MOST_SELECTED};
use self::output::OutputReader;
pub use self::output::OutputReaders;
pub use self::package_script::script as package_script;
pub use self::project::Project;
use self::syntax::Syntax;
pub use self::syntax::{Coverage, coverage_of, without_launchers};
use super::results::Test;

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
    unittest,
    pytest,
    make,
    maven,
    gradle,
    bun,
    mocha,
    rspec,
    phpunit,
    dotnet,
    tap,
}

/// A runner implements only what applies to it.
trait TestRunner: Sync {
    fn name(&self) -> &'static str;

    /// The commands that would run the project's tests, the best first. There are none unless it is set up for this runner.
    fn detect(&self, _project: &Project) -> Vec<String> {
        Vec::new()
    }

    /// How it is called, and which of its arguments choose the tests.
    fn syntax(&self) -> Option<Syntax> {
        None
    }

    /// Keeps it from answering with an earlier result, or from running code that has been edited since.
    fn bypass_caches(&self, _invocation: &mut Invocation<'_>) {}

    /// Has it run all tests even after a failure, and report each. With [`Self::can_select`], it runs only
    /// [`Invocation::selected`], if there are any.
    fn ask_for_report(&self, _invocation: &mut Invocation<'_>) {}

    /// Has it exit 0 although tests fail. A runner that is reached through one of the scripts in `support/` needs nothing here.
    fn hold_back_failures(&self, _invocation: &mut Invocation<'_>) {}

    fn can_select(&self) -> bool {
        false
    }

    /// The directories in which its build would keep what it has made of the file `removed`, and go on using that.
    fn stale_outputs(&self, _removed: &Path) -> Vec<PathBuf> {
        Vec::new()
    }

    /// The tests in one of the reports that it has been asked for.
    fn read_report(&self, _path: &Path, _project: &Project) -> Option<Vec<Test>> {
        None
    }

    /// Reads what it prints. That counts only where no report has as many tests.
    fn output_reader(&self) -> Option<Box<dyn OutputReader>> {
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

/// The commands that would run the tests of the project in `dir`, the best first.
pub fn candidate_commands(dir: &Path) -> Vec<String> {
    let project = Project::new(dir);
    ALL.iter().map(|runner| runner.detect(&project)).find(|commands| !commands.is_empty()).unwrap_or_default()
}

/// The best of them whose program is installed. If none is, the best of all, so that the preflight can name what is missing.
pub fn detect_command(dir: &Path) -> Option<String> {
    let (commands, project) = (candidate_commands(dir), Project::new(dir));
    let is_installed = |command: &&String| project.has_program(command.split(' ').next().unwrap_or_default());
    commands.iter().find(is_installed).or(commands.first()).cloned()
}

/// Whether each of `tests` can be run again without all the others.
pub fn can_select(tests: &[Test]) -> bool {
    tests.iter().all(|test| ALL.iter().any(|runner| runner.name() == test.runner && runner.can_select()))
}

/// Whether `words` are a call of a runner itself, and not of something that may do more than run tests.
pub fn is_call_of_runner(words: &[String]) -> bool {
    let runners = ALL.iter().filter(|runner| runner.name() != make::Runner.name());
    runners.filter_map(|runner| runner.syntax()).any(|syntax| syntax.arguments(words).is_some())
}

pub fn stale_outputs(removed: &Path) -> impl Iterator<Item = PathBuf> {
    ALL.iter().flat_map(move |runner| runner.stale_outputs(removed))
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

/// Those of `commands` whose condition holds.
fn commands_if<const N: usize>(commands: [(bool, &str); N]) -> Vec<String> {
    commands.into_iter().filter(|(applies, _)| *applies).map(|(_, command)| command.to_owned()).collect()
}

/// A regular expression that matches each of `texts`, in the dialects of JavaScript, Go and PHP.
fn any_of<'a>(texts: impl IntoIterator<Item = &'a str>) -> String {
    let escaped = texts.into_iter().map(|text| pattern!(r"[\\^$.*+?()\[\]{}|/]").replace_all(text, r"\$0"));
    Vec::from_iter(escaped).join("|")
}
