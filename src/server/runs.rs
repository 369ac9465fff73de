//! The routes that show, start and steer runs.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::{Instant, sleep};

use super::api::{Api, Call, Nothing, Problem};
use crate::background::{self, Resume, Start};
use crate::control::{self, ApprovalTarget};
use crate::engine::Decision;
use crate::error::RequestError;
use crate::evidence::Report;
use crate::facts::RunId;
use crate::store::{self, inbox};
use crate::{cluster, disk, watch};

/// How long a running run gets to take a decision in, or else to stop and wait.
const SETTLING: Duration = Duration::from_secs(30);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "MessageRequest")]
pub struct Text {
    pub text: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "DecisionRequest")]
struct Answer {
    phase: Option<String>,
    /// The `number` of the report's `waiting_approval`, so that no later request is answered unseen.
    approval: Option<u32>,
    /// The `number` of one of its `waiting_calls`.
    call: Option<u64>,
    /// Why it is rejected. A rejection needs it.
    note: Option<String>,
    /// Resume the run if it is waiting.
    #[serde(default)]
    resume: bool,
}

pub fn routes(api: &mut Api) {
    api.json(
        "GET /api/runs",
        "List the runs, with those that need a person first",
        async |call, Nothing {}| {
            let damaged = |refusal: &RequestError| tracing::debug!("{refusal}");
            Ok(watch::listings(&call.site.checkout, call.site.idle_after, damaged))
        },
    );
    api.json("POST /api/runs", "Start a run, and answer once it has passed its preflight", start);
    api.json("GET /api/runs/{id}", "A run's report", async |call, Nothing {}| report(&call, &call.run()?));
    api.json("POST /api/runs/{id}/resume", "Go on with a run, with fresh attempts", async |call, order| {
        report(&call, &background::resume(&call.site.checkout, &call.run()?, order).await?)
    });
    api.json(
        "POST /api/runs/{id}/stop",
        "Stop a run so that it can be resumed, and answer once it has stopped",
        async |call, Nothing {}| {
            cluster::stop(&call.site.checkout, &call.run()?).await?;
            report(&call, &call.run()?)
        },
    );
    api.json("POST /api/runs/{id}/send", "Tell a run's agent something", async |call, Text { text }| {
        let (checkout, id) = (&call.site.checkout, call.run()?);
        cluster::steer(checkout, &id, async || control::send(checkout, &id, &text)).await?;
        report(&call, &id)
    });
    api.json("POST /api/runs/{id}/labels", "Set labels; an empty value removes one", label);
    api.json("POST /api/runs/{id}/approve", "Approve a phase, or allow a tool call", async |call, answer| {
        decide(call, answer, Decision::Approve).await
    });
    api.json(
        "POST /api/runs/{id}/reject",
        "Refuse a phase or a tool call",
        async |call, mut answer: Answer| {
            let note = answer.note.take().unwrap_or_default();
            decide(call, answer, Decision::Reject { note }).await
        },
    );
}

fn report(call: &Call, id: &RunId) -> Result<Report, Problem> {
    Ok(watch::report(&call.site.checkout, id)?)
}

async fn start(call: Call, order: Start) -> Result<Report, Problem> {
    if order.workflow.as_ref().is_some_and(|name| !disk::stays_inside(name.trim_start_matches("./").as_ref()))
    {
        return Err(RequestError::Usage(
            "`workflow` has to be built in, or a path within the project".to_owned(),
        )
        .into());
    }
    report(&call, &background::start(&call.site.checkout, &call.site.roots, order).await?)
}

async fn label(call: Call, labels: BTreeMap<String, String>) -> Result<Report, Problem> {
    let (checkout, id) = (&call.site.checkout, call.run()?);
    cluster::steer(checkout, &id, async || control::label(checkout, &id, labels)).await?;
    report(&call, &id)
}

async fn decide(call: Call, answer: Answer, decision: Decision) -> Result<Report, Problem> {
    let (checkout, id) = (&call.site.checkout, call.run()?);
    let subject = ApprovalTarget { phase: answer.phase, approval: answer.approval, call: answer.call };
    cluster::steer(checkout, &id, async || control::decide(checkout, &id, &subject, decision).await).await?;
    let (deadline, is_untaken) = (Instant::now() + SETTLING, || -> Result<bool, RequestError> {
        Ok(store::pending_decision(checkout, &store::report(checkout, &id)?).is_some())
    });
    while answer.resume && checkout.is_live(&id) && Instant::now() < deadline && is_untaken()? {
        sleep(inbox::POLL).await;
    }
    if answer.resume && !store::is_running(checkout, &id) && is_untaken()? {
        background::resume(checkout, &id, Resume::default()).await?;
    }
    report(&call, &id)
}
