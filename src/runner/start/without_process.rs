//! What is done to a run of a cluster while no process drives it. Each of these only adds to the journal.
//!
//! They take no lock on the run. The remote decides whose journal counts.

use super::journaling::{append, replay};
use super::new_run;
use super::request::{NewRun, ResumeRequest};
use super::resume::PreparedResume;
use super::setup::warned;
use crate::engine::{Ending, Event, Handover, PhaseEvent, RunEvent, Scope};
use crate::error::RequestError;
use crate::facts::RunId;
use crate::process::Spawner;
use crate::runner::jobs::handover;
use crate::runner::preflight::Preflight;
use crate::workspace::Workspace;
use crate::{notify, store, text};

/// Starts the journal of a new run, on the checkout's tree as it is.
pub async fn start(checkout: &Workspace, id: &RunId, request: &NewRun) -> Result<(), RequestError> {
    let context = request.context(id.clone(), checkout.clone(), Spawner::default())?;
    store::gather_secrets(&context, checkout).await?;
    let source = &context.workflow.source;
    if source.texts().any(|text| context.secrets.appear_in(text)) {
        let cause = format!("{} holds a secret, and would go to the remote", source.name);
        return Err(RequestError::obstacle(cause, "set the secret in the workers' environment instead"));
    }
    let mut preflight = Preflight::for_another_machine(&context).await?;
    let publishes = context.workflow.phases.iter().any(|phase| phase.publish);
    preflight.publishing(&context, !publishes, request.allow_dirty).await?;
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
    for (name, value) in &context.secrets.credentials() {
        if let paths @ [_, ..] = &checkout.files_with(&tree, value).await?[..] {
            let cause =
                format!("the value of {name} is in {}, and would go to the remote", text::some_of(paths, 5));
            return Err(RequestError::obstacle(cause, "remove it, or have git ignore the file"));
        }
    }
    let mut private = checkout.untracked().await?;
    private.retain(|path| crate::secrets::holds_credentials(&checkout.root().join(path)));
    if !private.is_empty() {
        let cause =
            format!("these hold credentials, and would go to the remote: {}", text::some_paths(&private, 5));
        return Err(RequestError::obstacle(cause, "remove them, or have git ignore them"));
    }
    let start = request.freeze(&context, checkout.commit_named("HEAD").await, tree).await?;
    warnings.extend(new_run::move_old_evidence_aside(&context)?);
    append(
        &context,
        warned(vec![(Scope::default(), Event::Run(RunEvent::Started(Box::new(start))))], warnings),
    )
    .map(drop)
}

/// How `request` goes on with the run that has its id.
pub fn continuing(checkout: &Workspace, id: &RunId, request: &NewRun) -> Result<ResumeRequest, RequestError> {
    request.continuing(&replay(checkout, id)?.0)
}

/// Makes a run that has ended due again.
pub fn resume(checkout: &Workspace, id: &RunId, resume_request: ResumeRequest) -> Result<(), RequestError> {
    let (run, context) = replay(checkout, id)?;
    let (tree, has_branch) = (run.tree().clone(), run.published().is_some());
    let script = run.start().rehearsal.then(|| store::script(&context.run_dir())).transpose()?;
    let prepared = PreparedResume::new(run, resume_request, context.workspace.clone(), Spawner::default())?;
    let mut events = prepared.events(tree, has_branch, None)?;
    // The worker resumes it once more, and tells of these then.
    events.retain(|(_, event)| *event != Event::Phase(PhaseEvent::AlreadyPassed));
    prepared.freeze(script.as_ref())?;
    append(&prepared.context, events).map(drop)
}

/// Notes that `worker` has the run, unless the run is to end as this says.
pub fn assign(checkout: &Workspace, id: &RunId, worker: &str) -> Result<Option<Ending>, RequestError> {
    let (run, context) = replay(checkout, id)?;
    match run.assign(worker) {
        Ok(event) => append(&context, vec![(Scope::default(), event)]).map(|_| None),
        Err(ending) => Ok(Some(ending)),
    }
}

/// Ends the run on the tree that it was last known to have.
pub async fn end(checkout: &Workspace, id: &RunId, ending: Ending) -> Result<(), RequestError> {
    let (run, context) = replay(checkout, id)?;
    let handover = handover::describe(&context, &run.base().tree, run.tree()).await?;
    let end = run.end(ending, Handover { by_products: Vec::new(), ..handover });
    append(&context, vec![(Scope::default(), end)]).map(drop)
}

/// For a worker, once such an end is safe.
pub async fn tell_of_end(checkout: &Workspace, id: &RunId) -> Result<(), RequestError> {
    notify::send(&replay(checkout, id)?.1, "ended", &store::stored_report(checkout, id)?).await;
    Ok(())
}
