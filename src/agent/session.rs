//! One interface over the back ends.

use std::time::Duration;

use super::{Answer, Opening, Options, Output, Prompt, Readiness, acp, claude, codex, command, peer};
use crate::backend::Backend;
use crate::facts::{Fault, FaultKind, SessionId, Usage};
use crate::process::Spawner;

/// One process, on one conversation.
pub enum Session {
    Claude(Box<claude::Session>),
    Peer(Box<peer::Session>),
    Command(Box<command::Session>),
}

/// A request that the agent is waiting on.
#[derive(Debug)]
pub enum Ticket {
    Claude(claude::Ticket),
    Peer(peer::Ticket),
}

/// The same call on whichever it is.
macro_rules! each {
    ($session:expr, $it:ident => $call:expr) => {
        match $session {
            Session::Claude($it) => $call,
            Session::Peer($it) => $call,
            Session::Command($it) => $call,
        }
    };
}

impl Session {
    /// Starts the agent and waits, for at most `limit`, until it is ready. This calls no model.
    pub async fn open(
        spawner: &Spawner,
        options: &Options,
        opening: &Opening,
        limit: Duration,
    ) -> Result<Self, Fault> {
        let driver = &options.settings.driver;
        if matches!(opening, Opening::Fork { .. }) && !driver.has(crate::backend::Capability::Fork) {
            return Err(Fault::new(
                FaultKind::SessionGone,
                format!("{} can't fork a conversation", driver.profile()),
            ));
        }
        Ok(match driver.backend {
            Backend::Claude => {
                Self::Claude(claude::Session::open(spawner, options, opening, limit).await?.into())
            }
            Backend::Codex => Self::Peer(codex::open(spawner, options, opening, limit).await?.into()),
            Backend::Acp => Self::Peer(acp::open(spawner, options, opening, limit).await?.into()),
            Backend::Command => Self::Command(command::Session::new(spawner, options, opening).into()),
        })
    }

    /// `commands` are the slash commands that will be sent, each with the phase that sends it.
    pub async fn readiness(&mut self, commands: &[(String, String)], limit: Duration) -> Readiness {
        match self {
            Self::Claude(session) => session.readiness(commands, limit).await,
            Self::Peer(session) => std::mem::take(&mut session.readiness),
            Self::Command(_) => Readiness::default(),
        }
    }

    pub fn id(&self) -> &SessionId {
        each!(self, it => it.id())
    }

    /// Whether the conversation is still empty.
    pub fn is_unused(&self) -> bool {
        each!(self, it => it.is_unused())
    }

    /// Whether the process has spent what it was started with, and takes no more prompts.
    pub fn is_at_its_own_limit(&self) -> bool {
        matches!(self, Self::Claude(session) if session.is_at_its_own_limit())
    }

    pub fn options(&self) -> &Options {
        each!(self, it => it.options())
    }

    /// The conversation's running total. Just after a resume, it is what the last process managed to save, and `None`
    /// if the agent does not say.
    pub fn meter(&self) -> Option<&Usage> {
        match self {
            Self::Claude(session) => Some(session.meter()),
            Self::Peer(session) => session.port.meter.as_ref(),
            Self::Command(_) => None,
        }
    }

    /// For an agent that does not say: what its running total is known to have been.
    pub fn recall_meter(&mut self, total: Option<&Usage>) {
        if let Self::Peer(session) = self {
            session.port.meter = session.port.meter.take().or(total.cloned());
        }
    }

    /// Starts a turn. `id` must be a UUID.
    pub fn prompt(&mut self, id: &str, prompt: &Prompt) {
        each!(self, it => it.prompt(id, prompt));
    }

    /// Starts a turn that only summarises the conversation.
    pub fn compact(&mut self, id: &str) {
        match self {
            Self::Claude(session) => session.compact(id),
            Self::Peer(session) => session.compact(),
            Self::Command(_) => unreachable!("a command never says that its context is full"),
        }
    }

    /// The next thing that happens in the turn. `time_limit` is how long silence may last. Cancel-safe.
    pub async fn next(&mut self, time_limit: Duration) -> Output {
        each!(self, it => it.next(time_limit).await)
    }

    pub fn answer(&mut self, ticket: Ticket, answer: Answer) {
        match (self, ticket) {
            (Self::Claude(session), Ticket::Claude(ticket)) => session.answer(ticket, answer),
            (Self::Peer(session), Ticket::Peer(ticket)) => session.answer(ticket, answer),
            _ => unreachable!("a ticket goes back to the session that gave it"),
        }
    }

    /// Asks for the turn to end now. It still ends with [`Output::Ended`].
    pub fn interrupt(&mut self) {
        each!(self, it => it.interrupt());
    }

    /// For a session between turns.
    pub async fn close(self) {
        each!(self, it => it.close().await);
    }

    /// For a session in any state.
    pub async fn kill(self) {
        each!(self, it => it.kill().await);
    }
}

impl Ticket {
    /// Whether an answer to this checkpoint can carry words to the main agent.
    pub fn can_steer(&self) -> bool {
        match self {
            Self::Claude(ticket) => ticket.can_steer(),
            Self::Peer(ticket) => matches!(ticket, peer::Ticket::Hook { .. }),
        }
    }
}
