//! Tells a command or a webhook of a run or a teammate. No failure here changes either.

use std::time::Duration;

use serde_json::json;

use crate::environment::Environment;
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

/// Why the webhook could not be called, if there is one and it could not.
pub fn webhook_obstacle(notify: &Notify) -> Option<Obstacle> {
    if !pattern!(r"(?i)^https?://\S+$").is_match(&address(notify)?) {
        let advice = "correct the address, or set the environment variable that it names";
        return Some(Obstacle::new("`notify.webhook` is not an http or https address", advice));
    }
    which::which("curl").err().map(|_| Obstacle::new("`notify.webhook` needs `curl`", "install it"))
}

/// `event` is `ended` or `waiting`.
pub fn send(
    environment: &Environment,
    event: &str,
    report: &Report,
) -> impl Future<Output = ()> + Send + use<> {
    let (notify, dir) = (&environment.workflow.notify, environment.workspace.checkout_project());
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
    let secrets = environment.secrets.clone();
    async move {
        for (key, launch, input) in command.into_iter().chain(webhook) {
            if let Err(why) = deliver(&launch, &input, LIMIT).await {
                tracing::warn!(
                    "`notify.{key}` failed: {}",
                    text::one_line(&secrets.redact(&why.with_output()), 300)
                );
            }
        }
    }
}

/// Why a notification has not been delivered.
pub struct Undelivered {
    pub cause: String,
    /// The end of what the command printed, which may hold a secret.
    output: String,
}

impl Undelivered {
    fn with_output(&self) -> String {
        format!("{}: {}", self.cause, self.output).trim_end_matches([':', ' ']).to_owned()
    }
}

/// Runs a notification's command with `input` on its stdin.
pub async fn deliver(launch: &Launch, input: &str, limit: Duration) -> Result<(), Undelivered> {
    let ended = Spawner::default().feed(launch, input.as_bytes(), limit).await;
    let ended = ended.map_err(|error| Undelivered { cause: error.to_string(), output: String::new() })?;
    let cause = match ended.exit_code {
        Some(0) => return Ok(()),
        Some(code) => format!("exit {code}"),
        None => format!("timed out after {}", text::duration(limit)),
    };
    Err(Undelivered { cause, output: text::tail(&ended.output, 2) })
}
