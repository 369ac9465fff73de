//! The files that a change touches, and which of them bear on what the tests prove.

use super::Error;
use super::plan::{PlannedCheck, final_checks};
use crate::checks;
use crate::environment::Environment;
use crate::facts::{Bearing, ChangeKind, FileChange, Hunk, Tree};

/// The files that differ, with those marked that are old tests, or say how the tests are run.
pub async fn describe_changes(
    environment: &Environment,
    from: &Tree,
    to: &Tree,
) -> Result<Vec<FileChange>, Error> {
    let (workspace, commands) = (&environment.workspace, final_commands(environment)?);
    let (mut changes, mut hunks) = (Vec::new(), None);
    for change in workspace.changes(from, to).await? {
        let (kind, path) = (change.kind, change.path.display().to_string());
        let mut bears_on = checks::bearing(&path, kind, &commands);
        if bears_on.is_none()
            && kind != ChangeKind::Added
            && path.ends_with(".rs")
            && let Some(start) =
                checks::inline_tests_start(&workspace.file_in(from, &path).await.unwrap_or_default())
        {
            let hunks = match &hunks {
                Some(hunks) => hunks,
                None => hunks.insert(workspace.hunks(from, to).await?),
            };
            // New tests are added there all the time, so only a hunk that takes a line away counts.
            let removes_test_lines = |hunk: &Hunk| {
                hunk.path == path && !hunk.removed.is_empty() && hunk.line + hunk.removed.len() > start
            };
            bears_on = hunks.iter().any(removes_test_lines).then_some(Bearing::Test);
        }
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
