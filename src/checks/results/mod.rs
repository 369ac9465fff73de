//! Single tests and their outcomes, as test runners report them.

mod coverage;
pub mod junit;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

pub use self::coverage::coverage;
use crate::facts::Counts;
use crate::text;

/// The name of the runner whose cases are whole packages, and not tests.
pub(super) const BY_PACKAGE: &str = "go test, by package";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Test {
    pub name: String,
    pub outcome: Outcome,
    /// Why it failed, where the report ties that to the test.
    #[serde(skip)]
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Passed,
    Failed,
    Skipped,
    /// A failure under a name that goes away with it, such as that of a file that did not load.
    Broken,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Tests {
    pub runner: String,
    pub counts: Counts,
    /// A terse runner names only those that failed.
    pub cases: Vec<Test>,
}

impl Test {
    pub(super) fn new(name: impl Into<String>, outcome: Outcome) -> Self {
        Self { name: name.into(), outcome, message: String::new() }
    }
}

impl Tests {
    /// For a runner that names every test.
    pub(super) fn counted(runner: &str, cases: Vec<Test>) -> Self {
        let count = |outcomes: &[Outcome]| {
            cases.iter().filter(|test| outcomes.contains(&test.outcome)).count() as u64
        };
        let failed = count(&[Outcome::Failed, Outcome::Broken]);
        Self {
            runner: runner.to_owned(),
            counts: Counts { passed: count(&[Outcome::Passed]), failed, skipped: count(&[Outcome::Skipped]) },
            cases,
        }
    }

    /// For a runner whose `summaries` say `3 passed, 1 failed`, in whatever order. `None` if there are none.
    pub(super) fn summed<'a>(
        runner: &str,
        summaries: impl Iterator<Item = &'a str>,
        cases: Vec<Test>,
    ) -> Option<Self> {
        let mut counts = None;
        for summary in summaries {
            let counts: &mut Counts = counts.get_or_insert_default();
            for (_, [number, word]) in pattern!(r"(\d{1,9}) ([a-z]+(?: out| fail)?)")
                .captures_iter(summary)
                .map(|found| found.extract())
            {
                let number: u64 = number.parse().unwrap_or_default();
                match word {
                    "passed" | "xpassed" => counts.passed += number,
                    "failed" | "timed out" => counts.failed += number,
                    "skipped" | "ignored" | "xfailed" | "todo" | "expected fail" => counts.skipped += number,
                    _ => {}
                }
            }
        }
        Some(Self { runner: runner.to_owned(), counts: counts?, cases })
    }

    pub(super) fn join(mut self, other: Self) -> Self {
        self.counts += other.counts;
        self.runner += &format!(", {}", other.runner);
        self.cases.extend(other.cases);
        self
    }

    /// Drops the tests that are in `before` and not in `after`.
    pub fn drop_removed(&mut self, before: &Self, after: &Self) {
        let names = |tests: &Self| -> BTreeSet<String> {
            tests
                .cases
                .iter()
                .filter(|test| test.outcome != Outcome::Skipped)
                .map(|test| test.name.clone())
                .collect()
        };
        let removed = &names(before) - &names(after);
        self.cases.retain(|test| !removed.contains(&test.name));
        self.counts.passed = self
            .counts
            .passed
            .saturating_sub(before.ran().saturating_sub(after.ran()).max(removed.len() as u64));
    }

    pub fn ran(&self) -> u64 {
        self.counts.passed + self.counts.failed
    }

    pub fn names_all(&self) -> bool {
        self.cases.iter().filter(|test| test.outcome == Outcome::Passed).count() as u64 >= self.counts.passed
    }

    pub fn has_broken(&self) -> bool {
        self.cases.iter().any(|test| test.outcome == Outcome::Broken)
    }

    pub fn failing(&self) -> impl Iterator<Item = &Test> {
        self.cases.iter().filter(|test| matches!(test.outcome, Outcome::Failed | Outcome::Broken))
    }

    /// `12 tests run: 11 passed, 1 failed`.
    pub fn summary(&self) -> String {
        let unit = if self.runner == BY_PACKAGE { "package" } else { "test" };
        let mut summary = format!("{} run: {} passed", text::count(self.ran(), unit), self.counts.passed);
        for (count, word) in [(self.counts.failed, "failed"), (self.counts.skipped, "skipped")] {
            if count > 0 {
                summary += &format!(", {count} {word}");
            }
        }
        summary
    }
}
