//! From a run that has stopped to one that is ready to go on, or to a refusal that has changed nothing.

use std::sync::Arc;

use super::follow_up::{self, FollowUpRequest, Incoming};
use super::outside_changes::{self, OutsideChanges, Tolerance};
use super::request::{ResumeRequest, check_pilot};
use super::setup::{lock_conversation, make_own, rehearse, set_up_again, warned};
use crate::disk::DiskError;
use crate::document::Document;
use crate::engine::{
    Event, NodeId, Outside, PhaseEvent, Reason, Record, Reload, Resume, Run, RunEvent, Scope, Status,
};
use crate::error::RequestError;
use crate::facts::{RunId, Tree};
use crate::process::Spawner;
use crate::runner::context::RunContext;
use crate::runner::context::agents::ResolvedAgents;
use crate::runner::context::host::{self, LockFile};
use crate::runner::dispatcher::recorder::{Recorder, now};
use crate::runner::dispatcher::{FirstSteps, HeldResources, Runner};
use crate::runner::preflight::Preflight;
use crate::store;
use crate::workflow::{Inputs, Instance, Workflow, input_variable};
use crate::workspace::{Lock, UserWork, Workspace};

pub async fn resume(
    checkout: Workspace,
    id: RunId,
    mut resume_request: ResumeRequest,
) -> Result<Runner, RequestError> {
    let start = store::start(&checkout, &id)?;
    let lock = store::workspace_of(&checkout, &start).lock(&id).await?;
    let mut run = store::replay(&checkout, start)?;
    if run.can_follow_up() || (resume_request.follow_up.is_some() && run.can_merge_again()) {
        let tolerance = tolerance(&resume_request, &run);
        let will_push =
            resume_request.from.is_some() || store::stored_report(&checkout, &id)?.status != Status::Passed;
        let request = match resume_request.follow_up.take() {
            None if will_push => Incoming::if_others_have_pushed(&checkout, &run)
                .await
                .map(|incoming| FollowUpRequest { incoming, ..FollowUpRequest::default() }),
            request => request,
        };
        if let Some(request) = request {
            Box::pin(follow_up::record(&checkout, &mut run, request, tolerance)).await?;
        }
    }
    Box::pin(reopen(checkout, lock, run, resume_request)).await
}

fn tolerance(request: &ResumeRequest, run: &Run) -> Tolerance {
    if request.allow_dirty {
        Tolerance::Everything
    } else if (request.is_retry || request.follow_up.is_some()) && run.is_settled() {
        Tolerance::Nothing
    } else {
        Tolerance::Edits
    }
}

/// A resumption that fits its run.
pub struct PreparedResume {
    pub run: Run,
    pub context: RunContext,
    /// Its tree and its branch have yet to be looked at.
    resume: Resume,
    from: Option<NodeId>,
    reload: Option<Box<Reload>>,
    /// The named agents have been read again.
    has_reread_agents: bool,
    confirmation: Option<(Scope, Event)>,
}

impl PreparedResume {
    pub fn new(
        mut run: Run,
        resume_request: ResumeRequest,
        workspace: Workspace,
        spawner: Spawner,
    ) -> Result<Self, RequestError> {
        let ResumeRequest {
            is_retry,
            budget,
            note,
            published,
            from,
            pilot,
            give_up,
            edited,
            inputs,
            follow_up: _,
            allow_dirty: _,
            extensions,
        } = resume_request;
        let (id, has_reread_agents) = (run.start().run_id.clone(), edited.is_some());
        let edited = edited.filter(|it| it.source.digest() != *run.workflow_digest()).map(Arc::new);
        let has_new_inputs = inputs.iter().any(|(name, value)| run.inputs().get(name) != Some(value));
        let edited = edited.or_else(|| has_new_inputs.then(|| Arc::clone(run.workflow())));
        let reload = edited.as_ref().map(|edited| reload(&run, edited, inputs, &workspace)).transpose()?;
        // Applied ahead of the journal, so that all that follows is judged by the edited workflow. If the run does go on,
        // the recorder applies it once more, which changes nothing.
        if let Some((edited, reload)) = edited.zip(reload.clone()) {
            run.register_workflow(reload.workflow_digest.clone(), edited);
            run.apply(&Record {
                seq: 0,
                at: now(),
                scope: Scope::default(),
                event: Event::Run(RunEvent::Reloaded(reload)),
            });
        }
        store::require_intact_workflow(&run)?;
        let from = from.map(|name| store::find_phase(&run, &name)).transpose()?;
        if let Some(pilot) = &pilot {
            if !run.workflow().all_instances(None).iter().any(Instance::fans_out) {
                let name = &run.workflow().name;
                return Err(RequestError::Usage(format!(
                    "run `{id}` has no items, since workflow `{name}` has no `for_each`\n  to find another run: autopilot list"
                )));
            }
            check_pilot(run.workflow(), pilot)?;
            run.mismatch(pilot).map_or(Ok(()), |mismatch| Err(RequestError::Usage(mismatch)))?;
        }
        let give_up = run.failed_items(&give_up).map_err(RequestError::Usage)?;
        let nothing_to_confirm = || {
            RequestError::Usage(format!(
                "--published does not apply, because no `publish` command of run `{id}` was interrupted"
            ))
        };
        let confirmation =
            published.then(|| run.confirm_publishing().ok_or_else(nothing_to_confirm)).transpose()?;

        let mut context = RunContext::of(&run, workspace, spawner);
        (context.extensions, context.given_budget) = (extensions, budget);
        let frozen = ResolvedAgents::load_frozen(&context.run_dir())?;
        if frozen.had_guards && !context.extensions.has_guards() {
            let cause = format!(
                "run `{id}` was started by a program that has its own hooks for tool calls, and those would not run here"
            );
            return Err(RequestError::obstacle(cause, "resume it from that program"));
        }
        context.agents = Arc::new(if has_reread_agents {
            ResolvedAgents::choose(&context, frozen.sources, context.extensions.has_guards())?
        } else {
            frozen
        });
        let tree = run.tree().clone();
        let resume = Resume {
            granted: !is_retry,
            budget_usd: budget,
            note,
            pilot,
            give_up,
            tree,
            has_branch: false,
            outside: None,
        };
        Ok(Self { run, context, resume, from, reload, has_reread_agents, confirmation })
    }

