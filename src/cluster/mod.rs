//! Runs on many machines. It holds no rule about runs.
//!
//! All that a run is, and all that people say to it, moves through a git remote. Temporal hears only the run's id: it
//! queues the run, gives it to a worker, notices if that dies, and signals the worker when there is a new request.

#[cfg(not(feature = "temporal"))]
mod absent;
#[cfg(feature = "temporal")]
mod follower;
#[cfg(feature = "temporal")]
mod mirror;
#[cfg(feature = "temporal")]
mod replica;
#[cfg(feature = "temporal")]
mod segment;
#[cfg(feature = "temporal")]
mod temporal;

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

#[cfg(not(feature = "temporal"))]
pub use self::absent::{Follower, Mirror, adopt_all, refresh_all, steer, stop, work};
#[cfg(feature = "temporal")]
pub use self::{
    follower::Follower,
    mirror::{Mirror, adopt_all, refresh_all, steer, stop},
    temporal::work,
};

/// Where runs are sent.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Cluster {
    /// Without these, Temporal's own variables and profile decide.
    pub address: Option<String>,
    pub namespace: Option<String>,
    pub task_queue: String,
    pub remote: String,
}

#[cfg_attr(not(feature = "temporal"), expect(dead_code))]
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
