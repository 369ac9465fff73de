//! The tools that a workflow can have autopilot serve, as they are written.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use toml::Spanned;

use super::Text;
use crate::document::Period;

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
