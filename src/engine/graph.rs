//! The phases of one workflow: which may start, which are skipped, and when to go back or give up.

use super::decide::{DueEvent, NOTHING_DUE, Survey};
use super::node::Node;
use super::requests::ResourceRequest;
use super::{Ending, Event, Job, Next, NodeId, NodeState, PhaseEvent, Reason, Run};
use crate::text;

impl Run {
    /// `caller` is the node that runs the workflow, unless it is the run's own.
    pub(super) fn survey_graph(&self, caller: Option<NodeId>, survey: &mut Survey<'_>) -> DueEvent {
        let children = self.children(caller);
        for node in children.waiting() {
            self.give_up(node)?;
        }
        let way_back = self.way_back(caller).filter(|_| !self.is_failing(caller));
        if let Some((target, by)) = way_back
            && !children.running().any(|node| node == target || self.follows(node, target))
        {
            return self.found(target, Event::Phase(PhaseEvent::Reopened(self.reopening(target, by))));
        }
        for node in children.running() {
            self.advance(node, survey)?;
        }
        if self.is_failing(caller) {
            // One at a time, so that each finds the ones before it over.
            let next = self.next_always(caller).filter(|_| children.running().len() == 0);
            return next.map_or(NOTHING_DUE, |node| self.consider(node, survey));
        }
        let is_stale = caller.is_none() && self.is_stale();
        let is_work_left = children.waiting().chain(children.running()).any(|node| !self.is_late(node));
        let is_ready = |&node: &NodeId| {
            way_back.is_none()
                && self.phase(node).needs.iter().all(|&need| self.is_done(children.members[need]))
                && !(is_work_left && self.is_late(node))
        };
        for node in children.waiting().filter(is_ready) {
            // A phase with a failure to answer takes the final checks along. It may be what broke them.
            if is_stale && self.nodes[node].feedback.is_empty() && !self.phase(node).publish {
                survey.when_idle(Next::job(Job::Recheck))?;
            } else {
                self.consider(node, survey)?;
            }
        }
        NOTHING_DUE
    }

    pub(super) fn is_late(&self, node: NodeId) -> bool {
        self.phase(node).is_late
    }

    pub(super) fn is_failing(&self, caller: Option<NodeId>) -> bool {
        self.children(caller).failed().len() > 0 || (caller.is_none() && self.broken.is_some())
    }

    /// Why the workflow has failed, if it has. That an `always` phase failed as well comes second.
    pub(super) fn failure_of(&self, caller: Option<NodeId>) -> Option<Ending> {
        let first = self.children(caller).failed().min_by_key(|&node| self.phase(node).always);
        if let Some(NodeState::Failed(ending)) = first.map(|node| &self.nodes[node].state) {
            return Some(ending.clone());
        }
        let failure = self.broken.as_ref().filter(|_| caller.is_none())?;
        if let Some(ending) = self.ending_for_refused_commit() {
            return Some(ending);
        }
        let detail = format!(
            "the working directory has changed since the final checks passed, and now {}",
            failure.summary
        );
        let node = failure.checks.first().and_then(|check| check.carried_from.clone());
        Some(Ending { node, ..Ending::new(Reason::FinalCheckFailed, detail) })
    }

    pub(super) fn next_always(&self, caller: Option<NodeId>) -> Option<NodeId> {
        self.children(caller).waiting().find(|&node| self.phase(node).always)
    }

    /// The phase that the workflow has to go back to, and the one whose failure sends it there.
    pub(super) fn way_back(&self, caller: Option<NodeId>) -> Option<(NodeId, Option<NodeId>)> {
        let children = self.children(caller);
        let trips = children.waiting().filter_map(|node| Some((self.nodes[node].go_back_to?, Some(node))));
        // It ran after a failure, and what had failed is being tried again.
        let is_outdated = |&node: &NodeId| {
            self.phase(node).always
                && (self.nodes[node].visiting || !matches!(self.nodes[node].state, NodeState::Waiting))
                && !self.earlier(node).all(|earlier| self.is_done(earlier))
        };
        trips.chain(children.members.iter().copied().filter(is_outdated).map(|node| (node, None))).next()
    }

