//! Adds to the journal of a run that no process is driving.

use std::sync::Arc;

use crate::engine::{CommitEvent, Event, Record, Run, Scope};
use crate::error::RequestError;
use crate::facts::RunId;
use crate::journal::Journal;
use crate::process::Spawner;
use crate::runner::context::RunContext;
use crate::runner::dispatcher::recorder::now;
use crate::store;
use crate::workspace::Workspace;

pub(super) fn append(context: &RunContext, events: Vec<(Scope, Event)>) -> Result<Vec<Record>, RequestError> {
    let mut journal = Journal::open(&context.run_dir(), Arc::clone(&context.secrets), drop)?;
    journal.release_reserve();
    Ok(events
        .into_iter()
        .map(|(scope, event)| journal.append(now(), scope, event))
        .collect::<Result<_, _>>()?)
}

pub(super) fn replay(checkout: &Workspace, id: &RunId) -> Result<(Run, RunContext), RequestError> {
    let start = store::start(checkout, id)?;
    let (workspace, run) = (checkout.clone().in_project(&start.project), store::replay(checkout, start)?);
    let context = RunContext::of(&run, workspace, Spawner::default());
    Ok((run, context))
}

/// Notes what has become of the work of a run that has ended.
pub async fn note_delivery(checkout: &Workspace, id: &RunId, event: CommitEvent) -> Result<(), RequestError> {
    let _lock = checkout.lock_run(id).await?;
    append(&replay(checkout, id)?.1, vec![(Scope::default(), Event::Commit(event))]).map(drop)
}
