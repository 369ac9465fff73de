//! One run of a check's command, with all that the test runners behind it are asked through.
//!
//! A script or a Makefile may hide the real command. So a runner is asked through a variable where it has one, and else
//! through a wrapper: a script of the runner's name, first on PATH, that adds arguments and starts the real program.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use tempfile::TempDir;

use super::{ALL, OutputReaders, Project, TestRunner, tap};
use crate::checks::declaration::first_part;
use crate::checks::renames::without_case;
use crate::checks::results::{Outcome, Test, Tests, Watch};

const WRAPPER: &str = include_str!("support/wrapper.sh");
const PYTHON_START: &str = include_str!("support/python_start.py");
const NODE_PRELOAD: &str = include_str!("support/preload.cjs");

/// The name of each file in a runner's directory that is to be read starts with this.
const REPORT: &str = "report";

/// While this file exists, a runner that fails adds its exit code to it, and exits 0.
const EXIT_CODES: &str = "exit-codes";

/// With more tests than this, a runner runs all.
pub const MOST_SELECTED: usize = 100;

pub struct Invocation<'a> {
    pub project: &'a Project,
    /// The command as the user typed it, with any flags that have been added.
    pub line: String,
    /// The check's own variables, and those that have been added.
    pub variables: BTreeMap<String, String>,
    selected: &'a [Test],
    dir: TempDir,
    files: Vec<(PathBuf, String)>,
    wrappers: BTreeMap<&'static str, String>,
    node_programs: Vec<NodeProgram>,
    watches: Vec<(&'static str, Watch)>,
}

/// A runner that is a script for Node, and so is not found through PATH. `support/preload.cjs` changes its arguments.
#[derive(Default, Serialize)]
pub struct NodeProgram {
    /// A regular expression for the real path of the script.
    pub path: &'static str,
    /// Whether it only starts the runners, as turbo does.
    pub is_launcher: bool,
    /// A regular expression for the arguments to take out, each with any number that follows it.
    pub drop: &'static str,
    /// Arguments to add, each group unless an argument matches its regular expression. `{id}` is unique to a process.
    pub add: Vec<(&'static str, Vec<String>)>,
}

impl<'a> Invocation<'a> {
    pub fn new(project: &'a Project, line: &str, variables: &[(String, String)]) -> io::Result<Self> {
        let mut invocation = Self {
            project,
            line: line.to_owned(),
            variables: variables.iter().cloned().collect(),
            selected: &[],
            dir: tempfile::Builder::new().prefix("autopilot-tests-").tempdir()?,
            files: Vec::new(),
            wrappers: BTreeMap::new(),
            node_programs: Vec::new(),
            watches: Vec::new(),
        };
        ALL.iter().for_each(|runner| runner.bypass_caches(&mut invocation));
        Ok(invocation)
    }

