//! The check that the conflicts of a merge have been resolved.

use super::Error;
use crate::checks;
use crate::facts::{CheckResult, Tree};
use crate::workspace::{Change, Workspace};

/// `merged` is the tree that the merge left, with `paths` in conflict. Also gives those of `paths` that nobody has touched
/// since. Unless they are accepted, they fail the check.
pub async fn check_conflicts(
    workspace: &Workspace,
    (paths, merged): &(Vec<String>, Tree),
    tree: &Tree,
    accepts_untouched: bool,
) -> Result<(CheckResult, Vec<String>), Error> {
    let touched = Change::names(&workspace.changes(merged, tree).await?);
    let untouched = Vec::from_iter(paths.iter().filter(|path| !touched.contains(path)).cloned());
    let unresolved = if accepts_untouched { &[] } else { untouched.as_slice() };
    Ok((checks::conflicts(workspace.root(), paths, unresolved), untouched))
}
