//! A worker's stretch of a run: claim it, drive it with the embedded runner until it ends or parks, and push as it goes.
//!
//! Two things keep two workers from both driving it. The lease stops the agent before Temporal would give the run to
//! another. And each push names the one before, so that once another has claimed the run, none lands.

use std::cell::RefCell;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;
use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, Notify, mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::replica::{Draft, Replica};
use crate::engine::{Ending, Reason, Status};
use crate::facts::{Commit, RunId};
use crate::runner::{self, Checkpoint, Halt, Keeper, Refusal, Resumption, away, luggage};
use crate::secrets::Secrets;
use crate::workspace::{self, Remote, Workspace};
use crate::{journal, text};

/// In the worker's directory.
pub const RUNS: &str = "autopilot-runs";
pub const CACHE: &str = "autopilot-cache.git";

/// For a remote to come back. Meanwhile the run waits, with its work in hand.
const PUSH_PATIENCE: Duration = Duration::from_secs(3600);
/// For one that answers, and turns a push down.
const REFUSAL_PATIENCE: Duration = Duration::from_secs(120);
/// For any, once the worker has to go.
const DRAIN_PATIENCE: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(2);

/// What stays the same for as long as a worker runs.
pub struct Post {
    pub name: String,
    pub dir: PathBuf,
    pub remote: String,
    pub origin: String,
    /// Between checkpoints within a turn.
    pub interval: Duration,
    /// Fires when its runs have to be handed on.
    pub drain: CancellationToken,
    pub say: fn(&str),
}

/// What ties a segment to its activity.
pub struct Tether {
    /// Until then, Temporal gives the run to no other worker.
    pub lease: watch::Receiver<Instant>,
    /// The workflow has been cancelled.
    pub cancelled: CancellationToken,
    /// There may be new requests.
    pub bell: Arc<Notify>,
    pub news: watch::Sender<News>,
}

/// What a heartbeat tells followers.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct News {
    /// The last that has been pushed.
    pub state: Option<Commit>,
    /// Why the next has not.
    pub trouble: Option<String>,
}

/// What the workflow does after a segment.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Next {
    Again,
    Sleep {
        seconds: u64,
    },
    /// Until the bell rings.
    Park,
    End {
        status: Status,
    },
}

impl Tether {
    fn pushed(&self) -> Commit {
        self.news.borrow().state.clone().expect("it has been pulled")
    }

    fn has_pushed(&self, state: Option<Commit>) {
        self.news.send_replace(News { state, trouble: None });
    }

    async fn halt(&self) -> Halt {
        // Copied out, since a borrow would keep the lease from being renewed.
        let (until, mut changes) = (|| *self.lease.borrow(), self.lease.clone());
        let lapsed = async {
            while Instant::now() < until() {
                tokio::select! {
                    () = sleep_until(until()) => {}
                    Ok(()) = changes.changed() => {}
                }
            }
        };
        tokio::select! {
            biased;
            () = lapsed => Halt::Leave,
            () = self.cancelled.cancelled() => Halt::End(Reason::Stopped),
        }
    }
}

/// `None` if the remote has no such run.
pub async fn segment(post: &Post, id: RunId, tether: Tether) -> Result<Option<Next>, Refusal> {
    // After an outage, this worker may get a run that it is still putting down.
    let _only = workspace::wait_to_hold(&post.dir.join(RUNS).join(format!("{id}.lock"))).await?;
    let (dir, cache) = (post.dir.join(RUNS).join(&id.0), post.dir.join(CACHE));
    remove(&dir).await;
    let checkout = Workspace::hollow(&dir, &cache, &post.origin).await?;
    let replica = Mutex::new(Replica::new(checkout.clone(), id.clone(), &post.remote, None));
    let next = Segment { post, tether, remote: Remote::new(&checkout, &post.remote), checkout, id, replica }
        .run(&cache)
        .await;
    remove(&dir).await;
    next
}

pub async fn remove(dir: &Path) {
    let dir = dir.to_owned();
    let _ = tokio::task::spawn_blocking(move || fs::remove_dir_all(dir)).await;
}

struct Segment<'a> {
    post: &'a Post,
    tether: Tether,
    checkout: Workspace,
    id: RunId,
    remote: Remote,
    replica: Mutex<Replica>,
}

/// Why what a run did here does not count.
enum Cut {
    Fenced,
    /// It ends so, on its last state.
    Ending(Ending),
    Failed(Refusal),
}

impl<T: Into<Refusal>> From<T> for Cut {
    fn from(refusal: T) -> Self {
        Self::Failed(refusal.into())
    }
}

