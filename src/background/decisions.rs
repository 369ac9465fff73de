//! Gives a run a person's decision, and has it go on with that.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{Resume, resume};
use crate::cluster;
use crate::control::{self, ApprovalTarget, ChangeRequest, WayToAgent};
use crate::engine::Decision;
use crate::error::RequestError;
use crate::facts::RunId;
use crate::store::{self, inbox};
use crate::workspace::Workspace;

/// How long a running run gets to take a decision in, or else to stop and wait.
const SETTLING: Duration = Duration::from_secs(30);

/// If the files have changed since the run asked, nothing is approved: the run checks them and asks again, and the
/// error says so.
pub async fn decide_and_resume(
    checkout: &Workspace,
    id: &RunId,
    target: &ApprovalTarget,
    decision: Decision,
) -> Result<(), RequestError> {
    let report = store::report(checkout, id)?;
    if matches!(decision, Decision::Approve)
        && let Some(ask) = target.ask_in(&report)
        && control::has_changed_since(checkout, &report, ask).await?
    {
        cluster::stop(checkout, id).await?;
        resume(checkout, id, Resume::default()).await?;
        return Err(RequestError::obstacle(
            format!("nothing was approved, because the files have changed since run `{id}` asked"),
            "the run checks them now, and then asks again with the new diff",
        ));
    }
    cluster::steer(checkout, id, async || control::decide(checkout, id, target, decision).await).await?;
    let is_untaken =
        || store::report(checkout, id).map(|report| store::pending_decision(checkout, &report).is_some());
    let deadline = Instant::now() + SETTLING;
    while checkout.is_live(id) && Instant::now() < deadline && is_untaken()? {
        sleep(inbox::POLL).await;
    }
    if !store::is_running(checkout, id) && is_untaken()? {
        resume(checkout, id, Resume::default()).await?;
    }
    Ok(())
}

pub async fn request_changes(
    checkout: &Workspace,
    id: &RunId,
    request: &ChangeRequest,
) -> Result<(), RequestError> {
    let note = request.in_words()?;
    let way = || {
        control::way_to_agent(
            &store::replay(checkout, store::start(checkout, id)?)?,
            &store::report(checkout, id)?,
        )
    };
    // A message might come too late for the last turn, so a run that is at work is stopped for the request.
    if matches!(way()?, WayToAgent::Resume { .. }) {
        cluster::stop(checkout, id).await?;
    }
    match way()? {
        WayToAgent::Rejection { approval } => {
            let target = ApprovalTarget { approval: Some(approval), ..ApprovalTarget::default() };
            decide_and_resume(checkout, id, &target, Decision::Reject { note }).await
        }
        WayToAgent::Resume { from } => {
            resume(checkout, id, Resume { note: Some(note), from, ..Resume::default() }).await
        }
    }
}
