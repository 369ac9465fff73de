//! Carries runs out: does the jobs that the engine asks for, and feeds back what happened.
//!
//! [`start`] and [`resume`] refuse whatever can be refused for free, and give a [`Runner`] that holds the lock.

mod approval;
mod archive;
mod attach;
pub mod away;
mod brief;
mod capabilities;
pub mod cast;
mod checking;
mod clean;
mod command;
mod committing;
mod confinement;
mod dispatch;
mod doctor;
mod drive;
mod elsewhere;
mod equipment;
mod guarding;
mod handover;
mod host;
pub mod inbox;
mod job;
mod keeper;
mod ledger;
mod listing;
mod load;
pub mod luggage;
mod notify;
mod open;
mod preflight;
mod private_files;
mod protecting;
mod pruning;
mod recording;
mod reopen;
mod returning;
mod review;
mod seat;
mod secrets;
mod sessions;
mod setting;
pub mod store;
mod suite;
pub mod taps;
mod task;
#[cfg(feature = "otlp")]
mod telemetry;
mod throwaway;
mod turn;
mod undo;
mod worktrees;

use std::io;

use tokio::sync::oneshot;

pub use self::approval::{Decision, Subject, decide, pending_decision};
pub use self::archive::{export, import};
pub use self::attach::{Attachment, is_attached};
pub use self::away::is_going;
pub use self::clean::{Cleaning, Step, clean};
pub use self::confinement::try_confinement;
pub use self::doctor::{Plan, doctor, dry_run, lint, vet};
pub use self::drive::{Halt, Runner};
pub use self::keeper::{Checkpoint, Keeper};
pub use self::listing::listing;
pub use self::load::{load, load_changed, unreadable};
pub use self::open::{NewRun, sortable_id, start};
pub use self::preflight::Diagnosis;
pub use self::pruning::{Pruned, prune_evidence};
pub use self::recording::rehearsal_of;
pub use self::reopen::{Resumption, resume};
pub use self::review::under_review;
pub use self::secrets::of_workflow as secrets_of;
pub use self::setting::{Order, Setting};
pub use self::suite::{Baseline, FinalCheck};
pub use self::task::{Earlier, Terms, check_prompt};
pub use self::throwaway::Throwaway;
pub use self::undo::{Target, Undone, undo};
use crate::disk::DiskError;
use crate::document::Diagnostics;
use crate::engine::Record;
use crate::evidence::Report;
use crate::facts::Obstacle;
use crate::{journal, workspace};

/// Does `work` on this thread, as every run is.
pub fn block_on<T>(work: impl Future<Output = Result<T, Refusal>>) -> Result<T, Refusal> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    // A thread may still be waiting for an answer at the terminal, or for a hook that never returns.
    runtime.shutdown_background();
    outcome
}

/// What a front end gets to see of a run.
pub enum Update<'a> {
    /// A record, and the report with that record in it.
    Record(&'a Record, &'a Report),
    /// The next piece of a text that the model is writing. It is not stored.
    Writing { text: &'a str, is_last: bool },
    /// A question of yes or no. To drop the sender is to say that nobody is there.
    Question { what: String, reply: oneshot::Sender<bool> },
}

/// Why there is no run, or why one has not been touched.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    Usage(String),
    #[error(transparent)]
    Faults(#[from] Diagnostics),
    #[error("{}", .0.iter().map(Obstacle::to_string).collect::<Vec<_>>().join("\n"))]
    Obstacles(Vec<Obstacle>),
    #[error(transparent)]
    Lock(#[from] workspace::LockError),
    #[error(transparent)]
    Trouble(Trouble),
}

impl Refusal {
    /// The same cause, where more is known of the cure.
    pub fn with_cure(self, cure: String) -> Self {
        Self::obstacle(self.cause(), cure)
    }

    pub fn cause(&self) -> String {
        Obstacle::from_message(&self.to_string()).cause
    }

    pub fn obstacle(cause: impl Into<String>, cure: impl Into<String>) -> Self {
        Self::Obstacles(vec![Obstacle::new(cause, cure)])
    }
}

/// The harness itself can't go on. A phase that fails is not trouble; it is an event.
#[derive(Debug, thiserror::Error)]
pub enum Trouble {
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error(transparent)]
    Journal(#[from] journal::Error),
    #[error(transparent)]
    Workspace(#[from] workspace::Error),
    #[error("cannot run a command: {0}")]
    Process(#[from] io::Error),
    #[error(transparent)]
    Database(#[from] crate::database::Error),
    #[error("a template failed: {0}")]
    Template(#[from] minijinja::Error),
    #[error("the disk is full")]
    Full,
    /// An event could not be journaled. The reason has been dealt with where that happened.
    #[error("the journal takes no more events")]
    Unrecorded,
}

impl<T: Into<Trouble>> From<T> for Refusal {
    fn from(trouble: T) -> Self {
        Self::Trouble(trouble.into())
    }
}

impl Trouble {
    pub fn is_disk_full(&self) -> bool {
        match self {
            Self::Disk(error)
            | Self::Journal(journal::Error::Disk(error))
            | Self::Workspace(workspace::Error::Disk(error)) => error.is_full(),
            Self::Full => true,
            Self::Journal(_)
            | Self::Workspace(_)
            | Self::Process(_)
            | Self::Database(_)
            | Self::Template(_)
            | Self::Unrecorded => false,
        }
    }
}
