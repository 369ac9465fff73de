//! Looks at a tree, and puts back what may not have changed in it.

use std::path::Path;

use super::context::JobContext;
use crate::engine::{CheckEvent, Event, NodeId, Run};
use crate::error::HarnessError;
use crate::facts::{ReadOnlyTrees, Tree};
use crate::verify;
use crate::workspace::{Error, Workspace};

/// How often a write is tried again if somebody changes one of its files at that very moment.
pub const MOST_TRIES: u32 = 5;

/// The paths that must not change, and the tree that has them as they must be.
#[derive(Clone)]
pub struct ReadOnlyGuard {
    pub workspace: Workspace,
    pub trees: ReadOnlyTrees,
}

impl ReadOnlyGuard {
    pub fn of(job: &JobContext, run: &Run, node: Option<NodeId>) -> Self {
        let home = node.and_then(|node| run.worktree_owner(node));
        Self { workspace: job.context.workspace_of(run, home), trees: run.read_only_trees(node) }
    }

    /// The tree once it is in order, and whether anything had to be put back. `seen` spares a look at it.
    pub async fn restore_forbidden_changes(
        &self,
        job: &JobContext,
        seen: Option<Tree>,
    ) -> Result<(Tree, bool), HarnessError> {
        let is_seen_current = job.restore_user_work().await?.is_empty();
        let Some(frozen) = &self.trees.frozen else {
            let tree = match seen.filter(|_| is_seen_current) {
                Some(tree) => tree,
                None => self.workspace.snapshot().await?,
            };
            return self.put_back(job, tree).await;
        };
        if self.trees.base.as_ref() == Some(frozen) && self.workspace.snapshot().await? == *frozen {
            return Ok((frozen.clone(), false));
        }
        // The files of another phase's checks are known for by-products only once those checks have ended.
        let _alone = job.context.shared_checks.write().await;
        // A cache that the agent's own test run has left is no write.
        let (tree, _) = self.workspace.snapshot_after_checks(frozen, false, |_| true).await?;
        self.put_back(job, tree).await
    }

    async fn put_back(&self, job: &JobContext, mut tree: Tree) -> Result<(Tree, bool), HarnessError> {
        let (workspace, guard) = (&self.workspace, job.context.guard(&self.workspace));
        let is_protected = |path: &Path| guard.protection(path).is_some();
        for tries in 1.. {
            let wanted =
                verify::without_forbidden_changes(workspace, &tree, &self.trees, is_protected).await?;
            let paths = workspace.changed_paths(&tree, &wanted).await?;
            if workspace.root() == job.context.workspace.root() {
                job.user_work.lock().await.require_no_commit_explains(&paths).await?;
            }
            if paths.is_empty() {
                return Ok((tree, tries > 1));
            }
            workspace.require_idle().await?;
            workspace.save_permanent_tree_ref(&job.context.parameters.run_id, &tree).await?;
            let paths = paths.iter().map(|path| path.display().to_string()).collect();
            job.record(Event::Check(CheckEvent::Restored { paths, kept: tree.clone() })).await?;
            match workspace.update(&tree, &wanted).await {
                Err(Error::Changed(_)) if tries < MOST_TRIES => tree = workspace.snapshot().await?,
                Err(error) => return Err(error.into()),
                Ok(()) => break,
            }
        }
        Ok((workspace.snapshot().await?, true))
    }
}
