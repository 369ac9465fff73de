//! `send`, `stop`, `attach` and `label`.

use std::io::{self, IsTerminal};

use super::args::Afar;
use super::summary::{self, Place};
use super::{Exit, cluster, here, out};
use crate::cluster::steer;
use crate::facts::RunId;
use crate::runner::{self, Attachment, Refusal, inbox, store, unreadable};
use crate::text;

pub async fn send(id: RunId, mut text: String, afar: &Afar) -> Result<Exit, Refusal> {
    let (workspace, id) = cluster::find(Some(id), afar).await?;
    if text == "-" {
        text = text::read_from(io::stdin()).map_err(|error| unreadable("stdin", &error))?;
    }
    steer(&workspace, &id, async || inbox::send(&workspace, &id, &text)).await?;
    out::result(&match runner::is_going(&workspace, &id) && !runner::is_attached(&workspace, &id) {
        true => {
            format!(
                "sent to run {id}; its agent hears it after its current tool call, or in its next turn if it has one"
            )
        }
        false => format!("left for run {id}, which is not going\n  next: autopilot resume {id}"),
    });
    Ok(Exit::Success)
}

pub async fn stop(id: RunId, afar: &Afar) -> Result<Exit, Refusal> {
    let (workspace, id) = cluster::find(Some(id), afar).await?;
    if !crate::cluster::stop(&workspace, &id).await? {
        out::styled(out::PLAIN, format!("run {id} was not going")).to_stderr();
    }
    cluster::bring_home(&workspace, &id).await?;
    let report = store::report(&workspace, &id)?;
    summary::closing(&report, &Place::of(&workspace, &report)).iter().for_each(out::Styled::to_stdout);
    Ok(Exit::Success)
}

pub async fn attach(id: RunId, phase: Option<String>) -> Result<Exit, Refusal> {
    let workspace = here().await?;
    let id = store::find(&workspace, Some(id))?;
    if !(io::stdin().is_terminal() && io::stdout().is_terminal()) {
        return Err(Refusal::Usage(format!(
            "attach needs a terminal\n  without one: autopilot send {id} \"…\""
        )));
    }
    let say = |text: String| out::styled(out::PLAIN, text).to_stderr();
    // A run that can't be attached to is not stopped for it.
    let mut attachment = Attachment::find(&workspace, &id, phase.as_deref()).await?;
    if inbox::stop(&workspace, &id).await? {
        say(format!("run {id} is paused"));
        attachment = Attachment::find(&workspace, &id, phase.as_deref()).await?;
    }
    say(format!("opening session {} of phase `{}`", attachment.session, attachment.phase));
    if store::report(&workspace, &id)?.rehearsal {
        say("if it asks whether to use an API key, say yes: that is the scripted model's".to_owned());
    }
    let code = attachment.hand_over().await?;
    let how = if code == 0 { String::new() } else { format!(" with exit {code}") };
    say(format!("the agent's CLI has ended{how}; the run's checks will judge what was done"));
    say(format!("  next: autopilot resume {id}"));
    Ok(if code == 0 { Exit::Success } else { Exit::Error })
}

pub async fn label(id: RunId, labels: Vec<(String, String)>) -> Result<Exit, Refusal> {
    let workspace = here().await?;
    let id = store::find(&workspace, Some(id))?;
    steer(&workspace, &id, async || inbox::label(&workspace, &id, labels.into_iter().collect())).await?;
    Ok(Exit::Success)
}
