//! A subscription that has reached its limit, and goes on at a price. By default the run waits for the reset instead.

use super::{Event, Run, RunEvent, SpendEvent};
use crate::facts::{Fault, FaultKind, Timestamp};
use crate::workflow::Overage;

#[derive(Debug)]
pub(super) struct PaidUse {
    resets_at: Option<Timestamp>,
    /// Whether the run has waited for it. A reset that seems past is waited for once all the same, since clocks differ.
    is_waited_for: bool,
}

impl Run {
    #[deny(clippy::wildcard_enum_match_arm)]
    pub(super) fn apply_to_overage(&mut self, event: &Event) {
        match event {
            Event::Spend(SpendEvent::OverageBegan { resets_at }) => {
                self.paid_use = Some(PaidUse { resets_at: *resets_at, is_waited_for: false })
            }
            Event::Run(RunEvent::Waiting { .. }) => {
                self.paid_use.iter_mut().for_each(|paid_use| paid_use.is_waited_for = true)
            }
            // The user may have changed the account.
            Event::Run(RunEvent::Resumed(_)) => self.paid_use = None,
            Event::Run(
                RunEvent::Started(_)
                | RunEvent::Reloaded(_)
                | RunEvent::Ended { .. }
                | RunEvent::Settled { .. }
                | RunEvent::BaselineEnded { .. }
                | RunEvent::Assigned { .. },
            )
            | Event::Spend(
                SpendEvent::Spent { .. } | SpendEvent::ModelChanged { .. } | SpendEvent::TotalSpent { .. },
            )
            | Event::Commit(_)
            | Event::Person(_)
            | Event::Phase(_)
            | Event::Worktree(_)
            | Event::Approval(_)
            | Event::Attempt(_)
            | Event::Session(_)
            | Event::Turn(_)
            | Event::Agent(_)
            | Event::Tool(_)
            | Event::Command(_)
            | Event::Check(_)
            | Event::Notice(_) => {}
        }
    }

    /// The fault that stands in for the next request, if that would be paid for as overage.
    pub fn overage_fault(&self, now: Timestamp) -> Option<Fault> {
        let PaidUse { resets_at, is_waited_for } =
            self.paid_use.as_ref().filter(|_| self.workflow.limits.overage == Overage::Wait)?;
        let detail = "the subscription has reached its limit, and further use would be paid for; to allow that, set \
                      `limits.overage = \"allow\"`";
        match *resets_at {
            Some(resets_at) if *is_waited_for && resets_at <= now => None,
            Some(resets_at) => Some(Fault::new(FaultKind::UsageLimit { resets_at }, detail)),
            None => Some(Fault::new(FaultKind::Overage, detail)),
        }
    }
}
