//! How each event changes the state.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{
    Attempt, Conversation, Event, Failure, Feedback, NodeState, Outage, Record, Resume, Run, Stage, judge,
};
use crate::facts::{CheckResult, FaultKind, NodePath, Timestamp, Tree};
use crate::workflow::{PhaseId, Work};

const DENIALS_KEPT: usize = 5;

impl Run {
    pub fn apply(&mut self, record: &Record) {
        let phase = record.scope.node.as_ref().and_then(|node| self.workflow.phase_named(&node.0));
        self.apply_to_run(record, phase);
        if let Some(phase) = phase {
            self.apply_to_node(record, phase);
            self.apply_to_approval(&record.event, phase);
            self.apply_to_conversation(record, phase);
            if let NodeState::Running(attempt) = &mut self.nodes[phase].state {
                attempt.apply(&record.event, record.at);
            }
        }
    }

    fn apply_to_run(&mut self, record: &Record, phase: Option<PhaseId>) {
        match &record.event {
            Event::RunResumed(resume) => self.resumed(resume),
            Event::Settled { tree, hidden } => self.settle(tree, hidden),
            Event::BaselineEnded { results, tree } => {
                (self.tree, self.baseline) = (tree.clone(), Some((results.clone(), tree.clone())))
            }
            Event::Sealed(handover) => self.sealed = Some(handover.tree.clone()),
            Event::Published { .. } => self.published = self.sealed.take(),
            Event::AttemptStarted { .. } => (self.settled, self.unguarded) = (false, None),
            Event::Waiting { until, .. } => self.paused_until = self.paused_until.max(Some(*until)),
            Event::Spent { usage, .. } => self.spent += usage.total().budgeted_usd,
            Event::TurnEnded(_) => (self.outage, self.note) = (None, None),
            Event::Faulted { fault, progressed } => {
                if *progressed {
                    // A process that dies after each step would otherwise never open the breaker.
                    let faults = self
                        .outage
                        .take()
                        .filter(|_| fault.kind == FaultKind::Died)
                        .map_or(0, |outage| outage.faults);
                    self.outage = Some(Outage { since: record.at, faults });
                }
                self.outage.get_or_insert(Outage { since: record.at, faults: 0 }).faults += 1;
            }
            Event::ChecksEnded { results, tree, saw_hidden, .. } => {
                self.saw_hidden |= saw_hidden;
                self.tree = tree.clone();
                self.carry_final_checks(results, tree);
                if phase.is_none() {
                    self.broken = judge::recheck(self.stale_final_checks(), results);
                }
            }
            _ => {}
        }
    }

    fn settle(&mut self, tree: &Tree, hidden: &[String]) {
        (self.tree, self.settled, self.hidden) = (tree.clone(), true, hidden.to_vec());
        // What was hidden has gone without changing the tree, and the final checks may have needed it.
        if hidden.is_empty() && std::mem::take(&mut self.saw_hidden) {
            for node in &mut self.nodes {
                if let NodeState::Passed { held_on } = &mut node.state {
                    *held_on = None;
                }
            }
        }
    }

    fn resumed(&mut self, resume: &Resume) {
        for (node, phase) in self.nodes.iter_mut().zip(&self.workflow.phases) {
            node.approval.resumed(resume.granted);
            if resume.granted && !phase.publish {
                node.failures.clear();
            }
            // The workflow is frozen, so a phase that has used up its own cap has no other way on.
            if resume.budget_usd.is_some() && node.budget.is_some_and(|cap| node.spent >= cap) {
                node.budget = resume.budget_usd;
            }
            if let NodeState::Running(attempt) = &mut node.state {
                if matches!(attempt.stage, Stage::InTurn { .. } | Stage::Faulted(_)) {
                    attempt.enter(Stage::Due, attempt.heard_at);
                }
                if matches!(attempt.stage, Stage::InCommand) {
                    attempt.stage = if phase.publish { Stage::Unsure } else { Stage::Due };
                }
                attempt.remedies = 0;
                // After a clean stop the agent's changes were dealt with, so what differs now is the user's.
                if self.settled {
                    attempt.base = resume.tree.clone();
                }
            }
        }
        // The run may have been imported into a repository that does not have its branch.
        self.published = None;
        self.tree = resume.tree.clone();
        self.budget = resume.budget_usd.or(self.budget);
        self.note = resume.note.clone().or(self.note.take());
        (self.settled, self.broken, self.outage, self.paused_until) = (false, None, None, None);
    }

    /// Moves `held_on` forward for each earlier phase whose final checks all held again.
    fn carry_final_checks(&mut self, results: &[CheckResult], tree: &Tree) {
        for (phase, node) in self.workflow.phases.iter().zip(&mut self.nodes) {
            if let NodeState::Passed { held_on } = &mut node.state
                && phase.final_checks().all(|check| judge::held(results, Some(&phase.name), &check.name))
            {
                *held_on = Some(tree.clone());
            }
        }
    }

    fn apply_to_node(&mut self, record: &Record, phase: PhaseId) {
        let declared = &self.workflow.phases[phase];
        let node = &mut self.nodes[phase];
        match &record.event {
            Event::AttemptStarted { tree } => {
                let stage =
                    if matches!(declared.work, Work::OnlyChecks) { Stage::Checking } else { Stage::Due };
                node.state = NodeState::Running(Box::new(Attempt::new(stage, tree.clone(), record.at)));
                node.visits += u32::from(!node.visiting);
                node.visiting = true;
                node.attempts += 1;
            }
            Event::AttemptEnded { failure: None, .. } => {
                node.state = NodeState::Passed { held_on: Some(self.tree.clone()) };
                (node.visiting, node.feedback) = (false, None);
            }
            Event::AttemptEnded { failure: Some(failure), .. } => {
                node.state = NodeState::Waiting;
                node.owes_trip = declared.on_fail.is_some() && !declared.publish && !failure.blocked;
                node.failures.push(Failure::clone(failure));
                node.feedback = Some(Feedback { from: Some(phase), failure: Failure::clone(failure) });
            }
            Event::Spent { usage, .. } => node.spent += usage.total().budgeted_usd,
            Event::PhaseReopened { by, also } => self.reopened(phase, by.as_ref(), also),
            _ => {}
        }
    }

