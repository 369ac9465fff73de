//! The three lines at the foot of a terminal: the phases, what is going on, and what the model is writing.

use std::fmt::Write;
use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use chrono::Utc;
use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressState, ProgressStyle};
use tokio::io::{AsyncBufReadExt, BufReader, Lines, Stdin};
use tokio::sync::{mpsc, oneshot};

use crate::cli::out::{BOLD, DIM, NOTABLE, PLAIN, Styled, styled};
use crate::cli::summary;
use crate::engine::{AgentEvent, AttemptEvent, Event, Record};
use crate::evidence::wording::{self, View};
use crate::evidence::{PhaseStatus, Report};
use crate::facts::{Timestamp, short_tool_name};
use crate::text;

type Question = (String, oneshot::Sender<bool>);

pub struct Live {
    screen: MultiProgress,
    phases: ProgressBar,
    activity: ProgressBar,
    writing: ProgressBar,
    /// What the clock counts down to, during a wait.
    waiting_until: Arc<Mutex<Option<Timestamp>>>,
    questions: mpsc::UnboundedSender<Question>,
}

impl Live {
    pub fn new() -> Self {
        let screen = MultiProgress::new();
        let waiting_until = Arc::new(Mutex::new(None::<Timestamp>));
        let until = Arc::clone(&waiting_until);
        let clock = move |state: &ProgressState, out: &mut dyn Write| {
            let seconds = |span: Duration| text::duration(Duration::from_secs(span.as_secs()));
            let _ = match *until.lock().unwrap_or_else(PoisonError::into_inner) {
                Some(until) => {
                    write!(out, "{} left", seconds((until - Utc::now()).to_std().unwrap_or_default()))
                }
                None => write!(out, "{}", seconds(state.elapsed())),
            };
        };
        let line = |template: &str| {
            let style = ProgressStyle::with_template(template)
                .expect("a fixed template")
                .with_key("clock", clock.clone());
            screen.add(ProgressBar::new_spinner().with_style(style))
        };
        let (phases, activity, writing) =
            (line("\n{wide_msg}"), line("{spinner} {prefix}  {clock}  {wide_msg}"), line("  {wide_msg}"));
        activity.enable_steady_tick(Duration::from_millis(120));
        let (questions, queue) = mpsc::unbounded_channel();
        tokio::spawn(put_questions(screen.clone(), queue));
        Self { screen, phases, activity, writing, waiting_until, questions }
    }

    pub fn above(&self, line: &Styled) {
        self.suspend(|| line.to_stderr());
    }

    pub fn suspend(&self, print: impl FnOnce()) {
        self.screen.suspend(print);
    }

    pub fn follow(&self, record: &Record, report: &Report) {
        if let Event::Agent(AgentEvent::Message { .. }) = record.event {
            return;
        }
        for line in wording::lines(record, View::StatusLine) {
            let tool = line.tool.as_deref().map(short_tool_name).unwrap_or_default();
            self.activity.set_message(text::one_line(&format!("{tool} {}", line.text), 200));
        }
        if let Event::Attempt(AttemptEvent::Started { .. }) = record.event {
            self.writing.set_message("");
        }
        if let Some((node, attempt)) = record.scope.node.as_ref().zip(record.scope.attempt) {
            let others =
                report.running().filter(|phase| phase.children.is_empty() && phase.name != *node).count();
            let others = if others == 0 { String::new() } else { format!(" and {others} more") };
            let prefix = styled(BOLD, text::clip(&node.0, 40))
                .and(PLAIN, format!(" #{attempt}{others}  {}", report.spend));
            self.activity.set_prefix(prefix.for_stderr());
        }
        *self.waiting_until.lock().unwrap_or_else(PoisonError::into_inner) = report.waiting_until;
        let strip = report.phases.iter().fold(Styled::default(), |strip, phase| {
            let (style, mark) = summary::mark(phase.status);
            let tally = if phase.status == PhaseStatus::Running { phase.tally() } else { String::new() };
            strip.and(style, format!("{mark} {}  ", format!("{} {tally}", phase.name).trim_end()))
        });
        self.phases.set_message(strip.for_stderr());
    }

    pub fn writing(&self, so_far: &str) {
        let line = so_far.lines().rfind(|line| !line.trim().is_empty()).unwrap_or_default();
        self.writing.set_message(styled(DIM, text::one_line(line, 200)).for_stderr());
    }

    pub fn ask(&self, what: String, reply: oneshot::Sender<bool>) {
        let _ = self.questions.send((what, reply));
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        [&self.phases, &self.activity, &self.writing].into_iter().for_each(ProgressBar::finish_and_clear);
    }
}

/// Asks one at a time, with the display out of the way. The run goes on meanwhile.
async fn put_questions(screen: MultiProgress, mut queue: mpsc::UnboundedReceiver<Question>) {
    let mut typed: Lines<BufReader<Stdin>> = BufReader::new(tokio::io::stdin()).lines();
    while let Some((what, mut reply)) = queue.recv().await {
        let _ = screen.clear();
        screen.set_draw_target(ProgressDrawTarget::hidden());
        // A late answer to the last question is no answer to this one.
        let _ = nix::sys::termios::tcflush(io::stdin(), nix::sys::termios::FlushArg::TCIFLUSH);
        while let Ok(Ok(Some(_))) = tokio::time::timeout(Duration::ZERO, typed.next_line()).await {}
        styled(NOTABLE, "? ").and(PLAIN, what).and(BOLD, "\n  Allow this? [y/N]").to_stderr();
        let answer = tokio::select! {
            line = typed.next_line() => line.ok().flatten(),
            () = reply.closed() => None,
        };
        if let Some(answer) = answer {
            let _ = reply.send(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()));
        }
        screen.set_draw_target(ProgressDrawTarget::stderr());
    }
}
