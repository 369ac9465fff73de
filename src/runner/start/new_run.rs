//! From a request to a new run that is ready to go, or to a refusal that has cost nothing.

use std::collections::BTreeSet;
use std::fs;
use std::time::SystemTime;

use chrono::Utc;

use super::request::NewRun;
use super::resume;
use super::setup::{lock_conversation, make_own, rehearse, warned};
use crate::disk::At;
use crate::engine::{Event, RunEvent, Scope, Start};
use crate::error::RequestError;
use crate::evidence::{InProject, Report};
use crate::facts::Commit;
use crate::runner::context::RunContext;
use crate::runner::context::host::{self, LockFile};
use crate::runner::dispatcher::recorder::Recorder;
use crate::runner::dispatcher::{FirstSteps, HeldResources, Runner};
use crate::runner::preflight::Preflight;
use crate::workspace::{Lock, Origin, UserWork, Workspace};
use crate::{journal, secrets, store, text, verify};

pub async fn start(checkout: Workspace, request: NewRun) -> Result<Runner, RequestError> {
    let id = request.run_id();
    let has_worktree =
        journal::start(&checkout.run_dir(&id))?.map_or(request.has_worktree(), |start| start.worktree);
    let workspace = if has_worktree { checkout.worktree(&id, None) } else { checkout.clone() };
    let lock = workspace.lock(&id).await?;
    if let Some(start) = journal::start(&checkout.run_dir(&id))? {
        let run = store::replay(&checkout, start)?;
        let resume_request = request.continuing(&run)?;
        return Box::pin(resume::reopen(checkout, lock, run, resume_request)).await;
    }
    if let Some(cause) = workspace.reason_to_leave().filter(|_| has_worktree) {
        return Err(RequestError::obstacle(cause, "choose another --run-id"));
    }
    // The preflight's agent goes on to take the first turn.
    let spawner = lock.spawner().noting_activity_in(UserWork::activity_file(&checkout.run_dir(&id)));
    let context = request.context(id, workspace.clone(), spawner)?;
    let runner = begin(&checkout, context, &request, &lock).await;
    if runner.is_err() && has_worktree {
        let _ = workspace.discard().await;
    }
    runner
}

async fn begin(
    checkout: &Workspace,
    mut context: RunContext,
    request: &NewRun,
    lock: &Lock,
) -> Result<Runner, RequestError> {
    store::gather_secrets(&context, checkout).await?;
    let lock_file = LockFile::take(&context)?;
    let session =
        request.continues.then(|| host::named_session(&context)).transpose()?.or(request.session.clone());
    let conversation = lock_conversation(checkout, session.as_ref())?;
    let mut warnings = request.warnings.clone();
    let base = request.base.as_ref().filter(|_| request.has_worktree());
    let head = match base {
        Some(base) => base.head.clone(),
        None => checkout.commit_named("HEAD").await,
    };
    if let Some(base) = base {
        make_own(&context, checkout, head.clone(), Some(&base.tree)).await?;
    } else if request.has_worktree() {
        warnings.extend(make_worktree(checkout, &context, head.clone(), request.allow_dirty).await?);
    }
    host::exclude_session_file(&context)?;
    let script = request.script.clone();
    let model = rehearse(&mut context, script.as_ref()).await?;
    let needs_agent = context.workflow.prompts().next().is_some();
    let mut preflight = Preflight::of(&mut context, true, needs_agent).await?;
    preflight.publishing(&context, request.has_worktree(), request.allow_dirty).await?;
    preflight.pull_request(&context, request.pull_request.as_ref(), request.allow_dirty).await?;
    warnings.extend(preflight.clear().await?);

    warnings.extend(context.workspace.leave_out_large_files(None).await?);
    if context.workflow.phases.iter().any(|phase| phase.publish) {
        warnings.extend(context.workspace.leave_out_credentials(secrets::holds_credentials).await?);
    }
    context.look_for_secrets_in(&context.workspace).await?;
    let found = context.workspace.snapshot().await?;
    let commits = request.has_worktree() || context.workflow.phases.iter().any(|phase| phase.publish);
    if let Some(head) = head.as_ref().filter(|_| commits && request.allow_dirty)
        && let Some(secrets) = verify::uncommitted_secrets(&context, head, &found).await?
    {
        return Err(RequestError::obstacle(
            format!("your uncommitted changes would go onto the run's branch, and {secrets}"),
            "take the secret out, leave out --allow-dirty, or name the file in `policy.allow_files`",
        ));
    }
    let unfinished = request.unfinished.as_deref().filter(|earlier| earlier.tree == found);
    let tree = unfinished.map_or(&found, |earlier| &earlier.start_tree).clone();
    let origin = Origin {
        // What an earlier run left in its worktree is not the user's.
        runs_own: match base {
            Some(_) => context.workspace.uncommitted().await?.into_iter().map(Into::into).collect(),
            None => BTreeSet::new(),
        },
        ignored_since: request.has_worktree().then(SystemTime::now),
        autopilots_own: context.host_files(),
    };
    let start = Start { session, ..request.freeze(&context, head, tree).await? };
    warnings.extend(move_old_evidence_aside(&context)?);
    let baseline = unfinished.map(|earlier| inherited_baseline(&context, earlier)).transpose()?.flatten();
    let opening = Vec::from_iter(baseline.map(|event| (Scope::default(), event)));
    let recorder = Recorder::create(&context, start)?;
    let held = HeldResources {
        _conversation: conversation,
        _lock_file: lock_file,
        _lock: lock.clone(),
        _model: model,
        script,
    };
    let user_work = context.load_user_work(None);
    let opening = FirstSteps { events: warned(opening, warnings), tree: found, user_work, origin };
    Ok(Runner::new(context, recorder, preflight, opening, held))
}

