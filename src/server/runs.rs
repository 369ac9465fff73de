//! The routes that show and steer runs.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::api::{Api, Call, Nothing, Problem};
use crate::control::{self, ApprovalTarget, Target};
use crate::engine::Decision;
use crate::error::RequestError;
use crate::evidence::Report;
use crate::{background, cluster, store, watch};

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
    /// Resume the run if it is waiting. If the files have changed since it asked, it then asks again, and the answer is 409.
    #[serde(default)]
    resume: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct UndoRequest {
    /// Go back only to the end of this phase.
    to: Option<String>,
    /// Take the last undo back.
    #[serde(default)]
    redo: bool,
}

#[derive(Serialize, JsonSchema)]
struct UndoResult {
    /// The working tree that was changed.
    dir: String,
    /// The files that were restored or removed.
    paths: Vec<String>,
    notices: Vec<String>,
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
    api.json("GET /api/runs/{id}", "A run's report", async |call, Nothing {}| report(&call).await);
    api.json("POST /api/runs/{id}/resume", "Go on with a run, with fresh attempts", async |call, request| {
        background::resume(&call.site.checkout, &call.run()?, request).await?;
        report(&call).await
    });
    api.json(
        "POST /api/runs/{id}/stop",
        "Stop a run so that it can be resumed, and answer once it has stopped",
        async |call, Nothing {}| {
            cluster::stop(&call.site.checkout, &call.run()?).await?;
            report(&call).await
        },
    );
    api.json("POST /api/runs/{id}/send", "Tell a run's agent something", async |call, Text { text }| {
        let (checkout, id) = (&call.site.checkout, call.run()?);
        cluster::steer(checkout, &id, async || control::send(checkout, &id, &text)).await?;
        report(&call).await
    });
    api.json("POST /api/runs/{id}/labels", "Set labels; an empty value removes one", label);
    api.json(
        "POST /api/runs/{id}/approve",
        "Approve a phase, accept the review points, or allow a tool call",
        async |call, answer| decide(call, answer, Decision::Approve).await,
    );
    api.json(
        "POST /api/runs/{id}/reject",
        "Refuse a phase, the review points or a tool call",
        async |call, mut answer: Answer| {
            let note = answer.note.take().unwrap_or_default();
            decide(call, answer, Decision::Reject { note }).await
        },
    );
    api.json(
        "POST /api/runs/{id}/request-changes",
        "Send the work back to the agent, with a note and comments on lines",
        async |call, request| {
            background::request_changes(&call.site.checkout, &call.run()?, &request).await?;
            report(&call).await
        },
    );
    api.json(
        "POST /api/runs/{id}/land",
        "Merge a branch into the work, prove the result, move that branch, and only then answer",
        async |call, request| {
            background::land(&call.site.checkout, &call.run()?, request).await?;
            report(&call).await
        },
    );
    api.json("POST /api/runs/{id}/undo", "Take the run's changes out of its working tree", undo);
    api.json(
        "POST /api/runs/{id}/dismiss",
        "Take a run out of those that need a person, until it goes on",
        async |call, Nothing {}| {
            store::dismiss(&call.site.checkout, &call.run()?)?;
            report(&call).await
        },
    );
}

async fn report(call: &Call) -> Result<Report, Problem> {
    Ok(watch::report(&call.site.checkout, &call.run()?).await?)
}

async fn label(call: Call, labels: BTreeMap<String, String>) -> Result<Report, Problem> {
    let (checkout, id) = (&call.site.checkout, call.run()?);
    cluster::steer(checkout, &id, async || control::label(checkout, &id, labels)).await?;
    report(&call).await
}

async fn decide(call: Call, answer: Answer, decision: Decision) -> Result<Report, Problem> {
    let (checkout, id) = (&call.site.checkout, call.run()?);
    let target = ApprovalTarget { phase: answer.phase, approval: answer.approval, call: answer.call };
    if answer.resume {
        background::decide_and_resume(checkout, &id, &target, decision).await?;
    } else {
        cluster::steer(checkout, &id, async || control::decide(checkout, &id, &target, decision).await)
            .await?;
    }
    report(&call).await
}

async fn undo(call: Call, request: UndoRequest) -> Result<UndoResult, Problem> {
    let target = match request {
        UndoRequest { to: None, redo: false } => Target::Start,
        UndoRequest { to: None, redo: true } => Target::Redo,
        UndoRequest { to: Some(phase), redo: false } => Target::Phase(phase),
        UndoRequest { to: Some(_), redo: true } => {
            return Err(RequestError::wrong_value("to", "`to` can't be given with `redo`").into());
        }
    };
    let undone = control::undo(&call.site.checkout, &call.run()?, &target).await?;
    let paths = undone.changes.into_iter().map(|change| change.path).chain(undone.ignored);
    let as_text = |path: PathBuf| path.display().to_string();
    Ok(UndoResult { dir: as_text(undone.dir), paths: paths.map(as_text).collect(), notices: undone.notices })
}
