//! A worker's stretch of a run: claim it, drive it with the embedded runner until it ends or waits, and push as it goes.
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
use crate::engine::{Ending, Reason, Status, WorkerNeed};
use crate::error::RequestError;
use crate::facts::{Commit, RunId};
use crate::runner::{self, Checkpointer, Halt, ResumeRequest, without_process};
use crate::store::{self, portable_files};
use crate::workspace::{self, Remote, Workspace};
use crate::{journal, text};

/// In the worker's directory.
pub const RUNS: &str = "autopilot-runs";
pub const CACHE: &str = "autopilot-cache.git";

/// What stays the same for as long as a worker runs.
pub struct WorkerSettings {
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
pub struct ActivityLink {
    /// Until then, Temporal gives the run to no other worker.
    pub lease: watch::Receiver<Instant>,
    /// The workflow has been cancelled.
    pub cancelled: CancellationToken,
    /// There may be new requests.
    pub new_requests: Arc<Notify>,
    pub heartbeat: watch::Sender<Heartbeat>,
}

/// What a heartbeat tells followers.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Heartbeat {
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
    /// Until the workflow is signalled.
    Park,
    End {
        status: Status,
    },
}

impl ActivityLink {
    fn pushed(&self) -> Commit {
        self.heartbeat.borrow().state.clone().expect("it has been pulled")
    }

    fn has_pushed(&self, state: Option<Commit>) {
        self.heartbeat.send_replace(Heartbeat { state, trouble: None });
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
            () = lapsed => Halt::HandOff,
            () = self.cancelled.cancelled() => Halt::End(Reason::Stopped),
        }
    }
}

/// `None` if the remote has no such run.
pub async fn segment(
    worker: &WorkerSettings,
    id: RunId,
    link: ActivityLink,
) -> Result<Option<Next>, RequestError> {
    // After an outage, this worker may get a run that it is still putting down.
    let _only = workspace::wait_for_lock_file(&worker.dir.join(RUNS).join(format!("{id}.lock"))).await?;
    let (dir, cache) = (worker.dir.join(RUNS).join(&id.0), worker.dir.join(CACHE));
    remove(&dir).await;
    let checkout = Workspace::without_files_checked_out(&dir, &cache, &worker.origin).await?;
    let replica = Mutex::new(Replica::new(checkout.clone(), id.clone(), &worker.remote, None));
    let next =
        Segment { worker, link, remote: Remote::new(&checkout, &worker.remote), checkout, id, replica }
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
    worker: &'a WorkerSettings,
    link: ActivityLink,
    checkout: Workspace,
    id: RunId,
    remote: Remote,
    replica: Mutex<Replica>,
}

/// Why what a run did here does not count.
enum Aborted {
    Fenced,
    /// It ends so, on its last state.
    Ending(Ending),
    Failed(RequestError),
}

impl<T: Into<RequestError>> From<T> for Aborted {
    fn from(refusal: T) -> Self {
        Self::Failed(refusal.into())
    }
}

