//! `cargo nextest run`.

use std::collections::BTreeMap;

use super::project::Project;
use super::{Command, TestRunner};
use crate::checks::results::{Outcome, Test, Tests};

pub struct Runner;

impl TestRunner for Runner {
    fn with_all_tests_named(&self, command: &Command<'_>, _: Project<'_>) -> Option<String> {
        let has_not_chosen = command.lacks(&["--no-fail-fast", "--fail-fast", "--max-fail", "--nff", "--ff"]);
        let is_nextest = command.words.starts_with(&["cargo", "nextest", "run"]);
        (is_nextest && has_not_chosen).then(|| command.with_flag_after("run", "--no-fail-fast"))
    }

    fn read(&self, output: &str) -> Option<Tests> {
        let summaries = summary().captures_iter(output).map(|found| found.extract::<1>().1[0]);
        Tests::summed("nextest", summaries, cases(output))
    }

    fn noise(&self) -> Option<&'static str> {
        Some(r"^\s*PASS\b")
    }

    fn setup_files(&self) -> &'static [&'static str] {
        &[".config/nextest.toml"]
    }
}

fn summary() -> &'static regex::Regex {
    pattern!(r"(?m)^\s+Summary \[.*\] \S+ tests? run: (.*)$")
}

pub(super) fn after_last_summary(output: &str) -> &str {
    &output[summary().find_iter(output).last().map_or(0, |last| last.end())..]
}

fn cases(output: &str) -> Vec<Test> {
    let line =
        pattern!(r"(?m)^\s+(?:TRY \d+ )?([A-Z][A-Z+-]+(?: \d+/\d+)?) \[[^\]]*\] (?:\([^)]*\) )?(\S+) (\S+)$");
    // A failure is listed again at the end, and a test that is retried once for each try.
    let mut cases = BTreeMap::new();
    for (_, [status, binary, name]) in line.captures_iter(output).map(|found| found.extract()) {
        let outcome = match status.split(' ').next() {
            Some("SLOW" | "START" | "RETRY" | "TERMINATING") => continue,
            Some("PASS" | "LEAK" | "FLAKY") => Outcome::Passed,
            Some("SKIP") => Outcome::Skipped,
            _ => Outcome::Failed,
        };
        cases.insert(format!("{binary}::{name}"), outcome);
    }
    cases.into_iter().map(|(name, outcome)| Test::new(name, outcome)).collect()
}
