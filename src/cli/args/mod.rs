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
    /// Respond to failed CI, review comments and new commits on a run's pull request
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
        /// The run's id. Default: the run that was last active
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
        /// The run's id
        #[arg(value_parser = run_id)]
        id: RunId,
        /// The message, of up to 100,000 bytes, or `-` to read it from stdin
        text: String,
        #[command(flatten)]
        cluster_args: ClusterArgs,
    },
    /// Stop a run. It can be resumed later
    #[command(after_help = "Example:\n  autopilot stop r1")]
    Stop {
        /// The run's id
        #[arg(value_parser = run_id)]
        id: RunId,
        #[command(flatten)]
        cluster_args: ClusterArgs,
    },
    /// Stop a run, and open its conversation in the agent's own CLI
    #[command(after_help = "Example:\n  autopilot attach r1 && autopilot resume r1")]
    Attach {
        /// The run's id
        #[arg(value_parser = run_id)]
        id: RunId,
        /// Open the conversation of this phase. Default: the latest conversation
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
        /// The run's id
        #[arg(value_parser = run_id)]
        id: RunId,
        /// The labels to set
        #[arg(value_name = "KEY=VALUE", value_parser = pair, required = true)]
        labels: Vec<(String, String)>,
    },
    /// Exit 0 if a verified run covers exactly this checkout, and otherwise 1
    #[command(after_help = "Examples:\n  autopilot gate\n  autopilot gate --rerun --base origin/main")]
    Gate(Gate),
    /// Use the tests to prove what a change does, with no agent and no run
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
        /// The id of a run that is not running. Default: the run that was last active
        #[arg(value_parser = run_id)]
        id: Option<RunId>,
        /// The file to write. Default: a file in the temporary directory, whose path is printed
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Bring an exported run into this checkout
    #[command(after_help = "Example:\n  autopilot import ../r1.tar && autopilot resume")]
    Import {
        /// A file that `autopilot export` wrote. The checkout must have the files that the run started from.
        /// Import only files that you trust, because a run holds the commands that it will execute
        file: PathBuf,
    },
    /// Check a workflow file, and list all its mistakes
    #[command(after_help = "Example:\n  autopilot lint workflows/ship.toml")]
    Lint {
        /// A workflow's name or file. Default: the project's autopilot.toml, else the built-in workflow
        /// `default`. The exit code is 2 if it has mistakes, and 3 if an agent that it names is not found
        #[arg(value_name = "NAME|FILE")]
        workflow: Option<String>,
        #[command(flatten)]
        roots: Roots,
    },
    /// List every problem that would keep a run from starting, and exit 3 if there is one
    #[command(after_help = "Example:\n  autopilot doctor")]
    Doctor(WorkflowArgs),
    /// Write a commented autopilot.toml that fits this project
    #[command(after_help = "Example:\n  autopilot init")]
    Init,
    /// Watch a run catch a false pass, with no API key or network
    #[command(after_help = "Example:\n  autopilot demo --dir /tmp/leap")]
    Demo {
        /// A new or empty directory for the demo's project. Default: a new temporary directory
        #[arg(long)]
        dir: Option<PathBuf>,
    },
    /// Print a JSON Schema, or the OpenAPI document
    #[command(after_help = "Example:\n  autopilot schema > autopilot.schema.json")]
    Schema {
        /// What to describe: workflow files, rehearsal scripts, report.json or the HTTP API
        #[arg(value_enum, default_value_t)]
        of: Schema,
    },
    /// Print a completion script for a shell
    #[command(
        after_help = "Example:\n  autopilot completions bash > ~/.local/share/bash-completion/completions/autopilot"
    )]
    Completions {
        /// The shell that the script is for
        shell: clap_complete::Shell,
    },
    /// Write the man pages into a directory
    #[command(after_help = "Example:\n  autopilot man ~/.local/share/man/man1")]
    Man {
        /// The directory, which gets one page for each command
        dir: PathBuf,
    },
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
    /// A workflow's name or file. Default: the project's autopilot.toml, else the built-in workflow `default`
    #[arg(long, value_name = "NAME|FILE")]
    pub workflow: Option<String>,
    /// Set an input of the workflow. Repeatable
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
    /// Do only this item of a fan-out (a phase with `for_each`), or the items that match this glob.
    /// Repeatable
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
    /// The run's id: up to 64 letters, digits, `-` and `_`. Default: a new id that sorts by time. If the run
    /// exists, it is continued without fresh attempts, so a CI job can be retried safely. It must then have
    /// the same goal, workflow, inputs and model
    #[arg(long, value_name = "ID", value_parser = run_id)]
    pub run_id: Option<RunId>,
    #[command(flatten)]
    pub choice: WorkflowArgs,
    /// Read the goal from this file, or from stdin if it is `-`
    #[arg(long, value_name = "FILE|-", conflicts_with = "goal")]
    pub goal_file: Option<PathBuf>,
    /// Use this model in every phase that has the same back end as the first phase, until a phase escalates
    /// to another model
    #[arg(long, value_name = "M")]
    pub model: Option<String>,
    /// The most that the run may spend, in dollars. Default: the workflow's `limits.budget_usd`
    #[arg(long, value_name = "N", value_parser = dollars)]
    pub budget_usd: Option<Usd>,
    /// Label the run. Labels are shown in the report, and passed to commands and the agent. Repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    pub label: Vec<(String, String)>,
    /// Use this script in place of a real model, at no cost, on a throw-away copy of the project
    #[arg(long, value_name = "SCRIPT")]
    pub rehearse: Option<PathBuf>,
    /// Rehearse in the project itself, and not on a copy. The script's tool calls really change it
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
    /// Print the agent's arguments, environment and directory, with secrets hidden, and start nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Start the run in the background, and return once it has started
    #[arg(long, conflicts_with = "dry_run")]
    pub detach: bool,
    /// Print the report as JSON. The summary goes to stderr
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub cluster_args: ClusterArgs,
}

