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
    let (checkout, id) = cluster::find(Some(id), afar).await?;
    if text == "-" {
        text = text::read_from(io::stdin()).map_err(|error| unreadable("stdin", &error))?;
    }
    steer(&checkout, &id, async || inbox::send(&checkout, &id, &text)).await?;
    out::result(&match runner::is_going(&checkout, &id) && !runner::is_attached(&checkout, &id) {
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
    let (checkout, id) = cluster::find(Some(id), afar).await?;
    if !crate::cluster::stop(&checkout, &id).await? {
        out::styled(out::PLAIN, format!("run {id} was not going")).to_stderr();
    }
    cluster::bring_home(&checkout, &id).await?;
    let report = store::report(&checkout, &id)?;
    summary::closing(&report, &Place::of(&checkout, &report)).iter().for_each(out::Styled::to_stdout);
    Ok(Exit::Success)
}

pub async fn attach(id: RunId, phase: Option<String>) -> Result<Exit, Refusal> {
    let checkout = here().await?;
    let id = store::find(&checkout, Some(id))?;
    if !(io::stdin().is_terminal() && io::stdout().is_terminal()) {
        return Err(Refusal::Usage(format!(
            "attach needs a terminal\n  without one: autopilot send {id} \"…\""
        )));
    }
    let say = |text: String| out::styled(out::PLAIN, text).to_stderr();
    // A run that can't be attached to is not stopped for it.
    let mut attachment = Attachment::find(&checkout, &id, phase.as_deref()).await?;
    if inbox::stop(&checkout, &id).await? {
        say(format!("run {id} is paused"));
        attachment = Attachment::find(&checkout, &id, phase.as_deref()).await?;
    }
    say(format!("opening session {} of phase `{}`", attachment.session, attachment.phase));
    if store::report(&checkout, &id)?.rehearsal {
        say("if it asks whether to use an API key, say yes: that is the scripted model's".to_owned());
    }
    let code = attachment.hand_over().await?;
    let how = if code == 0 { String::new() } else { format!(" with exit {code}") };
    say(format!("the agent's CLI has ended{how}; the run's checks will judge what was done"));
    say(format!("  next: autopilot resume {id}"));
    Ok(if code == 0 { Exit::Success } else { Exit::Error })
}

pub async fn label(id: RunId, labels: Vec<(String, String)>) -> Result<Exit, Refusal> {
    let checkout = here().await?;
    let id = store::find(&checkout, Some(id))?;
    steer(&checkout, &id, async || inbox::label(&checkout, &id, labels.into_iter().collect())).await?;
    Ok(Exit::Success)
}
