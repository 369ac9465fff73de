//! The `run` check, which is also how a phase's own command is run.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use regex::Regex;

use super::baseline::NAMED_TESTS;
use super::results::{self, Tests, junit};
use super::{Checked, Checker, mask, passed, runners};
use crate::facts::CheckResult;
use crate::process::{Finished, Launch};
use crate::{confine, text};

pub(super) const TAIL_LINES: usize = 40;

pub struct CommandCheck<'a> {
    pub name: &'a str,
    pub command: &'a str,
    pub timeout: Duration,
    pub expect: Option<&'a Regex>,
    /// Relative to the project.
    pub junit: Option<PathBuf>,
    pub fails: bool,
    pub retries: u32,
    /// Whether to look for a test runner's output in what it prints.
    pub read_tests: bool,
}

impl<'a> CommandCheck<'a> {
    /// A command that only has to exit 0.
    pub fn plain(name: &'a str, command: &'a str, timeout: Duration) -> Self {
        Self {
            name,
            command,
            timeout,
            expect: None,
            junit: None,
            fails: false,
            retries: 0,
            read_tests: false,
        }
    }
}

impl Checker {
    pub async fn command(&self, check: &CommandCheck<'_>) -> io::Result<Checked> {
        let mut checked = self.once(check).await?;
        for _ in 0..check.retries {
            if checked.result.passed {
                break;
            }
            let earlier = std::mem::replace(&mut checked, self.once(check).await?);
            checked.result.duration_ms += earlier.result.duration_ms;
            checked.output = earlier
                .output
                .zip(checked.output)
                .map(|(first, second)| format!("{first}\n[failed, and tried again]\n{second}"));
            if checked.result.passed {
                (checked.result.flaky, checked.result.failing_tests) = (true, earlier.result.failing_tests);
                checked.result.summary += " (flaky)";
            }
        }
        Ok(checked)
    }

    async fn once(&self, check: &CommandCheck<'_>) -> io::Result<Checked> {
        let report = check.junit.as_ref().map(|path| junit::Watch::new(&self.project, path));
        // An `expect` was written for the output as its author knows it.
        let wants_names = check.read_tests && report.is_none() && check.expect.is_none();
        let typed = self.as_typed(check.command);
        let verbose = runners::with_all_tests_named(typed, &self.project).filter(|_| wants_names);
        let launch = Launch::shell(verbose.as_deref().unwrap_or(check.command), &self.project)
            .set(self.variables.iter().cloned());
        let launch =
            launch.set(runners::variables().filter(|_| wants_names)).confined(self.confinement.clone());
        let Finished { exit_code, output, duration } = self.spawner.run(&launch, check.timeout).await?;
        let output = text::printable(&output);
        let is_expected = check.expect.is_none_or(|expect| expect.is_match(&output));
        // Before anything is cut short, since half a secret would no longer be known for one.
        let output = self.secrets.redact(&output).into_owned();

        let (problem, tests) = match report.map(junit::Watch::read).transpose() {
            Ok(reported) => {
                let tests = reported.or_else(|| runners::read_tests(&output).filter(|_| check.read_tests));
                (problem(check, exit_code, is_expected, tests.as_ref()), tests)
            }
            Err(unread) => (problem(check, exit_code, true, None).or(Some(unread)), None),
        };
        let gist = tests.as_ref().map_or_else(|| text::tail(&output, 1).trim().to_owned(), Tests::summary);
        let result = CheckResult {
            exit_code,
            command: Some(self.with_values(check.command)),
            runner: tests.as_ref().map(|tests| tests.runner.clone()),
            tests: tests.as_ref().map(|tests| tests.counts),
            by_exit_code: tests.is_none(),
            coverage: results::coverage(&output),
            duration_ms: duration.as_millis() as u64,
            ..passed(
                check.name,
                if gist.is_empty() {
                    format!("exit {}", exit_code.unwrap_or_default())
                } else {
                    gist.clone()
                },
            )
        };
        let mut result = match problem {
            Some(problem) => self.explain(result, &problem, &gist, &output, tests.as_ref()),
            None => result,
        };
        let refused =
            self.confinement.as_ref().map(|it| it.refused_in(&output, &self.project)).unwrap_or_default();
        if let Some(path) = refused.first().filter(|_| !result.passed) {
            result.summary += &format!("; {}", confine::refusal_message(path));
        }
        Ok(Checked { result, output: Some(output), tests, refused })
    }

