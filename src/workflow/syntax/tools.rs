//! The tools that a workflow can have autopilot serve, as they are written.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use toml::Spanned;

use super::Text;
use crate::document::Period;
use crate::facts::Prices;

/// A command that the agent can call.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(extend("required" = ["name", "description", "run"]))]
pub struct Tool {
    #[schemars(with = "Option<String>")]
    pub name: Option<Text>,
    /// What it does and when to use it, for the model.
    pub description: Option<String>,
    /// A bash command. It gets the arguments as JSON on stdin, and each as `$AUTOPILOT_ARG_NAME`.
    #[schemars(with = "Option<String>")]
    pub run: Option<Text>,
    /// The JSON Schema of its arguments, which are an object. Default: it takes none.
    #[schemars(with = "Option<Value>")]
    pub schema: Option<Spanned<Value>>,
    /// Default: "2m".
    pub timeout: Option<Period>,
}

/// What `knowledge_search` searches.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Knowledge {
    /// Relative to the project.
    pub folders: Vec<String>,
}

/// What the `github` tool may do.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Github {
    /// "OWNER/NAME". Default: the one that `gh` finds.
    pub repo: Option<String>,
    /// It may also comment and open issues.
    pub write: bool,
}

/// What the tool `codex_run` may do.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "CodexWorker")]
pub struct Worker {
    /// The directories that a job's root must lie under. Default: the project.
    pub roots: Option<Vec<String>>,
    /// A job may write, in a clean, detached, linked worktree.
    pub write: bool,
    /// The longest that a job may take. Default: "15m".
    timeout: Option<Period>,
    /// For a job that names none. Default: Codex's own.
    pub model: Option<String>,
    pub prices: Option<Prices>,
}

impl Worker {
    pub fn longest(&self) -> Duration {
        self.timeout.map_or(Duration::from_secs(900), |period| period.0)
    }
}
