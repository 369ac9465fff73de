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
    let mut lines = output.lines().map(str::to_owned).peekable();
    while let Some(mut line) = lines.next() {
        // Under `-s`, what a test prints comes between its name and its result.
        if let Some(name) =
            pattern!(r"^\S+\.py::[^\[ ]+(?:\[.*?\])? ").find(&line).filter(|_| !name_first.is_match(&line))
        {
            let result = pattern!(r"(PASSED|FAILED|ERROR|SKIPPED|XFAIL|XPASS)(?: \(.*\))?$");
            let rest = std::iter::from_fn(|| lines.next_if(|next| !next.contains(".py::")));
            let word = [line.clone()]
                .into_iter()
                .chain(rest)
                .find_map(|line| Some(result.captures(&line)?[1].to_owned()));
            line = format!("{}{}", name.as_str(), word.unwrap_or_default());
        }
        let Some(found) = name_first.captures(&line).or_else(|| word_first.captures(&line)) else { continue };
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
