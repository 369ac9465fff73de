//! From text to a checked graph. Holding a [`Workflow`] means that every name in it resolves.

mod compile;
mod detect;
mod graph;
mod inputs;
mod source;
mod syntax;
mod template;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use globset::GlobSet;
use regex::Regex;

pub use self::detect::test_command;
pub use self::inputs::{Inputs, input_variable};
pub use self::source::{DEFAULT, Source, VERIFY, built_in, built_in_names};
pub use self::syntax::{
    Budget, DefaultDenial, Effort, Escalate, Input, McpServer, Permissions, Preconditions, SettingSource,
    Transcript,
};
pub use self::template::{Template, Values};
use crate::facts::Usd;

pub const WORKFLOW_FILE: &str = "autopilot.toml";
pub const EVIDENCE_DIR: &str = "e2e-evidence";

/// A phase's place in [`Workflow::phases`].
pub type PhaseId = usize;

#[derive(Debug)]
pub struct Workflow {
    pub name: String,
    pub description: Option<String>,
    pub inputs: BTreeMap<String, Input>,
    pub limits: Limits,
    pub policy: Policy,
    pub preconditions: Preconditions,
    pub transcript: Transcript,
    /// Each phase comes after all that it needs; ties keep the order of the file.
    pub phases: Vec<Phase>,
    /// Everything that it was compiled from.
    pub source: Source,
}

#[derive(Debug)]
pub struct Limits {
    pub stall_after: u32,
    pub budget: Option<Usd>,
    pub timeout: Duration,
    pub idle_timeout: Duration,
    pub startup_timeout: Duration,
    pub max_wait: Duration,
    pub backoff: Duration,
    pub breaker_after: u32,
    pub probe_after: Duration,
}

#[derive(Clone, Debug)]
pub struct Policy {
    pub read_only: GlobSet,
    pub read_only_globs: Vec<String>,
    pub deny_commands: Vec<String>,
    pub default_denials: Vec<DefaultDenial>,
    pub secrets: Vec<String>,
    pub permissions: Permissions,
    pub confine: bool,
    pub sandbox: bool,
}

#[derive(Debug)]
pub struct Phase {
    pub name: String,
    pub needs: Vec<PhaseId>,
    /// Every phase that this one needs, directly or not.
    pub ancestors: BTreeSet<PhaseId>,
    pub work: Work,
    pub approval: bool,
    pub publish: bool,
    pub checks: Vec<Check>,
    pub attempts: u32,
    pub on_fail: Option<PhaseId>,
    pub timeout: Option<Duration>,
    pub budget: Option<Usd>,
}

#[derive(Debug)]
pub enum Work {
    Prompt(Box<Prompt>),
    Command(String),
    OnlyChecks,
}

#[derive(Debug)]
pub struct Prompt {
    pub template: Template,
    pub agent: AgentSettings,
    pub session: SessionChoice,
    pub verdict: bool,
    pub escalate: Option<Escalate>,
}

#[derive(Debug)]
pub enum SessionChoice {
    /// A new session for each visit to the phase.
    Fresh,
    Named(String),
}

/// `[agent]`, with a phase's overrides applied.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AgentSettings {
    pub name: Option<String>,
    pub model: Option<String>,
    pub fallback_model: Option<String>,
    pub effort: Option<Effort>,
    pub max_turns: Option<u32>,
    pub setting_sources: Vec<SettingSource>,
    pub plugins: Vec<String>,
    pub allowed_tools: Vec<String>,
    pub disallowed_tools: Vec<String>,
    pub add_dirs: Vec<String>,
    pub mcp_servers: BTreeMap<String, McpServer>,
    pub system_prompt: Option<String>,
    pub env: BTreeMap<String, String>,
    pub auto_compact_window: Option<u32>,
    pub file_checkpointing: bool,
}

#[derive(Debug)]
pub struct Check {
    /// Unique within its phase.
    pub name: String,
    pub kind: CheckKind,
    pub timeout: Duration,
    pub is_final: bool,
}

