//! A run as it happens, on stderr: plain lines everywhere, and on a terminal a live display below them.

mod answer;
mod layout;
mod live;

use std::io::{self, IsTerminal};

use self::answer::Answer;
use self::layout::Layout;
use self::live::Live;
use super::out::{BOLD, DIM, PLAIN, Styled, styled};
use crate::engine::{Event, Record, RunEvent, TurnEvent};
use crate::evidence::Report;
use crate::evidence::wording::{self, View};
use crate::runner::{Runner, Update};
use crate::text;
use crate::workflow::Inputs;

const LONGEST_LINE: usize = 1000;

pub struct Progress {
    live: Option<Live>,
    layout: Layout,
    /// Of what the model is writing.
    line_so_far: String,
    answer: Option<Answer>,
}

impl Progress {
    pub fn begin(runner: &Runner, streams: bool) -> Self {
        let cap = runner
            .budget()
            .map_or("with no budget in dollars".to_owned(), |cap| format!("with a budget of {cap}"));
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
            layout: Layout::of(report),
            line_so_far: String::new(),
            answer: streams.then(Answer::default),
        }
    }

    pub fn show(&mut self, update: Update<'_>) {
        match (&update, &mut self.answer) {
            (Update::Writing { text, is_last }, Some(answer)) => {
                answer.add(text, *is_last, self.live.as_ref())
            }
            (Update::Record(Record { event: Event::Turn(TurnEvent::Ended(end)), .. }, _), Some(answer)) => {
                answer.end_turn(&end.last_message, self.live.as_ref());
            }
            _ => {}
        }
        match (update, &self.live) {
            (Update::Record(record, report), live) => {
                if matches!(record.event, Event::Run(RunEvent::Reloaded(_))) {
                    self.layout = Layout::of(report);
                }
                let views = [Some(View::Progress), live.is_none().then_some(View::ProgressLog)];
                for line in views.into_iter().flatten().flat_map(|view| wording::lines(record, view)) {
                    self.print(&self.layout.line(&line, record, report));
                }
                if let Some(live) = live {
                    live.follow(record, report);
                }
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
        if let Some(answer) = &mut self.answer {
            answer.add("", true, self.live.as_ref());
        }
        drop(self.live);
        Styled::default().to_stderr();
    }
}
