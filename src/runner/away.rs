//! What is done to a run of a cluster while no process drives it. Each of these only adds to the journal.
//!
//! They take no lock on the run. The remote decides whose journal counts.

use std::sync::Arc;

use super::ledger::now;
use super::open::{self, NewRun, warned};
use super::preflight::Preflight;
use super::reopen::{Reopening, Resumption};
use super::setting::Setting;
use super::{Refusal, approval, handover, listing, notify, store};
use crate::engine::{Ending, Event, Handover, Reason, Run, Scope, Status};
use crate::evidence::Report;
use crate::facts::RunId;
use crate::journal::Journal;
use crate::process::Spawner;
use crate::text;
use crate::workspace::Workspace;

/// Whether a worker has it, or should take it.
pub fn is_due(checkout: &Workspace, report: &Report) -> bool {
    report.status == Status::Running
        || (report.reason == Some(Reason::Approval) && approval::pending_decision(checkout, report).is_some())
}

/// Here, or on a cluster.
pub fn is_going(checkout: &Workspace, id: &RunId) -> bool {
    if !store::is_away(checkout, id) {
        return checkout.is_live(id);
    }
    listing(checkout, id).is_ok_and(|listing| match listing.status {
        Status::Waiting => store::journaled(checkout, id).is_ok_and(|report| is_due(checkout, &report)),
        status => status == Status::Running,
    })
}

fn append(setting: &Setting, events: Vec<(Scope, Event)>) -> Result<(), Refusal> {
    let mut journal = Journal::open(&setting.run_dir(), Arc::clone(&setting.secrets), drop)?;
    journal.release_reserve();
    Ok(events.into_iter().try_for_each(|(scope, event)| journal.append(now(), scope, event).map(drop))?)
}

fn replay(checkout: &Workspace, id: &RunId) -> Result<(Run, Setting), Refusal> {
    let start = store::start(checkout, id)?;
    let (workspace, run) = (checkout.clone().in_project(&start.project), store::replay(checkout, start)?);
    let setting = Setting::of(&run, workspace, Spawner::default());
    Ok((run, setting))
}

/// Starts the journal of a new run, on the checkout's tree as it is.
pub async fn start(checkout: &Workspace, id: &RunId, request: &NewRun) -> Result<(), Refusal> {
    let setting = request.setting(id.clone(), checkout.clone(), Spawner::default())?;
    setting.gather_secrets(checkout).await?;
    let source = &setting.workflow.source;
    if source.texts().any(|text| setting.secrets.appear_in(text)) {
        let cause = format!("{} holds a secret, and would go to the remote", source.name);
        return Err(Refusal::obstacle(cause, "set it in the workers' environment instead"));
    }
    let mut preflight = Preflight::from_afar(&setting).await?;
    let publishes = setting.workflow.phases.iter().any(|phase| phase.publish);
    preflight.publishing(&setting, !publishes, request.allow_dirty).await?;
    let mut warnings = preflight.clear().await?;
    if !publishes
        && !request.allow_dirty
        && let strays @ [_, ..] = &checkout.uncommitted().await?[..]
    {
        let paths = text::some_of(strays, 10);
        warnings.push(format!(
            "these are not committed, and go to the remote and onto the run's branch: {paths}"
        ));
    }
    warnings.extend(checkout.leave_out_large_files(None).await?);
    let tree = checkout.snapshot().await?;
    for (name, value) in &setting.secrets.credentials() {
        if let paths @ [_, ..] = &checkout.files_with(&tree, value).await?[..] {
            let cause =
                format!("the value of {name} is in {}, and would go to the remote", text::some_of(paths, 5));
            return Err(Refusal::obstacle(cause, "remove it, or have git ignore the file"));
        }
    }
    let mut private = checkout.untracked().await?;
    private.retain(|path| crate::secrets::holds_credentials(&checkout.root().join(path)));
    if !private.is_empty() {
        let cause =
            format!("these hold credentials, and would go to the remote: {}", text::some_paths(&private, 5));
        return Err(Refusal::obstacle(cause, "remove them, or have git ignore them"));
    }
    let start = request.freeze(&setting, checkout.commit_named("HEAD").await, tree).await?;
    warnings.extend(open::set_old_evidence_aside(&setting)?);
    append(&setting, warned(vec![(Scope::default(), Event::RunStarted(Box::new(start)))], warnings))
}

/// How `request` goes on with the run that has its id.
pub fn continuing(checkout: &Workspace, id: &RunId, request: &NewRun) -> Result<Resumption, Refusal> {
    request.continuing(&replay(checkout, id)?.0)
}

/// Makes a run that has ended due again.
pub fn resume(checkout: &Workspace, id: &RunId, resumption: Resumption) -> Result<(), Refusal> {
    let (run, setting) = replay(checkout, id)?;
    let (tree, has_branch) = (run.tree().clone(), run.published().is_some());
    let script = run.start().rehearsal.then(|| store::script(&setting.run_dir())).transpose()?;
    let reopening = Reopening::new(run, resumption, setting.workspace, setting.spawner)?;
    let mut events = reopening.events(tree, has_branch, None)?;
    // The worker resumes it once more, and tells of these then.
    events.retain(|(_, event)| *event != Event::PhaseSkipped);
    reopening.freeze(script.as_ref())?;
    append(&reopening.setting, events)
}

/// Notes that `worker` has the run, unless the run is to end as this says.
pub fn assign(checkout: &Workspace, id: &RunId, worker: &str) -> Result<Option<Ending>, Refusal> {
    let (run, setting) = replay(checkout, id)?;
    match run.assign(worker) {
        Ok(event) => append(&setting, vec![(Scope::default(), event)]).map(|()| None),
        Err(ending) => Ok(Some(ending)),
    }
}

/// Ends the run on the tree that it was last known to have.
pub async fn end(checkout: &Workspace, id: &RunId, ending: Ending) -> Result<(), Refusal> {
    let (run, setting) = replay(checkout, id)?;
    let handover = handover::describe(&setting, &run.base().tree, run.tree()).await?;
    let end = run.end(ending, Handover { by_products: Vec::new(), ..handover });
    append(&setting, vec![(Scope::default(), end)])
}

/// For a worker, once such an end is safe.
pub async fn tell_of_end(checkout: &Workspace, id: &RunId) -> Result<(), Refusal> {
    notify::send(&replay(checkout, id)?.1, "ended", &store::journaled(checkout, id)?).await;
    Ok(())
}
