//! What should happen next.

use super::{
    Attempt, Ending, Event, Handover, MAIN_WORKSPACE, Node, NodeState, Reason, Resume, Run, Scope, Stage,
    judge,
};
use crate::facts::{CheckResult, Timestamp};
use crate::text;
use crate::workflow::{Check, Phase, PhaseId};

#[derive(Debug)]
pub enum Next {
    /// Journal this, and ask again.
    Record(Scope, Event),
    /// Have these going, and ask again after any event, or at `wake`.
    Work {
        jobs: Vec<Job>,
        wake: Option<Timestamp>,
    },
    End(Ending),
}

/// Work for the runner. Each job ends by reporting an event that moves the state on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Job {
    Approval(PhaseId),
    Turn(PhaseId),
    Compact(PhaseId),
    Command(PhaseId),
    Checks(PhaseId),
    /// The final checks, only to learn their tests.
    Baseline,
    /// Commit the verified tree and its evidence to the run's branch.
    Publish,
    /// The final checks, on a tree that was changed outside any phase.
    Recheck,
    /// Close every session, and then look at the tree.
    Settle,
}

impl Job {
    pub fn phase(self) -> Option<PhaseId> {
        match self {
            Self::Approval(phase)
            | Self::Turn(phase)
            | Self::Compact(phase)
            | Self::Command(phase)
            | Self::Checks(phase) => Some(phase),
            Self::Baseline | Self::Publish | Self::Recheck | Self::Settle => None,
        }
    }
}

impl Next {
    pub(super) fn job(job: Job) -> Self {
        Self::Work { jobs: vec![job], wake: None }
    }
}

impl Run {
    pub fn next(&self, now: Timestamp) -> Next {
        let (mut jobs, mut wake, mut busy) = (Vec::new(), None, false);
        for (phase, attempt) in self.running() {
            match self.advance(phase, attempt, now) {
                Next::Work { jobs: more, wake: at } => {
                    jobs.extend(more);
                    (wake, busy) = (wake.or(at), true);
                }
                decision @ (Next::Record(..) | Next::End(_)) => return decision,
            }
        }
        if busy { Next::Work { jobs, wake } } else { self.between_attempts() }
    }

    fn advance(&self, phase: PhaseId, attempt: &Attempt, now: Timestamp) -> Next {
        let paid = |job| match (self.over_budget(phase), self.paused_until.filter(|&until| now < until)) {
            (Some(ending), _) => Next::End(ending),
            (None, Some(until)) => Next::Work { jobs: Vec::new(), wake: Some(until) },
            (None, None) => Next::job(job),
        };
        match &attempt.stage {
            Stage::Due if self.phase(phase).prompt().is_none() => Next::job(Job::Command(phase)),
            Stage::Due => paid(Job::Turn(phase)),
            Stage::Compacting => paid(Job::Compact(phase)),
            Stage::InTurn { .. } => Next::job(Job::Turn(phase)),
            Stage::InCommand => Next::job(Job::Command(phase)),
            Stage::Unsure => {
                let detail = format!(
                    "phase `{}` was cut off while it published, and may have done so",
                    self.phase(phase).name
                );
                Next::End(self.ending(phase, Reason::PublishFailed, detail))
            }
            Stage::Faulted(fault) => self.recover(phase, attempt, fault, now),
            Stage::Checking => Next::job(Job::Checks(phase)),
            Stage::Checked(results) => {
                let failure = judge::attempt(self.phase(phase), attempt, results, &self.tree);
                Next::Record(
                    self.scope(phase),
                    Event::AttemptEnded { verdict: attempt.claim.clone(), failure: failure.map(Box::new) },
                )
            }
        }
    }

    fn between_attempts(&self) -> Next {
        if let Some(ending) = (0..self.nodes.len()).find_map(|phase| self.given_up(phase)) {
            return Next::End(ending);
        }
        if let Some(failure) = &self.broken {
            let detail = format!(
                "the working directory has changed since the final checks held, and now {}",
                failure.summary
            );
            let node = failure.checks.first().and_then(|check| check.carried_from.clone());
            return Next::End(Ending { node, ..Ending::new(Reason::FinalCheckFailed, detail) });
        }
        let owed = (0..self.nodes.len()).filter(|&phase| self.nodes[phase].owes_trip);
        if let Some((failed, target)) =
            owed.filter_map(|phase| Some((phase, self.phase(phase).on_fail?))).next()
        {
            let (scope, event) = self.reopen(target, Some(failed));
            return Next::Record(scope, event);
        }
        let is_stale = self.stale_final_checks().next().is_some();
        let publishes = |phase: &PhaseId| self.phase(*phase).publish;
        // Publishing waits for all the work, whatever it needs.
        let is_late =
            |phase: &PhaseId| publishes(phase) || self.phase(*phase).ancestors.iter().any(publishes);
        match (0..self.nodes.len()).filter(|&phase| !self.has_passed(phase)).min_by_key(is_late) {
            Some(phase) if publishes(&phase) => self.publish(phase, is_stale),
            // A phase with a failure to answer takes the final checks along. It may be what broke them.
            Some(phase) if !is_stale || self.nodes[phase].feedback.is_some() => self.begin(phase),
            None if !self.settled => Next::job(Job::Settle),
            None if !is_stale => Next::End(Ending { reason: None, node: None, detail: String::new() }),
            Some(_) | None => Next::job(Job::Recheck),
        }
    }

    fn publish(&self, phase: PhaseId, is_stale: bool) -> Next {
        if !self.settled {
            Next::job(Job::Settle)
        } else if is_stale {
            Next::job(Job::Recheck)
        } else if !self.hidden.is_empty() {
            Next::End(self.ending(
                phase,
                Reason::NotVerified,
                format!("nothing was published, because {}", text::some_of(&self.hidden, 5)),
            ))
        } else if let Some(next) = self.approval(phase) {
            next
        } else if self.published.as_ref() != Some(&self.tree) {
            Next::job(Job::Publish)
        } else {
            self.begin(phase)
        }
    }

