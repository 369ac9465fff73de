//! A conversation with a coding agent, in terms that no wire format shows through.
//!
//! A [`Session`] is driven from outside: its owner takes each [`Output`], and answers those with a [`Ticket`].
//! The agent waits for that answer, so whatever the owner does first has happened before the tool runs.

mod account_tools;
mod acp;
mod claude;
mod codex;
mod command;
mod install;
mod link;
mod mcp;
mod peer;
mod session;
mod shown;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use regex::Captures;
use serde_json::Value;

pub use self::account_tools::account_tool_denial;
pub use self::acp::is_unpriced;
pub use self::claude::{PastSession, Progress, past_sessions};
pub use self::codex::prepare_home;
pub use self::install::{Installed, locate, program};
pub use self::peer::bridge::run_if_helper_process;
pub use self::session::{Session, Ticket};
pub use self::shown::shown;
use crate::backend::{Backend, Profile};
use crate::catalog;
use crate::confine::Confinement;
use crate::confine::shell::Helper;
use crate::facts::{Action, Call, Fault, NodePath, Obstacle, SessionId, Subagent, Timestamp, Usage, Usd};
use crate::process::{CI, Launch, guardian};
use crate::workflow::AgentSettings;

/// Everything that a process is started with. To change any of it takes a restart.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options {
    pub program: PathBuf,
    pub dir: PathBuf,
    pub settings: AgentSettings,
    /// autopilot's own variables.
    pub variables: BTreeMap<String, String>,
    /// How long a command that the workflow asks the agent to run may take.
    pub longest_command: Option<Duration>,
    /// Where [exit codes](crate::shell::ExitCodes) are asked for, if those of this agent's commands can be learned.
    pub exit_codes: Option<PathBuf>,
    /// The run's record, which the directories of its phases are links into.
    pub record_dir: Option<PathBuf>,
    pub sandbox: bool,
    /// Where its commands may write.
    pub confinement: Option<Confinement>,
    pub isolation: Option<Isolation>,
    /// The address of a scripted model, to be used in place of any real one.
    pub scripted_model: Option<String>,
    /// The model that the agent takes by itself, if the preflight has seen that.
    pub default_model: Option<String>,
    pub tools: Vec<Tool>,
    pub subagents: Vec<Arc<catalog::Agent>>,
    /// Under a cap in dollars or tokens, it must not work unless its spend can be read.
    pub cap: Option<Cap>,
}

#[derive(Clone, Debug)]
pub struct Cap {
    /// What is left when the process starts, from which the agent's own limit is set in case autopilot's count fails.
    pub dollars_left: Option<Usd>,
    /// The phase whose cap that is, unless it is the run's.
    pub owner: Option<NodePath>,
}

/// The agent's own limit stays right as it spends, so only another cap takes a restart.
impl PartialEq for Cap {
    fn eq(&self, other: &Self) -> bool {
        (&self.owner, self.dollars_left.is_some()) == (&other.owner, other.dollars_left.is_some())
    }
}

/// For a Codex that has nothing of the user's but their login, and that can't leave its sandbox.
#[derive(Clone, Debug, PartialEq)]
pub struct Isolation {
    pub home: PathBuf,
    pub writes: bool,
}

/// Where agents keep their conversations, logs and logins: the agent's program, a variable that moves a directory, the
/// directory's usual place in the home directory, and the places in it. Their settings are not among them.
const AGENT_STATE: &[(&str, &str, &str, &[&str])] = &[
    ("opencode", "XDG_DATA_HOME", ".local/share", &["opencode"]),
    ("opencode", "XDG_STATE_HOME", ".local/state", &["opencode"]),
    ("gemini", "GEMINI_CLI_HOME", "", &[".gemini/tmp", ".gemini/history", ".gemini/oauth_creds.json"]),
    ("qwen", "QWEN_HOME", ".qwen", &["debug", "projects", "tmp", "oauth_creds.json"]),
    ("claude", "CLAUDE_CONFIG_DIR", ".claude", &["debug", "projects", "session-env", "shell-snapshots"]),
    ("aider", "HOME", "", &[".aider"]),
];

