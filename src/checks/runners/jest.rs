//! Jest.

use std::collections::BTreeMap;

use super::names::{Groups, by_mark, with_failures};
use super::project::Project;
use super::{Command, TestRunner};
use crate::checks::results::{Outcome, Test, Tests};

pub struct Runner;

impl TestRunner for Runner {
    fn with_all_tests_named(&self, command: &Command<'_>, _: Project<'_>) -> Option<String> {
        (command.javascript_program()? == "jest").then(|| command.with_last_flag("--verbose"))
    }

    fn read(&self, output: &str) -> Option<Tests> {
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
                    _ => {
                        failures.insert(format!("{file} > {}", title.replace(" › ", " > ")), Outcome::Failed)
                    }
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

    fn noise(&self) -> Option<&'static str> {
        Some(r"^\s*(?:[✓√] |PASS\b)")
    }

    fn setup_files(&self) -> &'static [&'static str] {
        &["jest.config", "jest.setup"]
    }
}
