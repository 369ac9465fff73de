//! The arguments for runs on a cluster.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;

use super::age;
use crate::cluster::Cluster;

const TASK_QUEUE: &str = "autopilot";

/// A run that was sent from this repository is found without these.
#[derive(Args, Default)]
#[command(next_help_heading = "On a cluster")]
pub struct ClusterArgs {
    /// The Temporal server, as HOST:PORT
    #[arg(long, value_name = "ADDR", requires = "remote")]
    pub temporal: Option<String>,
    /// The git remote that stores the runs. All clients and workers of a task queue must use the same one
    #[arg(long, value_name = "URL", requires = "temporal", value_parser = remote)]
    remote: Option<String>,
    #[command(flatten)]
    queue: Queue,
}

#[derive(Args, Default)]
struct Queue {
    /// The Temporal namespace. Default: $TEMPORAL_NAMESPACE, else that of Temporal's profile, else `default`
    #[arg(long, value_name = "NAME", requires = "remote")]
    namespace: Option<String>,
    /// The Temporal task queue. Default: $TEMPORAL_TASK_QUEUE, else `autopilot`
    #[arg(long, value_name = "NAME", requires = "remote")]
    task_queue: Option<String>,
}

impl Queue {
    fn at(&self, address: Option<String>, remote: String) -> Cluster {
        let or = |flag: &Option<String>, name| {
            flag.clone().or(std::env::var(name).ok()).filter(|it| !it.is_empty())
        };
        let task_queue = or(&self.task_queue, "TEMPORAL_TASK_QUEUE").unwrap_or(TASK_QUEUE.to_owned());
        Cluster { address, namespace: or(&self.namespace, "TEMPORAL_NAMESPACE"), task_queue, remote }
    }
}

impl ClusterArgs {
    pub fn cluster(&self) -> Option<Cluster> {
        Some(self.queue.at(self.temporal.clone(), self.remote.clone()?))
    }
}

#[derive(Args)]
pub struct Worker {
    /// The Temporal server, as HOST:PORT. Default: $TEMPORAL_ADDRESS, else that of Temporal's profile
    #[arg(long, value_name = "ADDR")]
    temporal: Option<String>,
    /// The git remote that stores the runs. All clients and workers of a task queue must use the same one
    #[arg(long, value_name = "URL", value_parser = remote)]
    remote: String,
    #[command(flatten)]
    queue: Queue,
    /// The URL that runs get as their `origin` remote. Default: the same as --remote
    #[arg(long, value_name = "URL", value_parser = remote)]
    pub origin: Option<String>,
    /// The worker's scratch directory and cache. Use the same path on all workers, so that the paths in a
    /// conversation stay right when another worker takes the run over
    #[arg(long)]
    pub dir: PathBuf,
    /// The maximum number of runs at once
    #[arg(long, value_name = "N", default_value = "1")]
    pub slots: NonZeroUsize,
    /// How long a worker may be silent before another takes over its runs, from 2s to 24h. Give all workers
    /// the same value
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = heartbeat_timeout)]
    pub heartbeat_timeout: Duration,
    /// How long runs may continue after SIGTERM, before they are handed to other workers
    #[arg(long, value_name = "TIME", default_value = "20s", value_parser = age)]
    pub grace: Duration,
}

impl Worker {
    pub fn cluster(&self) -> Cluster {
        self.queue.at(self.temporal.clone(), self.remote.clone())
    }
}

/// Git runs in other directories than this one.
fn remote(text: &str) -> Result<String, &'static str> {
    let local = Path::new(text).canonicalize().ok().filter(|_| text.contains(['/', '.']));
    let url = local.map_or(text.trim().to_owned(), |path| path.display().to_string());
    Some(url).filter(|url| !url.is_empty()).ok_or("expected the address of a git repository")
}

fn heartbeat_timeout(text: &str) -> Result<Duration, &'static str> {
    Some(age(text)?).filter(|it| (2..=86_400).contains(&it.as_secs())).ok_or("expected from 2s to 24h")
}