impl Segment<'_> {
    fn say(&self, text: &str) {
        (self.worker.say)(&format!("run {}: {}", self.id, text::one_line(text, 500)));
    }

    async fn run(&self, cache: &Path) -> Result<Option<Next>, RequestError> {
        if !self.replica.lock().await.pull().await? {
            return Ok(None);
        } else if let Some(next) = self.next_unless_due()? {
            // The last worker may have died between its two pushes.
            let published = store::stored_report(&self.checkout, &self.id)?.commit;
            self.push_branch(published.as_ref()).await;
            return Ok(Some(next));
        }
        match self.claim_and_drive(cache).await {
            Ok(()) => {}
            Err(Aborted::Failed(refusal)) => return Err(refusal),
            Err(Aborted::Ending(ending)) if self.end(&ending).await? => {}
            Err(Aborted::Fenced | Aborted::Ending(_)) => {
                self.say(
                    "another worker has taken the run over, so this worker's unsaved work on it is dropped",
                );
                return Ok(Some(Next::Again));
            }
        }
        let report = store::stored_report(&self.checkout, &self.id)?;
        self.say(&if report.status == Status::Running {
            "handed to another worker".to_owned()
        } else {
            report.headline()
        });
        Ok(Some(self.next_unless_due()?.unwrap_or(Next::Again)))
    }

    /// What the run is waiting for, unless it is to be driven now.
    fn next_unless_due(&self) -> Result<Option<Next>, RequestError> {
        let report = store::stored_report(&self.checkout, &self.id)?;
        let wait = report.waiting_until.and_then(|until| (until - Utc::now()).to_std().ok());
        let is_decided = store::pending_decision(&self.checkout, &report).is_some();
        Ok(match WorkerNeed::of(report.status, report.reason, wait, is_decided) {
            WorkerNeed::Now => None,
            WorkerNeed::After(wait) => Some(Next::Sleep { seconds: wait.as_secs() + 1 }),
            WorkerNeed::OnceDecided => Some(Next::Park),
            WorkerNeed::Never => Some(Next::End { status: report.status }),
        })
    }

    async fn claim_and_drive(&self, cache: &Path) -> Result<(), Aborted> {
        let Self { worker, checkout, id, .. } = self;
        self.link.has_pushed(self.replica.lock().await.base.clone());
        without_process::assign(checkout, id, &worker.name)?
            .map_or(Ok(()), |ending| Err(Aborted::Ending(ending)))?;
        if matches!(self.link.halt().now_or_never(), Some(Halt::HandOff)) || !self.push_final_state().await? {
            return Err(Aborted::Fenced);
        }
        self.say("taken");
        if let Some(head) = journal::start(&checkout.run_dir(id))?.and_then(|start| start.head) {
            let _ = checkout.add_to_cache(cache, &head).await;
        }
        if let Err(error) = checkout.fetch_origin().await {
            self.say(&format!(
                "the branches of `origin` can't be fetched, so the run goes on without them: {error}"
            ));
        }
        let report = store::stored_report(checkout, id)?;
        portable_files::unpack(checkout, &report, true)?;
        if let Some((branch, commit)) = report.branch.as_ref().zip(report.commit.as_ref()) {
            checkout.advance_branch(branch, commit).await?;
        }
        let resuming = runner::resume(
            checkout.clone(),
            id.clone(),
            ResumeRequest { is_retry: true, ..ResumeRequest::default() },
        );
        let runner = tokio::select! {
            runner = resuming => runner.map_err(|it| Aborted::Ending(Ending::new(Reason::WorkerRefused, format!("worker {}: {it}", worker.name))))?,
            halt = self.link.halt() => return halt.ending().map_or(Ok(()), |ending| Err(Aborted::Ending(ending))),
            () = worker.drain.cancelled() => return Ok(()),
        };

        let (checkpointer, checkpoints) = Checkpointer::new(worker.interval, worker.drain.clone());
        let (mut observer, is_cut) = (|_: runner::Update<'_>| {}, CancellationToken::new());
        let halt = async { is_cut.run_until_cancelled(self.link.halt()).await.unwrap_or(Halt::HandOff) };
        let kept = self.push_checkpoints(checkpoints).inspect(|_| is_cut.cancel());
        tokio::join!(runner.with_checkpointer(checkpointer).drive(&mut observer, halt), kept).1?;
        if self.replica.lock().await.is_ahead() {
            Err(RequestError::obstacle(
                "the run's last checkpoint could not be saved",
                "check the worker's disk",
            )
            .into())
        } else {
            Ok(())
        }
    }

    async fn push_final_state(&self) -> Result<bool, RequestError> {
        let mut replica = self.replica.lock().await;
        let has_landed = replica.push(None).await?;
        if has_landed {
            self.link.has_pushed(replica.base.clone());
        }
        Ok(has_landed)
    }

    /// Drops all that has not been pushed.
    async fn end(&self, ending: &Ending) -> Result<bool, RequestError> {
        let pushed = self.link.pushed();
        let mut replica = self.replica.lock().await;
        replica.base = None;
        replica.restore_from(pushed).await?;
        drop(replica);
        without_process::end(&self.checkout, &self.id, ending.clone()).await?;
        let has_landed = self.push_final_state().await?;
        if has_landed {
            without_process::tell_of_end(&self.checkout, &self.id).await?;
        }
        Ok(has_landed)
    }
}
