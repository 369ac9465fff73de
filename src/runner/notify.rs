//! `[notify]`: tells a command or a webhook that a run has ended, or waits. No failure here changes the run.

use std::time::Duration;

use serde_json::json;

use super::preflight::Diagnosis;
use super::setting::Setting;
use crate::evidence::{Listing, Report};
use crate::facts::Obstacle;
use crate::process::{Launch, Spawner};
use crate::text;
use crate::workflow::Notify;

const LIMIT: Duration = Duration::from_secs(10);
/// The address comes on stdin with the body, since it is often a secret.
const CURL: [&str; 9] = [
    "--disable",
    "--silent",
    "--show-error",
    "--fail",
    "--globoff",
    "--header",
    "Content-Type: application/json",
    "--config",
    "-",
];

fn address(notify: &Notify) -> Option<String> {
    let written = notify.webhook.as_ref()?;
    Some(written.strip_prefix('$').map_or(written.clone(), |name| std::env::var(name).unwrap_or_default()))
}

pub fn obstacle(setting: &Setting) -> Option<Diagnosis> {
    let obstacle = if !pattern!(r"(?i)^https?://\S+$").is_match(&address(&setting.workflow.notify)?) {
        Obstacle::new(
            "`notify.webhook` is no http or https address",
            "correct it, or set the variable that it names",
        )
    } else {
        which::which("curl").err().map(|_| Obstacle::new("`notify.webhook` needs `curl`", "install it"))?
    };
    Some(Diagnosis::Obstacle(obstacle))
}

/// `event` is `ended` or `waiting`.
pub fn send(setting: &Setting, event: &str, report: &Report) -> impl Future<Output = ()> + Send + use<> {
    let (notify, dir) = (&setting.workflow.notify, setting.workspace.checkout_project());
    // A worker that has refused a run may not have its files.
    let dir = dir.ancestors().find(|dir| dir.is_dir()).unwrap_or(&dir);
    let listing = Listing::of(report);
    let about = [listing.detail.clone(), Some(listing.summary.clone())]
        .into_iter()
        .flatten()
        .find(|it| !it.is_empty());
    let state = if event == "ended" { report.headline() } else { event.to_owned() };
    let mut payload = json!(listing);
    // A chat's webhook shows `text`, and would take the angle brackets in it for mentions and links.
    let line = format!("autopilot run {}: {state}: {}", report.run_id, about.unwrap_or_default());
    (payload["event"], payload["text"]) = (event.into(), line.replace('<', "‹").replace('>', "›").into());
    let quoted = |text: &str| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
    let command = notify.command.as_ref().map(|command| {
        let launch = Launch::shell(command, dir).set([("AUTOPILOT_RUN_ID", &report.run_id.0)]);
        ("command", launch, format!("{payload}\n"))
    });
    let webhook = address(notify).map(|url| {
        let config = format!("url = {}\ndata-binary = {}\n", quoted(&url), quoted(&payload.to_string()));
        ("webhook", Launch::new("curl", CURL, dir), config)
    });
    let secrets = setting.secrets.clone();
    async move {
        for (key, launch, input) in command.into_iter().chain(webhook) {
            let why = match Spawner::default().feed(&launch, input.as_bytes(), LIMIT).await {
                Ok(ended) => match ended.exit_code {
                    Some(0) => continue,
                    Some(code) => format!("exit {code}: {}", text::tail(&ended.output, 2)),
                    None => format!("it timed out after {}", text::duration(LIMIT)),
                },
                Err(error) => error.to_string(),
            };
            tracing::warn!("`notify.{key}` failed: {}", text::one_line(&secrets.redact(&why), 300));
        }
    }
}
