//! What to do about a fault of the API or of the agent's process. None of it uses an attempt.

use std::time::Duration;

use super::decide::{DueEvent, Survey};
use super::{Attempt, AttemptEvent, Event, NodeId, Reason, Run, RunEvent, SessionEvent, Wait};
use crate::facts::{Fault, FaultKind};
use crate::text;

/// A session that takes its process down this often without any progress is given up.
const DEATHS_THAT_LOSE_A_SESSION: u32 = 3;

impl Run {
    pub(super) fn recover(
        &self,
        node: NodeId,
        attempt: &Attempt,
        fault: &Fault,
        survey: &mut Survey<'_>,
    ) -> DueEvent {
        let (Fault { kind, detail }, now) = (fault, survey.now);
        let limits = &self.workflow.limits;
        let (since, faults) = self.outage.as_ref().map_or((now, 1), |outage| (outage.since, outage.faults));
        let last_chance = since + limits.max_wait;
        let session = self.conversation(node).filter(|session| session.id.is_some());

        let record = |event| self.found(node, event);
        let lose = || record(Event::Session(SessionEvent::Lost { why: detail.clone() }));
        let mut end = |reason, detail: &str| match self.ending(node, reason, detail.to_owned()) {
            // These are the faults of one conversation, and no reason for other items to stop.
            ending
                if matches!(reason, Reason::ContextFull | Reason::RequestRefused)
                    && self.instance(node).is_in_item() =>
            {
                record(Event::Attempt(AttemptEvent::Abandoned(ending)))
            }
            ending => survey.halt(ending),
        };
        match *kind {
            FaultKind::Authentication => end(Reason::Authentication, detail),
            FaultKind::CloudCredentials => end(Reason::CloudCredentials, detail),
            FaultKind::AccountBlocked => end(Reason::AccountBlocked, detail),
            FaultKind::NoCredit => end(Reason::NoCredit, detail),
            FaultKind::SpendLimit => end(Reason::SpendLimit, detail),
            FaultKind::Overage => end(Reason::UsageLimit, detail),
            FaultKind::Unmetered => end(Reason::CostUnknown, detail),
            FaultKind::UnknownModel => end(Reason::UnknownModel, detail),
            FaultKind::SessionGone if session.is_some() || self.fork(node).is_some() => lose(),
            FaultKind::ContextFull if attempt.recovery_steps == 0 => {
                record(Event::Session(SessionEvent::CompactionNeeded))
            }
            FaultKind::ContextFull | FaultKind::Refused if attempt.recovery_steps < 2 => lose(),
            FaultKind::ContextFull => {
                end(Reason::ContextFull, &format!("this also happened in a new session: {detail}"))
            }
            FaultKind::Refused => {
                end(Reason::RequestRefused, &format!("this also happened in a new session: {detail}"))
            }
            FaultKind::Died
                if session.is_some_and(|session| session.deaths >= DEATHS_THAT_LOSE_A_SESSION) =>
            {
                lose()
            }
            FaultKind::UsageLimit { resets_at } if resets_at.max(now) > last_chance => {
                let at = crate::text::time_of_day(resets_at);
                let cause = format!(
                    "the usage limit resets at {at}, and `limits.max_wait` does not allow waiting that long"
                );
                let overage = self.overage_fault(now).map(|fault| format!("; {}", fault.detail));
                end(Reason::UsageLimit, &(cause + &overage.unwrap_or_default()))
            }
            // The two clocks may disagree, so a reset that seems past is still waited for a little.
            FaultKind::UsageLimit { resets_at } => record(Event::Run(RunEvent::Waiting {
                until: resets_at.max(now + self.backoff(faults)),
                why: Wait::UsageLimit,
            })),
            FaultKind::Unavailable | FaultKind::Silent | FaultKind::Died | FaultKind::SessionGone
                if now >= last_chance =>
            {
                let (faults, waited) = (text::count(faults, "fault"), text::duration(limits.max_wait));
                end(
                    Reason::AgentUnavailable,
                    &format!("the agent has had {faults} in a row over {waited}; the last was: {detail}"),
                )
            }
            FaultKind::Unavailable | FaultKind::Silent | FaultKind::Died | FaultKind::SessionGone => {
                let (pause, why) = if faults >= limits.breaker_after {
                    (limits.probe_after, Wait::BreakerOpen)
                } else {
                    (self.backoff(faults), Wait::Backoff)
                };
                record(Event::Run(RunEvent::Waiting { until: last_chance.min(now + pause), why }))
            }
        }
    }

    /// Doubles with each fault. The jitter, a quarter either way, is a hash, so that runs spread out.
    fn backoff(&self, faults: u32) -> Duration {
        let limits = &self.workflow.limits;
        let plain = limits.backoff.saturating_mul(2u32.saturating_pow(faults.saturating_sub(1)));
        let noise =
            blake3::hash(format!("{} {} {faults}", self.start.run_id, self.tree).as_bytes()).as_bytes()[0];
        plain.min(limits.probe_after.max(limits.backoff)).mul_f64(0.75 + f64::from(noise) / 510.0)
    }
}
