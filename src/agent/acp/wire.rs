//! The parts of ACP's messages that autopilot reads.

use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::agent::peer::rpc::{or_default, readable_items};

/// The answer to `initialize`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Greeting {
    pub protocol_version: Value,
    #[serde(deserialize_with = "or_default")]
    pub agent_capabilities: AgentCapabilities,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AgentCapabilities {
    #[serde(deserialize_with = "or_default")]
    pub session_capabilities: SessionCapabilities,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SessionCapabilities {
    /// An object, if the agent can do that.
    pub resume: Value,
}

/// The answer to `session/new`, `session/load` and `session/resume`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OpenedSession {
    #[serde(deserialize_with = "or_default")]
    pub session_id: String,
    #[serde(deserialize_with = "readable_items")]
    pub config_options: Vec<ConfigOption>,
    #[serde(deserialize_with = "or_default")]
    pub models: Models,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ConfigOption {
    #[serde(deserialize_with = "or_default")]
    pub id: String,
    #[serde(deserialize_with = "or_default")]
    pub category: String,
    #[serde(deserialize_with = "or_default")]
    pub current_value: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Models {
    #[serde(deserialize_with = "or_default")]
    pub current_model_id: Option<String>,
}

/// The parameters of `session/update`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SessionUpdate {
    #[serde(deserialize_with = "or_default")]
    pub session_id: String,
    #[serde(deserialize_with = "or_default")]
    pub update: Update,
}

#[derive(Default, Deserialize)]
#[serde(tag = "sessionUpdate", rename_all = "snake_case")]
pub enum Update {
    AgentMessageChunk {
        content: Text,
    },
    AgentThoughtChunk,
    ToolCall(ToolCall),
    #[serde(rename = "tool_call_update")]
    MoreOfToolCall(ToolCall),
    Plan,
    #[serde(rename = "available_commands_update")]
    AvailableCommands,
    #[serde(rename = "usage_update")]
    Usage {
        cost: Option<Cost>,
    },
    #[default]
    #[serde(other)]
    Other,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Text {
    #[serde(deserialize_with = "or_default")]
    pub text: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Cost {
    #[serde(deserialize_with = "or_default")]
    pub amount: Option<f64>,
    #[serde(deserialize_with = "or_default")]
    pub currency: String,
}

/// What one message says of a tool call. A later one may say more.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ToolCall {
    #[serde(deserialize_with = "or_default")]
    pub tool_call_id: String,
    #[serde(deserialize_with = "or_default")]
    pub title: Option<String>,
    #[serde(deserialize_with = "or_default")]
    pub kind: Option<String>,
    #[serde(deserialize_with = "or_default")]
    pub status: String,
    #[serde(deserialize_with = "readable_items")]
    pub locations: Vec<Part>,
    #[serde(deserialize_with = "some_items")]
    pub content: Option<Vec<Part>>,
    /// ACP leaves the shape of these two to the agent.
    pub raw_input: Value,
    pub raw_output: Value,
}

/// A place that a tool call touches, or a piece of its result.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Part {
    #[serde(deserialize_with = "or_default")]
    pub path: Option<String>,
    #[serde(deserialize_with = "or_default")]
    pub content: Text,
    /// What a diff would make of the file.
    #[serde(deserialize_with = "or_default")]
    pub new_text: Option<String>,
}

/// The parameters of `session/request_permission`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PermissionRequest {
    #[serde(deserialize_with = "or_default")]
    pub tool_call: ToolCall,
    #[serde(deserialize_with = "readable_items")]
    pub options: Vec<PermissionOption>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PermissionOption {
    pub option_id: Value,
    #[serde(deserialize_with = "or_default")]
    pub kind: String,
}

/// The answer to `session/prompt`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PromptResult {
    #[serde(deserialize_with = "or_default")]
    pub stop_reason: String,
    #[serde(deserialize_with = "or_default")]
    pub usage: Option<TokenCounts>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TokenCounts {
    #[serde(deserialize_with = "or_default")]
    pub input_tokens: u64,
    #[serde(deserialize_with = "or_default")]
    pub output_tokens: u64,
    #[serde(deserialize_with = "or_default")]
    pub cached_read_tokens: u64,
    #[serde(deserialize_with = "or_default")]
    pub cached_write_tokens: u64,
}

/// `None` leaves what an earlier message has said in place.
fn some_items<'de, D: Deserializer<'de>>(json: D) -> Result<Option<Vec<Part>>, D::Error> {
    let list = Value::deserialize(json)?;
    Ok(list.is_array().then(|| readable_items(list).unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::agent::peer::rpc::read;

    #[test]
    fn one_unreadable_item_does_not_hide_the_paths_beside_it() {
        let places = json!([{ "path": "/etc/hosts" }, null, "x"]);
        let call: ToolCall = read(&json!({ "locations": places, "content": places }));
        assert_eq!((call.locations.len(), call.content.map(|parts| parts.len())), (1, Some(1)));
    }
}
