//! A workflow as it is written. The doc comments here become the JSON Schema that editors show.

mod agent;
mod phase;
mod tools;

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroU64};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toml::Spanned;

pub use self::agent::{Agent, Definition, McpServer, SettingSource, Toolset};
pub use self::phase::{Check, Escalate, Phase};
pub use self::tools::{Github, Knowledge, Tool, Worker};
use crate::document::Period;
use crate::facts::Usd;

type Text = Spanned<String>;

/// An autopilot workflow: a graph of phases, and the checks that prove each one.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "autopilot workflow")]
pub struct File {
    /// Shown in reports. Default: the file's name.
    pub name: Option<String>,
    /// What the workflow is for, in one line.
    pub description: Option<String>,
    /// Leave the checkout alone, as `run --worktree` does.
    pub worktree: bool,
    /// A command that makes a new worktree fit to work in, such as "npm ci". Default: what the lock files call for.
    #[schemars(with = "Option<String>")]
    pub setup: Option<Text>,
    /// Values given with `--set NAME=VALUE`.
    #[schemars(with = "BTreeMap<String, Input>")]
    pub inputs: BTreeMap<Text, Input>,
    /// How the agent is started. A phase overrides single keys under `[phase.agent]`.
    pub agent: Agent,
    /// Named agents, which come before all that are installed.
    #[schemars(with = "BTreeMap<String, Definition>")]
    pub agents: BTreeMap<Text, Definition>,
    pub toolsets: BTreeMap<String, Toolset>,
    /// Commands that an agent can be given as tools.
    #[schemars(with = "Vec<Tool>")]
    pub tool: Vec<Spanned<Tool>>,
    /// Programs that run while the agent and the checks need them, one of each for each working tree.
    #[schemars(with = "Vec<Service>")]
    pub service: Vec<Spanned<Service>>,
    pub knowledge: Option<Knowledge>,
    pub github: Option<Github>,
    #[schemars(with = "Option<Worker>")]
    pub codex_worker: Option<Spanned<Worker>>,
    pub limits: Limits,
    pub policy: Policy,
    pub preconditions: Preconditions,
    pub evidence: Evidence,
    pub host: Host,
    pub notify: Notify,
    pub commit: Commit,
    /// Push the run's branch, and open one pull request for it. The run then works in a worktree.
    pub pull_request: Option<PullRequest>,
    /// The phases. Each follows the one above it, unless it says what it `needs`.
    #[schemars(with = "Vec<Phase>")]
    pub phase: Vec<Spanned<Phase>>,
}

/// How the run's branch is named, and its commits are worded.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Commit {
    /// A template. Default: "autopilot/{{ run.id }}".
    #[schemars(with = "Option<String>")]
    pub branch: Option<Text>,
    /// A template that can also name `subject`, `body` and `issue`, such as "fix: {{ subject }}\n\n{{ body }}".
    #[schemars(with = "Option<String>")]
    pub message: Option<Text>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PullRequest {
    /// The git remote to push to. A template; if it is empty, nothing is pushed. Default: "origin".
    #[schemars(with = "Option<String>")]
    pub remote: Option<Text>,
    /// The branch to merge into. A template. Default: the repository's default branch.
    #[schemars(with = "Option<String>")]
    pub base: Option<Text>,
}

/// A program such as a dev server or a database.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(extend("required" = ["name", "run"]))]
pub struct Service {
    /// Commands get its port as `$AUTOPILOT_PORT_NAME`.
    #[schemars(with = "Option<String>")]
    pub name: Option<Text>,
    /// A bash command that stays in the foreground, and listens on `$PORT`.
    #[schemars(with = "Option<String>")]
    pub run: Option<Text>,
    /// A bash command that succeeds once the service can be used. Default: its port takes connections.
    #[schemars(with = "Option<String>")]
    pub ready: Option<Text>,
    /// How long it may take to get ready. Default: "2m".
    pub timeout: Option<Period>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Input {
    /// Shown when the input is missing.
    pub description: Option<String>,
    /// Without a default or `detect`, the input must be given.
    pub default: Option<Scalar>,
    /// Look for the value in the project before falling back on the default.
    pub detect: Option<Detect>,
}

/// Text, a number or a boolean.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "toml::Value")]
#[schemars(with = "ScalarSchema")]
pub struct Scalar(pub toml::Value);

#[derive(JsonSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "it only describes a value in the schema")]
enum ScalarSchema {
    Text(String),
    Number(f64),
    Flag(bool),
}

impl TryFrom<toml::Value> for Scalar {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        if value.is_array() || value.is_table() { Err("expected text or a number") } else { Ok(Self(value)) }
    }
}

