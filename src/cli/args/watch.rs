//! The arguments of the commands that watch runs.

use std::time::Duration;

use clap::Args;

use super::{ClusterArgs, age, pair, run_id};
use crate::facts::RunId;

#[derive(Args)]
pub struct List {
    /// Also show tokens, labels, branch and pull request
    #[arg(long)]
    pub verbose: bool,
    /// Only runs that have this label
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    pub label: Vec<(String, String)>,
    #[command(flatten)]
    pub patience: IdleArgs,
    /// Print a JSON array
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub cluster_args: ClusterArgs,
}

#[derive(Args)]
pub struct Logs {
    /// Default: the latest run
    #[arg(value_parser = run_id)]
    pub id: Option<RunId>,
    /// Keep printing until the run ends
    #[arg(long, short)]
    pub follow: bool,
    /// Only this phase, with its items and inner phases
    #[arg(long, value_name = "PHASE")]
    pub phase: Option<String>,
    /// Only the calls of this tool
    #[arg(long, value_name = "TOOL")]
    pub tool: Option<String>,
    /// Print one JSON object a line
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub cluster_args: ClusterArgs,
}

#[derive(Args)]
pub struct IdleArgs {
    /// Show an agent as idle once it has been silent for this long
    #[arg(long, value_name = "TIME", value_parser = age, default_value = "30s", env = "AUTOPILOT_IDLE_AFTER")]
    pub idle_after: Duration,
}

#[derive(Args)]
pub struct Sessions {
    #[command(flatten)]
    pub patience: IdleArgs,
    /// Print a JSON array
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Serve {
    /// An address and a port. Port 0 takes any that is free
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7420")]
    pub listen: String,
    /// A name by which the server may be reached, besides `localhost` and IP addresses
    #[arg(long, value_name = "NAME")]
    pub allow_host: Vec<String>,
    #[command(flatten)]
    pub patience: IdleArgs,
    #[command(flatten)]
    pub roots: super::Roots,
}
