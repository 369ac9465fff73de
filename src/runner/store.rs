//! A run's directory: its journal, and the frozen copy of what it was started with.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Refusal;
use super::setting::Setting;
use crate::disk::{self, At, DiskError};
use crate::document::Document;
use crate::engine::{Start, Status};
use crate::evidence::{self, Report};
use crate::facts::RunId;
use crate::secrets::Secrets;
use crate::workflow::{Source, Workflow};
use crate::workspace::{IgnoreRules, Workspace};
use crate::{journal, text};

const SCRIPT_FILE: &str = "rehearsal.toml";
const IGNORE_FILE: &str = "ignore-rules.json";
/// Names the working tree that the run belongs to. It is not in the journal, since an import changes it.
const OWNER_FILE: &str = "working-tree";

/// Where the evidence is put together that goes onto the run's branch.
pub(super) fn sealed_dir(run_dir: &Path) -> PathBuf {
    run_dir.join("sealed")
}

pub(super) fn claim(workspace: &Workspace, run_dir: &Path) -> Result<(), DiskError> {
    disk::replace_durably(&run_dir.join(OWNER_FILE), workspace.id())
}

/// The workspace, in the run's project, if the run belongs to it.
pub(super) fn own_workspace(workspace: Workspace, start: &Start) -> Result<Workspace, Refusal> {
    if fs::read_to_string(workspace.run_dir(&start.run_id).join(OWNER_FILE))
        .is_ok_and(|owner| owner != workspace.id())
    {
        let cause = format!("run `{}` belongs to another working tree of this repository", start.run_id);
        return Err(Refusal::obstacle(cause, "go on with it from there; see `git worktree list`"));
    }
    Ok(workspace.in_project(&start.project))
}

pub(super) fn keep_ignore_rules(run_dir: &Path, rules: &IgnoreRules) -> Result<(), DiskError> {
    disk::replace_durably(&run_dir.join(IGNORE_FILE), serde_json::json!(rules).to_string())
}

/// If they are lost, every rule counts as new, which is the safe side.
pub(super) fn ignore_rules(run_dir: &Path) -> IgnoreRules {
    fs::read(run_dir.join(IGNORE_FILE))
        .ok()
        .and_then(|json| serde_json::from_slice(&json).ok())
        .unwrap_or_default()
}

/// What must not be shown of the run.
pub fn secrets(workspace: &Workspace, id: &RunId) -> Result<Arc<Secrets>, Refusal> {
    let start = journal::start(&workspace.run_dir(id))?.ok_or_else(|| never_started(id))?;
    Ok(super::setting::secrets(&thaw(workspace, &start)?, Vec::new()))
}

pub(super) fn freeze(setting: &Setting, script: Option<&Document>) -> Result<(), DiskError> {
    let (dir, secrets) = (setting.run_dir(), &setting.secrets);
    let mut source = setting.workflow.source.clone();
    // The copy goes into the evidence and to other machines, so it names no path of this one.
    source.relocate(setting.workspace.root(), Path::new(""));
    source.path.take_if(|path| path.is_absolute() && !secrets.appear_in(&source.text));
    source.name =
        source.path.as_ref().map_or_else(|| setting.workflow.name.clone(), |path| path.display().to_string());
    for text in source.files.values_mut().chain([&mut source.text]) {
        *text = secrets.redact(text).into_owned();
    }
    disk::replace_durably(&dir.join(evidence::WORKFLOW), serde_json::json!(source).to_string())?;
    disk::replace_durably(&setting.goal_file, &*secrets.redact(&setting.order.goal))?;
    script.map_or(Ok(()), |script| {
        disk::replace_durably(&dir.join(SCRIPT_FILE), &*secrets.redact(&script.text))
    })?;
    claim(&setting.workspace, &dir)?;
    disk::sync_dir(&setting.workspace.runs_dir())
}

/// The workflow that the run was started with.
pub(super) fn thaw(workspace: &Workspace, start: &Start) -> Result<Workflow, Refusal> {
    let path = workspace.run_dir(&start.run_id).join(evidence::WORKFLOW);
    let mut frozen =
        fs::read(&path).and_then(|json| Ok(serde_json::from_slice::<Source>(&json)?)).at("read", &path)?;
    frozen.path = frozen.path.map(|path| workspace.root().join(path));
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
        Refusal::obstacle(cause, "put the file back as it was, or start a new run")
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
