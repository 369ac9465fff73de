//! Vitest, through its JSON report.

use std::path::Path;

use serde::Deserialize;

use super::invocation::NodeProgram;
use super::output::{by_mark, groups_of};
use super::{Invocation, OutputReader, Project, Syntax, TestRunner, jest};
use crate::checks::results::{self, Outcome, Tally, Test, Tests};

pub struct Runner;

impl TestRunner for Runner {
    fn name(&self) -> &'static str {
        "Vitest"
    }

    fn syntax(&self) -> Option<Syntax> {
        Some(Syntax {
            calls: &["vitest run", "vitest"],
            narrowing: "-t --testNamePattern --changed --shard --project --exclude --dir -r --root -c --config",
            with_value: "--reporter --pool --maxWorkers --bail --testTimeout",
            ..Syntax::default()
        })
    }

    fn ask_for_report(&self, invocation: &mut Invocation<'_>) {
        let report = invocation.report_path(self, "-{id}.json");
        // A reporter on the command line takes the place of those in the settings, of which this one writes a file.
        let writes_junit =
            ["'junit'", "\"junit\""].iter().any(|name| invocation.project.settings_mention("vite", name));
        let reporters = ["default"].into_iter().chain(writes_junit.then_some("junit"));
        let reporters = reporters.map(|name| format!("--reporter={name}")).collect();
        invocation.add_node_program(NodeProgram {
            path: r"/vitest/vitest\.mjs$",
            drop: "-w|--watch(=true)?|watch|dev|--bail(=.*)?",
            add: vec![
                // One file for all reporters leaves no place for another report.
                (
                    "--outputFile(=.*|.json.*)?|bench|list|init",
                    vec!["--reporter=json".into(), format!("--outputFile.json={report}")],
                ),
                ("--reporter.*|bench|list|init", reporters),
                ("list|init", vec!["--bail=0".into()]),
                ("-t|--testNamePattern.*", jest::by_title("--testNamePattern", &invocation.selected(self))),
                ("--passWithNoTests.*", jest::by_file(&invocation.selected_files(self))),
            ],
            ..NodeProgram::default()
        });
    }

    fn can_select(&self) -> bool {
        true
    }

    fn read_report(&self, path: &Path, project: &Project) -> Option<Vec<Test>> {
        let report: Report = serde_json::from_str(&results::read_report(path).ok()?).ok()?;
        Some(report.test_results.into_iter().flat_map(|file| file.into_tests(project)).collect())
    }

    fn output_reader(&self) -> Option<Box<dyn OutputReader>> {
        Some(Box::new(Reader::default()))
    }

    fn noise(&self) -> Option<&'static str> {
        Some(r"^\s*✓ |^JSON report written to ")
    }

    fn setup_files(&self) -> &'static [&'static str] {
        &["vite.config", "vitest.config", "vitest.setup", "vitest.workspace"]
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    test_results: Vec<TestFile>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TestFile {
    name: String,
    status: String,
    message: Option<String>,
    assertion_results: Vec<Case>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Case {
    ancestor_titles: Vec<String>,
    title: String,
    status: String,
    failure_messages: Option<Vec<Option<String>>>,
}

impl TestFile {
    fn into_tests(self, project: &Project) -> Vec<Test> {
        let file = project.relative(&self.name);
        let test = |case: Case| {
            let titles =
                case.ancestor_titles.into_iter().filter(|title| !title.is_empty()).chain([case.title]);
            let name = Vec::from_iter([file.clone()].into_iter().chain(titles)).join(" > ");
            let message = Vec::from_iter(case.failure_messages.into_iter().flatten().flatten()).join("\n");
            match case.status.as_str() {
                // The failures of earlier tries stay in the report.
                "passed" => Test { is_flaky: !message.is_empty(), ..Test::new(name, Outcome::Passed) },
                "failed" => Test { message, ..Test::new(name, Outcome::Failed) },
                _ => Test::new(name, Outcome::Skipped),
            }
        };
        let mut tests = Vec::from_iter(self.assertion_results.into_iter().map(test));
        if self.status == "failed" && !tests.iter().any(|test| test.outcome == Outcome::Failed) {
            tests
                .push(Test { message: self.message.unwrap_or_default(), ..Test::new(file, Outcome::Broken) });
        }
        tests
    }
}

#[derive(Default)]
struct Reader(Tally);

impl OutputReader for Reader {
    fn read_line(&mut self, line: &str) {
        let listed = pattern!(r"^ ([✓×↓□]) (\S.* > .+?)(?: \d+ms)?(?: \((?:retry|repeat) x\d+\))?$");
        if let Some([mark, name]) = groups_of(listed, line) {
            self.0.add(name, by_mark(mark));
        } else if let Some([name]) = groups_of(pattern!(r"^ FAIL  (.+?)(?: \[ .* \])?$"), line) {
            self.0.set(name, if name.contains(" > ") { Outcome::Failed } else { Outcome::Broken });
        } else if pattern!(r"^ +Tests  (?:.*\(\d+\)|no tests)$|^No test files found").is_match(line) {
            self.0.add_summary(line);
        }
    }

    fn finish(self: Box<Self>) -> Option<Tests> {
        self.0.summed(Runner.name())
    }
}
