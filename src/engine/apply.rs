//! How each event changes the state.

use super::attempt::Stage;
use super::{
    Attempt, AttemptEvent, CheckEvent, Checked, CommitEvent, Event, Failure, Feedback, NodeId, NodeState,
    Outage, PhaseEvent, Reason, Record, Run, RunEvent, SpendEvent, TurnEvent, Worktree, WorktreeEvent, judge,
};
use crate::facts::{FaultKind, Timestamp, Tree};
use crate::workflow::{Role, Work};

impl Run {
    pub fn apply(&mut self, record: &Record) {
        let node = record.scope.node.as_ref().and_then(|path| self.node(path));
        self.apply_to_run(record, node);
        self.messages.apply(&record.event, node);
        self.clock.apply(record);
        self.paused_until = super::pause_after(self.paused_until, record);
        self.apply_to_overage(&record.event);
        self.apply_to_review(&record.event, node);
        self.apply_to_follow_up(&record.event, node);
        if let Some(node) = node {
            self.apply_to_node(record, node);
            self.apply_to_approval(&record.event, node);
            self.apply_to_conversation(record, node);
            if let Some(attempt) = self.attempt_mut(node) {
                attempt.apply(&record.event, record.at);
            }
        }
    }

    #[deny(clippy::wildcard_enum_match_arm)]
    fn apply_to_run(&mut self, record: &Record, node: Option<NodeId>) {
        match &record.event {
            Event::Run(RunEvent::Resumed(resume)) => self.resumed(resume),
            Event::Run(RunEvent::Reloaded(reload)) => {
                self.reloaded(reload);
                self.delivery.has_stale_description = true;
            }
            Event::Run(RunEvent::Settled { tree, hidden }) => self.note_final_tree(tree, hidden),
            Event::Run(RunEvent::BaselineEnded { results, tree }) => self.take_baseline(results, tree),
            Event::Commit(CommitEvent::Sealed { handover, verified }) => {
                self.delivery.sealed = Some((handover.tree.clone(), *verified))
            }
            Event::Commit(CommitEvent::RefusedByHooks { result, tree }) => self.commit_refused(result, tree),
            Event::Commit(CommitEvent::Published { commit, .. }) => self.delivery.note_commit(commit),
            Event::Commit(CommitEvent::PullRequestSeen { pull_request, pushed }) => {
                self.delivery.note_pull_request(pull_request, pushed.as_ref())
            }
            Event::Commit(CommitEvent::FollowUpDue(follow_up)) => self.begin_follow_up(follow_up),
            Event::Spend(SpendEvent::TotalSpent { budget }) => self.spent_total = Some(*budget),
            Event::Spend(SpendEvent::Spent { usage, .. }) => self.spend(node, usage.total()),
            Event::Turn(TurnEvent::Ended(_)) => {
                self.outage = None;
                if let Some((note, node)) = self.note.as_mut().zip(node) {
                    note.is_read = true;
                    note.owed_to.remove(&node);
                }
            }
            Event::Turn(TurnEvent::Faulted { fault, progressed }) => {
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
            Event::Check(CheckEvent::AllEnded(checked)) => self.checked(node, checked),
            Event::Run(RunEvent::Assigned { worker: Some(_) }) => self.takeovers_without_progress += 1,
            Event::Attempt(AttemptEvent::Ended { .. }) | Event::Run(RunEvent::Ended { .. }) => {
                self.takeovers_without_progress = 0
            }
            Event::Run(RunEvent::Started(_) | RunEvent::Waiting { .. } | RunEvent::Assigned { .. })
            | Event::Attempt(
                AttemptEvent::Started { .. }
                | AttemptEvent::StepFailed(_)
                | AttemptEvent::OutputsGiven { .. }
                | AttemptEvent::Abandoned(_),
            )
            | Event::Turn(TurnEvent::Started { .. } | TurnEvent::Paused | TurnEvent::Reminded { .. })
            | Event::Commit(CommitEvent::Landed { .. })
            | Event::Spend(SpendEvent::OverageBegan { .. } | SpendEvent::ModelChanged { .. })
            | Event::Check(
                CheckEvent::Restored { .. } | CheckEvent::Started { .. } | CheckEvent::Concluded { .. },
            )
            | Event::Person(_)
            | Event::Phase(_)
            | Event::Worktree(_)
            | Event::Approval(_)
            | Event::Session(_)
            | Event::Agent(_)
            | Event::Tool(_)
            | Event::Command(_)
            | Event::Notice(_) => {}
        }
    }

    fn note_final_tree(&mut self, tree: &Tree, hidden: &[String]) {
        self.note_tree_at_stop(tree);
        (self.tree, self.settled, self.hidden) = (tree.clone(), true, hidden.to_vec());
        // What was hidden has gone without changing the tree, and the final checks may have needed it.
        if hidden.is_empty() && std::mem::take(&mut self.saw_hidden) {
            for node in &mut self.nodes {
                node.finals_passed_on = None;
            }
        }
    }

    fn checked(&mut self, node: Option<NodeId>, Checked { results, tree, saw_hidden, .. }: &Checked) {
        self.saw_hidden |= saw_hidden;
        self.set_tree(node.and_then(|node| self.worktree_owner(node)), tree);
        self.note_final_checks(node, results, tree);
        self.note_failed_commands(results, tree);
        self.note_proofs(node, results, tree);
        let Some((node, attempt)) = node.and_then(|node| Some((node, self.attempt(node)?))) else {
            self.broken = judge::recheck(self.stale(None).map(|owner| self.path(owner)), results);
            return;
        };
        let failure = judge::attempt(self.instance(node), attempt, results, tree);
        self.judged(node, failure.map(|it| self.final_in_a_fan_out(node, it, Reason::FinalCheckFailed)));
    }

    /// A fan-out has no agent of its own, so another attempt would find the same, and its failure ends the run.
    fn final_in_a_fan_out(&self, node: NodeId, failure: Failure, reason: Reason) -> Failure {
        let (phase, summary) = (self.path(node), &failure.summary);
        let detail = if reason == Reason::ItemsFailed {
            format!("the items of phase `{phase}` could not be listed: {summary}")
        } else {
            format!("the items of phase `{phase}` have passed, but {summary}")
        };
        let ending = self.instance(node).fans_out().then(|| self.ending(node, reason, detail));
        Failure { ending: ending.or(failure.ending), ..failure }
    }

    fn judged(&mut self, node: NodeId, failure: Option<Failure>) {
        let must_merge = failure.is_none() && self.worktree_owner(node) == Some(node);
        if let Some(attempt) = self.attempt_mut(node) {
            attempt.stage = if must_merge { Stage::Ready } else { Stage::Judged(failure.map(Box::new)) };
        }
    }

    #[deny(clippy::wildcard_enum_match_arm)]
    fn apply_to_node(&mut self, record: &Record, node: NodeId) {
        match &record.event {
            Event::Attempt(AttemptEvent::Started { tree }) => self.started(node, tree, record.at),
            Event::Attempt(AttemptEvent::Ended { failure: None, .. }) => {
                let outputs = self.attempt_mut(node).and_then(|attempt| attempt.outputs.take());
                self.set_state(node, NodeState::Passed);
                self.nodes[node].passed_on = Some(self.tree.clone());
                self.nodes[node].passed_in_span = self.spans.len();
                let node = &mut self.nodes[node];
                (node.visiting, node.feedback, node.outputs) =
                    (false, Vec::new(), outputs.unwrap_or_default());
            }
            Event::Attempt(AttemptEvent::Ended { failure: Some(failure), .. }) => self.failed(node, failure),
            Event::Phase(PhaseEvent::Skipped { .. }) => {
                self.set_state(node, NodeState::Skipped);
                self.nodes[node].feedback.clear();
            }
            Event::Phase(PhaseEvent::Failed(ending)) => {
                self.set_state(node, NodeState::Failed(ending.clone()))
            }
            Event::Phase(PhaseEvent::Reopened(reopening)) => self.reopened(node, reopening),
            Event::Attempt(AttemptEvent::StepFailed(result)) => {
                let failure = Failure::of_check(*result.clone());
                self.judged(node, Some(self.final_in_a_fan_out(node, failure, Reason::ItemsFailed)));
            }
            Event::Phase(PhaseEvent::ItemsListed { items }) => self.listed(node, items),
            Event::Phase(PhaseEvent::ItemsSelected { left_out }) => self.selected(node, left_out),
            Event::Phase(PhaseEvent::ChildrenEnded) if self.has_checks_due(node) => {
                // Each child has answered for its own changes.
                let tree = self.tree_of(self.worktree_owner(node)).clone();
                if let Some(it) = self.attempt_mut(node) {
                    (it.stage, it.base) = (Stage::Checking, tree.clone());
                }
            }
            Event::Phase(PhaseEvent::ChildrenEnded) => self.judged(node, None),
            Event::Worktree(WorktreeEvent::Ready { tree }) => self.worktree_ready(node, tree),
            Event::Worktree(WorktreeEvent::MergeStarted { before, .. }) => {
                self.note_tree_before_merge(node, before)
            }
            Event::Worktree(WorktreeEvent::Merged { tree, .. }) => self.merged(node, tree.as_ref()),
            Event::Worktree(WorktreeEvent::Conflicted { paths, base, tree }) => {
                self.note_tree_before_merge(node, base);
                self.conflicted(node, paths, base, tree);
            }
            Event::Check(CheckEvent::Restored { paths, .. }) if !self.instance(node).writes() => {
                self.suspect_readers(node, paths)
            }
            Event::Phase(PhaseEvent::AlreadyPassed)
            | Event::Attempt(AttemptEvent::OutputsGiven { .. } | AttemptEvent::Abandoned(_))
            | Event::Check(
                CheckEvent::Restored { .. }
                | CheckEvent::Started { .. }
                | CheckEvent::Concluded { .. }
                | CheckEvent::AllEnded(_),
            )
            | Event::Run(_)
            | Event::Commit(_)
            | Event::Person(_)
            | Event::Approval(_)
            | Event::Session(_)
            | Event::Turn(_)
            | Event::Agent(_)
            | Event::Spend(_)
            | Event::Tool(_)
            | Event::Command(_)
            | Event::Notice(_) => {}
        }
    }

    fn started(&mut self, id: NodeId, tree: &Tree, at: Timestamp) {
        let stage = match (self.instance(id).role(), &self.phase(id).work) {
            (Role::FanOut(_), _) if !self.nodes[id].is_listed => Stage::Listing,
            (Role::FanOut(_) | Role::Call(_), _) => Stage::Nested,
            (Role::Step, Work::OnlyChecks) => Stage::Checking,
            (Role::Step, _) => Stage::Due,
        };
        self.settled = false;
        if self.guards_the_tree(id) {
            self.unguarded = None;
        }
        let node = &mut self.nodes[id];
        let mut attempt = Attempt::new(stage, tree.clone(), at);
        if node.instance.has_worktree() {
            attempt.awaits_base =
                !node.worktree.get_or_insert_with(|| Worktree::new(tree.clone())).is_ready();
        }
        node.visits += u32::from(!node.visiting);
        (node.visiting, node.go_back_to) = (true, None);
        node.attempts += 1;
        self.set_state(id, NodeState::Running(Box::new(attempt)));
    }

    fn failed(&mut self, node: NodeId, failure: &Failure) {
        let (instance, phase) = (self.instance(node), self.phase(node));
        let is_for_own_agent = failure.blocked || failure.is_conflict || failure.is_only_unobserved;
        let goes_back = instance.item.is_none() && !phase.publish && !is_for_own_agent;
        // A workflow whose phases have passed, and whose result fails, goes back into itself.
        let is_own_fault = matches!(instance.role(), Role::Call(_))
            && failure.ending.is_none()
            && self.nodes[node].children.is_over();
        let back = phase.on_fail.filter(|_| goes_back).map(|target| self.peer(node, target));
        let feedback = Feedback { from: Some(instance.path.clone()), failure: failure.clone() };
        // A reader's worktree holds no work, and the next attempt should see the tree as it is then.
        if !instance.writes() && matches!(instance.role(), Role::Step) {
            self.nodes[node].worktree = None;
        }
        self.nodes[node].go_back_to = back.or(is_own_fault.then_some(node));
        self.nodes[node].feedback = vec![feedback];
        self.nodes[node].failures.push(failure.clone());
        self.set_state(node, NodeState::Waiting);
    }

    /// Nothing tells which of those that share a tree wrote to it, and all may have seen what was written.
    fn suspect_readers(&mut self, finder: NodeId, paths: &[String]) {
        for node in self.running() {
            if self.worktree_owner(node) == self.worktree_owner(finder)
                && let Some(attempt) = self.attempt_mut(node).filter(|attempt| attempt.is_unchecked())
            {
                attempt.restored.extend(paths.iter().cloned());
                self.nodes[node].needs_own_tree = true;
            }
        }
    }
}
