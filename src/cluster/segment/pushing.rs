//! What passes between a run that is being driven and the remote: its checkpoints go there, and requests come back.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep};

use super::{Aborted, Segment};
use crate::cluster::replica::UnpushedState;
use crate::engine::{Ending, Reason};
use crate::error::RequestError;
use crate::facts::Commit;
use crate::runner::Checkpoint;
use crate::secrets::Secrets;
use crate::{store, text, workspace};

/// For a remote to come back. Meanwhile the run waits, with its work in hand.
const UNREACHABLE_REMOTE_TIMEOUT: Duration = Duration::from_secs(3600);
/// For one that answers, and turns a push down.
const REFUSED_PUSH_TIMEOUT: Duration = Duration::from_secs(120);
/// For any, once the worker has to go.
const SHUTDOWN_PUSH_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(2);

/// A draft on its way.
struct PendingPush {
    unpushed_state: UnpushedState,
    secrets: Arc<Secrets>,
    published: Option<Commit>,
    waiter: Option<oneshot::Sender<()>>,
}

impl Segment<'_> {
    /// Returns once the run has dropped its checkpointer and all is pushed, or once no more can be.
    pub(super) async fn push_checkpoints(
        &self,
        checkpoints: mpsc::Receiver<Checkpoint>,
    ) -> Result<(), Aborted> {
        let (pushes, waiting) = mpsc::unbounded_channel();
        let both = async { tokio::try_join!(self.draft_each(checkpoints, pushes), self.push_each(waiting)) };
        tokio::select! {
            kept = both => kept.map(drop),
            () = self.take_requests() => Ok(()),
        }
    }

    async fn take_requests(&self) {
        loop {
            self.link.new_requests.notified().await;
            let take = async || -> Result<(), RequestError> {
                self.remote.fetch(std::slice::from_ref(&self.id)).await?;
                let (_, requests) = self.checkout.fetched(&self.id).await?;
                self.replica.lock().await.take(requests)
            };
            while take().await.is_err() {
                sleep(RETRY).await;
            }
        }
    }

    async fn draft_each(
        &self,
        mut checkpoints: mpsc::Receiver<Checkpoint>,
        pushes: mpsc::UnboundedSender<PendingPush>,
    ) -> Result<(), Aborted> {
        while let Some(Checkpoint { trees, published, secrets, is_urgent, taken }) = checkpoints.recv().await
        {
            let unpushed_state = self.replica.lock().await.unpushed_state(trees, published.clone()).await?;
            let mut waiter = Some(taken);
            waiter.take_if(|_| !is_urgent).map(|taken| taken.send(()));
            let _ = pushes.send(PendingPush { unpushed_state, secrets, published, waiter });
        }
        Ok(())
    }

    async fn push_each(&self, mut pushes: mpsc::UnboundedReceiver<PendingPush>) -> Result<(), Aborted> {
        let (mut batch, mut on_branch) = (Vec::new(), None);
        while pushes.recv_many(&mut batch, usize::MAX).await > 0 {
            let taken = Vec::from_iter(batch.iter().flat_map(|push| push.unpushed_state.taken.clone()));
            let PendingPush { unpushed_state: UnpushedState { state, .. }, secrets, published, .. } =
                &batch[batch.len() - 1];
            self.require_no_credential(state, secrets).await?;
            let must_go = self.worker.drain.cancelled().then(|()| sleep(SHUTDOWN_PUSH_TIMEOUT));
            tokio::select! {
                pushed = self.push_with_retries(state, &taken) => pushed?,
                () = must_go => return Err(RequestError::obstacle("the run's latest work could not be pushed", "that work will be done again").into()),
            }
            if *published != on_branch && self.push_branch(published.as_ref()).await {
                on_branch.clone_from(published);
            }
            self.link.has_pushed(Some(state.clone()));
            for waiter in batch.drain(..).filter_map(|push| push.waiter) {
                let _ = waiter.send(());
            }
        }
        Ok(())
    }

    async fn push_with_retries(&self, state: &Commit, taken: &[String]) -> Result<(), Aborted> {
        let (after, began, mut refused_since) = (self.link.pushed(), Instant::now(), None);
        loop {
            let error = match self.remote.push_state(&self.id, (Some(&after), state), taken).await {
                Ok(has_landed) => return has_landed.then_some(()).ok_or(Aborted::Fenced),
                Err(error) => error,
            };
            refused_since = matches!(error, workspace::Error::Refused(_))
                .then(|| refused_since.unwrap_or_else(Instant::now));
            if refused_since.is_some_and(|since| since.elapsed() > REFUSED_PUSH_TIMEOUT) {
                return Err(Aborted::Ending(Ending::new(
                    Reason::Harness,
                    format!(
                        "the run's latest work could not be pushed to the remote, and is dropped: {error}"
                    ),
                )));
            } else if began.elapsed() > UNREACHABLE_REMOTE_TIMEOUT {
                return Err(error.into());
            } else if self.link.heartbeat.borrow().trouble.is_none() {
                let trouble = text::one_line(
                    &format!("pushing the run's work failed, and is tried again: {error}"),
                    600,
                );
                self.say(&trouble);
                self.link.heartbeat.send_modify(|heartbeat| heartbeat.trouble = Some(trouble));
            }
            sleep(RETRY).await;
        }
    }

    /// The state has the commit too, so nothing is lost if this fails.
    pub(super) async fn push_branch(&self, commit: Option<&Commit>) -> bool {
        let Some(commit) = commit else { return true };
        let Ok(start) = store::start(&self.checkout, &self.id) else { return false };
        self.remote
            .push_branch(&start.branch(), commit)
            .await
            .inspect_err(|error| self.say(&error.to_string()))
            .is_ok()
    }

    /// All else is redacted, but a tree can't be.
    async fn require_no_credential(&self, state: &Commit, secrets: &Secrets) -> Result<(), Aborted> {
        for (path, bytes) in self.checkout.files_new_in(state, &self.link.pushed()).await? {
            if let Some(name) = secrets.credential_in(&bytes.unwrap_or_default()) {
                let path =
                    path.strip_prefix("trees/").and_then(|it| it.split_once('/')).map_or(&*path, |it| it.1);
                let detail = format!(
                    "the work has the value of {name} in {path}, so it was not pushed, and is dropped"
                );
                return Err(Aborted::Ending(Ending::new(Reason::Harness, secrets.redact(&detail))));
            }
        }
        Ok(())
    }
}
