//! What a workflow declares for its agents to be and to use. A workflow that it runs has all of that too.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;

use super::{Github, Worker};
use crate::catalog::AgentOverrides;

pub const KNOWLEDGE: &str = "knowledge_search";
pub const MEMORY: &str = "memory";
pub const FINDING: &str = "finding";
pub const THINK: &str = "think";
pub const GITHUB: &str = "github";
pub const WORKER: &str = "codex_run";

/// The tools that autopilot serves only where they are asked for.
pub const EXTRA_TOOLS: [&str; 6] = [KNOWLEDGE, MEMORY, FINDING, THINK, GITHUB, WORKER];
/// Those that it serves unasked.
pub const STANDING_TOOLS: [&str; 5] = ["verdict", "check", "evidence", "outputs", "explain"];

#[derive(Clone, Debug, Default)]
pub struct ToolSettings {
    pub agents: BTreeMap<String, AgentOverrides>,
    pub toolsets: BTreeMap<String, Toolset>,
    pub commands: BTreeMap<String, CommandTool>,
    /// The folders to search.
    pub knowledge: Vec<String>,
    pub github: Github,
    pub worker: Worker,
}

#[derive(Clone, Debug, Default)]
pub struct Toolset {
    pub tools: Option<Vec<String>>,
    pub skills: Option<Vec<String>>,
}

#[derive(Clone, Debug)]
pub struct CommandTool {
    pub description: String,
    pub command: String,
    pub schema: Value,
    pub timeout: Duration,
}

impl ToolSettings {
    /// The names of all tools that can be asked for.
    pub fn extra_tools(&self) -> impl Iterator<Item = &str> {
        let built_in =
            EXTRA_TOOLS.into_iter().filter(|&name| name != KNOWLEDGE || !self.knowledge.is_empty());
        built_in.chain(self.commands.keys().map(String::as_str))
    }
}

/// Why `name` can't be that of a user's tool, if it can't. A model's API takes 64 characters, with the server's name.
pub fn tool_name_fault(name: &str) -> Option<&'static str> {
    if EXTRA_TOOLS.contains(&name) || STANDING_TOOLS.contains(&name) {
        return Some("autopilot has a tool of that name");
    }
    let is_sound = pattern!(r"^[A-Za-z][A-Za-z0-9_-]{0,47}$").is_match(name);
    (!is_sound).then_some("use up to 48 letters, digits, `-` and `_`, starting with a letter")
}

/// The variable through which a tool's command gets an argument.
pub fn argument_variable(name: &str) -> String {
    format!("AUTOPILOT_ARG_{}", name.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_"))
}

/// The schema as a model's API takes it. The error says why it is none for a tool's arguments.
pub fn tool_schema(mut schema: Value) -> Result<Value, String> {
    let fields = schema.as_object_mut().ok_or("expected a table")?;
    if *fields.entry("type").or_insert("object".into()) != "object" {
        return Err("a tool's arguments are an object; put each under `properties`".to_owned());
    }
    let is_keyword = |key: &&String| {
        pattern!(r"^(?:\$.*|type|title|description|required|definitions|dependen.*|.*[pP]ropert.*|.*Of|not|if|then|else|examples)$").is_match(key)
    };
    if let Some(key) = fields.keys().find(|key| !is_keyword(key)) {
        return Err(format!(
            "`{key}` is not a JSON Schema keyword for an object; put each argument under `properties`"
        ));
    }
    let names = fields
        .entry("properties")
        .or_insert(serde_json::json!({}))
        .as_object()
        .into_iter()
        .flat_map(|it| it.keys());
    let mut variables = BTreeMap::new();
    for name in names {
        if let Some(twin) = variables.insert(argument_variable(name), name) {
            return Err(format!(
                "the arguments `{twin}` and `{name}` would have the same environment variable"
            ));
        }
    }
    jsonschema::validator_for(&schema).map_err(|error| error.to_string())?;
    Ok(schema)
}
