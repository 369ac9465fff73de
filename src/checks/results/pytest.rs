//! pytest, terse or verbose, and with xdist.

use std::collections::BTreeMap;

use super::{Outcome, Test, Tests};

pub fn read(output: &str) -> Option<Tests> {
    let name_first =
        pattern!(r"^(?<name>\S+\.\w+::.+?) (?:<- \S+ )?(?<word>PASSED|FAILED|ERROR|SKIPPED|XFAIL|XPASS)\b");
    let word_first = pattern!(
        r"^(?:\[gw\d+\] (?:\[[^\]]*\] )?)?(?<word>PASSED|FAILED|ERROR|SKIPPED|XFAIL|XPASS) (?<name>\S+\.py(?:::[^\[ ]+(?:\[.*?\])?)?)(?: - .*| *)$"
    );
    // A test may be named as it runs, again for its teardown, and again in the summary.
    let mut cases = BTreeMap::new();
    for found in
        output.lines().filter_map(|line| name_first.captures(line).or_else(|| word_first.captures(line)))
    {
        let outcome = match &found["word"] {
            "PASSED" | "XPASS" => Outcome::Passed,
            "SKIPPED" | "XFAIL" => Outcome::Skipped,
            _ if found["name"].contains("::") => Outcome::Failed,
            _ => Outcome::Broken,
        };
        cases.insert(found["name"].to_owned(), outcome);
    }
    let summary = pattern!(
        r"(?m)^(?:=+ )?((?:\d+ (?:passed|failed|skipped|deselected|xfailed|xpassed|errors?|warnings?|rerun|subtests \w+)(?:, )?)+|no tests ran) in \d+\.\d+s(?: \(.*\))?(?: =+)?$"
    );
    let summaries = summary.captures_iter(output).map(|found| found.extract::<1>().1[0]);
    Tests::summed(
        "pytest",
        summaries,
        cases.into_iter().map(|(name, outcome)| Test::new(name, outcome)).collect(),
    )
}
