//! The `run` check, which is also how a phase's own command is run.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use regex::Regex;

use super::comparison::NAMED_TESTS;
use super::results::{self, Outcome, Test, Tests, Watch};
use super::runners::{self, Invocation, OutputReaders, Project};
use super::{Checked, Checker, LaterSteps, mask, passed};
use crate::facts::CheckResult;
use crate::process::{CI, Finished, Launch};
use crate::{confine, text};

pub(super) const TAIL_LINES: usize = 40;
/// How many failures the agent is shown the messages of.
const FAILURES_SHOWN: usize = 3;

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
    pub purpose: Purpose,
    /// If there are any, it need not run other tests.
    pub selected: &'a [Test],
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// It does some work, and is run exactly as it is written.
    Work,
    /// It shows which tests there are. That some of them fail is no surprise, and does not stop the command's later steps.
    Listing,
    /// It judges a tree, so tests that fail get a second chance.
    Judging,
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
            purpose: Purpose::Work,
            selected: &[],
        }
    }
}

impl Checker {
    pub async fn command(&self, check: &CommandCheck<'_>) -> io::Result<Checked> {
        let mut checked = self.once(check, check.selected).await?;
        // That tests pass alone is not enough, since they may fail each time after some other test.
        let pass_alone = check.retries == 0 && self.failures_pass_alone(check, &checked).await?;
        for _ in 0..check.retries.max(pass_alone.into()) {
            if checked.result.passed {
                break;
            }
            let earlier = std::mem::replace(&mut checked, self.once(check, check.selected).await?);
            checked.result.duration_ms += earlier.result.duration_ms;
            checked.output = earlier
                .output
                .zip(checked.output)
                .map(|(first, second)| format!("{first}\n[failed, and tried again]\n{second}"));
            if checked.result.passed {
                checked.result.mark_as_flaky(earlier.result.failing_tests);
            } else if pass_alone && checked.result.failing_tests == earlier.result.failing_tests {
                checked.result.summary += "; those tests pass when they are run alone";
            }
        }
        Ok(checked)
    }

    /// Runs only the tests that have failed, if their runner can do that.
    async fn failures_pass_alone(&self, check: &CommandCheck<'_>, checked: &Checked) -> io::Result<bool> {
        let failing = Vec::from_iter(checked.tests.iter().flat_map(Tests::failing).cloned());
        let may_be_flaky = check.purpose == Purpose::Judging
            && !check.fails
            && check.expect.is_none()
            && checked.result.exit_code.is_some()
            && (1..=NAMED_TESTS).contains(&failing.len())
            && failing.iter().all(|test| test.outcome == Outcome::Failed);
        if !may_be_flaky || !runners::can_select(&failing) {
            return Ok(false);
        }
        let again = self.once(check, &failing).await?.tests.map(|tests| tests.cases).unwrap_or_default();
        let has = |name: &str, outcome| again.iter().any(|test| test.name == name && test.outcome == outcome);
        Ok(failing.iter().all(|test| has(&test.name, Outcome::Passed) && !has(&test.name, Outcome::Failed)))
    }

    /// Runs the command, and gives the tests that a runner behind it has reported or printed.
    async fn run(
        &self,
        check: &CommandCheck<'_>,
        selected: &[Test],
    ) -> io::Result<(Finished, Option<Tests>, LaterSteps)> {
        let launch = |line: &str| Launch::shell(line, &self.project).confined(self.confinement.clone());
        if check.purpose == Purpose::Work {
            return Ok((
                self.spawner.run(&launch(check.command).set(self.variables.clone()), check.timeout).await?,
                None,
                LaterSteps::Unknown,
            ));
        }
        let project = Project::new(&self.project);
        let mut invocation = Invocation::new(&project, self.as_typed(check.command), &self.variables)?;
        let reads_output = check.read_tests && check.junit.is_none();
        // An `expect` was written for the output as its author knows it.
        if reads_output && check.expect.is_none() {
            invocation.ask_for_reports(selected)?;
            if check.purpose == Purpose::Listing && !check.fails {
                invocation.hold_back_failures()?;
            }
        }
        let launch = launch(&invocation.line).set(invocation.variables.clone()).set([CI]);
        let mut printed = OutputReaders::default();
        let watch = |bytes: &[u8]| printed.push(if reads_output { bytes } else { &[] });
        let mut finished = self.spawner.run_watching(&launch, check.timeout, watch).await?;
        let later_steps = match (finished.exit_code, invocation.held_back_code()) {
            (Some(0), held_back) => {
                finished.exit_code = held_back.or(Some(0));
                LaterSteps::Passed
            }
            (_, Some(_)) => LaterSteps::Failed,
            (_, None) => LaterSteps::Unknown,
        };
        Ok((finished, invocation.into_tests(printed), later_steps))
    }

