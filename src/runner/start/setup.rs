//! The steps that a new run and a resumed one have in common.

use std::fs::File;

use crate::document::Document;
use crate::engine::{Event, Scope};
use crate::environment::confinement_obstacle;
use crate::error::RequestError;
use crate::facts::{Commit, SessionId, Tree};
use crate::journal;
use crate::rehearsal::{Model, Script};
use crate::runner::context::RunContext;
use crate::runner::jobs::command;
use crate::system::Doing;
use crate::workspace::{self, Workspace};

/// The agent has no lock of its own on a conversation.
pub fn lock_conversation(checkout: &Workspace, id: Option<&SessionId>) -> Result<Option<File>, RequestError> {
    let Some(id) = id else { return Ok(None) };
    let lock = workspace::try_lock_file(&checkout.lock_file(&format!("session.{id}")))?;
    lock.map(Some).ok_or_else(|| {
        RequestError::obstacle(format!("another run is using session {id}"), "wait for that run to end")
    })
}

pub fn warned(mut events: Vec<(Scope, Event)>, warnings: Vec<String>) -> Vec<(Scope, Event)> {
    events.extend(warnings.into_iter().map(|text| (Scope::default(), Event::warning(text))));
    events
}

pub async fn rehearse(
    context: &mut RunContext,
    script: Option<&Document>,
) -> Result<Option<Model>, RequestError> {
    let Some(script) = script else { return Ok(None) };
    // After a reload, the script may have turns for phases that are gone.
    let model = Model::serve(Script::parse(script, None)?, None).await.doing("start the scripted model")?;
    context.scripted_model = Some(model.address.clone());
    Ok(Some(model))
}

/// Makes the worktree of a whole run, with `head` checked out and `tree`, if given, in place of its files.
pub async fn make_own(
    context: &RunContext,
    checkout: &Workspace,
    head: Option<Commit>,
    tree: Option<&Tree>,
) -> Result<(), RequestError> {
    let own = &context.workspace;
    let head = match (head, tree) {
        (Some(head), _) => head,
        (None, Some(tree)) => checkout.commit_of(tree, None, "The start of the run").await?,
        (None, None) => unreachable!("a repository with no commit is taken as it is"),
    };
    own.make(&head).await?;
    if let Some(tree) = tree {
        own.overwrite(&own.snapshot().await?, tree).await?;
    }
    own.bring_local_files().await?;
    if let Some(phase) = context.phase_contexts(None)?.first()
        && let Some(setup) = context.setup(phase, context.workflow.setup.as_deref())
    {
        // This comes before the preflight, which needs the worktree.
        if let Err(why) = context.prepare_confinement().await {
            let is_new_run = journal::last_written(&context.run_dir()).is_none();
            return Err(RequestError::Obstacles(vec![confinement_obstacle(&why, is_new_run)]));
        }
        let checked = command::set_up(context, phase, &setup, &own.snapshot().await?).await?;
        if !checked.result.passed {
            own.discard().await?;
            let cause = format!("`setup` fails in the run's worktree: {}", checked.result.summary);
            let advice = match (checked.refused.is_empty(), setup.is_detected) {
                (false, _) => "allow that write, or keep `setup` from making it",
                (true, false) => "make `setup` succeed in a fresh checkout",
                (true, true) if context.parameters.inputs.contains_key("setup") => {
                    "give the right command with --set setup='…', or go without one: --set setup=true"
                }
                (true, true) => {
                    "give the right command as the workflow's `setup`, or go without one: setup = \"true\""
                }
            };
            return Err(RequestError::obstacle(cause, advice));
        }
    }
    Ok(own.mark_as_made()?)
}

/// For a worktree that needs other dependencies now. A failure is only a warning, since the agent may be about to mend its cause.
pub async fn set_up_again(context: &RunContext) -> Result<Option<String>, RequestError> {
    let phases = context.phase_contexts(None)?;
    let Some((phase, setup)) = phases
        .first()
        .and_then(|phase| Some((phase, context.setup(phase, context.workflow.setup.as_deref())?)))
    else {
        return Ok(None);
    };
    if let Err(why) = context.prepare_confinement().await {
        return Err(RequestError::Obstacles(vec![confinement_obstacle(&why, false)]));
    }
    let result = command::set_up(context, phase, &setup, &context.workspace.snapshot().await?).await?.result;
    Ok((!result.passed)
        .then(|| format!("`setup` was run again in the run's worktree, and failed: {}", result.summary)))
}
