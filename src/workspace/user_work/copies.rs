//! The directory, outside the repository, that holds a run's copies of the user's files.
//!
//! A copy is byte for byte, whatever git would make of line endings, and is never exported or pushed.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::StoredPath;
use crate::disk::{self, At, DiskError};
use crate::facts::RunId;
use crate::paths;
use crate::workspace::Workspace;

#[derive(Default, Serialize, Deserialize)]
pub struct Copies {
    /// Empty until the first copy is made.
    dir: StoredPath,
}

/// Which version of a file a copy is.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Version {
    /// As it was at the start of the run or, from 2 on, of a resume.
    Before(u32),
    /// As it was last seen, where that differs.
    Latest(u32),
}

impl Copies {
    pub fn path(&self, version: Version, file: &Path) -> PathBuf {
        let name = match version {
            Version::Before(1) => "before".to_owned(),
            Version::Before(number) => format!("before-{number}"),
            Version::Latest(number) => format!("latest-{number}"),
        };
        // The files that a worktree shares with its repository have absolute paths.
        self.dir.0.join(name).join(file.strip_prefix("/").unwrap_or(file))
    }

    /// Chooses the directory. Its name is new, since another repository may have a run of the same id.
    pub fn prepare(&mut self, workspace: &Workspace, run: &RunId) -> Result<(), DiskError> {
        // Ignored files hold secrets.
        let create = |dir: &Path| DirBuilder::new().recursive(true).mode(0o700).create(dir);
        if self.dir.0.as_os_str().is_empty() {
            let name = format!("{run}-{:.8}", uuid::Uuid::new_v4().to_string());
            // A rehearsal's copy and a worker's repository are thrown away, and these go with them.
            let is_throwaway = workspace.has_no_files || workspace.checkout != workspace.original;
            let home = if is_throwaway {
                workspace.worktrees.with_extension("saved")
            } else {
                paths::state_home().join("saved")
            };
            // A container may have no home directory to write in.
            self.dir.0 = match create(&home) {
                Ok(()) => home.join(name),
                Err(_) => std::env::temp_dir().join(format!("autopilot-saved-{name}")),
            };
        }
        create(&self.dir.0).at("create", &self.dir.0)
    }

    pub fn save(&self, workspace: &Workspace, version: Version, file: &Path) -> std::io::Result<()> {
        disk::copy_whole(&workspace.root.join(file), &self.path(version, file))
    }

    /// Removes a copy, and the directories that this leaves empty.
    pub fn remove(&self, version: Version, file: &Path) {
        let path = self.path(version, file);
        let _ = fs::remove_file(&path);
        let _ = path.ancestors().skip(1).take_while(|dir| *dir != self.dir.0).try_for_each(fs::remove_dir);
    }

    /// The directory, unless it is empty. Then it is removed.
    pub fn dir_unless_empty(&self) -> Option<PathBuf> {
        (fs::remove_dir(&self.dir.0).is_err() && self.dir.0.exists()).then(|| self.dir.0.clone())
    }
}
