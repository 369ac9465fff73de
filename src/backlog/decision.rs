//! What a goal needs, going by the state of its run alone.

use crate::engine::{Reason, Status};
use crate::facts::{PullRequest, Usd};

pub struct RunState<'a> {
    pub status: Status,
    pub reason: Option<Reason>,
    pub budget: Option<Usd>,
    /// A person has approved or rejected what it waits for.
    pub has_decision: bool,
    pub pull_request: Option<&'a PullRequest>,
}

#[derive(Debug, PartialEq)]
pub enum Action {
    Start,
    /// `budget` is a higher cap than it had.
    Resume {
        budget: Option<Usd>,
    },
    /// Look at its pull request.
    Follow,
    Nothing,
}

impl RunState<'_> {
    /// Whether it would get further as it is. One that has failed is not tried again unasked, since that would only cost as much again.
    pub fn is_unfinished(&self) -> bool {
        match self.reason {
            _ if self.status == Status::Running => false,
            Some(reason) if reason.waits_for_person() => self.has_decision,
            // A person has stopped this one run.
            Some(Reason::Stopped) => false,
            Some(Reason::TotalCostLimit) => true,
            reason => self.status.is_worth_resuming(reason),
        }
    }
}

/// `cap` is what each run may spend now.
pub fn decide(run: Option<&RunState<'_>>, cap: Option<Usd>) -> Action {
    let Some(run) = run else { return Action::Start };
    let budget = cap.filter(|&cap| run.budget.is_some_and(|old| old < cap));
    match run.pull_request {
        Some(pull_request) if pull_request.merged => Action::Nothing,
        // It may have been opened again.
        Some(pull_request) if pull_request.closed => Action::Follow,
        _ if run.reason == Some(Reason::CostLimit) && budget.is_some() => Action::Resume { budget },
        // It may have been merged or closed meanwhile, so that is looked at before anything is resumed.
        Some(_) if run.status != Status::Running => Action::Follow,
        _ if run.is_unfinished() => Action::Resume { budget },
        _ => Action::Nothing,
    }
}

/// Whether every other run would end for the same reason.
pub fn is_common_to_all(reason: Reason) -> bool {
    matches!(
        reason,
        Reason::UsageLimit
            | Reason::AgentUnavailable
            | Reason::Authentication
            | Reason::CloudCredentials
            | Reason::AccountBlocked
            | Reason::NoCredit
            | Reason::SpendLimit
            | Reason::UnknownModel
            | Reason::Disk
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ended(reason: Reason) -> RunState<'static> {
        RunState {
            status: reason.status(),
            reason: Some(reason),
            budget: Some(2.0.into()),
            has_decision: false,
            pull_request: None,
        }
    }

    #[test]
    fn only_a_run_that_could_get_further_is_resumed() {
        use Reason::*;
        let resume = Action::Resume { budget: None };
        for reason in [ProcessDied, Sigint, UsageLimit, AgentUnavailable, TotalCostLimit, PullRequestFailed] {
            assert_eq!(decide(Some(&ended(reason)), Some(2.0.into())), resume, "{reason}");
        }
        for reason in
            [Blocked, StalledSameBlocker, AttemptsExhausted, CostLimit, Review, Stopped, ContextFull]
        {
            assert_eq!(decide(Some(&ended(reason)), Some(2.0.into())), Action::Nothing, "{reason}");
        }
        assert_eq!(decide(Some(&RunState { has_decision: true, ..ended(Review) }), None), resume);
        assert_eq!(
            decide(Some(&ended(CostLimit)), Some(3.0.into())),
            Action::Resume { budget: Some(3.0.into()) }
        );
    }

    #[test]
    fn a_run_whose_pull_request_is_merged_needs_nothing() {
        let (open, merged) = (PullRequest::default(), PullRequest { merged: true, ..PullRequest::default() });
        let with = |pull_request| RunState { pull_request: Some(pull_request), ..ended(Reason::ProcessDied) };
        assert_eq!(
            [&open, &merged].map(|it| decide(Some(&with(it)), None)),
            [Action::Follow, Action::Nothing]
        );
    }
}
