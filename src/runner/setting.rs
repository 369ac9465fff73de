//! What stays the same for as long as a process has a run, and what each phase is given from it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::store;
use crate::agent::Options;
use crate::checks::Checker;
use crate::facts::RunId;
use crate::policy::{Guard, Places};
use crate::process::Spawner;
use crate::secrets::Secrets;
use crate::shell::Pattern;
use crate::workflow::{self, CheckKind, Inputs, Phase, Prompt, Template, Values, Workflow};
use crate::workspace::Workspace;
use crate::{evidence, tools, workspace};

/// What the user asked for.
#[derive(Clone)]
pub struct Order {
    pub run_id: RunId,
    pub goal: String,
    pub inputs: Inputs,
    pub labels: BTreeMap<String, String>,
    pub model: Option<String>,
}

#[derive(Clone)]
pub struct Setting {
    pub order: Order,
    pub workflow: Arc<Workflow>,
    pub workspace: Workspace,
    pub spawner: Spawner,
    pub secrets: Arc<Secrets>,
    pub goal_file: PathBuf,
    /// More variables for commands.
    pub overrides: Vec<(String, String)>,
    /// The agent's CLI.
    pub program: PathBuf,
    /// The address of the scripted model, in a rehearsal.
    pub scripted_model: Option<String>,
}

/// An `observed` check, ready to be held against commands.
pub struct Watched {
    pub check: String,
    pub pattern: Pattern,
    pub timeout: Duration,
}

impl Setting {
    pub fn new(order: Order, workflow: Arc<Workflow>, workspace: Workspace, spawner: Spawner) -> Self {
        let secrets = secrets(&workflow, Vec::new());
        let workspace = workspace.using(spawner.clone());
        let goal_file = workspace.run_dir(&order.run_id).join(evidence::GOAL);
        Self {
            goal_file,
            overrides: Vec::new(),
            order,
            workflow,
            workspace,
            spawner,
            secrets,
            program: "claude".into(),
            scripted_model: None,
        }
    }

    /// Takes in more variables that the agent will see, and that may hold secrets.
    pub fn learn_variables(&mut self, variables: Vec<(String, String)>) {
        self.secrets = secrets(&self.workflow, variables);
    }

    pub fn run_dir(&self) -> PathBuf {
        self.workspace.run_dir(&self.order.run_id)
    }

    pub fn phase_dir(&self, phase: &Phase) -> PathBuf {
        self.workspace.project().join(workflow::phase_dir(&self.order.run_id.0, &phase.name))
    }

    pub fn render(&self, template: &Template, phase: &Phase) -> Result<String, minijinja::Error> {
        let Order { run_id, goal, inputs, .. } = &self.order;
        template.render(Values { goal, run_id: &run_id.0, phase: &phase.name, inputs })
    }

    /// The variables that are the same in every phase, and so can be given to a session.
    pub fn variables(&self) -> BTreeMap<String, String> {
        let Order { run_id, inputs, labels, .. } = &self.order;
        let label = |key: &str| format!("AUTOPILOT_LABEL_{}", key.to_uppercase().replace('-', "_"));
        let mut variables = BTreeMap::from([
            ("AUTOPILOT_RUN_ID".to_owned(), run_id.to_string()),
            ("AUTOPILOT_GOAL_FILE".to_owned(), self.goal_file.display().to_string()),
        ]);
        variables.extend(inputs.iter().map(|(name, value)| (workflow::input_variable(name), value.clone())));
        variables.extend(labels.iter().map(|(key, value)| (label(key), value.clone())));
        variables
    }

    pub fn checker(&self, phase: &Phase) -> Checker {
        let mut variables = self.variables();
        variables.insert("AUTOPILOT_PHASE".to_owned(), phase.name.clone());
        variables.insert("AUTOPILOT_PHASE_DIR".to_owned(), self.phase_dir(phase).display().to_string());
        variables.extend(self.overrides.iter().cloned());
        if phase.publish {
            let report = store::sealed_dir(&self.run_dir()).join("report.md");
            variables.insert("AUTOPILOT_BRANCH".to_owned(), workspace::branch_of(&self.order.run_id));
            variables.insert("AUTOPILOT_REPORT".to_owned(), report.display().to_string());
        }
        let (spawner, secrets) = (self.spawner.clone(), Arc::clone(&self.secrets));
        Checker {
            spawner,
            project: self.workspace.project().to_owned(),
            variables: variables.into_iter().collect(),
            secrets,
        }
    }

    pub fn agent_options(&self, prompt: &Prompt, attempt: u32) -> Options {
        let mut settings = prompt.agent.clone();
        let escalated = prompt
            .escalate
            .as_ref()
            .filter(|step| attempt >= step.attempt.get())
            .map(|step| step.model.clone());
        settings.model = escalated.or_else(|| self.order.model.clone()).or(settings.model);
        let observed =
            self.workflow.checks().filter(|check| matches!(check.kind, CheckKind::Observed { .. }));
        Options {
            program: self.program.clone(),
            dir: self.workspace.project().to_owned(),
            settings,
            variables: self.variables(),
            longest_command: observed.map(|check| check.timeout).max(),
            sandbox: self.workflow.policy.sandbox,
            scripted_model: self.scripted_model.clone(),
            tools: tools::offered(),
        }
    }

    pub fn guard(&self, phase: Option<&Phase>) -> Guard {
        let project = self.workspace.project();
        let agent = phase.and_then(Phase::prompt).map(|prompt| &prompt.agent);
        let added = agent.into_iter().flat_map(|agent| agent.add_dirs.iter().chain(&agent.plugins));
        let places = Places {
            working_tree: self.workspace.root().to_owned(),
            project: project.to_owned(),
            home: std::env::home_dir(),
            state: self.workspace.state_dir(),
            workflow_files: self.workflow.source.paths(),
            also_open: added.map(|dir| project.join(dir)).collect(),
        };
        Guard::new(&self.workflow.policy, places)
    }

    pub fn watched(&self, phase: &Phase) -> Result<Vec<Watched>, minijinja::Error> {
        let mut watched = Vec::new();
        for check in &phase.checks {
            if let CheckKind::Observed { pattern } = &check.kind {
                let pattern = Pattern::new(&self.render(pattern, phase)?);
                watched.push(Watched { check: check.name.clone(), pattern, timeout: check.timeout });
            }
        }
        Ok(watched)
    }
}

pub fn secrets(workflow: &Workflow, more: Vec<(String, String)>) -> Arc<Secrets> {
    let inherited = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let agents = workflow.prompts().map(|(_, prompt)| &prompt.agent);
    let written = agents
        .flat_map(|agent| agent.env.iter().chain(agent.mcp_servers.values().flat_map(|server| &server.env)));
    let written = written.map(|(name, value)| (name.clone(), value.clone()));
    Arc::new(Secrets::new(&workflow.policy.secrets, inherited.chain(written).chain(more)))
}