/// A new baseline would no longer have the tests that the earlier run lost.
fn inherited_baseline(context: &RunContext, earlier: &Report) -> Result<Option<Event>, RequestError> {
    let checks =
        context.workflow.all_phases().flat_map(|phase| &phase.checks).filter_map(|check| check.as_run());
    if earlier.baseline.is_empty()
        || !checks.map(|check| &check.command).eq(earlier.baseline.iter().map(|it| &it.command))
    {
        return Ok(None);
    }
    let theirs = journal::Blobs::new(&context.workspace.run_dir(&earlier.run_id));
    for digest in earlier.baseline.iter().filter_map(|result| result.tests.as_ref()) {
        context.blobs().put_durably(&theirs.get(digest)?, &context.secrets)?;
    }
    Ok(Some(Event::Run(RunEvent::BaselineEnded {
        results: earlier.baseline.clone(),
        tree: earlier.start_tree.clone(),
    })))
}

/// From HEAD, since the branch is made for others to see. Says what is left behind, if anything is.
async fn make_worktree(
    checkout: &Workspace,
    context: &RunContext,
    head: Option<Commit>,
    allow_dirty: bool,
) -> Result<Vec<String>, RequestError> {
    if allow_dirty || head.is_none() {
        let mut left_out = Vec::from_iter(checkout.leave_out_large_files(None).await?);
        left_out.extend(checkout.leave_out_credentials(secrets::holds_credentials).await?);
        make_own(context, checkout, head, Some(&checkout.snapshot().await?)).await?;
        return Ok(left_out);
    }
    make_own(context, checkout, head, None).await?;
    let paths = checkout.uncommitted().await?;
    let advice = "to include them, commit them, or give `run` the flag --allow-dirty";
    let named = text::some_of(&paths, 10);
    let warning = format!("these are not committed, so the run's worktree lacks them: {named}; {advice}");
    Ok(if paths.is_empty() { Vec::new() } else { vec![warning] })
}

/// Evidence under this id that no journal here made, as a checkout may bring along. Its files must satisfy no check.
pub fn move_old_evidence_aside(context: &RunContext) -> Result<Option<String>, RequestError> {
    let (dir, record) = (context.evidence_dir(), context.record_dir());
    let name = format!("{}.before-{}", context.parameters.run_id, Utc::now().format("%Y%m%d-%H%M%S"));
    let found = Vec::from_iter([&dir, &record].into_iter().filter(|old| old.symlink_metadata().is_ok()));
    for old in &found {
        fs::rename(old, old.with_file_name(&name)).at("move", old)?;
    }
    if found.len() == 2 {
        InProject::new(dir.with_file_name(&name), record.with_file_name(&name)).link()?;
    }
    Ok((!found.is_empty()).then(|| {
        format!("there was already evidence of another run with this id; it has been renamed to {name}")
    }))
}
