//! What should happen next.
//!
//! The whole tree is surveyed first, for what each node wants. Then one request is granted, if one fits.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use super::requests::ResourceRequest;
use super::{Ending, Event, NodeId, PhaseEvent, Reason, Run, Scope};
use crate::facts::Timestamp;
use crate::text;

#[derive(Debug)]
pub enum Next {
    /// Journal this, and ask again.
    Record(Scope, Event),
    /// Begin these, and ask again.
    Begin(Vec<Job>),
    /// Ask again after any event, or at this time.
    Wait(Option<Timestamp>),
    End(Ending),
}

/// Work for the runner. Each job ends by reporting an event that moves the state on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Job {
    Approval(NodeId),
    /// Make the node's worktree, or find it again.
    MakeWorktree(NodeId),
    List(NodeId),
    Turn(NodeId),
    Compact(NodeId),
    Command(NodeId),
    Checks(NodeId),
    Merge(NodeId),
    /// The final checks, only to learn their tests.
    Baseline,
    /// Commit the tree and its evidence to the run's branch.
    Publish,
    /// Push that branch, and open its pull request or bring that up to date.
    PullRequest,
    /// The final checks, on a tree that was changed outside any phase.
    Recheck,
    /// Wait for a person to accept the proof's review points.
    Review,
    /// Close every session, and then look at the tree.
    CloseSessions,
}

impl Job {
    pub fn node(self) -> Option<NodeId> {
        match self {
            Self::Approval(node)
            | Self::MakeWorktree(node)
            | Self::List(node)
            | Self::Turn(node)
            | Self::Compact(node)
            | Self::Command(node)
            | Self::Checks(node)
            | Self::Merge(node) => Some(node),
            Self::Baseline
            | Self::Publish
            | Self::PullRequest
            | Self::Recheck
            | Self::Review
            | Self::CloseSessions => None,
        }
    }

    /// Whether nothing else may go on beside it.
    fn is_exclusive(self) -> bool {
        self.node().is_none() || matches!(self, Self::Approval(_))
    }
}

/// A survey stops at the first event that it finds due.
pub(super) type DueEvent = ControlFlow<Box<(Scope, Event)>>;
pub(super) const NOTHING_DUE: DueEvent = ControlFlow::Continue(());

/// What a survey has found.
pub(super) struct Survey<'a> {
    pub now: Timestamp,
    pub running_jobs: &'a BTreeSet<Job>,
    /// Jobs of attempts that have all they need.
    pub jobs: Vec<Job>,
    pub wake: Option<Timestamp>,
    pub requests: Vec<ResourceRequest>,
    /// The baseline is due, and what comes later in the workflow must not get ahead of it.
    pub waits_for_baseline: bool,
    /// What to do once nothing else is going on.
    pub when_idle_next: Option<Next>,
    /// Why the run has to end. What is under way may finish, and nothing else starts.
    pub halt: Option<Ending>,
}

impl Survey<'_> {
    pub fn when_idle(&mut self, when_idle_next: Next) -> DueEvent {
        self.when_idle_next.get_or_insert(when_idle_next);
        NOTHING_DUE
    }

    pub fn halt(&mut self, ending: Ending) -> DueEvent {
        self.halt.get_or_insert(ending);
        NOTHING_DUE
    }
}

impl Next {
    pub(super) fn job(job: Job) -> Self {
        Self::Begin(vec![job])
    }
}

impl Run {
    /// `running_jobs` are the jobs that have been begun and have not ended.
    pub fn next(&self, now: Timestamp, running_jobs: &BTreeSet<Job>) -> Next {
        if running_jobs.iter().any(|job| job.is_exclusive()) {
            return Next::Wait(None);
        } else if self.is_baseline_outdated {
            // It comes straight after a resume, so nothing else is going on.
            return Next::job(Job::Baseline);
        } else if let Some(next) = self
            .send_back_refused_commit()
            .or_else(|| self.send_back_for_follow_up())
            .or_else(|| self.review_event())
        {
            return next;
        }
        let (jobs, requests) = (Vec::new(), Vec::new());
        let mut survey = Survey {
            now,
            running_jobs,
            jobs,
            wake: None,
            requests,
            waits_for_baseline: false,
            when_idle_next: None,
            halt: None,
        };
        if let ControlFlow::Break(found) = self.survey_graph(None, &mut survey) {
            return Next::Record(found.0, found.1);
        }
        // An attempt holds its slot already. But after a resume, worktrees have to be found again by nodes that hold none.
        let room = self.workflow.limits.concurrency.saturating_sub(running_jobs.len());
        survey.jobs.truncate(room);
        if !survey.jobs.is_empty() {
            return Next::Begin(survey.jobs);
        }
        match survey.halt {
            Some(_) if !running_jobs.is_empty() => Next::Wait(None),
            Some(ending) => Next::End(ending),
            None => match self.grant(survey.requests, running_jobs).filter(|_| room > 0) {
                Some(next) => next,
                None if !running_jobs.is_empty() || survey.wake.is_some() => Next::Wait(survey.wake),
                None => survey.when_idle_next.unwrap_or_else(|| self.conclude()),
            },
        }
    }

    pub(super) fn found(&self, node: NodeId, event: Event) -> DueEvent {
        ControlFlow::Break(Box::new((self.scope(node), event)))
    }

    /// For a run in which no node wants anything.
    fn conclude(&self) -> Next {
        if let Some(ending) = self.failure_of(None) {
            Next::End(ending)
        } else if !self.top.is_over() {
            Next::End(Ending::new(Reason::Harness, "no phase can go on"))
        } else if let Some(job) = self.final_verification_job() {
            Next::job(job)
        } else {
            self.review().or_else(|| self.hand_over()).unwrap_or(Next::End(Ending::passed()))
        }
    }

    /// What it takes to know that the final checks pass on the tree as it is.
    fn final_verification_job(&self) -> Option<Job> {
        if self.settled { self.is_stale().then_some(Job::Recheck) } else { Some(Job::CloseSessions) }
    }

    /// The next step of a `publish` phase, in a run with nothing else going on.
    pub(super) fn publish(&self, node: NodeId) -> Next {
        let reasons_unverified = self.reasons_unverified();
        if let Some(job) = self.final_verification_job() {
            Next::job(job)
        } else if self.proof().is_some_and(|proof| proof.reason_for_no_change().is_some()) {
            Next::Record(
                self.scope(node),
                Event::Phase(PhaseEvent::Skipped { when: "something has changed".to_owned() }),
            )
        } else if !reasons_unverified.is_empty() {
            let detail = format!("nothing was published, because {}", text::some_of(&reasons_unverified, 5));
            Next::End(self.ending(node, Reason::NotVerified, detail))
        } else if let Some(next) = self.review().or_else(|| self.approval(node)) {
            next
        } else if !self.is_published() {
            Next::job(Job::Publish)
        } else {
            self.start_attempt(node)
        }
    }
}
