//! Agent processes between turns. They stay warm while a later phase may want them.

use std::collections::BTreeMap;
use std::path::Path;

use tokio::task::JoinSet;

use crate::agent::Session;
use crate::engine::SessionKey;

#[derive(Default)]
pub struct Sessions {
    idle: BTreeMap<SessionKey, Session>,
    /// Started by the preflight, and not yet prompted.
    unused: Option<Session>,
    closing: JoinSet<()>,
    has_had_any: bool,
}

impl Sessions {
    pub fn with_unused(unused: Option<Session>) -> Self {
        Self { unused, ..Self::default() }
    }

    pub fn has_had_any(&self) -> bool {
        self.has_had_any
    }

    /// Those that were started in `dir`, or below it.
    pub fn take_within(&mut self, dir: &Path) -> Self {
        let idle = self.idle.extract_if(.., |_, session| session.options().dir.starts_with(dir)).collect();
        Self { idle, ..Self::default() }
    }

    pub fn take(&mut self, key: &SessionKey) -> Option<Session> {
        self.idle.remove(key)
    }

    pub fn take_unused(&mut self) -> Option<Session> {
        self.unused.take()
    }

    pub fn put(&mut self, key: SessionKey, session: Session) {
        self.has_had_any = true;
        self.idle.insert(key, session);
    }

    pub fn retain(&mut self, is_needed: impl Fn(&SessionKey) -> bool) {
        while self.closing.try_join_next().is_some() {}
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
