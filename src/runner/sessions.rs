//! Agent processes between turns. They stay warm while a later phase may want them.

use std::collections::BTreeMap;

use tokio::task::JoinSet;

use crate::agent::Session;
use crate::engine::SessionKey;

#[derive(Default)]
pub struct Sessions {
    idle: BTreeMap<SessionKey, Session>,
    /// Started by the preflight, and not yet prompted.
    unused: Option<Session>,
    closing: JoinSet<()>,
}

impl Sessions {
    pub fn with_unused(unused: Option<Session>) -> Self {
        Self { unused, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.idle.is_empty() && self.closing.is_empty()
    }

    pub fn take(&mut self, key: &SessionKey) -> Option<Session> {
        self.idle.remove(key)
    }

    pub fn take_unused(&mut self) -> Option<Session> {
        self.unused.take()
    }

    pub fn put(&mut self, key: SessionKey, session: Session) {
        self.idle.insert(key, session);
    }

    pub fn retain(&mut self, is_needed: impl Fn(&SessionKey) -> bool) {
        for (_, session) in self.idle.extract_if(.., |key, _| !is_needed(key)) {
            self.closing.spawn(session.close());
        }
    }

    /// Returns once every process is gone, with all that it had started.
    pub async fn close(mut self) {
        self.retain(|_| false);
        if let Some(session) = self.unused {
            session.close().await;
        }
        self.closing.join_all().await;
    }
}
