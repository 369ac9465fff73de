//! When a worker of a cluster takes a run, saves it, and lets it go.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{
    AttemptEvent, CommandEvent, Ending, Event, Job, NodeId, Reason, Run, RunEvent, Status, ToolEvent,
    TurnEvent,
};
use crate::facts::Timestamp;

/// A shorter wait is not worth giving a worker's slot up for.
const SHORTEST_WAIT_WITHOUT_WORKER: Duration = Duration::from_secs(5);

/// A run that takes down each worker that has it, or meets a usage limit each time, has to end too.
const MOST_TAKEOVERS_WITHOUT_PROGRESS: u32 = 10;

/// When a run that no worker has should get one.
#[derive(Debug, PartialEq)]
pub enum WorkerNeed {
    Now,
    After(Duration),
    OnceDecided,
    /// The run has ended.
    Never,
}

impl WorkerNeed {
    /// `wait` is what is left of the run's pause. `is_decided` says whether a person has answered its request.
    pub fn of(status: Status, reason: Option<Reason>, wait: Option<Duration>, is_decided: bool) -> Self {
        let awaits_approval = reason.is_some_and(Reason::waits_for_person);
        if status == Status::Running || (awaits_approval && is_decided) {
            wait.map_or(Self::Now, Self::After)
        } else if awaits_approval {
            Self::OnceDecided
        } else {
            Self::Never
        }
    }
}

impl Run {
    /// The event by which `worker` takes the run, or else how the run ends.
    pub fn assign(&self, worker: &str) -> Result<Event, Ending> {
        if self.takeovers_without_progress < MOST_TAKEOVERS_WITHOUT_PROGRESS {
            return Ok(Event::Run(RunEvent::Assigned { worker: Some(worker.to_owned()) }));
        }
        let detail = format!(
            "workers have taken the run {} times in a row without finishing an attempt",
            self.takeovers_without_progress
        );
        Err(Ending::new(Reason::Harness, detail))
    }

    /// A worker's slot is not held through a usage limit. A worker that is draining lets only a `publish` command finish.
    pub fn should_leave_worker(
        &self,
        running_jobs: &BTreeSet<Job>,
        now: Timestamp,
        is_draining: bool,
    ) -> bool {
        let waits_long =
            running_jobs.is_empty() && self.usage_resets_at() > now + SHORTEST_WAIT_WITHOUT_WORKER;
        let publishes =
            running_jobs.iter().any(|job| matches!(job, &Job::Command(node) if self.phase(node).publish));
        waits_long || (is_draining && !publishes)
    }

    /// Whether the run may not go on until `event` is safe on another machine.
    pub fn needs_checkpoint_after(&self, event: &Event, node: Option<NodeId>) -> bool {
        match event {
            Event::Command(CommandEvent::Started) => node.is_some_and(|node| self.phase(node).publish),
            Event::Command(CommandEvent::Ended(_)) => true,
            Event::Run(event) => matches!(event, RunEvent::Assigned { .. } | RunEvent::Ended { .. }),
            Event::Attempt(event) => matches!(event, AttemptEvent::Ended { .. }),
            Event::Turn(event) => matches!(event, TurnEvent::Ended(_)),
            Event::Tool(event) => matches!(event, ToolEvent::PermissionAsked { .. }),
            Event::Commit(_)
            | Event::Person(_)
            | Event::Phase(_)
            | Event::Worktree(_)
            | Event::Approval(_)
            | Event::Session(_)
            | Event::Agent(_)
            | Event::Spend(_)
            | Event::Check(_)
            | Event::Notice(_) => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_needs_a_worker_while_it_runs_and_once_a_person_has_decided() {
        let (wait, approval) = (Duration::from_secs(9), Some(Reason::Approval));
        assert_eq!(WorkerNeed::of(Status::Running, None, None, false), WorkerNeed::Now);
        assert_eq!(WorkerNeed::of(Status::Running, None, Some(wait), false), WorkerNeed::After(wait));
        assert_eq!(WorkerNeed::of(Status::Waiting, approval, None, false), WorkerNeed::OnceDecided);
        assert_eq!(WorkerNeed::of(Status::Waiting, approval, None, true), WorkerNeed::Now);
        assert_eq!(WorkerNeed::of(Status::Waiting, Some(Reason::UsageLimit), None, true), WorkerNeed::Never);
    }
}
