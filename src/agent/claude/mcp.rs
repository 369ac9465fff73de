//! The few messages of MCP that serving tools takes. They travel inside control requests.

use serde_json::{Value, json};

use crate::agent::Tool;

pub const SERVER: &str = "autopilot";

/// The reply to anything but a tool call.
pub fn reply(message: &Value, tools: &[Tool]) -> Value {
    let id = &message["id"];
    match message["method"].as_str().unwrap_or_default() {
        "initialize" => result(
            id,
            &json!({
                "protocolVersion": message["params"]["protocolVersion"],
                "capabilities": { "tools": {} },
                "serverInfo": { "name": SERVER, "version": env!("CARGO_PKG_VERSION") },
            }),
        ),
        "tools/list" => result(id, &json!({ "tools": tools.iter().map(listing).collect::<Value>() })),
        method if method == "ping" || id.is_null() => result(id, &json!({})),
        _ => {
            json!({ "mcp_response": { "jsonrpc": "2.0", "id": id, "error": { "code": -32601, "message": "unknown method" } } })
        }
    }
}

pub fn tool_result(id: &Value, outcome: Result<String, String>) -> Value {
    let is_error = outcome.is_err();
    let (Ok(text) | Err(text)) = outcome;
    result(id, &json!({ "content": [{ "type": "text", "text": text }], "isError": is_error }))
}

fn result(id: &Value, result: &Value) -> Value {
    let mut response = json!({ "jsonrpc": "2.0", "result": result });
    if !id.is_null() {
        response["id"] = id.clone();
    }
    json!({ "mcp_response": response })
}

fn listing(tool: &Tool) -> Value {
    // Otherwise the model sees only the name, and has to spend a turn on searching for the rest.
    let meta = json!({ "anthropic/alwaysLoad": true });
    json!({ "name": tool.name, "description": tool.description, "inputSchema": tool.schema, "_meta": meta })
}
