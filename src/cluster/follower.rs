//! Waits for news of a run on a cluster. It asks Temporal, which is cheap, and fetches only when there is some.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{Mirror, Pulse, Server};
use crate::runner::Refusal;

const POLL: Duration = Duration::from_millis(500);
/// For a server or a remote to come back. The run does not depend on its follower.
const PATIENCE: Duration = Duration::from_secs(600);
const RETRY: Duration = Duration::from_secs(3);

pub struct Follower {
    mirror: Mirror,
    server: Server,
    seen: Pulse,
    failing_since: Option<Instant>,
}

impl Follower {
    pub async fn new(mirror: Mirror) -> Result<Self, Refusal> {
        let server = Server::connect(&mirror.cluster).await?;
        Ok(Self { mirror, server, seen: Pulse::default(), failing_since: None })
    }

    /// Waits a little, and refreshes the mirror if need be. Gives what the user should be warned of.
    pub async fn wait(&mut self) -> Result<Option<String>, Refusal> {
        sleep(if self.failing_since.is_some() { RETRY } else { POLL }).await;
        let (id, pulse) = (&self.mirror.id, self.server.pulse(&self.mirror.id).await);
        let refreshed =
            if pulse.as_ref().ok() == Some(&self.seen) { Ok(()) } else { self.mirror.refresh().await };
        let pulse = match refreshed.and(pulse) {
            Ok(pulse) => pulse,
            Err(refusal) => {
                let is_first = self.failing_since.is_none();
                if self.failing_since.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
                    return Err(refusal
                        .with_cure(format!("nothing is lost; to follow it again: autopilot resume {id}")));
                }
                return Ok(is_first.then(|| format!("{}; trying again", refusal.cause())));
            }
        };
        // Whoever resumes a run rings a moment after they have pushed, so this has to be seen twice.
        if let Some(end) = pulse.end.as_ref().filter(|_| pulse == self.seen && self.mirror.is_going()) {
            let cause = format!("run `{id}` has not ended, but its workflow has: {end}");
            return Err(Refusal::obstacle(cause, format!("remove the cause, then: autopilot resume {id}")));
        }
        let news = pulse.trouble.clone().filter(|_| pulse.trouble != self.seen.trouble);
        (self.seen, self.failing_since) = (pulse, None);
        Ok(news.map(|trouble| format!("a worker is in trouble: {trouble}")))
    }
}
