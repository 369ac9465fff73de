//! `cargo test`. Stable Rust has no structured report, so its output is read.

use std::collections::{BTreeMap, BTreeSet};

use super::invocation::quoted;
use super::output::groups_of;
use super::{Invocation, OutputReader, Project, Syntax, TestRunner, commands_if, nextest};
use crate::checks::results::{CRASH, Outcome, Tally, Test, Tests};

pub struct Runner;

/// About so much is kept of the end of what a failed test has printed.
const MESSAGE_BYTES: usize = 8 << 10;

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
    /// The names of all test binaries so far. Each package of a workspace may have a `tests/api.rs`.
    targets: BTreeSet<String>,
    /// The last binary of unit tests. A package runs that first, and it usually has the package's name.
    package: String,
    /// The tests of the running binary that have ended. `None` once it has printed its summary.
    ended: Option<Vec<Test>>,
    /// A test whose result has yet to come, because something was printed after its name.
    unfinished: Option<String>,
    /// Whether the lines are what tests have printed, which is shown before the summary.
    is_quoting: bool,
    /// The place among `ended` of each test that has failed, by its name.
    failed: BTreeMap<String, usize>,
    /// The place of the one whose output is being shown.
    quoted: Option<usize>,
}

impl OutputReader for Reader {
    fn read_line(&mut self, line: &str) {
        let header = pattern!(r"^\s+Running (unittests )?.*?([^/ ]*?)(?:\.rs)? ?\(.*?([^/]+)-[0-9a-f]+\)$");
        let result =
            pattern!(r"^test (.+?)(?: \(line \d+\))?(?: - (?:should panic|compile(?: fail)?))? \.\.\. (.*)");
        if let Some(summary) = line.strip_prefix("test result: ") {
            self.ended.take().into_iter().flatten().for_each(|test| self.tally.push(test));
            self.tally.add_summary(summary);
            (self.is_quoting, self.quoted) = (false, None);
            self.failed.clear();
        } else if nextest::summary(line).is_some() {
            // nextest repeats what `cargo test` says of each failure.
            *self = Self::default();
        } else if let Some(found) = header.captures(line) {
            self.begin_binary(&found[3], found.get(1).map(|_| &found[2]));
        } else if pattern!(r"^\s+Doc-tests ").is_match(line) {
            (self.target, self.ended, self.is_quoting) = (String::new(), None, false);
        } else if self.ended.is_some() && line.trim_start().starts_with("process didn't exit successfully: ")
        {
            self.end_with_crash(line);
        } else if self.is_quoting || ["successes:", "failures:"].contains(&line) {
            self.is_quoting = true;
            self.read_quoted(line);
        } else if let Some([name, rest]) = groups_of(result, line) {
            self.unfinished = Some(format!("{}{name}", self.target));
            self.end_test(rest);
        } else if let Some(name) = line.strip_suffix(" --- FAILED") {
            self.ended.get_or_insert_default().push(Test::new(name, Outcome::Failed));
        } else {
            self.end_test(line);
        }
    }

    fn finish(self: Box<Self>) -> Option<Tests> {
        self.tally.summed(Runner.name())
    }
}

impl Reader {
    /// For a binary of unit tests, `root` is the name of its first file, such as `lib` or `main`.
    fn begin_binary(&mut self, name: &str, root: Option<&str>) {
        if root.is_some() {
            name.clone_into(&mut self.package);
        }
        let qualified = root.map_or(format!("{}::{name}", self.package), |root| format!("{name}::{root}"));
        let numbered = format!("{name}::{}", self.targets.len());
        let unique =
            [name.to_owned(), qualified, numbered].into_iter().find(|it| self.targets.insert(it.clone()));
        self.target = format!("{}::", unique.unwrap_or_default());
        (self.ended, self.unfinished, self.is_quoting) = (Some(Vec::new()), None, false);
    }

    /// A test has ended the whole binary. Which others had ended by then differs from run to run, so none of them counts.
    fn end_with_crash(&mut self, line: &str) {
        let how = line.rsplit_once("` ").map_or("", |(_, how)| how);
        let message = format!("{CRASH} {how}, so none of its tests has a result.");
        self.tally.push(Test { message, ..Test::new(self.target.trim_end_matches(':'), Outcome::Broken) });
        self.tally.add_summary("1 failed");
        (self.ended, self.failed) = Default::default();
    }

    /// Keeps what a failed test has printed as its message.
    fn read_quoted(&mut self, line: &str) {
        let heading = pattern!(r"^---- (.+?)(?: \(line \d+\))? stdout ----$|^(?:successes|failures):$");
        if let Some(found) = heading.captures(line) {
            self.quoted = found
                .get(1)
                .and_then(|name| self.failed.get(&format!("{}{}", self.target, name.as_str())).copied());
        } else if let Some(test) = self.quoted.and_then(|place| self.ended.as_mut()?.get_mut(place)) {
            test.message += &format!("{line}\n");
            if test.message.len() > 2 * MESSAGE_BYTES {
                test.message.drain(..test.message.floor_char_boundary(MESSAGE_BYTES));
            }
        }
    }

    fn end_test(&mut self, words: &str) {
        let outcome = match words.split([' ', ',']).next() {
            Some("ok") => Outcome::Passed,
            Some("FAILED") => Outcome::Failed,
            Some("ignored") => Outcome::Skipped,
            _ => return,
        };
        if let Some(name) = self.unfinished.take() {
            let ended = self.ended.get_or_insert_default();
            self.failed.extend((outcome == Outcome::Failed).then(|| (name.clone(), ended.len())));
            ended.push(Test::new(name, outcome));
        }
    }
}
