//! What stays the same for as long as a process has a run.

mod agent_options;
pub mod agents;
pub mod host;
pub mod load;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use tokio::sync::RwLock;

use self::agents::ResolvedAgents;
use crate::backend::Driver;
use crate::checks::Tests;
use crate::disk::DiskError;
use crate::document::Document;
use crate::engine::{NodeId, Run};
use crate::environment::{Environment, PhaseContext, locate_in_checkout};
use crate::facts::{Digest, Usd};
use crate::journal::Blobs;
use crate::process::Spawner;
use crate::store;
use crate::tools::Extensions;
use crate::workflow::{Permissions, ToolSettings};
use crate::workspace::Workspace;

/// The environment of the run's commands, and with it what only agents and jobs need.
#[derive(Clone)]
pub struct RunContext {
    environment: Environment,
    /// Each agent's program, once it has been found.
    pub programs: BTreeMap<Driver, PathBuf>,
    /// The cap in dollars that was given on the command line.
    pub given_budget: Option<Usd>,
    /// The address of the scripted model, in a rehearsal.
    pub scripted_model: Option<String>,
    /// Held for reading while checks run in a tree that phases share.
    pub shared_checks: Arc<RwLock<()>>,
    pub agents: Arc<ResolvedAgents>,
    /// The model that each phase without one gets, by its path without items.
    pub default_models: BTreeMap<String, String>,
    /// Those whose Claude Code talks to another provider than Anthropic, and yet reckons with Anthropic's prices.
    pub phases_with_estimated_cost: Vec<String>,
    pub extensions: Extensions,
    /// The paths that the user has been told were refused.
    pub told_refusals: Arc<Mutex<BTreeSet<PathBuf>>>,
}

impl std::ops::Deref for RunContext {
    type Target = Environment;

    fn deref(&self) -> &Environment {
        &self.environment
    }
}

impl std::ops::DerefMut for RunContext {
    fn deref_mut(&mut self) -> &mut Environment {
        &mut self.environment
    }
}

impl RunContext {
    pub fn new(environment: Environment) -> Self {
        Self {
            environment,
            programs: BTreeMap::new(),
            given_budget: None,
            scripted_model: None,
            shared_checks: Arc::default(),
            agents: Arc::default(),
            default_models: BTreeMap::new(),
            phases_with_estimated_cost: Vec::new(),
            extensions: Extensions::default(),
            told_refusals: Arc::default(),
        }
    }

    pub fn of(run: &Run, workspace: Workspace, spawner: Spawner) -> Self {
        Self::new(store::environment_of(run, workspace, spawner))
    }

    /// Stores what the run goes by. `reload_number` counts the reloads before this workflow.
    pub fn freeze(&self, reload_number: u32, script: Option<&Document>) -> Result<(), DiskError> {
        self.agents.freeze(&self.run_dir(), &self.secrets)?;
        store::freeze(self, reload_number, script)
    }

    pub fn phase_context(&self, run: &Run, node: NodeId) -> Result<PhaseContext, minijinja::Error> {
        Ok(PhaseContext {
            instance: run.instance(node).clone(),
            values: run.values(node, &self.parameters.goal)?,
            outputs: run.output_variables(node),
            workspace: self.workspace_of(run, run.worktree_owner(node)),
        })
    }

    pub fn workspace_of(&self, run: &Run, owner: Option<NodeId>) -> Workspace {
        let worktree = |owner| self.workspace.worktree(&self.parameters.run_id, Some(run.path(owner)));
        owner.map_or_else(|| self.workspace.clone(), worktree)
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
    pub fn knowledge_folders(&self, tool_settings: &ToolSettings) -> Vec<(String, PathBuf)> {
        let locate = |name: &String| {
            let own = Some(self.workspace.project().join(name))
                .filter(|dir| dir.exists() && !name.starts_with(".."));
            (name.clone(), own.unwrap_or_else(|| locate_in_checkout(&self.workspace, name)))
        };
        tool_settings.knowledge.iter().map(locate).collect()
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
