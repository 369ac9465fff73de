//! pytest, terse or verbose, and with xdist.

use std::collections::BTreeMap;

use walkdir::WalkDir;

use super::project::Project;
use super::{Command, TestRunner};
use crate::checks::results::{Outcome, Test, Tests};

pub struct Runner;

impl TestRunner for Runner {
    fn detect(&self, project: Project<'_>) -> Option<&'static str> {
        let names_pytest = |name| project.read(name).is_some_and(|text| text.contains("pytest"));
        let has_tests = |dir| {
            let tree = WalkDir::new(project.0.join(dir)).max_depth(if dir == "." { 1 } else { 3 });
            let mut names = tree.into_iter().flatten().map(|entry| entry.file_name().to_owned());
            names.any(|name| {
                let stem = name.to_str().and_then(|name| name.strip_suffix(".py"));
                stem.is_some_and(|stem| {
                    stem.starts_with("test_") || stem.ends_with("_test") || stem == "conftest"
                })
            })
        };
        let found = project.has("pytest.ini")
            || ["pyproject.toml", "setup.cfg", "tox.ini"].into_iter().any(names_pytest)
            || [".", "tests", "test"].into_iter().any(has_tests);
        // `python -m` also puts the project itself on the module path, which a bare `pytest` does not.
        found.then(|| match () {
            () if project.has("uv.lock") => "uv run pytest",
            () if project.has("poetry.lock") => "poetry run pytest",
            () if project.has(".venv/bin/python") => ".venv/bin/python -m pytest",
            () => "python3 -m pytest",
        })
    }

    fn with_all_tests_named(&self, command: &Command<'_>, _: Project<'_>) -> Option<String> {
        // This overrides `-x`, which the variable can't.
        let is_pytest = matches!(command.words[..], ["pytest", ..] | [_, "-m" | "run", "pytest", ..]);
        let takes_flag = command.lacks(&["--maxfail=0"]) && !command.words.contains(&"--");
        (is_pytest && takes_flag).then(|| command.with_last_flag("--maxfail=0"))
    }

    fn variable(&self) -> Option<(&'static str, String)> {
        let inherited = std::env::var("PYTEST_ADDOPTS").unwrap_or_default();
        let options =
            format!("-o verbosity_test_cases=1 --continue-on-collection-errors --maxfail=0 {inherited}");
        Some(("PYTEST_ADDOPTS", options))
    }

    fn read(&self, output: &str) -> Option<Tests> {
        let name_first = pattern!(
            r"^(?<name>\S+\.\w+::.+?) (?:<- \S+ )?(?<word>PASSED|FAILED|ERROR|SKIPPED|XFAIL|XPASS)\b"
        );
        let word_first = pattern!(
            r"^(?:\[gw\d+\] (?:\[[^\]]*\] )?)?(?<word>PASSED|FAILED|ERROR|SKIPPED|XFAIL|XPASS) (?<name>\S+\.py(?:::[^\[ ]+(?:\[.*?\])?)?)(?: - .*| *)$"
        );
        // A test may be named as it runs, again for its teardown, and again in the summary.
        let mut cases = BTreeMap::new();
        let mut lines = output.lines().map(str::to_owned).peekable();
        while let Some(mut line) = lines.next() {
            // Under `-s`, what a test prints comes between its name and its result.
            if let Some(name) = pattern!(r"^\S+\.py::[^\[ ]+(?:\[.*?\])? ")
                .find(&line)
                .filter(|_| !name_first.is_match(&line))
            {
                let result = pattern!(r"(PASSED|FAILED|ERROR|SKIPPED|XFAIL|XPASS)(?: \(.*\))?$");
                let rest = std::iter::from_fn(|| lines.next_if(|next| !next.contains(".py::")));
                let word = [line.clone()]
                    .into_iter()
                    .chain(rest)
                    .find_map(|line| Some(result.captures(&line)?[1].to_owned()));
                line = format!("{}{}", name.as_str(), word.unwrap_or_default());
            }
            let Some(found) = name_first.captures(&line).or_else(|| word_first.captures(&line)) else {
                continue;
            };
            let outcome = match &found["word"] {
                "PASSED" | "XPASS" => Outcome::Passed,
                "SKIPPED" | "XFAIL" => Outcome::Skipped,
                _ if found["name"].contains("::") => Outcome::Failed,
                _ => Outcome::Broken,
            };
            cases.insert(found["name"].to_owned(), outcome);
        }
        let summary = pattern!(
            r"(?m)^(?:=+ )?((?:\d+ (?:passed|failed|skipped|deselected|xfailed|xpassed|errors?|warnings?|rerun|subtests \w+)(?:, )?)+|no tests ran) in \d+\.\d+s(?: \(.*\))?(?: =+)?$"
        );
        let summaries = summary.captures_iter(output).map(|found| found.extract::<1>().1[0]);
        Tests::summed(
            "pytest",
            summaries,
            cases.into_iter().map(|(name, outcome)| Test::new(name, outcome)).collect(),
        )
    }

    fn noise(&self) -> Option<&'static str> {
        Some(r"^\S+::.* PASSED")
    }

    fn setup_files(&self) -> &'static [&'static str] {
        &[
            "conftest.py",
            "noxfile.py",
            "pyproject.toml",
            "pytest.ini",
            "setup.cfg",
            "sitecustomize.py",
            "tox.ini",
        ]
    }
}