#[derive(Debug)]
pub enum CheckKind {
    Run(RunCheck),
    File { path: Template, expect: Option<Regex> },
    Observed { pattern: Template },
}

#[derive(Debug)]
pub struct RunCheck {
    pub command: String,
    pub expect: Option<Regex>,
    pub junit: Option<Template>,
    pub fails: bool,
    pub retries: u32,
    pub read_tests: bool,
    pub allow_lost: Vec<Template>,
}

impl RunCheck {
    pub fn has_baseline(&self) -> bool {
        self.read_tests && !self.fails
    }
}

impl Policy {
    /// The keys that restrict the agent, each with its value.
    pub fn in_words(&self) -> [(&'static str, String); 7] {
        [
            ("read_only", format!("{:?}", self.read_only_globs)),
            ("deny_commands", format!("{:?}", self.deny_commands)),
            ("default_denials", serde_json::json!(self.default_denials).to_string()),
            ("secrets", format!("{:?}", self.secrets)),
            ("permissions", serde_json::json!(self.permissions).to_string()),
            ("confine", self.confine.to_string()),
            ("sandbox", self.sandbox.to_string()),
        ]
    }
}

impl Workflow {
    pub fn json_schema() -> serde_json::Value {
        crate::document::schema::<syntax::File>()
    }

    pub fn phase_named(&self, name: &str) -> Option<PhaseId> {
        self.phases.iter().position(|phase| phase.name == name)
    }

    pub fn prompts(&self) -> impl Iterator<Item = (&Phase, &Prompt)> {
        self.phases.iter().filter_map(|phase| Some((phase, phase.prompt()?)))
    }

    pub fn checks(&self) -> impl Iterator<Item = &Check> {
        self.phases.iter().flat_map(|phase| &phase.checks)
    }

    pub fn run_checks(&self) -> impl Iterator<Item = (&Phase, &Check, &RunCheck)> {
        let all = self.phases.iter().flat_map(|phase| phase.checks.iter().map(move |check| (phase, check)));
        all.filter_map(
            |(phase, check)| {
                if let CheckKind::Run(run) = &check.kind { Some((phase, check, run)) } else { None }
            },
        )
    }

    /// The final checks whose tests are recorded before the work, one for each command.
    pub fn baseline_checks(&self) -> Vec<(&Phase, &Check, &RunCheck)> {
        let mut commands = BTreeSet::new();
        self.run_checks()
            .filter(|(_, check, run)| check.is_final && run.has_baseline() && commands.insert(&run.command))
            .collect()
    }

    pub fn needs_goal(&self) -> bool {
        self.prompts().any(|(_, prompt)| prompt.template.uses("goal"))
    }

    /// Whether a pass of this workflow proves anything.
    pub fn can_verify(&self) -> bool {
        self.phases.iter().any(Phase::can_verify)
    }
}

impl Phase {
    pub fn prompt(&self) -> Option<&Prompt> {
        match &self.work {
            Work::Prompt(prompt) => Some(prompt),
            Work::Command(_) | Work::OnlyChecks => None,
        }
    }

    pub fn final_checks(&self) -> impl Iterator<Item = &Check> {
        self.checks.iter().filter(|check| check.is_final)
    }

    fn can_verify(&self) -> bool {
        self.final_checks().any(|check| matches!(&check.kind, CheckKind::Run(run) if !run.fails))
    }

    /// Its checks' templates and its prompt.
    pub fn templates(&self) -> impl Iterator<Item = &Template> {
        let of_checks = self.checks.iter().flat_map(|check| match &check.kind {
            CheckKind::Run(run) => run.junit.iter().chain(&run.allow_lost).collect(),
            CheckKind::File { path: template, .. } | CheckKind::Observed { pattern: template } => {
                vec![template]
            }
        });
        of_checks.chain(self.prompt().map(|prompt| &prompt.template))
    }
}

/// Where a phase keeps its files, relative to the project.
pub fn phase_dir(run_id: &str, phase: &str) -> String {
    format!("{EVIDENCE_DIR}/{run_id}/{phase}/files")
}
