//! The arguments of `backlog`, `follow` and `land`.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args};

use super::{WorkflowArgs, dollars, run_id};
use crate::facts::{RunId, Usd};

#[derive(Args)]
#[command(group = ArgGroup::new("source").required(true))]
pub struct Backlog {
    /// Work on the open issues that this GitHub search finds. The default workflow is then `fix-issue`
    #[arg(long, value_name = "QUERY", group = "source", allow_hyphen_values = true)]
    pub issues: Option<String>,
    /// Take each file in this folder as a goal
    #[arg(long, value_name = "DIR", group = "source")]
    pub goals: Option<PathBuf>,
    #[command(flatten)]
    pub choice: WorkflowArgs,
    /// Use this model in every phase that has the same back end as the first phase, until a phase escalates
    /// to another model
    #[arg(long, value_name = "M")]
    pub model: Option<String>,
    /// The maximum number of runs at once
    #[arg(long, value_name = "N", default_value = "1")]
    pub jobs: NonZeroUsize,
    /// The most that all runs together may spend, in dollars
    #[arg(long, value_name = "TOTAL", value_parser = dollars)]
    pub budget_usd: Option<Usd>,
    /// The most that each run may spend, in dollars. Default: the workflow's budget
    #[arg(long, value_name = "N", value_parser = dollars)]
    pub each_usd: Option<Usd>,
    /// Post the agent's reason on an issue if it finds nothing to change, or is blocked
    #[arg(long, conflicts_with = "goals")]
    pub comment: bool,
    /// Keep polling for new goals, and keep following the open pull requests
    #[arg(long)]
    pub watch: bool,
    #[command(flatten)]
    pub polling: Polling,
    /// Go on in the background once the first run has begun. It prints where its log is, and how to stop it
    #[arg(long, conflicts_with = "dry_run")]
    pub detach: bool,
    /// List what would be started or resumed, and start nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Print the table as JSON. Each of its `goals` has `run_id`, `status`, `outcome`, `proof`, `cost_usd`,
    /// `pull_request` and `next`
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Polling {
    /// The time between two polls. While nothing happens, it grows to five times this
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = interval)]
    pub interval: Duration,
}

#[derive(Args)]
pub struct Follow {
    /// The id of the run that opened the pull request
    #[arg(value_parser = run_id)]
    pub id: RunId,
    /// Respond to what has happened so far, and don't wait for more
    #[arg(long)]
    pub once: bool,
    #[command(flatten)]
    pub polling: Polling,
    /// Print the report as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Land {
    /// The id of a verified run that has its own worktree
    #[arg(value_parser = run_id)]
    pub id: RunId,
    /// The branch to move. Default: the branch that was checked out when the run started
    #[arg(long, value_name = "BRANCH")]
    pub onto: Option<String>,
    /// Print the report as JSON
    #[arg(long)]
    pub json: bool,
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    let is_sensible = |time: &Duration| !time.is_zero() && *time <= Duration::from_secs(24 * 3600);
    humantime::parse_duration(&text.to_lowercase())
        .ok()
        .filter(is_sensible)
        .ok_or("expected a length of time of up to a day, such as 30s or 5m")
}
