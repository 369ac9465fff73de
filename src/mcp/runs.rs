//! The tools that start, watch and gate runs.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{Read, Seek};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use super::pool::Nothing;
use super::{Context, Offer, offer, patience};
use crate::evidence::{Outcome, Report};
use crate::facts::RunId;
use crate::runner::{self, Refusal, store};
use crate::workflow::Budget;
use crate::{gate, journal, process, text};

const POLL: Duration = Duration::from_millis(100);
const RUNS_LISTED: usize = 20;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Start {
    /// What is to be done. The run knows nothing of your conversation.
    #[serde(default)]
    goal: String,
    /// A file, or `default`, `verify`, `fix-issue`, `migrate` or `review`. Default: the project's.
    workflow: Option<String>,
    #[serde(default)]
    inputs: BTreeMap<String, String>,
    run_id: Option<RunId>,
    budget_usd: Option<Budget>,
    /// Leave the checkout alone, and put the work on a branch cut from HEAD.
    #[serde(default)]
    worktree: bool,
}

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

pub(super) fn offers() -> Vec<Offer> {
    vec![
        offer(
            "run_start",
            "Start a workflow in the background. Returns once it has passed its preflight.",
            start,
        ),
        offer("run_resume", "Go on with a run that has stopped, with fresh attempts.", resume),
        offer("run_status", "See how a run stands, or wait for its end.", watch).only_reads(),
        offer("run_list", "List the latest runs.", list).only_reads(),
        offer("run_gate", "Check that a run's evidence proves the checkout as it is now.", gate),
    ]
}

async fn start(
    at: Context,
    Start { goal, workflow, inputs, run_id, budget_usd, worktree }: Start,
) -> Result<Value, Refusal> {
    let id = run_id.unwrap_or_else(runner::sortable_id);
    let mut words = vec!["run".to_owned(), format!("--run-id={id}"), "--goal-file=-".to_owned()];
    words.extend(workflow.map(|name| format!("--workflow={name}")));
    words.extend(inputs.iter().map(|(name, value)| format!("--set={name}={value}")));
    words.extend(budget_usd.map(|budget| format!("--budget-usd={}", f64::from(budget.0))));
    words.extend(worktree.then(|| "--worktree".to_owned()));
    words.extend(at.roots.iter().map(|dir| format!("--agent-root={}", dir.display())));
    launch(&at, &id, words, &goal).await
}

async fn resume(at: Context, Resume { run_id, note }: Resume) -> Result<Value, Refusal> {
    let words =
        ["resume".to_owned(), run_id.to_string()].into_iter().chain(note.map(|it| format!("--note={it}")));
    launch(&at, &run_id, words.collect(), "").await
}

/// Starts the command on its own, and returns once its run is going. If it ends first, its words are the refusal.
async fn launch(at: &Context, id: &RunId, words: Vec<String>, stdin: &str) -> Result<Value, Refusal> {
    if at.checkout.is_live(id) {
        return Err(Refusal::obstacle(format!("run `{id}` is going already"), "watch it with run_status"));
    }
    let (words, mut log) = (Vec::from_iter(words.into_iter().map(OsString::from)), tempfile::tempfile()?);
    let written = || journal::last_written(&at.checkout.run_dir(id));
    let before = written();
    let mut child = process::detach(
        &words,
        at.checkout.project(),
        process::file_of(stdin.as_bytes())?,
        log.try_clone()?,
    )?;
    while written() == before {
        if timeout(POLL, child.wait()).await.is_ok() && written() == before {
            let mut said = Vec::new();
            log.rewind().and_then(|()| log.read_to_end(&mut said))?;
            return Err(Refusal::Usage(text::tail(&String::from_utf8_lossy(&said), 60)));
        }
    }
    Ok(standing(&store::report(&at.checkout, id)?))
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

async fn watch(at: Context, Watch { run_id, wait_seconds }: Watch) -> Result<Value, Refusal> {
    let (id, deadline) = (store::find(&at.checkout, run_id)?, Instant::now() + patience(wait_seconds));
    while at.checkout.is_live(&id) && Instant::now() < deadline {
        sleep(POLL).await;
    }
    Ok(standing(&store::report(&at.checkout, &id)?))
}

async fn list(at: Context, _: Nothing) -> Result<Value, Refusal> {
    let reports =
        store::run_ids(&at.checkout).into_iter().filter_map(|id| store::report(&at.checkout, &id).ok());
    let brief = |it: Report| json!({ "run_id": it.run_id, "status": it.status, "verified": it.verified, "goal": text::one_line(&it.goal, 120) });
    Ok(reports.take(RUNS_LISTED).map(brief).collect())
}

async fn gate(at: Context, Gate { run_id, rerun, base }: Gate) -> Result<Value, Refusal> {
    let evidence = run_id.map(|id| at.checkout.evidence_dir(&id));
    Ok(json!(
        gate::gate(at.checkout, &gate::Request { evidence, rerun, base, ..gate::Request::default() }).await
    ))
}
