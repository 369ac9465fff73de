//! A run's directory: its journal, and the frozen copy of what it was started with.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Refusal;
use super::setting::Setting;
use crate::disk::{self, At, DiskError};
use crate::document::Document;
use crate::engine::{Event, Run, Start, Status};
use crate::evidence::{self, Evidence, InProject, Report};
use crate::facts::{Digest, RunId};
use crate::process::Spawner;
use crate::secrets::Secrets;
use crate::workflow::{EvidenceCommit, Source, Workflow};
use crate::workspace::{IgnoreRules, Workspace};
use crate::{journal, text};

const SCRIPT_FILE: &str = "rehearsal.toml";
const IGNORE_FILE: &str = "ignore-rules.json";
/// Names the working tree that the run belongs to. It is not in the journal, since an import changes it.
const OWNER_FILE: &str = "working-tree";
/// The path or the name of the workflow, for `--reload`. It is of this machine, so it stays here.
const ORIGIN_FILE: &str = "workflow-origin";

/// Only a run that is on a cluster has it. What is here of such a run is a mirror.
pub const CLUSTER_FILE: &str = "cluster.json";

pub fn is_away(checkout: &Workspace, id: &RunId) -> bool {
    checkout.run_dir(id).join(CLUSTER_FILE).exists()
}

/// The run's directory in the project or, once its worktree is gone, its record.
pub fn evidence_dir(checkout: &Workspace, report: &Report) -> PathBuf {
    dir_in_project(checkout, report).unwrap_or_else(|| checkout.record_dir(&report.run_id))
}

fn dir_in_project(checkout: &Workspace, report: &Report) -> Option<PathBuf> {
    let has_worktree = report.worktree && !is_away(checkout, &report.run_id);
    let workspace = at_work(checkout, &report.run_id, &report.project, has_worktree);
    (!has_worktree || workspace.is_made()).then(|| workspace.evidence_dir(&report.run_id))
}

/// Writes the evidence of a run that nobody is driving, afresh from its journal.
pub async fn write_evidence(checkout: &Workspace, report: &Report) -> Result<(), journal::Error> {
    let (id, record) = (&report.run_id, checkout.record_dir(&report.run_id));
    let Some(dir) = dir_in_project(checkout, report) else {
        return Evidence::write(&record, &checkout.run_dir(id))?.finish(report);
    };
    // What comes back from a cluster is only a copy of what is on the run's branch.
    let is_on_a_branch = (report.commit.is_some() && is_away(checkout, id))
        || checkout.is_only_on_another_branch(&dir.join(evidence::SUMMARY)).await;
    // A file that is put beside a finished summary is the user's, and no part of the record.
    let has_only_a_summary =
        record.join(evidence::SUMMARY).exists() && report.evidence_commit != EvidenceCommit::All;
    let in_project = InProject::new(dir, record.clone());
    if !has_only_a_summary {
        in_project.collect()?;
    }
    Evidence::write(&record, &checkout.run_dir(id))?.finish(report)?;
    Ok(in_project.finish(report.evidence_commit, is_on_a_branch)?)
}

/// Where the evidence is put together that goes onto the run's branch.
pub(super) fn sealed_dir(run_dir: &Path) -> PathBuf {
    run_dir.join("sealed")
}

pub(super) fn pull_request_file(run_dir: &Path) -> PathBuf {
    run_dir.join("pull-request.md")
}

pub(super) fn claim(workspace: &Workspace, run_dir: &Path) -> Result<(), DiskError> {
    disk::replace_durably(&run_dir.join(OWNER_FILE), workspace.id())
}

/// Where the run works: in its own worktree, or else in the checkout.
pub(super) fn workspace_of(checkout: &Workspace, start: &Start) -> Workspace {
    at_work(checkout, &start.run_id, &start.project, start.worktree)
}

pub fn workspace_for(checkout: &Workspace, report: &Report) -> Workspace {
    at_work(checkout, &report.run_id, &report.project, report.worktree)
}

fn at_work(checkout: &Workspace, id: &RunId, project: &Path, has_worktree: bool) -> Workspace {
    let checkout = checkout.clone().in_project(project);
    if has_worktree { checkout.worktree(id, None) } else { checkout }
}