/// A draft on its way.
struct Parcel {
    draft: Draft,
    secrets: Arc<Secrets>,
    published: Option<Commit>,
    waiter: Option<oneshot::Sender<()>>,
}

impl Segment<'_> {
    fn say(&self, text: &str) {
        (self.post.say)(&format!("run {}: {}", self.id, text::one_line(text, 500)));
    }

    async fn run(&self, cache: &Path) -> Result<Option<Next>, Refusal> {
        if !self.replica.lock().await.pull().await? {
            return Ok(None);
        } else if let Some(next) = self.rest()? {
            // The last worker may have died between its two pushes.
            let published = away::report(&self.checkout, &self.id)?.commit;
            self.push_branch(published.as_ref()).await;
            return Ok(Some(next));
        }
        match self.claim_and_drive(cache).await {
            Ok(()) => {}
            Err(Cut::Failed(refusal)) => return Err(refusal),
            Err(Cut::Ending(ending)) if self.end(&ending).await? => {}
            Err(Cut::Fenced | Cut::Ending(_)) => {
                self.say("fenced off: it has gone on without this worker");
                return Ok(Some(Next::Again));
            }
        }
        let report = away::report(&self.checkout, &self.id)?;
        self.say(&if report.status == Status::Running { "handed on".to_owned() } else { report.headline() });
        Ok(Some(self.rest()?.unwrap_or(Next::Again)))
    }

    /// What the run is waiting for, unless it is to be driven now.
    fn rest(&self) -> Result<Option<Next>, Refusal> {
        let report = away::report(&self.checkout, &self.id)?;
        let wait = report.waiting_until.and_then(|until| (until - Utc::now()).to_std().ok());
        Ok(match away::is_due(&self.checkout, &report) {
            true => wait.map(|wait| Next::Sleep { seconds: wait.as_secs() + 1 }),
            false if report.reason == Some(Reason::Approval) => Some(Next::Park),
            false => Some(Next::End { status: report.status }),
        })
    }

    async fn claim_and_drive(&self, cache: &Path) -> Result<(), Cut> {
        let Self { post, checkout, id, .. } = self;
        self.tether.has_pushed(self.replica.lock().await.base.clone());
        away::assign(checkout, id, &post.name)?.map_or(Ok(()), |ending| Err(Cut::Ending(ending)))?;
        if matches!(self.tether.halt().now_or_never(), Some(Halt::Leave)) || !self.push_at_rest().await? {
            return Err(Cut::Fenced);
        }
        self.say("taken");
        if let Some(head) = journal::start(&checkout.run_dir(id))?.and_then(|start| start.head) {
            let _ = checkout.add_to_cache(cache, &head).await;
        }
        if let Err(error) = checkout.fetch_origin().await {
            self.say(&format!("it goes on without the branches of `origin`: {error}"));
        }
        let report = away::report(checkout, id)?;
        luggage::unpack(checkout, &report, true)?;
        if let Some(commit) = &report.commit {
            checkout.advance_branch(id, commit).await?;
        }
        let resuming = runner::resume(
            checkout.clone(),
            id.clone(),
            Resumption { is_retry: true, ..Resumption::default() },
        );
        let runner = tokio::select! {
            runner = resuming => runner.map_err(|it| Cut::Ending(Ending::new(Reason::WorkerRefused, format!("worker {}: {it}", post.name))))?,
            halt = self.tether.halt() => return match halt {
                Halt::Leave => Ok(()),
                Halt::End(reason) => Err(Cut::Ending(Ending::new(reason, "it was asked to stop"))),
            },
            () = post.drain.cancelled() => return Ok(()),
        };

        let (keeper, checkpoints) = Keeper::new(post.interval, post.drain.clone());
        let ((parcels, waiting), cut) = (mpsc::unbounded_channel(), RefCell::new(None));
        let (mut observer, is_cut) = (|_: runner::Update<'_>| {}, CancellationToken::new());
        let halt = async { is_cut.run_until_cancelled(self.tether.halt()).await.unwrap_or(Halt::Leave) };
        let keep = async {
            let both =
                async { tokio::try_join!(self.draft_each(checkpoints, parcels), self.push_each(waiting)) };
            tokio::select! {
                kept = both => *cut.borrow_mut() = kept.err(),
                () = self.take_requests() => {}
            }
            is_cut.cancel();
        };
        tokio::join!(runner.kept_by(keeper).drive(&mut observer, halt), keep);
        cut.into_inner().map_or(Ok(()), Err)
    }

    async fn push_at_rest(&self) -> Result<bool, Refusal> {
        let mut replica = self.replica.lock().await;
        let has_landed = replica.push(None).await?;
        has_landed.then(|| self.tether.has_pushed(replica.base.clone()));
        Ok(has_landed)
    }

    /// Drops all that has not been pushed.
    async fn end(&self, ending: &Ending) -> Result<bool, Refusal> {
        let pushed = self.tether.pushed();
        let mut replica = self.replica.lock().await;
        replica.base = None;
        replica.stand_on(pushed).await?;
        drop(replica);
        away::end(&self.checkout, &self.id, ending.clone()).await?;
        let has_landed = self.push_at_rest().await?;
        if has_landed {
            away::tell_of_end(&self.checkout, &self.id).await?;
        }
        Ok(has_landed)
    }

    async fn take_requests(&self) {
        loop {
            self.tether.bell.notified().await;
            let take = async || -> Result<(), Refusal> {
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
        parcels: mpsc::UnboundedSender<Parcel>,
    ) -> Result<(), Cut> {
        while let Some(Checkpoint { trees, published, secrets, is_urgent, taken }) = checkpoints.recv().await
        {
            let draft = self.replica.lock().await.draft(trees, published.clone()).await?;
            let mut waiter = Some(taken);
            waiter.take_if(|_| !is_urgent).map(|taken| taken.send(()));
            let _ = parcels.send(Parcel { draft, secrets, published, waiter });
        }
        Ok(())
    }

    async fn push_each(&self, mut parcels: mpsc::UnboundedReceiver<Parcel>) -> Result<(), Cut> {
        let (mut batch, mut on_branch) = (Vec::new(), None);
        while parcels.recv_many(&mut batch, usize::MAX).await > 0 {
            let taken = Vec::from_iter(batch.iter().flat_map(|parcel| parcel.draft.taken.clone()));
            let Parcel { draft: Draft { state, .. }, secrets, published, .. } = &batch[batch.len() - 1];
            self.require_no_credential(state, secrets).await?;
            let must_go = self.post.drain.cancelled().then(|()| sleep(DRAIN_PATIENCE));
            tokio::select! {
                pushed = self.push_patiently(state, &taken) => pushed?,
                () = must_go => return Err(Refusal::obstacle("its last work could not be pushed", "it is done again").into()),
            }
            if *published != on_branch && self.push_branch(published.as_ref()).await {
                on_branch.clone_from(published);
            }
            self.tether.has_pushed(Some(state.clone()));
            for waiter in batch.drain(..).filter_map(|parcel| parcel.waiter) {
                let _ = waiter.send(());
            }
        }
        Ok(())
    }

    async fn push_patiently(&self, state: &Commit, taken: &[String]) -> Result<(), Cut> {
        let (after, began, mut refused_since) = (self.tether.pushed(), Instant::now(), None);
        loop {
            let error = match self.remote.push_state(&self.id, (Some(&after), state), taken).await {
                Ok(has_landed) => return has_landed.then_some(()).ok_or(Cut::Fenced),
                Err(error) => error,
            };
            refused_since = matches!(error, workspace::Error::Refused(_))
                .then(|| refused_since.unwrap_or_else(Instant::now));
            if refused_since.is_some_and(|since| since.elapsed() > REFUSAL_PATIENCE) {
                return Err(Cut::Ending(Ending::new(
                    Reason::Harness,
                    format!("its last work is dropped: {error}"),
                )));
            } else if began.elapsed() > PUSH_PATIENCE {
                return Err(error.into());
            } else if self.tether.news.borrow().trouble.is_none() {
                let trouble = text::one_line(&format!("trying again: {error}"), 600);
                self.say(&trouble);
                self.tether.news.send_modify(|news| news.trouble = Some(trouble));
            }
            sleep(RETRY).await;
        }
    }

    /// The state has the commit too, so nothing is lost if this fails.
    async fn push_branch(&self, commit: Option<&Commit>) -> bool {
        let Some(commit) = commit else { return true };
        self.remote
            .push_branch(&self.id, commit)
            .await
            .inspect_err(|error| self.say(&error.to_string()))
            .is_ok()
    }

    /// All else is redacted, but a tree can't be.
    async fn require_no_credential(&self, state: &Commit, secrets: &Secrets) -> Result<(), Cut> {
        for (path, bytes) in self.checkout.files_new_in(state, &self.tether.pushed()).await? {
            if let Some(name) = secrets.credential_in(&bytes.unwrap_or_default()) {
                let path =
                    path.strip_prefix("trees/").and_then(|it| it.split_once('/')).map_or(&*path, |it| it.1);
                let detail = format!(
                    "the work has the value of {name} in {path}, so it was not pushed, and is dropped"
                );
                return Err(Cut::Ending(Ending::new(Reason::Harness, secrets.redact(&detail))));
            }
        }
        Ok(())
    }
}
