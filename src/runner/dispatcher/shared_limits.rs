//! What the runs of one backlog share: a total budget, and the wait for a usage limit or an outage to end.

use std::cell::Cell;
use std::rc::Rc;

use crate::engine::{Event, Record, Run, RunEvent, SpendEvent, TurnEvent, Wait};
use crate::facts::{FaultKind, Timestamp, Usd};

#[derive(Default)]
pub struct SharedLimits {
    budget: Option<Usd>,
    spent: Cell<Usd>,
    pause: Cell<Option<(Timestamp, Wait)>>,
}

impl SharedLimits {
    pub fn new(budget: Option<Usd>, spent: Usd) -> Self {
        Self { budget, spent: spent.into(), pause: None.into() }
    }

    pub fn spent(&self) -> Usd {
        self.spent.get()
    }

    /// The budget, if nothing is left of it.
    pub fn spent_budget(&self) -> Option<Usd> {
        self.budget.filter(|&budget| self.spent() >= budget)
    }
}

/// One run's part in them.
pub struct Share {
    limits: Rc<SharedLimits>,
    /// Whether its last fault was the account's or the API's, and not that of its own process.
    has_common_fault: bool,
}

impl Share {
    pub fn of(limits: Rc<SharedLimits>) -> Self {
        Self { limits, has_common_fault: false }
    }

    pub fn note(&mut self, Record { event, scope, .. }: &Record) {
        if let Event::Spend(SpendEvent::Spent { usage, .. }) = event {
            let mut spent = self.limits.spent();
            spent += usage.total().counted_usd;
            self.limits.spent.set(spent);
        } else if let Event::Turn(TurnEvent::Faulted { fault, .. }) = event {
            self.has_common_fault =
                matches!(fault.kind, FaultKind::UsageLimit { .. } | FaultKind::Unavailable);
        } else if let Event::Run(RunEvent::Waiting { until, why }) = event
            && self.has_common_fault
            && scope.node.is_some()
            && self.limits.pause.get().is_none_or(|(earlier, _)| earlier < *until)
        {
            self.limits.pause.set(Some((*until, *why)));
        }
    }

    /// What `run` has yet to hear of the others.
    pub fn news_for(&self, run: &Run, now: Timestamp) -> Vec<Event> {
        let spent = self.limits.spent_budget().filter(|_| !run.knows_total_is_spent());
        let pause =
            self.limits.pause.get().filter(|&(until, _)| now < until && run.paused_until() < Some(until));
        let spent = spent.map(|budget| Event::Spend(SpendEvent::TotalSpent { budget }));
        spent
            .into_iter()
            .chain(pause.map(|(until, why)| Event::Run(RunEvent::Waiting { until, why })))
            .collect()
    }
}