    fn reopened(&mut self, target: PhaseId, by: Option<&NodePath>, also: &[NodePath]) {
        let by = by.and_then(|path| self.workflow.phase_named(&path.0));
        let feedback = match by {
            Some(failed) => self.nodes[failed].feedback.clone(),
            None => self.broken.clone().map(|failure| Feedback { from: None, failure }),
        };
        let followers: Vec<PhaseId> =
            also.iter().filter_map(|path| self.workflow.phase_named(&path.0)).collect();
        for &phase in followers.iter().chain([&target]) {
            if let Some(attempt) = self.attempt(phase).filter(|_| !self.settled) {
                self.unguarded = Some(attempt.base.clone());
            }
            let node = &mut self.nodes[phase];
            (node.state, node.visiting, node.owes_trip) = (NodeState::Waiting, false, false);
            // To go back over a `publish` phase is to ask for it again.
            if self.workflow.phases[phase].publish {
                node.failures.clear();
            }
            // The findings are the target's new task. The others do their old one again, and are asked again.
            if phase != target || by.is_none() {
                for conversation in self.sessions.values_mut() {
                    conversation.seen.remove(&phase);
                }
            }
        }
        let node = &mut self.nodes[target];
        node.feedback = feedback.or(node.feedback.take());
    }

    fn apply_to_conversation(&mut self, record: &Record, phase: PhaseId) {
        let Some(key) = self.session_key(phase).filter(|_| !record.event.is_commentary()) else { return };
        let conversation = self.sessions.entry(key).or_default();
        match &record.event {
            // The agent may move to a new id by itself, as it does on `/clear`.
            Event::SessionOpened { .. } => conversation.id.clone_from(&record.scope.session),
            Event::SessionLost { .. } => {
                *conversation = Conversation { needs_briefing: true, ..Conversation::default() }
            }
            Event::SessionCompacted => conversation.seen.clear(),
            Event::Spent { meter, .. } => conversation.meter = meter.clone(),
            Event::TurnEnded(end) => {
                // A command that failed to expand never reached the model.
                if end.last_message_id.is_some() {
                    conversation.seen.insert(phase);
                    conversation.needs_briefing = false;
                }
                conversation.deaths = 0;
            }
            Event::Faulted { progressed: true, .. } => conversation.deaths = 0,
            Event::Faulted { fault, .. } => conversation.deaths += u32::from(fault.kind == FaultKind::Died),
            _ => {}
        }
    }
}

impl Attempt {
    fn new(stage: Stage, base: Tree, at: Timestamp) -> Self {
        Self {
            stage,
            base,
            heard_at: at,
            turns: 0,
            worked: Duration::ZERO,
            remedies: 0,
            claim: None,
            cut_short: None,
            observations: Vec::new(),
            denials: Vec::new(),
            restored: BTreeSet::new(),
            command: None,
            checks_begun: false,
        }
    }

    fn apply(&mut self, event: &Event, at: Timestamp) {
        self.heard_at = at;
        match event {
            Event::TurnStarted { .. } => {
                self.turns += 1;
                self.enter(Stage::InTurn { since: at }, at);
            }
            Event::TurnEnded(end) => {
                self.cut_short.clone_from(&end.cut_short);
                self.claim = judge::last_word(self.claim.take(), &end.last_message);
                self.enter(Stage::Checking, at);
            }
            Event::TurnPaused | Event::Waiting { .. } => self.enter(Stage::Due, at),
            Event::Faulted { fault, progressed } => {
                if *progressed {
                    self.remedies = 0;
                }
                self.enter(Stage::Faulted(fault.clone()), at);
            }
            Event::CompactionNeeded => (self.stage, self.remedies) = (Stage::Compacting, 1),
            Event::SessionLost { .. } => match &self.stage {
                // The fault still has its pause to serve.
                Stage::Faulted(fault) if matches!(fault.kind, FaultKind::Died | FaultKind::SessionGone) => {}
                _ => (self.stage, self.remedies) = (Stage::Due, 2),
            },
            Event::Claimed(claim) => self.claim = Some(claim.clone()),
            Event::Observed(observation) => self.observations.push(observation.clone()),
            Event::ToolStarted { call, detail, denial: Some(denial) }
            | Event::ToolDenied { call, detail, denial }
                if self.denials.len() < DENIALS_KEPT =>
            {
                self.denials.push(format!("{} ({denial})", format!("{} {detail}", call.tool).trim_end()));
            }
            Event::CommandStarted => self.stage = Stage::InCommand,
            Event::CommandEnded(result) => {
                (self.stage, self.command) = (Stage::Checking, Some(CheckResult::clone(result)))
            }
            Event::Restored { paths, .. } => self.restored.extend(paths.iter().cloned()),
            Event::CheckStarted { .. } if matches!(self.stage, Stage::Checking) => self.checks_begun = true,
            Event::ChecksEnded { results, .. } => self.stage = Stage::Checked(results.clone()),
            _ => {}
        }
    }

    fn enter(&mut self, stage: Stage, at: Timestamp) {
        if let Stage::InTurn { since } = std::mem::replace(&mut self.stage, stage) {
            self.worked += (at - since).to_std().unwrap_or_default();
        }
    }
}
