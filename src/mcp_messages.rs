//! What an MCP server of autopilot's says, whether it serves a run's agent or the client of `autopilot mcp`.

use rmcp::model::{CallToolResult, ContentBlock, Implementation, ServerCapabilities, ServerConfig, Tool};
use serde_json::Value;

/// The answer to `initialize`.
pub fn server_info(name: &str) -> ServerConfig {
    ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
        .with_server_info(Implementation::new(name, env!("CARGO_PKG_VERSION")))
}

/// `schema` is the JSON Schema of the tool's arguments.
pub fn tool(name: &str, description: &str, schema: &Value) -> Tool {
    Tool::new(name.to_owned(), description.to_owned(), schema.as_object().cloned().unwrap_or_default())
}

/// A tool that fails says so in its result, so that the model can read why.
pub fn tool_result(outcome: Result<String, String>) -> CallToolResult {
    match outcome {
        Ok(text) => CallToolResult::success(vec![ContentBlock::text(text)]),
        Err(why) => CallToolResult::error(vec![ContentBlock::text(why)]),
    }
}
