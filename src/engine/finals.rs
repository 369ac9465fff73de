//! Final checks: whose are due again, and what keeps a run from being verified.
//!
//! A node's checks take along those of the phases that have passed in its own workflow. The final checks of
//! its children come with it, so those of thirty items run once on the merged tree, and not after each merge.

use std::collections::BTreeMap;

use super::{BaselineResult, NodeId, NodeState, Run, judge};
use crate::facts::{CheckResult, Tree};

impl Run {
    /// The nodes whose final checks must pass on the tree that `node` is about to check, each with the tree on
    /// which they last did. Without a node, those of the whole run.
    pub fn carried(&self, node: Option<NodeId>) -> Vec<(NodeId, Option<&Tree>)> {
        let mut owners = Vec::new();
        if let Some(node) = node {
            let (instance, is_merged) =
                (self.instance(node), self.attempt(node).is_some_and(|it| it.is_merged));
            let is_among_peers = instance.item.is_none() && (is_merged || !instance.has_worktree());
            if is_among_peers && !self.is_failing(self.caller(node)) {
                self.passed_with_finals(self.caller(node), &mut owners);
            }
            if is_among_peers || !is_merged {
                owners.extend((is_merged && instance.final_checks().next().is_some()).then_some(node));
                self.passed_with_finals(Some(node), &mut owners);
            }
        } else {
            self.passed_with_finals(None, &mut owners);
        }
        owners.into_iter().map(|owner| (owner, self.nodes[owner].finals_passed_on.as_ref())).collect()
    }

    fn passed_with_finals(&self, parent: Option<NodeId>, owners: &mut Vec<NodeId>) {
        if parent.is_some_and(|parent| !self.phase(parent).has_final_checks()) {
            return;
        }
        for &node in self.children(parent).members.iter().filter(|&&node| self.has_passed(node)) {
            self.passed_with_finals(Some(node), owners);
            owners.extend(self.instance(node).final_checks().next().map(|_| node));
        }
    }

    /// Those of [`Self::carried`] that have not held on the tree as it is.
    pub(super) fn stale(&self, node: Option<NodeId>) -> impl Iterator<Item = NodeId> {
        let tree = self.tree_of(node.and_then(|node| self.worktree_owner(node)));
        self.carried(node)
            .into_iter()
            .filter(move |(_, finals_passed_on)| *finals_passed_on != Some(tree))
            .map(|(owner, _)| owner)
    }

    pub(super) fn is_stale(&self) -> bool {
        self.stale(None).next().is_some()
    }

    /// For a node that has done no work of its own since the tree was last looked at.
    pub(super) fn has_checks_due(&self, node: NodeId) -> bool {
        let is_merged = self.attempt(node).is_some_and(|attempt| attempt.is_merged);
        let has_own = !self.instance(node).checks().is_empty() || self.conflicts(node).is_some();
        (has_own && !is_merged) || self.stale(Some(node)).next().is_some()
    }

    /// Notes for each node that `results` are about whether all its final checks held.
    pub(super) fn note_final_checks(&mut self, node: Option<NodeId>, results: &[CheckResult], tree: &Tree) {
        let own = node.filter(|&node| self.attempt(node).is_some_and(|attempt| !attempt.is_merged));
        let mut passed: BTreeMap<NodeId, Vec<&CheckResult>> = BTreeMap::new();
        for result in results.iter().filter(|result| result.passed) {
            if let Some(owner) = result.carried_from.as_ref().map_or(own, |path| self.node(path)) {
                passed.entry(owner).or_default().push(result);
            }
        }
        for (owner, results) in passed {
            let has_passed = |name: &str| results.iter().any(|result| result.is_of(name));
            if self.instance(owner).final_checks().all(|check| has_passed(&check.name)) {
                self.nodes[owner].finals_passed_on = Some(tree.clone());
            }
        }
        if let Some(own) = own {
            let pinned =
                results.iter().filter_map(|result| judge::pinned(self.instance(own), result)).collect();
            self.nodes[own].pinned = Some((pinned, tree.clone()));
        }
    }

    pub(super) fn wants_baseline(&self) -> bool {
        let has_one = |instance: &crate::workflow::Instance| {
            instance.final_checks().any(|check| check.as_run().is_some_and(|run| run.has_baseline()))
        };
        self.baseline.is_none()
            && self.workflow.has_final_checks()
            && self.workflow.all_instances(None).iter().any(has_one)
    }

    /// How the tests came out before the work, and how in the earlier phases in which they had to fail.
    pub fn baselines(&self, node: Option<NodeId>) -> [Vec<(BaselineResult, Tree)>; 2] {
        let earlier = node.map_or_else(|| self.top.members.clone(), |node| self.earlier(node).collect());
        let pinned = earlier
            .into_iter()
            .filter(|&it| self.has_passed(it))
            .filter_map(|it| self.nodes[it].pinned.as_ref());
        let mut worktrees =
            node.into_iter().flat_map(|node| self.upwards(node)).filter_map(|it| self.worktree(it));
        let baseline = worktrees.find_map(|worktree| worktree.baseline.as_ref()).or(self.baseline.as_ref());
        [Vec::from_iter(baseline), pinned.collect()].map(|all| {
            all.into_iter()
                .flat_map(|(results, tree)| results.iter().map(|result| (result.clone(), tree.clone())))
                .collect()
        })
    }

    /// What keeps a run that has passed from being verified, in words.
    pub fn reasons_unverified(&self) -> Vec<String> {
        let mut reasons_unverified = self.hidden.clone();
        reasons_unverified.extend(
            (!self.workflow.can_verify())
                .then(|| "the workflow has no `run` check with `final = true`".to_owned()),
        );
        let is_unproven = |&node: &NodeId| {
            let is_skipped = matches!(self.nodes[node].state, NodeState::Skipped);
            is_skipped && self.phase(node).has_static_finals() && !self.instance(node).is_in_item()
        };
        let unproven = self.all().into_iter().filter(is_unproven);
        reasons_unverified.extend(
            unproven.map(|node| {
                format!("phase `{}` was skipped, so its final checks did not run", self.path(node))
            }),
        );
        reasons_unverified.extend(self.why_unproven());
        reasons_unverified
    }
}
