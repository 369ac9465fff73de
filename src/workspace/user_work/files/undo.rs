//! What `undo` does about ignored files, which no tree holds.

use std::path::{Path, PathBuf};

use super::super::copies::Version;
use super::super::{StoredPath, UserWork};
use super::{FileState, Files, Kind};
use crate::disk::{self, At};
use crate::workspace::Error;
use crate::workspace::writing::Stamp;

impl UserWork {
    /// Takes each ignored file that changed during the run back to how it was before or, for a `redo`, forward again.
    /// Gives the files that were exchanged, and those that were left because they have changed since.
    pub fn exchange_ignored(&mut self, redo: bool) -> Result<(Vec<PathBuf>, Vec<PathBuf>), Error> {
        let (workspace, Files { all, copies, starts, .. }) = (&self.workspace, &mut self.state.files);
        let (mut exchanged, mut left) = (Vec::new(), Vec::new());
        // A number that no start has used, so that no other copy is replaced.
        let undone = Version::Latest(0);
        for (StoredPath(path), file) in all
            .iter_mut()
            .filter(|(path, _)| path.0.is_relative() && !path.0.iter().any(|part| part == ".git"))
        {
            let Some(original) = file.original.filter(|_| file.kind == Kind::Ignored) else { continue };
            let full = workspace.root.join(path);
            let is_due = if redo {
                file.state == FileState::Untouched && copies.path(undone, path).exists()
            } else {
                file.state == FileState::Replaced
            };
            if !is_due {
                continue;
            } else if Stamp::of(&full) != file.seen || is_open_database(&full) {
                left.push(path.clone());
                continue;
            }
            if !redo && file.seen.is_some() {
                copies.save(workspace, undone, path).at("save a copy of", &full)?;
            }
            disk::copy_whole(&copies.path(if redo { undone } else { original }, path), &full)
                .at("write", &full)?;
            copies.remove(if redo { undone } else { Version::Latest(*starts) }, path);
            (file.seen, file.latest) = (Stamp::of(&full), None);
            file.state = if redo { FileState::Replaced } else { FileState::Untouched };
            exchanged.push(path.clone());
        }
        self.store()?;
        Ok((exchanged, left))
    }

    pub fn dir_with_copies(&self) -> Option<PathBuf> {
        self.state.files.dir_with_copies()
    }
}

/// SQLite keeps part of a database beside it, and the two must not be exchanged apart.
fn is_open_database(file: &Path) -> bool {
    let name = file.to_string_lossy();
    ["-wal", "-shm", "-journal"]
        .iter()
        .any(|end| name.ends_with(end) || Path::new(&format!("{name}{end}")).exists())
}
