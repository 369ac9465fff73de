//! Steering a run wherever it is. A command does what it always does, and what that has left in a mirror's inbox
//! goes to the remote.

use std::fs;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Mirror;
use crate::cluster::temporal::Server;
use crate::control;
use crate::engine::{Ending, Reason};
use crate::error::RequestError;
use crate::facts::RunId;
use crate::runner::without_process;
use crate::store::{self, inbox};
use crate::workspace::Workspace;

/// A worker that has not ended its run by then is fenced off.
const STOP_TIMEOUT: Duration = Duration::from_secs(20);
const STOP_POLL: Duration = Duration::from_millis(500);

/// Does `act`, which leaves requests in the run's inbox, wherever the run is.
pub async fn steer<T>(
    checkout: &Workspace,
    id: &RunId,
    act: impl AsyncFnOnce() -> Result<T, RequestError>,
) -> Result<T, RequestError> {
    let Some(mirror) = Mirror::of(checkout, id)? else { return act().await };
    let server = Server::connect(&mirror.cluster).await?;
    let outcome = mirror.deliver(act).await?;
    if mirror.is_running() {
        mirror.signal_workflow(&server).await?;
    }
    Ok(outcome)
}

/// Returns once the run has ended, wherever it is, and says whether it was going.
pub async fn stop(checkout: &Workspace, id: &RunId) -> Result<bool, RequestError> {
    match Mirror::of(checkout, id)? {
        Some(mirror) => mirror.stop().await,
        None => control::stop(checkout, id).await,
    }
}

impl Mirror {
    /// Does `act` on the run as it stands, and pushes the requests that it leaves.
    async fn deliver<T>(
        &self,
        act: impl AsyncFnOnce() -> Result<T, RequestError>,
    ) -> Result<T, RequestError> {
        let mut open = self.open().await?;
        open.pull().await?;
        let (before, outcome) = (open.replica.inbox(), act().await?);
        for (name, line) in open.replica.inbox().iter().filter(|&(name, line)| before.get(name) != Some(line))
        {
            let pushed = if before.contains_key(name) {
                Err(RequestError::obstacle(
                    "that request has already been answered",
                    format!("to end the run: autopilot stop {}", self.id),
                ))
            } else {
                open.replica.remote.push_request(&self.id, name, line).await.map_err(Into::into)
            };
            if let Err(refusal) = pushed {
                return open.catch_up().await.and(Err(refusal));
            }
        }
        Ok(outcome)
    }

    /// It needs neither a worker nor Temporal. Says whether the run was going.
    async fn stop(&self) -> Result<bool, RequestError> {
        let Self { checkout, id, cluster } = self;
        let has_worker = || store::stored_report(checkout, id).map(|report| report.worker.is_some());
        let ask =
            async || Ok(has_worker()?.then(|| inbox::ask_to_stop(&checkout.run_dir(id))).transpose()?);
        let request = self.deliver(ask).await?;
        if !self.is_running() {
            return Ok(false);
        }
        let server = Server::connect(cluster).await.ok();
        let signal_workflow = async || match &server {
            Some(server) => server.signal_workflow(id).await.is_ok(),
            None => false,
        };
        let (deadline, is_heard) =
            (Instant::now() + STOP_TIMEOUT, request.is_some() && signal_workflow().await);
        while is_heard && has_worker()? && Instant::now() < deadline {
            sleep(STOP_POLL).await;
            self.refresh().await?;
        }
        let mut open = self.open().await?;
        loop {
            open.pull().await?;
            // Left there, it would stop the next resume.
            let is_unread = request.as_ref().is_some_and(|path| fs::remove_file(path).is_ok());
            let is_running = self.is_running();
            let end = async || {
                if is_running {
                    without_process::end(checkout, id, Ending::stopped(Reason::Stopped)).await
                } else {
                    Ok(())
                }
            };
            if !(is_running || is_unread) || open.amend(end).await? {
                // A workflow that is asleep ends now.
                signal_workflow().await;
                return Ok(true);
            }
        }
    }
}
