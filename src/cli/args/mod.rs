//! The command line.

mod backlog;
mod cluster;
mod overview;
mod team;
mod watch;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};

pub use self::backlog::{Backlog, Follow, Land};
pub use self::cluster::{ClusterArgs, Worker};
pub use self::overview::command;
pub use self::team::{Agents, Ask, Assemble, BackendArgs, Delivery, Lookup, Pool, Rendering, Roots};
pub use self::watch::{List, Logs, Serve, Sessions};
use crate::engine::Pilot;
use crate::facts::{NAME_RULE, RunId, Usd, WorkClaim, is_name};
use crate::workflow::Budget;

/// Drives a coding agent through a workflow with nobody watching, and passes only what is proven.
#[derive(Parser)]
#[command(name = "autopilot", version, max_term_width = 100)]
#[command(
    after_help = "Examples:\n  autopilot demo\n  autopilot run \"Fix the leap year bug\"\n  autopilot resume"
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Print debug logs; give it twice for more. RUST_LOG overrides it
    #[arg(short = 'v', global = true, action = clap::ArgAction::Count)]
    pub trace: u8,
    /// This is the process that --detach has started
    #[arg(long, hide = true)]
    pub detached: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Start a run, or continue the one that has this id
    #[command(after_help = "Examples:\n  autopilot run \"Fix the leap year bug\" --run-id r1\n  \
                            autopilot run --goal-file issue.md --set test='make check' --budget-usd 5")]
    Run(Run),
    /// Continue a run that has stopped, with fresh attempts
    #[command(after_help = "Example:\n  autopilot resume r1 --note \"The fixture is wrong, not the parser\"")]
    Resume(Resume),
    /// Work through issues or goal files, each to its own branch and pull request
    #[command(
        after_help = "Examples:\n  autopilot backlog --issues label:autopilot --jobs 4 --budget-usd 50\n  \
                            autopilot backlog --goals todo/ --dry-run"
    )]
    Backlog(Backlog),
    /// Answer red CI, review comments and new commits on a run's pull request
    #[command(after_help = "Example:\n  autopilot follow issue-12")]
    Follow(Follow),
    /// Merge a branch into a run's work, prove the result, and move that branch to it
    #[command(after_help = "Example:\n  autopilot land r1 --onto main")]
    Land(Land),
    /// Give the agent one task or question, and stream its answer
    #[command(
        after_help = "Examples:\n  autopilot ask \"Why does login hang?\" --agent debugger --check 'make test'\n  \
                            git diff | autopilot ask \"Review this\" --agent code-reviewer"
    )]
    Ask(Ask),
    /// List, show and assemble named agents
    #[command(subcommand, after_help = "Example:\n  autopilot agents list")]
    Agents(Agents),
    /// Manage teammates: named agents that work in the background
    #[command(subcommand, after_help = "Example:\n  autopilot pool spawn debugger \"Why does login hang?\"")]
    Pool(Pool),
    /// Serve the pool and runs to an MCP client, on stdio
    #[command(after_help = "Example:\n  claude mcp add autopilot -- autopilot mcp")]
    Mcp(Roots),
    /// Approve a phase, review points or a tool call that wait for you
    #[command(after_help = "Example:\n  autopilot approve r1 && autopilot resume r1")]
    Approve(ApprovalArgs),
    /// Reject a phase, review points or a tool call that wait for you
    #[command(after_help = "Example:\n  autopilot reject r1 --note \"Keep the old flag working\"")]
    Reject {
        /// Your reason. The agent reads it if you reject a tool call, or a phase that has `on_fail`
        #[arg(long, value_name = "TEXT")]
        note: String,
        #[command(flatten)]
        awaited: ApprovalArgs,
    },
    /// Show a run's status, and what to do next
    #[command(after_help = "Example:\n  autopilot status r1 --json")]
    Status {
        /// Default: the latest run
        #[arg(value_parser = run_id)]
        id: Option<RunId>,
        /// Print the report as JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        cluster_args: ClusterArgs,
    },
    /// List this repository's runs, with those that need you first
    #[command(after_help = "Example:\n  autopilot list --verbose --label project=billing")]
    List(List),
    /// Show a run as a conversation
    #[command(
        after_help = "Examples:\n  autopilot logs r1 --follow\n  autopilot logs --phase execute --tool Bash"
    )]
    Logs(Logs),
    /// Send a message to a run's agent
    #[command(after_help = "Example:\n  autopilot send r1 \"Leave the parser alone\"")]
    Send {
        #[arg(value_parser = run_id)]
        id: RunId,
        /// Or - for stdin
        text: String,
        #[command(flatten)]
        cluster_args: ClusterArgs,
    },
    /// Stop a run. It can be resumed later
    #[command(after_help = "Example:\n  autopilot stop r1")]
    Stop {
        #[arg(value_parser = run_id)]
        id: RunId,
        #[command(flatten)]
        cluster_args: ClusterArgs,
    },
    /// Stop a run, and open its conversation in the agent's own CLI
    #[command(after_help = "Example:\n  autopilot attach r1 && autopilot resume r1")]
    Attach {
        #[arg(value_parser = run_id)]
        id: RunId,
        /// The conversation of this phase. Default: the latest
        #[arg(long)]
        phase: Option<String>,
    },
    /// List Claude Code's sessions of this project, whoever started them
    #[command(after_help = "Example:\n  autopilot sessions --json")]
    Sessions(Sessions),
    /// Serve a page and an HTTP API for this repository's runs
    #[command(after_help = "Example:\n  autopilot serve --listen 127.0.0.1:8080")]
    Serve(Serve),
    /// Take runs from a Temporal server, and run them on this machine
    #[command(
        after_help = "Example:\n  autopilot worker --temporal localhost:7233 --remote git@host:runs.git --dir /var/lib/autopilot"
    )]
    Worker(Worker),
    /// Set a run's labels. An empty value removes one
    #[command(after_help = "Example:\n  autopilot label r1 project=billing issue=42")]
    Label {
        #[arg(value_parser = run_id)]
        id: RunId,
        #[arg(value_name = "KEY=VALUE", value_parser = pair, required = true)]
        labels: Vec<(String, String)>,
    },
    /// Check that a verified run covers exactly this checkout, as CI would
    #[command(after_help = "Examples:\n  autopilot gate\n  autopilot gate --rerun --base origin/main")]
    Gate(Gate),
    /// Prove what any change does, by its tests. It needs no agent and no run
    #[command(
        after_help = "Examples:\n  autopilot verify\n  autopilot verify --base origin/main --claim change"
    )]
    Verify(Verify),
    /// Print a run's report, and rebuild its evidence
    #[command(
        after_help = "Examples:\n  autopilot report r1 --format html > /tmp/r1.html\n  autopilot report --all"
    )]
    Report(Report),
    /// Show what a run, or one of its phases, changed
    #[command(after_help = "Example:\n  autopilot diff r1 --phase execute")]
    Diff(Diff),
    /// Draw a workflow, or a run with each phase's status
    #[command(
        after_help = "Examples:\n  autopilot graph migrate\n  autopilot graph r1 --format svg > /tmp/r1.svg"
    )]
    Graph(Graph),
    /// Take a run's changes out of the working tree, and keep your own
    #[command(
        after_help = "Examples:\n  autopilot undo\n  autopilot undo r1 --to execute\n  autopilot undo r1 --redo"
    )]
    Undo(Undo),
    /// Remove worktrees and old runs, after saving any unmerged work
    #[command(after_help = "Examples:\n  autopilot clean --dry-run\n  autopilot clean --older-than 7d")]
    Clean(Clean),
    /// Write a run to one file, to resume it on another machine
    #[command(after_help = "Example:\n  autopilot export r1 --output ../r1.tar")]
    Export {
        /// Default: the latest run
        #[arg(value_parser = run_id)]
        id: Option<RunId>,
        /// Default: a file in the temporary directory, whose path is printed
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Bring an exported run into this checkout
    #[command(after_help = "Example:\n  autopilot import ../r1.tar && autopilot resume")]
    Import { file: PathBuf },
    /// Check a workflow file, and list all its mistakes
    #[command(after_help = "Example:\n  autopilot lint workflows/ship.toml")]
    Lint {
        /// Default: the project's autopilot.toml, else the built-in workflow
        #[arg(value_name = "NAME|FILE")]
        workflow: Option<String>,
        #[command(flatten)]
        roots: Roots,
    },
    /// Show everything that would keep a run from starting
    #[command(after_help = "Example:\n  autopilot doctor")]
    Doctor(WorkflowArgs),
    /// Write a commented autopilot.toml that fits this project
    #[command(after_help = "Example:\n  autopilot init")]
    Init,
    /// Watch a run catch a false pass, with no API key or network
    #[command(after_help = "Example:\n  autopilot demo --dir /tmp/leap")]
    Demo {
        /// A new or empty directory. Default: a new temporary one
        #[arg(long)]
        dir: Option<PathBuf>,
    },
    /// Print a JSON Schema, or the OpenAPI document
    #[command(after_help = "Example:\n  autopilot schema > autopilot.schema.json")]
    Schema {
        #[arg(value_enum, default_value_t)]
        of: Schema,
    },
    /// Print a completion script for a shell
    #[command(
        after_help = "Example:\n  autopilot completions bash > ~/.local/share/bash-completion/completions/autopilot"
    )]
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a directory
    #[command(after_help = "Example:\n  autopilot man ~/.local/share/man/man1")]
    Man { dir: PathBuf },
    /// Serve a rehearsal script until stdin closes. For the project's own tests; it may change at any time
    #[command(hide = true)]
    ScriptedModel {
        script: PathBuf,
        #[arg(long)]
        log: Option<PathBuf>,
    },
}

