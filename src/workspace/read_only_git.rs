//! Looking at a checkout whose git directory can't be written, as when CI mounts it read-only.
//!
//! To name a tree, git has to store it. So new objects, and autopilot's own files, go to a temporary directory.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use super::{Error, Workspace};
use crate::disk::{self, At};

impl Workspace {
    /// For a caller that writes no ref, and keeps nothing that it writes.
    pub fn with_writable_state(self) -> Result<Self, Error> {
        let is_writable =
            |dir: PathBuf| fs::create_dir_all(&dir).and_then(|()| tempfile::tempfile_in(&dir)).is_ok();
        if is_writable(self.own_dir()) && is_writable(self.objects_dir()) {
            return Ok(self);
        }
        self.with_temporary_state()
    }

    /// The same, for a caller that must write nothing into the git directory.
    pub fn with_temporary_state(self) -> Result<Self, Error> {
        let stand_in = tempfile::tempdir().at("write", &std::env::temp_dir())?;
        let (real_dir, real_objects) = (self.own_dir(), self.objects_dir());
        let mut workspace = Self { stand_in: Some(Arc::new(stand_in)), ..self };
        let objects = workspace.objects_dir();
        disk::replace(&objects.join("info/alternates"), real_objects.as_os_str().as_encoded_bytes())?;
        workspace.git = workspace.git.with_objects_in(&objects);
        // These lists say which files are no part of a tree.
        for file in fs::read_dir(real_dir).into_iter().flatten().flatten() {
            if let Ok(bytes) = fs::read(file.path()) {
                disk::replace(&workspace.own_dir().join(file.file_name()), bytes)?;
            }
        }
        Ok(workspace)
    }

    pub fn writable_state_dir(&self) -> PathBuf {
        self.stand_in.as_ref().map_or_else(|| self.state_dir(), |dir| dir.path().join("state"))
    }

    /// Where new objects go.
    pub(super) fn objects_dir(&self) -> PathBuf {
        self.stand_in.as_ref().map_or(self.common_dir.as_path(), |dir| dir.path()).join("objects")
    }
}
