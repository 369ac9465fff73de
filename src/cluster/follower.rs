//! Waits for news of a run on a cluster. It asks Temporal, which is cheap, and fetches only when there is some.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Mirror;
use super::temporal::{Server, WorkflowProgress};
use crate::error::RequestError;

const POLL: Duration = Duration::from_millis(500);
/// For a server or a remote to come back. The run does not depend on its follower.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(600);
const RETRY: Duration = Duration::from_secs(3);

pub struct Follower {
    mirror: Mirror,
    server: Server,
    seen: WorkflowProgress,
    failing_since: Option<Instant>,
}

impl Follower {
    pub async fn new(mirror: Mirror) -> Result<Self, RequestError> {
        let server = Server::connect(&mirror.cluster).await?;
        Ok(Self { mirror, server, seen: WorkflowProgress::default(), failing_since: None })
    }

    /// Waits a little, and refreshes the mirror if need be. Gives what the user should be warned of.
    pub async fn wait(&mut self) -> Result<Option<String>, RequestError> {
        sleep(if self.failing_since.is_some() { RETRY } else { POLL }).await;
        let (id, progress) = (&self.mirror.id, self.server.progress(&self.mirror.id).await);
        let refreshed =
            if progress.as_ref().ok() == Some(&self.seen) { Ok(()) } else { self.mirror.refresh().await };
        let progress = match refreshed.and(progress) {
            Ok(progress) => progress,
            Err(refusal) => {
                let is_first = self.failing_since.is_none();
                if self.failing_since.get_or_insert_with(Instant::now).elapsed() > RECONNECT_TIMEOUT {
                    return Err(refusal.with_advice(format!(
                        "nothing is lost; to follow the run again: autopilot resume {id}"
                    )));
                }
                return Ok(is_first.then(|| format!("{}; trying again", refusal.cause())));
            }
        };
        // Whoever resumes a run rings a moment after they have pushed, so this has to be seen twice.
        if let Some(end) = progress.end.as_ref().filter(|_| progress == self.seen && self.mirror.is_running())
        {
            let cause = format!("run `{id}` has not ended, but Temporal has stopped running it: {end}");
            return Err(RequestError::obstacle(cause, format!("fix the cause, then: autopilot resume {id}")));
        }
        let heartbeat = progress.trouble.clone().filter(|_| progress.trouble != self.seen.trouble);
        (self.seen, self.failing_since) = (progress, None);
        Ok(heartbeat.map(|trouble| format!("a worker reports an error: {trouble}")))
    }
}
