//! The arguments of the commands that watch runs.

use std::time::Duration;

use clap::Args;

use super::{age, pair, run_id};
use crate::facts::RunId;

#[derive(Args)]
pub struct List {
    /// Also show tokens, labels, branch and pull request
    #[arg(long)]
    pub verbose: bool,
    /// Only runs that have this label
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    pub label: Vec<(String, String)>,
    /// How long a run has to be quiet to count as idle
    #[arg(long, value_name = "TIME", value_parser = age, default_value = "30s", env = "AUTOPILOT_IDLE_AFTER")]
    pub idle_after: Duration,
    /// Print a JSON array
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Logs {
    /// Default: the latest run
    #[arg(value_parser = run_id)]
    pub id: Option<RunId>,
    /// Go on until the run ends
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
}
