//! `approve` and `reject`.

use super::args::ApprovalArgs;
use super::{Exit, cluster, out};
use crate::cluster::steer;
use crate::control::{self, ApprovalTarget};
use crate::engine::Decision;
use crate::error::RequestError;
use crate::store;

pub async fn decide(
    ApprovalArgs { id, phase, call, cluster_args }: ApprovalArgs,
    decision: Decision,
) -> Result<Exit, RequestError> {
    let (checkout, id) = cluster::find(Some(id), &cluster_args).await?;
    let (verb, subject) = (decision.in_past_tense(), ApprovalTarget { phase, call, approval: None });
    let what =
        steer(&checkout, &id, async || control::decide(&checkout, &id, &subject, decision).await).await?;
    let next = if store::is_running(&checkout, &id) {
        String::new()
    } else {
        format!("\n  next: autopilot resume {id}")
    };
    out::result(&format!("{verb} {what} of run {id}{next}"));
    Ok(Exit::Success)
}
