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
use crate::engine::{Ask, Event};
use crate::facts::{NodePath, RunId, Tree};
use crate::workflow::PhaseId;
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

/// Named for one asking, so that it answers no other.
fn inbox_file(run_dir: &Path, ask: &Ask) -> PathBuf {
    run_dir.join("inbox").join(format!("approval-{}.json", ask.number))
}

/// Answers what the run is waiting for, and names the phase.
pub async fn decide(
    workspace: Workspace,
    id: &RunId,
    phase: Option<&str>,
    decision: &Decision,
) -> Result<NodePath, Refusal> {
    let report = store::report(&workspace, id)?;
    let Some(ask) = report.awaiting.filter(|ask| phase.is_none_or(|name| name == ask.phase.0)) else {
        let of = phase.map(|name| format!(" of phase `{name}`")).unwrap_or_default();
        return Err(Refusal::obstacle(
            format!("run `{id}` is not waiting for an approval{of}"),
            format!("see how it stands: autopilot status {id}"),
        ));
    };
    if matches!(decision, Decision::Approve) && workspace.snapshot().await? != ask.tree {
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

pub async fn wait(desk: Desk, phase: PhaseId, start: Tree, ask: Ask) -> Result<Option<Event>, Trouble> {
    let setting = &desk.setting;
    let file = inbox_file(&setting.run_dir(), &ask);
    let in_inbox = || serde_json::from_slice::<Decision>(&fs::read(&file).ok()?).ok();
    let mut decision = in_inbox();
    if decision.is_none() {
        let (reply, replied) = oneshot::channel();
        desk.send(Message::Question { what: question(setting, phase, &start, &ask.tree).await?, reply });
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
        Some(Decision::Approve) if setting.workspace.snapshot().await? == ask.tree => {
            Event::Approved { tree: ask.tree }
        }
        Some(Decision::Approve) | None => Event::ApprovalDeferred,
    }))
}

/// The diff or, while nothing has changed, what the phases before have written.
async fn question(setting: &Setting, id: PhaseId, start: &Tree, tree: &Tree) -> Result<String, Trouble> {
    let phases = &setting.workflow.phases;
    let mut shown =
        String::from_utf8_lossy(&setting.workspace.diff(start, tree, &["--stat", "--patch"]).await?)
            .into_owned();
    if shown.is_empty() {
        let dirs =
            phases[id].needs.iter().filter_map(|&need| setting.phase_dir(&phases[need]).read_dir().ok());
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
    Ok(format!("phase `{}` needs your approval; no parks the run\n{}", phases[id].name, lines.join("\n")))
}
