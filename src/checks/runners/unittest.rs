//! Python's unittest, and Django's runner, which builds on it. A script that Python loads at its start writes the report.

use std::path::Path;

use super::output::groups_of;
use super::{Invocation, OutputReader, Project, Syntax, TestRunner, own_report, pytest};
use crate::checks::results::{Outcome, Tally, Test, Tests};

pub struct Runner;

impl TestRunner for Runner {
    fn name(&self) -> &'static str {
        "unittest"
    }

    /// pytest runs these tests too, and is preferred where it is there.
    fn detect(&self, project: &Project) -> Vec<String> {
        let files = Vec::from_iter(pytest::test_files(project));
        let needs_pytest = |path: &&Path| {
            let source = project.read(path).unwrap_or_default();
            pattern!(r"(?m)^(?:(?:async )?def test|(?:import|from) pytest)").is_match(&source)
        };
        let has_cases = |path: &&Path| project.read(path).is_some_and(|source| source.contains("TestCase"));
        let has_venv = project.has(".venv/bin/python");
        let has_pytest = project.has_program(if has_venv { ".venv/bin/pytest" } else { "pytest" });
        let has_locked_pytest = project.mentions(&["uv.lock", "poetry.lock"], "\"pytest\"");
        if has_pytest
            || has_locked_pytest
            || pytest::is_set_up(project)
            || files.iter().any(needs_pytest)
            || !files.iter().any(has_cases)
        {
            return Vec::new();
        }
        // Discovery looks only into packages.
        let is_plain_dir =
            |dir: &&str| files[0].starts_with(dir) && !project.has(&format!("{dir}/__init__.py"));
        let start = ["tests", "test"].into_iter().find(is_plain_dir).map(|dir| format!(" discover -s {dir}"));
        let pythons = super::commands_if([
            (project.has("uv.lock"), "uv run python"),
            (project.has("poetry.lock"), "poetry run python"),
            (has_venv, ".venv/bin/python"),
            (true, "python3"),
        ]);
        Vec::from_iter(
            pythons
                .iter()
                .map(|python| format!("{python} -m unittest{}", start.as_deref().unwrap_or_default())),
        )
    }

    fn syntax(&self) -> Option<Syntax> {
        Some(Syntax {
            calls: &["unittest discover", "unittest"],
            narrowing: "-k -p --pattern -h",
            with_value: "--durations -t",
            is_test_file: Some(|name| name.starts_with("test") && name.ends_with(".py")),
            ..Syntax::default()
        })
    }

    fn ask_for_report(&self, invocation: &mut Invocation<'_>) {
        let has_tests =
            invocation.project.has_file_named(|name| name.contains("test") && name.ends_with(".py"));
        if has_tests && (invocation.names("unittest") || !invocation.names("pytest")) {
            let ids =
                Vec::from_iter(invocation.selected(self).iter().map(|test| test.name.replace("::", ".")));
            invocation.add_file(self, "selected", &ids.join("\n"));
            invocation.add_to_python(self, "unittest.runner", include_str!("support/unittest_report.py"));
        }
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
}

#[derive(Default)]
struct Reader {
    tally: Tally,
    /// A test whose result is on the next line, after the first line of its docstring.
    unfinished: Option<String>,
    /// How many tests it has run, until the line that says how they came out.
    total: Option<u64>,
}

impl OutputReader for Reader {
    fn read_line(&mut self, line: &str) {
        // Since Python 3.11, the name in brackets ends with that of the function.
        let name_of = |function: &str, class: &str| {
            format!("{}::{function}", class.strip_suffix(&format!(".{function}")).unwrap_or(class))
        };
        if let Some([function, class]) = groups_of(pattern!(r"^(test\w*) \(([\w.]+)\)(?:$| \.\.\. )"), line) {
            self.unfinished = Some(name_of(function, class));
        } else if let Some([function, class]) =
            groups_of(pattern!(r"^(?:FAIL|ERROR): (test\w*) \(([\w.]+)\)"), line)
        {
            let outcome = if class.contains("_FailedTest") { Outcome::Broken } else { Outcome::Failed };
            self.tally.set(name_of(function, class), outcome);
        } else if let Some([total]) = groups_of(pattern!(r"^Ran (\d{1,9}) tests? in [\d.]+s$"), line) {
            self.total = total.parse().ok();
        } else if let Some(total) =
            self.total.take_if(|_| pattern!(r"^(?:OK|FAILED|NO TESTS RAN)\b").is_match(line))
        {
            let sum = |regex: &regex::Regex| {
                regex.captures_iter(line).filter_map(|it| it[1].parse::<u64>().ok()).sum::<u64>()
            };
            let failed = sum(pattern!(r"(?:\(|, )(?:failures|errors|unexpected successes)=(\d{1,9})"));
            let skipped = sum(pattern!(r"(?:skipped|expected failures)=(\d{1,9})"));
            let passed = total.saturating_sub(failed + skipped);
            self.tally.add_summary(&format!("{passed} passed, {failed} failed, {skipped} skipped"));
        }
        if self.unfinished.is_some()
            && let Some([word]) = groups_of(pattern!(r"(?:^| \.\.\. )(ok$|skipped |expected failure$)"), line)
        {
            let outcome = if word == "ok" { Outcome::Passed } else { Outcome::Skipped };
            self.tally.add(self.unfinished.take().unwrap_or_default(), outcome);
        }
    }

    fn finish(self: Box<Self>) -> Option<Tests> {
        self.tally.summed(Runner.name())
    }
}
