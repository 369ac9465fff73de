//! What a job has to work with, and how it speaks to the loop.

use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::{Mutex, mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::Trouble;
use super::setting::Setting;
use crate::agent::Session;
use crate::engine::{Event, NodeId};
use crate::facts::SessionId;
use crate::workspace::UserWork;

#[derive(Clone)]
pub struct Desk {
    pub setting: Rc<Setting>,
    /// The node whose attempt the job belongs to.
    pub node: Option<NodeId>,
    pub sender: mpsc::UnboundedSender<Message>,
    /// Fires when the run is ending.
    pub stop: CancellationToken,
    pub user_work: Arc<Mutex<UserWork>>,
}

pub enum Message {
    /// `session` is given only where the journal does not know it yet.
    Record {
        node: Option<NodeId>,
        session: Option<SessionId>,
        event: Event,
        receipt: oneshot::Sender<Standing>,
    },
    Writing {
        node: Option<NodeId>,
        text: String,
        is_last: bool,
    },
    /// Asks for the messages that wait, which the node's turn is then taken to carry.
    Mail {
        node: Option<NodeId>,
        reply: oneshot::Sender<Vec<String>>,
    },
    Question {
        what: String,
        reply: oneshot::Sender<bool>,
    },
}

/// Where the job stands once its event is in the journal.
pub struct Standing {
    pub may_spend: bool,
    /// The event's.
    pub seq: u64,
}

pub struct Done {
    /// The event that moves the state on, unless the job was stopped first.
    pub outcome: Result<Option<Event>, Trouble>,
    /// A process that is fit for another turn.
    pub session: Option<Session>,
}

impl From<Result<Option<Event>, Trouble>> for Done {
    fn from(outcome: Result<Option<Event>, Trouble>) -> Self {
        Self { outcome, session: None }
    }
}

impl Desk {
    /// Returns once the event is in the journal.
    pub async fn record(&self, event: Event) -> Result<Standing, Trouble> {
        self.record_in(None, event).await
    }

    pub async fn record_in(&self, session: Option<SessionId>, event: Event) -> Result<Standing, Trouble> {
        let (receipt, received) = oneshot::channel();
        self.send(Message::Record { node: self.node, session, event, receipt });
        received.await.map_err(|_| Trouble::Unrecorded)
    }

    pub async fn mail(&self) -> Vec<String> {
        let (reply, replied) = oneshot::channel();
        self.send(Message::Mail { node: self.node, reply });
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
