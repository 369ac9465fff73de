//! The way in from another agent: an MCP server on stdio for the pool and for runs. It holds no rule about either.
//!
//! Whatever it starts is detached, so work that has been handed off outlives the client.

mod pool;
mod runs;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, ListToolsResult, PaginatedRequestParams, ServerConfig, Tool,
    ToolAnnotations,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::error::RequestError;
use crate::system::{Doing, block_on};
use crate::workspace::Workspace;
use crate::{mcp_messages, text, tools};

const INSTRUCTIONS: &str = "Hands work to background agents in this repository. For a question or a small job, use a \
    teammate (pool_*), which remembers earlier messages. For a change that must be proven by tests, start a run (run_*). \
    Both go on after this session ends. Unless `worktree` is set they work in the checkout, one at a time.";

const LONGEST_WAIT: u64 = 600;

/// Where a call is served.
#[derive(Clone)]
struct Context {
    checkout: Workspace,
    roots: Vec<PathBuf>,
}

type Handler = Arc<dyn Fn(Context, Value) -> Result<Value, RequestError> + Send + Sync>;

struct McpTool {
    tool: Tool,
    handler: Handler,
}

/// `handler` gets a thread and a runtime of its own, since a run's futures can't be sent between threads.
fn mcp_tool<Arguments: JsonSchema + DeserializeOwned>(
    name: &'static str,
    description: &'static str,
    handler: impl AsyncFn(Context, Arguments) -> Result<Value, RequestError> + Send + Sync + 'static,
) -> McpTool {
    let schema = tools::tool::<Arguments>(name, description).schema;
    let handler = move |context, arguments| {
        let wrong = |error| RequestError::Usage(format!("wrong arguments: {error}"));
        block_on(handler(context, serde_json::from_value(arguments).map_err(wrong)?))
    };
    McpTool { tool: mcp_messages::tool(name, description, &schema), handler: Arc::new(handler) }
}

impl McpTool {
    fn only_reads(self) -> Self {
        Self { tool: self.tool.annotate(ToolAnnotations::new().read_only(true)), ..self }
    }
}

fn wait_limit(seconds: u64) -> Duration {
    Duration::from_secs(seconds.min(LONGEST_WAIT))
}

struct Server {
    context: Context,
    mcp_tools: Vec<McpTool>,
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        mcp_messages::server_info("autopilot").with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(
            self.mcp_tools.iter().map(|mcp_tool| mcp_tool.tool.clone()).collect(),
        ))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let Some(mcp_tool) = self.mcp_tools.iter().find(|mcp_tool| mcp_tool.tool.name == request.name) else {
            let hint =
                text::suggest(&request.name, self.mcp_tools.iter().map(|mcp_tool| &*mcp_tool.tool.name));
            return Err(ErrorData::invalid_params(format!("there is no such tool: {hint}"), None));
        };
        let (handler, context) = (Arc::clone(&mcp_tool.handler), self.context.clone());
        let arguments = request.arguments.unwrap_or_default().into();
        let reply =
            tools::run_blocking(move || handler(context, arguments).map_err(|refusal| refusal.to_string()));
        Ok(mcp_messages::tool_result(reply.await.map(|json| json.to_string())).into())
    }
}

/// Serves until stdin closes.
pub async fn serve(checkout: Workspace, roots: Vec<PathBuf>) -> Result<(), RequestError> {
    let mcp_tools = pool::mcp_tools().into_iter().chain(runs::mcp_tools()).collect();
    let serving =
        Server { context: Context { checkout, roots }, mcp_tools }.serve(rmcp::transport::stdio()).await;
    let advice = "this command is meant to be started by an MCP client, as in: claude mcp add autopilot -- autopilot mcp";
    let serving = serving
        .map_err(|error| RequestError::obstacle(format!("no MCP client has connected: {error}"), advice))?;
    Ok(serving.waiting().await.map(drop).doing("serve the MCP client")?)
}
