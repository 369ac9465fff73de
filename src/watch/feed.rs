//! A run's records as they come: first those that are there, and then each new one, until the run is not going.

use crate::engine::{AgentEvent, Body, Event, Record};
use crate::facts::RunId;
use crate::journal::{self, Blobs, Tail};
use crate::store;
use crate::workspace::Workspace;

/// A reader that is slow holds no more than this in memory.
const BATCH: u64 = 200;

pub struct Feed {
    checkout: Workspace,
    id: RunId,
    tail: Tail,
    blobs: Blobs,
    after: u64,
}

pub enum Next {
    /// Each has its message in it, however long that is.
    Records(Vec<Record>),
    /// Ask again in a while.
    NotYet,
    Over,
}

impl Feed {
    /// From the record that follows the one numbered `after`.
    pub fn new(checkout: Workspace, id: RunId, after: u64) -> Self {
        let dir = checkout.run_dir(&id);
        Self { tail: Tail::new(&dir), blobs: Blobs::new(&dir), checkout, id, after }
    }

    pub fn read(&mut self) -> Result<Next, journal::Error> {
        // Asked first, so that its last words are still read.
        let is_running =
            store::is_running(&self.checkout, &self.id) && !store::is_attached(&self.checkout, &self.id);
        let mut records = Vec::new();
        while records.is_empty() {
            if self.tail.read(BATCH, |record| records.extend((record.seq > self.after).then_some(record)))?
                == 0
            {
                return Ok(if is_running { Next::NotYet } else { Next::Over });
            }
        }
        for record in &mut records {
            if let Event::Agent(AgentEvent::Message { body, .. }) = &mut record.event
                && let Body::Blob(digest) = body
                && let Ok(bytes) = self.blobs.get(digest)
            {
                *body = Body::Text(String::from_utf8_lossy(&bytes).into_owned());
            }
        }
        Ok(Next::Records(records))
    }
}
