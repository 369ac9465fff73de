//! The logs, diffs, notes and pictures that one part of a page takes in, as long as there is room for them.

use std::path::Path;

use crate::facts::Digest;
use crate::journal::Blobs;
use crate::process::Capture;

const ROOM_IN_BYTES: usize = 16 << 20;

pub struct Attachments {
    blobs: Blobs,
    room: usize,
}

impl Attachments {
    pub fn new(run_dir: &Path) -> Self {
        Self { blobs: Blobs::new(run_dir), room: ROOM_IN_BYTES }
    }

    /// `None` if there is no room left for it, or if it is lost.
    pub fn bytes(&mut self, digest: &Digest) -> Option<Vec<u8>> {
        self.take(self.blobs.get(digest).ok()?)
    }

    pub fn text(&mut self, digest: &Digest) -> Option<String> {
        Some(String::from_utf8_lossy(&self.bytes(digest)?).into_owned())
    }

    /// Without its middle if it is long, as in the evidence.
    pub fn log(&mut self, digest: &Digest) -> Option<String> {
        let mut kept = Capture::new(crate::evidence::MAX_ATTACHMENT_BYTES);
        kept.push(&self.blobs.get(digest).ok()?);
        Some(String::from_utf8_lossy(&self.take(kept.into_bytes())?).into_owned())
    }

    fn take(&mut self, bytes: Vec<u8>) -> Option<Vec<u8>> {
        self.room = self.room.checked_sub(bytes.len())?;
        Some(bytes)
    }
}
