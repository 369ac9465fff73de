//! Changes from outside the run: what the work is measured against, and which changes are the run's own.

use serde::{Deserialize, Serialize};

use super::attempt::Stage;
use super::{BaselineResult, NodeId, NodeState, Run};
use crate::facts::{Commit, Tree};

/// What the run's work lies on. It is where the run started, until commits from outside move it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Base {
    pub head: Option<Commit>,
    pub tree: Tree,
}

/// What a resume has found to have changed while the run was stopped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outside {
    /// The tree as the run left it.
    pub left: Tree,
    /// Each of [`Run::guarded_trees`], and the same with the user's changes in it.
    pub replaced: Vec<(Tree, Tree)>,
    /// The new base, if there have been commits.
    pub base: Option<Base>,
}

/// The tests from before the work, and the tree that they ran on.
pub(super) type Baseline = (Vec<BaselineResult>, Tree);

/// The trees before and after a stretch in which only the run is known to have written.
pub type Span = (Tree, Tree);

impl Run {
    pub fn base(&self) -> &Base {
        &self.base
    }

    /// The trees of the run's own working tree that a guard would put files back to.
    pub fn guarded_trees(&self) -> Vec<Tree> {
        let in_main = self.running().into_iter().filter(|&node| self.worktree_owner(node).is_none());
        let bases = in_main.filter_map(|node| Some(&self.attempt(node)?.base));
        let mut trees: Vec<Tree> = bases.chain(&self.unguarded).chain([&self.tree]).cloned().collect();
        trees.sort();
        trees.dedup();
        trees
    }

    /// For a resume that finds the working tree as `tree`.
    pub(super) fn take_in(&mut self, outside: Option<&Outside>, tree: &Tree) {
        let left = match outside {
            Some(outside) => &outside.left,
            None if self.settled => &self.tree,
            None => tree,
        };
        self.spans.push((std::mem::replace(&mut self.span_start, tree.clone()), left.clone()));
        let Some(Outside { replaced, base, .. }) = outside else { return };
        let replace = |tree: &mut Tree| {
            if let Some((_, new)) = replaced.iter().find(|(old, _)| old == tree) {
                tree.clone_from(new);
            }
        };
        self.unguarded.iter_mut().chain([&mut self.tree]).for_each(replace);
        for node in
            self.running().into_iter().filter(|&node| self.worktree_owner(node).is_none()).collect::<Vec<_>>()
        {
            if let Some(attempt) = self.attempt_mut(node) {
                replace(&mut attempt.base);
            }
        }
        if let Some(base) = base {
            self.move_base(base);
        }
    }

    pub(super) fn move_base(&mut self, base: &Base) {
        if base.tree != self.base.tree {
            self.outdate_baseline();
        }
        self.base = base.clone();
    }

    pub(super) fn outdate_baseline(&mut self) {
        self.is_baseline_outdated |= self.baseline.as_ref().is_some_and(|(results, _)| !results.is_empty());
    }

    /// While `node` was at work in its worktree, nothing of the run's wrote in the run's own tree. So what has changed
    /// there, up to `found`, is not among the run's changes.
    pub(super) fn note_tree_before_merge(&mut self, node: NodeId, found: &Tree) {
        if self.outer_worktree_owner(node).is_none() {
            self.skip_to(found);
        }
    }

    /// The same for a run that stops, unless a phase was cut off at its work in the run's own tree.
    pub(super) fn note_tree_at_stop(&mut self, found: &Tree) {
        if self.running().is_empty() || self.works_only_in_worktrees() {
            self.skip_to(found);
        }
    }

    /// Whether phases are under way, and none of them can be writing in the run's own tree.
    pub fn works_only_in_worktrees(&self) -> bool {
        let is_elsewhere = |&node: &NodeId| {
            self.worktree_owner(node).is_some()
                || self.attempt(node).is_none_or(|it| matches!(it.stage, Stage::Nested))
        };
        let running = self.running();
        running.iter().any(|&node| self.worktree_owner(node).is_some())
            && running.iter().all(is_elsewhere)
            && !self.is_in_doubt(None)
    }

    fn skip_to(&mut self, found: &Tree) {
        if !self.is_in_doubt(None) && *found != self.tree {
            self.spans.push((std::mem::replace(&mut self.span_start, found.clone()), self.tree.clone()));
        }
    }

    pub(super) fn take_baseline(&mut self, results: &[BaselineResult], tree: &Tree) {
        let earlier = self.baseline.replace((results.to_vec(), tree.clone()));
        if !std::mem::take(&mut self.is_baseline_outdated) {
            return self.tree.clone_from(tree);
        }
        // A worktree that was made before the base moved has the tests of that time.
        for worktree in self.nodes.iter_mut().filter_map(|node| node.worktree.as_mut()) {
            worktree.baseline = worktree.baseline.take().or(earlier.clone());
        }
        self.earlier_baselines.extend(earlier.into_iter().flat_map(|(results, _)| results));
    }

    /// The tree whose tests have to be listed again, because the base has moved.
    pub fn outdated_baseline(&self) -> Option<&Tree> {
        self.is_baseline_outdated.then_some(&self.base.tree)
    }

    /// The baselines from before the base moved. A test that is in one of these and not in the present one went with a
    /// commit from outside.
    pub fn earlier_baselines(&self) -> &[BaselineResult] {
        &self.earlier_baselines
    }

    /// The run's own changes, oldest first, if it has last left its tree as `left`. With `after`, only those since that
    /// node passed; `None` if it has not.
    pub fn spans(&self, left: &Tree, after: Option<NodeId>) -> Option<Vec<Span>> {
        let mut spans = self.spans.clone();
        spans.push((self.span_start.clone(), left.clone()));
        if let Some(node) = after.map(|node| &self.nodes[node]) {
            spans.drain(..node.passed_in_span);
            spans[0].0 = node.passed_on.clone().filter(|_| matches!(node.state, NodeState::Passed))?;
        }
        Some(spans)
    }

    /// Whether every phase has passed or been skipped.
    pub fn is_over(&self) -> bool {
        self.top.members.iter().all(|&node| self.is_done(node))
    }
}
