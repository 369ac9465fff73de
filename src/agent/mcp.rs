//! The few messages of MCP that serving tools takes.

use serde_json::{Value, json};

use super::{Answer, Tool};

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
        "initialize" => result(
            id,
            &json!({
                "protocolVersion": message["params"]["protocolVersion"],
                "capabilities": { "tools": {} },
                "serverInfo": { "name": server, "version": env!("CARGO_PKG_VERSION") },
            }),
        ),
        "tools/list" => result(
            id,
            &json!({ "tools": tools.iter().filter(|it| it.server() == server).map(listing).collect::<Value>() }),
        ),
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
    let is_error = outcome.is_err();
    let (Ok(text) | Err(text)) = outcome;
    result(id, &json!({ "content": [{ "type": "text", "text": text }], "isError": is_error }))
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

fn listing(tool: &Tool) -> Value {
    // Otherwise Claude sees only the name, and has to spend a turn on searching for the rest.
    let meta = json!({ "anthropic/alwaysLoad": true });
    json!({ "name": tool.name, "description": tool.description, "inputSchema": tool.schema, "_meta": meta })
}
