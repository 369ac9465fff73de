//! `approve` and `reject`.

use super::args::Awaited;
use super::{Exit, cluster, out};
use crate::cluster::steer;
use crate::runner::{self, Decision, Refusal, Subject};

pub async fn decide(Awaited { id, phase, call, afar }: Awaited, decision: Decision) -> Result<Exit, Refusal> {
    let (checkout, id) = cluster::find(Some(id), &afar).await?;
    let (verb, subject) = (decision.as_done(), Subject { phase, call, approval: None });
    let what =
        steer(&checkout, &id, async || runner::decide(&checkout, &id, &subject, decision).await).await?;
    let next = if runner::is_going(&checkout, &id) {
        String::new()
    } else {
        format!("\n  next: autopilot resume {id}")
    };
    out::result(&format!("{verb} {what} of run {id}{next}"));
    Ok(Exit::Success)
}
