//! A run's directory: its journal, and the frozen copy of what it was started with.

use std::fs;
use std::path::{Path, PathBuf};

use super::Refusal;
use super::setting::Setting;
use crate::agent::Obstacle;
use crate::disk::{self, At, DiskError};
use crate::document::Document;
use crate::engine::{Start, Status};
use crate::evidence::Report;
use crate::facts::RunId;
use crate::workflow::{Source, Workflow};
use crate::workspace::Workspace;
use crate::{journal, text};

const WORKFLOW_FILE: &str = "workflow.json";
const SCRIPT_FILE: &str = "rehearsal.toml";

pub(super) fn goal_file(run_dir: &Path) -> PathBuf {
    run_dir.join("goal.txt")
}

pub(super) fn freeze(setting: &Setting, script: Option<&Document>) -> Result<(), DiskError> {
    let (dir, secrets) = (setting.run_dir(), &setting.secrets);
    let mut source = setting.workflow.source.clone();
    for text in source.files.values_mut().chain([&mut source.text]) {
        *text = secrets.redact(text).into_owned();
    }
    disk::replace_durably(&dir.join(WORKFLOW_FILE), serde_json::json!(source).to_string())?;
    disk::replace_durably(&goal_file(&dir), &*secrets.redact(&setting.order.goal))?;
    script.map_or(Ok(()), |script| {
        disk::replace_durably(&dir.join(SCRIPT_FILE), &*secrets.redact(&script.text))
    })?;
    disk::sync_dir(&setting.workspace.runs_dir())
}

/// The workflow that the run was started with.
pub(super) fn thaw(run_dir: &Path, start: &Start) -> Result<Workflow, Refusal> {
    let path = run_dir.join(WORKFLOW_FILE);
    let frozen =
        fs::read(&path).and_then(|json| Ok(serde_json::from_slice::<Source>(&json)?)).at("read", &path)?;
    if frozen.digest() == start.workflow_digest {
        return Ok(Workflow::compile(frozen)?);
    }
    // The copy has had a secret taken out of it, or is damaged. The original will do if it is unchanged.
    let original = frozen
        .path
        .as_ref()
        .and_then(|path| Workflow::compile(Source::from_file(&frozen.name, path).ok()?).ok());
    original.filter(|workflow| workflow.source.digest() == start.workflow_digest).ok_or_else(|| {
        let cause = format!(
            "the run's copy of {} is redacted or damaged, and the file itself has changed",
            frozen.name
        );
        Refusal::Obstacles(vec![Obstacle::new(cause, "put the file back as it was, or start a new run")])
    })
}

pub(super) fn script(run_dir: &Path) -> Result<Document, DiskError> {
    let path = run_dir.join(SCRIPT_FILE);
    Ok(Document::new(SCRIPT_FILE, &text::read(&path).at("read", &path)?))
}

/// The repository's runs, the one that was last active first.
pub fn run_ids(workspace: &Workspace) -> Vec<RunId> {
    let entries = fs::read_dir(workspace.runs_dir()).into_iter().flatten().flatten();
    let mut runs: Vec<_> = entries
        .filter_map(|entry| {
            Some((journal::last_written(&entry.path())?, RunId(entry.file_name().into_string().ok()?)))
        })
        .collect();
    runs.sort_unstable_by(|a, b| b.cmp(a));
    runs.into_iter().map(|(_, id)| id).collect()
}

/// The run that `id` names or, without one, the latest.
pub fn find(workspace: &Workspace, id: Option<RunId>) -> Result<RunId, Refusal> {
    let known = run_ids(workspace);
    match id {
        Some(id) if known.contains(&id) => Ok(id),
        Some(id) => Err(Refusal::Usage(format!(
            "there is no run `{id}`: {}",
            text::suggest(&id.0, known.iter().map(|id| id.0.as_str()))
        ))),
        None => known.into_iter().next().ok_or_else(|| {
            Refusal::Usage("this repository has no runs\n  start one: autopilot run \"a goal\"".to_owned())
        }),
    }
}

/// The run as it stands, live or not.
pub fn report(workspace: &Workspace, id: &RunId) -> Result<Report, Refusal> {
    // Asked on both sides of the reading, so that a run that starts or ends meanwhile is not taken for dead.
    let was_live = workspace.is_live(id);
    let mut report = Report::read(&workspace.run_dir(id))?.ok_or_else(|| never_started(id))?;
    if report.status == Status::Running && !was_live && !workspace.is_live(id) {
        report.abandon();
    }
    Ok(report)
}

pub(super) fn never_started(id: &RunId) -> Refusal {
    Refusal::Usage(format!(
        "run `{id}` was stopped before it had started\n  start it again with `autopilot run`"
    ))
}
