//! The tools that start, watch and gate runs.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::pool::Nothing;
use super::{Context, McpTool, mcp_tool, wait_limit};
use crate::background::{self, Start};
use crate::cluster::Mirror;
use crate::error::RequestError;
use crate::evidence::{Outcome, Report};
use crate::facts::RunId;
use crate::{gate, store, text};

const POLL: Duration = Duration::from_millis(100);
const REMOTE_POLL: Duration = Duration::from_secs(2);
const RUNS_LISTED: usize = 20;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Resume {
    run_id: RunId,
    /// A hint for its agent.
    note: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Watch {
    /// Default: the latest run.
    run_id: Option<RunId>,
    /// How long to wait for it to end, up to 600.
    #[serde(default)]
    wait_seconds: u64,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Gate {
    /// Default: the run whose tree is the checkout's.
    run_id: Option<RunId>,
    /// Run the final checks again.
    #[serde(default)]
    rerun: bool,
    /// A git ref to take the checks and the test baseline from.
    base: Option<String>,
}

pub(super) fn mcp_tools() -> Vec<McpTool> {
    vec![
        mcp_tool(
            "run_start",
            "Start a workflow in the background. Returns once it has passed its preflight.",
            start,
        ),
        mcp_tool("run_resume", "Go on with a run that has stopped, with fresh attempts.", resume),
        mcp_tool("run_status", "See a run's status, or wait for its end.", watch).only_reads(),
        mcp_tool("run_list", "List the latest runs.", list).only_reads(),
        mcp_tool("run_gate", "Check that a run's evidence proves the checkout as it is now.", gate),
    ]
}

async fn start(at: Context, order: Start) -> Result<Value, RequestError> {
    let id = background::start(&at.checkout, &at.roots, order).await?;
    Ok(standing(&store::report(&at.checkout, &id)?))
}

async fn resume(at: Context, Resume { run_id, note }: Resume) -> Result<Value, RequestError> {
    background::resume(&at.checkout, &run_id, background::Resume { note, ..Default::default() }).await?;
    Ok(standing(&store::report(&at.checkout, &run_id)?))
}

fn standing(report: &Report) -> Value {
    let phases = report
        .phases
        .iter()
        .map(|it| json!({ "name": it.name, "status": it.status, "attempts": it.attempts }));
    let mut json = json!(Outcome::of(report));
    json["phases"] = phases.collect();
    json
}

async fn watch(at: Context, Watch { run_id, wait_seconds }: Watch) -> Result<Value, RequestError> {
    let (id, deadline) = (store::find(&at.checkout, run_id)?, Instant::now() + wait_limit(wait_seconds));
    let mirror = Mirror::of(&at.checkout, &id)?;
    loop {
        if let Some(mirror) = mirror.as_ref().filter(|mirror| mirror.is_running()) {
            mirror.refresh().await?;
        }
        if !store::is_running(&at.checkout, &id) || deadline <= Instant::now() {
            break;
        }
        sleep(if mirror.is_some() { REMOTE_POLL } else { POLL }).await;
    }
    Ok(standing(&store::report(&at.checkout, &id)?))
}

async fn list(at: Context, _: Nothing) -> Result<Value, RequestError> {
    let reports =
        store::run_ids(&at.checkout).into_iter().filter_map(|id| store::report(&at.checkout, &id).ok());
    let brief = |it: Report| json!({ "run_id": it.run_id, "status": it.status, "verified": it.verified, "goal": text::one_line(&it.goal, 120) });
    Ok(reports.take(RUNS_LISTED).map(brief).collect())
}

async fn gate(at: Context, Gate { run_id, rerun, base }: Gate) -> Result<Value, RequestError> {
    let evidence = run_id.map(|id| at.checkout.evidence_dir(&id));
    Ok(json!(
        gate::gate(at.checkout, &gate::Request { evidence, rerun, base, ..gate::Request::default() }).await
    ))
}
