//! The tools for teammates. What they return goes into a model's context, so it is kept short.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{Context, McpTool, mcp_tool, wait_limit};
use crate::error::RequestError;
use crate::facts::RunId;
use crate::pool::{Pool, Spawn, View};
use crate::runner::InstalledAgents;
use crate::text;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Nothing {}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Find {
    /// A name, or words from its tasks. Slips are forgiven.
    text: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Message {
    name: String,
    text: String,
    /// How long to wait for the outcome, up to 600.
    #[serde(default)]
    wait_seconds: u64,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Check {
    name: String,
    /// How long to wait for it to finish its messages, up to 600.
    #[serde(default)]
    wait_seconds: u64,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Named {
    name: String,
}

pub(super) fn mcp_tools() -> Vec<McpTool> {
    let all = |views: Vec<View>| views.iter().map(brief).collect();
    vec![
        mcp_tool("agents_list", "List the named agents that a teammate can be.", agents).only_reads(),
        mcp_tool("pool_list", "List the teammates.", async move |at, Nothing {}| pool(at).list().map(all))
            .only_reads(),
        mcp_tool(
            "pool_find",
            "Find the teammates that know about something.",
            async move |at, Find { text }| pool(at).find(&text).map(all),
        )
        .only_reads(),
        mcp_tool("pool_spawn", "Add a standing teammate, and give it its first task.", spawn),
        mcp_tool(
            "pool_message",
            "Send a teammate its next task or question. If it is busy, that waits.",
            message,
        ),
        mcp_tool("pool_check", "See a teammate's status, and its last answer.", check).only_reads(),
        mcp_tool(
            "pool_resume",
            "Resume a teammate whose state is `interrupted`.",
            async |at, Named { name }| Ok(json!(pool(at).resume(&name).await?)),
        ),
        mcp_tool("pool_stop", "Interrupt a teammate, and drop its queue.", async |at, Named { name }| {
            Ok(json!({ "dropped": pool(at).stop(&name).await? }))
        }),
    ]
}

fn pool(context: Context) -> Pool {
    Pool::new(context.checkout)
}

fn brief(view: &View) -> Value {
    let View { name, status, queued, waiting_for, detail, terms, cost_usd, .. } = view;
    let last = view
        .latest()
        .map(|(it, outcome)| json!({ "task": text::one_line(&it.text, 200), "status": outcome.status }));
    json!({ "name": name, "agent": terms.task.agent, "status": status, "queued": queued, "waiting_for": waiting_for, "detail": detail, "cost_usd": cost_usd, "last": last })
}

async fn agents(at: Context, _: Nothing) -> Result<Value, RequestError> {
    let agents = InstalledAgents::read(None, at.checkout.project(), &at.roots)?.catalog.agents.into_iter();
    Ok(agents
        .map(|it| json!({ "name": it.name, "description": text::one_line(&it.description, 160) }))
        .collect())
}

async fn spawn(at: Context, order: Spawn) -> Result<Value, RequestError> {
    let (roots, seconds, pool) = (at.roots.clone(), order.wait_seconds, pool(at));
    Ok(json!(pool.wait_for(wait_limit(seconds), pool.take_on(order, roots).await?).await?))
}

async fn message(at: Context, Message { name, text, wait_seconds }: Message) -> Result<Value, RequestError> {
    let pool = pool(at);
    Ok(json!(pool.wait_for(wait_limit(wait_seconds), pool.send(&name, &text).await?).await?))
}

async fn check(at: Context, Check { name, wait_seconds }: Check) -> Result<Value, RequestError> {
    let pool = pool(at);
    if let Some(last) = pool.view(&name)?.messages.last().map(|it| RunId::clone(&it.run_id)) {
        // However the wait ends, the view tells of it.
        let _ = timeout(wait_limit(wait_seconds), pool.wait(&name, &last)).await;
    }
    let view = pool.view(&name)?;
    let mut json = brief(&view);
    (json["outcome"], json["subagents"]) =
        (json!(view.latest().map(|(_, outcome)| outcome)), json!(view.subagents));
    Ok(json)
}
