//! A phase, compiled: its work, its checks and its place in the graph.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use regex::Regex;

use super::{
    Call, Condition, Declared, Escalate, ForEach, List, McpServer, PhaseId, SettingSource, Template, Workflow,
};
use crate::backend::Driver;
use crate::catalog::{self, Effort};
use crate::facts::{PointKind, Prices, Usd};

/// The session of phases that name none.
pub const SHARED: &str = "shared";

#[derive(Debug)]
pub struct Phase {
    pub name: String,
    pub needs: Vec<PhaseId>,
    /// Every phase that this one needs, directly or not.
    pub ancestors: BTreeSet<PhaseId>,
    pub work: Work,
    pub when: Option<Condition>,
    pub always: bool,
    pub rerun_on_change: bool,
    pub for_each: Option<ForEach>,
    pub outputs: Declared,
    pub conclusion: Option<String>,
    pub writes: bool,
    pub worktree: bool,
    pub setup: Option<String>,
    /// The phase whose conversation this one's starts as a copy of.
    pub fork: Option<PhaseId>,
    pub approval: bool,
    pub publish: bool,
    /// It publishes, or follows a phase that does. It waits for all the other work, whatever it needs.
    pub is_late: bool,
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
    Workflow(Box<Call>),
    OnlyChecks,
}

#[derive(Debug)]
pub struct Prompt {
    pub template: Template,
    pub agent: AgentSettings,
    pub session: SessionChoice,
    pub verdict: bool,
    pub escalate: Option<Escalate>,
    /// It is a built-in workflow's, and has lost an `observed` check that its back end can't hold.
    pub has_dropped_observed: bool,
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
    pub driver: Driver,
    pub prices: Option<Prices>,
    pub name: Option<String>,
    /// The problem to assemble an agent for.
    pub assemble: Option<Template>,
    pub pins: Vec<String>,
    pub subagents: Option<Vec<String>>,
    pub model: Option<String>,
    pub tools: Option<Vec<String>>,
    /// Whether `model` and `tools` were set further out than the agent was named, so that the agent's own come first.
    pub model_yields: bool,
    pub tools_yield: bool,
    pub skills: Option<Vec<String>>,
    /// Those that its named agent is told to use.
    pub hinted_skills: Vec<String>,
    pub extra_tools: Vec<String>,
    pub fallback_model: Option<String>,
    pub effort: Option<Effort>,
    pub max_turns: Option<u32>,
    pub setting_sources: Vec<SettingSource>,
    pub plugins: Vec<String>,
    pub allowed_tools: Vec<String>,
    pub disallowed_tools: Vec<String>,
    pub add_dirs: Vec<String>,
    pub mcp_servers: BTreeMap<String, McpServer>,
    pub append_system_prompt: Option<String>,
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
    pub allow_changed: Vec<Template>,
    pub allow_failing: Vec<Template>,
    pub claim: Option<Template>,
    /// Valid globs.
    pub tests: Vec<String>,
}

impl RunCheck {
    pub fn has_baseline(&self) -> bool {
        !self.fails && (self.read_tests || self.claim.is_some() || !self.tests.is_empty())
    }

    /// The patterns of the tests that may raise such a point.
    pub fn allowed(&self, kind: PointKind) -> &[Template] {
        match kind {
            PointKind::ChangedTest => &self.allow_changed,
            PointKind::LostTest => &self.allow_lost,
            PointKind::StillFailing => &self.allow_failing,
            PointKind::NoTest => &[],
        }
    }
}

impl Phase {
    pub fn prompt(&self) -> Option<&Prompt> {
        if let Work::Prompt(prompt) = &self.work { Some(prompt) } else { None }
    }

    /// Whether it has a prompt, or runs a workflow that has one.
    pub fn has_agent(&self) -> bool {
        self.prompt().is_some() || self.call().is_some_and(|call| call.workflow.prompts().next().is_some())
    }

    pub fn call(&self) -> Option<&Call> {
        if let Work::Workflow(call) = &self.work { Some(call) } else { None }
    }

    /// Whether it has any, or a workflow that it runs has.
    pub fn has_final_checks(&self) -> bool {
        self.checks.iter().any(|check| check.is_final)
            || self.call().is_some_and(|it| it.workflow.has_final_checks())
    }

