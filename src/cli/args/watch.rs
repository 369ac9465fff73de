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
    /// Show only the runs that have this label. Repeatable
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
    /// The run's id. Default: the run that was last active
    #[arg(value_parser = run_id)]
    pub id: Option<RunId>,
    /// Keep printing until the run ends
    #[arg(long, short)]
    pub follow: bool,
    /// Show only the phase with this name or path, with its items and inner phases
    #[arg(long, value_name = "PHASE")]
    pub phase: Option<String>,
    /// Show only the calls of this tool
    #[arg(long, value_name = "TOOL")]
    pub tool: Option<String>,
    /// Print one JSON object per line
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
    /// The address and port to listen on. Port 0 takes any free port
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7420")]
    pub listen: String,
    /// A host name by which the server may be reached, besides `localhost` and IP addresses. Repeatable
    #[arg(long, value_name = "NAME")]
    pub allow_host: Vec<String>,
    #[command(flatten)]
    pub patience: IdleArgs,
    #[command(flatten)]
    pub roots: super::Roots,
}
