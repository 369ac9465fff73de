//! A program that takes a prompt and edits files. Each turn is a new process, which remembers nothing.

use std::collections::VecDeque;
use std::time::Duration;

use tempfile::NamedTempFile;
use tokio::time::{Instant, timeout_at};

use super::link::Link;
use super::{Opening, Options, Output, Prompt, TurnOutcome};
use crate::facts::{Fault, SessionId, Spend, Usage};
use crate::process::{Launch, Spawner};
use crate::text;

/// How much of the end of its output stands for its last message.
const LAST_LINES: usize = 200;
/// A record for each line would make the journal of a long output several times its size. So after this many lines of a
/// turn, those that come within [`BATCH_TIME`] go into one message.
const SINGLE_LINES: usize = 1000;
const BATCH_TIME: Duration = Duration::from_millis(200);
const BATCH_BYTES: usize = 512 << 10;

pub struct Session {
    spawner: Spawner,
    options: Options,
    id: SessionId,
    turn: Option<(Link, NamedTempFile)>,
    outputs: VecDeque<Output>,
    last_lines: VecDeque<String>,
    lines_read: usize,
    /// The lines that have not been passed on yet, and when they have to be.
    batch: Option<(String, Instant)>,
    /// The prompt's last line. What comes before it in the output is an echo.
    cue: String,
    heard_at: Instant,
    is_stopping: bool,
}

pub fn launch(options: &Options) -> Launch {
    let command = options.settings.driver.command.as_deref().unwrap_or_default();
    // `eval`, so that no part of the user's line can undo the redirection.
    let mut launch = Launch::shell("exec <\"$AUTOPILOT_PROMPT_FILE\" 2>&1; eval \"$1\"", &options.dir);
    launch.args.extend(["bash".into(), command.into()]);
    let model = options.settings.model.clone().map(|model| ("AUTOPILOT_MODEL", model));
    let launch = launch.set(options.settings.env.clone()).set(options.variables.clone()).set(model);
    launch.confined(options.confinement_of_process())
}

impl Session {
    pub fn new(spawner: &Spawner, options: &Options, opening: &Opening) -> Self {
        let (Opening::New(id) | Opening::Resume(id) | Opening::Fork { id, .. }) = opening;
        Self {
            spawner: spawner.clone(),
            options: options.clone(),
            id: id.clone(),
            turn: None,
            outputs: VecDeque::new(),
            last_lines: VecDeque::new(),
            lines_read: 0,
            batch: None,
            cue: String::new(),
            heard_at: Instant::now(),
            is_stopping: false,
        }
    }

    pub fn id(&self) -> &SessionId {
        &self.id
    }

    pub fn is_unused(&self) -> bool {
        true
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    pub fn prompt(&mut self, _: &str, prompt: &Prompt) {
        let start = || {
            let file = NamedTempFile::new()?;
            std::fs::write(&file, &prompt.text)?;
            let launch = launch(&self.options).set([("AUTOPILOT_PROMPT_FILE", file.path())]);
            std::io::Result::Ok((Link::start(&self.spawner, &launch)?, file))
        };
        let unknown = Spend { cost_usd: None, ..Spend::default() };
        self.outputs.push_back(match start() {
            Ok(turn) => {
                self.turn = Some(turn);
                Output::Spent { usage: Usage([("unknown".to_owned(), unknown)].into()), meter: None }
            }
            Err(error) => ended(Fault::not_started(&error)),
        });
        self.last_lines.clear();
        prompt.text.trim_end().lines().next_back().unwrap_or_default().clone_into(&mut self.cue);
        (self.heard_at, self.is_stopping, self.lines_read) = (Instant::now(), false, 0);
    }

    pub async fn next(&mut self, time_limit: Duration) -> Output {
        if let Some(output) = self.outputs.pop_front() {
            return output;
        } else if self.batch.is_some() {
            return self.finish_batch().await;
        }
        let Some((link, _)) = &mut self.turn else { return Output::Ended(TurnOutcome::Stopped) };
        let deadline = self.heard_at + time_limit;
        let silent = || ended(Fault::silence(time_limit));
        let unfinished = link.unfinished_bytes();
        match timeout_at(deadline, link.receive()).await {
            // Dots and spinners are signs of life too.
            Err(_) if link.unfinished_bytes() > unfinished => {
                self.heard_at = Instant::now();
                Output::Delta(String::new())
            }
            Err(_) => silent(),
            Ok(Some(line)) => {
                self.note_line(&line);
                let wait = if self.lines_read > SINGLE_LINES { BATCH_TIME } else { Duration::ZERO };
                self.batch = Some((line, Instant::now() + wait));
                self.finish_batch().await
            }
            Ok(None) => {
                let Ok(code) = timeout_at(deadline, link.exit_code()).await else { return silent() };
                let how = link.kill().await;
                self.turn = None;
                let last_words = text::tail(&self.last_lines.make_contiguous().join("\n"), 4);
                let how = format!("the agent {how}: {}", text::one_line(&last_words, 1000));
                let outcome = TurnOutcome::Finished {
                    cut_short: (code != Some(0)).then(|| how.trim_end_matches([':', ' ']).to_owned()),
                    last_message: last_message(self.last_lines.make_contiguous()),
                    last_message_id: None,
                };
                self.outputs.push_back(Output::Ended(if self.is_stopping {
                    TurnOutcome::Stopped
                } else {
                    outcome
                }));
                Output::Written
            }
        }
    }

    fn note_line(&mut self, line: &str) {
        (self.heard_at, self.lines_read) = (Instant::now(), self.lines_read + 1);
        self.last_lines.drain(..(self.last_lines.len() + 1).saturating_sub(LAST_LINES));
        self.last_lines.push_back(text::clip(line, 64 << 10));
        if line.trim() == self.cue {
            self.last_lines.clear();
        }
    }

    /// Cancel-safe.
    async fn finish_batch(&mut self) -> Output {
        while let (Some((link, _)), Some((lines, due))) = (&mut self.turn, &mut self.batch)
            && lines.len() < BATCH_BYTES
            && Instant::now() < *due
            && let Ok(Some(line)) = timeout_at(*due, link.receive()).await
        {
            lines.extend(["\n", &line]);
            self.note_line(&line);
        }
        let lines = self.batch.take().map(|(lines, _)| lines).unwrap_or_default();
        self.outputs.push_back(Output::Delta(format!("{lines}\n")));
        Output::Message { tag: "other", line: lines }
    }

    pub fn interrupt(&mut self) {
        self.is_stopping = true;
        if let Some((link, _)) = &mut self.turn {
            link.terminate();
        }
    }

    pub async fn close(self) {
        self.kill().await;
    }

    pub async fn kill(self) {
        if let Some((mut link, _)) = self.turn {
            link.kill().await;
        }
    }
}

/// A verdict counts only as a message's last line, and a program such as Aider adds lines of its own after the model's.
fn last_message(lines: &mut [String]) -> String {
    if let Some(index) = lines.iter().rposition(|line| pattern!(r"^[*_\s]*VERDICT[*_]*:").is_match(line)) {
        lines[index..].rotate_left(1);
    }
    lines.join("\n")
}

fn ended(fault: Fault) -> Output {
    Output::Ended(TurnOutcome::Faulted(fault))
}