    fn begin(&self, phase: PhaseId) -> Next {
        if let Some(next) = self.approval(phase) {
            return next;
        }
        if self.phase(phase).prompt().is_some()
            && self.baseline.is_none()
            && !self.workflow.baseline_checks().is_empty()
        {
            return Next::job(Job::Baseline);
        }
        if let Some(ending) = self.over_budget(phase).filter(|_| self.phase(phase).prompt().is_some()) {
            return Next::End(ending);
        }
        let Node { visits, visiting, attempts, .. } = self.nodes[phase];
        let (visit, attempt) = (Some(visits + u32::from(!visiting)), Some(attempts + 1));
        let scope = Scope { visit, attempt, workspace: Some(MAIN_WORKSPACE.to_owned()), ..self.scope(phase) };
        Next::Record(
            scope,
            Event::AttemptStarted { tree: self.unguarded.as_ref().unwrap_or(&self.tree).clone() },
        )
    }

    /// The ending that the phase's failures call for, if they call for one.
    fn given_up(&self, phase: PhaseId) -> Option<Ending> {
        let Node { state: NodeState::Waiting, failures, .. } = &self.nodes[phase] else { return None };
        let (last, Phase { name, attempts, .. }) = (failures.last()?, self.phase(phase));
        let repeats = failures.iter().filter(|failure| failure.is_same_as(last)).count();
        let (reason, what) = if self.phase(phase).publish {
            (Reason::PublishFailed, "failed".to_owned())
        } else if last.blocked {
            (Reason::Blocked, "is blocked".to_owned())
        } else if repeats >= self.workflow.limits.stall_after as usize {
            (Reason::StalledSameBlocker, format!("failed the same way {}", text::count(repeats, "time")))
        } else if failures.len() >= *attempts as usize {
            (Reason::AttemptsExhausted, format!("failed {}", text::count(failures.len(), "attempt")))
        } else {
            return None;
        };
        Some(self.ending(phase, reason, format!("phase `{name}` {what}: {}", last.summary)))
    }

    /// The ending that is due if the phase may not spend any more.
    pub fn over_budget(&self, phase: PhaseId) -> Option<Ending> {
        let (Node { spent, budget, .. }, name) = (&self.nodes[phase], &self.phase(phase).name);
        let detail = match (self.budget, *budget) {
            (Some(cap), _) if self.spent >= cap => format!("the run has spent {} of its {cap}", self.spent),
            (_, Some(cap)) if *spent >= cap => format!("phase `{name}` has spent {spent} of its {cap}"),
            _ => return None,
        };
        Some(self.ending(phase, Reason::CostLimit, detail))
    }

    pub(super) fn ending(&self, phase: PhaseId, reason: Reason, detail: String) -> Ending {
        Ending { node: Some(self.path(phase)), ..Ending::new(reason, detail) }
    }

    /// The final checks of passed phases that have not held on the tree as it is now.
    pub(super) fn stale_final_checks(&self) -> impl Iterator<Item = (&Phase, &Check)> {
        let stale = self
            .passed()
            .filter(|(_, held_on)| *held_on != Some(&self.tree))
            .map(|(phase, _)| self.phase(phase));
        stale.flat_map(|phase| phase.final_checks().map(move |check| (phase, check)))
    }

    fn reopen(&self, target: PhaseId, by: Option<PhaseId>) -> (Scope, Event) {
        let follows = |&phase: &PhaseId| {
            let Node { attempts, owes_trip, .. } = self.nodes[phase];
            (attempts > 0 || owes_trip) && self.phase(phase).ancestors.contains(&target)
        };
        let also = (0..self.nodes.len()).filter(follows).map(|phase| self.path(phase)).collect();
        (
            Scope { node: Some(self.path(target)), ..Scope::default() },
            Event::PhaseReopened { by: by.map(|phase| self.path(phase)), also },
        )
    }

    /// The events that pick a stopped run up again. With `from`, that phase and all after it run again.
    pub fn resume(&self, resume: Resume, from: Option<PhaseId>) -> Vec<(Scope, Event)> {
        let stays = |&phase: &PhaseId| {
            from.is_none_or(|from| phase != from && !self.phase(phase).ancestors.contains(&from))
        };
        let skipped = self.passed().map(|(phase, _)| phase).filter(stays);
        let mut events = Vec::from_iter(from.map(|phase| self.reopen(phase, None)));
        events.push((Scope::default(), Event::RunResumed(resume)));
        events.extend(skipped.map(|phase| (self.scope(phase), Event::PhaseSkipped)));
        events
    }

    /// The event for a person's word that a `publish` command which was cut off did its work.
    pub fn confirm_publishing(&self) -> Option<(Scope, Event)> {
        let (phase, _) = self.running().find(|(phase, attempt)| {
            self.phase(*phase).publish && matches!(attempt.stage, Stage::InCommand | Stage::Unsure)
        })?;
        let summary = "it was cut off, and a person has said that it did its work".to_owned();
        Some((
            self.scope(phase),
            Event::CommandEnded(Box::new(CheckResult {
                name: "command".to_owned(),
                passed: true,
                summary,
                ..CheckResult::default()
            })),
        ))
    }

    /// The event that closes the journal.
    pub fn end(&self, ending: Ending, handover: Handover) -> Event {
        let verified = ending.reason.is_none() && self.workflow.can_verify() && self.hidden.is_empty();
        Event::RunEnded { ending, verified, handover }
    }
}
