//! `node --test`: its TAP, which it prints to a pipe before Node 23, and its `spec` reporter.

use super::TestRunner;
use super::names::{Groups, by_mark};
use crate::checks::results::{Outcome, Test, Tests};
use crate::facts::Counts;

pub struct Runner;

impl TestRunner for Runner {
    fn read(&self, output: &str) -> Option<Tests> {
        let mut counts = None;
        let totals = pattern!(
            r"(?m)^[#ℹ] pass (\d+)\n[#ℹ] fail (\d+)\n[#ℹ] cancelled (\d+)\n[#ℹ] skipped (\d+)\n[#ℹ] todo (\d+)$"
        );
        for found in totals.captures_iter(output) {
            let [passed, failed, cancelled, skipped, todo] =
                found.extract().1.map(|number| u64::from(number.parse::<u32>().unwrap_or_default()));
            *counts.get_or_insert(Counts::default()) +=
                Counts { passed, failed: failed + cancelled, skipped: skipped + todo };
        }
        let (mut counts, mut cases, mut groups) = (counts?, Vec::new(), Groups::default());
        let result = pattern!(
            r"^(?<indent> *)(?:(?<tap>ok|not ok) \d+ - (?<a>.*?)|(?<spec>[✔✖﹣⚠]) (?<b>.*?) \([\d.]+ms\))(?<aside> # .*)?$"
        );
        let mut last_depth = 0;
        for line in output.lines().take_while(|&line| line != "✖ failing tests:") {
            if let Some((_, [indent, group])) =
                pattern!(r"^( *)(?:# Subtest:|▶) (.*)").captures(line).map(|found| found.extract())
            {
                groups.open(indent, group);
            } else if let Some(found) = result.captures(line) {
                let either = |a, b| found.name(a).or(found.name(b)).map_or("", |part| part.as_str());
                let (leaf, indent) = (either("a", "b"), &found["indent"]);
                let (name, is_group) = (
                    groups.name(indent, leaf),
                    std::mem::replace(&mut last_depth, indent.len()) > indent.len(),
                );
                let outcome = if found.name("aside").is_some() {
                    Outcome::Skipped
                } else {
                    by_mark(either("tap", "spec"))
                };
                // A file stands for itself if it is a plain script of assertions, or does not load.
                match (indent.is_empty() && pattern!(r"^\S+\.[cm]?[jt]s$").is_match(leaf), outcome) {
                    _ if is_group => {}
                    (true, Outcome::Passed) => {
                        cases.push(Test::new(leaf.rsplit('/').next().unwrap_or(leaf), outcome))
                    }
                    (true, _) => cases.push(Test::new(name, Outcome::Broken)),
                    (false, _) => cases.push(Test::new(name, outcome)),
                }
            }
        }
        // A test with subtests is counted beside them, and has no case of its own here.
        counts.passed =
            counts.passed.min(cases.iter().filter(|test| test.outcome == Outcome::Passed).count() as u64);
        Some(Tests { runner: "node --test".to_owned(), counts, cases })
    }

    fn noise(&self) -> Option<&'static str> {
        Some(r"^\s*(?:✔ |# Subtest:)")
    }
}
