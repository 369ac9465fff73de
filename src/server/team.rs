//! The routes for named agents and the pool. Each answers as the command of its name does with `--json`.

use std::time::Duration;

use axum::http::StatusCode;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::api::{Api, Call, Nothing, Problem};
use super::runs::Text;
use crate::catalog::AssemblyRequest;
use crate::error::RequestError;
use crate::pool::{Pool, Receipt, Spawn, View};
use crate::runner::InstalledAgents;

const LONGEST_WAIT: u64 = 600;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "AssembleRequest")]
struct Assemble {
    problem: String,
    /// Parts to take whatever their rank, such as `skill:release-notes`.
    #[serde(default)]
    pins: Vec<String>,
    /// The share of the best score that a part must reach, from 0 to 1.
    threshold: Option<f64>,
    max_parts: Option<usize>,
    max_tokens: Option<usize>,
}

pub fn routes(api: &mut Api) {
    api.json("GET /api/agents", "List the named agents", async |call, Nothing {}| {
        Ok(installed(&call)?.catalog.as_json())
    });
    api.json("POST /api/agents/assemble", "Build the smallest agent that fits a problem", assemble);
    api.json("GET /api/pool", "List the teammates", async |call, Nothing {}| Ok(pool(&call).list()?));
    api.json("POST /api/pool", "Add a teammate, and give it its first task", spawn);
    api.json("GET /api/pool/{name}", "How a teammate stands", async |call, Nothing {}| teammate(&call));
    api.json("POST /api/pool/{name}/message", "Send a teammate a message", async |call, Text { text }| {
        Ok(pool(&call).send(&teammate(&call)?.name, &text).await?)
    });
    api.json(
        "POST /api/pool/{name}/resume",
        "Resume a teammate that was interrupted",
        async |call, Nothing {}| {
            pool(&call).resume(&teammate(&call)?.name).await?;
            teammate(&call)
        },
    );
    api.json(
        "POST /api/pool/{name}/stop",
        "Interrupt a teammate, and drop its queue",
        async |call, Nothing {}| {
            pool(&call).stop(&teammate(&call)?.name).await?;
            teammate(&call)
        },
    );
}

fn installed(call: &Call) -> Result<InstalledAgents, RequestError> {
    InstalledAgents::read(None, call.site.checkout.project(), &call.site.roots)
}

fn pool(call: &Call) -> Pool {
    Pool::new(call.site.checkout.clone())
}

fn teammate(call: &Call) -> Result<View, Problem> {
    pool(call).view(call.parameter("name")).map_err(|refusal| match refusal {
        RequestError::Usage(why) => Problem::new(StatusCode::NOT_FOUND, &why),
        other => other.into(),
    })
}

async fn assemble(call: Call, asked: Assemble) -> Result<Value, Problem> {
    let request = AssemblyRequest {
        threshold: asked.threshold.unwrap_or(AssemblyRequest::THRESHOLD),
        max_parts: asked.max_parts.unwrap_or(AssemblyRequest::MAX_PARTS),
        max_tokens: asked.max_tokens.unwrap_or(AssemblyRequest::MAX_TOKENS),
        ..AssemblyRequest::new(&asked.problem, &asked.pins)
    };
    let installed = installed(&call)?;
    let assembly =
        installed.catalog.assemble(&request, &installed.workflow_parts).map_err(RequestError::Usage)?;
    let mut json = json!(assembly);
    json["rendered"] = assembly.agent.to_file().into();
    Ok(json)
}

async fn spawn(call: Call, order: Spawn) -> Result<Receipt, Problem> {
    let (pool, patience) = (pool(&call), Duration::from_secs(order.wait_seconds.min(LONGEST_WAIT)));
    let receipt = pool.take_on(order, call.site.roots.clone()).await?;
    Ok(pool.wait_for(patience, receipt).await?)
}
