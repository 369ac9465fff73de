//! `send`, `stop`, `attach` and `label`.

use std::io::{self, IsTerminal};

use super::args::ClusterArgs;
use super::summary::{self, Place};
use super::{Exit, cluster, here, out};
use crate::cluster::steer;
use crate::control::{self, Attachment};
use crate::error::RequestError;
use crate::facts::RunId;
use crate::{store, text};

pub async fn send(id: RunId, mut text: String, cluster_args: &ClusterArgs) -> Result<Exit, RequestError> {
    let (checkout, id) = cluster::find(Some(id), cluster_args).await?;
    if text == "-" {
        text = text::read_from(io::stdin()).map_err(|error| RequestError::unreadable("stdin", &error))?;
    }
    steer(&checkout, &id, async || control::send(&checkout, &id, &text)).await?;
    out::result(&if store::is_running(&checkout, &id) && !store::is_attached(&checkout, &id) {
        format!(
            "sent to run {id}; its agent gets the message after its current tool call, or in its next turn if it has one"
        )
    } else {
        format!(
            "run {id} is not running, so its agent gets the message when it is resumed\n  next: autopilot resume {id}"
        )
    });
    Ok(Exit::Success)
}

pub async fn stop(id: RunId, cluster_args: &ClusterArgs) -> Result<Exit, RequestError> {
    let (checkout, id) = cluster::find(Some(id), cluster_args).await?;
    if !crate::cluster::stop(&checkout, &id).await? {
        out::styled(out::PLAIN, format!("run {id} was not running")).to_stderr();
    }
    cluster::fetch_results(&checkout, &id).await?;
    let report = store::report(&checkout, &id)?;
    summary::closing(&report, &Place::of(&checkout, &report)).iter().for_each(out::Styled::to_stdout);
    Ok(Exit::Success)
}

pub async fn attach(id: RunId, phase: Option<String>) -> Result<Exit, RequestError> {
    let checkout = here().await?;
    let id = store::find(&checkout, Some(id))?;
    if !(io::stdin().is_terminal() && io::stdout().is_terminal()) {
        return Err(RequestError::Usage(format!(
            "attach needs a terminal\n  without one: autopilot send {id} \"…\""
        )));
    }
    let say = |text: String| out::styled(out::PLAIN, text).to_stderr();
    // A run that can't be attached to is not stopped for it.
    let mut attachment = Attachment::find(&checkout, &id, phase.as_deref()).await?;
    if control::stop(&checkout, &id).await? {
        say(format!("run {id} is paused"));
        attachment = Attachment::find(&checkout, &id, phase.as_deref()).await?;
    }
    say(format!("opening session {} of phase `{}`", attachment.session, attachment.phase));
    if store::report(&checkout, &id)?.rehearsal {
        say("if the agent's CLI asks whether to use an API key, say yes: the key is the scripted model's"
            .to_owned());
    }
    let code = attachment.hand_over().await?;
    let how = if code == 0 { String::new() } else { format!(" with exit {code}") };
    say(format!(
        "the agent's CLI has exited{how}; when the run is resumed, its checks will run on your changes"
    ));
    say(format!("  next: autopilot resume {id}"));
    Ok(if code == 0 { Exit::Success } else { Exit::Error })
}

pub async fn label(id: RunId, labels: Vec<(String, String)>) -> Result<Exit, RequestError> {
    let checkout = here().await?;
    let id = store::find(&checkout, Some(id))?;
    steer(&checkout, &id, async || control::label(&checkout, &id, labels.into_iter().collect())).await?;
    Ok(Exit::Success)
}
