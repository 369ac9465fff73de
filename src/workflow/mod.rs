//! From text to a checked graph. Holding a [`Workflow`] means that every name in it resolves.

mod assembled;
mod compile;
mod delivery;
mod detect;
mod flow;
mod graph;
mod inputs;
mod instance;
mod outputs;
mod phase;
mod rules;
mod service;
mod settings;
mod source;
mod syntax;
mod task;
mod template;
mod tool_settings;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use globset::GlobSet;

pub use self::delivery::Delivery;
pub use self::detect::{test_command, usual_test_commands};
pub use self::flow::{Call, ForEach, List, Tolerance, glob, items};
pub use self::inputs::{Inputs, input_variable};
pub use self::instance::{Instance, Role};
pub use self::outputs::{Declared, Outputs, as_text, output_variable};
pub use self::phase::{
    AgentSettings, Check, CheckKind, Phase, Prompt, RunCheck, SHARED, SessionChoice, Work,
};
pub use self::rules::{FinalRule, Rules};
pub use self::service::Service;
pub use self::source::{DEFAULT, Source, VERIFY, built_in, built_in_names};
pub use self::syntax::{
    Budget, DefaultDenial, Escalate, EvidenceCommit, Github, Host, Input, McpServer, Notify, Overage,
    Permissions, Preconditions, SettingSource, Transcript, Worker,
};
pub use self::task::{TASK, Task};
pub use self::template::{Condition, Template, Values};
pub use self::tool_settings::{
    CommandTool, FINDING, GITHUB, KNOWLEDGE, MEMORY, STANDING_TOOLS, THINK, ToolSettings, WORKER,
    argument_variable, tool_name_fault, tool_schema,
};
use crate::backend::Driver;
use crate::facts::Usd;

pub const WORKFLOW_FILE: &str = "autopilot.toml";
pub const EVIDENCE_DIR: &str = "e2e-evidence";
/// The file that holds the goal, in a run's directory and in its evidence.
pub const GOAL_FILE: &str = "goal.txt";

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
    pub evidence_commit: EvidenceCommit,
    pub transcript: Transcript,
    pub host: Host,
    pub notify: Notify,
    pub delivery: Delivery,
    pub tool_settings: ToolSettings,
    /// Whether the whole run works in a worktree.
    pub worktree: bool,
    pub setup: Option<String>,
    /// With those of the workflows that it runs.
    pub services: Vec<Service>,
    /// Each phase comes after all that it needs; ties keep the order of the file.
    pub phases: Vec<Phase>,
    /// Everything that it was compiled from. A workflow that another one runs is part of that one's source.
    pub source: Source,
}

#[derive(Debug)]
pub struct Limits {
    pub stall_after: u32,
    pub budget: Option<Usd>,
    /// Whether the budget is the user's own, and not a built-in workflow's.
    pub is_budget_declared: bool,
    pub budget_tokens: Option<u64>,
    pub timeout: Duration,
    pub idle_timeout: Duration,
    pub ask_timeout: Duration,
    pub startup_timeout: Duration,
    pub max_wait: Duration,
    pub overage: Overage,
    pub backoff: Duration,
    pub breaker_after: u32,
    pub probe_after: Duration,
    pub concurrency: usize,
    pub hunk_timeout: Duration,
    pub follow_ups: u32,
}

#[derive(Clone, Debug)]
pub struct Policy {
    /// One set for the workflow, and one for each that it runs.
    read_only: Vec<GlobSet>,
    pub read_only_globs: Vec<String>,
    pub deny_commands: Vec<String>,
    pub default_denials: Vec<DefaultDenial>,
    /// Whether any rule about commands is the user's own, and not a default.
    pub has_declared_denials: bool,
    pub secrets: Vec<String>,
    allowed_files: Vec<GlobSet>,
    allowed_file_globs: Vec<String>,
    pub permissions: Permissions,
    pub confine: bool,
    /// `confine = true` is written out, which also holds what file tools may read.
    pub confines_reading: bool,
    pub writable: Vec<String>,
    pub sandbox: bool,
}

impl Policy {
    /// `path` is relative to the project.
    pub fn is_read_only(&self, path: &Path) -> bool {
        self.read_only.iter().any(|globs| globs.is_match(path))
    }

