//! Jest, through its results as JSON.

use std::collections::BTreeSet;
use std::path::Path;

use super::invocation::NodeProgram;
use super::output::{Groups, by_mark, groups_of};
use super::{Invocation, OutputReader, Project, Syntax, TestRunner, any_of, own_report};
use crate::checks::results::{Outcome, Tally, Test, Tests};

pub struct Runner;

impl TestRunner for Runner {
    fn name(&self) -> &'static str {
        "Jest"
    }

    fn syntax(&self) -> Option<Syntax> {
        Some(Syntax {
            calls: &["jest", "react-scripts test"],
            narrowing: "-t --testNamePattern --testPathPattern --testPathPatterns --testPathIgnorePatterns -o --onlyChanged \
                -f --onlyFailures --changedSince --lastCommit --findRelatedTests --listTests --showConfig --shard \
                --selectProjects --ignoreProjects -c --config",
            with_value: "-w --maxWorkers --reporters --testTimeout --coverageReporters",
            ..Syntax::default()
        })
    }

    fn ask_for_report(&self, invocation: &mut Invocation<'_>) {
        let processor = invocation.add_file(self, "results.cjs", include_str!("support/jest-results.cjs"));
        // Jest takes only one processor. If the project has its own, the output is read.
        let has_own = invocation.project.settings_mention("jest.config", "testResultsProcessor");
        let reporting =
            if has_own { "--verbose".to_owned() } else { format!("--testResultsProcessor={processor}") };
        invocation.add_node_program(NodeProgram {
            path: r"/jest(-cli)?/bin/jest\.js$|/react-scripts/scripts/test\.js$",
            drop: "--watch(All)?(=true)?|-b|--bail(=.*)?",
            add: vec![
                ("", vec!["--bail=0".to_owned()]),
                ("--testResultsProcessor.*", vec![reporting]),
                ("-t|--testNamePattern.*", by_title("--testNamePattern", &invocation.selected(self))),
                ("--runTestsByPath|--testPathPattern.*", by_file(&invocation.selected_files(self))),
            ],
            ..NodeProgram::default()
        });
    }

    fn can_select(&self) -> bool {
        true
    }

    fn read_report(&self, path: &Path, project: &Project) -> Option<Vec<Test>> {
        own_report::read(path, project)
    }

    fn output_reader(&self) -> Option<Box<dyn OutputReader>> {
        Some(Box::new(Reader::default()))
    }

    fn noise(&self) -> Option<&'static str> {
        Some(r"^\s*(?:[✓√] |PASS\b)")
    }

    fn setup_files(&self) -> &'static [&'static str] {
        &["jest.config", "jest.setup"]
    }
}

/// The arguments that leave only `files`. They go by their bare names, since a runner may start in a package's directory.
pub(super) fn by_file(files: &BTreeSet<&str>) -> Vec<String> {
    let names = Vec::from_iter(files.iter().filter_map(|file| Some(file.rsplit('/').next()?.to_owned())));
    let are_plain = !names.is_empty() && names.iter().all(|name| pattern!(r"^\w[\w.-]*$").is_match(name));
    if are_plain { [vec!["--passWithNoTests=true".to_owned()], names].concat() } else { Vec::new() }
}

/// The flag that leaves only the tests with the titles of `tests`. There is none if they are empty.
pub(super) fn by_title(flag: &str, tests: &[&Test]) -> Vec<String> {
    let titles = any_of(tests.iter().filter_map(|test| test.name.rsplit(" > ").next()));
    Vec::from_iter((!tests.is_empty()).then(|| format!("{flag}=(?:{titles})$")))
}

#[derive(Default)]
struct Reader {
    tally: Tally,
    groups: Groups,
    file: String,
    /// Whether the lines are the list of a file's tests, which `--verbose` prints.
    is_listing: bool,
}

impl OutputReader for Reader {
    fn read_line(&mut self, line: &str) {
        let was_listing = std::mem::take(&mut self.is_listing);
        if let Some([file]) = groups_of(pattern!(r"^ ?(?:PASS|FAIL) +(?:\./)?(.+?)(?: \(\d.*\))?$"), line) {
            (self.file, self.is_listing) = (file.to_owned(), true);
            self.groups.open("", file);
        } else if let Some(title) = line.strip_prefix("  ● ") {
            match title {
                "Console" => {}
                "Test suite failed to run" => self.tally.set(&self.file, Outcome::Broken),
                _ => self
                    .tally
                    .set(format!("{} > {}", self.file, title.replace(" › ", " > ")), Outcome::Failed),
            }
        } else if was_listing
            && let Some([indent, text]) = groups_of(pattern!(r"^( +)(\S.*?)(?: \(\d+ m?s\))?$"), line)
        {
            self.is_listing = true;
            match groups_of(pattern!(r"^([✓√✕×]|○ skipped|✎ todo) (.*)"), text) {
                Some([mark, title]) => self.tally.add(self.groups.name(indent, title), by_mark(mark)),
                None => self.groups.open(indent, text),
            }
        } else if pattern!(r"^Tests: +.*\d+ total$|^No tests found").is_match(line) {
            self.tally.add_summary(line);
        }
    }

    fn finish(self: Box<Self>) -> Option<Tests> {
        self.tally.summed(Runner.name())
    }
}
