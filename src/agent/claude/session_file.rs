//! The file in which the CLI keeps a conversation.

use std::fs;
use std::path::{Path, PathBuf};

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

pub fn find(id: &SessionId) -> Option<PathBuf> {
    let dirs = fs::read_dir(projects_dir()).ok()?.flatten();
    dirs.map(|dir| dir.path().join(format!("{id}.jsonl"))).find(|file| file.is_file())
}

/// Where the file is, or else where it would be for a conversation in `project`.
pub fn place_for(id: &SessionId, project: &Path) -> PathBuf {
    find(id).unwrap_or_else(|| projects_dir().join(dir_name(project)).join(format!("{id}.jsonl")))
}