    /// Whether it has any that are there whatever the items are.
    pub fn has_static_finals(&self) -> bool {
        let of_call = |call: &Call| call.workflow.phases.iter().any(Self::has_static_finals);
        self.for_each.is_none()
            && (self.checks.iter().any(|check| check.is_final) || self.call().is_some_and(of_call))
    }

    /// Whether it has an agent that could fix its work.
    pub fn has_fixer(&self) -> bool {
        self.writes
            && (self.prompt().is_some() || self.call().is_some_and(|call| call.workflow.fixer().is_some()))
    }

    /// An item's checks don't count: there may be no items, and the gate knows of none.
    pub(super) fn can_verify(&self) -> bool {
        let proves =
            |check: &Check| check.is_final && matches!(&check.kind, CheckKind::Run(run) if !run.fails);
        self.for_each.is_none()
            && (self.checks.iter().any(proves) || self.call().is_some_and(|call| call.workflow.can_verify()))
    }

    /// The templates of its work and of its checks.
    pub fn templates(&self) -> impl Iterator<Item = &Template> {
        let of_call = self.call().into_iter().flat_map(|call| call.inputs.values().chain(&call.goal));
        self.checks
            .iter()
            .flat_map(Check::templates)
            .chain(self.prompt().into_iter().flat_map(|it| it.agent.assemble.iter().chain([&it.template])))
            .chain(of_call)
    }

    /// Whether any template or condition of it may use the dotted `name`.
    pub fn uses(&self, name: &str) -> bool {
        let glob = self
            .for_each
            .as_ref()
            .and_then(|it| if let List::Glob(glob) = &it.list { Some(glob) } else { None });
        self.templates()
            .chain(glob)
            .chain(self.when.as_ref().map(Condition::template))
            .any(|it| it.uses(name))
    }

    /// All that bears on what a pass of it means, as text to compare. Its limits don't.
    pub fn definition(&self, workflow: &Workflow) -> String {
        let name = |&id: &PhaseId| &workflow.phases[id].name;
        let work = match &self.work {
            Work::Prompt(it) => {
                let sketch = it
                    .agent
                    .name
                    .as_ref()
                    .map(|name| workflow.tool_settings.agents.get(&catalog::plain_name(name)));
                format!("{:?}", (&it.template, &it.agent, sketch, &it.session, it.verdict))
            }
            Work::Workflow(it) => {
                let inner =
                    it.workflow.phases.iter().map(|phase| (&phase.name, phase.definition(&it.workflow)));
                format!("{:?}", (&it.inputs, &it.goal, &it.workflow.inputs, Vec::from_iter(inner)))
            }
            Work::Command(_) | Work::OnlyChecks => format!("{:?}", self.work),
        };
        let list = self.for_each.as_ref().map(|for_each| match &for_each.list {
            List::Output { phase, name: output } => format!("{}.{output}", name(phase)),
            list @ (List::Given(_) | List::Glob(_) | List::Run(_)) => format!("{list:?}"),
        });
        let checks =
            Vec::from_iter(self.checks.iter().map(|check| (&check.name, &check.kind, check.is_final)));
        let edges = (BTreeSet::from_iter(self.needs.iter().map(name)), self.fork.as_ref().map(name));
        let manner = (self.approval, self.publish, self.writes, self.worktree, &self.conclusion);
        format!("{:?}", (work, list, checks, edges, &self.when, &self.outputs, manner))
    }
}

impl Check {
    pub const USUAL_TIMEOUT: Duration = Duration::from_secs(30 * 60);

    pub fn templates(&self) -> Vec<&Template> {
        match &self.kind {
            CheckKind::Run(run) => {
                let allowed = [&run.allow_lost, &run.allow_changed, &run.allow_failing].into_iter().flatten();
                run.junit.iter().chain(&run.claim).chain(allowed).collect()
            }
            CheckKind::File { path: template, .. } | CheckKind::Observed { pattern: template } => {
                vec![template]
            }
        }
    }

    pub fn as_run(&self) -> Option<&RunCheck> {
        if let CheckKind::Run(run) = &self.kind { Some(run) } else { None }
    }
}