impl Scalar {
    pub fn text(&self) -> String {
        self.0.as_str().map_or_else(|| self.0.to_string(), str::to_owned)
    }
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Detect {
    /// The project's test command, as its files show it.
    TestCommand,
}

/// What ends a run that does not end by itself.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// Failed attempts that a phase may have. Default: 3.
    pub attempts: Option<NonZeroU32>,
    /// Failures with one fingerprint that stall a phase. Default: 3.
    pub stall_after: Option<NonZeroU32>,
    /// The most that the run may spend, over all resumes. Default: no cap.
    pub budget_usd: Option<Budget>,
    /// The most tokens that the run may use, over all resumes. Default: no cap.
    pub budget_tokens: Option<NonZeroU64>,
    /// The longest that the run may take, without waits for usage limits. Default: "8h".
    pub timeout: Option<Period>,
    /// The longest silence from the agent while no tool is running. Default: "10m".
    pub idle_timeout: Option<Period>,
    /// How long a tool call waits for a person, under `permissions = "ask"`. Default: "5m"; at most "10m".
    #[schemars(with = "Option<Period>")]
    pub ask_timeout: Option<Spanned<Period>>,
    /// The longest that the agent may take to start. Default: "1m".
    pub startup_timeout: Option<Period>,
    /// The longest wait for an outage or a usage limit to end. Default: "6h".
    pub max_wait: Option<Period>,
    /// What to do when a subscription has reached its limit, and further use is paid for. Default: "wait".
    pub overage: Option<Overage>,
    /// The first pause after a fault. Each further one is twice as long. Default: "1s".
    pub backoff: Option<Period>,
    /// Faults in a row that open the circuit breaker. Default: 5.
    pub breaker_after: Option<NonZeroU32>,
    /// The pause between probes while the breaker is open. Default: "60s".
    pub probe_after: Option<Period>,
    /// The most phases and items that run at once. Default: 4.
    pub concurrency: Option<NonZeroU32>,
    /// How long each proof may look for hunks that no test needs. Default: "1m".
    pub hunk_timeout: Option<Period>,
    /// How often `follow` may give the work back to the agent. Default: 5.
    pub follow_ups: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Overage {
    /// Wait until the limit resets, as for any usage limit.
    Wait,
    /// Go on, and pay.
    Allow,
}

/// An amount in US dollars.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "f64")]
pub struct Budget(pub Usd);

impl TryFrom<f64> for Budget {
    type Error = &'static str;

    fn try_from(dollars: f64) -> Result<Self, Self::Error> {
        let sensible = dollars > 0.0 && dollars <= 1e6;
        sensible.then(|| Self(dollars.into())).ok_or("expected dollars: more than 0 and at most a million")
    }
}

/// What the agent may not do.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    /// Globs, relative to the project, of paths that the agent may not change.
    #[schemars(with = "Vec<String>")]
    pub read_only: Vec<Text>,
    /// Commands that the agent may not run. `*` stands for any text.
    pub deny_commands: Vec<String>,
    /// The built-in rules that apply. Default: all of them.
    pub default_denials: Option<Vec<DefaultDenial>>,
    /// Variables whose values are never stored or shown, beside those whose names sound secret.
    pub secrets: Vec<String>,
    /// Globs, relative to the project, of files that the work may hold although they are large or look like credentials.
    #[schemars(with = "Vec<String>")]
    pub allow_files: Vec<Text>,
    pub permissions: Permissions,
    /// Let the agent and the checks write only in the working tree, temporary directories and caches. Default: true.
    /// Where it is written as true, file tools also can't read outside the working tree and the added directories.
    #[schemars(with = "bool", extend("default" = true))]
    pub confine: Option<bool>,
    /// More places where they may write. Each is absolute, starts with `~/`, or is relative to the project.
    #[schemars(with = "Vec<String>")]
    pub writable: Vec<Spanned<String>>,
    /// Run the agent's commands in the CLI's own sandbox.
    pub sandbox: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DefaultDenial {
    /// `sudo`, `doas` and `su`.
    Sudo,
    /// Recursive removal of the root or the home directory.
    RemoveRoot,
    /// `git push` with force.
    ForcePush,
    /// A download that is handed to a shell.
    PipeToShell,
}

/// What happens to a tool call that no rule denies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Permissions {
    /// It runs.
    #[default]
    Auto,
    /// It runs if `allowed_tools` or the CLI's own settings allow it.
    Allowlist,
    /// Like `allowlist`, but anything else is put to a person.
    Ask,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Evidence {
    /// What a commit holds of the evidence. Default: "summary", or "all" if the transcript is to be published.
    #[schemars(with = "Option<EvidenceCommit>")]
    pub commit: Option<Spanned<EvidenceCommit>>,
    pub transcript: Transcript,
}

/// The full record stays on the user's machine in any case.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum EvidenceCommit {
    /// One short file with the result, the tree and the rules.
    Summary,
    /// The full record, with its reports and logs.
    All,
    /// Nothing, so a clone has no evidence for the gate.
    None,
}

/// Where the agent's transcript goes. The journal has it in any case.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Transcript {
    /// Into the evidence, but not onto a published branch.
    #[default]
    Local,
    /// Onto a published branch too.
    Published,
    /// Not into the evidence at all.
    None,
}

/// What must hold before the first token is spent.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Preconditions {
    /// Programs that must be on PATH.
    pub programs: Vec<String>,
    /// Variables that must be set and not empty.
    pub variables: Vec<String>,
    /// Paths that must exist, relative to the project.
    pub files: Vec<String>,
    /// Commands that must exit 0 within a minute.
    pub commands: Vec<String>,
    /// A new run must start with no uncommitted or untracked files.
    pub clean_tree: bool,
}

/// Who is told when a run ends, or waits.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Notify {
    /// A bash command, which gets JSON on stdin.
    pub command: Option<String>,
    /// An address to post that JSON to, or `$NAME` for the one in that variable.
    pub webhook: Option<String>,
}

/// Files that other tools on this machine go by. Each path is absolute, starts with `~/`, or is relative to the project.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Host {
    /// It exists for as long as the run lasts. While another program's is there, the run is refused.
    pub lock_file: Option<String>,
    /// It holds the id of the shared session, which `run --continue` goes on with.
    pub session_file: Option<String>,
    /// Each line of `hooks.jsonl` is also added to this file.
    pub hook_log: Option<String>,
}
