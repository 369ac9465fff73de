//! A new teammate, as another program asks for it in JSON.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Pool, Receipt, TeammateOptions};
use crate::error::RequestError;
use crate::runner::TaskOptions;
use crate::workflow::{Budget, Task};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "SpawnRequest")]
pub struct Spawn {
    /// Its key in the pool. Without `agent`, also its agent's name.
    name: String,
    /// It knows nothing of your conversation, so say all that it needs.
    task: String,
    /// One of `agents_list`.
    agent: Option<String>,
    /// A shell command that must hold after each of its tasks.
    check: Option<String>,
    model: Option<String>,
    /// For each of its tasks.
    budget_usd: Option<Budget>,
    /// One of the `[toolsets]` in autopilot.toml.
    toolset: Option<String>,
    /// Its only tools.
    tools: Option<Vec<String>>,
    /// Its only skills.
    skills: Option<Vec<String>>,
    /// Work on a branch cut from HEAD, beside you and other teammates.
    #[serde(default)]
    worktree: bool,
    /// How long to wait for the outcome, up to 600.
    #[serde(default)]
    pub wait_seconds: u64,
}

impl Pool {
    pub async fn take_on(&self, order: Spawn, roots: Vec<PathBuf>) -> Result<Receipt, RequestError> {
        let Spawn { name, task, agent, check, model, budget_usd, toolset, tools, skills, worktree, .. } =
            order;
        let terms = TaskOptions {
            task: Task { agent, toolset, tools, skills, check, driver: None },
            model,
            budget_usd: budget_usd.map(|budget| budget.0),
            worktree,
            allow_dirty: false,
        };
        self.spawn(&name, TeammateOptions { terms, notify: None, roots }, &task).await
    }
}
