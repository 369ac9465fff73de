//! A worker's stretch of a run: claim it, drive it with the embedded runner until it ends or parks, and push as it goes.
//!
//! Two things keep two workers from both driving it. The lease stops the agent before Temporal would give the run to
//! another. And each push names the one before, so that once another has claimed the run, none lands.

mod pushing;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;
use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, Notify, watch};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::replica::Replica;
use crate::engine::{Ending, Reason, Status};
use crate::facts::{Commit, RunId};
use crate::runner::{self, Halt, Keeper, Refusal, Resumption, away, luggage, store};
use crate::workspace::{self, Remote, Workspace};
use crate::{journal, text};

/// In the worker's directory.
pub const RUNS: &str = "autopilot-runs";
pub const CACHE: &str = "autopilot-cache.git";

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

impl Segment<'_> {
    fn say(&self, text: &str) {
        (self.post.say)(&format!("run {}: {}", self.id, text::one_line(text, 500)));
    }

    async fn run(&self, cache: &Path) -> Result<Option<Next>, Refusal> {
        if !self.replica.lock().await.pull().await? {
            return Ok(None);
        } else if let Some(next) = self.rest()? {
            // The last worker may have died between its two pushes.
            let published = store::journaled(&self.checkout, &self.id)?.commit;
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
        let report = store::journaled(&self.checkout, &self.id)?;
        self.say(&if report.status == Status::Running { "handed on".to_owned() } else { report.headline() });
        Ok(Some(self.rest()?.unwrap_or(Next::Again)))
    }

    /// What the run is waiting for, unless it is to be driven now.
    fn rest(&self) -> Result<Option<Next>, Refusal> {
        let report = store::journaled(&self.checkout, &self.id)?;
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
        let report = store::journaled(checkout, id)?;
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
            halt = self.tether.halt() => return halt.ending().map_or(Ok(()), |ending| Err(Cut::Ending(ending))),
            () = post.drain.cancelled() => return Ok(()),
        };

        let (keeper, checkpoints) = Keeper::new(post.interval, post.drain.clone());
        let (mut observer, is_cut) = (|_: runner::Update<'_>| {}, CancellationToken::new());
        let halt = async { is_cut.run_until_cancelled(self.tether.halt()).await.unwrap_or(Halt::Leave) };
        let kept = self.keep(checkpoints).inspect(|_| is_cut.cancel());
        tokio::join!(runner.kept_by(keeper).drive(&mut observer, halt), kept).1?;
        match self.replica.lock().await.is_ahead() {
            true => {
                Err(Refusal::obstacle("its last checkpoint could not be taken", "see to the worker's disk")
                    .into())
            }
            false => Ok(()),
        }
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
}
