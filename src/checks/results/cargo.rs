//! `cargo test` and `cargo nextest run`.

use std::collections::BTreeMap;

use super::{Outcome, Test, Tests};

pub fn read(output: &str) -> Option<Tests> {
    // nextest repeats what libtest said of each failure. What follows its summary is a run of its own.
    let summary = pattern!(r"(?m)^\s+Summary \[.*\] \S+ tests? run: (.*)$");
    let rest = &output[summary.find_iter(output).last().map_or(0, |last| last.end())..];
    let summaries = summary.captures_iter(output).map(|found| found.extract::<1>().1[0]);
    [Tests::summed("nextest", summaries, nextest_cases(output)), libtest(rest)]
        .into_iter()
        .flatten()
        .reduce(Tests::join)
}

fn nextest_cases(output: &str) -> Vec<Test> {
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

fn libtest(output: &str) -> Option<Tests> {
    let (mut cases, mut target) = (Vec::new(), String::new());
    for line in output.lines() {
        if let Some(found) = pattern!(r"^\s+Running .*\(.*?([^/]+)-[0-9a-f]+\)$|^\s+Doc-tests ").captures(line) {
            target = found.get(1).map(|name| format!("{}::", name.as_str())).unwrap_or_default();
        } else if let Some(found) = pattern!(r"^test (.+?)(?: \(line \d+\))?(?: - (?:should panic|compile(?: fail)?))? \.\.\. (ok|FAILED|ignored)").captures(line) {
            let outcome = match &found[2] {
                "ok" => Outcome::Passed,
                "FAILED" => Outcome::Failed,
                _ => Outcome::Skipped,
            };
            cases.push(Test::new(format!("{target}{}", &found[1]), outcome));
        } else if let Some(name) = line.strip_suffix(" --- FAILED") {
            cases.push(Test::new(name, Outcome::Failed));
        }
    }
    Tests::summed("cargo test", output.lines().filter_map(|line| line.strip_prefix("test result: ")), cases)
}