    /// The events with which the run goes on.
    pub fn events(
        &self,
        tree: Tree,
        has_branch: bool,
        outside: Option<Outside>,
    ) -> Result<Vec<(Scope, Event)>, RequestError> {
        let outside = outside.map(Box::new);
        let resuming =
            self.run.resume(Resume { tree, has_branch, outside, ..self.resume.clone() }, self.from);
        let reopened = resuming.iter().filter_map(|(_, event)| {
            if let Event::Phase(PhaseEvent::Reopened(it)) = event { Some(&it.reset) } else { None }
        });
        let again = reopened.chain(self.reload.iter().map(|reload| &reload.invalidated)).flatten();
        if let Some(phase) = self.run.would_republish(again.clone(), self.from) {
            return Err(RequestError::Usage(format!(
                "phase `{phase}` would publish a second time\n  if you want that, add: --from {phase}"
            )));
        }
        let id = &self.run.start().run_id;
        if self.resume.note.is_some()
            && !self.run.would_prompt(again)
            && store::stored_report(&self.context.workspace, id)
                .map(|it| it.status == Status::Passed || it.reason == Some(Reason::FinalCheckFailed))?
        {
            return Err(RequestError::Usage(format!(
                "run `{id}` has passed, so no agent would read the note\n  to run a phase that has a prompt again with the note, add: --from PHASE"
            )));
        }
        let reloaded =
            self.reload.clone().map(|reload| (Scope::default(), Event::Run(RunEvent::Reloaded(reload))));
        let events = reloaded.into_iter().chain(resuming).chain(self.confirmation.clone());
        let unchanged = (self.has_reread_agents && self.reload.is_none())
            .then(|| "the workflow has not changed, so only its named agents were read again".to_owned());
        Ok(warned(events.collect(), Vec::from_iter(unchanged)))
    }

    /// Stores what has been read again.
    pub fn freeze(&self, script: Option<&Document>) -> Result<(), DiskError> {
        match &self.reload {
            Some(reload) => self.context.freeze(reload.number, script),
            None if self.has_reread_agents => {
                self.context.agents.freeze(&self.context.run_dir(), &self.context.secrets)
            }
            None => Ok(()),
        }
    }
}