    /// For a node that is waiting, and has nothing before it left to wait for.
    pub(super) fn consider(&self, node: NodeId, survey: &mut Survey<'_>) -> DueEvent {
        let (instance, phase) = (self.instance(node), self.phase(node));
        if let Some(when) =
            phase.when.as_ref().filter(|_| instance.item.is_none() && !self.nodes[node].visiting)
        {
            let written = when.template().as_written();
            match self
                .values(node, &self.start.goal)
                .and_then(|values| when.holds(&values, &instance.workflow.inputs))
            {
                Ok(true) => {}
                Ok(false) => {
                    return self.found(node, Event::Phase(PhaseEvent::Skipped { when: written.to_owned() }));
                }
                Err(error) => {
                    let detail = format!(
                        "the `when` condition of phase `{}` can't be evaluated: {error}",
                        instance.path
                    );
                    return survey.halt(self.ending(node, Reason::Harness, detail));
                }
            }
        }
        if phase.is_late && instance.item.is_none() && self.nodes[node].attempts == 0 && self.is_partial() {
            return self
                .found(node, Event::Phase(PhaseEvent::Skipped { when: "no item is left out".to_owned() }));
        }
        if phase.publish {
            return survey.when_idle(self.publish(node));
        }
        if let Some(next) = self.approval(node) {
            return survey.when_idle(next);
        }
        // A phase that has only checks does no work, and so may confirm a failure that is there already.
        let must_go_red = matches!(phase.work, crate::workflow::Work::Command(_))
            && instance.checks().iter().any(|check| check.as_run().is_some_and(|run| run.fails));
        if (instance.prompt().is_some() || must_go_red) && self.wants_baseline() {
            survey.waits_for_baseline = true;
            return survey.when_idle(Next::job(Job::Baseline));
        }
        if instance.prompt().is_some() {
            match self.over_budget(node) {
                Some(over) if over.is_the_items => {
                    return self.found(node, Event::Phase(PhaseEvent::Failed(over.ending)));
                }
                Some(over) => return survey.halt(over.ending),
                None => {}
            }
        }
        survey.requests.extend((!survey.waits_for_baseline).then_some(ResourceRequest::Start(node)));
        NOTHING_DUE
    }

    /// Finds the end that a waiting node's failures call for, if they call for one.
    pub(super) fn give_up(&self, node: NodeId) -> DueEvent {
        let ending = self.rejection(node).or_else(|| self.exhaustion(node));
        ending.map_or(NOTHING_DUE, |ending| self.found(node, Event::Phase(PhaseEvent::Failed(ending))))
    }

    fn exhaustion(&self, node: NodeId) -> Option<Ending> {
        let (Node { failures, go_back_to, .. }, phase) = (&self.nodes[node], self.phase(node));
        let last = failures.last()?;
        if let Some(ending) = last.ending.as_ref().filter(|_| go_back_to.is_none()) {
            return Some(ending.clone());
        }
        let repeats = failures.iter().filter(|failure| failure.is_same_as(last)).count();
        let (reason, what) = if phase.publish {
            (Reason::PublishFailed, "failed".to_owned())
        } else if last.blocked {
            (Reason::Blocked, "is blocked".to_owned())
        } else if repeats >= self.workflow.limits.stall_after as usize {
            (Reason::StalledSameBlocker, format!("failed the same way {}", text::count(repeats, "time")))
        } else if failures.len() >= phase.attempts as usize {
            (Reason::AttemptsExhausted, format!("failed {}", text::count(failures.len(), "attempt")))
        } else {
            return None;
        };
        Some(self.ending(node, reason, format!("phase `{}` {what}: {}", self.path(node), last.summary)))
    }
}
