//! The tools for teammates. What they return goes into a model's context, so it is kept short.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{Context, Offer, offer, patience};
use crate::facts::RunId;
use crate::pool::{Hiring, Pool, Receipt, View};
use crate::runner::cast::Installed;
use crate::runner::{Refusal, Terms};
use crate::text;
use crate::workflow::{Budget, Task};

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
struct Spawn {
    /// Its key in the pool. Without `agent`, also its agent's name.
    name: String,
    /// It knows nothing of your conversation, so say all that it needs.
    task: String,
    /// One of `agents_list`.
    agent: Option<String>,
    /// A shell command that must hold after each of its tasks.
    check: Option<String>,
    model: Option<String>,
    /// For each of its tasks.
    budget_usd: Option<Budget>,
    /// One of the `[toolsets]` in autopilot.toml.
    toolset: Option<String>,
    /// Its only tools.
    tools: Option<Vec<String>>,
    /// Its only skills.
    skills: Option<Vec<String>>,
    /// Work on a branch cut from HEAD, beside you and other teammates.
    #[serde(default)]
    worktree: bool,
    /// How long to wait for the outcome, up to 600.
    #[serde(default)]
    wait_seconds: u64,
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

pub(super) fn offers() -> Vec<Offer> {
    let all = |views: Vec<View>| views.iter().map(brief).collect();
    vec![
        offer("agents_list", "List the named agents that a teammate can be.", agents).only_reads(),
        offer("pool_list", "List the teammates.", async move |at, Nothing {}| pool(at).list().map(all))
            .only_reads(),
        offer(
            "pool_find",
            "Find the teammates that know about something.",
            async move |at, Find { text }| pool(at).find(&text).map(all),
        )
        .only_reads(),
        offer("pool_spawn", "Add a standing teammate, and give it its first task.", spawn),
        offer(
            "pool_message",
            "Send a teammate its next task or question. If it is busy, that waits.",
            message,
        ),
        offer("pool_check", "See how a teammate stands, and its last answer.", check).only_reads(),
        offer("pool_resume", "Have an `interrupted` teammate go on.", async |at, Named { name }| {
            Ok(json!(pool(at).resume(&name).await?))
        }),
        offer("pool_stop", "Interrupt a teammate, and drop its queue.", async |at, Named { name }| {
            Ok(json!({ "dropped": pool(at).stop(&name).await? }))
        }),
    ]
}

fn pool(context: Context) -> Pool {
    Pool::new(context.checkout)
}

fn brief(view: &View) -> Value {
    let View { name, status, queued, waiting_for, trouble, spec, cost_usd, .. } = view;
    let last = view
        .latest()
        .map(|(it, outcome)| json!({ "task": text::one_line(&it.text, 200), "status": outcome.status }));
    json!({ "name": name, "agent": spec.task.agent, "status": status, "queued": queued, "waiting_for": waiting_for, "trouble": trouble, "cost_usd": cost_usd, "last": last })
}

async fn agents(at: Context, _: Nothing) -> Result<Value, Refusal> {
    let agents = Installed::read(None, at.checkout.project(), &at.roots)?.catalog.agents.into_iter();
    Ok(agents
        .map(|it| json!({ "name": it.name, "description": text::one_line(&it.description, 160) }))
        .collect())
}

async fn spawn(at: Context, arguments: Spawn) -> Result<Value, Refusal> {
    let Spawn { name, task, agent, check, model, budget_usd, toolset, tools, skills, worktree, wait_seconds } =
        arguments;
    let budget_usd = budget_usd.map(|budget| budget.0);
    let terms = Terms {
        task: Task { agent, toolset, tools, skills, check, driver: None },
        model,
        budget_usd,
        worktree,
        allow_dirty: false,
    };
    let (hiring, pool) = (Hiring { terms, notify: None, roots: at.roots.clone() }, pool(at));
    delivered(&pool, pool.spawn(&name, hiring, &task).await?, wait_seconds).await
}

async fn message(at: Context, Message { name, text, wait_seconds }: Message) -> Result<Value, Refusal> {
    let pool = pool(at);
    delivered(&pool, pool.send(&name, &text).await?, wait_seconds).await
}

/// The outcome if it comes in time, and else the receipt.
async fn delivered(pool: &Pool, receipt: Receipt, seconds: u64) -> Result<Value, Refusal> {
    let outcome = timeout(patience(seconds), pool.wait(&receipt.name, &receipt.run_id)).await;
    outcome.map_or(Ok(json!(receipt)), |outcome| Ok(json!(outcome?)))
}

async fn check(at: Context, Check { name, wait_seconds }: Check) -> Result<Value, Refusal> {
    let pool = pool(at);
    if let Some(last) = pool.view(&name)?.messages.last().map(|it| RunId::clone(&it.run_id)) {
        // However the wait ends, the view tells of it.
        let _ = timeout(patience(wait_seconds), pool.wait(&name, &last)).await;
    }
    let view = pool.view(&name)?;
    let mut json = brief(&view);
    (json["outcome"], json["subagents"]) =
        (json!(view.latest().map(|(_, outcome)| outcome)), json!(view.subagents));
    Ok(json)
}
