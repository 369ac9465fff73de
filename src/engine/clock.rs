//! The run's time limit. It starts again with each resume, and leaves out waits for approvals and usage limits.
//!
//! The engine says how much time the run has. The runner measures it, on a clock that can't jump.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Ending, Event, Job, Reason, Record, Run, Wait};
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
    pub(super) fn apply(&mut self, Record { at, event, .. }: &Record) {
        match *event {
            Event::Sent { .. } | Event::Labelled { .. } | Event::Attached { .. } | Event::Warned { .. } => {
                return;
            }
            Event::RunResumed(_) => *self = Self::default(),
            Event::Approved { .. }
            | Event::Rejected { .. }
            | Event::ApprovalLapsed
            | Event::ApprovalDeferred => self.pause(self.last_step, *at),
            Event::Waiting { until, why: Wait::UsageLimit } => {
                self.pause(self.usage_resets_at.max(*at), until);
                self.usage_resets_at = self.usage_resets_at.max(until);
            }
            _ => {}
        }
        self.last_step = *at;
    }

    fn pause(&mut self, from: Timestamp, until: Timestamp) {
        self.paused += (until - from).to_std().unwrap_or_default();
    }
}

impl Run {
    /// How long it may go on, counted from its last start or resume. There is no limit while a person is being asked.
    pub fn time_allowed(&self, running_jobs: &BTreeSet<Job>) -> Option<Duration> {
        let is_asking = running_jobs.iter().any(|job| matches!(job, Job::Approval(_)));
        (!is_asking).then(|| self.workflow.limits.timeout + self.clock.paused)
    }

    pub fn out_of_time(&self) -> Ending {
        Ending::new(
            Reason::TimeLimit,
            format!("the run has had its {}", text::duration(self.workflow.limits.timeout)),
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
    use crate::engine::{Resume, Scope};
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
    fn only_approvals_and_usage_limits_since_the_last_resume_are_left_out() {
        let wait = |until, why| Event::Waiting { until: at(until), why };
        let (limit, message) = (Wait::UsageLimit, Event::Sent { id: "m".into(), text: "hi".into() });
        assert_eq!(paused(&[(10, wait(70, Wait::Backoff))]), 0);
        assert_eq!(paused(&[(10, wait(70, limit)), (20, wait(70, limit)), (30, wait(80, limit))]), 70);
        assert_eq!(paused(&[(10, Event::PhaseSkipped), (20, message), (50, Event::ApprovalLapsed)]), 40);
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
            paused(&[(10, wait(70, limit)), (20, Event::RunResumed(resume)), (30, wait(70, limit))]),
            40
        );
    }
}
