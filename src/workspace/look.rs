//! Spares building a tree again when nothing that goes into it has changed, as after most checks.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use crate::facts::{Digest, Tree};

/// How the files stood that a tree was built from.
#[derive(PartialEq)]
pub struct Look(Digest);

/// The time of a file's last change, which no program can set.
fn changed_at(file: &Metadata) -> (i64, i64) {
    (file.ctime(), file.ctime_nsec())
}

impl Look {
    /// `None` if a later change might not show: within a directory, or of a file that is no older than `fresh`, since
    /// the file system's clock may not have ticked by then. Git trusts its index by the same rule.
    pub fn at(paths: impl Iterator<Item = PathBuf>, fresh: &Metadata) -> Option<Self> {
        let mut stamps = Vec::new();
        for path in paths {
            let found = path.symlink_metadata().ok();
            if found.as_ref().is_some_and(|it| it.is_dir() || changed_at(it) >= changed_at(fresh)) {
                return None;
            }
            stamps.push((path, found.map(|it| (it.ino(), it.len(), changed_at(&it)))));
        }
        Some(Self(Digest::of(format!("{stamps:?}"))))
    }
}

#[derive(Default)]
pub struct LastLook(Mutex<Option<(Look, Tree)>>);

impl LastLook {
    pub fn tree(&self, look: &Look) -> Option<Tree> {
        let last = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        last.as_ref().filter(|(last, _)| last == look).map(|(_, tree)| tree.clone())
    }

    pub fn note(&self, look: Look, tree: Tree) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some((look, tree));
    }
}
