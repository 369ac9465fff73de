//! `send`, `stop` and `label`.

use super::summary::{self, Place};
use super::{Exit, here, out};
use crate::facts::RunId;
use crate::runner::{Refusal, inbox, store, unreadable};
use crate::text;

pub async fn send(id: RunId, mut text: String) -> Result<Exit, Refusal> {
    let workspace = here().await?;
    let id = store::find(&workspace, Some(id))?;
    if text == "-" {
        text = text::read_from(std::io::stdin()).map_err(|error| unreadable("stdin", &error))?;
    }
    inbox::send(&workspace, &id, &text)?;
    out::result(&match workspace.is_live(&id) {
        true => {
            format!("sent to run {id}; its agent hears it after its current tool call, or in its next turn")
        }
        false => format!("left for run {id}, which is not going\n  next: autopilot resume {id}"),
    });
    Ok(Exit::Success)
}

pub async fn stop(id: RunId) -> Result<Exit, Refusal> {
    let workspace = here().await?;
    let id = store::find(&workspace, Some(id))?;
    if !inbox::stop(&workspace, &id).await? {
        out::styled(out::PLAIN, format!("run {id} was not going")).to_stderr();
    }
    let report = store::report(&workspace, &id)?;
    summary::closing(&report, &Place::of(&workspace, &report)).iter().for_each(out::Styled::to_stdout);
    Ok(Exit::Success)
}

pub async fn label(id: RunId, labels: Vec<(String, String)>) -> Result<Exit, Refusal> {
    let workspace = here().await?;
    let id = store::find(&workspace, Some(id))?;
    labels.into_iter().try_for_each(|(key, value)| inbox::label(&workspace, &id, key, &value))?;
    Ok(Exit::Success)
}