/// Which workflow, with which inputs.
#[derive(Args)]
pub struct WorkflowArgs {
    /// Default: the project's autopilot.toml, else the built-in workflow
    #[arg(long, value_name = "NAME|FILE")]
    pub workflow: Option<String>,
    /// Give an input of the workflow
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    pub set: Vec<(String, String)>,
    #[command(flatten)]
    pub roots: Roots,
    #[command(flatten)]
    pub driving: BackendArgs,
}

/// Which items of a fan-out are done.
#[derive(Args)]
pub struct Items {
    /// Do only this item of a fan-out, or those that match this glob
    #[arg(long, value_name = "ITEM")]
    only: Vec<String>,
    /// Do only the first N items of a fan-out
    #[arg(long, value_name = "N")]
    limit: Option<NonZeroUsize>,
}

impl From<Items> for Pilot {
    fn from(Items { only, limit }: Items) -> Self {
        Self { only, limit: limit.map(NonZeroUsize::get) }
    }
}

#[derive(Args)]
pub struct Run {
    /// What you want done
    pub goal: Option<String>,
    /// Default: a new id that sorts by time
    #[arg(long, value_name = "ID", value_parser = run_id)]
    pub run_id: Option<RunId>,
    #[command(flatten)]
    pub choice: WorkflowArgs,
    /// Read the goal from a file, or from stdin
    #[arg(long, value_name = "FILE|-", conflicts_with = "goal")]
    pub goal_file: Option<PathBuf>,
    /// Use this model in every phase that has the same back end as the first phase
    #[arg(long, value_name = "M")]
    pub model: Option<String>,
    /// The most that the run may spend, in dollars
    #[arg(long, value_name = "N", value_parser = dollars)]
    pub budget_usd: Option<Usd>,
    /// Label the run
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    pub label: Vec<(String, String)>,
    /// Run against a scripted model, for free, on a throw-away copy
    #[arg(long, value_name = "SCRIPT")]
    pub rehearse: Option<PathBuf>,
    /// Rehearse in the project itself. The script's tools really run
    #[arg(long, requires = "rehearse")]
    pub in_place: bool,
    /// Leave the checkout alone, and put the result on the branch autopilot/<run-id>
    #[arg(long)]
    pub worktree: bool,
    #[command(flatten)]
    pub items: Items,
    /// Go on with the conversation that the workflow's `host.session_file` names
    #[arg(long = "continue", conflicts_with = "temporal")]
    pub continues: bool,
    /// Include your uncommitted and untracked files in the run's worktree and commit
    #[arg(long)]
    pub allow_dirty: bool,
    /// Show how the agent would be started, and start nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Start the run in the background, and return once it has started
    #[arg(long, conflicts_with = "dry_run")]
    pub detach: bool,
    /// Print the report as JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub cluster_args: ClusterArgs,
}

