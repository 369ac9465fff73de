//! What a person is shown before they approve.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::agent::ToolUse;
use crate::engine::Ask;
use crate::error::HarnessError;
use crate::facts::{Action, Proof, Tree};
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

/// `rest` says where the other lines are.
pub fn first_lines(text: &str, count: usize, rest: &str) -> String {
    let mut lines = Vec::from_iter(text.lines().take(count + 1).map(str::to_owned));
    if let Some(line) = lines.get_mut(count) {
        *line = format!("… {rest}");
    }
    lines.join("\n")
}

/// Each field of a tool call's input under its name, apart from those that only repeat the call's `detail`.
pub fn content_of(ToolUse { action, detail, input, .. }: &ToolUse) -> String {
    let is_target =
        |text: &str| matches!(action, Action::Write(paths) if paths.iter().any(|it| it == Path::new(text)));
    let field = |(name, value): (&String, &Value)| match value {
        Value::String(text) if text == detail || is_target(text) => None,
        Value::String(text) => Some(format!("{name}:\n{}", textwrap::indent(text, "  "))),
        Value::Null | Value::Bool(false) => None,
        other => Some(format!("{name}: {other:#}")),
    };
    let fields = input.as_object().filter(|_| !matches!(action, Action::Command(_))).into_iter().flatten();
    Vec::from_iter(fields.filter_map(field).map(|text| text.trim_end_matches('\n').to_owned())).join("\n")
}

pub fn review_points(proof: &Proof) -> String {
    Vec::from_iter(proof.open_points().map(evidence::point_in_text)).join("\n")
}
