//! `approve` and `reject`.

use crate::engine::{Ask, Decision};
use crate::error::RequestError;
use crate::evidence::{Report, WaitingCall};
use crate::facts::{NodePath, RunId};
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

impl ApprovalTarget {
    pub fn ask_in<'a>(&self, report: &'a Report) -> Option<&'a Ask> {
        report.open_approval().filter(|ask| {
            self.call.is_none()
                && (ask.is_review || self.is_in(Some(&ask.phase)))
                && self.approval.is_none_or(|number| number == ask.number)
        })
    }

    fn calls_in<'a>(&self, report: &'a Report) -> Vec<&'a WaitingCall> {
        let is_meant = |call: &&WaitingCall| {
            self.approval.is_none()
                && self.is_in(call.phase.as_ref())
                && self.call.is_none_or(|number| number == call.number)
        };
        report.waiting_calls.iter().filter(is_meant).collect()
    }

    fn is_in(&self, phase: Option<&NodePath>) -> bool {
        self.phase.as_ref().is_none_or(|name| phase.is_some_and(|it| it.0 == *name))
    }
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
    let (ask, calls) = (subject.ask_in(&report), subject.calls_in(&report));
    let status = format!("to see the run's status: autopilot status {id}");
    let (file, what) = match (ask, calls.as_slice()) {
        (Some(ask), _) => {
            if matches!(decision, Decision::Approve) && has_changed_since(checkout, &report, ask).await? {
                return Err(RequestError::obstacle(
                    format!("the files have changed since run `{id}` asked for approval"),
                    format!("have the run check them and ask again: autopilot resume {id}"),
                ));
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

pub async fn has_changed_since(
    checkout: &Workspace,
    report: &Report,
    ask: &Ask,
) -> Result<bool, RequestError> {
    let own = store::workspace_for(checkout, report);
    let shown = ask.worktree.as_ref().map_or(own.clone(), |owner| own.worktree(&report.run_id, Some(owner)));
    // A worktree that has been cleaned away can't have changed.
    Ok(shown.root().exists() && shown.snapshot().await? != ask.tree)
}
