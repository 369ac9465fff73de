//! What a job has to work with, and how it speaks to the loop.

use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::{Mutex, mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::results::refuse_if_full;
use crate::agent::Session;
use crate::checks::Checked;
use crate::engine::{CheckEvent, Event, NodeId};
use crate::error::HarnessError;
use crate::facts::SessionId;
use crate::runner::context::RunContext;
use crate::workspace::UserWork;
use crate::{confine, verify};

#[derive(Clone)]
pub struct JobContext {
    pub context: Rc<RunContext>,
    /// The node whose attempt the job belongs to.
    pub node: Option<NodeId>,
    pub sender: mpsc::UnboundedSender<Message>,
    /// Fires when the run is ending.
    pub stop: CancellationToken,
    pub user_work: Arc<Mutex<UserWork>>,
    /// What is known of the tree that was last judged.
    pub memory: Rc<RefCell<verify::Memory>>,
}

pub enum Message {
    /// `session` is given only where the journal does not know it yet.
    Record {
        node: Option<NodeId>,
        session: Option<SessionId>,
        event: Event,
        receipt: oneshot::Sender<Receipt>,
    },
    Writing {
        node: Option<NodeId>,
        text: String,
        is_last: bool,
    },
    /// Asks for the messages that wait, which the node's turn is then taken to carry.
    TakeMessages {
        node: Option<NodeId>,
        reply: oneshot::Sender<Vec<String>>,
    },
    Question {
        what: String,
        reply: oneshot::Sender<bool>,
    },
}

/// Where the job stands once its event is in the journal.
pub struct Receipt {
    pub may_spend: bool,
    /// The event's.
    pub seq: u64,
}

pub struct JobResult {
    /// The event that moves the state on, unless the job was stopped first.
    pub outcome: Result<Option<Event>, HarnessError>,
    /// A process that is fit for another turn.
    pub session: Option<Session>,
}

impl From<Result<Option<Event>, HarnessError>> for JobResult {
    fn from(outcome: Result<Option<Event>, HarnessError>) -> Self {
        Self { outcome, session: None }
    }
}

impl JobContext {
    /// Returns once the event is in the journal.
    pub async fn record(&self, event: Event) -> Result<Receipt, HarnessError> {
        self.record_in(None, event).await
    }

    pub async fn record_in(&self, session: Option<SessionId>, event: Event) -> Result<Receipt, HarnessError> {
        let (receipt, received) = oneshot::channel();
        self.send(Message::Record { node: self.node, session, event, receipt });
        received.await.map_err(|_| HarnessError::Unrecorded)
    }

    pub async fn take_messages(&self) -> Vec<String> {
        let (reply, replied) = oneshot::channel();
        self.send(Message::TakeMessages { node: self.node, reply });
        let messages = replied.await.unwrap_or_default();
        for message in &messages {
            self.user_work.lock().await.add_instructions(message);
        }
        messages
    }

    pub fn send(&self, message: Message) {
        let _ = self.sender.send(message);
    }
}

impl JobContext {
    /// Tells the user of each refused write, once for each path.
    pub async fn warn_of_refused(&self, paths: &[PathBuf]) -> Result<(), HarnessError> {
        for path in paths {
            let is_new = self.context.told_refusals.lock().is_ok_and(|mut told| told.insert(path.clone()));
            if is_new {
                self.record(Event::warning(confine::refusal_message(path))).await?;
            }
        }
        Ok(())
    }
}

impl verify::Observer for JobContext {
    type Error = HarnessError;

    async fn before_command(&self, check: &str) -> Result<(), HarnessError> {
        self.record(Event::Check(CheckEvent::Started { name: check.to_owned() })).await.map(drop)
    }

    async fn after_check(&self, checked: &Checked) -> Result<(), HarnessError> {
        self.warn_of_refused(&checked.refused).await?;
        refuse_if_full(&self.context, &checked.result)
    }

    async fn after_commands(&self) -> Result<(), HarnessError> {
        self.restore_user_work().await.map(drop)
    }
}

impl verify::UsersOwn for JobContext {
    async fn is_users_new_file(&self, path: &std::path::Path) -> bool {
        self.user_work.lock().await.is_users_new_file(path)
    }

    async fn branch_tips(&self) -> Vec<String> {
        self.user_work.lock().await.users_other_tips()
    }
}
