//! The tools that a workflow can have autopilot serve, as they are written.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use toml::Spanned;

use super::Text;
use crate::document::Period;
use crate::facts::Prices;

/// A custom tool is a command that the agent can call.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(extend("required" = ["name", "description", "run"]))]
pub struct Tool {
    /// The name has up to 48 letters, digits, `-` and `_`.
    #[schemars(with = "Option<String>")]
    pub name: Option<Text>,
    /// This tells the model when to use the tool.
    pub description: Option<String>,
    /// This bash command gets the arguments as JSON on stdin and as `$AUTOPILOT_ARG_<NAME>`.
    #[schemars(with = "Option<String>")]
    pub run: Option<Text>,
    /// This JSON Schema describes the arguments. Default: no arguments.
    #[schemars(with = "Option<Value>")]
    pub schema: Option<Spanned<Value>>,
    /// A call may take this long. Default: "2m".
    pub timeout: Option<Period>,
}

/// The `knowledge_search` tool searches your documents.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Knowledge {
    /// These folders are searched, relative to the project.
    pub folders: Vec<String>,
}

/// The `github` tool reads issues and pull requests.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Github {
    /// This names the repository as "OWNER/NAME". Default: the one that `gh` finds.
    pub repo: Option<String>,
    /// The tool may also comment and open issues. Default: false.
    pub write: bool,
}

/// The `codex_run` tool hands a job to Codex.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "CodexWorker")]
pub struct Worker {
    /// A job must work under one of these directories. Default: the project.
    pub roots: Option<Vec<String>>,
    /// A job may write, but only in a clean, detached, linked worktree. Default: false.
    pub write: bool,
    /// A job may take this long. Default: "15m".
    timeout: Option<Period>,
    /// Jobs that name no model use this one. Default: Codex's.
    pub model: Option<String>,
    /// These token prices are required if you set a budget in dollars.
    pub prices: Option<Prices>,
}

impl Worker {
    pub fn longest(&self) -> Duration {
        self.timeout.map_or(Duration::from_secs(900), |period| period.0)
    }
}
