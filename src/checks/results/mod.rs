//! Single tests and their outcomes, as test runners report them.

pub mod junit;

use crate::text;

#[derive(Clone, Debug, PartialEq)]
pub struct Test {
    pub name: String,
    pub outcome: Outcome,
    /// Why it failed.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Passed,
    Failed,
    Skipped,
}

#[derive(Debug, Default)]
pub struct Tests(pub Vec<Test>);

impl Tests {
    fn count(&self, outcome: Outcome) -> usize {
        self.0.iter().filter(|test| test.outcome == outcome).count()
    }

    pub fn ran(&self) -> usize {
        self.0.len() - self.count(Outcome::Skipped)
    }

    pub fn failing(&self) -> impl Iterator<Item = &Test> {
        self.0.iter().filter(|test| test.outcome == Outcome::Failed)
    }

    /// `12 tests run: 11 passed, 1 failed`.
    pub fn summary(&self) -> String {
        let mut summary =
            format!("{} run: {} passed", text::count(self.ran(), "test"), self.count(Outcome::Passed));
        for (outcome, word) in [(Outcome::Failed, "failed"), (Outcome::Skipped, "skipped")] {
            if let count @ 1.. = self.count(outcome) {
                summary += &format!(", {count} {word}");
            }
        }
        summary
    }
}