/// The same, if the run may go on from this checkout.
pub(super) fn own_workspace(checkout: &Workspace, start: &Start) -> Result<Workspace, Refusal> {
    let (workspace, id) = (workspace_of(checkout, start), &start.run_id);
    if is_away(checkout, id) {
        let cure = format!("go on with it there: autopilot resume {id}");
        return Err(Refusal::obstacle(format!("run `{id}` is on a cluster"), cure));
    } else if fs::read_to_string(workspace.run_dir(&start.run_id).join(OWNER_FILE))
        .is_ok_and(|owner| owner != workspace.id())
    {
        let cause = format!("run `{}` belongs to another working tree of this repository", start.run_id);
        return Err(Refusal::obstacle(cause, "go on with it from there; see `git worktree list`"));
    }
    Ok(workspace)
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

pub(super) fn start(checkout: &Workspace, id: &RunId) -> Result<Start, Refusal> {
    journal::start(&checkout.run_dir(id))?.ok_or_else(|| never_started(id))
}

/// What must not be shown of the run, as far as its workflow and the environment tell.
pub fn secrets(checkout: &Workspace, id: &RunId) -> Result<Arc<Secrets>, Refusal> {
    Ok(super::secrets_of(replay(checkout, start(checkout, id)?)?.workflow()))
}

/// The same, with the secrets in files and those that the run has had before.
pub async fn all_secrets(checkout: &Workspace, id: &RunId) -> Result<Arc<Secrets>, Refusal> {
    let run = replay(checkout, start(checkout, id)?)?;
    let checkout = checkout.clone().in_project(&run.start().project);
    let setting = Setting::of(&run, checkout.clone(), Spawner::default());
    setting.gather_secrets(&checkout).await?;
    Ok(setting.secrets)
}

/// `edition` counts the reloads before this workflow.
pub(super) fn freeze(setting: &Setting, edition: u32, script: Option<&Document>) -> Result<(), DiskError> {
    let (dir, secrets) = (setting.run_dir(), &setting.secrets);
    let mut source = setting.workflow.source.clone();
    disk::replace(&dir.join(ORIGIN_FILE), source.origin().as_bytes())?;
    // The copy goes into the evidence and to other machines, so it names no path of this one.
    source.relocate(setting.workspace.checkout(), Path::new(""));
    let has_secret = source.texts().any(|text| secrets.appear_in(text));
    source.path.take_if(|path| path.is_absolute() && !has_secret);
    if !source.is_named_built_in() {
        source.name = source
            .path
            .as_ref()
            .map_or_else(|| setting.workflow.name.clone(), |path| path.display().to_string());
    }
    for text in source.texts_mut() {
        *text = secrets.redact(text).into_owned();
    }
    disk::replace_durably(&dir.join(evidence::edition(edition)), serde_json::json!(source).to_string())?;
    disk::replace_durably(&setting.goal_file, &*secrets.redact(&setting.order.goal))?;
    script.map_or(Ok(()), |script| {
        disk::replace_durably(&dir.join(SCRIPT_FILE), &*secrets.redact(&script.text))
    })?;
    setting.cast.freeze(&dir, secrets)?;
    claim(&setting.workspace, &dir)?;
    disk::sync_dir(&setting.workspace.runs_dir())
}

/// The state that the journal leads to.
pub(super) fn replay(checkout: &Workspace, start: Start) -> Result<Run, Refusal> {
    let (dir, digest) = (checkout.run_dir(&start.run_id), start.workflow_digest.clone());
    let mut run = Run::new(Arc::new(thaw(checkout, &dir, 0, &digest)?), start);
    let mut outcome = Ok(());
    journal::read(&dir, |record| {
        if let Event::Reloaded(reload) = &record.event {
            match thaw(checkout, &dir, reload.number, &reload.workflow_digest) {
                Ok(workflow) => run.learn(reload.workflow_digest.clone(), Arc::new(workflow)),
                Err(refusal) => outcome = Err(refusal),
            }
        }
        run.apply(&record);
    })?;
    outcome.map(|()| run)
}

/// As it was written if that can be had, and else as it was frozen.
fn thaw(checkout: &Workspace, run_dir: &Path, edition: u32, digest: &Digest) -> Result<Workflow, Refusal> {
    let path = run_dir.join(evidence::edition(edition));
    let mut frozen =
        fs::read(&path).and_then(|json| Ok(serde_json::from_slice::<Source>(&json)?)).at("read", &path)?;
    frozen.path = frozen.path.map(|path| checkout.checkout().join(path));
    // The copy may have had a secret taken out of it. The original will do if it is unchanged.
    let original = (frozen.digest() != *digest).then(|| frozen.read_again()).flatten();
    let original = original.and_then(|source| Workflow::compile(source).ok());
    original
        .filter(|workflow| workflow.source.digest() == *digest)
        .map_or_else(|| Ok(Workflow::compile(frozen)?), Ok)
}

/// A copy that is not what was written serves to read the journal by, but not to go on with.
pub(super) fn require_whole_workflow(run: &Run) -> Result<(), Refusal> {
    let source = &run.workflow().source;
    if source.digest() == *run.workflow_digest() {
        return Ok(());
    }
    let cause =
        format!("the run's copy of {} is redacted or damaged, and the file itself has changed", source.name);
    Err(Refusal::obstacle(cause, "put the file back as it was, or go on with it as it is: --reload"))
}

/// What the run was started from.
pub fn source(checkout: &Workspace, id: &RunId) -> Result<Source, Refusal> {
    let path = checkout.run_dir(id).join(evidence::edition(0));
    Ok(fs::read(&path).and_then(|json| Ok(serde_json::from_slice::<Source>(&json)?)).at("read", &path)?)
}

/// The file or the built-in workflow that the run was started with.
pub fn workflow_origin(checkout: &Workspace, id: &RunId) -> Result<String, Refusal> {
    if let Ok(origin) = fs::read_to_string(checkout.run_dir(id).join(ORIGIN_FILE)) {
        return Ok(origin);
    }
    let start = start(checkout, id)?;
    let run = replay(checkout, start)?;
    Ok(run.workflow().source.origin().to_string_lossy().into_owned())
}

pub(super) fn script(run_dir: &Path) -> Result<Document, DiskError> {
    let path = run_dir.join(SCRIPT_FILE);
    Ok(Document::new(SCRIPT_FILE, &text::read(&path).at("read", &path)?))
}

/// The repository's runs, the one that was last active first.
pub fn run_ids(checkout: &Workspace) -> Vec<RunId> {
    let entries = fs::read_dir(checkout.runs_dir()).into_iter().flatten().flatten();
    let mut runs: Vec<_> = entries
        .filter_map(|entry| {
            Some((journal::last_written(&entry.path())?, RunId(entry.file_name().into_string().ok()?)))
        })
        .collect();
    runs.sort_unstable_by(|a, b| b.cmp(a));
    runs.into_iter().map(|(_, id)| id).collect()
}

/// The run that `id` names or, without one, the latest.
pub fn find(checkout: &Workspace, id: Option<RunId>) -> Result<RunId, Refusal> {
    let known = || run_ids(checkout);
    match id {
        Some(id) if journal::last_written(&checkout.run_dir(&id)).is_some() => Ok(id),
        Some(id) => Err(Refusal::Usage(format!(
            "there is no run `{id}`: {}",
            text::suggest(&id.0, known().iter().map(|id| id.0.as_str()))
        ))),
        None => known().into_iter().next().ok_or_else(|| {
            Refusal::Usage("this repository has no runs\n  start one: autopilot run \"a goal\"".to_owned())
        }),
    }
}

/// The run as its journal has it, whether or not anybody is driving it.
pub fn journaled(checkout: &Workspace, id: &RunId) -> Result<Report, Refusal> {
    Report::read(&checkout.run_dir(id))?.ok_or_else(|| never_started(id))
}

/// The run as it stands, live or not.
pub fn report(checkout: &Workspace, id: &RunId) -> Result<Report, Refusal> {
    // Asked on both sides of the reading, so that a run that starts or ends meanwhile is not taken for dead.
    let was_live = checkout.is_live(id) || is_away(checkout, id);
    let mut report = journaled(checkout, id)?;
    if report.status == Status::Running && !was_live && !checkout.is_live(id) {
        report.abandon();
    }
    Ok(report)
}

/// For a request with the id of a run that was started `otherwise`.
pub fn taken(id: &RunId, otherwise: &str) -> Refusal {
    let cure = format!("go on with it as it was: autopilot resume {id}; or choose another --run-id");
    Refusal::Usage(format!("run `{id}` exists, and was started {otherwise}\n  {cure}"))
}

pub(super) fn never_started(id: &RunId) -> Refusal {
    Refusal::Usage(format!(
        "run `{id}` was stopped before it had started\n  start it again with `autopilot run`"
    ))
}
