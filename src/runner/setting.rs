//! What stays the same for as long as a process has a run.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use tokio::sync::RwLock;

use super::cast::Cast;
use crate::backend::Driver;
use crate::checks::Tests;
use crate::confine::Confinement;
use crate::disk::DiskError;
use crate::engine::{Run, Start};
use crate::evidence;
use crate::facts::{Digest, RunId, Usd};
use crate::journal::Blobs;
use crate::process::Spawner;
use crate::secrets::Secrets;
use crate::tools::Extensions;
use crate::workflow::{Inputs, Kit, Permissions, Workflow};
use crate::workspace::Workspace;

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
    /// The directory of the script that keeps Python from importing the user's files, if it would.
    pub redirection: Option<PathBuf>,
    /// Each agent's program, once it has been found.
    pub programs: BTreeMap<Driver, PathBuf>,
    /// The cap in dollars that was given on the command line.
    pub given_budget: Option<Usd>,
    /// The address of the scripted model, in a rehearsal.
    pub scripted_model: Option<String>,
    /// Held for reading while checks run in a tree that phases share.
    pub shared_checks: Arc<RwLock<()>>,
    pub cast: Arc<Cast>,
    /// The model that each phase without one gets, by its path without items.
    pub default_models: BTreeMap<String, String>,
    pub extensions: Extensions,
    /// The part of the confinement that is the same for every command. `None` to go without any.
    pub usual_confinement: Option<Arc<Confinement>>,
    /// The paths that the user has been told were refused.
    pub told_refusals: Arc<Mutex<BTreeSet<PathBuf>>>,
}

impl Setting {
    pub fn of(run: &Run, workspace: Workspace, spawner: Spawner) -> Self {
        let Start { run_id, goal, labels, model, .. } = run.start().clone();
        let order = Order { run_id, goal, inputs: run.inputs().clone(), labels, model };
        Self::new(order, Arc::clone(run.workflow()), workspace, spawner)
    }

    pub fn new(order: Order, workflow: Arc<Workflow>, workspace: Workspace, spawner: Spawner) -> Self {
        let secrets = super::secrets::of_workflow(&workflow);
        let workspace = workspace.using(spawner.clone());
        let goal_file = workspace.run_dir(&order.run_id).join(evidence::GOAL);
        Self {
            goal_file,
            usual_confinement: workflow.policy.confine.then(|| Arc::new(Confinement::usual())),
            told_refusals: Arc::default(),
            overrides: Vec::new(),
            redirection: None,
            order,
            workflow,
            workspace,
            spawner,
            secrets,
            programs: BTreeMap::new(),
            given_budget: None,
            scripted_model: None,
            shared_checks: Arc::default(),
            cast: Arc::default(),
            default_models: BTreeMap::new(),
            extensions: Extensions::default(),
        }
    }

    pub fn program(&self, driver: &Driver) -> PathBuf {
        self.programs.get(driver).cloned().unwrap_or_else(|| crate::agent::program(driver).into())
    }

    /// A calling program that has a permission callback is asked about whatever would otherwise just run.
    pub fn permissions(&self) -> Permissions {
        match self.workflow.policy.permissions {
            Permissions::Auto if self.extensions.permission.is_some() => Permissions::Ask,
            written => written,
        }
    }

    /// Each as it is written, and where it is. A worktree has neither what git ignores, nor what lies beside the checkout.
    pub fn knowledge_folders(&self, kit: &Kit) -> Vec<(String, PathBuf)> {
        let locate = |name: &String| {
            let own = Some(self.workspace.project().join(name))
                .filter(|dir| dir.exists() && !name.starts_with(".."));
            (name.clone(), own.unwrap_or_else(|| super::host::locate(&self.workspace, name)))
        };
        kit.knowledge.iter().map(locate).collect()
    }

    pub fn run_dir(&self) -> PathBuf {
        self.workspace.run_dir(&self.order.run_id)
    }

    pub fn evidence_dir(&self) -> PathBuf {
        self.workspace.evidence_dir(&self.order.run_id)
    }

    pub fn record_dir(&self) -> PathBuf {
        self.workspace.record_dir(&self.order.run_id)
    }

    pub fn blobs(&self) -> Blobs {
        Blobs::new(&self.run_dir())
    }

    pub fn store(&self, bytes: &[u8]) -> Result<Digest, DiskError> {
        self.blobs().put(bytes, &self.secrets)
    }

    /// Durably, since later checks can't do without them.
    pub fn store_tests(&self, tests: &Tests) -> Result<Digest, DiskError> {
        self.blobs().put_durably(serde_json::json!(tests).to_string().as_bytes(), &self.secrets)
    }
}
