//! A run as it happens, on stderr: plain lines everywhere, and on a terminal a live display below them.

mod answer;
mod live;

use std::io::{self, IsTerminal};
use std::time::Duration;

use self::answer::Answer;
use self::live::Live;
use super::out::{self, BAD, BOLD, DIM, GOOD, NOTABLE, PLAIN, Styled, styled};
use crate::engine::{Event, Record, Reopening, Wait};
use crate::evidence::{self, Report};
use crate::facts::{ClaimStatus, short_tool_name};
use crate::runner::{Runner, Update};
use crate::workflow::Inputs;
use crate::{text, watch};

const LONGEST_LINE: usize = 1000;

pub struct Progress {
    live: Option<Live>,
    /// That of the longest phase name.
    width: usize,
    /// Of what the model is writing.
    line_so_far: String,
    answer: Option<Answer>,
}

impl Progress {
    pub fn begin(runner: &Runner, streams: bool) -> Self {
        let cap = runner.budget().map_or("no cap on spend".to_owned(), |cap| format!("capped at {cap}"));
        let about = runner.agent().map(|agent| format!(" on {agent}, {cap}")).unwrap_or_default();
        Self::new(runner.report(), &about, runner.inputs(), streams)
    }

    /// `about` ends the first line.
    pub fn new(report: &Report, about: &str, inputs: &Inputs, streams: bool) -> Self {
        let kind = if report.rehearsal { "rehearsal" } else { "run" };
        let about = format!(": workflow `{}`{about}", report.workflow);
        styled(BOLD, format!("{kind} {}", report.run_id)).and(PLAIN, about).to_stderr();
        for (name, value) in inputs.iter().filter(|(_, value)| !value.is_empty()) {
            styled(DIM, format!("  {name} = ")).and(PLAIN, text::one_line(value, 200)).to_stderr();
        }
        let is_watched =
            io::stderr().is_terminal() && std::env::var_os("TERM").is_some_and(|term| term != "dumb");
        Self {
            live: is_watched.then(Live::new),
            width: width(report),
            line_so_far: String::new(),
            answer: streams.then(Answer::default),
        }
    }

    pub fn show(&mut self, update: Update<'_>) {
        if let Update::Record(Record { event: Event::ItemsListed { .. } | Event::Reloaded(_), .. }, report) =
            update
        {
            self.width = width(report);
        }
        match (&update, &mut self.answer) {
            (Update::Writing { text, is_last }, Some(answer)) => {
                answer.add(text, *is_last, self.live.as_ref())
            }
            (Update::Record(Record { event: Event::TurnEnded(end), .. }, _), Some(answer)) => {
                answer.end_turn(&end.last_message, self.live.as_ref());
            }
            _ => {}
        }
        match (update, &self.live) {
            (Update::Record(record, report), live) => {
                self.line(record, report).iter().for_each(|line| self.print(line));
                live.iter().for_each(|live| live.follow(record, report));
            }
            (Update::Writing { text, is_last }, Some(live)) => {
                self.line_so_far += text;
                live.writing(&self.line_so_far);
                let ended = self.line_so_far.trim_end().rfind('\n').unwrap_or(0);
                let is_long = self.line_so_far.len() > LONGEST_LINE;
                self.line_so_far.drain(..if is_last || is_long { self.line_so_far.len() } else { ended });
            }
            (Update::Question { what, reply }, Some(live)) if io::stdin().is_terminal() => {
                live.ask(what, reply)
            }
            (Update::Writing { .. } | Update::Question { .. }, _) => {}
        }
    }

    pub fn print(&self, line: &Styled) {
        match &self.live {
            Some(live) => live.above(line),
            None => line.to_stderr(),
        }
    }

    pub fn end(mut self) {
        self.answer.iter_mut().for_each(|answer| answer.add("", true, self.live.as_ref()));
        drop(self.live);
        Styled::default().to_stderr();
    }

