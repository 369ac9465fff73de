//! Answers the MCP requests of a run's agent. They come inside the agent's own protocol, so no MCP transport carries them.

use rmcp::model::ListToolsResult;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Answer, Tool};
use crate::mcp_messages;

pub const SERVER: &str = "autopilot";
/// The Codex worker has a server of its own, and so a name that says what it is.
pub const WORKER_SERVER: &str = "codex";

/// The short name, if `tool` is one that autopilot serves.
pub fn own_tool(tool: &str) -> Option<&str> {
    tool.strip_prefix(crate::catalog::tools::SERVED)
        .or((tool == "mcp__codex__codex_run").then_some("codex_run"))
}

/// The name and the arguments of a tool call.
pub fn call(message: &Value) -> (String, Value) {
    let params = &message["params"];
    (
        params["name"].as_str().unwrap_or_default().to_owned(),
        params.get("arguments").cloned().unwrap_or_else(|| json!({})),
    )
}

/// The reply to anything but a tool call.
pub fn reply(message: &Value, server: &str, tools: &[Tool]) -> Value {
    let id = &message["id"];
    match message["method"].as_str().unwrap_or_default() {
        "initialize" => {
            let mut info = mcp_messages::server_info(server);
            // The little that is served here is the same in every version.
            info.protocol_version =
                Deserialize::deserialize(&message["params"]["protocolVersion"]).unwrap_or_default();
            result(id, &json!(info))
        }
        "tools/list" => {
            let served = tools.iter().filter(|tool| tool.server() == server);
            result(id, &json!(ListToolsResult::with_all_items(served.map(listing).collect())))
        }
        method if method == "ping" || id.is_null() => result(id, &json!({})),
        _ => json!({ "jsonrpc": "2.0", "id": id, "error": { "code": -32601, "message": "unknown method" } }),
    }
}

pub fn tool_result(id: &Value, answer: Answer) -> Value {
    let outcome = if let Answer::Result(outcome) = answer {
        outcome
    } else {
        Err("the tool is not available".to_owned())
    };
    result(id, &json!(mcp_messages::tool_result(outcome)))
}

fn result(id: &Value, result: &Value) -> Value {
    let mut response = json!({ "jsonrpc": "2.0", "result": result });
    if !id.is_null() {
        response["id"] = id.clone();
    }
    response
}

impl Tool {
    pub fn server(&self) -> &'static str {
        if self.name == crate::workflow::WORKER { WORKER_SERVER } else { SERVER }
    }
}

fn listing(tool: &Tool) -> rmcp::model::Tool {
    // Otherwise Claude sees only the name, and has to spend a turn on searching for the rest.
    let meta = serde_json::Map::from_iter([("anthropic/alwaysLoad".to_owned(), true.into())]);
    mcp_messages::tool(&tool.name, &tool.description, &tool.schema).with_meta(meta.into())
}
