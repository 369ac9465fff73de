//! The frozen copy of what a run was started with, and the state that its journal leads to from there.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use super::places::claim;
use super::runs::start;
use crate::disk::{self, At, DiskError};
use crate::document::Document;
use crate::engine::{Event, Run, RunEvent, Start};
use crate::environment::{Environment, RunParameters};
use crate::error::RequestError;
use crate::facts::{Digest, RunId};
use crate::process::Spawner;
use crate::workflow::{Source, Workflow};
use crate::workspace::{IgnoreRules, Workspace};
use crate::{evidence, journal, text};

const SCRIPT_FILE: &str = "rehearsal.toml";

const IGNORE_FILE: &str = "ignore-rules.json";

/// The path or the name of the workflow, for `--reload`. It is of this machine, so it stays here.
const ORIGIN_FILE: &str = "workflow-origin";

pub fn save_ignore_rules(run_dir: &Path, rules: &IgnoreRules) -> Result<(), DiskError> {
    disk::replace_durably(&run_dir.join(IGNORE_FILE), serde_json::json!(rules).to_string())
}

/// If they are lost, every rule counts as new, which is the safe side.
pub fn ignore_rules(run_dir: &Path) -> IgnoreRules {
    fs::read(run_dir.join(IGNORE_FILE))
        .ok()
        .and_then(|json| serde_json::from_slice(&json).ok())
        .unwrap_or_default()
}

/// `reload_number` counts the reloads before this workflow.
pub fn freeze(
    environment: &Environment,
    reload_number: u32,
    script: Option<&Document>,
) -> Result<(), DiskError> {
    let (dir, secrets) = (environment.run_dir(), &environment.secrets);
    let mut source = environment.workflow.source.clone();
    disk::replace(&dir.join(ORIGIN_FILE), source.origin().as_bytes())?;
    // The copy goes into the evidence and to other machines, so it names no path of this one.
    source.relocate(environment.workspace.checkout(), Path::new(""));
    let has_secret = source.texts().any(|text| secrets.appear_in(text));
    source.path.take_if(|path| path.is_absolute() && !has_secret);
    if !source.is_named_built_in() {
        source.name = source
            .path
            .as_ref()
            .map_or_else(|| environment.workflow.name.clone(), |path| path.display().to_string());
    }
    for text in source.texts_mut() {
        *text = secrets.redact(text).into_owned();
    }
    disk::replace_durably(
        &dir.join(evidence::reload_number(reload_number)),
        serde_json::json!(source).to_string(),
    )?;
    disk::replace_durably(&environment.goal_file, &*secrets.redact(&environment.parameters.goal))?;
    script.map_or(Ok(()), |script| {
        disk::replace_durably(&dir.join(SCRIPT_FILE), &*secrets.redact(&script.text))
    })?;
    claim(&environment.workspace, &dir)?;
    disk::sync_dir(&environment.workspace.runs_dir())
}

/// The state that the journal leads to.
pub fn replay(checkout: &Workspace, start: Start) -> Result<Run, RequestError> {
    let (dir, digest) = (checkout.run_dir(&start.run_id), start.workflow_digest.clone());
    let mut run = Run::new(Arc::new(load_frozen(checkout, &dir, 0, &digest)?), start);
    let mut outcome = Ok(());
    journal::read(&dir, |record| {
        if let Event::Run(RunEvent::Reloaded(reload)) = &record.event {
            match load_frozen(checkout, &dir, reload.number, &reload.workflow_digest) {
                Ok(workflow) => run.register_workflow(reload.workflow_digest.clone(), Arc::new(workflow)),
                Err(refusal) => outcome = Err(refusal),
            }
        }
        run.apply(&record);
    })?;
    outcome.map(|()| run)
}

/// As it was written if that can be had, and else as it was frozen.
fn load_frozen(
    checkout: &Workspace,
    run_dir: &Path,
    reload_number: u32,
    digest: &Digest,
) -> Result<Workflow, RequestError> {
    let path = run_dir.join(evidence::reload_number(reload_number));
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
pub fn require_intact_workflow(run: &Run) -> Result<(), RequestError> {
    let source = &run.workflow().source;
    if source.digest() == *run.workflow_digest() {
        return Ok(());
    }
    let cause = format!(
        "the run needs {} as it was at the start, but the file has changed, and the run's own copy is redacted or damaged",
        source.name
    );
    Err(RequestError::obstacle(
        cause,
        "put the file back as it was, or go on with the changed file: --reload",
    ))
}

/// What the run was started from.
pub fn source(checkout: &Workspace, id: &RunId) -> Result<Source, RequestError> {
    let path = checkout.run_dir(id).join(evidence::reload_number(0));
    Ok(fs::read(&path).and_then(|json| Ok(serde_json::from_slice::<Source>(&json)?)).at("read", &path)?)
}

/// The file or the built-in workflow that the run was started with.
pub fn workflow_origin(checkout: &Workspace, id: &RunId) -> Result<String, RequestError> {
    if let Ok(origin) = fs::read_to_string(checkout.run_dir(id).join(ORIGIN_FILE)) {
        return Ok(origin);
    }
    let start = start(checkout, id)?;
    let run = replay(checkout, start)?;
    Ok(run.workflow().source.origin().to_string_lossy().into_owned())
}

pub fn script(run_dir: &Path) -> Result<Document, DiskError> {
    let path = run_dir.join(SCRIPT_FILE);
    Ok(Document::new(SCRIPT_FILE, &text::read(&path).at("read", &path)?))
}

/// The environment in which `run` goes on.
pub fn environment_of(run: &Run, workspace: Workspace, spawner: Spawner) -> Environment {
    let Start { run_id, goal, labels, model, .. } = run.start().clone();
    let parameters = RunParameters { run_id, goal, inputs: run.inputs().clone(), labels, model };
    let mut environment = Environment::new(parameters, Arc::clone(run.workflow()), workspace, spawner);
    environment.branch = run.start().branch();
    environment
}
