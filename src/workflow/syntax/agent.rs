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

/// These keys configure the agent. A phase's `agent` replaces single keys, but merges `env` and `mcp_servers`.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Agent {
    /// The back end is "claude", "codex", "acp" or "command". Default: "claude".
    #[schemars(with = "Option<Backend>")]
    pub backend: Option<Spanned<Backend>>,
    /// This starts an "acp" agent without a shell, or a "command" agent with bash.
    #[schemars(with = "Option<String>")]
    pub command: Option<Text>,
    /// These token prices are for an agent that reports no cost.
    #[schemars(with = "Option<Prices>")]
    pub prices: Option<Spanned<Prices>>,
    /// The agent runs as this named agent. "" means none.
    pub name: Option<String>,
    /// In place of `name`, an agent is assembled for the problem in this template.
    #[schemars(with = "Option<String>")]
    pub assemble: Option<Text>,
    /// The assembled agent always gets these parts, such as "skill:release-notes".
    pub pins: Option<Vec<String>>,
    /// Only these named agents are offered as subagents. Default: all.
    pub subagents: Option<Vec<String>>,
    /// The agent gets only these tools, such as "Bash(git diff *)". Default: the named agent's, or all.
    #[schemars(with = "Option<Vec<String>>")]
    pub tools: Option<Vec<Text>>,
    /// The agent gets only these skills. Default: all.
    pub skills: Option<Vec<String>>,
    /// This toolset supplies `tools` and `skills`.
    #[schemars(with = "Option<String>")]
    pub toolset: Option<Text>,
    /// The agent also gets these tools: "knowledge_search", "memory", "finding", "think", "github", "codex_run" or a
    /// `[[tool]]`.
    #[schemars(with = "Option<Vec<String>>")]
    pub extra_tools: Option<Vec<Text>>,
    /// This is a model alias, such as "opus", or a full id. Default: the CLI's.
    pub model: Option<String>,
    /// This model is used while the first is overloaded. Default: none.
    pub fallback_model: Option<String>,
    /// The reasoning effort is "low", "medium", "high", "xhigh" or "max". Default: the CLI's.
    pub effort: Option<Effort>,
    /// An attempt fails if its turn needs more model responses than this. Default: no limit.
    pub max_turns: Option<NonZeroU32>,
    /// The CLI loads these settings: "user", "project" or "local". Default: the first two.
    pub setting_sources: Option<Vec<SettingSource>>,
    /// These plugin directories are loaded, relative to the project.
    pub plugins: Option<Vec<String>>,
    /// These tools need no permission. Your account's tools, such as connectors, must be named here.
    pub allowed_tools: Option<Vec<String>>,
    /// These tools, or patterns such as "Bash(rm *)", are denied.
    pub disallowed_tools: Option<Vec<String>>,
    /// The agent may also work in these directories, relative to the project.
    pub add_dirs: Option<Vec<String>>,
    /// The agent gets these MCP servers, by name.
    #[schemars(with = "Option<BTreeMap<String, McpServer>>")]
    pub mcp_servers: Option<BTreeMap<Text, McpServer>>,
    /// This text is added to the system prompt.
    #[schemars(with = "Option<String>")]
    pub append_system_prompt: Option<Text>,
    /// This file, relative to the workflow, is added to the system prompt.
    #[schemars(with = "Option<String>")]
    pub append_system_prompt_file: Option<Text>,
    /// These variables are added to the agent's environment.
    pub env: BTreeMap<String, String>,
    /// The conversation is compacted at this many tokens, at least 100000. Default: the CLI's.
    #[schemars(with = "Option<u32>", range(min = 100_000))]
    pub auto_compact_window: Option<Spanned<u32>>,
    /// The CLI keeps its own checkpoints of edited files. Default: false.
    pub file_checkpointing: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SettingSource {
    User,
    Project,
    Local,
}

/// An MCP server is a program or a URL. `${NAME}` in a value comes from the environment.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct McpServer {
    /// This program is started.
    pub command: Option<String>,
    /// The program gets these arguments.
    pub args: Vec<String>,
    /// The program gets these variables.
    pub env: BTreeMap<String, String>,
    /// A remote server has this address.
    pub url: Option<String>,
    /// Requests carry these HTTP headers.
    pub headers: BTreeMap<String, String>,
}

/// With a prompt, this table defines a named agent. Without one, it changes the existing agent of that name.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Definition {
    /// This tells other agents when to delegate to this one.
    pub description: Option<String>,
    /// This text is added to the system prompt. It is not a template.
    #[schemars(with = "Option<String>")]
    pub prompt: Option<Text>,
    /// This file, relative to the workflow, holds the prompt.
    #[schemars(with = "Option<String>")]
    pub prompt_file: Option<Text>,
    /// This is a model alias, a full id or "inherit".
    pub model: Option<String>,
    /// The agent gets only these tools. Default: all.
    #[schemars(with = "Option<Vec<String>>")]
    pub tools: Option<Vec<Text>>,
    /// The agent is told to use these skills.
    pub skills: Option<Vec<String>>,
}

/// A toolset gives a name to a choice of tools and skills.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Toolset {
    /// The agent gets only these tools.
    #[schemars(with = "Option<Vec<String>>")]
    pub tools: Option<Vec<Text>>,
    /// The agent gets only these skills.
    pub skills: Option<Vec<String>>,
}
