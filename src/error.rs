//! The two ways in which autopilot itself says no. A phase that fails is neither of them; it is an event.

use std::io;

use crate::disk::DiskError;
use crate::document::Diagnostics;
use crate::facts::Obstacle;
use crate::system::SystemError;
use crate::{database, forge, journal, verify, workspace};

/// Why a request, such as to start, resume or undo a run, has been refused. Nothing has been changed or spent.
#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error("{0}")]
    Usage(String),
    /// The same, where each mistake is in a known part of the request.
    #[error("{}", Obstacle::all_in_words(.0))]
    WrongValues(Vec<Obstacle>),
    /// A workflow or another file of the user's has mistakes in it.
    #[error(transparent)]
    InvalidFile(#[from] Diagnostics),
    #[error("{}", Obstacle::all_in_words(.0))]
    Obstacles(Vec<Obstacle>),
    #[error(transparent)]
    Lock(#[from] workspace::LockError),
    #[error(transparent)]
    Harness(HarnessError),
}

impl RequestError {
    pub fn obstacle(cause: impl Into<String>, advice: impl Into<String>) -> Self {
        Self::Obstacles(vec![Obstacle::new(cause, advice)])
    }

    pub fn wrong_value(field: &str, message: &str) -> Self {
        Self::WrongValues(vec![Obstacle::from_message(message).about(field)])
    }

    pub fn obstacles(&self) -> Vec<Obstacle> {
        match self {
            Self::WrongValues(all) | Self::Obstacles(all) => all.clone(),
            Self::InvalidFile(faults) => vec![Obstacle::new(faults.to_string(), "").about("workflow")],
            Self::Usage(_) | Self::Lock(_) | Self::Harness(_) => {
                vec![Obstacle::from_message(&self.to_string())]
            }
        }
    }

    pub fn unreadable(name: impl std::fmt::Display, error: &io::Error) -> Self {
        Self::Usage(format!("cannot read {name}: {error}"))
    }

    /// Keeps the cause, for a caller who knows better what to do about it.
    #[cfg(feature = "temporal")]
    pub fn with_advice(self, advice: String) -> Self {
        Self::obstacle(self.cause(), advice)
    }

    pub fn cause(&self) -> String {
        Obstacle::from_message(&self.to_string()).cause
    }
}

impl<T: Into<HarnessError>> From<T> for RequestError {
    fn from(error: T) -> Self {
        Self::Harness(error.into())
    }
}

/// Why the harness can't go on: the disk, git or the operating system has failed it.
#[derive(Debug, thiserror::Error)]
pub enum HarnessError {
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error(transparent)]
    Journal(#[from] journal::Error),
    #[error(transparent)]
    Workspace(#[from] workspace::Error),
    #[error(transparent)]
    System(#[from] SystemError),
    #[error(transparent)]
    Database(#[from] database::Error),
    #[error(transparent)]
    Forge(#[from] forge::Error),
    /// The branch could not be pushed, or its pull request could not be opened or updated.
    #[error("{0}")]
    PullRequest(String),
    #[error("a template cannot be rendered: {0}")]
    Template(#[from] minijinja::Error),
    #[error("check `{check}` needs `{program}`, which is not installed")]
    MissingProgram { check: String, program: String },
    #[error("the disk is full")]
    DiskFull,
    /// An event could not be journaled. The reason has been dealt with where that happened.
    #[error("the journal cannot be written")]
    Unrecorded,
}

impl From<verify::Error> for HarnessError {
    fn from(error: verify::Error) -> Self {
        match error {
            verify::Error::Disk(error) => error.into(),
            verify::Error::Workspace(error) => error.into(),
            verify::Error::System(error) => error.into(),
            verify::Error::Template(error) => error.into(),
        }
    }
}

impl HarnessError {
    pub fn is_disk_full(&self) -> bool {
        match self {
            Self::Disk(error)
            | Self::Journal(journal::Error::Disk(error))
            | Self::Workspace(workspace::Error::Disk(error)) => error.is_full(),
            Self::DiskFull => true,
            Self::Journal(_)
            | Self::Workspace(_)
            | Self::System(_)
            | Self::Database(_)
            | Self::Forge(_)
            | Self::PullRequest(_)
            | Self::Template(_)
            | Self::MissingProgram { .. }
            | Self::Unrecorded => false,
        }
    }
}
