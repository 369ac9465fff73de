//! `cargo test`. Stable Rust has no structured report, so its output is read.

use super::invocation::quoted;
use super::output::groups_of;
use super::{Invocation, OutputReader, Project, Syntax, TestRunner, commands_if, nextest};
use crate::checks::results::{Outcome, Tally, Tests};

pub struct Runner;

pub(super) const NARROWING: &str = "-p --package --exclude --lib --bin --bins --test --tests --doc --example --examples \
    --bench --benches --no-run --list --ignored --skip --no-default-features --manifest-path";
pub(super) const WIDENING: &str = "--workspace|--all --all-features --all-targets --include-ignored";
pub(super) const WITH_VALUE: &str =
    "-j --jobs --color --format --test-threads --message-format --profile --target-dir";

impl TestRunner for Runner {
    fn name(&self) -> &'static str {
        "cargo test"
    }

    fn detect(&self, project: &Project) -> Vec<String> {
        let Some(manifest) = project.read("Cargo.toml") else { return Vec::new() };
        let is_workspace = manifest.parse::<toml::Table>().is_ok_and(|it| it.contains_key("workspace"));
        commands_if([(is_workspace, "cargo test --workspace"), (!is_workspace, "cargo test")])
    }

    fn syntax(&self) -> Option<Syntax> {
        let calls = &["cargo test", "cargo t"];
        Some(Syntax {
            calls,
            narrowing: NARROWING,
            widening: WIDENING,
            with_value: WITH_VALUE,
            is_test_file: None,
        })
    }

    fn ask_for_report(&self, invocation: &mut Invocation<'_>) {
        if !invocation.may_use("Cargo.toml", "cargo") {
            return;
        }
        let selected = selected(invocation, self);
        // A red test would hide all later test binaries. What a test prints while it runs would break into its line.
        let script = format!(
            r#"if [ "$subcommand" = test ] || [ "$subcommand" = t ]; then
                unwrap
                export CARGO_TERM_QUIET=false RUST_TEST_NOCAPTURE=0
                has --no-fail-fast || add_after "$subcommand" --no-fail-fast
                for flag in -q --quiet --format=terse; do replace $flag; done
                ! has --format || replace terse pretty
                for flag in --nocapture --no-capture; do
                    if has --show-output; then replace $flag; else replace $flag --show-output; fi
                done
                {selected}
            fi"#
        );
        invocation.wrap("cargo", &script);
    }

    fn can_select(&self) -> bool {
        true
    }

    fn output_reader(&self) -> Option<Box<dyn OutputReader>> {
        Some(Box::new(Reader::default()))
    }

    fn noise(&self) -> Option<&'static str> {
        Some(r"^(?:test .* \.\.\. ok$|test result: ok\.|running \d+ tests?$|\s*(?:Running|Doc-tests) )")
    }

    fn setup_files(&self) -> &'static [&'static str] {
        &[".cargo/config", "Cargo.toml"]
    }
}

/// The line of a wrapper that leaves only the selected tests, by the names of their functions.
pub(super) fn selected(invocation: &Invocation<'_>, runner: &dyn TestRunner) -> String {
    let tests = invocation.selected(runner);
    let names =
        quoted(tests.iter().filter_map(|test| test.name.rsplit([':', ' ']).find(|word| !word.is_empty())));
    if names.is_empty() { String::new() } else { format!("has -- || args+=(--); args+=({names})") }
}

#[derive(Default)]
struct Reader {
    tally: Tally,
    /// The test binary that is running, as the start of a name.
    target: String,
    /// A test whose result has yet to come, because something was printed after its name.
    unfinished: Option<String>,
    /// Whether the lines are what tests have printed, which is shown before the summary.
    is_quoting: bool,
}

impl OutputReader for Reader {
    fn read_line(&mut self, line: &str) {
        let header = pattern!(r"^\s+Running .*\(.*?([^/]+)-[0-9a-f]+\)$|^\s+Doc-tests ");
        let result =
            pattern!(r"^test (.+?)(?: \(line \d+\))?(?: - (?:should panic|compile(?: fail)?))? \.\.\. (.*)");
        if let Some(summary) = line.strip_prefix("test result: ") {
            self.tally.add_summary(summary);
            self.is_quoting = false;
        } else if nextest::summary(line).is_some() {
            // nextest repeats what `cargo test` says of each failure.
            *self = Self::default();
        } else if let Some(found) = header.captures(line) {
            self.target = found.get(1).map(|name| format!("{}::", name.as_str())).unwrap_or_default();
            self.is_quoting = false;
        } else if self.is_quoting || ["successes:", "failures:"].contains(&line) {
            self.is_quoting = true;
        } else if let Some([name, rest]) = groups_of(result, line) {
            self.unfinished = Some(format!("{}{name}", self.target));
            self.end_test(rest);
        } else if let Some(name) = line.strip_suffix(" --- FAILED") {
            self.tally.add(name, Outcome::Failed);
        } else {
            self.end_test(line);
        }
    }

    fn finish(self: Box<Self>) -> Option<Tests> {
        self.tally.summed(Runner.name())
    }
}

impl Reader {
    fn end_test(&mut self, words: &str) {
        let outcome = match words.split([' ', ',']).next() {
            Some("ok") => Outcome::Passed,
            Some("FAILED") => Outcome::Failed,
            Some("ignored") => Outcome::Skipped,
            _ => return,
        };
        if let Some(name) = self.unfinished.take() {
            self.tally.add(name, outcome);
        }
    }
}
