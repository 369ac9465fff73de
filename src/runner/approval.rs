//! A person's decision on a phase: left in the run's inbox by `approve` or `reject`, or typed at the terminal.
//!
//! Only the holder of the lock writes to the journal. A decision is a file that the holder finds, now or on resuming.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::job::{Desk, Message};
use super::setting::Setting;
use super::{Refusal, Trouble, store};
use crate::engine::{Ask, Event, NodeId, Run};
use crate::evidence::Report;
use crate::facts::{NodePath, RunId, Tree};
use crate::workspace::Workspace;
use crate::{disk, text};

/// With nobody at the terminal for this long, the run parks, and holds no process any more.
const ANSWER_LIMIT: Duration = Duration::from_secs(600);
const POLL: Duration = Duration::from_millis(100);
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

fn in_inbox(run_dir: &Path, ask: &Ask) -> Option<Decision> {
    serde_json::from_slice(&fs::read(inbox_file(run_dir, ask)).ok()?).ok()
}

/// The answer that the run has been given, and has yet to take in.
pub fn pending_decision(workspace: &Workspace, report: &Report) -> Option<Decision> {
    in_inbox(&workspace.run_dir(&report.run_id), report.awaiting.as_ref()?)
}

/// Answers what the run is waiting for, and names the phase.
pub async fn decide(
    workspace: Workspace,
    id: &RunId,
    phase: Option<&str>,
    decision: &Decision,
) -> Result<NodePath, Refusal> {
    let report = store::report(&workspace, id)?;
    let Some(ask) = report.awaiting.clone().filter(|ask| phase.is_none_or(|name| name == ask.phase.0)) else {
        let of = phase.map(|name| format!(" of phase `{name}`")).unwrap_or_default();
        return Err(Refusal::obstacle(
            format!("run `{id}` is not waiting for an approval{of}"),
            format!("see how it stands: autopilot status {id}"),
        ));
    };
    let own = store::workspace_for(&workspace, &report);
    let shown = ask.worktree.as_ref().map_or(own.clone(), |owner| own.worktree(id, Some(owner)));
    // A worktree that has been cleaned away can't have changed.
    if matches!(decision, Decision::Approve) && shown.root().exists() && shown.snapshot().await? != ask.tree {
        return Err(Refusal::obstacle(
            format!("the tree has changed since run `{id}` asked"),
            format!("have it check and ask again: autopilot resume {id}"),
        ));
    }
    disk::replace_durably(
        &inbox_file(&workspace.run_dir(id), &ask),
        serde_json::json!(decision).to_string(),
    )?;
    Ok(ask.phase)
}

pub fn wait(
    desk: Desk,
    run: &Run,
    node: NodeId,
) -> impl Future<Output = Result<Option<Event>, Trouble>> + use<> {
    let ask = run.ask(node).cloned().expect("the engine waits only for what it has asked");
    let (workspace, start) = (desk.setting.workspace_of(run, run.outer(node)), run.start().tree.clone());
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
    let in_inbox = || in_inbox(&setting.run_dir(), ask);
    let mut decision = in_inbox();
    if asking.has_lapsed && !matches!(decision, Some(Decision::Reject { .. })) {
        return Ok(Some(Event::ApprovalLapsed));
    } else if decision.is_none() {
        let (reply, replied) = oneshot::channel();
        desk.send(Message::Question { what: question(setting, &asking).await?, reply });
        let arrives = async {
            while in_inbox().is_none() {
                sleep(POLL).await;
            }
        };
        decision = tokio::select! {
            () = desk.stop.cancelled() => return Ok(None),
            () = arrives => in_inbox(),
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

/// The diff or, while nothing has changed, what the phases before have written.
async fn question(setting: &Setting, Asking { ask, start, dirs, .. }: &Asking) -> Result<String, Trouble> {
    let mut shown =
        String::from_utf8_lossy(&setting.workspace.diff(start, &ask.tree, &["--stat", "--patch"]).await?)
            .into_owned();
    if shown.is_empty() {
        let dirs = dirs.iter().filter_map(|dir| dir.read_dir().ok());
        let files =
            dirs.flatten().flatten().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()));
        shown = files.filter_map(|file| text::read(&file.path()).ok()).collect::<Vec<_>>().join("\n");
    }
    let shown = setting.secrets.redact(&shown);
    let mut lines: Vec<&str> = shown.lines().take(SHOWN_LINES + 1).collect();
    lines
        .get_mut(SHOWN_LINES)
        .into_iter()
        .for_each(|line| *line = "… `autopilot diff` and the evidence have the rest");
    Ok(format!("phase `{}` needs your approval; no parks the run\n{}", ask.phase, lines.join("\n")))
}
