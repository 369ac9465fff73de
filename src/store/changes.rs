//! What a run has changed so far, whether it has ended, is at work, or was killed.

use super::inputs::replay;
use super::places::{is_on_cluster, own_workspace};
use super::runs::start;
use super::secrets::redacted_diff;
use crate::engine::{Reason, Status};
use crate::error::RequestError;
use crate::evidence::{Report, WholeDiff};
use crate::facts::{FileChange, Tree};
use crate::workspace::{Change, UserWork, Workspace};

/// The tree that a person is asked to approve, or else the work with what no check has seen yet.
pub async fn latest_tree(checkout: &Workspace, report: &Report) -> Tree {
    match report.open_approval() {
        Some(ask) => ask.tree.clone(),
        None if report.may_have_unseen_changes() && !is_on_cluster(checkout, &report.run_id) => {
            // Its working tree may be gone, or be another one of this repository.
            tree_on_disk(checkout, report).await.unwrap_or_else(|_| report.tree.clone())
        }
        None => report.tree.clone(),
    }
}

/// What the user has written since a run was killed is left out.
async fn tree_on_disk(checkout: &Workspace, report: &Report) -> Result<Tree, RequestError> {
    let start = start(checkout, &report.run_id)?;
    let workspace = own_workspace(checkout, &start)?;
    let now = workspace.snapshot().await?;
    if report.status == Status::Running {
        return Ok(now);
    }
    let (run, mut user_work) = (replay(checkout, start)?, UserWork::load(&workspace, &report.run_id, ""));
    let downtime = user_work.downtime(run.base().head.as_ref()).await?;
    Ok(user_work.tree_left(&downtime, run.tree(), &now).await?)
}

/// A run that was killed has not listed its changes itself.
pub async fn with_changes_so_far(checkout: &Workspace, mut report: Report) -> Report {
    if report.reason == Some(Reason::ProcessDied)
        && let Ok(changes) = checkout.changes(&report.start_tree, &latest_tree(checkout, &report).await).await
    {
        let describe =
            |Change { kind, path }| FileChange { kind, path: path.display().to_string(), bears_on: None };
        report.changes = changes.into_iter().map(describe).collect();
    }
    report
}

/// The diff from the run's start to [`latest_tree`], without secrets.
pub async fn whole_diff(checkout: &Workspace, report: &Report) -> WholeDiff {
    let tree = latest_tree(checkout, report).await;
    let stored = WholeDiff::stored(report, &checkout.run_dir(&report.run_id));
    if stored.tree == tree && stored.patch.is_some() {
        return stored;
    }
    let from_git = async {
        let patch = checkout.patch(&report.start_tree, &tree).await.ok()?;
        redacted_diff(checkout, &report.run_id, &patch).await.ok()
    };
    WholeDiff { patch: from_git.await, tree }
}
