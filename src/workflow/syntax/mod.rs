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

/// A workflow is a graph of phases, with the checks that each one must pass.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "autopilot workflow")]
pub struct File {
    /// Reports show this name. Default: the file's name.
    pub name: Option<String>,
    /// This line says what the workflow is for.
    pub description: Option<String>,
    /// The run works in a git worktree, as with `run --worktree`. Default: false.
    pub worktree: bool,
    /// This command prepares a new worktree. Default: the install command for the project's lock files.
    #[schemars(with = "Option<String>")]
    pub setup: Option<Text>,
    /// These tables declare inputs.
    #[schemars(with = "BTreeMap<String, Input>")]
    pub inputs: BTreeMap<Text, Input>,
    /// This table configures the agent.
    pub agent: Agent,
    /// These tables define named agents.
    #[schemars(with = "BTreeMap<String, Definition>")]
    pub agents: BTreeMap<Text, Definition>,
    /// These tables define toolsets.
    pub toolsets: BTreeMap<String, Toolset>,
    /// These tables define custom tools.
    #[schemars(with = "Vec<Tool>")]
    pub tool: Vec<Spanned<Tool>>,
    /// These tables define services.
    #[schemars(with = "Vec<Service>")]
    pub service: Vec<Spanned<Service>>,
    /// This table configures `knowledge_search`.
    pub knowledge: Option<Knowledge>,
    /// This table configures the `github` tool.
    pub github: Option<Github>,
    /// This table configures `codex_run`.
    #[schemars(with = "Option<Worker>")]
    pub codex_worker: Option<Spanned<Worker>>,
    /// This table sets limits.
    pub limits: Limits,
    /// This table restricts the agent.
    pub policy: Policy,
    /// This table lists preconditions.
    pub preconditions: Preconditions,
    /// This table configures the run's record.
    pub evidence: Evidence,
    /// This table names files for other programs.
    pub host: Host,
    /// This table configures notifications.
    pub notify: Notify,
    /// This table configures commits.
    pub commit: Commit,
    /// This table turns on pull requests.
    pub pull_request: Option<PullRequest>,
    /// These tables define the phases.
    #[schemars(with = "Vec<Phase>")]
    pub phase: Vec<Spanned<Phase>>,
}

/// These templates can use `run.id` and the inputs.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Commit {
    /// This names the run's branch. Default: "autopilot/{{ run.id }}".
    #[schemars(with = "Option<String>")]
    pub branch: Option<Text>,
    /// This words the commit message, and can also use `subject`, `body` and `issue`.
    #[schemars(with = "Option<String>")]
    pub message: Option<Text>,
}

/// The run works in a worktree, pushes its branch and opens one pull request.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PullRequest {
    /// This template names the git remote. If it is empty, nothing is pushed. Default: "origin".
    #[schemars(with = "Option<String>")]
    pub remote: Option<Text>,
    /// This template names the branch to merge into. Default: the repository's default branch.
    #[schemars(with = "Option<String>")]
    pub base: Option<Text>,
}

/// A service is a program, such as a dev server, that the agent and the checks need.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(extend("required" = ["name", "run"]))]
pub struct Service {
    /// Commands find the service's port in `$AUTOPILOT_PORT_<NAME>`.
    #[schemars(with = "Option<String>")]
    pub name: Option<Text>,
    /// This bash command must stay in the foreground and listen on `$PORT`.
    #[schemars(with = "Option<String>")]
    pub run: Option<Text>,
    /// This bash command succeeds once the service is ready. Default: wait for the port.
    #[schemars(with = "Option<String>")]
    pub ready: Option<Text>,
    /// The service has this long to get ready. Default: "2m".
    pub timeout: Option<Period>,
}

/// An input is a value that you give with `--set NAME=VALUE`.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Input {
    /// This text is shown when the input is missing.
    pub description: Option<String>,
    /// This is text, a number or a boolean. Without it or `detect`, the input is required.
    pub default: Option<Scalar>,
    /// With "test_command", autopilot looks for the project's test command before using the default.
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

