//! `cargo test`.

use super::project::Project;
use super::{Command, TestRunner, nextest};
use crate::checks::results::{Outcome, Test, Tests};

pub struct Runner;

impl TestRunner for Runner {
    fn detect(&self, project: Project<'_>) -> Option<&'static str> {
        let manifest = project.read("Cargo.toml")?.parse::<toml::Table>();
        let is_workspace = manifest.is_ok_and(|manifest| manifest.contains_key("workspace"));
        Some(if is_workspace { "cargo test --workspace" } else { "cargo test" })
    }

    fn with_all_tests_named(&self, command: &Command<'_>, _: Project<'_>) -> Option<String> {
        // Or a red test would hide all later test binaries from the baseline.
        let stops_early = command.words.starts_with(&["cargo", "test"]) && command.lacks(&["--no-fail-fast"]);
        stops_early.then(|| command.with_flag_after("test", "--no-fail-fast"))
    }

    fn read(&self, output: &str) -> Option<Tests> {
        // nextest repeats what `cargo test` says of each failure. What follows its summary is a run of its own.
        let output = nextest::after_last_summary(output);
        let (mut cases, mut target) = (Vec::new(), String::new());
        let header = pattern!(r"^\s+Running .*\(.*?([^/]+)-[0-9a-f]+\)$|^\s+Doc-tests ");
        let result = pattern!(
            r"^test (.+?)(?: \(line \d+\))?(?: - (?:should panic|compile(?: fail)?))? \.\.\. (ok|FAILED|ignored)"
        );
        for line in output.lines() {
            if let Some(found) = header.captures(line) {
                target = found.get(1).map(|name| format!("{}::", name.as_str())).unwrap_or_default();
            } else if let Some(found) = result.captures(line) {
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
        Tests::summed(
            "cargo test",
            output.lines().filter_map(|line| line.strip_prefix("test result: ")),
            cases,
        )
    }

    fn noise(&self) -> Option<&'static str> {
        Some(r"^(?:test .* \.\.\. ok$|test result: ok\.|running \d+ tests?$|\s*(?:Running|Doc-tests) )")
    }

    fn setup_files(&self) -> &'static [&'static str] {
        &[".cargo/config", "Cargo.toml"]
    }
}