    /// A name must be the same in every copy of the project, and nothing that is stored may hold a secret.
    fn fit_to_store(&self, mut tests: Tests) -> Tests {
        let project = format!("{}/", self.project.display());
        for text in tests.cases.iter_mut().flat_map(|test| [&mut test.name, &mut test.message]) {
            *text = self.secrets.redact(&text::printable(text)).replace(&project, "");
        }
        tests
    }

    async fn once(&self, check: &CommandCheck<'_>, selected: &[Test]) -> io::Result<Checked> {
        let report = check.junit.as_ref().map(|path| Watch::new(&self.project, path));
        let (Finished { exit_code, output, duration }, found, later_steps) =
            self.run(check, selected).await?;
        let output = text::printable(&output);
        let is_expected = check.expect.is_none_or(|expect| expect.is_match(&output));
        // Before anything is cut short, since half a secret would no longer be known for one.
        let mut output = self.secrets.redact(&output).into_owned();

        let (problem, tests) = match report.map(Watch::read).transpose() {
            Ok(reported) => {
                let tests = reported.or(found).map(|tests| self.fit_to_store(tests));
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
        let retried =
            Vec::from_iter(tests.iter().flat_map(|tests| &tests.cases).filter(|test| test.is_flaky));
        if result.passed && !retried.is_empty() {
            result.mark_as_flaky(retried.iter().take(NAMED_TESTS).map(|test| test.name.clone()).collect());
        }
        if later_steps == LaterSteps::Failed {
            result.tail = text::tail(&output, TAIL_LINES);
        }
        // The log is to say why each test failed, even if the runner has put that only into its report.
        for test in tests.iter().flat_map(Tests::failing).take(NAMED_TESTS) {
            if test.message.lines().rev().take(5).any(|line| !output.contains(line.trim())) {
                output +=
                    &format!("\n[from the report: {}]\n{}\n", test.name, text::clip(&test.message, 20_000));
            }
        }
        let refused =
            self.confinement.as_ref().map(|it| it.refused_in(&output, &self.project)).unwrap_or_default();
        if let Some(path) = refused.first().filter(|_| !result.passed) {
            result.summary += &format!("; {}", confine::refusal_message(path));
        }
        let has_only_test_failures =
            is_expected && exit_code.is_some_and(|code| !(126..=127).contains(&code));
        Ok(Checked { result, output: Some(output), tests, has_only_test_failures, later_steps, refused })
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
        let tail = messages_of(&failing).unwrap_or_else(|| text::tail(output, TAIL_LINES));
        CheckResult { failing_tests, tail, ..result }.failing(summary, &format!("{problem}\n{facts}"))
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

/// What the first few failures say. The end of the output may be about other packages.
fn messages_of(failing: &[&Test]) -> Option<String> {
    let shown = failing.get(..failing.len().min(FAILURES_SHOWN)).filter(|tests| !tests.is_empty())?;
    let message_of = |test: &&Test| {
        let essence = essence_of(&test.message, TAIL_LINES / shown.len());
        (!essence.is_empty()).then(|| format!("{}:\n{essence}", test.name))
    };
    Some(shown.iter().map(message_of).collect::<Option<Vec<_>>>()?.join("\n"))
}

/// The start and the end of a failure's message, in about `most` lines, without the runner's own part of the stack.
pub fn essence_of(message: &str, most: usize) -> String {
    let in_runner =
        pattern!(r"^\s+at .*(?:node:|node_modules/|org\.junit|java\.base/|org\.(?:gradle|apache\.maven))");
    let telling = message.lines().filter(|line| !line.trim().is_empty() && !in_runner.is_match(line));
    let mut lines = Vec::from_iter(telling.map(|line| text::clip(line, 400)));
    if lines.len() > most {
        lines.splice(most / 2..lines.len() - most / 2, ["…".to_owned()]);
    }
    lines.join("\n")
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
