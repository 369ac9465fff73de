//! Jest, Vitest and `node --test`.

use std::collections::BTreeMap;

use super::{Outcome, Test, Tests};
use crate::facts::Counts;

/// The groups that a line lies in, told by how far each is indented.
#[derive(Default)]
struct Groups<'a>(Vec<(usize, &'a str)>);

impl<'a> Groups<'a> {
    fn name(&mut self, indent: &str, leaf: &str) -> String {
        self.0.retain(|(depth, _)| *depth < indent.len());
        self.0.iter().map(|(_, group)| *group).chain([leaf]).collect::<Vec<_>>().join(" > ")
    }

    fn open(&mut self, indent: &str, group: &'a str) {
        self.0.retain(|(depth, _)| *depth < indent.len());
        self.0.push((indent.len(), group));
    }
}

fn by_mark(mark: &str) -> Outcome {
    match mark {
        "✓" | "√" | "✔" | "ok" => Outcome::Passed,
        "✕" | "×" | "✖" | "not ok" => Outcome::Failed,
        _ => Outcome::Skipped,
    }
}

pub fn jest(output: &str) -> Option<Tests> {
    let (mut cases, mut groups, mut is_listing) = (Vec::new(), Groups::default(), false);
    let mut failures = BTreeMap::new();
    let mut file = "";
    for line in output.lines() {
        if let Some((_, [name])) = pattern!(r"^ ?(?:PASS|FAIL) +(?:\./)?(.+?)(?: \(\d.*\))?$")
            .captures(line)
            .map(|found| found.extract())
        {
            (file, is_listing) = (name, true);
            groups.open("", file);
        } else if let Some(title) = line.strip_prefix("  ● ") {
            is_listing = false;
            match title {
                "Console" => None,
                "Test suite failed to run" => failures.insert(file.to_owned(), Outcome::Broken),
                _ => failures.insert(format!("{file} > {}", title.replace(" › ", " > ")), Outcome::Failed),
            };
        } else if let Some((_, [indent, text])) = pattern!(r"^( +)(\S.*?)(?: \(\d+ m?s\))?$")
            .captures(line)
            .filter(|_| is_listing)
            .map(|found| found.extract())
        {
            match pattern!(r"^([✓√✕×]|○ skipped|✎ todo) (.*)").captures(text) {
                Some(test) => cases.push(Test::new(groups.name(indent, &test[2]), by_mark(&test[1]))),
                None => groups.open(indent, text),
            }
        } else {
            is_listing = false;
        }
    }
    let summaries = pattern!(r"(?m)^Tests: +(.*\d+ total)$|^(No tests found)")
        .find_iter(output)
        .map(|found| found.as_str());
    Tests::summed("Jest", summaries, with_failures(cases, failures))
}

/// Adds the failures that only the details at the end have named.
fn with_failures(mut cases: Vec<Test>, mut failures: BTreeMap<String, Outcome>) -> Vec<Test> {
    for test in &cases {
        failures.remove(&test.name);
    }
    cases.extend(failures.into_iter().map(|(name, outcome)| Test::new(name, outcome)));
    cases
}

pub fn vitest(output: &str) -> Option<Tests> {
    let listed = pattern!(r"(?m)^ ([✓×↓□]) (\S.* > .+?)(?: \d+ms)?(?: \((?:retry|repeat) x\d+\))?$")
        .captures_iter(output);
    let cases = listed.map(|found| Test::new(&found[2], by_mark(&found[1]))).collect();
    let failure = |found: regex::Captures<'_>| {
        (found[1].to_owned(), if found[1].contains(" > ") { Outcome::Failed } else { Outcome::Broken })
    };
    let failures = pattern!(r"(?m)^ FAIL  (.+?)(?: \[ .* \])?$").captures_iter(output).map(failure).collect();
    let summaries = pattern!(r"(?m)^ +Tests  (?:.*\(\d+\)|no tests)$|^No test files found")
        .find_iter(output)
        .map(|found| found.as_str());
    Tests::summed("Vitest", summaries, with_failures(cases, failures))
}

/// Its TAP, which it prints to a pipe before Node 23, and its `spec` reporter.
pub fn node(output: &str) -> Option<Tests> {
    let mut counts = None;
    for found in pattern!(
        r"(?m)^[#ℹ] pass (\d+)\n[#ℹ] fail (\d+)\n[#ℹ] cancelled (\d+)\n[#ℹ] skipped (\d+)\n[#ℹ] todo (\d+)$"
    )
    .captures_iter(output)
    {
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
            let (name, is_group) =
                (groups.name(indent, leaf), std::mem::replace(&mut last_depth, indent.len()) > indent.len());
            let outcome =
                if found.name("aside").is_some() { Outcome::Skipped } else { by_mark(either("tap", "spec")) };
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
