//! Which checks are due for an attempt, and which trees they are compared with.

use std::collections::BTreeSet;

use super::{Base, BaselineResult, NodeId, Run};
use crate::facts::{CheckResult, Digest, Explanation, Observation, ReadOnlyTrees, Tree};

/// How many failed commands are kept, so that a later pass on the same tree shows as flaky.
const FAILURES_KEPT: usize = 100;

/// All that the checks need to know of the run.
#[derive(Clone)]
pub struct CheckPlan {
    /// The node whose own checks run. `None` if only final checks do.
    pub own: Option<NodeId>,
    /// The nodes whose final checks go along, each with the tree on which those last passed.
    pub carried: Vec<(NodeId, Option<Tree>)>,
    /// The tree that the run started on, if these checks are in the run's own working tree.
    pub start: Option<Tree>,
    /// What the working tree held before any of the work that is in it.
    pub before_the_work: Base,
    pub baselines: Vec<(BaselineResult, Tree)>,
    /// Those of the checks that had to fail in earlier phases.
    pub pinned: Vec<(BaselineResult, Tree)>,
    pub explanations: Vec<Explanation>,
    /// The ids of the review points that a person has accepted.
    pub accepted: BTreeSet<Digest>,
    /// The trees on which some final check has found a test that needs the change.
    pub proven_trees: BTreeSet<Tree>,
    /// The baselines from before the run's base moved.
    pub earlier_baselines: Vec<BaselineResult>,
    /// The commands that have failed, each with the tree that it was on.
    pub earlier_failures: Vec<(Tree, CheckResult)>,
    /// The paths that a merge left in conflict, and the tree that it left.
    pub conflicts: Option<(Vec<String>, Tree)>,
    /// Whether a conflict that has no markers may stay as the merge left it. An agent has to say PASS for that.
    pub accepts_untouched_conflicts: bool,
    pub scope: CheckScope,
    /// The name under which git keeps the tree that was checked.
    pub tree_name: String,
    /// Whether these checks were begun before, and cut off.
    pub was_interrupted: bool,
    pub observations: Vec<Observation>,
    /// The attempt's first few denied tool calls, in words.
    pub denials: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum CheckScope {
    All,
    /// An `observed` check backs up a pass, so an agent that reports a failure owes none.
    AllButObserved,
    /// The attempt has failed already, and checks would tell nothing more.
    Nothing,
}

impl CheckPlan {
    /// The tests that failed before the work.
    pub fn red_tests(&self) -> Vec<String> {
        self.baselines.iter().flat_map(|(baseline, _)| baseline.failing_tests.clone()).collect()
    }
}

impl Run {
    /// Without a node, the plan is for the final checks of the whole run.
    pub fn check_plan(&self, node: Option<NodeId>) -> CheckPlan {
        let attempt = node.and_then(|node| self.attempt(node));
        let worktree_owner = node.and_then(|node| self.worktree_owner(node));
        let own = node.filter(|_| attempt.is_some_and(|attempt| !attempt.is_merged));
        let has_agent = node.is_some_and(|node| self.instance(node).prompt().is_some());
        let name_of = |node| format!("{}/{}", self.path(node).dir(), self.attempt_number(node));
        let [baselines, pinned] = self.baselines(node);
        CheckPlan {
            own,
            carried: self.carried(node).into_iter().map(|(owner, tree)| (owner, tree.cloned())).collect(),
            start: worktree_owner.is_none().then(|| self.base.tree.clone()),
            before_the_work: match worktree_owner.and_then(|owner| self.worktree(owner)) {
                Some(worktree) => Base { head: None, tree: worktree.base.clone() },
                None => self.base.clone(),
            },
            baselines,
            pinned,
            explanations: self.review.explanations.clone(),
            accepted: self.review.accepted.clone(),
            proven_trees: self.proven_trees(),
            earlier_baselines: self.earlier_baselines().to_vec(),
            earlier_failures: self.failed_commands.iter().cloned().collect(),
            conflicts: node
                .and_then(|node| self.conflicts(node).cloned().or_else(|| self.conflicts_of_follow_up(node))),
            accepts_untouched_conflicts: !has_agent || attempt.is_some_and(|attempt| attempt.says_pass()),
            scope: match attempt {
                Some(attempt) if attempt.is_lost() => CheckScope::Nothing,
                Some(attempt) if attempt.is_vetoed() => CheckScope::AllButObserved,
                _ => CheckScope::All,
            },
            tree_name: match (own, node) {
                (Some(own), _) => name_of(own),
                (None, Some(node)) => name_of(node) + "-rechecked",
                (None, None) => "_recheck".to_owned(),
            },
            was_interrupted: attempt.is_some_and(|attempt| attempt.checks_begun),
            observations: attempt.map(|attempt| attempt.observations.clone()).unwrap_or_default(),
            denials: attempt.map(|attempt| attempt.denials.clone()).unwrap_or_default(),
        }
    }

    pub(super) fn note_failed_commands(&mut self, results: &[CheckResult], tree: &Tree) {
        let has_failed = |result: &&CheckResult| {
            let by_itself = result.exit_code != Some(0) || !result.failing_tests.is_empty();
            // Only a command has an output.
            !result.passed && by_itself && result.output.is_some()
        };
        for result in results.iter().filter(has_failed) {
            self.failed_commands
                .push_front((tree.clone(), CheckResult { tail: String::new(), ..result.clone() }));
        }
        self.failed_commands.truncate(FAILURES_KEPT);
    }

    /// What the node's attempt may not change.
    pub fn read_only_trees(&self, node: Option<NodeId>) -> ReadOnlyTrees {
        let reader = node.filter(|&node| !self.instance(node).writes());
        ReadOnlyTrees {
            base: node.and_then(|node| self.attempt(node)).map(|attempt| attempt.base.clone()),
            // Not the attempt's own base: that may be from before the work of a killed attempt, which stays.
            frozen: reader.map(|node| self.tree_of(self.worktree_owner(node)).clone()),
        }
    }

    /// The nodes that have been at work in their tree, which nobody has looked at since.
    pub fn unchecked_attempts(&self) -> Vec<NodeId> {
        let is_unchecked = |&node: &NodeId| self.attempt(node).is_some_and(|attempt| attempt.is_unchecked());
        self.running().into_iter().filter(is_unchecked).collect()
    }
}
