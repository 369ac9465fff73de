//! The file in which the CLI keeps a conversation.

use std::fs;
use std::path::{Path, PathBuf};

use crate::disk::{self, DiskError};
use crate::facts::SessionId;

/// The CLI cuts a longer directory name, and adds a hash. It finds a session under any name.
const MAX_NAME: usize = 200;

pub(super) fn projects_dir() -> PathBuf {
    crate::catalog::user_dir().join("projects")
}

/// How the name of the directory begins that has the sessions which were started in `project`.
pub(super) fn dir_name(project: &Path) -> String {
    let path = project.to_string_lossy();
    let letter = |unit: u16| char::from_u32(unit.into()).filter(char::is_ascii_alphanumeric).unwrap_or('-');
    path.encode_utf16().map(letter).take(MAX_NAME).collect()
}

fn find(id: &SessionId) -> Option<PathBuf> {
    let dirs = fs::read_dir(projects_dir()).ok()?.flatten();
    dirs.map(|dir| dir.path().join(format!("{id}.jsonl"))).find(|file| file.is_file())
}

pub fn has_session(id: &SessionId) -> bool {
    find(id).is_some()
}

pub fn export_session(id: &SessionId) -> Option<Vec<u8>> {
    fs::read(find(id)?).ok()
}

/// A conversation that is already here is left as it is.
pub fn import_session(id: &SessionId, project: &Path, bytes: &[u8]) -> Result<(), DiskError> {
    match find(id) {
        Some(_) => Ok(()),
        None => disk::replace(&projects_dir().join(dir_name(project)).join(format!("{id}.jsonl")), bytes),
    }
}
