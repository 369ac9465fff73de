//! A person's decision on a phase or on a tool call: left in the run's inbox by `approve` or `reject`, or typed at the terminal.
//!
//! Only the holder of the lock writes to the journal. A decision is a file that the holder finds, now or on resuming.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::inbox::POLL;
use super::job::{Desk, Message};
use super::review::{first_lines, to_be_seen};
use super::setting::Setting;
use super::{Refusal, Trouble, store};
use crate::engine::{Ask, Event, NodeId, Run};
use crate::evidence::Report;
use crate::facts::{Call, NodePath, RunId, Tree};
use crate::workspace::Workspace;
use crate::{disk, text};

/// With nobody at the terminal for this long, the run parks, and holds no process any more.
const ANSWER_LIMIT: Duration = Duration::from_secs(600);
const SHOWN_LINES: usize = 60;

#[derive(Serialize, Deserialize)]
#[serde(tag = "decision", rename_all = "snake_case")]
pub enum Decision {
    Approve,
    Reject { note: String },
}

impl Decision {
    pub fn as_done(&self) -> &'static str {
        if matches!(self, Self::Approve) { "approved" } else { "rejected" }
    }
}

/// Named for one asking, so that it answers no other.
fn inbox_file(run_dir: &Path, ask: &Ask) -> PathBuf {
    run_dir.join("inbox").join(format!("approval-{}.json", ask.number))
}

fn call_file(run_dir: &Path, number: u64) -> PathBuf {
    run_dir.join("inbox").join(format!("call-{number}.json"))
}

fn in_inbox(file: &Path) -> Option<Decision> {
    serde_json::from_slice(&fs::read(file).ok()?).ok()
}

/// The answer that the run has been given, and has yet to take in.
pub fn pending_decision(checkout: &Workspace, report: &Report) -> Option<Decision> {
    in_inbox(&inbox_file(&checkout.run_dir(&report.run_id), report.waiting_approval.as_ref()?))
}

/// Which of the things that a run waits for is meant. Nothing has to be said if there is only one.
#[derive(Default)]
pub struct Subject {
    pub phase: Option<String>,
    /// The number of a phase's request, or that of a tool call.
    pub approval: Option<u32>,
    pub call: Option<u64>,
}

/// Answers what the run is waiting for, and says what that was.
pub async fn decide(
    checkout: &Workspace,
    id: &RunId,
    subject: &Subject,
    mut decision: Decision,
) -> Result<String, Refusal> {
    let (report, run_dir) = (store::report(checkout, id)?, checkout.run_dir(id));
    if let Decision::Reject { note } = &mut decision {
        if note.trim().is_empty() {
            return Err(Refusal::Usage("a rejection needs a note that says why".to_owned()));
        }
        *note = store::secrets(checkout, id)?.redact(note).into_owned();
    }
    let is_in = |path: Option<&NodePath>| {
        subject.phase.as_ref().is_none_or(|name| path.is_some_and(|it| it.0 == *name))
    };
    let ask = report.waiting_approval.as_ref().filter(|ask| {
        subject.call.is_none()
            && is_in(Some(&ask.phase))
            && subject.approval.is_none_or(|it| it == ask.number)
    });
    let calls = Vec::from_iter(report.waiting_calls.iter().filter(|call| {
        subject.approval.is_none()
            && is_in(call.phase.as_ref())
            && subject.call.is_none_or(|it| it == call.number)
    }));
    let status = format!("see how it stands: autopilot status {id}");
    let (file, what) = match (ask, calls.as_slice()) {
        (Some(ask), _) => {
            if matches!(decision, Decision::Approve) {
                require_unchanged(checkout, &report, ask).await?;
            }
            (inbox_file(&run_dir, ask), format!("phase `{}`", ask.phase))
        }
        (None, [call]) => (
            call_file(&run_dir, call.number),
            format!("the call `{} {}`", call.tool, text::one_line(&call.detail, 200)),
        ),
        (None, []) => {
            let of = subject.phase.as_ref().map(|name| format!(" of phase `{name}`"));
            let of = subject.call.map(|number| format!(" of call {number}")).or(of).unwrap_or_default();
            let which = if subject.approval.is_some() { "that" } else { "an" };
            return Err(Refusal::obstacle(
                format!("run `{id}` is not waiting for {which} approval{of}"),
                status,
            ));
        }
        (None, several) => {
            let cause =
                format!("{} tool calls of run `{id}` are waiting; name one with --call", several.len());
            return Err(Refusal::obstacle(cause, status));
        }
    };
    disk::replace_durably(&file, serde_json::json!(decision).to_string())?;
    Ok(what)
}

