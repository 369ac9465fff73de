//! Claude Code, over its stream-json and control protocol. Nothing outside this module knows that format.

mod history;
mod hooks;
mod launch;
mod meter;
mod outcome;
mod prices;
mod protocol;
mod readiness;
mod recording;
pub mod session_file;

use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, timeout, timeout_at};

pub use self::history::{PastSession, Progress, past_sessions};
pub use self::hooks::Ticket;
pub use self::launch::{interactive, launch};
use self::protocol::Protocol;
pub use self::recording::recorded;
use super::link::Link;
use super::{Answer, Opening, Options, Output, Prompt, TurnOutcome};
use crate::facts::{Fault, FaultKind, SessionId, Usage};
use crate::process::Spawner;
use crate::text;

/// How long the agent may be quiet before its meter is read again.
const TICK: Duration = Duration::from_millis(500);

/// One process, on one conversation.
pub struct Session {
    options: Options,
    link: Link,
    protocol: Protocol,
    /// The answer to `initialize`.
    greeting: Value,
    heard_at: Instant,
    is_unused: bool,
}

impl Session {
    /// Starts the agent and waits, for at most `limit`, until it is ready. This calls no model.
    pub async fn open(
        spawner: &Spawner,
        options: &Options,
        opening: &Opening,
        limit: Duration,
    ) -> Result<Self, Fault> {
        let link =
            Link::start(spawner, &launch(options, opening)).map_err(|error| Fault::not_started(&error))?;
        let (Opening::New(id) | Opening::Resume(id) | Opening::Fork { id, .. }) = opening;
        let protocol = Protocol::new(id.clone(), options);
        let mut session = Self {
            options: options.clone(),
            link,
            protocol,
            greeting: Value::Null,
            heard_at: Instant::now(),
            is_unused: matches!(opening, Opening::New(_)),
        };
        let late = |_| {
            Fault::new(
                FaultKind::Died,
                format!(
                    "the agent did not finish starting within {} (`limits.startup_timeout`)",
                    text::duration(limit)
                ),
            )
        };
        match timeout(limit, session.handshake(opening)).await.map_err(late).flatten() {
            Ok(()) => Ok(session),
            Err(fault) => {
                session.kill().await;
                Err(fault)
            }
        }
    }

    async fn handshake(&mut self, opening: &Opening) -> Result<(), Fault> {
        self.greeting = self.ask(launch::initialization(&self.options)).await?;
        if let Opening::Resume(_) | Opening::Fork { .. } = opening {
            let reading = self.ask(meter::request()).await?;
            self.protocol.meter.start_from(&reading);
        }
        Ok(())
    }

    /// A control request outside a turn. Its answer is null if the CLI refuses it.
    async fn ask(&mut self, request: Value) -> Result<Value, Fault> {
        let id = self.protocol.request(request);
        loop {
            self.flush();
            if let Some(answer) = self.protocol.answers.remove(&id) {
                return Ok(answer);
            }
            if let Some(fault) = self.protocol.startup_fault.take() {
                return Err(fault);
            }
            match self.link.receive().await {
                Some(line) => drop(self.protocol.read(line)),
                None => return Err(self.died().await),
            }
        }
    }

    fn flush(&mut self) {
        for message in self.protocol.outgoing.drain(..) {
            self.link.send(&message);
        }
    }

    async fn died(&mut self) -> Fault {
        Fault::new(FaultKind::Died, format!("the agent {}", self.link.kill().await))
    }

    pub fn id(&self) -> &SessionId {
        &self.protocol.session
    }

    /// Whether the conversation is still empty.
    pub fn is_unused(&self) -> bool {
        self.is_unused
    }

    pub fn is_at_its_own_limit(&self) -> bool {
        self.protocol.is_at_its_own_limit
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    /// The conversation's running total. Just after a resume, it is what the last process managed to save.
    pub fn meter(&self) -> &Usage {
        self.protocol.meter.total()
    }

    /// Starts a turn. `id` must be a UUID.
    pub fn prompt(&mut self, id: &str, prompt: &Prompt) {
        self.protocol.prompt(id, prompt);
        (self.heard_at, self.is_unused) = (Instant::now(), false);
        self.flush();
    }

    /// Starts a turn that only summarises the conversation.
    pub fn compact(&mut self, id: &str) {
        self.prompt(id, &Prompt { text: String::new(), command: Some("/compact".to_owned()) });
    }

    /// The next thing that happens in the turn. `time_limit` is how long silence may last. Cancel-safe.
    pub async fn next(&mut self, time_limit: Duration) -> Output {
        loop {
            if let Some(output) = self.protocol.outputs.pop_front() {
                return output;
            }
            let is_busy = self.protocol.is_running_tool();
            let silence_ends = self.heard_at + time_limit;
            let line = match timeout_at(
                if is_busy { Instant::now() + TICK } else { silence_ends.min(Instant::now() + TICK) },
                self.link.receive(),
            )
            .await
            {
                Err(_) if is_busy || Instant::now() < silence_ends => {
                    self.protocol.tick();
                    self.flush();
                    continue;
                }
                line => line,
            };
            let fault = match line {
                Ok(Some(line)) => {
                    if self.protocol.read(line) {
                        self.heard_at = Instant::now();
                    }
                    self.flush();
                    continue;
                }
                Ok(None) => self.died().await,
                Err(_) => Fault::silence(time_limit),
            };
            return Output::Ended(TurnOutcome::Faulted(fault));
        }
    }

    pub fn answer(&mut self, ticket: Ticket, answer: Answer) {
        self.protocol.answer(ticket, answer);
        self.heard_at = Instant::now();
        self.flush();
    }

    /// Asks for the turn to end now. It still ends with [`Output::Ended`].
    pub fn interrupt(&mut self) {
        self.protocol.interrupt();
        self.flush();
    }

    /// For a session between turns.
    pub async fn close(self) {
        self.link.close().await;
    }

    /// For a session in any state.
    pub async fn kill(mut self) {
        self.link.kill().await;
    }
}
