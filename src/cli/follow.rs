//! `follow`.

use std::pin::pin;

use super::out::{self, DIM, styled};
use super::run::{Audience, conclude, drive, next_signal};
use super::summary::Place;
use super::{Exit, args, here};
use crate::backlog::follow::{Finding, Follower};
use crate::engine::{Reason, Status};
use crate::error::{HarnessError, RequestError};
use crate::{forge, runner, store, workspace};

/// While nothing happens, the time between looks doubles until it is so many times the shortest.
const LONGEST_INTERVAL: u32 = 5;
/// How often in a row a push may be refused because someone else has pushed first.
const MOST_FAILED_PUSHES: u32 = 3;

pub async fn follow(args::Follow { id, once, polling, json }: args::Follow) -> Result<Exit, RequestError> {
    let checkout = here().await?;
    let id = store::find(&checkout, Some(id))?;
    let (follower, mut signal) = (Follower::new(&checkout, &id).await?, pin!(next_signal()?));
    let (mut slowness, mut failed_pushes, mut is_quiet) = (1, 0, false);
    let exit = loop {
        let finding = tokio::select! {
            biased;
            reason = &mut signal => break Some(Exit::from(reason)),
            finding = follower.look() => finding,
        };
        match finding {
            Ok(Finding::Work(request)) => {
                let begin = runner::resume(checkout.clone(), id.clone(), *request);
                let Some(report) = drive(begin, Audience::Person).await? else { return Ok(Exit::Sigint) };
                let has_failed_to_push = report.reason == Some(Reason::PullRequestFailed);
                failed_pushes = if has_failed_to_push { failed_pushes + 1 } else { 0 };
                let is_cut_off = report.status.is_worth_resuming(report.reason)
                    && !report.reason.is_some_and(Reason::waits_for_person);
                if failed_pushes == MOST_FAILED_PUSHES
                    || ((is_cut_off || report.status == Status::OverBudget) && !has_failed_to_push)
                {
                    break None;
                }
                (slowness, is_quiet) = (1, false);
                continue;
            }
            Ok(Finding::Ended) => break Some(Exit::Success),
            Ok(Finding::RunHasStopped) => break None,
            Ok(Finding::GaveUp { why, is_stall }) => {
                out::error(&format!(
                    "{why}\n  go on by hand, or give the agent a hint: autopilot resume {id} --from PHASE --note \"…\""
                ));
                break Some(if is_stall { Exit::Stalled } else { Exit::Failed });
            }
            Ok(Finding::Idle) if once => break None,
            Ok(Finding::Idle) if is_quiet => {}
            Ok(Finding::Idle) => {
                styled(DIM, "the pull request needs nothing now; waiting for checks, comments and commits")
                    .to_stderr();
                is_quiet = true;
            }
            Err(refusal) if !once && may_pass(&refusal) => out::warning(&refusal.cause()),
            Err(refusal) => return Err(refusal),
        }
        tokio::select! {
            reason = &mut signal => break Some(Exit::from(reason)),
            () = tokio::time::sleep(polling.interval * slowness) => slowness = (slowness * 2).min(LONGEST_INTERVAL),
        }
    };
    let report = store::report(&checkout, &id)?;
    let of_run = conclude(&report, &Place::of(&checkout, &report), json);
    Ok(exit.unwrap_or(of_run))
}

/// An outage of the forge or of the network is no reason to stop following.
fn may_pass(refusal: &RequestError) -> bool {
    use forge::Error::{RateLimited, Refused, Unreachable};
    matches!(
        refusal,
        RequestError::Lock(_)
            | RequestError::Harness(
                HarnessError::Forge(Unreachable(_) | RateLimited(_) | Refused { status: 500.., .. })
                    | HarnessError::Workspace(workspace::Error::Remote { .. })
            )
    )
}
