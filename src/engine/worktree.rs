//! Which working tree a node works in, and the order in which worktrees merge back.
//!
//! A workspace is named by the node that owns it. `None` is the run's own.

use super::attempt::Stage;
use super::{Failure, NodeId, Run};
use crate::facts::Tree;

pub const MAIN_WORKSPACE: &str = "main";

#[derive(Clone, Debug)]
pub struct Worktree {
    /// The outer tree that its work is on top of.
    pub base: Tree,
    /// As it was last seen.
    pub tree: Tree,
    /// The paths in which its last merge conflicted, and the tree as that merge left it.
    pub conflicts: Option<(Vec<String>, Tree)>,
    /// The tests from before the work, if the run's base has moved since the worktree was made.
    pub(super) baseline: Option<super::outside::Baseline>,
    state: State,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    /// The directory has to be made to hold `tree`.
    New,
    /// The run has been resumed, and anything may have become of the directory.
    Unseen,
    Ready,
}

impl Worktree {
    pub(super) fn new(base: Tree) -> Self {
        Self { tree: base.clone(), base, conflicts: None, baseline: None, state: State::New }
    }

    pub fn is_new(&self) -> bool {
        self.state == State::New
    }

    pub fn is_ready(&self) -> bool {
        self.state == State::Ready
    }

    pub(super) fn mark_as_not_located(&mut self) {
        if self.is_ready() {
            self.state = State::Unseen;
        }
    }
}

impl Run {
    /// The workspace that the node works in.
    pub fn worktree_owner(&self, node: NodeId) -> Option<NodeId> {
        let is_merged = self.attempt(node).is_some_and(|attempt| attempt.is_merged);
        if self.instance(node).has_worktree() && !is_merged {
            Some(node)
        } else {
            self.outer_worktree_owner(node)
        }
    }

    /// The workspace that the node's own worktree is cut from, and merges into.
    pub fn outer_worktree_owner(&self, node: NodeId) -> Option<NodeId> {
        self.upwards(node).skip(1).find(|&owner| self.instance(owner).has_worktree())
    }

    pub fn worktree(&self, node: NodeId) -> Option<&Worktree> {
        self.nodes[node].worktree.as_ref()
    }

    /// The nodes that have a worktree with work in it.
    pub fn worktrees(&self) -> impl Iterator<Item = NodeId> {
        self.all()
            .into_iter()
            .filter(|&node| self.worktree(node).is_some_and(|it| !it.is_new() || it.conflicts.is_some()))
    }

    pub fn workspace_name(&self, workspace: Option<NodeId>) -> String {
        workspace.map_or_else(|| MAIN_WORKSPACE.to_owned(), |owner| format!("worktree:{}", self.path(owner)))
    }

    /// As it was last seen or, for a worktree that is not there yet, as it would be cut now.
    pub fn tree_of(&self, workspace: Option<NodeId>) -> &Tree {
        let Some(owner) = workspace else { return &self.tree };
        self.worktree(owner)
            .map_or_else(|| self.tree_of(self.outer_worktree_owner(owner)), |worktree| &worktree.tree)
    }

    pub(super) fn set_tree(&mut self, workspace: Option<NodeId>, tree: &Tree) {
        match workspace {
            None => self.tree.clone_from(tree),
            Some(owner) => {
                self.nodes[owner].worktree.iter_mut().for_each(|worktree| worktree.tree.clone_from(tree))
            }
        }
    }

    /// What the node has to resolve.
    pub fn conflicts(&self, node: NodeId) -> Option<&(Vec<String>, Tree)> {
        self.worktree(node)?.conflicts.as_ref()
    }

    /// Worktrees merge in the order of the list or of the workflow, whichever of them finishes first.
    pub(super) fn is_next_to_merge(&self, node: NodeId) -> bool {
        let (parent, is_item) = (self.nodes[node].parent, self.instance(node).item.is_some());
        let children = self.children(parent);
        // One that can't start until this one is over must not be waited for.
        let is_held_up = !is_item && (self.is_failing(parent) || self.way_back(parent).is_some());
        let is_ahead = |other: NodeId| {
            self.instance(other).has_worktree()
                && self.instance(other).writes()
                && self.is_late(other) == self.is_late(node)
        };
        let is_before = |&other: &NodeId| self.nodes[other].place < self.nodes[node].place;
        let waiting = children.waiting().take_while(is_before).filter(|_| !is_held_up);
        !self.instance(node).writes()
            || !children.running().take_while(is_before).chain(waiting).any(is_ahead)
    }

    /// Whether what the workspace holds after a kill must not be taken for its tree: a phase that may not write may
    /// have written there, or a merge is half done.
    pub(super) fn is_in_doubt(&self, workspace: Option<NodeId>) -> bool {
        let is_reading =
            |node| !self.instance(node).writes() && self.attempt(node).is_some_and(|it| it.is_unchecked());
        self.running().into_iter().any(|node| {
            (self.worktree_owner(node) == workspace && is_reading(node))
                || (self.outer_worktree_owner(node) == workspace && self.merge_in_progress(node).is_some())
        })
    }

    pub(super) fn worktree_ready(&mut self, owner: NodeId, tree: &Tree) {
        if !self.is_in_doubt(Some(owner)) {
            self.set_tree(Some(owner), tree);
        }
        if let Some(worktree) = &mut self.nodes[owner].worktree {
            worktree.state = State::Ready;
        }
        for node in self.running() {
            if self.worktree_owner(node) == Some(owner)
                && let Some(attempt) = self.attempt_mut(node).filter(|attempt| attempt.awaits_base)
            {
                (attempt.base, attempt.awaits_base) = (tree.clone(), false);
            }
        }
    }

    /// `tree` is the outer one, unless there was nothing to merge.
    pub(super) fn merged(&mut self, node: NodeId, tree: Option<&Tree>) {
        let outer = self.outer_worktree_owner(node);
        let tree = tree.unwrap_or(self.tree_of(outer)).clone();
        self.set_tree(outer, &tree);
        self.nodes[node].worktree = None;
        // The same tree in another directory has other ignored files around it.
        for owner in self.below(Some(node)).into_iter().chain([node]) {
            self.nodes[owner].finals_passed_on = None;
        }
        let writes = self.instance(node).writes();
        if let Some(it) = self.attempt_mut(node) {
            (it.is_merged, it.base) = (true, tree.clone());
        }
        // A node that only reads has not claimed the outer tree, so its final checks wait for whoever does next.
        let stage = if writes && self.has_checks_due(node) { Stage::Checking } else { Stage::Judged(None) };
        if let Some(attempt) = self.attempt_mut(node) {
            attempt.stage = stage;
        }
    }

    /// `tree` is the merge onto `base`, with its conflicts marked.
    pub(super) fn conflicted(&mut self, node: NodeId, paths: &[String], base: &Tree, tree: &Tree) {
        // A command can't resolve anything. It runs again, on top of what has been merged.
        let has_agent = self.phase(node).has_fixer();
        let failure = Failure::conflict(paths, base, self.tree_of(Some(node)));
        self.nodes[node].worktree = has_agent.then(|| Worktree {
            tree: tree.clone(),
            conflicts: Some((paths.to_vec(), tree.clone())),
            ..Worktree::new(base.clone())
        });
        self.set_tree(self.outer_worktree_owner(node), base);
        if let Some(attempt) = self.attempt_mut(node) {
            attempt.stage = Stage::Judged(Some(Box::new(failure)));
        }
    }
}
