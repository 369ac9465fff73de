//! A copy of a journal and its blobs without the secrets that have become known since they were stored.

use std::path::Path;
use std::sync::Arc;

use super::{Blobs, Error, Journal, read, redact};
use crate::engine::Record;
use crate::facts::Digest;
use crate::secrets::Secrets;

/// The blobs that held a secret: for each its digest, and that of its redacted copy.
pub struct ReplacedBlobs(pub Vec<(Digest, Digest)>);

impl ReplacedBlobs {
    /// Makes JSON that names blobs name their copies.
    pub fn rename_in(&self, json: String) -> String {
        self.0.iter().fold(json, |json, (old, new)| json.replace(&old.0, &new.0))
    }
}

/// Writes into the directory `to` only the files that differ, so nothing if no secret is found.
pub fn copy_without(secrets: &Arc<Secrets>, from: &Path, to: &Path) -> Result<ReplacedBlobs, Error> {
    let (blobs, mut replaced) = (Blobs::new(from), ReplacedBlobs(Vec::new()));
    for digest in blobs.digests() {
        if let Ok(bytes) = blobs.get(&digest)
            && secrets.redact_bytes(&bytes) != bytes
        {
            replaced.0.push((digest, Blobs::new(to).put(&bytes, secrets)?));
        }
    }
    let mut has_to_change = !replaced.0.is_empty();
    read(from, |Record { event, .. }| has_to_change |= redact::event(event.clone(), secrets) != event)?;
    if has_to_change {
        let (mut copy, mut outcome) = (Journal::open(to, Arc::clone(secrets), drop)?, Ok(()));
        read(from, |Record { at, scope, event, .. }| {
            let json =
                replaced.rename_in(serde_json::to_string(&event).expect("an event has only string keys"));
            let event = serde_json::from_str(&json).expect("only digests were changed");
            if outcome.is_ok() {
                outcome = copy.append(at, scope, event).map(drop);
            }
        })?;
        outcome?;
    }
    Ok(replaced)
}
