//! The tests and the totals that a runner has printed so far.

use std::collections::HashMap;

use super::{Outcome, Test, Tests};
use crate::facts::Counts;

/// Further tests are not kept by name.
const MOST_NAMED: usize = 1_000_000;

#[derive(Default)]
pub struct Tally {
    pub cases: Vec<Test>,
    /// Where the last test of each name is among them.
    places: HashMap<String, usize>,
    counts: Option<Counts>,
}

impl Tally {
    pub fn push(&mut self, test: Test) {
        if self.cases.len() < MOST_NAMED {
            self.places.insert(test.name.clone(), self.cases.len());
            self.cases.push(test);
        }
    }

    pub fn add(&mut self, name: impl Into<String>, outcome: Outcome) {
        self.push(Test::new(name, outcome));
    }

    /// For a test that may have been named before.
    pub fn set(&mut self, name: impl Into<String>, outcome: Outcome) {
        let name = name.into();
        match self.places.get(&name) {
            Some(&place) => self.cases[place].outcome = outcome,
            None => self.add(name, outcome),
        }
    }

    /// `summary` says `3 passed, 1 failed` or the like, in whatever order.
    pub fn add_summary(&mut self, summary: &str) {
        let counts = self.counts.get_or_insert_default();
        for found in pattern!(r"(\d{1,9}) (timed out|expected fail|[a-z]+)").captures_iter(summary) {
            let number: u64 = found[1].parse().unwrap_or_default();
            match &found[2] {
                "passed" | "passing" | "pass" | "xpassed" => counts.passed += number,
                "failed" | "failing" | "fail" | "timed out" | "cancelled" => counts.failed += number,
                "skipped" | "skip" | "pending" | "ignored" | "xfailed" | "todo" | "expected fail" => {
                    counts.skipped += number
                }
                _ => {}
            }
        }
    }

    pub fn has_summary(&self) -> bool {
        self.counts.is_some()
    }

    /// `None` if there has been no summary.
    pub fn summed(self, runner: &str) -> Option<Tests> {
        Some(Tests { runner: runner.to_owned(), counts: self.counts?, cases: self.cases })
    }
}
