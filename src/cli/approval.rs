//! `approve` and `reject`.

use super::args::Awaited;
use super::{Exit, here, out};
use crate::runner::{self, Decision, Refusal, Subject, store};

pub async fn decide(Awaited { id, phase, call }: Awaited, decision: Decision) -> Result<Exit, Refusal> {
    let workspace = here().await?;
    let id = store::find(&workspace, Some(id))?;
    let verb = decision.as_done();
    let what = runner::decide(&workspace, &id, &Subject { phase, call, approval: None }, decision).await?;
    let next =
        if workspace.is_live(&id) { String::new() } else { format!("\n  next: autopilot resume {id}") };
    out::result(&format!("{verb} {what} of run {id}{next}"));
    Ok(Exit::Success)
}
