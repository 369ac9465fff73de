//! Going back: round `on_fail` or on a person's word, and what has to run again with that.

use std::collections::BTreeSet;

use super::approval::Approval;
use super::attempt::Stage;
use super::{Feedback, NodeId, NodeState, Reopening, Run};
use crate::facts::NodePath;
use crate::workflow::Role;

impl Run {
    /// Whether `node` comes after `other`, which has the same parent.
    pub(super) fn follows(&self, node: NodeId, other: NodeId) -> bool {
        self.phase(node).ancestors.contains(&self.instance(other).id)
    }

    /// What has to run again with `target`. `by` is the node whose failure sends the run back.
    pub(super) fn reopening(&self, target: NodeId, by: Option<NodeId>) -> Reopening {
        let mut reopening = Reopening { by: by.map(|node| self.path(node).clone()), ..Reopening::default() };
        self.undo(target, by.is_some() || self.broken.is_some(), &mut reopening);
        self.undo_what_follows(target, &mut reopening);
        reopening
    }

    /// With `tell`, the node has a failure to answer. Then only as much of it runs again as it takes to fix that.
    pub(super) fn undo(&self, node: NodeId, tell: bool, reopening: &mut Reopening) {
        let (path, members) = (self.path(node).clone(), &self.nodes[node].children.members);
        let fixer = self.phase(node).call().and_then(|call| call.workflow.fixer());
        match (self.instance(node).role(), fixer.filter(|_| tell)) {
            (Role::FanOut(_), _) if tell && self.nodes[node].is_listed => {
                reopening.kept.push(path);
                let tried = members.iter().filter(|&&item| {
                    !matches!(self.nodes[item].state, NodeState::Skipped) && !self.nodes[item].is_given_up
                });
                for &item in tried {
                    self.undo(item, true, reopening);
                }
            }
            (Role::Call(_), Some(fixer)) => {
                reopening.kept.push(path);
                for &child in members {
                    if child == members[fixer] || self.follows(child, members[fixer]) || !self.is_done(child)
                    {
                        self.undo(child, child == members[fixer], reopening);
                    }
                }
            }
            (Role::Step | Role::FanOut(_) | Role::Call(_), _) => {
                reopening.told.extend(tell.then(|| path.clone()));
                reopening.reset.push(path);
                for &child in members.iter().filter(|&&it| self.is_touched(it)) {
                    self.undo(child, false, reopening);
                }
            }
        }
    }

    pub(super) fn undo_what_follows(&self, target: NodeId, reopening: &mut Reopening) {
        for node in self.upwards(target) {
            if node != target {
                if self.attempt(node).is_some_and(|attempt| matches!(attempt.stage, Stage::Nested)) {
                    return;
                }
                reopening.kept.push(self.path(node).clone());
            }
            let peers = self.children(self.nodes[node].parent).members.iter().copied();
            for follower in peers.filter(|&peer| self.follows(peer, node) && self.is_touched(peer)) {
                self.undo(follower, false, reopening);
            }
        }
    }

    pub(super) fn is_touched(&self, node: NodeId) -> bool {
        let node = &self.nodes[node];
        node.attempts > 0
            || node.go_back_to.is_some()
            || !matches!(node.approval, Approval::Unasked)
            || !matches!(node.state, NodeState::Waiting)
    }

    pub(super) fn reopened(&mut self, target: NodeId, Reopening { by, reset, kept, told }: &Reopening) {
        let ids = |paths: &[NodePath]| BTreeSet::from_iter(paths.iter().filter_map(|path| self.node(path)));
        let (reset, kept, told) = (ids(reset), ids(kept), ids(told));
        // Phases that ran side by side may all have sent the run back.
        let senders = reset
            .iter()
            .chain(&kept)
            .filter(|&&node| by.is_some() && self.nodes[node].go_back_to == Some(target));
        let mut feedback: Vec<Feedback> =
            senders.flat_map(|&node| self.nodes[node].feedback.clone()).collect();
        feedback.extend(
            self.broken.clone().filter(|_| by.is_none()).map(|failure| Feedback { from: None, failure }),
        );
        if by.is_none() && !told.is_empty() {
            feedback.extend(self.take_rejection().into_iter().chain(self.take_follow_up(target)));
        }
        if std::mem::take(&mut self.is_commit_refused) {
            self.broken = None;
        }
        let level = self.nodes[target].parent;
        for &node in reset.iter().chain(&kept) {
            // Children get fresh attempts, since each trip uses one of their parent's. And to go back over a
            // `publish` phase is to ask for it again.
            if self.nodes[node].parent != level || self.phase(node).publish {
                self.nodes[node].failures.clear();
            }
            self.rewind(node);
        }
        for &node in &reset {
            // The findings are the new task of those that are told. The others are asked their old one again.
            self.reset(node, !told.contains(&node) || by.is_none());
        }
        for &node in told.iter().filter(|_| !feedback.is_empty()) {
            self.nodes[node].feedback.clone_from(&feedback);
        }
        // So that stale final checks go along with it, and don't end the run before it can fix them.
        if kept.contains(&target) && !feedback.is_empty() {
            self.nodes[target].feedback = feedback;
        }
    }

    /// Leaves the node waiting for another attempt.
    pub(super) fn rewind(&mut self, node: NodeId) {
        if let Some(attempt) = self.attempt(node).filter(|_| !self.settled && self.guards_the_tree(node)) {
            self.unguarded = Some(attempt.base.clone());
        }
        (self.nodes[node].go_back_to, self.nodes[node].is_given_up) = (None, false);
        for failure in &mut self.nodes[node].failures {
            failure.ending = None;
        }
        self.set_state(node, NodeState::Waiting);
    }

    /// Ends the node's visit.
    pub(super) fn reset(&mut self, node: NodeId, is_asked_again: bool) {
        if let Some(conversation) = self.session_key(node).and_then(|key| self.sessions.get_mut(&key)) {
            conversation.seen.retain(|&seen| seen != node || !is_asked_again);
        }
        let node = &mut self.nodes[node];
        (node.visiting, node.is_listed, node.worktree, node.fork_point) = (false, false, None, None);
        // What a person has seen of it, such as a plan, is about to be made again.
        node.approval = Approval::Unasked;
    }
}
