//! Judges one tree: runs a workflow's checks on it, and proves what they show of the change from its base.
//!
//! The runner and the gate both come in through [`run_checks`]. Nothing here knows of a run's state, and nothing is
//! journaled; a caller who wants to follow along passes an [`Observer`].

mod baseline;
mod changes;
mod conflicts;
mod flaky;
mod memory;
mod new_files;
mod observed;
mod plan;
mod private_files;
mod proof;
mod read_only;
mod red;
mod run;
mod scratch;
mod services;
mod single;
#[cfg(test)]
mod tests;

pub use self::baseline::{Baseline, Recorded, record_baseline, record_baseline_in_copy};
pub use self::changes::describe_changes;
pub use self::conflicts::check_conflicts;
pub use self::memory::Memory;
pub use self::observed::{Observed, check_observations};
pub use self::plan::{PlannedCheck, final_checks};
pub use self::private_files::{UsersOwn, check_new_files, uncommitted_secrets};
pub use self::proof::Excuses;
pub use self::read_only::without_forbidden_changes;
pub use self::run::{Comparing, OnChange, Request, run_checks};
pub use self::scratch::ScratchCopy;
use crate::checks::Checked;
use crate::disk::DiskError;
use crate::system::SystemError;
use crate::workspace;

/// Why a tree could not be judged. A check that fails is no error.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error(transparent)]
    Workspace(#[from] workspace::Error),
    #[error(transparent)]
    System(#[from] SystemError),
    #[error("a template cannot be rendered: {0}")]
    Template(#[from] minijinja::Error),
}

/// Hears of each command that is run. An error of its own stops the checks.
pub trait Observer {
    type Error: From<Error>;

    async fn before_command(&self, check: &str) -> Result<(), Self::Error>;

    async fn after_check(&self, checked: &Checked) -> Result<(), Self::Error>;

    /// Called before the working tree is looked at again, even if the commands were cut off.
    async fn after_commands(&self) -> Result<(), Self::Error>;
}

pub struct NoObserver;

impl Observer for NoObserver {
    type Error = Error;

    async fn before_command(&self, _: &str) -> Result<(), Error> {
        Ok(())
    }

    async fn after_check(&self, _: &Checked) -> Result<(), Error> {
        Ok(())
    }

    async fn after_commands(&self) -> Result<(), Error> {
        Ok(())
    }
}
