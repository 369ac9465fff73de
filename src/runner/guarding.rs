//! Looks at a tree, and puts back what may not have changed in it.

use std::path::Path;

use super::Trouble;
use super::job::Desk;
use crate::engine::{Event, NodeId, Run};
use crate::facts::Tree;
use crate::workspace::{Error, Workspace};

/// How often a write is tried again if somebody changes one of its files at that very moment.
pub const MOST_TRIES: u32 = 5;

/// What a tree is held to.
#[derive(Clone)]
pub struct Watch {
    pub workspace: Workspace,
    /// Read-only paths must be as they are in this.
    pub base: Option<Tree>,
    /// All other paths must be as they are in this, for a phase that may not write.
    pub frozen: Option<Tree>,
}

impl Watch {
    pub fn of(desk: &Desk, run: &Run, node: Option<NodeId>) -> Self {
        let home = node.and_then(|node| run.home(node));
        Self {
            workspace: desk.setting.workspace_of(run, home),
            base: node.and_then(|node| Some(run.attempt(node)?.base.clone())),
            // Not the attempt's own: that may be from before the work of a killed attempt, which stays.
            frozen: node.filter(|&node| !run.instance(node).writes()).map(|_| run.tree_of(home).clone()),
        }
    }

    /// The tree once it is in order, and whether anything had to be put back. `seen` spares a look at it.
    pub async fn enforce(&self, desk: &Desk, seen: Option<Tree>) -> Result<(Tree, bool), Trouble> {
        let is_seen_current = desk.restore_user_work().await?.is_empty();
        let Some(frozen) = &self.frozen else {
            let tree = match seen.filter(|_| is_seen_current) {
                Some(tree) => tree,
                None => self.workspace.snapshot().await?,
            };
            return self.put_back(desk, tree).await;
        };
        if self.base.as_ref() == Some(frozen) && self.workspace.snapshot().await? == *frozen {
            return Ok((frozen.clone(), false));
        }
        // The files of another phase's checks are known for by-products only once those checks have ended.
        let _alone = desk.setting.shared_checks.write().await;
        // A cache that the agent's own test run has left is no write.
        let (tree, _) = self.workspace.snapshot_after_checks(frozen, false, |_| true).await?;
        self.put_back(desk, tree).await
    }

    async fn put_back(&self, desk: &Desk, mut tree: Tree) -> Result<(Tree, bool), Trouble> {
        let workspace = &self.workspace;
        for tries in 1.. {
            let wanted = self.in_order(desk, &tree).await?;
            let paths = workspace.changed_paths(&tree, &wanted).await?;
            if workspace.root() == desk.setting.workspace.root() {
                desk.user_work.lock().await.require_no_commit_explains(&paths).await?;
            }
            if paths.is_empty() {
                return Ok((tree, tries > 1));
            }
            workspace.require_idle().await?;
            workspace.keep_for_good(&desk.setting.order.run_id, &tree).await?;
            let paths = paths.iter().map(|path| path.display().to_string()).collect();
            desk.record(Event::Restored { paths, kept: tree.clone() }).await?;
            match workspace.update(&tree, &wanted).await {
                Err(Error::Changed(_)) if tries < MOST_TRIES => tree = workspace.snapshot().await?,
                Err(error) => return Err(error.into()),
                Ok(()) => break,
            }
        }
        Ok((workspace.snapshot().await?, true))
    }

    /// `tree` without the changes that it may not have.
    async fn in_order(&self, desk: &Desk, tree: &Tree) -> Result<Tree, Trouble> {
        let (workspace, guard) = (&self.workspace, desk.setting.guard(&self.workspace));
        let is_protected = |path: &Path| guard.protection(&workspace.root().join(path)).is_some();
        let mut wanted = tree.clone();
        if let Some(base) = &self.base {
            wanted = workspace.with_paths_from(&wanted, base, is_protected).await?;
        }
        if let Some(frozen) = &self.frozen {
            wanted = workspace.with_paths_from(&wanted, frozen, |path| !is_protected(path)).await?;
        }
        Ok(wanted)
    }
}
