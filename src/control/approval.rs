//! `approve` and `reject`, and what a person is shown before they decide.

use crate::engine::{Ask, Decision};
use crate::error::RequestError;
use crate::evidence::Report;
use crate::facts::{NodePath, RunId};
use crate::runner::approval_preview::{first_lines, review_points, to_be_seen};
use crate::store::decisions::{call_file, inbox_file};
use crate::workspace::Workspace;
use crate::{disk, store, text};

/// Which of the things that a run waits for is meant. Nothing has to be said if there is only one.
#[derive(Default)]
pub struct ApprovalTarget {
    pub phase: Option<String>,
    /// The number of a phase's request, or that of a tool call.
    pub approval: Option<u32>,
    pub call: Option<u64>,
}

/// Answers what the run is waiting for, and says what that was.
pub async fn decide(
    checkout: &Workspace,
    id: &RunId,
    subject: &ApprovalTarget,
    mut decision: Decision,
) -> Result<String, RequestError> {
    let (report, run_dir) = (store::report(checkout, id)?, checkout.run_dir(id));
    if let Decision::Reject { note } = &mut decision {
        if note.trim().is_empty() {
            return Err(RequestError::Usage("a rejection needs a note that says why".to_owned()));
        }
        *note = store::secrets(checkout, id)?.redact(note).into_owned();
    }
    let is_in = |path: Option<&NodePath>| {
        subject.phase.as_ref().is_none_or(|name| path.is_some_and(|it| it.0 == *name))
    };
    let ask = report.waiting_approval.as_ref().filter(|ask| {
        subject.call.is_none()
            && (ask.is_review || is_in(Some(&ask.phase)))
            && subject.approval.is_none_or(|it| it == ask.number)
    });
    let calls = Vec::from_iter(report.waiting_calls.iter().filter(|call| {
        subject.approval.is_none()
            && is_in(call.phase.as_ref())
            && subject.call.is_none_or(|it| it == call.number)
    }));
    let status = format!("to see the run's status: autopilot status {id}");
    let (file, what) = match (ask, calls.as_slice()) {
        (Some(ask), _) => {
            if matches!(decision, Decision::Approve) {
                require_unchanged(checkout, &report, ask).await?;
            }
            let what =
                if ask.is_review { "the review points".to_owned() } else { format!("phase `{}`", ask.phase) };
            (inbox_file(&run_dir, ask), what)
        }
        (None, [call]) => (
            call_file(&run_dir, call.number),
            format!("the call `{} {}`", call.tool, text::one_line(&call.detail, 200)),
        ),
        (None, []) => {
            let of = subject.phase.as_ref().map(|name| format!(" of phase `{name}`"));
            let of = subject.call.map(|number| format!(" of call {number}")).or(of).unwrap_or_default();
            let which = if subject.approval.is_some() { "that" } else { "an" };
            return Err(RequestError::obstacle(
                format!("run `{id}` is not waiting for {which} approval{of}"),
                status,
            ));
        }
        (None, several) => {
            let cause =
                format!("{} tool calls of run `{id}` are waiting; name one with --call", several.len());
            return Err(RequestError::obstacle(cause, status));
        }
    };
    disk::replace_durably(&file, serde_json::json!(decision).to_string())?;
    Ok(what)
}

async fn require_unchanged(checkout: &Workspace, report: &Report, ask: &Ask) -> Result<(), RequestError> {
    let id = &report.run_id;
    let own = store::workspace_for(checkout, report);
    let shown = ask.worktree.as_ref().map_or(own.clone(), |owner| own.worktree(id, Some(owner)));
    // A worktree that has been cleaned away can't have changed.
    if shown.root().exists() && shown.snapshot().await? != ask.tree {
        return Err(RequestError::obstacle(
            format!("the files have changed since run `{id}` asked for approval"),
            format!("have the run check them and ask again: autopilot resume {id}"),
        ));
    }
    Ok(())
}

/// What a person who is not at the run's terminal should see before they approve, in at most `lines`.
pub async fn under_review(
    workspace: &Workspace,
    report: &Report,
    ask: &Ask,
    lines: usize,
) -> Result<String, RequestError> {
    let evidence = store::evidence_dir(workspace, report);
    let needs = report.phase(&ask.phase).into_iter().flat_map(|phase| &phase.needs);
    let dirs = Vec::from_iter(needs.map(|need| evidence.join(need.dir()).join("files")));
    let points = report.proof.as_ref().filter(|_| ask.is_review).map(|proof| review_points(proof) + "\n\n");
    let shown = points.unwrap_or_default() + &to_be_seen(workspace, &report.start_tree, ask, &dirs).await?;
    Ok(first_lines(&store::all_secrets(workspace, &report.run_id).await?.redact(&shown), lines))
}
