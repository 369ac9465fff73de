//! Single tests and their outcomes, as test runners report them.

mod coverage;
pub mod junit;
mod tally;
#[cfg(test)]
pub(super) mod tests;
mod trx;
mod watch;
mod xml_repair;

use std::collections::BTreeSet;
use std::path::Path;

use serde::{Deserialize, Serialize};

pub use self::coverage::coverage;
pub use self::tally::Tally;
pub use self::watch::Watch;
use crate::facts::Counts;
use crate::text;

/// The name of the runner whose cases are whole packages, and not tests.
pub(super) const BY_PACKAGE: &str = "go test, by package";

/// How the message of a [`Outcome::Broken`] test begins if it has loaded, and then ended its whole process.
pub(super) const CRASH: &str = "The test program has crashed";

const MAX_REPORT_BYTES: u64 = 64 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Test {
    pub name: String,
    pub outcome: Outcome,
    /// Why it failed, where the report ties that to the test.
    #[serde(skip)]
    pub message: String,
    /// The runner itself has tried it again after a failure, and it has passed.
    #[serde(skip)]
    pub is_flaky: bool,
    /// The name of the runner that it belongs to, if that is known.
    #[serde(skip)]
    pub runner: &'static str,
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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tests {
    pub runner: String,
    pub counts: Counts,
    /// A terse runner names only those that failed.
    pub cases: Vec<Test>,
}

pub(super) fn read_report(path: &Path) -> Result<String, String> {
    if path.metadata().is_ok_and(|found| found.len() > MAX_REPORT_BYTES) {
        return Err(format!("it is larger than {} MiB", MAX_REPORT_BYTES >> 20));
    }
    let bytes = std::fs::read(path).map_err(|error| error.to_string())?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

impl Test {
    pub(super) fn new(name: impl Into<String>, outcome: Outcome) -> Self {
        Self { name: name.into(), outcome, message: String::new(), is_flaky: false, runner: "" }
    }

    pub fn has_crashed(&self) -> bool {
        self.outcome == Outcome::Broken && self.message.starts_with(CRASH)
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

    pub(super) fn of_runner(mut self, runner: &'static str) -> Self {
        self.cases.iter_mut().for_each(|test| test.runner = runner);
        self
    }

    pub(super) fn join(mut self, other: Self) -> Self {
        self.counts += other.counts;
        if self.runner != other.runner {
            self.runner += &format!(", {}", other.runner);
        }
        self.cases.extend(other.cases);
        self
    }

    /// These are from a runner's reports, and `printed` from its output. If that has more, some call of the runner has
    /// written no report.
    pub(super) fn completed_by(mut self, printed: Self) -> Self {
        let unreported = printed
            .counts
            .passed
            .saturating_sub(self.counts.passed)
            .min(printed.ran().saturating_sub(self.ran()));
        let has_unreported_failure = printed.counts.failed > 0 && self.counts.failed == 0;
        if has_unreported_failure || (unreported > 0 && printed.names_all()) {
            return printed;
        }
        self.counts.passed += unreported;
        // nextest's report leaves out the tests that it has skipped.
        self.counts.skipped =
            self.counts.skipped.max(printed.total().saturating_sub(self.ran()).min(printed.counts.skipped));
        self
    }

    /// With those that were skipped.
    pub(super) fn total(&self) -> u64 {
        self.ran() + self.counts.skipped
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

    /// Whether its cases are whole packages, and not tests.
    pub fn are_packages(&self) -> bool {
        self.runner == BY_PACKAGE
    }

    pub fn has_broken(&self) -> bool {
        self.cases.iter().any(|test| test.outcome == Outcome::Broken)
    }

    pub fn failing(&self) -> impl Iterator<Item = &Test> {
        self.cases.iter().filter(|test| matches!(test.outcome, Outcome::Failed | Outcome::Broken))
    }

    /// `12 tests run: 11 passed, 1 failed`.
    pub fn summary(&self) -> String {
        let unit = if self.are_packages() { "package" } else { "test" };
        let mut summary = format!("{} run: {} passed", text::count(self.ran(), unit), self.counts.passed);
        for (count, word) in [(self.counts.failed, "failed"), (self.counts.skipped, "skipped")] {
            if count > 0 {
                summary += &format!(", {count} {word}");
            }
        }
        summary
    }
}
