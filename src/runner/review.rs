//! What a person is shown before they approve.

use std::path::PathBuf;

use super::{Refusal, Trouble, store};
use crate::engine::Ask;
use crate::evidence::Report;
use crate::facts::Tree;
use crate::text;
use crate::workspace::Workspace;

/// What a person who is not at the run's terminal should see before they approve, in at most `lines`.
pub async fn under_review(
    workspace: &Workspace,
    report: &Report,
    ask: &Ask,
    lines: usize,
) -> Result<String, Refusal> {
    let evidence = store::evidence_dir(workspace, report);
    let needs = report.phase(&ask.phase).into_iter().flat_map(|phase| &phase.needs);
    let dirs = Vec::from_iter(needs.map(|need| evidence.join(need.dir()).join("files")));
    let shown = to_be_seen(workspace, &report.start_tree, ask, &dirs).await?;
    Ok(first_lines(&store::all_secrets(workspace, &report.run_id).await?.redact(&shown), lines))
}

/// The diff or, while nothing has changed, what the phases before have written.
pub(super) async fn to_be_seen(
    workspace: &Workspace,
    start: &Tree,
    ask: &Ask,
    dirs: &[PathBuf],
) -> Result<String, Trouble> {
    let diff = workspace.diff(start, &ask.tree, &["--stat", "--patch"]).await?;
    if !diff.is_empty() {
        return Ok(String::from_utf8_lossy(&diff).into_owned());
    }
    let files = dirs.iter().filter_map(|dir| dir.read_dir().ok()).flatten().flatten();
    let files = files.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()));
    Ok(files.filter_map(|file| text::read(&file.path()).ok()).collect::<Vec<_>>().join("\n"))
}

pub(super) fn first_lines(text: &str, count: usize) -> String {
    let mut lines: Vec<&str> = text.lines().take(count + 1).collect();
    lines
        .get_mut(count)
        .into_iter()
        .for_each(|line| *line = "… `autopilot diff` and the evidence have the rest");
    lines.join("\n")
}
