//! Looks at a tree, and puts back what may not have changed in it.

use super::Trouble;
use super::job::Desk;
use crate::engine::{Event, NodeId, Run};
use crate::facts::Tree;
use crate::workspace::{Change, Workspace};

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
        let Some(frozen) = &self.frozen else {
            let tree = match seen {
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

    async fn put_back(&self, desk: &Desk, tree: Tree) -> Result<(Tree, bool), Trouble> {
        let (workspace, guard) = (&self.workspace, desk.setting.guard(&self.workspace));
        let mut undo: Vec<(&Tree, Vec<Change>)> = Vec::new();
        for (before, for_protected) in [(&self.base, true), (&self.frozen, false)] {
            let Some(before) = before else { continue };
            let mut changes = workspace.changes(before, &tree).await?;
            changes
                .retain(|it| guard.protection(&workspace.root().join(&it.path)).is_some() == for_protected);
            undo.extend((!changes.is_empty()).then_some((before, changes)));
        }
        if undo.is_empty() {
            return Ok((tree, false));
        }
        workspace.keep_for_good(&desk.setting.order.run_id, &tree).await?;
        let paths = undo.iter().flat_map(|(_, changes)| Change::names(changes)).collect();
        desk.record(Event::Restored { paths, kept: tree }).await?;
        for (before, changes) in &undo {
            workspace.put_back(before, changes).await?;
        }
        Ok((workspace.snapshot().await?, true))
    }
}
