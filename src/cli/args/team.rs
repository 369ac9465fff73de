//! The part of the command line that is about named agents, single tasks and teammates.

use std::path::PathBuf;

use clap::{Args, Subcommand, ValueEnum};

use super::{dollars, run_id};
use crate::backend::{Backend, Driver};
use crate::catalog::{AssemblyRequest, tools};
use crate::facts::{RunId, Usd};
use crate::runner::{AgentSources, TaskOptions};
use crate::workflow::Task;

#[derive(Args)]
pub struct Roots {
    /// A directory of agent files, which is searched before the project's own. Repeatable
    #[arg(long, value_name = "DIR", env = "AUTOPILOT_AGENT_ROOT", value_parser = absolute)]
    pub agent_root: Vec<PathBuf>,
}

impl From<Roots> for AgentSources {
    fn from(roots: Roots) -> Self {
        Self { roots: roots.agent_root, known: None }
    }
}

/// Which agent to drive.
#[derive(Args)]
pub struct BackendArgs {
    /// Use this back end in place of the workflow's: claude, codex, acp or command
    #[arg(long, value_name = "NAME", value_parser = backend)]
    backend: Option<Backend>,
    /// The command line that starts the agent of an `acp` or `command` back end
    #[arg(long, value_name = "COMMAND", requires = "backend")]
    agent_command: Option<String>,
}

impl From<BackendArgs> for Option<Driver> {
    fn from(BackendArgs { backend, agent_command }: BackendArgs) -> Self {
        backend.map(|backend| Driver { backend, command: agent_command })
    }
}

/// To clap, one value.
type Names = Vec<String>;

/// How a task is worked on.
#[derive(Args)]
pub struct TaskArgs {
    /// Run as this named agent
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// A command that must pass afterwards. If it fails, the agent tries again
    #[arg(long, value_name = "COMMAND")]
    check: Option<String>,
    /// The model to use in place of the named agent's own
    #[arg(long, value_name = "M")]
    model: Option<String>,
    /// The most that one task may spend, in dollars
    #[arg(long, value_name = "N", value_parser = dollars)]
    budget_usd: Option<Usd>,
    /// Give the agent only the tools and skills of this toolset from the project's autopilot.toml
    #[arg(long, value_name = "NAME")]
    toolset: Option<String>,
    /// Give the agent only these tools, such as "Read,Bash(git diff *),memory"
    #[arg(long, value_name = "LIST", value_parser = names)]
    tools: Option<Names>,
    /// Give the agent only these skills, separated by commas
    #[arg(long, value_name = "LIST", value_parser = names)]
    skills: Option<Names>,
    /// Leave the checkout alone, and put the work on a branch
    #[arg(long)]
    worktree: bool,
    /// Take uncommitted and untracked files along into the worktree
    #[arg(long, requires = "worktree")]
    allow_dirty: bool,
    #[command(flatten)]
    driving: BackendArgs,
}

impl From<TaskArgs> for TaskOptions {
    fn from(
        TaskArgs { agent, check, model, budget_usd, toolset, tools, skills, worktree, allow_dirty, driving }: TaskArgs,
    ) -> Self {
        Self {
            task: Task { agent, toolset, tools, skills, check, driver: driving.into() },
            model,
            budget_usd,
            worktree,
            allow_dirty,
        }
    }
}

#[derive(Args)]
pub struct Ask {
    /// What you want done or answered. Whatever is piped in goes along as context
    pub prompt: String,
    #[command(flatten)]
    pub how: TaskArgs,
    /// Go on with the conversation that has this session id, or with that of this run
    #[arg(long, value_name = "ID")]
    pub session: Option<String>,
    /// Go on with the conversation of the last `ask`
    #[arg(long = "continue", conflicts_with = "session")]
    pub continues: bool,
    /// The run's id: up to 64 letters, digits, `-` and `_`. Default: a new id that sorts by time
    #[arg(long, value_name = "ID", value_parser = run_id)]
    pub run_id: Option<RunId>,
    #[command(flatten)]
    pub roots: Roots,
    /// Print the outcome as JSON, in place of the answer
    #[arg(long)]
    pub json: bool,
}