/// The places of the agents whose programs `command` names.
fn state_places(command: &str) -> impl Iterator<Item = PathBuf> {
    let named = AGENT_STATE.iter().filter(move |(program, ..)| command.contains(program));
    named.flat_map(|(_, variable, usual, places)| {
        let dir = crate::paths::from_variable_or_home(Some(variable), usual);
        places.iter().filter_map(move |place| Some(dir.as_ref()?.join(place)))
    })
}

impl Options {
    /// For an agent that is confined as a whole, because autopilot has no way to wrap each of its commands.
    fn confinement_of_process(&self) -> Option<Confinement> {
        let is_wrapped_whole = matches!(self.settings.driver.backend, Backend::Acp | Backend::Command);
        let state = state_places(self.settings.driver.command.as_deref().unwrap_or_default());
        Some(self.confinement.clone().filter(|_| is_wrapped_whole)?.allow(state))
    }

    /// What starts the commands of Claude Code and Codex. The agent's own sandbox can't start under its rules, so it
    /// takes their place.
    fn shell_helper(&self) -> Option<Helper<'_>> {
        let (confinement, exit_codes) = (self.confinement.as_ref(), self.exit_codes.as_deref());
        (!self.sandbox && (confinement.is_some() || exit_codes.is_some())).then(|| Helper {
            // If this program can't be found, no guardian has started the agent either.
            program: guardian::executable_for_agent(false).unwrap_or_else(|_| "false".to_owned()),
            confinement,
            exit_codes,
        })
    }

    /// No proxy can reach a scripted model.
    fn loopback_variables(&self) -> Vec<(&'static str, &'static str)> {
        let names = ["NO_PROXY", "no_proxy"].into_iter().filter(|_| self.scripted_model.is_some());
        names.map(|name| (name, "127.0.0.1,localhost")).collect()
    }
}

/// What can be learned for free about whether a session will work.
#[derive(Default)]
pub struct Readiness {
    /// Who pays, in words.
    pub billing: Option<String>,
    pub obstacles: Vec<Obstacle>,
    pub warnings: Vec<String>,
    /// Variables that the settings files set.
    pub variables: Vec<(String, String)>,
    pub model: Option<String>,
    /// The agent reckons with Anthropic's list prices, and somebody else sends the bill.
    pub is_cost_estimated: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tool {
    pub name: String,
    pub description: String,
    pub schema: Value,
}

#[derive(Clone, Debug)]
pub enum Opening {
    New(SessionId),
    Resume(SessionId),
    /// A new conversation that starts as a copy of another, up to and with the message `at` if one is given.
    Fork {
        id: SessionId,
        from: SessionId,
        at: Option<String>,
    },
}

impl Opening {
    pub fn fresh() -> Self {
        Self::New(new_id())
    }

