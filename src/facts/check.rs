//! The outcome of one check, or of a phase's own command.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Digest, NodePath, Proof, ProofResult};
use crate::text;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CheckResult {
    pub name: String,
    pub passed: bool,
    pub exit_code: Option<i32>,
    pub summary: String,
    /// The phase that declares it, if it is a final check carried over from an earlier one.
    pub carried_from: Option<NodePath>,
    /// What to type to see the same result.
    pub command: Option<String>,
    /// Whose report or output was read.
    pub runner: Option<String>,
    pub tests: Option<Counts>,
    /// It is a command whose output names no tests, so its exit code decided, and its masked text is the fingerprint.
    pub by_exit_code: bool,
    /// In percent, where the output states it.
    pub coverage: Option<f64>,
    /// It failed, and then passed on the same tree. `failing_tests` are those that had failed.
    pub flaky: bool,
    pub failing_tests: Vec<String>,
    /// Tests of the baseline that are gone or newly skipped.
    pub lost_tests: Vec<String>,
    /// The same, where the workflow allows it.
    pub allowed_lost_tests: Vec<String>,
    /// Each as `old → new`.
    pub renamed_tests: Vec<String>,
    /// If it had to fail and did, the hash of the list of its tests. Later runs of the command must not lose any.
    pub pinned: Option<Digest>,
    /// What its tests show of the change, if it runs tests and they hold.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proof: Option<Box<Proof>>,
    /// The end of the output, if it failed.
    pub tail: String,
    /// The hash of why it failed.
    pub fingerprint: Option<Digest>,
    /// The hash of the output.
    pub output: Option<Digest>,
    pub duration_ms: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "TestCounts")]
pub struct Counts {
    pub passed: u64,
    pub failed: u64,
    pub skipped: u64,
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.passed += other.passed;
        self.failed += other.failed;
        self.skipped += other.skipped;
    }
}

impl CheckResult {
    /// What it adds to the proof of all checks. A failure for any cause but its review points refutes the change.
    pub fn own_proof(&self) -> Option<Proof> {
        let explains_failure = |proof: &&Proof| {
            self.passed
                || proof.result == ProofResult::Refuted
                || proof.review.iter().any(|point| !point.is_excused())
        };
        let refutation =
            || Proof::refuted(format!("check `{}` fails: {}", self.name, text::one_line(&self.summary, 300)));
        self.proof.as_deref().filter(explains_failure).cloned().or_else(|| (!self.passed).then(refutation))
    }

    /// For a check whose pass was on another tree than the one that is left.
    pub fn fail_if_passed(&mut self, why: &str) {
        if self.passed {
            *self = std::mem::take(self).failing(why, why);
        }
    }

    /// `tests` have failed, and then passed on the same tree. There are none if the check's output names no tests.
    pub fn mark_as_flaky(&mut self, tests: Vec<String>) {
        if !std::mem::replace(&mut self.flaky, true) {
            self.summary += " (flaky)";
        }
        let new = Vec::from_iter(tests.into_iter().filter(|test| !self.failing_tests.contains(test)));
        self.failing_tests.extend(new);
    }

    /// Whether it is the result of the check that the workflow calls `name`. A secret in that name is masked here.
    pub fn is_of(&self, name: &str) -> bool {
        text::is_masked_form(&self.name, name)
    }

    /// The same check, failed after all. `facts` are what the fingerprint is made of.
    pub fn failing(self, summary: impl Into<String>, facts: &str) -> Self {
        Self { passed: false, summary: summary.into(), fingerprint: Some(Digest::of(facts)), ..self }
    }

    /// What a reviewer should know of it, even if it passed.
    pub fn cautions(&self) -> Vec<String> {
        let name = &self.name;
        let failed = if self.failing_tests.is_empty() {
            String::new()
        } else {
            format!(": {}", text::some_of(&self.failing_tests, 10))
        };
        let flaky = self.flaky.then(|| {
            format!("check `{name}` is flaky, since it failed and then passed on the same tree{failed}")
        });
        let lists = [
            ("tests were dropped, as the workflow allows", &self.allowed_lost_tests),
            ("tests were renamed", &self.renamed_tests),
        ];
        let lists = lists
            .into_iter()
            .filter(|(_, tests)| !tests.is_empty())
            .map(|(what, tests)| format!("{what}: {}", text::some_of(tests, 10)));
        flaky.into_iter().chain(lists).collect()
    }
}
