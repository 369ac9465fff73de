//! `approve` and `reject`.

use super::args::Awaited;
use super::{Exit, cluster, out};
use crate::cluster::steer;
use crate::runner::{self, Decision, Refusal, Subject};

pub async fn decide(Awaited { id, phase, call, afar }: Awaited, decision: Decision) -> Result<Exit, Refusal> {
    let (workspace, id) = cluster::find(Some(id), &afar).await?;
    let (verb, subject) = (decision.as_done(), Subject { phase, call, approval: None });
    let what =
        steer(&workspace, &id, async || runner::decide(&workspace, &id, &subject, decision).await).await?;
    let next = if runner::is_going(&workspace, &id) {
        String::new()
    } else {
        format!("\n  next: autopilot resume {id}")
    };
    out::result(&format!("{verb} {what} of run {id}{next}"));
    Ok(Exit::Success)
}
