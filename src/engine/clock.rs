//! The run's time limit. It starts again with each resume, and leaves out waits for approvals and usage limits.
//!
//! The engine says how much time the run has. The runner measures it, on a clock that can't jump.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{
    ApprovalEvent, Ending, Event, Job, NoticeEvent, PersonEvent, Reason, Record, Run, RunEvent, TurnEvent,
    Wait,
};
use crate::facts::Timestamp;
use crate::text;

#[derive(Debug, Default)]
pub(super) struct Clock {
    /// How long it has stood still.
    paused: Duration,
    /// Turns that run side by side all wait for the same reset, which counts once.
    usage_resets_at: Timestamp,
    /// A person is asked only while nothing else goes on, so from the run's last step.
    last_step: Timestamp,
}

impl Clock {
    #[deny(clippy::wildcard_enum_match_arm)]
    pub(super) fn apply(&mut self, Record { at, event, .. }: &Record) {
        match *event {
            Event::Person(PersonEvent::MessageSent { .. })
            | Event::Person(PersonEvent::Labelled { .. })
            | Event::Person(PersonEvent::Attached { .. })
            | Event::Notice(NoticeEvent::Warned { .. }) => {
                return;
            }
            Event::Run(RunEvent::Resumed(_)) => *self = Self::default(),
            Event::Approval(ApprovalEvent::Approved { .. })
            | Event::Approval(ApprovalEvent::Rejected { .. })
            | Event::Approval(ApprovalEvent::Lapsed)
            | Event::Approval(ApprovalEvent::Deferred) => self.pause(self.last_step, *at),
            Event::Run(RunEvent::Waiting { until, why: Wait::UsageLimit }) => {
                self.pause(self.usage_resets_at.max(*at), until);
                self.usage_resets_at = self.usage_resets_at.max(until);
            }
            Event::Run(
                RunEvent::Started(_)
                | RunEvent::Reloaded(_)
                | RunEvent::Ended { .. }
                | RunEvent::Settled { .. }
                | RunEvent::BaselineEnded { .. }
                | RunEvent::Waiting { .. }
                | RunEvent::Assigned { .. },
            )
            | Event::Person(PersonEvent::MessagesDelivered { .. })
            | Event::Approval(ApprovalEvent::Asked(_))
            | Event::Commit(_)
            | Event::Phase(_)
            | Event::Worktree(_)
            | Event::Attempt(_)
            | Event::Session(_)
            | Event::Turn(_)
            | Event::Agent(_)
            | Event::Spend(_)
            | Event::Tool(_)
            | Event::Command(_)
            | Event::Check(_) => {}
        }
        self.last_step = *at;
    }

    fn pause(&mut self, from: Timestamp, until: Timestamp) {
        self.paused += (until - from).to_std().unwrap_or_default();
    }
}

/// Until when no turn starts, once `record` has happened. The engine and the report both go by this.
#[deny(clippy::wildcard_enum_match_arm)]
pub fn pause_after(before: Option<Timestamp>, record: &Record) -> Option<Timestamp> {
    match &record.event {
        Event::Run(RunEvent::Waiting { until, .. }) => before.max(Some(*until)),
        // A turn that was begun before the pause may still start within it.
        Event::Turn(TurnEvent::Started { .. }) => before.filter(|&until| record.at < until),
        Event::Run(RunEvent::Resumed(_)) | Event::Run(RunEvent::Ended { .. }) => None,
        Event::Run(
            RunEvent::Started(_)
            | RunEvent::Reloaded(_)
            | RunEvent::Settled { .. }
            | RunEvent::BaselineEnded { .. }
            | RunEvent::Assigned { .. },
        )
        | Event::Turn(
            TurnEvent::Ended(_) | TurnEvent::Paused | TurnEvent::Reminded { .. } | TurnEvent::Faulted { .. },
        )
        | Event::Commit(_)
        | Event::Person(_)
        | Event::Phase(_)
        | Event::Worktree(_)
        | Event::Approval(_)
        | Event::Attempt(_)
        | Event::Session(_)
        | Event::Agent(_)
        | Event::Spend(_)
        | Event::Tool(_)
        | Event::Command(_)
        | Event::Check(_)
        | Event::Notice(_) => before,
    }
}

impl Run {
    /// No turn starts before this.
    pub fn paused_until(&self) -> Option<Timestamp> {
        self.paused_until
    }

    /// How long it may go on, counted from its last start or resume. There is no limit while a person is being asked.
    pub fn time_allowed(&self, running_jobs: &BTreeSet<Job>) -> Option<Duration> {
        let is_asking = running_jobs.iter().any(|job| matches!(job, Job::Approval(_) | Job::Review));
        (!is_asking).then(|| self.workflow.limits.timeout + self.clock.paused)
    }

    pub fn out_of_time(&self) -> Ending {
        Ending::new(
            Reason::TimeLimit,
            format!("the run has reached its time limit of {}", text::duration(self.workflow.limits.timeout)),
        )
    }

    /// In the past, unless it waits for a usage limit.
    #[cfg(feature = "temporal")]
    pub fn usage_resets_at(&self) -> Timestamp {
        self.clock.usage_resets_at
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::{PhaseEvent, Resume, Scope};
    use crate::facts::Tree;

    fn paused(events: &[(i64, Event)]) -> u64 {
        let mut clock = Clock::default();
        for (second, event) in events.iter().cloned() {
            clock.apply(&Record { seq: 0, at: at(second), scope: Scope::default(), event });
        }
        clock.paused.as_secs()
    }

    fn at(second: i64) -> Timestamp {
        Timestamp::from_timestamp(second, 0).unwrap()
    }

    #[test]
    fn a_pause_lasts_until_the_latest_wait_is_over() {
        let wait = |until| Event::Run(RunEvent::Waiting { until: at(until), why: Wait::Backoff });
        let turn = || Event::Turn(TurnEvent::Started { prompt_id: String::new(), prompt: String::new() });
        let mut pause = None;
        for (second, event, expected) in
            [(10, wait(70), Some(70)), (11, wait(20), Some(70)), (12, turn(), Some(70)), (70, turn(), None)]
        {
            pause = pause_after(pause, &Record { seq: 0, at: at(second), scope: Scope::default(), event });
            assert_eq!(pause, expected.map(at));
        }
    }

    #[test]
    fn only_approvals_and_usage_limits_since_the_last_resume_are_left_out() {
        let wait = |until, why| Event::Run(RunEvent::Waiting { until: at(until), why });
        let (limit, message) =
            (Wait::UsageLimit, Event::Person(PersonEvent::MessageSent { id: "m".into(), text: "hi".into() }));
        assert_eq!(paused(&[(10, wait(70, Wait::Backoff))]), 0);
        assert_eq!(paused(&[(10, wait(70, limit)), (20, wait(70, limit)), (30, wait(80, limit))]), 70);
        assert_eq!(
            paused(&[
                (10, Event::Phase(PhaseEvent::AlreadyPassed)),
                (20, message),
                (50, Event::Approval(ApprovalEvent::Lapsed))
            ]),
            40
        );
        let tree = Tree(String::new());
        let resume = Resume {
            granted: true,
            budget_usd: None,
            note: None,
            pilot: None,
            give_up: Vec::new(),
            tree,
            has_branch: false,
            outside: None,
        };
        assert_eq!(
            paused(&[
                (10, wait(70, limit)),
                (20, Event::Run(RunEvent::Resumed(resume))),
                (30, wait(70, limit))
            ]),
            40
        );
    }
}
