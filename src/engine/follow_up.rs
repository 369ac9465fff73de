//! A run that had finished takes up its work again: for review comments, failed checks, or commits that have been merged in.
//!
//! The agent gets a turn only if there is something for it to do. The phases that publish do not run again.

use super::{
    AttemptEvent, Event, Failure, Feedback, FollowUp, Next, NodeId, PhaseEvent, Reason, Reopening, Run,
    RunEvent,
};
use crate::facts::Tree;

#[derive(Debug)]
pub(super) struct Round {
    follow_up: FollowUp,
    is_written: bool,
    task: TaskState,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum TaskState {
    Due,
    /// The phase that gets it has started again.
    Given,
    Done,
}

impl Run {
    /// Whether it has done all its work, apart from what waits for a person or hands the work over.
    pub fn can_follow_up(&self) -> bool {
        let is_finished = |&node: &NodeId| self.is_done(node) || self.is_late(node);
        let is_between_rounds = self.follow_up.is_none() || self.can_merge_again();
        self.start.worktree && self.settled && is_between_rounds && self.top.members.iter().all(is_finished)
    }

    /// Whether all that is left of a follow-up is to make the checks pass. Newer commits may be what mends those.
    pub fn can_merge_again(&self) -> bool {
        self.settled
            && self.follow_up.as_ref().is_some_and(|round| round.task == TaskState::Done && round.is_written)
    }

    pub fn is_following_up(&self) -> bool {
        self.follow_up.is_some()
    }

    /// Whether it has an agent that a follow-up could give a task.
    pub fn can_take_task(&self) -> bool {
        self.fixer().is_some()
    }

    pub(super) fn begin_follow_up(&mut self, follow_up: &FollowUp) {
        self.tree = follow_up.tree.clone();
        if let Some(base) = &follow_up.base {
            self.move_base(base);
            self.delivery.base_tip.clone_from(&base.head);
        }
        self.delivery.has_left_out_commits |= follow_up.leaves_out_commits;
        self.delivery.next_commit = follow_up.next_commit.clone().or(self.delivery.next_commit.take());
        if let Some((target, pushed)) = follow_up.pull_request.clone() {
            (self.delivery.found_target, self.delivery.pushed) = (Some(target), pushed);
        }
        self.forget_review_ask();
        let task = if follow_up.task.is_some() { TaskState::Due } else { TaskState::Done };
        self.follow_up = Some(Round { follow_up: follow_up.clone(), is_written: false, task });
    }

    /// What the run's worktree held before a follow-up, if the merged tree may not have been written into it yet.
    pub fn tree_before_follow_up(&self) -> Option<&Tree> {
        self.follow_up.as_ref().filter(|round| !round.is_written).map(|round| &round.follow_up.before)
    }

    /// The task of the present follow-up, and whether it is for `node` to do.
    pub fn follow_up_task(&self, node: NodeId) -> Option<(&str, bool)> {
        let round = self.follow_up.as_ref()?;
        Some((round.follow_up.task.as_deref()?, round.task == TaskState::Given && self.may_do_task(node)))
    }

    fn may_do_task(&self, node: NodeId) -> bool {
        self.instance(node).prompt().is_some() && self.instance(node).writes()
    }

    /// The paths that `node` has to resolve, and the tree in which they are marked.
    pub(super) fn conflicts_of_follow_up(&self, node: NodeId) -> Option<(Vec<String>, Tree)> {
        let FollowUp { conflicts, tree, .. } = &self.follow_up.as_ref()?.follow_up;
        (self.follow_up_task(node)?.1 && !conflicts.is_empty()).then(|| (conflicts.clone(), tree.clone()))
    }

    /// The step that gives the agent its task, or the final checks that fail on the merged tree.
    pub(super) fn send_back_for_follow_up(&self) -> Option<Next> {
        let is_due = self.follow_up.as_ref()?.task == TaskState::Due;
        let fixer = self.fixer().filter(|_| is_due || (self.broken.is_some() && !self.is_commit_refused))?;
        let mut reopening = Reopening::default();
        self.undo(fixer, true, &mut reopening);
        self.undo_what_follows(fixer, &mut reopening);
        let is_early =
            |path: &_| self.node(path).is_some_and(|node| !self.upwards(node).any(|it| self.is_late(it)));
        reopening.reset.retain(is_early);
        Some(Next::Record(self.scope(fixer), Event::Phase(PhaseEvent::Reopened(reopening))))
    }

    /// For the phase `target`, which starts again to answer a failure.
    pub(super) fn take_follow_up(&mut self, target: NodeId) -> Option<Feedback> {
        let round = self.follow_up.as_mut()?;
        // It uses an attempt, so that the run ends if the checks keep failing.
        if let Some(failure) = self.broken.take().filter(|_| !self.is_commit_refused) {
            self.nodes[target].failures.push(failure);
        }
        (round.task == TaskState::Due).then(|| {
            round.task = TaskState::Given;
            Feedback { from: None, failure: Failure::of_causes(&round.follow_up.causes) }
        })
    }

    pub(super) fn apply_to_follow_up(&mut self, event: &Event, node: Option<NodeId>) {
        let has_done_task = matches!(event, Event::Attempt(AttemptEvent::Ended { failure: None, .. }))
            && node.and_then(|node| self.follow_up_task(node)).is_some_and(|(_, is_its_own)| is_its_own);
        let Some(round) = &mut self.follow_up else { return };
        round.is_written |= matches!(event, Event::Run(RunEvent::Resumed(_)));
        if has_done_task {
            round.task = TaskState::Done;
        } else if let Event::Run(RunEvent::Ended { ending, .. }) = event
            && matches!(ending.reason, None | Some(Reason::Review))
        {
            self.follow_up = None;
        }
    }
}
