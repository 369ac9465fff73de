//! The way in from another agent: an MCP server on stdio for the pool and for runs. It holds no rule about either.
//!
//! Whatever it starts is detached, so work that has been handed off outlives the client.

mod pool;
mod runs;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool, ToolAnnotations,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::runner::{self, Refusal};
use crate::workspace::Workspace;
use crate::{text, tools};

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

type Handler = Arc<dyn Fn(Context, Value) -> Result<Value, Refusal> + Send + Sync>;

struct Offer {
    tool: Tool,
    handler: Handler,
}

/// `handler` gets a thread and a runtime of its own, since a run's futures can't be sent between threads.
fn offer<Arguments: JsonSchema + DeserializeOwned>(
    name: &'static str,
    description: &'static str,
    handler: impl AsyncFn(Context, Arguments) -> Result<Value, Refusal> + Send + Sync + 'static,
) -> Offer {
    let schema = tools::tool::<Arguments>(name, description).schema.as_object().cloned().unwrap_or_default();
    let handler = move |context, arguments| {
        let wrong = |error| Refusal::Usage(format!("wrong arguments: {error}"));
        runner::block_on(handler(context, serde_json::from_value(arguments).map_err(wrong)?))
    };
    Offer { tool: Tool::new(name, description, schema), handler: Arc::new(handler) }
}

impl Offer {
    fn only_reads(self) -> Self {
        Self { tool: self.tool.annotate(ToolAnnotations::new().read_only(true)), ..self }
    }
}

fn patience(seconds: u64) -> Duration {
    Duration::from_secs(seconds.min(LONGEST_WAIT))
}

struct Server {
    context: Context,
    offers: Vec<Offer>,
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("autopilot", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(self.offers.iter().map(|offer| offer.tool.clone()).collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let Some(offer) = self.offers.iter().find(|offer| offer.tool.name == request.name) else {
            let hint = text::suggest(&request.name, self.offers.iter().map(|offer| &*offer.tool.name));
            return Err(ErrorData::invalid_params(format!("there is no such tool: {hint}"), None));
        };
        let (handler, context) = (Arc::clone(&offer.handler), self.context.clone());
        let arguments = request.arguments.unwrap_or_default().into();
        let reply = tools::aside(move || handler(context, arguments).map_err(|refusal| refusal.to_string()));
        Ok(match reply.await {
            Ok(json) => CallToolResult::success(vec![ContentBlock::text(json.to_string())]),
            Err(why) => CallToolResult::error(vec![ContentBlock::text(why)]),
        }
        .into())
    }
}

/// Serves until stdin closes.
pub async fn serve(checkout: Workspace, roots: Vec<PathBuf>) -> Result<(), Refusal> {
    let offers = pool::offers().into_iter().chain(runs::offers()).collect();
    let serving =
        Server { context: Context { checkout, roots }, offers }.serve(rmcp::transport::stdio()).await;
    let cure = "it is for an MCP client to start: claude mcp add autopilot -- autopilot mcp";
    let serving =
        serving.map_err(|error| Refusal::obstacle(format!("no MCP client has connected: {error}"), cure))?;
    Ok(serving.waiting().await.map(drop).map_err(std::io::Error::from)?)
}