#[derive(Args)]
pub struct Resume {
    /// The run's id. Default: the run that was last active
    #[arg(value_parser = run_id)]
    pub id: Option<RunId>,
    /// The same as ID
    #[arg(long, value_name = "ID", value_parser = run_id, conflicts_with = "id")]
    pub run_id: Option<RunId>,
    /// A new budget for the whole run, in dollars, including what it has already spent. It also replaces the
    /// budget of a phase that has used up its own
    #[arg(long, value_name = "N", value_parser = dollars)]
    pub budget_usd: Option<Usd>,
    /// A hint for the agent's next turn, and for each phase or item that failed or was interrupted. A run
    /// that has passed refuses it, unless a phase with a prompt runs again
    #[arg(long, value_name = "TEXT")]
    pub note: Option<String>,
    /// Give an input another value. The final checks run again, and so do commands that use the input. A
    /// phase that an agent has passed stays passed, unless its `when` or its items depend on the input
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    pub set: Vec<(String, String)>,
    /// Run this phase or item again, and all that follow it. It may be a path, such as 'migrate[a]/qa'. The
    /// working tree is left as it is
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
    /// Go on without this failed item, or the failed items that match this glob. Repeatable
    #[arg(long, value_name = "ITEM")]
    pub give_up: Vec<String>,
    /// Confirm that an interrupted `publish` command succeeded, so that it is not run again
    #[arg(long, conflicts_with = "from")]
    pub published: bool,
    /// Also publish the uncommitted and untracked files that you have added since the run stopped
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
    /// The run's id. The exit code is 3 if nothing in the run is waiting for a decision
    #[arg(value_parser = run_id)]
    pub id: RunId,
    /// The phase to decide on. Default: the phase that is waiting
    pub phase: Option<String>,
    /// Decide on the tool call with this number, which `status` shows. It is required if several calls are
    /// waiting
    #[arg(long, value_name = "N")]
    pub call: Option<u64>,
    #[command(flatten)]
    pub cluster_args: ClusterArgs,
}

