//! What a person is shown before they approve.

use std::path::PathBuf;

use crate::engine::Ask;
use crate::error::HarnessError;
use crate::facts::{Proof, Tree};
use crate::workspace::Workspace;
use crate::{evidence, text};

/// The diff or, while nothing has changed, what the phases before have written.
pub async fn to_be_seen(
    workspace: &Workspace,
    start: &Tree,
    ask: &Ask,
    dirs: &[PathBuf],
) -> Result<String, HarnessError> {
    let diff = workspace.diff(start, &ask.tree, &["--stat", "--patch"]).await?;
    if !diff.is_empty() {
        return Ok(String::from_utf8_lossy(&diff).into_owned());
    }
    let files = dirs.iter().filter_map(|dir| dir.read_dir().ok()).flatten().flatten();
    let files = files.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()));
    Ok(files.filter_map(|file| text::read(&file.path()).ok()).collect::<Vec<_>>().join("\n"))
}

pub fn first_lines(text: &str, count: usize) -> String {
    let mut lines: Vec<&str> = text.lines().take(count + 1).collect();
    if let Some(line) = lines.get_mut(count) {
        *line = "… `autopilot diff` and the evidence have the rest";
    }
    lines.join("\n")
}

pub fn review_points(proof: &Proof) -> String {
    Vec::from_iter(proof.open_points().map(evidence::point_in_text)).join("\n")
}