#[derive(Args)]
pub struct Resume {
    /// Default: the latest run
    #[arg(value_parser = run_id)]
    pub id: Option<RunId>,
    /// The same as ID
    #[arg(long, value_name = "ID", value_parser = run_id, conflicts_with = "id")]
    pub run_id: Option<RunId>,
    /// A new budget for the whole run, in dollars, including what it has spent
    #[arg(long, value_name = "N", value_parser = dollars)]
    pub budget_usd: Option<Usd>,
    /// Tell the agent this in its next turn
    #[arg(long, value_name = "TEXT")]
    pub note: Option<String>,
    /// Give an input another value. The final checks run again, and phases that have passed stay passed
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    pub set: Vec<(String, String)>,
    /// Run this phase or item again, and all that follow it
    #[arg(long, value_name = "PHASE")]
    pub from: Option<String>,
    /// Use the workflow as you have edited it, and run the changed phases again
    #[arg(long)]
    pub reload: bool,
    /// The workflow to reload, if its file has moved
    #[arg(long, value_name = "NAME|FILE", requires = "reload")]
    pub workflow: Option<String>,
    #[command(flatten)]
    pub items: Items,
    /// Do the items that --only or --limit left out
    #[arg(long, conflicts_with_all = ["only", "limit"])]
    pub all_items: bool,
    /// Go on without this failed item, or those that match this glob
    #[arg(long, value_name = "ITEM")]
    pub give_up: Vec<String>,
    /// Confirm that an interrupted `publish` command succeeded, so that it is not run again
    #[arg(long, conflicts_with = "from")]
    pub published: bool,
    /// Also publish the uncommitted and untracked files that you have added since
    #[arg(long)]
    pub allow_dirty: bool,
    /// Start the run in the background, and return once it has started
    #[arg(long)]
    pub detach: bool,
    /// Print the report as JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub cluster_args: ClusterArgs,
}