#[derive(Args)]
pub struct Gate {
    /// A run's id, or a directory of evidence. Default: the evidence of the run that ended on this checkout's
    /// files
    #[arg(value_name = "ID|DIR")]
    pub evidence: Option<String>,
    /// Run the final checks again, and don't rely on their recorded results
    #[arg(long)]
    pub rerun: bool,
    /// Use the checks, inputs and policy of this branch, and compare tests with the merge base
    #[arg(long, value_name = "REF")]
    pub base: Option<String>,
    /// The workflow to take the checks from. Default: the base's autopilot.toml, else the built-in workflow
    /// `verify`
    #[arg(long, value_name = "NAME|FILE", requires = "base")]
    pub workflow: Option<String>,
    /// Set an input of the base's workflow. Repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair, requires = "base")]
    pub set: Vec<(String, String)>,
    /// What the tests have to show. With `change`, some test must fail without the change and pass with it.
    /// Default: `none`
    #[arg(long, value_name = "change|none", requires_all = ["rerun", "base"])]
    pub claim: Option<WorkClaim>,
    /// Accept all review points: the changes that only a person can judge, such as a deleted test
    #[arg(long, requires_all = ["rerun", "base"])]
    pub accept: bool,
    /// Let the checks write anywhere, on a machine that can't confine them
    #[arg(long, requires = "rerun")]
    pub no_confine: bool,
    /// Accept the evidence of a rehearsal
    #[arg(long)]
    pub allow_rehearsal: bool,
    /// Print the verdict as JSON, with `passed`, `run_id`, `tree`, `reasons`, `cautions` and `checks`
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Verify {
    /// Take the checks from this branch, and compare with the merge base. Default: origin's default branch, else `main` or `master`
    #[arg(long, value_name = "REF")]
    pub base: Option<String>,
    /// What the tests have to show. With `change`, some test must fail without the change and pass with it.
    /// Default: `none`
    #[arg(long, value_name = "change|none")]
    pub claim: Option<WorkClaim>,
    /// Accept all review points: the changes that only a person can judge, such as a deleted test
    #[arg(long)]
    pub accept: bool,
    /// The workflow to take the checks from. Default: the base's autopilot.toml, else the built-in workflow
    /// `verify`
    #[arg(long, value_name = "NAME|FILE")]
    pub workflow: Option<String>,
    /// Set an input of that workflow, such as `test`. Repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    pub set: Vec<(String, String)>,
    /// How long to look for parts of the diff that no test needs. Default: the workflow's
    /// `limits.hunk_timeout`
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    pub hunk_timeout: Option<std::time::Duration>,
    /// Let the checks write anywhere, on a machine that can't confine them
    #[arg(long)]
    pub no_confine: bool,
    /// Print the result as JSON, with `base`, `merge_base`, `tree`, `proof`, `checks` and `cautions`
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Report {
    /// The run's id. Default: the run that was last active
    #[arg(value_parser = run_id)]
    pub id: Option<RunId>,
    /// The format of the report
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub format: Format,
    /// Summarise all runs except rehearsals: the pass rate, the cost by phase, model and agent, the most
    /// common blockers, and tool use
    #[arg(long, conflicts_with = "id")]
    pub all: bool,
}

#[derive(Args)]
pub struct Diff {
    /// The run's id. Default: the run that was last active. Into a pipe, the diff is an exact patch for `git
    /// apply`, so secrets in it are not redacted
    #[arg(value_parser = run_id)]
    pub id: Option<RunId>,
    /// Show only what this phase changed
    #[arg(long)]
    pub phase: Option<String>,
    /// Show only the files, and how much each has changed
    #[arg(long)]
    pub stat: bool,
}

#[derive(Args)]
pub struct Graph {
    /// A workflow's name or file, or a run's id. Default: the project's autopilot.toml, else the built-in
    /// workflow `default`
    #[arg(value_name = "NAME|FILE|ID")]
    pub subject: Option<String>,
    /// Draw this run. Without an id, draw the run that was last active
    #[arg(long, value_name = "ID", value_parser = run_id, conflicts_with = "subject")]
    pub run: Option<Option<RunId>>,
    /// The format of the drawing. SVG shows only the outermost phases. The others also show inner phases, and
    /// up to 40 items
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub format: GraphFormat,
}

#[derive(Args)]
pub struct Undo {
    /// The run's id. Default: the run that was last active. If you have since edited the same lines as the
    /// run, nothing is changed and the exit code is 3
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
    /// Remove just these runs, whatever their age. Default: remove the worktrees of all runs that are not
    /// running, and the runs that are older than --older-than
    #[arg(value_name = "ID", value_parser = run_id)]
    pub ids: Vec<RunId>,
    /// Remove the runs that have been idle for this long. Default: 30d
    #[arg(long, value_name = "AGE", value_parser = age)]
    pub older_than: Option<Duration>,
    /// Also remove evidence of that age, even if it is committed, unless it covers the current checkout
    #[arg(long)]
    pub evidence: bool,
    /// Show what would be removed, and remove nothing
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