    /// What stays on the screen of an event. A terminal shows in passing what a log needs a line for.
    fn line(&self, record: &Record, report: &Report) -> Option<Styled> {
        let name = record.scope.node.as_ref().map_or("", |node| &node.0);
        let line = |style, mark: &str, text: String| {
            Some(
                styled(style, format!("{mark} {name:width$}  ", width = self.width))
                    .and(PLAIN, text::one_line(&text, 500)),
            )
        };
        let attempt = record.scope.attempt.unwrap_or_default();
        let is_log = self.live.is_none();
        match &record.event {
            Event::AttemptStarted { .. } if is_log => line(PLAIN, "▸", format!("attempt {attempt}")),
            Event::ToolStarted { call, detail, denial: Some(denial) }
            | Event::ToolDenied { call, detail, denial } => line(
                NOTABLE,
                "!",
                format!("denied {} {}: {denial}", short_tool_name(&call.tool), text::clip(detail, 80)),
            ),
            Event::ToolStarted { call, detail, .. } if is_log => {
                line(DIM, " ", format!("{} {}", short_tool_name(&call.tool), text::clip(detail, 100)))
            }
            Event::PermissionAsked { call, detail } => line(
                NOTABLE,
                "?",
                format!(
                    "{} {} waits: autopilot approve {} --call {}",
                    short_tool_name(&call.tool),
                    text::one_line(detail, 200),
                    report.run_id,
                    record.seq
                ),
            ),
            Event::AgentNamed { name, source, .. } if is_log => {
                line(DIM, " ", format!("as {name} ({source})"))
            }
            Event::CheckStarted { name } if is_log => line(DIM, " ", format!("check {name}")),
            Event::AttemptEnded { verdict, failure } => {
                let phase = report.phase(record.scope.node.as_ref()?)?;
                let ended = phase.history.last()?;
                let figures =
                    format!("{}, {}", text::duration(Duration::from_millis(ended.duration_ms)), ended.spend);
                let claimed = verdict.as_ref().is_some_and(|claim| claim.status == ClaimStatus::Pass);
                match failure {
                    None if phase.fans_out() => line(
                        GOOD,
                        "✓",
                        format!(
                            "{} ({figures})",
                            Some(phase.tally()).filter(|it| !it.is_empty()).unwrap_or("no items".into())
                        ),
                    ),
                    Some(failure) if failure.ending.is_some() && !phase.children.is_empty() => {
                        line(BAD, "✗", failure.summary.clone())
                    }
                    None if attempt == 1 => line(GOOD, "✓", format!("passed ({figures})")),
                    None => line(GOOD, "✓", format!("passed on attempt {attempt} ({figures})")),
                    Some(failure) if claimed => line(
                        BAD,
                        "✗",
                        format!("attempt {attempt}: the agent says PASS, but {}", failure.summary),
                    ),
                    Some(failure) => line(BAD, "✗", format!("attempt {attempt}: {}", failure.summary)),
                }
            }
            Event::ChecksEnded(checked) if record.scope.node.is_none() => {
                let held = checked.results.iter().all(|result| result.passed);
                let text = format!(
                    "the working directory has changed, so the final checks ran again: they {}",
                    if held { "hold" } else { "fail" }
                );
                Some(if held { styled(GOOD, "✓ ") } else { styled(BAD, "✗ ") }.and(PLAIN, text))
            }
            Event::BaselineEnded { results, .. } => {
                let found: Vec<String> = results
                    .iter()
                    .map(|result| format!("check `{}`: {}", result.check, result.summary))
                    .collect();
                Some(styled(DIM, format!("  before the work, {}", found.join("; "))))
            }
            Event::Published { branch, commit } => {
                Some(styled(GOOD, "✓ ").and(PLAIN, format!("committed {commit:.12} to {branch}")))
            }
            Event::Approved { tree } => line(GOOD, "✓", format!("approved, on tree {tree:.12}")),
            Event::Sent { text, .. } => Some(styled(NOTABLE, "» ").and(PLAIN, text::one_line(text, 500))),
            Event::Assigned { worker } => {
                Some(styled(DIM, format!("  {}", watch::assignment(worker.as_deref()))))
            }
            Event::PhaseSkipped => line(DIM, "✓", "skipped: it has passed".to_owned()),
            Event::PhaseOmitted { when } => line(DIM, "–", format!("skipped: `{when}` does not hold")),
            Event::PhaseFailed(ending) if report.phase(record.scope.node.as_ref()?)?.item.is_some() => {
                line(BAD, "✗", format!("no more attempts: {}", ending.reason?))
            }
            Event::ItemsListed { items } => line(DIM, " ", text::count(items.len(), "item")),
            Event::Merged { tree: Some(_), .. } if is_log => line(DIM, " ", "merged".to_owned()),
            Event::Reloaded(_) => Some(out::notice(report.reloads.last()?.in_words())),
            Event::PhaseReopened(Reopening { by: Some(by), .. }) => {
                line(NOTABLE, "↩", format!("going back, with the findings of {by}"))
            }
            Event::Faulted { fault, .. } => line(NOTABLE, "!", fault.detail.clone()),
            Event::Waiting { until, why } => {
                let pause = text::duration((*until - record.at).to_std().unwrap_or_default());
                line(
                    NOTABLE,
                    "!",
                    format!("{}: going on in {pause}, and using no attempt", wait_reason(*why)),
                )
            }
            event if name.is_empty() => Some(out::notice(evidence::warning(event)?)),
            event => line(NOTABLE, "!", evidence::warning(event)?),
        }
    }
}

fn width(report: &Report) -> usize {
    report.all_phases().map(|phase| phase.name.0.chars().count()).max().unwrap_or(0).min(40)
}

fn wait_reason(why: Wait) -> &'static str {
    match why {
        Wait::Backoff => "backing off",
        Wait::BreakerOpen => "the circuit breaker is open",
        Wait::UsageLimit => "a usage limit is reached",
    }
}
