//! Waits for a person to decide on a phase or on a tool call, at the terminal or with `approve` and `reject`.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::approval_preview::{first_lines, review_points, to_be_seen};
use super::context::{JobContext, Message};
use crate::engine::{ApprovalEvent, Ask, Decision, Event, NodeId, Run, ToolEvent};
use crate::error::HarnessError;
use crate::facts::{Call, Proof, Tree};
use crate::runner::context::RunContext;
use crate::store::decisions::{arrival, call_file, in_inbox, inbox_file};
use crate::text;
use crate::workspace::Workspace;

/// With nobody at the terminal for this long, the run waits, and the process exits.
const ANSWER_LIMIT: Duration = Duration::from_secs(600);
const SHOWN_LINES: usize = 60;

/// Puts a tool call to a person, at the terminal or anywhere else. Gives the reason if it may not run.
pub async fn permission(
    job: &JobContext,
    call: Call,
    [detail, content]: [String; 2],
) -> Result<Option<String>, HarnessError> {
    let shown =
        format!("{detail}\n{}", first_lines(&content, SHOWN_LINES, "`autopilot status` has the rest"));
    let what = format!("the agent asks to use {} {}", call.tool, text::unmasked(shown.trim_end()));
    let limit = job.context.workflow.limits.ask_timeout;
    let asked = ToolEvent::PermissionAsked { call: call.clone(), detail, content };
    let number = job.record(Event::Tool(asked)).await?.seq;
    let ((reply, replied), file) = (oneshot::channel(), call_file(&job.context.run_dir(), number));
    job.send(Message::Question { what, reply });
    let decision = tokio::select! {
        left = arrival(&file) => left,
        Ok(yes) = replied => if yes { Decision::Approve } else { Decision::Reject { note: String::new() } },
        () = job.stop.cancelled() => return Ok(Some("the run is stopping; try again if it goes on".to_owned())),
        () = sleep(limit) => {
            return Ok(Some(format!("it needs permission, and nobody gave it within {}", text::duration(limit))));
        }
    };
    let _ = fs::remove_file(file);
    match decision {
        Decision::Approve => job.record(Event::Tool(ToolEvent::PermissionGiven { call })).await.map(|_| None),
        Decision::Reject { note } if note.is_empty() => Ok(Some("a person said no".to_owned())),
        Decision::Reject { note } => Ok(Some(format!("a person said no: {note}"))),
    }
}

pub fn wait(
    job: JobContext,
    run: &Run,
    node: NodeId,
) -> impl Future<Output = Result<Option<Event>, HarnessError>> + use<> {
    let ask = run.ask(node).cloned().expect("the engine waits only for what it has asked");
    let (workspace, start) =
        (job.context.workspace_of(run, run.outer_worktree_owner(node)), run.base().tree.clone());
    let dirs = run.needed(node).map(|need| job.context.phase_dir(run.instance(need))).collect();
    let last_seen = run.tree_of(run.outer_worktree_owner(node)).clone();
    answer(job, PendingApproval { ask, last_seen, workspace, start, dirs, proof: None })
}

pub fn wait_for_review(
    job: JobContext,
    run: &Run,
) -> impl Future<Output = Result<Option<Event>, HarnessError>> + use<> {
    let ask = run.review_ask().cloned().expect("the engine waits only for what it has asked");
    let (workspace, start, last_seen) =
        (job.context.workspace.clone(), run.base().tree.clone(), run.tree().clone());
    answer(job, PendingApproval { ask, last_seen, workspace, start, dirs: Vec::new(), proof: run.proof() })
}

struct PendingApproval {
    ask: Ask,
    /// The tree as the run last saw it.
    last_seen: Tree,
    workspace: Workspace,
    /// The tree that the run started on.
    start: Tree,
    /// Those of the phases that it needs.
    dirs: Vec<PathBuf>,
    /// If it is its review points that wait.
    proof: Option<Proof>,
}

async fn answer(job: JobContext, asking: PendingApproval) -> Result<Option<Event>, HarnessError> {
    let PendingApproval { ask, workspace, .. } = &asking;
    let context = &job.context;
    let file = inbox_file(&context.run_dir(), ask);
    let mut decision = in_inbox(&file);
    if ask.has_lapsed(&asking.last_seen, decision.as_ref()) {
        return Ok(Some(Event::Approval(ApprovalEvent::Lapsed)));
    } else if decision.is_none() {
        let (reply, replied) = oneshot::channel();
        job.send(Message::Question { what: question(context, &asking).await?, reply });
        decision = tokio::select! {
            () = job.stop.cancelled() => return Ok(None),
            left = arrival(&file) => Some(left),
            typed = timeout(ANSWER_LIMIT, replied) => matches!(typed, Ok(Ok(true))).then_some(Decision::Approve),
        };
    }
    Ok(Some(ask.answer(decision, &workspace.snapshot().await?)))
}

async fn question(
    context: &RunContext,
    PendingApproval { ask, start, dirs, proof, .. }: &PendingApproval,
) -> Result<String, HarnessError> {
    if let Some(proof) = proof {
        let shown = first_lines(&review_points(proof), SHOWN_LINES, "`autopilot report` has the rest");
        return Ok(format!(
            "Accept these review points? If you say no, the run stops and can be approved later.\n{shown}"
        ));
    }
    let shown = to_be_seen(&context.workspace, start, ask, dirs).await?;
    let shown = first_lines(
        &context.secrets.redact(&shown),
        SHOWN_LINES,
        "`autopilot diff` and the evidence have the rest",
    );
    Ok(format!(
        "Approve phase `{}`? If you say no, the run stops and can be approved later.\n{shown}",
        ask.phase
    ))
}
