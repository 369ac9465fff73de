//! Helpers for runners that print a tree of tests, each with a mark for its outcome.

use std::collections::BTreeMap;

use crate::checks::results::{Outcome, Test};

/// The groups that a line lies in, told by how far each is indented.
#[derive(Default)]
pub struct Groups<'a>(Vec<(usize, &'a str)>);

impl<'a> Groups<'a> {
    pub fn name(&mut self, indent: &str, leaf: &str) -> String {
        self.0.retain(|(depth, _)| *depth < indent.len());
        self.0.iter().map(|(_, group)| *group).chain([leaf]).collect::<Vec<_>>().join(" > ")
    }

    pub fn open(&mut self, indent: &str, group: &'a str) {
        self.0.retain(|(depth, _)| *depth < indent.len());
        self.0.push((indent.len(), group));
    }
}

pub fn by_mark(mark: &str) -> Outcome {
    match mark {
        "✓" | "√" | "✔" | "ok" => Outcome::Passed,
        "✕" | "×" | "✖" | "not ok" => Outcome::Failed,
        _ => Outcome::Skipped,
    }
}

/// Adds the failures that only the details at the end have named.
pub fn with_failures(mut cases: Vec<Test>, mut failures: BTreeMap<String, Outcome>) -> Vec<Test> {
    for test in &cases {
        failures.remove(&test.name);
    }
    cases.extend(failures.into_iter().map(|(name, outcome)| Test::new(name, outcome)));
    cases
}