#[derive(Args)]
pub struct ApprovalArgs {
    #[arg(value_parser = run_id)]
    pub id: RunId,
    /// Default: the one that is waiting
    pub phase: Option<String>,
    /// The tool call with this number, as `status` shows it
    #[arg(long, value_name = "N")]
    pub call: Option<u64>,
    #[command(flatten)]
    pub cluster_args: ClusterArgs,
}

#[derive(Args)]
pub struct Gate {
    /// Default: the evidence of the run that ended on this checkout's files
    #[arg(value_name = "ID|DIR")]
    pub evidence: Option<String>,
    /// Run the final checks again
    #[arg(long)]
    pub rerun: bool,
    /// Use the checks, inputs and policy of this branch, and compare tests with the merge base
    #[arg(long, value_name = "REF")]
    pub base: Option<String>,
    /// The base's workflow. Default: its autopilot.toml, else `verify`
    #[arg(long, value_name = "NAME|FILE", requires = "base")]
    pub workflow: Option<String>,
    /// Give an input of the base's workflow
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair, requires = "base")]
    pub set: Vec<(String, String)>,
    /// With `change`, some test must fail without the change. Default: `none`
    #[arg(long, value_name = "change|none", requires_all = ["rerun", "base"])]
    pub claim: Option<WorkClaim>,
    /// Accept all review points, as a person who has read them
    #[arg(long, requires_all = ["rerun", "base"])]
    pub accept: bool,
    /// Let the checks write anywhere, on a machine that can't confine them
    #[arg(long, requires = "rerun")]
    pub no_confine: bool,
    /// Accept the evidence of a rehearsal
    #[arg(long)]
    pub allow_rehearsal: bool,
    /// Print the verdict as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Verify {
    /// Take the checks from this branch, and compare with the merge base. Default: origin's default branch, else `main` or `master`
    #[arg(long, value_name = "REF")]
    pub base: Option<String>,
    /// With `change`, some test must fail without the change. Default: `none`
    #[arg(long, value_name = "change|none")]
    pub claim: Option<WorkClaim>,
    /// Accept all review points, as a person who has read them
    #[arg(long)]
    pub accept: bool,
    /// The base's workflow. Default: its autopilot.toml, else `verify`
    #[arg(long, value_name = "NAME|FILE")]
    pub workflow: Option<String>,
    /// Give an input of that workflow, such as `test`
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    pub set: Vec<(String, String)>,
    /// How long to look for hunks that no test needs. Default: the workflow's `limits.hunk_timeout`
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    pub hunk_timeout: Option<std::time::Duration>,
    /// Let the checks write anywhere, on a machine that can't confine them
    #[arg(long)]
    pub no_confine: bool,
    /// Print the result as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Report {
    /// Default: the latest run
    #[arg(value_parser = run_id)]
    pub id: Option<RunId>,
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub format: Format,
    /// Summarise all runs
    #[arg(long, conflicts_with = "id")]
    pub all: bool,
}

