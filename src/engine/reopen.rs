//! Going back: round `on_fail`, on a person's word, and on picking a stopped run up again.

use std::collections::BTreeSet;

use super::approval::Approval;
use super::attempt::Stage;
use super::{Event, Feedback, NodeId, NodeState, Note, Reopening, Resume, Run, Scope};
use crate::facts::{CheckResult, NodePath};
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

    /// With `tell`, the node has a failure to answer. Then only as much of it runs again as it takes to mend that.
    fn undo(&self, node: NodeId, tell: bool, reopening: &mut Reopening) {
        let (path, members) = (self.path(node).clone(), &self.nodes[node].family.members);
        let mender = self.phase(node).call().and_then(|call| call.workflow.mender());
        match (self.instance(node).role(), mender.filter(|_| tell)) {
            (Role::FanOut(_), _) if tell && self.nodes[node].is_listed => {
                reopening.kept.push(path);
                let tried =
                    members.iter().filter(|&&item| !matches!(self.nodes[item].state, NodeState::Skipped));
                tried.for_each(|&item| self.undo(item, true, reopening));
            }
            (Role::Call(_), Some(mender)) => {
                reopening.kept.push(path);
                for &child in members {
                    if child == members[mender]
                        || self.follows(child, members[mender])
                        || !self.is_done(child)
                    {
                        self.undo(child, child == members[mender], reopening);
                    }
                }
            }
            (Role::Step | Role::FanOut(_) | Role::Call(_), _) => {
                reopening.told.extend(tell.then(|| path.clone()));
                reopening.reset.push(path);
                members
                    .iter()
                    .filter(|&&it| self.is_touched(it))
                    .for_each(|&child| self.undo(child, false, reopening));
            }
        }
    }

    fn undo_what_follows(&self, target: NodeId, reopening: &mut Reopening) {
        for node in self.upwards(target) {
            if node != target {
                if self.attempt(node).is_some_and(|attempt| matches!(attempt.stage, Stage::Nested)) {
                    return;
                }
                reopening.kept.push(self.path(node).clone());
            }
            let peers = self.family(self.nodes[node].parent).members.iter().copied();
            for follower in peers.filter(|&peer| self.follows(peer, node) && self.is_touched(peer)) {
                self.undo(follower, false, reopening);
            }
        }
    }

    pub(super) fn is_touched(&self, node: NodeId) -> bool {
        let node = &self.nodes[node];
        node.attempts > 0
            || node.trip.is_some()
            || !matches!(node.approval, Approval::Unasked)
            || !matches!(node.state, NodeState::Waiting)
    }

    pub(super) fn reopened(&mut self, target: NodeId, Reopening { by, reset, kept, told }: &Reopening) {
        let ids = |paths: &[NodePath]| BTreeSet::from_iter(paths.iter().filter_map(|path| self.node(path)));
        let (reset, kept, told) = (ids(reset), ids(kept), ids(told));
        // Phases that ran side by side may all have sent the run back.
        let senders =
            reset.iter().chain(&kept).filter(|&&node| by.is_some() && self.nodes[node].trip == Some(target));
        let mut feedback: Vec<Feedback> =
            senders.flat_map(|&node| self.nodes[node].feedback.clone()).collect();
        feedback.extend(
            self.broken.clone().filter(|_| by.is_none()).map(|failure| Feedback { from: None, failure }),
        );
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
        // So that stale final checks go along with it, and don't end the run before it can mend them.
        if kept.contains(&target) && !feedback.is_empty() {
            self.nodes[target].feedback = feedback;
        }
    }

    /// Leaves the node waiting for another attempt.
    pub(super) fn rewind(&mut self, node: NodeId) {
        if let Some(attempt) = self.attempt(node).filter(|_| !self.settled && self.guards_the_tree(node)) {
            self.unguarded = Some(attempt.base.clone());
        }
        self.nodes[node].trip = None;
        self.nodes[node].failures.iter_mut().for_each(|failure| failure.ending = None);
        self.set_state(node, NodeState::Waiting);
    }

    /// Ends the node's visit.
    pub(super) fn reset(&mut self, node: NodeId, is_asked_again: bool) {
        if let Some(conversation) = self.session_key(node).and_then(|key| self.sessions.get_mut(&key)) {
            conversation.seen.retain(|&seen| seen != node || !is_asked_again);
        }
        let node = &mut self.nodes[node];
        (node.visiting, node.is_listed, node.worktree, node.mark) = (false, false, None, None);
        // What a person has seen of it, such as a plan, is about to be made again.
        node.approval = Approval::Unasked;
    }

    /// The events that pick a stopped run up again. With `from`, that node and all after it run again.
    pub fn resume(&self, resume: Resume, from: Option<NodeId>) -> Vec<(Scope, Event)> {
        let mut reopenings = Vec::from_iter(from.map(|node| (node, self.reopening(node, None))));
        let is_wanted =
            |&node: &NodeId| resume.pilot.as_ref().is_some_and(|pilot| self.lacks_items(node, pilot));
        for node in self.outermost_fan_outs().into_iter().filter(is_wanted) {
            let mut reopening = Reopening { kept: vec![self.path(node).clone()], ..Reopening::default() };
            self.undo_what_follows(node, &mut reopening);
            let held_back =
                self.top.members.iter().filter(|&&late| {
                    self.is_late(late) && matches!(self.nodes[late].state, NodeState::Skipped)
                });
            held_back.for_each(|&late| self.undo(late, false, &mut reopening));
            reopenings.push((node, reopening));
        }
        // With no fresh attempts, a phase that has failed would end the run again, after all before it was paid for again.
        let may_go_back = resume.granted || self.top.failed().len() == 0;
        let is_outdated = |&node: &NodeId| {
            self.phase(node).rerun_on_change
                && self.nodes[node].passed_on.as_ref() != Some(&resume.tree)
                && self.upwards(node).all(|it| self.has_passed(it) == (it == node))
        };
        reopenings.extend(
            self.all()
                .into_iter()
                .filter(|it| may_go_back && is_outdated(it))
                .map(|it| (it, self.reopening(it, None))),
        );
        let again: BTreeSet<&NodePath> =
            reopenings.iter().flat_map(|(_, it)| it.reset.iter().chain(&it.kept)).collect();
        let stays = |&node: &NodeId| {
            self.has_passed(node)
                && !again.contains(self.path(node))
                && self.earlier(node).all(|it| self.is_done(it))
        };
        let skipped = self
            .top
            .members
            .iter()
            .copied()
            .filter(stays)
            .map(|node| (self.scope(node), Event::PhaseSkipped));
        let skipped = Vec::from_iter(skipped);
        let reopened = reopenings.into_iter().map(|(node, reopening)| {
            (
                Scope { node: Some(self.path(node).clone()), ..Scope::default() },
                Event::PhaseReopened(reopening),
            )
        });
        reopened.chain([(Scope::default(), Event::RunResumed(resume))]).chain(skipped).collect()
    }

    /// The `publish` phase that would run a second time unasked, if all of `paths` ran again. To go back to it or
    /// before it, with `from`, is to ask.
    pub fn would_republish<'a>(
        &self,
        mut paths: impl Iterator<Item = &'a NodePath>,
        from: Option<NodeId>,
    ) -> Option<&'a NodePath> {
        let from = from.and_then(|from| self.upwards(from).last());
        let is_asked = |node| from.is_some_and(|from| from == node || self.follows(node, from));
        let is_unasked =
            |node: NodeId| self.phase(node).publish && self.nodes[node].attempts > 0 && !is_asked(node);
        paths.find(|path| self.node(path).is_some_and(is_unasked))
    }

    pub(super) fn resumed(&mut self, resume: &Resume) {
        let mut owed_to = BTreeSet::new();
        for id in self.all() {
            let (publishes, is_in_main) = (self.phase(id).publish, self.home(id).is_none());
            // Whether it has failed for good is worked out again, from the failures that still count.
            if matches!(self.nodes[id].state, NodeState::Failed(_)) {
                self.set_state(id, NodeState::Waiting);
            }
            // The workflow is frozen, so a phase that has used up its own cap has no other way on.
            if resume.budget_usd.is_some() && self.used_up(id).is_some() {
                self.nodes[id].raised = resume.budget_usd;
            }
            let node = &mut self.nodes[id];
            owed_to.extend(node.visiting.then_some(id));
            node.approval.resumed(
                resume.granted,
                resume.tree != self.tree && matches!(node.state, NodeState::Waiting),
            );
            node.worktree.iter_mut().for_each(|worktree| worktree.lose_sight());
            node.is_selected &= resume.pilot.is_none() || node.instance.is_in_item();
            if resume.granted && !publishes {
                node.failures.clear();
            }
            let NodeState::Running(attempt) = &mut node.state else { continue };
            if matches!(attempt.stage, Stage::InTurn { .. } | Stage::Faulted(_)) {
                attempt.enter(Stage::Due, attempt.heard_at);
            }
            if matches!(attempt.stage, Stage::InCommand) {
                attempt.stage = if publishes { Stage::Unsure } else { Stage::Due };
            }
            attempt.remedies = 0;
            // After a clean stop the agent's changes were dealt with, so what differs now is the user's.
            match (self.settled, is_in_main) {
                (true, true) => attempt.base = resume.tree.clone(),
                (true, false) => attempt.awaits_base = true,
                (false, _) => {}
            }
        }
        // The run may have been imported into a repository that does not have its branch.
        self.published = self.published.take().filter(|_| resume.has_branch && self.top.is_over());
        if self.settled || !self.is_in_doubt(None) {
            self.tree = resume.tree.clone();
        }
        self.budget = resume.budget_usd.or(self.budget);
        self.pilot = resume.pilot.clone().unwrap_or(std::mem::take(&mut self.pilot));
        self.note =
            resume.note.clone().map(|text| Note { text, is_read: false, owed_to }).or(self.note.take());
        (self.settled, self.broken, self.outage, self.paused_until) = (false, None, None, None);
    }

    /// The event for a person's word that a `publish` command which was cut off did its work.
    pub fn confirm_publishing(&self) -> Option<(Scope, Event)> {
        let node = self.top.running().find(|&node| {
            let is_cut_off = |stage: &Stage| matches!(stage, Stage::InCommand | Stage::Unsure);
            self.phase(node).publish && self.attempt(node).is_some_and(|attempt| is_cut_off(&attempt.stage))
        })?;
        let summary = "it was cut off, and a person has said that it did its work".to_owned();
        let result =
            CheckResult { name: "command".to_owned(), passed: true, summary, ..CheckResult::default() };
        Some((self.scope(node), Event::CommandEnded(Box::new(result))))
    }
}
