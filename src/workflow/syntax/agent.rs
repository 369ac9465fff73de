//! `[agent]`, and the named agents and toolsets that it can refer to, as they are written.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toml::Spanned;

use super::Text;
use crate::backend::Backend;
use crate::catalog::Effort;
use crate::facts::Prices;

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Agent {
    /// Which agent to drive.
    #[schemars(with = "Option<Backend>")]
    pub backend: Option<Spanned<Backend>>,
    /// For "acp", the agent's command line. For "command", a bash command that gets the prompt on stdin.
    #[schemars(with = "Option<String>")]
    pub command: Option<Text>,
    /// What its tokens cost, for an agent that does not say.
    #[schemars(with = "Option<Prices>")]
    pub prices: Option<Spanned<Prices>>,
    /// Run as this named agent; see `autopilot agents list`. With "", as none.
    pub name: Option<String>,
    /// In place of `name`: run as an agent that is assembled for this problem. A template.
    #[schemars(with = "Option<String>")]
    pub assemble: Option<Text>,
    /// Parts that the assembled agent gets whatever their rank, such as "skill:release-notes".
    pub pins: Option<Vec<String>>,
    /// The only named agents to offer as subagents. Default: all that are found.
    pub subagents: Option<Vec<String>>,
    /// The agent's only tools, such as "Read" or "Bash(git diff *)". Default: the named agent's, else all.
    #[schemars(with = "Option<Vec<String>>")]
    pub tools: Option<Vec<Text>>,
    /// The only skills to offer. Default: all.
    pub skills: Option<Vec<String>>,
    /// `tools` and `skills` from one of `[toolsets]`.
    #[schemars(with = "Option<String>")]
    pub toolset: Option<Text>,
    /// More tools for autopilot to serve: "knowledge_search", "memory", "finding", "think", "github", "codex_run", or a `[[tool]]`.
    #[schemars(with = "Option<Vec<String>>")]
    pub extra_tools: Option<Vec<Text>>,
    /// An alias such as "opus", or a full model id. Default: the CLI's own.
    pub model: Option<String>,
    /// The model to use while the first one is overloaded. Default: none.
    pub fallback_model: Option<String>,
    pub effort: Option<Effort>,
    /// The most model responses in one turn. A turn that is cut short fails its attempt.
    pub max_turns: Option<NonZeroU32>,
    /// Which of the CLI's settings files load. Default: user and project.
    pub setting_sources: Option<Vec<SettingSource>>,
    /// Plugin directories, relative to the project.
    pub plugins: Option<Vec<String>>,
    /// Tools that need no permission, such as "Read" or "Bash(git diff *)".
    pub allowed_tools: Option<Vec<String>>,
    /// Tools that are removed or always denied.
    pub disallowed_tools: Option<Vec<String>>,
    /// More directories for the agent to work in, relative to the project.
    pub add_dirs: Option<Vec<String>>,
    /// MCP servers by name.
    #[schemars(with = "Option<BTreeMap<String, McpServer>>")]
    pub mcp_servers: Option<BTreeMap<Text, McpServer>>,
    /// Text added to the agent's own system prompt.
    #[schemars(with = "Option<String>")]
    pub append_system_prompt: Option<Text>,
    /// The same from a file, relative to the workflow.
    #[schemars(with = "Option<String>")]
    pub append_system_prompt_file: Option<Text>,
    /// Variables added to the agent's environment.
    pub env: BTreeMap<String, String>,
    /// The context size in tokens at which the conversation is compacted. At least 100000.
    #[schemars(with = "Option<u32>", range(min = 100_000))]
    pub auto_compact_window: Option<Spanned<u32>>,
    /// Let the CLI keep its own checkpoints of the files that it edits.
    pub file_checkpointing: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SettingSource {
    User,
    Project,
    Local,
}

/// A program to start, or a URL. `${NAME}` in a value is filled in from the environment.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct McpServer {
    pub command: Option<String>,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub url: Option<String>,
    pub headers: BTreeMap<String, String>,
}

/// With a prompt, a new agent. Without, changes to the one that has this name elsewhere.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Definition {
    /// When another agent should hand work to it.
    pub description: Option<String>,
    /// Added to the CLI's own system prompt. Not a template.
    #[schemars(with = "Option<String>")]
    pub prompt: Option<Text>,
    /// The same from a file, relative to the workflow.
    #[schemars(with = "Option<String>")]
    pub prompt_file: Option<Text>,
    /// An alias, a full model id, or "inherit".
    pub model: Option<String>,
    /// Its only tools. Default: all.
    #[schemars(with = "Option<Vec<String>>")]
    pub tools: Option<Vec<Text>>,
    /// Skills that it is told to use.
    pub skills: Option<Vec<String>>,
}

/// Tools and skills under one name.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Toolset {
    #[schemars(with = "Option<Vec<String>>")]
    pub tools: Option<Vec<Text>>,
    pub skills: Option<Vec<String>>,
}
