//! `approve` and `reject`.

use super::args::Awaited;
use super::{Exit, here, out};
use crate::runner::{self, Decision, Refusal, store};

pub async fn decide(Awaited { id, phase }: Awaited, decision: Decision) -> Result<Exit, Refusal> {
    let workspace = here().await?;
    let id = store::find(&workspace, Some(id))?;
    let phase = runner::decide(workspace.clone(), &id, phase.as_deref(), &decision).await?;
    let verb = decision.as_done();
    let next =
        if workspace.is_live(&id) { String::new() } else { format!("\n  next: autopilot resume {id}") };
    out::result(&format!("{verb} phase `{phase}` of run {id}{next}"));
    Ok(Exit::Success)
}
