//! The `run` check, which is also how a phase's own command is run.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use regex::Regex;

use super::results::{Tests, junit};
use super::{Checked, Checker, failed, mask, passed};
use crate::facts::CheckResult;
use crate::process::{Finished, Launch};
use crate::text;

const TAIL_LINES: usize = 40;
const NAMED_TESTS: usize = 50;

pub struct CommandCheck<'a> {
    pub name: &'a str,
    pub command: &'a str,
    pub timeout: Duration,
    pub expect: Option<&'a Regex>,
    /// Relative to the project.
    pub junit: Option<PathBuf>,
    pub fails: bool,
}

impl Checker {
    pub async fn command(&self, check: &CommandCheck<'_>) -> io::Result<Checked> {
        let report = check.junit.as_ref().map(|path| junit::Watch::new(&self.project, path));
        let launch = Launch::shell(check.command, &self.project).set(self.variables.iter().cloned());
        let Finished { exit_code, output, duration } = self.spawner.run(&launch, check.timeout).await?;
        let output = text::printable(&output);
        let is_expected = check.expect.is_none_or(|expect| expect.is_match(&output));
        // Before anything is cut short, since half a secret would no longer be known for one.
        let output = self.secrets.redact(&output).into_owned();
        let tests = report.map(junit::Watch::read).transpose();

        let (problem, tests) = match tests {
            Ok(tests) => (problem(check, exit_code, is_expected, tests.as_ref()), tests),
            Err(unread) => (problem(check, exit_code, true, None).or(Some(unread)), None),
        };
        let last_line = text::tail(&output, 1).trim().to_owned();
        let gist = tests.as_ref().map_or(last_line, Tests::summary);
        let result = match problem {
            None if gist.is_empty() => passed(check.name, format!("exit {}", exit_code.unwrap_or_default())),
            None => passed(check.name, gist),
            Some(problem) => {
                let failing: Vec<_> = tests.iter().flat_map(Tests::failing).collect();
                let named: Vec<String> =
                    failing.iter().map(|test| format!("{} {}", test.name, test.message)).collect();
                let evidence = if named.is_empty() { output.clone() } else { named.join("\n") };
                let facts = format!("{problem}\n{}", mask::stable(&evidence, &self.project));
                let summary = if gist.is_empty() { problem } else { format!("{problem}: {gist}") };
                CheckResult {
                    failing_tests: failing.iter().take(NAMED_TESTS).map(|test| test.name.clone()).collect(),
                    tail: text::tail(&output, TAIL_LINES),
                    ..failed(check.name, summary, &facts)
                }
            }
        };
        let command = Some(self.as_typed(check.command));
        Ok(Checked {
            result: CheckResult { exit_code, command, duration_ms: duration.as_millis() as u64, ..result },
            output,
        })
    }

    /// A command that only evaluates an input is shown as that input.
    fn as_typed(&self, command: &str) -> String {
        let evaluated = self.variables.iter().find(|(name, _)| command == format!("eval \"${name}\""));
        evaluated.map_or(command, |(_, value)| value).to_owned()
    }
}

fn problem(
    check: &CommandCheck<'_>,
    exit_code: Option<i32>,
    is_expected: bool,
    tests: Option<&Tests>,
) -> Option<String> {
    let any_failed = tests.map(|tests| tests.failing().next().is_some());
    Some(match (exit_code, check.fails) {
        (None, _) => format!("timed out after {}", text::duration(check.timeout)),
        (Some(0), true) => "it must fail, but it passed".to_owned(),
        // The shell's codes for a command that it could not start: nothing was tested.
        (Some(code @ (126 | 127)), true) | (Some(code @ 1..), false) => format!("exit {code}"),
        _ if tests.is_some_and(|tests| tests.ran() == 0) => "no test ran".to_owned(),
        (_, true) if any_failed == Some(false) => "it failed, but no test did".to_owned(),
        (_, false) if any_failed == Some(true) => "exit 0, but tests failed".to_owned(),
        _ => format!("the output does not match `{}`", check.expect.filter(|_| !is_expected)?),
    })
}
