//! `node --test`, through a reporter that is added to the user's. Its TAP and its `spec` reporter are read too.

use std::path::Path;

use super::invocation::quoted;
use super::output::{Groups, by_mark, groups_of};
use super::{Invocation, OutputReader, Project, Syntax, TestRunner, any_of, own_report};
use crate::checks::results::{Outcome, Tally, Test, Tests};

pub struct Runner;

impl TestRunner for Runner {
    fn name(&self) -> &'static str {
        "node --test"
    }

    fn syntax(&self) -> Option<Syntax> {
        Some(Syntax {
            calls: &["node --test"],
            narrowing: "--test-name-pattern --test-skip-pattern --test-only --test-shard",
            with_value: "--test-reporter --test-reporter-destination --test-concurrency --test-timeout",
            ..Syntax::default()
        })
    }

    fn ask_for_report(&self, invocation: &mut Invocation<'_>) {
        if !invocation.may_use("package.json", "node") {
            return;
        }
        let reporter =
            quoted([invocation.add_file(self, "own.cjs", include_str!("support/node-reporter.cjs"))]);
        let report = quoted([invocation.report_path(self, "-")]);
        // A subtest runs only if the test around it does. That one has failed with it, and so is selected too.
        let titles =
            any_of(invocation.selected(self).iter().filter_map(|test| test.name.rsplit(" > ").next()));
        let selected = quoted((!titles.is_empty()).then(|| format!("--test-name-pattern=^(?:{titles})$")));
        // Node pairs reporters and destinations in order. Once there is one of each, it has no default for either.
        let script = format!(
            r#"# After the name of a script, `--test` is that script's own argument.
            if has --test && [[ $1 == -* ]] && version=$("$real" --version) && version=${{version%%.*}} && [ "${{version#v}}" -ge 20 ]; then
                unwrap
                replace --watch
                ours=(--test-reporter={reporter} --test-reporter-destination={report}$$.jsonl {selected})
                if [[ "${{NODE_OPTIONS:-}} $*" == *--test-reporter-destination* ]]; then :
                elif has '--test-reporter*'; then ours+=(--test-reporter-destination=stdout)
                elif [[ ${{NODE_OPTIONS:-}} == *--test-reporter* ]]; then ours=(--test-reporter-destination=stdout "${{ours[@]}}")
                elif [ "${{version#v}}" -ge 23 ]; then ours+=(--test-reporter=spec --test-reporter-destination=stdout)
                else ours+=(--test-reporter=tap --test-reporter-destination=stdout)
                fi
                args=("${{ours[@]}}" "${{args[@]}}")
            fi"#
        );
        invocation.wrap("node", &script);
    }

    fn can_select(&self) -> bool {
        true
    }

    fn read_report(&self, path: &Path, project: &Project) -> Option<Vec<Test>> {
        own_report::read(path, project)
    }

    fn output_reader(&self) -> Option<Box<dyn OutputReader>> {
        Some(Box::new(Reader::default()))
    }

    fn noise(&self) -> Option<&'static str> {
        Some(r"^\s*(?:✔ |# Subtest:)")
    }
}

#[derive(Default)]
struct Reader {
    tally: Tally,
    groups: Groups,
    last_depth: usize,
    /// Whether the lines are the failures, which the `spec` reporter repeats after its totals.
    is_repeating: bool,
    /// The totals so far. Other producers of TAP print some of them too.
    totals: String,
}

impl OutputReader for Reader {
    fn read_line(&mut self, line: &str) {
        let result = pattern!(
            r"^(?<indent> *)(?:(?<tap>ok|not ok) \d+ - (?<a>.*?)|(?<spec>[✔✖﹣⚠]) (?<b>.*?) \([\d.]+ms\))(?<aside> # .*)?$"
        );
        if let Some([word, number]) =
            groups_of(pattern!(r"^[#ℹ] (pass|fail|cancelled|skipped|todo) (\d+)$"), line)
        {
            self.totals.truncate(if word == "pass" { 0 } else { 100 });
            self.totals += &format!("{number} {word}, ");
            if word == "todo" && self.totals.contains("cancelled") {
                self.tally.add_summary(&std::mem::take(&mut self.totals));
            }
        } else if line == "✖ failing tests:" {
            self.is_repeating = true;
        } else if let Some([indent, group]) = groups_of(pattern!(r"^( *)(?:# Subtest:|▶) (.*)"), line) {
            self.groups.open(indent, group);
        } else if let Some(found) = result.captures(line) {
            let either = |a, b| found.name(a).or(found.name(b)).map_or("", |part| part.as_str());
            let outcome =
                if found.name("aside").is_some() { Outcome::Skipped } else { by_mark(either("tap", "spec")) };
            self.is_repeating &= outcome != Outcome::Passed;
            if !self.is_repeating {
                self.add(&found["indent"], either("a", "b"), outcome);
            }
        }
    }

    fn finish(self: Box<Self>) -> Option<Tests> {
        let mut tests = self.tally.summed(Runner.name())?;
        // A test with subtests is counted beside them, and can't be told from a group here.
        let named = tests.cases.iter().filter(|test| test.outcome == Outcome::Passed).count();
        tests.counts.passed = tests.counts.passed.min(named as u64);
        Some(tests)
    }
}

impl Reader {
    fn add(&mut self, indent: &str, title: &str, outcome: Outcome) {
        let name = self.groups.name(indent, title);
        let is_group = std::mem::replace(&mut self.last_depth, indent.len()) > indent.len();
        // A file stands for itself if it is a plain script of assertions, or does not load.
        match (indent.is_empty() && pattern!(r"^\S+\.[cm]?[jt]s$").is_match(title), outcome) {
            _ if is_group => {}
            (true, Outcome::Passed) => self.tally.add(title.rsplit('/').next().unwrap_or(title), outcome),
            (true, _) => self.tally.add(name, Outcome::Broken),
            (false, _) => self.tally.add(name, outcome),
        }
    }
}
