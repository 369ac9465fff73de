//! Takes out of a tree the changes that it may not have.

use std::path::Path;

use super::Error;
use crate::facts::{ReadOnlyTrees, Tree};
use crate::workspace::Workspace;

/// `is_protected` is asked about whole paths.
pub async fn without_forbidden_changes(
    workspace: &Workspace,
    tree: &Tree,
    ReadOnlyTrees { base, frozen }: &ReadOnlyTrees,
    is_protected: impl Fn(&Path) -> bool,
) -> Result<Tree, Error> {
    let is_protected = |path: &Path| is_protected(&workspace.root().join(path));
    let mut allowed = tree.clone();
    if let Some(base) = base {
        allowed = workspace.with_paths_from(&allowed, base, is_protected).await?;
    }
    if let Some(frozen) = frozen {
        allowed = workspace.with_paths_from(&allowed, frozen, |path| !is_protected(path)).await?;
    }
    Ok(allowed)
}
