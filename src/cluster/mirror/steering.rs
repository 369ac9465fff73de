//! Steering a run wherever it is. A command does what it always does, and what that has left in a mirror's inbox
//! goes to the remote.

use std::fs;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Mirror;
use crate::cluster::Server;
use crate::engine::{Ending, Reason};
use crate::facts::RunId;
use crate::runner::{Refusal, away, inbox, store};
use crate::workspace::Workspace;

/// A worker that has not ended its run by then is fenced off.
const STOP_PATIENCE: Duration = Duration::from_secs(20);
const STOP_POLL: Duration = Duration::from_millis(500);

/// Does `act`, which leaves requests in the run's inbox, wherever the run is.
pub async fn steer<T>(
    checkout: &Workspace,
    id: &RunId,
    act: impl AsyncFnOnce() -> Result<T, Refusal>,
) -> Result<T, Refusal> {
    let Some(mirror) = Mirror::of(checkout, id)? else { return act().await };
    let server = Server::connect(&mirror.cluster).await?;
    let outcome = mirror.deliver(act).await?;
    if mirror.is_going() {
        mirror.ring(&server).await?;
    }
    Ok(outcome)
}

/// Returns once the run has ended, wherever it is, and says whether it was going.
pub async fn stop(checkout: &Workspace, id: &RunId) -> Result<bool, Refusal> {
    match Mirror::of(checkout, id)? {
        Some(mirror) => mirror.stop().await,
        None => inbox::stop(checkout, id).await,
    }
}

impl Mirror {
    /// Does `act` on the run as it stands, and pushes the requests that it leaves.
    async fn deliver<T>(&self, act: impl AsyncFnOnce() -> Result<T, Refusal>) -> Result<T, Refusal> {
        let mut open = self.open().await?;
        open.pull().await?;
        let (before, outcome) = (open.replica.inbox(), act().await?);
        for (name, line) in open.replica.inbox().iter().filter(|&(name, line)| before.get(name) != Some(line))
        {
            let pushed = match before.contains_key(name) {
                true => Err(Refusal::obstacle(
                    "that has been answered already",
                    format!("to end the run: autopilot stop {}", self.id),
                )),
                false => open.replica.remote.push_request(&self.id, name, line).await.map_err(Into::into),
            };
            if let Err(refusal) = pushed {
                return open.catch_up().await.and(Err(refusal));
            }
        }
        Ok(outcome)
    }

    /// It needs neither a worker nor Temporal. Says whether the run was going.
    async fn stop(&self) -> Result<bool, Refusal> {
        let Self { checkout, id, cluster } = self;
        let has_worker = || store::journaled(checkout, id).map(|report| report.worker.is_some());
        let ask =
            async || Ok(has_worker()?.then(|| inbox::ask_to_stop(&checkout.run_dir(id))).transpose()?);
        let request = self.deliver(ask).await?;
        if !self.is_going() {
            return Ok(false);
        }
        let server = Server::connect(cluster).await.ok();
        let ring = async || match &server {
            Some(server) => server.ring(id).await.is_ok(),
            None => false,
        };
        let (deadline, is_heard) = (Instant::now() + STOP_PATIENCE, request.is_some() && ring().await);
        while is_heard && has_worker()? && Instant::now() < deadline {
            sleep(STOP_POLL).await;
            self.refresh().await?;
        }
        let mut open = self.open().await?;
        loop {
            open.pull().await?;
            // Left there, it would stop the next resume.
            let is_unread = request.as_ref().is_some_and(|path| fs::remove_file(path).is_ok());
            let is_going = self.is_going();
            let end = async || match is_going {
                true => away::end(checkout, id, Ending::stopped(Reason::Stopped)).await,
                false => Ok(()),
            };
            if !(is_going || is_unread) || open.amend(end).await? {
                // A workflow that is asleep ends now.
                ring().await;
                return Ok(true);
            }
        }
    }
}
