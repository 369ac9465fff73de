//! A run on its own thread, and the events that come from it.

use std::sync::mpsc;
use std::thread::JoinHandle;

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::Error;
use crate::engine::Reason;
use crate::error::RequestError;
use crate::evidence::Outcome;
use crate::runner::{Runner, Update};
use crate::system::{self, Doing, block_on};

/// Something that has happened in a run. No secret is in it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// The next piece of what the model is writing. Each whole text ends with a newline.
    Text(String),
    /// A record of the journal.
    #[non_exhaustive]
    Record {
        /// Its number in the journal.
        seq: u64,
        /// Such as `attempt.start`, `tool.start`, `checks.end` or `run.end`.
        kind: String,
        /// The path of the phase that it is about.
        phase: Option<String>,
        /// Its `data`, as `events.jsonl` has it.
        data: Value,
    },
}

/// A run that is still running. Iterating gives its events, and ends when the run does; they queue until they are taken.
///
/// To drop it is to [stop](Self::stop) it, and to wait until its processes are gone.
pub struct Run {
    id: String,
    events: mpsc::Receiver<Event>,
    stop: CancellationToken,
    thread: Option<JoinHandle<Result<Outcome, RequestError>>>,
}

impl Run {
    pub(super) fn start(
        begin: impl AsyncFnOnce() -> Result<Runner, RequestError> + Send + 'static,
    ) -> Result<Self, Error> {
        let ((sender, events), (announce, announced)) = (mpsc::channel(), mpsc::channel());
        let stop = CancellationToken::new();
        let stopped = stop.clone();
        let thread = system::thread().spawn(move || {
            block_on(async {
                let runner = begin().await?;
                let _ = announce.send(runner.report().run_id.to_string());
                let mut is_in_text = false;
                let mut observer = |update: Update<'_>| {
                    if let Some(event) = event(update, &mut is_in_text) {
                        let _ = sender.send(event);
                    }
                };
                let interruption = async {
                    stopped.cancelled().await;
                    Reason::Stopped
                };
                Ok(Outcome::of(&runner.drive(&mut observer, interruption).await))
            })
        });
        let thread = thread.doing("start a thread").map_err(|error| Error::of(error.into()))?;
        let mut run = Self { id: announced.recv().unwrap_or_default(), events, stop, thread: Some(thread) };
        match run.id.is_empty().then(|| run.join()) {
            Some(Err(refusal)) => Err(Error::of(refusal)),
            Some(Ok(_)) | None => Ok(run),
        }
    }

    /// What `autopilot status`, `diff` and `resume` take.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Asks it to stop, as SIGTERM does. It can be resumed.
    pub fn stop(&self) {
        self.stop.cancel();
    }

    /// A function that does the same from any thread.
    pub fn stopper(&self) -> impl Fn() + Clone + Send + Sync + use<> {
        let stop = self.stop.clone();
        move || stop.cancel()
    }

    /// Waits for its end, and drops the events that have not been taken.
    pub fn wait(mut self) -> Outcome {
        self.by_ref().for_each(drop);
        self.join().expect("a run that has begun always has an outcome")
    }

    fn join(&mut self) -> Result<Outcome, RequestError> {
        let thread = self.thread.take().expect("a run is waited for once");
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

fn event(update: Update<'_>, is_in_text: &mut bool) -> Option<Event> {
    match update {
        Update::Writing { text, is_last } => {
            let has_text = *is_in_text || !text.is_empty();
            *is_in_text = has_text && !is_last;
            Some(format!("{text}{}", if is_last && has_text { "\n" } else { "" }))
                .filter(|it| !it.is_empty())
                .map(Event::Text)
        }
        Update::Record(record, _) => {
            let mut event = json!(record.event);
            let (kind, data) = (event["event"].as_str()?.to_owned(), event["data"].take());
            Some(Event::Record {
                seq: record.seq,
                kind,
                phase: record.scope.node.as_ref().map(|it| it.to_string()),
                data,
            })
        }
        Update::Question { .. } => None,
    }
}

impl Iterator for Run {
    type Item = Event;

    fn next(&mut self) -> Option<Event> {
        self.events.recv().ok()
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.stop();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}