pub async fn reopen(
    checkout: Workspace,
    lock: Lock,
    run: Run,
    resume_request: ResumeRequest,
) -> Result<Runner, RequestError> {
    let (start, allow_dirty, note) =
        (run.start().clone(), resume_request.allow_dirty, resume_request.note.clone());
    let tolerance = tolerance(&resume_request, &run);
    let is_for_setup = |(name, value): (&String, &String)| {
        let setup = run.workflow().setup.as_deref().unwrap_or_default();
        run.inputs().get(name) != Some(value) && setup.contains(&input_variable(name))
    };
    let has_new_setup = start.worktree && resume_request.inputs.iter().any(is_for_setup);
    let mut prepared =
        PreparedResume::new(run, resume_request, store::own_workspace(&checkout, &start)?, lock.spawner())?;
    let PreparedResume { run, context, .. } = &prepared;
    store::gather_secrets(context, &checkout).await?;
    let lock_file = LockFile::take(context)?;
    let conversation = lock_conversation(&checkout, start.session.as_ref())?;
    let (workspace, mut user_work) = (&context.workspace, context.load_user_work(note.as_deref()));
    checkout.reclaim_moved_worktrees(&start.run_id).await?;
    if start.worktree {
        find_worktree(&checkout, context, run, &mut user_work).await?;
    }
    let mut of_setup = follow_up::write(context, run, &mut user_work).await?;
    if has_new_setup {
        of_setup = set_up_again(context).await?;
    }
    host::exclude_session_file(context)?;
    let downtime = user_work.downtime(run.base().head.as_ref()).await?;
    outside_changes::require_same_place(workspace, run, &downtime).await?;
    let mut findings = OutsideChanges::of(workspace, run, &mut user_work, downtime).await?;
    if run.pull_request_target().is_some() {
        outside_changes::refuse_changes_by_hand(workspace, run, [&findings.left, &findings.now], tolerance)
            .await?;
    }
    let outside = findings.outside(workspace, run).await?;
    let branch = checkout.branch_tip(&context.branch).await;
    let events = prepared.events(findings.now.clone(), branch.is_some(), outside.clone())?;

    let goes_back = events.iter().any(|(_, event)| {
        matches!(event, Event::Phase(PhaseEvent::Reopened(_)) | Event::Run(RunEvent::Reloaded(_)))
    });
    let (has_work_left, publishes) =
        (goes_back || !run.is_over(), run.workflow().phases.iter().any(|it| it.publish));
    if publishes && has_work_left && !allow_dirty {
        findings.refuse_unrelated_files(workspace, run).await?;
    }
    if (publishes && has_work_left)
        || (start.worktree && (has_work_left || run.published() != Some(&findings.now)))
    {
        workspace
            .tip_to_build_on(&context.branch, run.next_commit().and_then(|next| next.tip.as_ref()))
            .await?;
    }
    findings.save_trees(workspace, run, outside.as_ref()).await?;
    let origin = findings.origin(context, run).await?;
    let may_go_back = goes_back || run.is_following_up();
    let needs_agent = run.has_turns_left() || (may_go_back && run.workflow().prompts().next().is_some());
    let script = start.rehearsal.then(|| store::script(&context.run_dir())).transpose()?;
    let model = rehearse(&mut prepared.context, script.as_ref()).await?;
    let mut preflight = Preflight::of(&mut prepared.context, false, needs_agent).await?;
    let warnings = [Vec::from_iter(of_setup), findings.notices, preflight.clear().await?].concat();

    prepared.freeze(script.as_ref())?;
    let PreparedResume { run, context, .. } = prepared;
    let recorder = Recorder::open(&context, run)?;
    let held = HeldResources {
        _conversation: conversation,
        _lock_file: lock_file,
        _lock: lock,
        _model: model,
        script,
    };
    let opening = FirstSteps { events: warned(events, warnings), tree: findings.now, user_work, origin };
    Ok(Runner::new(context, recorder, preflight, opening, held))
}

fn reload(
    run: &Run,
    edited: &Arc<Workflow>,
    new_inputs: Inputs,
    workspace: &Workspace,
) -> Result<Box<Reload>, RequestError> {
    let mut given = run.given_inputs();
    given.retain(|name, _| edited.inputs.contains_key(name));
    given.extend(new_inputs);
    let inputs =
        edited.resolve_inputs(&given, &workspace.checkout_project()).map_err(RequestError::WrongValues)?;
    if edited.needs_goal() && run.start().goal.is_empty() {
        return Err(RequestError::Usage("the edited workflow needs a goal, and the run has none".to_owned()));
    }
    let id = &run.start().run_id;
    let is_moved = edited.delivery.pull_request(id, &inputs)?
        != run.workflow().delivery.pull_request(id, run.inputs())?;
    if is_moved && (run.pull_request().is_some() || run.start().pull_request.is_some()) {
        let why =
            run.pull_request().map_or("its backlog has chosen them".to_owned(), |it| format!("it has {it}"));
        return Err(RequestError::Usage(format!(
            "the remote and the base of run `{id}` can't be changed, because {why}\n  change the pull request's base on GitHub, or start a new run"
        )));
    }
    Ok(Box::new(run.reload(edited, inputs)))
}

/// `clean` may have removed it, or the run may come from another machine.
async fn find_worktree(
    checkout: &Workspace,
    context: &RunContext,
    run: &Run,
    user_work: &mut UserWork,
) -> Result<(), RequestError> {
    let (id, own) = (&context.parameters.run_id, &context.workspace);
    if !own.is_made() {
        let tree = checkout.saved_tree(id, &own.saved_as()).await?.unwrap_or_else(|| run.tree().clone());
        let head = match &run.base().head {
            Some(head) => checkout.commit_named(&head.0).await,
            None => None,
        };
        make_own(context, checkout, head, Some(&tree)).await?;
        user_work.note_new_worktree().await?;
    }
    Ok(own.forget_saved(id).await?)
}
