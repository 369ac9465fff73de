//! A phase or an item, with all that its commands need: its values, its variables and the tree that it works in.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::Environment;
use crate::checks::Checker;
use crate::disk;
use crate::facts::WorkClaim;
use crate::shell::Pattern;
use crate::workflow::{self, CheckKind, Instance, Phase, RunCheck, Template, Values};
use crate::workspace::{UserWork, Workspace};

#[derive(Clone)]
pub struct PhaseContext {
    pub instance: Instance,
    pub values: Values,
    /// The outputs of earlier phases, as variables.
    pub outputs: BTreeMap<String, String>,
    pub workspace: Workspace,
}

/// An `observed` check, ready to be held against commands.
pub struct ObservedCheck {
    pub check: String,
    pub pattern: Pattern,
    pub timeout: Duration,
}

impl PhaseContext {
    pub fn definition(&self) -> &Phase {
        self.instance.phase()
    }

    pub fn render(&self, template: &Template) -> Result<String, minijinja::Error> {
        template.render(&self.values)
    }

    pub fn claim_of(&self, run: &RunCheck) -> Result<WorkClaim, minijinja::Error> {
        let Some(template) = &run.claim else { return Ok(WorkClaim::None) };
        self.render(template)?
            .parse()
            .map_err(|why: String| minijinja::Error::new(minijinja::ErrorKind::InvalidOperation, why))
    }

    pub fn observed_checks(&self) -> Result<Vec<ObservedCheck>, minijinja::Error> {
        let mut observed_checks = Vec::new();
        for check in self.instance.checks() {
            // It is blank if the project has no test command.
            if let CheckKind::Observed { pattern } = &check.kind
                && let pattern = Pattern::new(&self.render(pattern)?)
                && !pattern.as_str().is_empty()
            {
                observed_checks.push(ObservedCheck {
                    check: check.name.clone(),
                    pattern,
                    timeout: check.timeout,
                });
            }
        }
        Ok(observed_checks)
    }
}

/// A directory that the workflow names, as it is reached from the project in `workspace`. A worktree has neither what
/// git ignores nor what lies beside the checkout, so those are taken from the checkout.
pub fn locate_dir(written: &str, workspace: &Workspace) -> String {
    let (project, checkout) = (workspace.project(), workspace.checkout_project());
    let is_here =
        || disk::stays_inside(written.trim_start_matches("./").as_ref()) && project.join(written).exists();
    if checkout == project || is_here() {
        written.to_owned()
    } else {
        checkout.join(written).display().to_string()
    }
}

impl Environment {
    /// Every phase as far as it is known with no run, in the run's own tree. `sample` stands for all items.
    pub fn phase_contexts(&self, sample: Option<&str>) -> Result<Vec<PhaseContext>, minijinja::Error> {
        let (goal, run_id, inputs) = (
            self.parameters.goal.clone(),
            self.parameters.run_id.to_string(),
            self.parameters.inputs.clone(),
        );
        let own = Values { goal, run_id, inputs, is_ahead: true, ..Values::default() };
        let phase = |instance: Instance| {
            let values = instance.values(&own, &|_, values| values.is_ahead = true)?;
            Ok(PhaseContext { instance, values, outputs: BTreeMap::new(), workspace: self.workspace.clone() })
        };
        self.workflow.all_instances(sample).into_iter().map(phase).collect()
    }

    pub fn phase_dir(&self, instance: &Instance) -> PathBuf {
        self.workspace.project().join(workflow::phase_dir(&self.parameters.run_id.0, &instance.path.dir()))
    }

    /// The variables that are the same in all phases of a workflow, and so can be given to a session.
    pub fn variables(&self, values: &Values) -> BTreeMap<String, String> {
        let label = |key: &str| format!("AUTOPILOT_LABEL_{}", key.to_uppercase().replace('-', "_"));
        let mut variables = BTreeMap::from([
            ("AUTOPILOT_RUN_ID".to_owned(), self.parameters.run_id.to_string()),
            ("AUTOPILOT_GOAL_FILE".to_owned(), self.goal_file.display().to_string()),
        ]);
        variables.extend(values.item.clone().map(|item| ("AUTOPILOT_ITEM".to_owned(), item)));
        variables.extend(
            values.inputs.iter().map(|(name, value)| (workflow::input_variable(name), value.clone())),
        );
        variables.extend(self.parameters.labels.iter().map(|(key, value)| (label(key), value.clone())));
        variables
    }

    pub fn phase_variables(&self, phase: &PhaseContext) -> BTreeMap<String, String> {
        let mut variables = self.variables(&phase.values);
        variables.insert("AUTOPILOT_PHASE".to_owned(), phase.definition().name.clone());
        variables
            .insert("AUTOPILOT_PHASE_DIR".to_owned(), self.phase_dir(&phase.instance).display().to_string());
        variables.extend(phase.outputs.clone());
        variables
    }

    pub fn checker(&self, phase: &PhaseContext) -> Checker {
        let mut variables = self.phase_variables(phase);
        variables.extend(self.overrides.iter().cloned().chain(self.python_variables(phase, None)));
        variables.extend(UserWork::trace_variables(&self.run_dir()));
        variables.extend(self.port_variables(&phase.workspace));
        if phase.definition().publish {
            let report = self.sealed_dir().join("report.md");
            variables.insert("AUTOPILOT_BRANCH".to_owned(), self.branch.clone());
            variables.insert("AUTOPILOT_REPORT".to_owned(), report.display().to_string());
            let body = self.pull_request_file();
            variables.insert("AUTOPILOT_PR_BODY".to_owned(), body.display().to_string());
        }
        Checker {
            spawner: self.spawner.clone(),
            project: phase.workspace.project().to_owned(),
            variables: variables.into_iter().collect(),
            secrets: Arc::clone(&self.secrets),
            confinement: self.confinement(&phase.workspace),
        }
    }
}
