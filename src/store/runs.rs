//! Finding a run, and reading its journal.

use std::fs;

use super::places::is_on_cluster;
use crate::engine::{NodeId, Run, Start, Status};
use crate::error::RequestError;
use crate::evidence::Report;
use crate::facts::RunId;
use crate::workspace::Workspace;
use crate::{journal, text};

pub fn start(checkout: &Workspace, id: &RunId) -> Result<Start, RequestError> {
    journal::start(&checkout.run_dir(id))?.ok_or_else(|| never_started(id))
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
pub fn find(checkout: &Workspace, id: Option<RunId>) -> Result<RunId, RequestError> {
    let known = || run_ids(checkout);
    match id {
        Some(id) if journal::last_written(&checkout.run_dir(&id)).is_some() => Ok(id),
        Some(id) => Err(RequestError::Usage(format!(
            "there is no run `{id}`: {}",
            text::suggest(&id.0, known().iter().map(|id| id.0.as_str()))
        ))),
        None => known().into_iter().next().ok_or_else(|| {
            RequestError::Usage(
                "this repository has no runs\n  start one: autopilot run \"a goal\"".to_owned(),
            )
        }),
    }
}

/// The run as its journal has it, whether or not anybody is driving it.
pub fn stored_report(checkout: &Workspace, id: &RunId) -> Result<Report, RequestError> {
    Report::read(&checkout.run_dir(id))?.ok_or_else(|| never_started(id))
}

/// The run as it stands, live or not.
pub fn report(checkout: &Workspace, id: &RunId) -> Result<Report, RequestError> {
    // Asked on both sides of the reading, so that a run that starts or ends meanwhile is not taken for dead.
    let was_live = checkout.is_live(id) || is_on_cluster(checkout, id);
    let mut report = stored_report(checkout, id)?;
    if report.status == Status::Running && !was_live && !checkout.is_live(id) {
        report.abandon();
    }
    Ok(report)
}

/// The phase or item of `run` that a user has named.
pub fn find_phase(run: &Run, name: &str) -> Result<NodeId, RequestError> {
    let all = run.all();
    all.iter().copied().find(|&node| run.path(node).0 == name).ok_or_else(|| {
        let hint = text::suggest(name, all.iter().map(|&node| run.path(node).0.as_str()));
        RequestError::Usage(format!("run `{}` has no phase `{name}`: {hint}", run.start().run_id))
    })
}

/// For a request with the id of a run that was started `otherwise`.
pub fn taken(id: &RunId, otherwise: &str) -> RequestError {
    let advice = format!("resume that run: autopilot resume {id}; or choose another --run-id");
    RequestError::wrong_value(
        "run_id",
        &format!("run `{id}` exists, and was started {otherwise}\n  {advice}"),
    )
}

pub fn never_started(id: &RunId) -> RequestError {
    RequestError::Usage(format!(
        "run `{id}` was stopped before it had started\n  start it again with `autopilot run`"
    ))
}