    pub fn fork(from: SessionId, at: Option<String>) -> Self {
        Self::Fork { id: new_id(), from, at }
    }
}

fn new_id() -> SessionId {
    SessionId(uuid::Uuid::new_v4().to_string())
}

#[derive(Clone, Debug, PartialEq)]
pub struct Prompt {
    /// Always taken as plain text.
    pub text: String,
    /// A slash command with its arguments, which `text` goes along with.
    pub command: Option<String>,
}

#[derive(Debug)]
pub enum Output {
    /// A line of the conversation, verbatim.
    Message {
        tag: &'static str,
        line: String,
    },
    /// A piece of what the main agent is writing.
    Delta(String),
    /// That text is whole.
    Written,
    /// A subagent has begun, or has been resumed.
    Delegated(Subagent),
    /// The model has begun a response, or is about to be asked again with no checkpoint first.
    Responding,
    Tool(ToolStep),
    /// All spend so far has been reported, and the model is about to be asked again. Answer with
    /// [`Answer::Proceed`] or [`Answer::Halt`].
    Checkpoint(Ticket),
    Spent {
        usage: Usage,
        /// The conversation's running total, if the agent keeps one.
        meter: Option<Usage>,
    },
    ModelChanged {
        from: String,
        to: String,
    },
    /// The conversation goes on under another id.
    Moved(SessionId),
    Compacted,
    Warning(String),
    /// The subscription has moved into paid overage, until this time if that is known.
    Overage(Option<Timestamp>),
    Ended(TurnOutcome),
}

#[derive(Debug)]
pub enum ToolStep {
    /// Answer with [`Answer::Proceed`], [`Answer::Allow`] or [`Answer::Deny`].
    Wanted(Ticket, ToolUse),
    /// The agent's own rules don't allow the call. Answer with [`Answer::Allow`] or [`Answer::Deny`].
    NeedsPermission(Ticket, ToolUse),
    /// The agent's own rules have denied the call.
    /// With the reason, if it was a hook of the user's own.
    Denied(ToolUse, Option<String>),
    /// The call is over, and nobody was asked: it failed too early, or the agent does not ask about its kind.
    Unasked(ToolUse, ToolResult),
    /// A call of one of [`Options::tools`]. Answer with [`Answer::Result`].
    Called { ticket: Ticket, name: String, arguments: Value },
    /// Answer with [`Answer::Proceed`].
    Ended(Ticket, ToolUse, Box<ToolResult>),
}

#[derive(Debug)]
pub struct ToolUse {
    pub call: Call,
    pub action: Action,
    /// The command, the path, or whatever else says most about it.
    pub detail: String,
    pub input: Box<Value>,
}

#[derive(Debug, Default)]
pub struct ToolResult {
    pub failed: bool,
    pub exit_code: Option<i32>,
    pub duration_ms: Option<u64>,
    /// The end of a successful command's output.
    pub output: Option<String>,
    /// What else it printed, where that is told apart.
    pub errors: Option<String>,
}

#[derive(Debug)]
pub enum Answer {
    /// No objection. The agent's own rules still apply. A command is given at least `time_limit`.
    Proceed {
        time_limit: Option<Duration>,
    },
    /// It may run without asking.
    Allow {
        time_limit: Option<Duration>,
    },
    Deny(String),
    /// Go on, and tell the model this first. Only for a ticket that [can steer](Ticket::can_steer).
    Tell(String),
    /// End the turn here.
    Halt,
    Result(Result<String, String>),
}

#[derive(Debug, PartialEq)]
pub enum TurnOutcome {
    Finished {
        cut_short: Option<String>,
        last_message: String,
        last_message_id: Option<String>,
    },
    /// It was halted or interrupted, as its owner asked.
    Stopped,
    Faulted(Fault),
}

/// A piece of a conversation that is over. `within` is the call that started the subagent, if it is a subagent's.
pub enum Recorded {
    /// Where the agent worked.
    Directory(String),
    Said {
        within: Option<String>,
        text: String,
    },
    Called {
        within: Option<String>,
        id: String,
        tool: String,
        input: serde_json::Map<String, Value>,
    },
}

/// From a line that a journal has kept.
pub fn recorded(line: &str) -> Vec<Recorded> {
    let frame = parse(line);
    if frame["method"].is_string() { codex::recorded(&frame) } else { claude::recorded(&frame) }
}

/// What the main agent says in a line that a journal has kept.
pub fn said(line: &str) -> Vec<String> {
    if !line.starts_with('{') {
        return Vec::from_iter((!line.trim().is_empty()).then(|| line.to_owned()));
    }
    let said = recorded(line).into_iter().filter_map(|piece| match piece {
        Recorded::Said { within: None, text } => Some(text),
        Recorded::Said { .. } | Recorded::Called { .. } | Recorded::Directory(_) => None,
    });
    said.chain(acp::said_in(&parse(line))).collect()
}

/// The agent's own interactive CLI, on a conversation that no process of ours has. Else why there is none.
pub fn interactive(options: &Options, id: &SessionId) -> Result<Launch, String> {
    // With a person there, a command may wait for an answer.
    let variables = options.variables.clone().into_iter().filter(|(name, _)| name != CI.0).collect();
    let options = &Options { variables, exit_codes: None, ..options.clone() };
    match options.settings.driver.profile() {
        Profile::Claude => Ok(claude::interactive(options, id)),
        _ if options.scripted_model.is_some() => {
            Err("in a rehearsal, only Claude Code's conversations can be opened".to_owned())
        }
        Profile::Codex => {
            let launch = Launch::new(&options.program, ["resume", &id.0], &options.dir);
            Ok(launch.set(options.settings.env.clone()).set(options.variables.clone()))
        }
        Profile::OpenCode => {
            let words = options.settings.driver.words().into_iter().skip(1).take_while(|word| word != "acp");
            let launch =
                Launch::new(&options.program, words.chain([format!("--session={id}")]), &options.dir);
            Ok(launch.set(options.settings.env.clone()).set(options.variables.clone()))
        }
        other @ (Profile::Gemini | Profile::OtherAcp | Profile::Command) => {
            Err(format!("autopilot does not know how to open a conversation of {other}"))
        }
    }
}

/// False only if the conversation is known not to be on this machine.
pub fn has_session(backend: Backend, id: &SessionId) -> bool {
    match backend {
        Backend::Claude => claude::session_file::find(id).is_some(),
        Backend::Codex => codex::session_file(id).is_some(),
        Backend::Acp | Backend::Command => true,
    }
}

/// The files in which agents keep their settings and logins, which a command of theirs can print.
pub fn settings_files(project: &std::path::Path) -> Vec<PathBuf> {
    let in_home = |variable, usual| crate::paths::from_variable_or_home(Some(variable), usual);
    let places = [
        (Some(catalog::user_dir()), &["settings.json", ".credentials.json"][..]),
        (in_home("CLAUDE_CONFIG_DIR", ""), &[".claude.json"]),
        (Some(codex::home()), &["auth.json", "config.toml"]),
        (in_home("XDG_CONFIG_HOME", ".config"), &["opencode/opencode.json"]),
        (in_home("XDG_DATA_HOME", ".local/share"), &["opencode/auth.json"]),
        (Some(project.to_owned()), &[".claude/settings.json", ".claude/settings.local.json", ".mcp.json"]),
    ];
    places
        .iter()
        .flat_map(|(dir, names)| names.iter().filter_map(|name| Some(dir.as_ref()?.join(name))))
        .collect()
}

/// The file that holds a conversation, for the agents that keep each in one.
pub fn session_file(id: &SessionId) -> Option<PathBuf> {
    claude::session_file::find(id).or_else(|| codex::session_file(id))
}

/// Where such a file goes on this machine, by its name.
pub fn place_for_session(name: &str, project: &std::path::Path) -> PathBuf {
    let id = || SessionId(name.trim_end_matches(".jsonl").to_owned());
    codex::place_for(name).unwrap_or_else(|| claude::session_file::place_for(&id(), project))
}

/// The argument that says most about a call.
fn gist(input: &Value) -> String {
    let keys = [
        "command",
        "pattern",
        "url",
        "query",
        "skill",
        "description",
        "status",
        "title",
        "host",
        "key",
        "action",
        "prompt",
    ];
    keys.iter().find_map(|key| input[key].as_str()).unwrap_or_default().to_owned()
}

/// Null if the line is not JSON. JavaScript writes half a surrogate pair where it has cut a string; that is repaired.
fn parse(line: &str) -> Value {
    let escapes = pattern!(r"(?i)\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)|\\.");
    let repair =
        |escape: &Captures<'_>| escape.get(1).map_or_else(|| escape[0].to_owned(), |_| '\u{fffd}'.into());
    serde_json::from_str(line)
        .or_else(|_| serde_json::from_str(&escapes.replace_all(line, repair)))
        .unwrap_or_default()
}