#[derive(Args)]
pub struct Diff {
    /// Default: the latest run
    #[arg(value_parser = run_id)]
    pub id: Option<RunId>,
    /// Only what this phase changed
    #[arg(long)]
    pub phase: Option<String>,
    /// Only the files, and how much of each
    #[arg(long)]
    pub stat: bool,
}

#[derive(Args)]
pub struct Graph {
    /// A workflow or a run. Default: the project's autopilot.toml, else the built-in workflow
    #[arg(value_name = "NAME|FILE|ID")]
    pub subject: Option<String>,
    /// A run, by default the latest
    #[arg(long, value_name = "ID", value_parser = run_id, conflicts_with = "subject")]
    pub run: Option<Option<RunId>>,
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub format: GraphFormat,
}

#[derive(Args)]
pub struct Undo {
    /// Default: the latest run
    #[arg(value_parser = run_id)]
    pub id: Option<RunId>,
    /// Go back only as far as the end of this phase
    #[arg(long, value_name = "PHASE")]
    pub to: Option<String>,
    /// Reverse the last undo
    #[arg(long, conflicts_with = "to")]
    pub redo: bool,
}

#[derive(Args)]
pub struct Clean {
    /// Remove just these runs, whatever their age
    #[arg(value_name = "ID", value_parser = run_id)]
    pub ids: Vec<RunId>,
    /// Remove the runs that have been idle for this long. Default: 30d
    #[arg(long, value_name = "AGE", value_parser = age)]
    pub older_than: Option<Duration>,
    /// Also remove evidence of that age, even if it is committed, unless it covers the current checkout
    #[arg(long)]
    pub evidence: bool,
    /// Say what would be done, and do nothing
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum GraphFormat {
    #[default]
    Text,
    Mermaid,
    Dot,
    Svg,
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum Format {
    #[default]
    #[value(alias = "md")]
    Markdown,
    Json,
    Html,
    Junit,
    /// A script that replays what the model did
    Rehearsal,
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum Schema {
    #[default]
    Workflow,
    Rehearsal,
    Report,
    Openapi,
}

fn run_id(text: &str) -> Result<RunId, &'static str> {
    is_name(text).then(|| RunId(text.to_owned())).ok_or(NAME_RULE)
}

fn pair(text: &str) -> Result<(String, String), String> {
    match text.split_once('=') {
        Some((key, value)) if is_name(key) => Ok((key.to_owned(), value.to_owned())),
        Some(_) => Err(format!("for the key, {NAME_RULE}")),
        None => Err("expected KEY=VALUE".to_owned()),
    }
}

fn age(text: &str) -> Result<Duration, &'static str> {
    humantime::parse_duration(&text.to_lowercase())
        .map_err(|_| "expected a length of time, such as 12h or 7d")
}

fn dollars(text: &str) -> Result<Usd, &'static str> {
    let amount: f64 =
        text.trim().trim_start_matches('$').parse().map_err(|_| "expected dollars, such as 5 or 0.50")?;
    Ok(Budget::try_from(amount)?.0)
}
