//! Vitest.

use super::names::{by_mark, with_failures};
use super::project::Project;
use super::{Command, TestRunner};
use crate::checks::results::{Outcome, Test, Tests};

pub struct Runner;

impl TestRunner for Runner {
    fn with_all_tests_named(&self, command: &Command<'_>, _: Project<'_>) -> Option<String> {
        (command.javascript_program()? == "vitest").then(|| command.with_last_flag("--reporter=verbose"))
    }

    fn read(&self, output: &str) -> Option<Tests> {
        let listed = pattern!(r"(?m)^ ([✓×↓□]) (\S.* > .+?)(?: \d+ms)?(?: \((?:retry|repeat) x\d+\))?$")
            .captures_iter(output);
        let cases = listed.map(|found| Test::new(&found[2], by_mark(&found[1]))).collect();
        let failure = |found: regex::Captures<'_>| {
            (found[1].to_owned(), if found[1].contains(" > ") { Outcome::Failed } else { Outcome::Broken })
        };
        let failures =
            pattern!(r"(?m)^ FAIL  (.+?)(?: \[ .* \])?$").captures_iter(output).map(failure).collect();
        let summaries = pattern!(r"(?m)^ +Tests  (?:.*\(\d+\)|no tests)$|^No test files found")
            .find_iter(output)
            .map(|found| found.as_str());
        Tests::summed("Vitest", summaries, with_failures(cases, failures))
    }

    fn noise(&self) -> Option<&'static str> {
        Some(r"^\s*✓ ")
    }

    fn setup_files(&self) -> &'static [&'static str] {
        &["vite.config", "vitest.config", "vitest.setup"]
    }
}
