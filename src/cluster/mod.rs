//! Runs on many machines. It holds no rule about runs.
//!
//! All that a run is, and all that people say to it, moves through a git remote. Temporal hears only the run's id: it
//! queues the run, gives it to a worker, notices if that dies, and passes a ring of the bell on.

mod follower;
mod mirror;
mod replica;
mod segment;
#[cfg_attr(not(feature = "temporal"), path = "temporal/absent.rs")]
mod temporal;

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::follower::Follower;
pub use self::mirror::{Mirror, adopt_all, refresh_all, steer, stop};
pub use self::temporal::{Server, work};
use crate::facts::RunId;

/// Where runs are sent.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Cluster {
    /// Without these, Temporal's own variables and profile decide.
    pub address: Option<String>,
    pub namespace: Option<String>,
    pub task_queue: String,
    pub remote: String,
}

impl Cluster {
    /// Run ids are unique only on one remote, and each remote has a queue of its own.
    fn workflow_id(&self, id: &RunId) -> String {
        format!("{}/{id}", self.task_queue)
    }
}

pub struct Worker {
    pub cluster: Cluster,
    /// The project's own remote, unless that is the cluster's.
    pub origin: Option<String>,
    pub dir: PathBuf,
    pub slots: usize,
    pub heartbeat_timeout: Duration,
    /// How long its runs may go on after SIGTERM.
    pub grace: Duration,
    /// Takes a line for its log.
    pub say: fn(&str),
}

/// What Temporal knows of a run.
#[derive(Clone, Default, PartialEq)]
pub struct Pulse {
    /// It changes whenever the run's state may have.
    beat: String,
    /// Why its worker, or the last one, could not go on.
    trouble: Option<String>,
    /// How the workflow has ended, if it has.
    end: Option<String>,
}