    /// Whether the work may hold `path` even if it is large or looks like a credential. It is relative to the project.
    pub fn allows_file(&self, path: &Path) -> bool {
        self.allowed_files.iter().any(|globs| globs.is_match(path))
    }

    /// Takes on every restriction of `other`.
    fn tighten(&mut self, other: &Self) {
        fn add<T: Clone + PartialEq>(to: &mut Vec<T>, more: &[T]) {
            to.extend(more.iter().filter(|it| !to.contains(it)).cloned().collect::<Vec<_>>());
        }
        self.read_only.extend(other.read_only.iter().filter(|globs| !globs.is_empty()).cloned());
        add(&mut self.read_only_globs, &other.read_only_globs);
        add(&mut self.deny_commands, &other.deny_commands);
        add(&mut self.default_denials, &other.default_denials);
        add(&mut self.secrets, &other.secrets);
        self.has_declared_denials |= other.has_declared_denials;
        // Its phases can't work without the places that it names.
        add(&mut self.writable, &other.writable);
        self.allowed_files.extend(other.allowed_files.iter().cloned());
        add(&mut self.allowed_file_globs, &other.allowed_file_globs);
        self.confine |= other.confines_reading;
        self.confines_reading |= other.confines_reading;
        self.sandbox |= other.sandbox;
        if self.permissions == Permissions::Auto || other.permissions == Permissions::Allowlist {
            self.permissions = other.permissions;
        }
    }

    /// The keys that restrict the agent, each with its value.
    pub fn in_words(&self) -> [(&'static str, String); 9] {
        [
            ("read_only", format!("{:?}", self.read_only_globs)),
            ("deny_commands", format!("{:?}", self.deny_commands)),
            ("default_denials", serde_json::json!(self.default_denials).to_string()),
            ("secrets", format!("{:?}", self.secrets)),
            ("allow_files", format!("{:?}", self.allowed_file_globs)),
            ("permissions", serde_json::json!(self.permissions).to_string()),
            ("confine", self.confine.to_string()),
            ("writable", format!("{:?}", self.writable)),
            ("sandbox", self.sandbox.to_string()),
        ]
    }
}

impl Workflow {
    pub fn json_schema() -> serde_json::Value {
        crate::document::schema::<syntax::File>()
    }

    /// Its phases, and those of the workflows that it runs.
    pub fn all_phases(&self) -> Box<dyn Iterator<Item = &Phase> + '_> {
        Box::new(self.phases.iter().flat_map(|phase| {
            [phase].into_iter().chain(phase.call().into_iter().flat_map(|call| call.workflow.all_phases()))
        }))
    }

    pub fn prompts(&self) -> impl Iterator<Item = &Prompt> {
        self.all_phases().filter_map(Phase::prompt)
    }

    /// That of its first prompt, which `--model` is for.
    pub fn main_driver(&self) -> Driver {
        self.prompts().next().map(|prompt| prompt.agent.driver.clone()).unwrap_or_default()
    }

    pub fn has_final_checks(&self) -> bool {
        self.phases.iter().any(Phase::has_final_checks)
    }

    pub fn needs_goal(&self) -> bool {
        let passes_it_on = |call: &Call| call.goal.is_none() && call.workflow.needs_goal();
        self.phases.iter().any(|phase| phase.uses("goal") || phase.call().is_some_and(passes_it_on))
    }

    /// Whether a pass of this workflow proves anything.
    pub fn can_verify(&self) -> bool {
        self.phases.iter().any(Phase::can_verify)
    }

    /// The phase whose agent gets a failure of the workflow as a whole.
    pub fn fixer(&self) -> Option<PhaseId> {
        let gone_back_to = self.phases.iter().rev().filter_map(|phase| phase.on_fail);
        gone_back_to.chain((0..self.phases.len()).rev()).find(|&id| self.phases[id].has_fixer())
    }
}

/// Where a phase keeps its files, relative to the project. `dir` is that of its path.
pub fn phase_dir(run_id: &str, dir: &str) -> String {
    format!("{EVIDENCE_DIR}/{run_id}/{dir}/files")
}