/// Whose view of the installed agents to take.
#[derive(Args)]
pub struct Lookup {
    /// The workflow whose agents and settings to use. Default: the project's autopilot.toml
    #[arg(long, value_name = "NAME|FILE")]
    pub workflow: Option<String>,
    #[command(flatten)]
    pub roots: Roots,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum Agents {
    /// List the named agents, where each comes from, and the files that were skipped
    #[command(after_help = "Example:\n  autopilot agents list --agent-root ../team-agents")]
    List(Lookup),
    /// Show a named agent as autopilot has read it
    #[command(after_help = "Example:\n  autopilot agents show code-reviewer")]
    Show {
        /// The agent's name, as `agents list` shows it
        name: String,
        #[command(flatten)]
        lookup: Lookup,
    },
    /// Build the smallest agent that fits a problem, from what is installed
    #[command(
        after_help = "Examples:\n  autopilot agents assemble \"the orders query is slow\" --explain\n  \
                            autopilot agents assemble \"the orders query is slow\" --format workflow > slow.toml"
    )]
    Assemble(Assemble),
}

#[derive(Args)]
pub struct Assemble {
    /// A description of the problem that the agent is for
    pub problem: String,
    /// Include this part whatever its rank, such as skill:release-notes. Repeatable
    #[arg(long, value_name = "KIND:NAME")]
    pub pin: Vec<String>,
    /// The share of the best score that a part must reach, from 0 to 1
    #[arg(long, value_name = "SHARE", default_value_t = AssemblyRequest::THRESHOLD)]
    pub threshold: f64,
    /// The maximum number of parts
    #[arg(long, value_name = "N", default_value_t = AssemblyRequest::MAX_PARTS)]
    pub max_parts: usize,
    /// The maximum number of tokens that the parts may add, by estimate
    #[arg(long, value_name = "N", default_value_t = AssemblyRequest::MAX_TOKENS)]
    pub max_tokens: usize,
    /// Print an agent file, or a workflow that is ready to run
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub format: Rendering,
    /// Also show the ranking, and why each part was taken or left
    #[arg(long)]
    pub explain: bool,
    #[command(flatten)]
    pub lookup: Lookup,
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum Rendering {
    #[default]
    Agent,
    Workflow,
}

#[derive(Args)]
pub struct Delivery {
    /// Wait for the task to end, print its answer, and exit with its run's exit code
    #[arg(long)]
    pub wait: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum Pool {
    /// List the teammates
    #[command(after_help = "Example:\n  autopilot pool list")]
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Find teammates by name, description or past work, even with typos
    #[command(after_help = "Example:\n  autopilot pool find \"login bug\"")]
    Find {
        /// The text to look for in each teammate's name, agent, messages, answers and findings
        text: String,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Add a teammate, and give it its first task
    #[command(after_help = "Examples:\n  autopilot pool spawn debugger \"Why does login hang?\"\n  \
                            autopilot pool spawn api --agent implementer --worktree --check 'make test' \"Add /health\"")]
    Spawn {
        /// The teammate's name. Without --agent, it is also the name of its agent
        name: String,
        /// The first task, or `-` to read it from stdin
        task: String,
        #[command(flatten)]
        how: Box<TaskArgs>,
        /// A command that gets each outcome as JSON on its stdin
        #[arg(long, value_name = "COMMAND")]
        notify: Option<String>,
        #[command(flatten)]
        roots: Roots,
        #[command(flatten)]
        delivery: Delivery,
    },
    /// Show a teammate's status, and its last answer
    #[command(after_help = "Example:\n  autopilot pool check debugger")]
    Check {
        /// The teammate's name
        name: String,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Send a teammate a message. If it is busy, the message waits its turn
    #[command(after_help = "Example:\n  autopilot pool message debugger \"Now fix it\" --wait")]
    Message {
        /// The teammate's name
        name: String,
        /// The message, or `-` to read it from stdin
        text: String,
        #[command(flatten)]
        delivery: Delivery,
    },
    /// Resume a teammate that was interrupted
    #[command(after_help = "Example:\n  autopilot pool resume debugger")]
    Resume {
        /// The teammate's name
        name: String,
        #[command(flatten)]
        delivery: Delivery,
    },
    /// Interrupt a teammate, and drop its queue
    #[command(after_help = "Example:\n  autopilot pool stop debugger")]
    Stop {
        /// The teammate's name
        name: String,
    },
    /// Take an idle teammate out of the pool. Its runs stay
    #[command(after_help = "Example:\n  autopilot pool remove debugger")]
    Remove {
        /// The teammate's name
        name: String,
    },
    /// Be a teammate's process. Only autopilot starts this
    #[command(hide = true)]
    Work { name: String },
}

fn absolute(text: &str) -> std::io::Result<PathBuf> {
    std::path::absolute(text)
}

fn backend(text: &str) -> Result<Backend, &'static str> {
    serde_json::from_value(text.to_lowercase().into()).map_err(|_| "expected claude, codex, acp or command")
}

fn names(text: &str) -> Result<Names, String> {
    tools::listed(text).map_err(|rest| format!("expected names with commas between them, at `{rest}`"))
}
