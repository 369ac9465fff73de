//! What a workflow's commands run in: their working tree, variables, secrets and confinement.
//!
//! It knows nothing of a run's state or of its agents, so the gate can set one up from a checkout alone.

mod confinement;
mod phase;
mod python_imports;
mod secrets;
mod services;
mod setup;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

pub use self::confinement::{confinement_obstacle, try_confinement};
pub use self::phase::{ObservedCheck, PhaseContext, locate_dir};
pub use self::python_imports::PYTHONPATH;
pub use self::secrets::secrets_of;
pub use self::services::{ServiceFailure, Services};
pub use self::setup::Setup;
use crate::confine::Confinement;
use crate::facts::RunId;
use crate::process::Spawner;
use crate::secrets::Secrets;
use crate::workflow::{Inputs, Workflow};
use crate::workspace::Workspace;

/// What the user asked for.
#[derive(Clone)]
pub struct RunParameters {
    pub run_id: RunId,
    pub goal: String,
    pub inputs: Inputs,
    pub labels: BTreeMap<String, String>,
    pub model: Option<String>,
}

#[derive(Clone)]
pub struct Environment {
    pub parameters: RunParameters,
    pub workflow: Arc<Workflow>,
    pub workspace: Workspace,
    pub spawner: Spawner,
    pub secrets: Arc<Secrets>,
    pub goal_file: PathBuf,
    /// Where the run's commits go.
    pub branch: String,
    /// Variables that every command gets, beside those of its phase.
    pub overrides: Vec<(String, String)>,
    pub services: Services,
    /// The working trees that this one is a scratch copy of.
    copied_from: Vec<PathBuf>,
    /// The directory of the script that keeps Python from importing the user's files, if it would.
    redirection: Option<PathBuf>,
    /// The part of the confinement that is the same for every command. `None` to go without any.
    pub usual_confinement: Option<Arc<Confinement>>,
}

impl Environment {
    pub fn new(
        parameters: RunParameters,
        workflow: Arc<Workflow>,
        workspace: Workspace,
        spawner: Spawner,
    ) -> Self {
        let workspace = workspace.using(spawner.clone());
        Self {
            secrets: secrets_of(&workflow),
            goal_file: workspace.run_dir(&parameters.run_id).join(crate::workflow::GOAL_FILE),
            branch: parameters.run_id.usual_branch(),
            usual_confinement: workflow.policy.confine.then(|| Arc::new(Confinement::usual())),
            overrides: Vec::new(),
            services: Services::default(),
            copied_from: Vec::new(),
            redirection: None,
            parameters,
            workflow,
            workspace,
            spawner,
        }
    }

    pub fn run_dir(&self) -> PathBuf {
        self.workspace.run_dir(&self.parameters.run_id)
    }

    pub fn evidence_dir(&self) -> PathBuf {
        self.workspace.evidence_dir(&self.parameters.run_id)
    }

    pub fn record_dir(&self) -> PathBuf {
        self.workspace.record_dir(&self.parameters.run_id)
    }

    /// Where the evidence is put together that goes onto the run's branch.
    pub fn sealed_dir(&self) -> PathBuf {
        self.run_dir().join("sealed")
    }

    pub fn pull_request_file(&self) -> PathBuf {
        self.run_dir().join("pull-request.md")
    }
}

/// Relative paths are in the user's checkout, even for a run that has a worktree.
pub fn locate_in_checkout(workspace: &Workspace, written: &str) -> PathBuf {
    match written.strip_prefix("~/").or((written == "~").then_some("")).zip(std::env::home_dir()) {
        Some((rest, home)) => home.join(rest),
        None => workspace.checkout_project().join(written),
    }
}