async fn require_unchanged(checkout: &Workspace, report: &Report, ask: &Ask) -> Result<(), Refusal> {
    let id = &report.run_id;
    let own = store::workspace_for(checkout, report);
    let shown = ask.worktree.as_ref().map_or(own.clone(), |owner| own.worktree(id, Some(owner)));
    // A worktree that has been cleaned away can't have changed.
    if shown.root().exists() && shown.snapshot().await? != ask.tree {
        return Err(Refusal::obstacle(
            format!("the tree has changed since run `{id}` asked"),
            format!("have it check and ask again: autopilot resume {id}"),
        ));
    }
    Ok(())
}

async fn arrival(file: &Path) -> Decision {
    loop {
        match in_inbox(file) {
            Some(decision) => return decision,
            None => sleep(POLL).await,
        }
    }
}

/// Puts a tool call to a person, at the terminal or anywhere else. Gives the reason if it may not run.
pub async fn permission(desk: &Desk, call: Call, detail: String) -> Result<Option<String>, Trouble> {
    let (what, limit) = (
        format!("the agent asks to use {} {}", call.tool, text::unmasked(&detail)),
        desk.setting.workflow.limits.ask_timeout,
    );
    let number = desk.record(Event::PermissionAsked { call: call.clone(), detail }).await?.seq;
    let ((reply, replied), file) = (oneshot::channel(), call_file(&desk.setting.run_dir(), number));
    desk.send(Message::Question { what, reply });
    let decision = tokio::select! {
        left = arrival(&file) => left,
        Ok(yes) = replied => if yes { Decision::Approve } else { Decision::Reject { note: String::new() } },
        () = desk.stop.cancelled() => return Ok(Some("the run is stopping; try again if it goes on".to_owned())),
        () = sleep(limit) => {
            return Ok(Some(format!("it needs permission, and nobody gave it within {}", text::duration(limit))));
        }
    };
    let _ = fs::remove_file(file);
    match decision {
        Decision::Approve => desk.record(Event::PermissionGiven { call }).await.map(|_| None),
        Decision::Reject { note } if note.is_empty() => Ok(Some("a person said no".to_owned())),
        Decision::Reject { note } => Ok(Some(format!("a person said no: {note}"))),
    }
}

pub fn wait(
    desk: Desk,
    run: &Run,
    node: NodeId,
) -> impl Future<Output = Result<Option<Event>, Trouble>> + use<> {
    let ask = run.ask(node).cloned().expect("the engine waits only for what it has asked");
    let (workspace, start) = (desk.setting.workspace_of(run, run.outer(node)), run.base().tree.clone());
    let dirs = run.needed(node).map(|need| desk.setting.phase_dir(run.instance(need))).collect();
    let has_lapsed = ask.tree != *run.tree_of(run.outer(node));
    answer(desk, Asking { ask, has_lapsed, workspace, start, dirs })
}

struct Asking {
    ask: Ask,
    has_lapsed: bool,
    workspace: Workspace,
    /// The tree that the run started on.
    start: Tree,
    /// Those of the phases that it needs.
    dirs: Vec<PathBuf>,
}

async fn answer(desk: Desk, asking: Asking) -> Result<Option<Event>, Trouble> {
    let Asking { ask, workspace, .. } = &asking;
    let setting = &desk.setting;
    let file = inbox_file(&setting.run_dir(), ask);
    let mut decision = in_inbox(&file);
    if asking.has_lapsed && !matches!(decision, Some(Decision::Reject { .. })) {
        return Ok(Some(Event::ApprovalLapsed));
    } else if decision.is_none() {
        let (reply, replied) = oneshot::channel();
        desk.send(Message::Question { what: question(setting, &asking).await?, reply });
        decision = tokio::select! {
            () = desk.stop.cancelled() => return Ok(None),
            left = arrival(&file) => Some(left),
            typed = timeout(ANSWER_LIMIT, replied) => matches!(typed, Ok(Ok(true))).then_some(Decision::Approve),
        };
    }
    Ok(Some(match decision {
        Some(Decision::Reject { note }) => Event::Rejected { note },
        Some(Decision::Approve) if workspace.snapshot().await? == ask.tree => {
            Event::Approved { tree: ask.tree.clone() }
        }
        Some(Decision::Approve) | None => Event::ApprovalDeferred,
    }))
}

async fn question(setting: &Setting, Asking { ask, start, dirs, .. }: &Asking) -> Result<String, Trouble> {
    let shown = to_be_seen(&setting.workspace, start, ask, dirs).await?;
    let shown = first_lines(&setting.secrets.redact(&shown), SHOWN_LINES);
    Ok(format!("phase `{}` needs your approval; no parks the run\n{shown}", ask.phase))
}