    fn explain(
        &self,
        result: CheckResult,
        problem: &str,
        gist: &str,
        output: &str,
        tests: Option<&Tests>,
    ) -> CheckResult {
        let failing: Vec<_> = tests.into_iter().flat_map(Tests::failing).collect();
        let output = if tests.is_some() { &runners::without_passes(output) } else { output };
        // Only a report ties each message to its test. In plain output they are somewhere in the text.
        let named = failing.iter().map(|test| format!("{} {}", test.name, test.message));
        let rest = failing.iter().all(|test| test.message.is_empty()).then(|| output.to_owned());
        let facts = mask::stable(&named.chain(rest).collect::<Vec<_>>().join("\n"), &self.project);
        let failing_tests: Vec<String> =
            failing.iter().take(NAMED_TESTS).map(|test| test.name.clone()).collect();
        let which = if failing.is_empty() {
            String::new()
        } else {
            format!(" ({})", text::some_of(&Vec::from_iter(failing.iter().map(|test| &test.name)), 3))
        };
        let summary = if gist.is_empty() { problem.to_owned() } else { format!("{problem}: {gist}{which}") };
        CheckResult { failing_tests, tail: text::tail(output, TAIL_LINES), ..result }
            .failing(summary, &format!("{problem}\n{facts}"))
    }

    /// The command as it is typed, after the inputs, item and outputs that it names. Two that differ here run other tests.
    pub fn with_values(&self, command: &str) -> String {
        let typed = self.as_typed(command);
        let names =
            pattern!(r"AUTOPILOT_(?:INPUT_\w+|OUTPUT_\w+|ITEM\b)").find_iter(typed).map(|name| name.as_str());
        let names = BTreeSet::from_iter(names);
        let named = self.variables.iter().filter(|(name, _)| names.contains(name.as_str()));
        let values =
            named.map(|(name, value)| format!("{name}={}; ", shlex::try_quote(value).unwrap_or_default()));
        values.chain([typed.to_owned()]).collect()
    }

    /// A command that only evaluates an input is shown as that input.
    pub fn as_typed<'a>(&'a self, command: &'a str) -> &'a str {
        let evaluated = self.variables.iter().find(|(name, _)| command == format!("eval \"${name}\""));
        evaluated.map_or(command, |(_, value)| value)
    }
}

fn problem(
    check: &CommandCheck<'_>,
    exit_code: Option<i32>,
    is_expected: bool,
    tests: Option<&Tests>,
) -> Option<String> {
    let any_failed = tests.map(|tests| tests.counts.failed > 0 || tests.failing().next().is_some());
    Some(match (exit_code, check.fails) {
        (None, _) => format!("timed out after {}", text::duration(check.timeout)),
        (Some(0), true) => "the check has `fails = true`, but its command passed".to_owned(),
        // The shell's codes for a command that it could not start: nothing was tested.
        (Some(code @ (126 | 127)), true) | (Some(code @ 1..), false) => format!("exit {code}"),
        _ if tests.is_some_and(|tests| tests.ran() == 0 && any_failed == Some(false)) => {
            "no test ran".to_owned()
        }
        (_, true) if any_failed == Some(false) => "the command failed, but none of its tests did".to_owned(),
        (_, false) if any_failed == Some(true) => "exit 0, but tests failed".to_owned(),
        _ => format!("the output does not match `{}`", check.expect.filter(|_| !is_expected)?),
    })
}
