//! Picking a stopped run up again: what is granted afresh, what runs again, and what can no longer be trusted.

use std::collections::BTreeSet;

use super::attempt::Stage;
use super::{
    CommandEvent, Event, NodeId, NodeState, Note, PhaseEvent, Reopening, Resume, Run, RunEvent, Scope,
};
use crate::facts::{CheckResult, NodePath};
use crate::workflow::Work;

impl Run {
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
            for &late in held_back {
                self.undo(late, false, &mut reopening);
            }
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
            .map(|node| (self.scope(node), Event::Phase(PhaseEvent::AlreadyPassed)));
        let skipped = Vec::from_iter(skipped);
        let reopened = reopenings.into_iter().map(|(node, reopening)| {
            (
                Scope { node: Some(self.path(node).clone()), ..Scope::default() },
                Event::Phase(PhaseEvent::Reopened(reopening)),
            )
        });
        reopened.chain([(Scope::default(), Event::Run(RunEvent::Resumed(resume)))]).chain(skipped).collect()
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
        let is_unasked = |node: NodeId| {
            let acts = self.phase(node).publish && !matches!(self.phase(node).work, Work::OnlyChecks);
            acts && self.nodes[node].attempts > 0 && !is_asked(node)
        };
        paths.find(|path| self.node(path).is_some_and(is_unasked))
    }

    /// Whether an agent would get a turn, if all of `paths` ran again.
    pub fn would_prompt<'a>(&self, paths: impl Iterator<Item = &'a NodePath>) -> bool {
        self.has_turns_left()
            || paths.filter_map(|path| self.node(path)).any(|node| self.phase(node).has_agent())
    }

    pub(super) fn resumed(&mut self, resume: &Resume) {
        let is_edited = resume.tree != self.tree;
        self.take_in(resume.outside.as_deref(), &resume.tree);
        let mut owed_to = BTreeSet::new();
        for id in self.all() {
            let (publishes, is_in_main) = (self.phase(id).publish, self.worktree_owner(id).is_none());
            // Whether it has failed for good is worked out again, from the failures that still count.
            if matches!(self.nodes[id].state, NodeState::Failed(_)) {
                self.set_state(id, NodeState::Waiting);
            }
            // The workflow is frozen, so a phase that has used up its own cap has no other way on.
            if resume.budget_usd.is_some() && self.used_up(id).is_some() {
                self.nodes[id].raised_budget = resume.budget_usd;
            }
            let node = &mut self.nodes[id];
            owed_to.extend(node.visiting.then_some(id));
            node.approval.resumed(resume.granted, is_edited && matches!(node.state, NodeState::Waiting));
            if let Some(worktree) = &mut node.worktree {
                worktree.mark_as_not_located();
            }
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
            attempt.recovery_steps = 0;
            // After a clean stop the agent's changes were dealt with, so what differs now is the user's.
            match (self.settled, is_in_main) {
                (true, true) => attempt.base = resume.tree.clone(),
                (true, false) => attempt.awaits_base = true,
                (false, _) => {}
            }
        }
        for item in Vec::from_iter(resume.give_up.iter().filter_map(|path| self.node(path))) {
            self.nodes[item].is_given_up = true;
        }
        for item in Vec::from_iter(self.all().into_iter().filter(|&it| self.nodes[it].is_given_up)) {
            self.leave_failed(item);
        }
        // The run may have been imported into a repository that does not have its branch.
        // A pull request gets no commit that would only bring newer evidence, since each starts its CI again.
        let is_current = self.top.is_over() || self.delivery.pull_request.is_some();
        self.delivery.published.take_if(|_| !(resume.has_branch && is_current));
        if self.settled || !self.is_in_doubt(None) {
            self.tree = resume.tree.clone();
        }
        self.budget = resume.budget_usd.or(self.budget);
        self.pilot = resume.pilot.clone().unwrap_or(std::mem::take(&mut self.pilot));
        self.note =
            resume.note.clone().map(|text| Note { text, is_read: false, owed_to }).or(self.note.take());
        (self.settled, self.broken, self.outage, self.spent_total) = (false, None, None, None);
        self.is_commit_refused = false;
    }

    /// The event for a person's word that a `publish` command which was cut off did its work.
    pub fn confirm_publishing(&self) -> Option<(Scope, Event)> {
        let node = self.top.running().find(|&node| {
            let is_cut_off = |stage: &Stage| matches!(stage, Stage::InCommand | Stage::Unsure);
            self.phase(node).publish && self.attempt(node).is_some_and(|attempt| is_cut_off(&attempt.stage))
        })?;
        let summary =
            "the command was interrupted, and a person has confirmed that it published the work".to_owned();
        let result =
            CheckResult { name: "command".to_owned(), passed: true, summary, ..CheckResult::default() };
        Some((self.scope(node), Event::Command(CommandEvent::Ended(Box::new(result)))))
    }
}
