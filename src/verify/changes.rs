//! The files that a change touches, and which of them bear on what the tests prove.

use super::Error;
use super::plan::{PlannedCheck, final_checks};
use crate::checks::sides::{self, Side, Sides};
use crate::environment::Environment;
use crate::facts::{Bearing, ChangeKind, FileChange, Tree};
use crate::workflow::WORKFLOW_FILE;

/// The files that differ, with those marked that are old tests, or say how the tests are run.
pub async fn describe_changes(
    environment: &Environment,
    from: &Tree,
    to: &Tree,
) -> Result<Vec<FileChange>, Error> {
    let workspace = &environment.workspace;
    let sides = Sides::new(&final_commands(environment)?.join("\n"), Vec::new());
    let mut changes = Vec::new();
    for change in workspace.changes(from, to).await? {
        let (kind, path) = (change.kind, change.path.display().to_string());
        let mut side = sides.of(&path);
        if side == Side::Both && kind == ChangeKind::Modified && sides::is_manifest(&path) {
            let (old, new) = (workspace.file_in(from, &path).await?, workspace.file_in(to, &path).await?);
            side = if sides.combine(&path, &new, &old) == new { Side::Source } else { Side::Setup };
        }
        let bears_on = match side {
            _ if path.ends_with("conftest.py") || path.ends_with(WORKFLOW_FILE) => Some(Bearing::TestSetup),
            Side::Setup => Some(Bearing::TestSetup),
            Side::Tests if kind != ChangeKind::Added => Some(Bearing::Test),
            Side::Tests | Side::Source | Side::Both | Side::Lock | Side::Neither => None,
        };
        changes.push(FileChange { kind, path, bears_on });
    }
    Ok(changes)
}

/// The commands of the final `run` checks, as a person would type them.
fn final_commands(environment: &Environment) -> Result<Vec<String>, Error> {
    let as_typed = |planned: &PlannedCheck| {
        let command = &planned.check().as_run()?.command;
        Some(environment.checker(&planned.phase).as_typed(command).to_owned())
    };
    Ok(final_checks(environment)?.iter().filter_map(as_typed).collect())
}
