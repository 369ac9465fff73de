//! `cargo nextest run`, through its JUnit report.

use std::path::Path;

use super::invocation::quoted;
use super::output::groups_of;
use super::{Invocation, OutputReader, Project, Syntax, TestRunner, cargo};
use crate::checks::results::{Outcome, Tally, Test, Tests, junit};

pub struct Runner;

impl TestRunner for Runner {
    fn name(&self) -> &'static str {
        "nextest"
    }

    fn syntax(&self) -> Option<Syntax> {
        Some(Syntax { calls: &["cargo nextest run"], ..cargo::Runner.syntax()? })
    }

    fn ask_for_report(&self, invocation: &mut Invocation<'_>) {
        if !invocation.may_use("Cargo.toml", "cargo") {
            return;
        }
        // A tool's settings give way to the project's. If those name a report of their own, the output is read.
        let report = toml::Value::from(invocation.report_path(self, ".xml"));
        let settings =
            invocation.add_file(self, "settings.toml", &format!("profile.default.junit.path = {report}"));
        let (settings, selected) =
            (quoted([format!("autopilot:{settings}")]), cargo::selected(invocation, self));
        let script = format!(
            r#"if [ "$subcommand" = nextest ] && has run; then
                unwrap
                export NEXTEST_STATUS_LEVEL=pass
                add_after run --tool-config-file {settings}
                has --no-fail-fast --fail-fast '--max-fail*' --nff --ff --no-run || add_after run --no-fail-fast
                {selected}
            fi"#
        );
        invocation.wrap("cargo", &script);
    }

    fn can_select(&self) -> bool {
        true
    }

    fn read_report(&self, path: &Path, _: &Project) -> Option<Vec<Test>> {
        junit::read_naming(path, |case| format!("{}::{}", case.class, case.name))
    }

    fn output_reader(&self) -> Option<Box<dyn OutputReader>> {
        Some(Box::new(Reader::default()))
    }

    fn noise(&self) -> Option<&'static str> {
        Some(r"^\s*PASS\b")
    }

    fn setup_files(&self) -> &'static [&'static str] {
        &[".config/nextest.toml"]
    }
}

pub(super) fn summary(line: &str) -> Option<[&str; 1]> {
    groups_of(pattern!(r"^\s+Summary \[.*\] \S+ tests? run: (.*)$"), line)
}

#[derive(Default)]
struct Reader(Tally);

impl OutputReader for Reader {
    fn read_line(&mut self, line: &str) {
        let result =
            pattern!(r"^\s+(?:TRY \d+ )?([A-Z][A-Z+-]+)(?: \d+/\d+)? \[[^\]]*\] (?:\([^)]*\) )?(\S+) (\S+)$");
        if let Some([summary]) = summary(line) {
            self.0.add_summary(summary);
        } else if let Some([status, binary, name]) = groups_of(result, line) {
            let outcome = match status {
                "SLOW" | "START" | "RETRY" | "TERMINATING" => return,
                "PASS" | "LEAK" | "FLAKY" => Outcome::Passed,
                "SKIP" => Outcome::Skipped,
                _ => Outcome::Failed,
            };
            // A failure is listed again at the end, and a test that is retried once for each try.
            self.0.set(format!("{binary}::{name}"), outcome);
        }
    }

    fn finish(self: Box<Self>) -> Option<Tests> {
        self.0.summed(Runner.name())
    }
}