/// Limits bound a run. Times are written like "90s" or "1h 30m".
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// Each phase gets this many attempts. Default: 3.
    pub attempts: Option<NonZeroU32>,
    /// A phase stalls after failing this often in the same way. Default: 3.
    pub stall_after: Option<NonZeroU32>,
    /// The run may spend this many dollars over all resumes. Default: no cap.
    pub budget_usd: Option<Budget>,
    /// The run may use this many tokens over all resumes. Default: no cap.
    pub budget_tokens: Option<NonZeroU64>,
    /// Each start or resume may run this long, excluding waits for approvals and usage limits. Default: "8h".
    pub timeout: Option<Period>,
    /// The agent may be silent this long while no tool runs. Default: "10m".
    pub idle_timeout: Option<Period>,
    /// A tool call waits this long for permission, at most "10m". Default: "5m".
    #[schemars(with = "Option<Period>")]
    pub ask_timeout: Option<Spanned<Period>>,
    /// The agent has this long to start. Default: "1m".
    pub startup_timeout: Option<Period>,
    /// The run waits this long for an outage or usage limit to end. Default: "6h".
    pub max_wait: Option<Period>,
    /// When a subscription reaches paid overage, "wait" waits for the reset and "allow" pays. Default: "wait".
    pub overage: Option<Overage>,
    /// The first pause after a fault lasts this long, and later pauses double. Default: "1s".
    pub backoff: Option<Period>,
    /// This many faults in a row open the circuit breaker. Default: 5.
    pub breaker_after: Option<NonZeroU32>,
    /// Retries are this far apart while the breaker is open. Default: "60s".
    pub probe_after: Option<Period>,
    /// This many phases and items may run at once. Default: 4.
    pub concurrency: Option<NonZeroU32>,
    /// Each proof may spend this long finding hunks that no test needs. Default: "1m".
    pub hunk_timeout: Option<Period>,
    /// `autopilot follow` may give the agent this many rounds. Default: 5.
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

/// The policy restricts the agent. Paths and globs are relative to the project.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    /// The agent may not change paths that match these globs.
    #[schemars(with = "Vec<String>")]
    pub read_only: Vec<Text>,
    /// The agent may not run these commands. `*` matches any text.
    pub deny_commands: Vec<String>,
    /// These built-in rules apply: "sudo", "remove_root", "force_push" or "pipe_to_shell". Default: all four.
    pub default_denials: Option<Vec<DefaultDenial>>,
    /// These variables are redacted, in addition to those whose names suggest a secret.
    pub secrets: Vec<String>,
    /// Files that match these globs are accepted even if they are large or look like credentials.
    #[schemars(with = "Vec<String>")]
    pub allow_files: Vec<Text>,
    /// "auto" runs any call that no rule denies, "allowlist" runs only allowed tools, and "ask" asks you about the
    /// rest. Default: "auto".
    pub permissions: Permissions,
    /// Writes are confined to the working tree, temporary directories and caches.
    /// An explicit true also confines what file tools read. Default: true.
    #[schemars(with = "bool", extend("default" = true))]
    pub confine: Option<bool>,
    /// These paths are also writable. They may be absolute or start with `~/`.
    #[schemars(with = "Vec<String>")]
    pub writable: Vec<Spanned<String>>,
    /// The agent's commands run in its CLI's own sandbox. Default: false.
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

/// The evidence is the record of a run.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Evidence {
    /// A commit holds a "summary" of the evidence, "all" of it or "none".
    /// Default: "summary", or "all" with a published transcript.
    #[schemars(with = "Option<EvidenceCommit>")]
    pub commit: Option<Spanned<EvidenceCommit>>,
    /// The transcript stays "local", is "published" on the branch, or is left out with "none". Default: "local".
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

/// These conditions must hold before the run spends anything.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Preconditions {
    /// These programs must be on PATH.
    pub programs: Vec<String>,
    /// These variables must be set and not empty.
    pub variables: Vec<String>,
    /// These paths must exist, relative to the project.
    pub files: Vec<String>,
    /// These commands must exit 0 within a minute.
    pub commands: Vec<String>,
    /// A new run requires that nothing is uncommitted or untracked. Default: false.
    pub clean_tree: bool,
}

/// autopilot sends a JSON notification when a run ends or waits.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Notify {
    /// This bash command gets the JSON on stdin.
    pub command: Option<String>,
    /// The JSON is posted to this URL. `$NAME` takes the URL from that variable.
    pub webhook: Option<String>,
}

/// These files tell other programs about a run. Paths are absolute, start with `~/`, or are relative to the project.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Host {
    /// This file exists while the run is running. Another program's file there blocks the run.
    pub lock_file: Option<String>,
    /// This file holds the id of the shared session, which `run --continue` continues.
    pub session_file: Option<String>,
    /// Each line of `hooks.jsonl` is also appended to this file.
    pub hook_log: Option<String>,
}