    /// Asks every runner for a report. One that has tests among `selected` runs only those.
    pub fn ask_for_reports(&mut self, selected: &'a [Test]) -> io::Result<()> {
        self.selected = selected;
        ALL.iter().for_each(|runner| runner.ask_for_report(self));
        let dir = self.dir.path().to_owned();
        if !self.node_programs.is_empty() {
            self.files.push((dir.join("preload.cjs"), NODE_PRELOAD.to_owned()));
            self.files.push((dir.join("programs.json"), serde_json::json!(self.node_programs).to_string()));
            self.wrap("node", r#"export NODE_OPTIONS=${NODE_OPTIONS%"$preload"}$preload"#);
        }
        for (path, text) in &self.files {
            fs::create_dir_all(path.with_file_name(""))?;
            fs::write(path, text)?;
        }
        if self.wrappers.is_empty() {
            return Ok(());
        }
        let bin = dir.join("bin");
        fs::create_dir(&bin)?;
        for (program, script) in &self.wrappers {
            fs::write(dir.join(format!("{program}.sh")), script)?;
            fs::write(bin.join(program), WRAPPER)?;
            fs::set_permissions(bin.join(program), fs::Permissions::from_mode(0o755))?;
        }
        self.prepend("PATH", &bin.display().to_string(), ":");
        Ok(())
    }

    /// Keeps a failing test from stopping the steps of the command that come after it, such as more tests or a linter.
    pub fn hold_back_failures(&mut self) -> io::Result<()> {
        ALL.iter().for_each(|runner| runner.hold_back_failures(self));
        fs::write(self.dir.path().join(EXIT_CODES), "")
    }

    /// The first exit code that a runner has held back.
    pub fn held_back_code(&self) -> Option<i32> {
        fs::read_to_string(self.dir.path().join(EXIT_CODES)).ok()?.lines().next()?.parse().ok()
    }

    /// The tests of all runners, once the command has ended. `printed` has read all of its output.
    pub fn into_tests(self, printed: OutputReaders) -> Option<Tests> {
        let mut printed = printed.finish();
        let mut all = Vec::from_iter(ALL.iter().filter_map(|runner| {
            match (self.reported_by(*runner), printed.remove(runner.name())) {
                (Some(reported), Some(printed)) => Some(reported.completed_by(printed)),
                (reported, printed) => reported.or(printed),
            }
        }));
        // Several runners can be told to print TAP, and their tests must not count twice.
        if let Some((last, others)) = all.split_last()
            && last.runner == tap::Runner.name()
            && others.iter().any(|other| other.total() == last.total())
        {
            all.pop();
        }
        all.into_iter().reduce(Tests::join)
    }

    fn reported_by(&self, runner: &dyn TestRunner) -> Option<Tests> {
        let entries = self.dir_of(runner).read_dir().into_iter().flatten().flatten();
        let is_report = |entry: &fs::DirEntry| {
            let name = entry.file_name().to_string_lossy().into_owned();
            name.starts_with(REPORT) || name.ends_with(".trx")
        };
        let mut files = Vec::from_iter(entries.filter(is_report).map(|entry| entry.path()));
        let watches = self.watches.iter().filter(|(owner, _)| *owner == runner.name());
        files.extend(watches.flat_map(|(_, watch)| watch.written()));
        files.sort();
        let reports = files.iter().filter_map(|file| runner.read_report(file, self.project));
        let cases = reports.reduce(|all, more| [all, more].concat())?;
        Some(Tests::counted(runner.name(), cases).of_runner(runner.name()))
    }

    fn dir_of(&self, runner: &dyn TestRunner) -> PathBuf {
        self.dir.path().join(runner.name().replace(' ', "-"))
    }

    /// Where `runner` is to write a report. `ending` tells it from the runner's other reports.
    pub(super) fn report_path(&mut self, runner: &dyn TestRunner, ending: &str) -> String {
        self.add_file(runner, "keep", "");
        self.dir_of(runner).join(format!("{REPORT}{ending}")).display().to_string()
    }

    /// Puts a file beside the runner's reports, and gives its path.
    pub(super) fn add_file(&mut self, runner: &dyn TestRunner, name: &str, text: &str) -> String {
        let path = self.dir_of(runner).join(name);
        self.files.push((path.clone(), text.to_owned()));
        path.display().to_string()
    }

    /// For a runner that writes its reports into `dir`, in the project, without being asked.
    pub(super) fn watch(&mut self, runner: &dyn TestRunner, dir: &Path) {
        self.watches.push((runner.name(), Watch::new(&self.project.dir, dir)));
    }

    /// `script` is bash, and can use the functions of `support/wrapper.sh`.
    pub(super) fn wrap(&mut self, program: &'static str, script: &str) {
        if self.project.has_program(program) {
            *self.wrappers.entry(program).or_default() += &format!("{script}\n");
        }
    }

    /// Has each Python process call the function `patch` of `script`, when it has imported `module`.
    pub(super) fn add_to_python(&mut self, runner: &dyn TestRunner, module: &str, script: &str) {
        for (name, text) in [("sitecustomize.py", PYTHON_START), ("module", module), ("patch.py", script)] {
            self.add_file(runner, name, text);
        }
        self.prepend("PYTHONPATH", &self.dir_of(runner).display().to_string(), ":");
    }

    pub(super) fn add_node_program(&mut self, program: NodeProgram) {
        if self.may_use("package.json", "node") {
            self.node_programs.push(program);
        }
    }

    /// Whether the command names `program`, or the project has a file that is named `manifest`. A wrapper is not put in
    /// place without a reason, since a build system may store its path.
    pub(super) fn may_use(&self, manifest: &str, program: &str) -> bool {
        self.names(program) || self.project.has_file_named(|name| name == manifest)
    }

    pub(super) fn names(&self, program: &str) -> bool {
        self.line.split(|c: char| !c.is_alphanumeric()).any(|word| word == program)
    }

    /// The tests to select by name. There are none if that would take too long a list.
    pub(super) fn selected(&self, runner: &dyn TestRunner) -> Vec<&'a Test> {
        let mut own = Vec::from_iter(self.selected.iter().filter(|test| test.runner == runner.name()));
        let mut seen = BTreeSet::new();
        own.retain(|test| seen.insert(without_case(&test.name)));
        let has_names = own.iter().all(|test| test.outcome != Outcome::Broken);
        if has_names && own.len() <= MOST_SELECTED { own } else { Vec::new() }
    }

    /// For a runner whose names begin with a path.
    pub(super) fn selected_files(&self, runner: &dyn TestRunner) -> BTreeSet<&'a str> {
        self.selected
            .iter()
            .filter(|test| test.runner == runner.name())
            .map(|test| first_part(&test.name))
            .collect()
    }

    pub(super) fn variable(&self, name: &str) -> Option<String> {
        self.variables
            .get(name)
            .cloned()
            .or_else(|| std::env::var(name).ok())
            .filter(|value| !value.is_empty())
    }

    pub(super) fn set(&mut self, name: &str, value: &str) {
        self.variables.insert(name.to_owned(), value.to_owned());
    }

    /// Puts `value` before what the variable holds already.
    pub(super) fn prepend(&mut self, name: &str, value: &str, separator: &str) {
        let parts = Vec::from_iter([value.to_owned()].into_iter().chain(self.variable(name)));
        self.set(name, &parts.join(separator));
    }

    /// Adds `flags` to the line if it is one plain call of `runner`.
    pub(super) fn add_flags(&mut self, runner: &dyn TestRunner, flags: &str) {
        let is_plain = !self.line.contains([';', '&', '|', '<', '>', '`', '(', '#', '\n']);
        let words = shlex::split(&self.line).filter(|_| is_plain).unwrap_or_default();
        let is_call = runner.syntax().is_some_and(|syntax| syntax.arguments(&words).is_some());
        if is_call && !words.iter().any(|word| word == "--") {
            self.line += &format!(" {flags}");
        }
    }
}

/// `words` as bash reads them back.
pub(super) fn quoted<S: AsRef<str>>(words: impl IntoIterator<Item = S>) -> String {
    let words = Vec::from_iter(words);
    shlex::try_join(words.iter().map(AsRef::as_ref)).unwrap_or_default()
}
