//! From a run that has stopped to one that is ready to go on, or to a refusal that has changed nothing.

use std::sync::Arc;

use super::cast::Cast;
use super::drive::{Held, Opening, Runner};
use super::host::{self, LockFile};
use super::ledger::Ledger;
use super::open::{check_pilot, hold_conversation, rehearse, warned};
use super::preflight::Preflight;
use super::returning::{self, Findings};
use super::setting::Setting;
use super::{Refusal, store, worktrees};
use crate::disk::DiskError;
use crate::document::Document;
use crate::engine::{Event, NodeId, Outside, Pilot, Record, Reload, Resume, Run, Scope};
use crate::facts::{RunId, Tree, Usd};
use crate::process::Spawner;
use crate::text;
use crate::tools::Extensions;
use crate::workflow::{Instance, Workflow};
use crate::workspace::{self, Lock, UserWork, Workspace};

#[derive(Default)]
pub struct Resumption {
    /// Nobody has looked at it, so it gets no fresh attempts.
    pub is_retry: bool,
    pub budget: Option<Usd>,
    pub note: Option<String>,
    /// A `publish` command that was cut off did its work.
    pub published: bool,
    /// A phase or an item to go back to.
    pub from: Option<String>,
    /// In place of the one so far.
    pub pilot: Option<Pilot>,
    /// Items to go on without.
    pub give_up: Vec<String>,
    /// What has been added to the working tree since, and is not committed, may be published too.
    pub allow_dirty: bool,
    /// The workflow as it is now, to go on with.
    pub edited: Option<Workflow>,
    pub extensions: Extensions,
}

impl Resumption {
    /// Whether it asks for more than that the run go on.
    pub fn has_orders(&self) -> bool {
        let Self {
            is_retry: _,
            budget,
            note,
            published,
            from,
            pilot,
            give_up,
            edited,
            allow_dirty: _,
            extensions: _,
        } = self;
        budget.is_some()
            || note.is_some()
            || *published
            || from.is_some()
            || pilot.is_some()
            || !give_up.is_empty()
            || edited.is_some()
    }
}

pub async fn resume(checkout: Workspace, id: RunId, resumption: Resumption) -> Result<Runner, Refusal> {
    let start = store::start(&checkout, &id)?;
    let lock = store::workspace_of(&checkout, &start).lock(&id).await?;
    let run = store::replay(&checkout, start)?;
    reopen(checkout, lock, run, resumption).await
}

/// A resumption that fits its run.
pub(super) struct Reopening {
    pub run: Run,
    pub setting: Setting,
    /// Its tree and its branch have yet to be looked at.
    resume: Resume,
    from: Option<NodeId>,
    reload: Option<Box<Reload>>,
    /// The named agents have been read again.
    is_recast: bool,
    confirmation: Option<(Scope, Event)>,
}

impl Reopening {
    pub fn new(
        mut run: Run,
        resumption: Resumption,
        workspace: Workspace,
        spawner: Spawner,
    ) -> Result<Self, Refusal> {
        let Resumption {
            is_retry,
            budget,
            note,
            published,
            from,
            pilot,
            give_up,
            edited,
            allow_dirty: _,
            extensions,
        } = resumption;
        let (id, is_recast) = (run.start().run_id.clone(), edited.is_some());
        let edited = edited.filter(|it| it.source.digest() != *run.workflow_digest()).map(Arc::new);
        let reload = edited.as_ref().map(|edited| reload(&run, edited, &workspace)).transpose()?;
        // Applied ahead of the journal, so that all that follows is judged by the edited workflow. If the run does go on,
        // the ledger applies it once more, which changes nothing.
        if let Some((edited, reload)) = edited.zip(reload.clone()) {
            run.learn(reload.workflow_digest.clone(), edited);
            run.apply(&Record {
                seq: 0,
                at: super::ledger::now(),
                scope: Scope::default(),
                event: Event::Reloaded(reload),
            });
        }
        store::require_whole_workflow(&run)?;
        let from = from.map(|name| find(&run, &name)).transpose()?;
        if let Some(pilot) = &pilot {
            if !run.workflow().all_instances(None).iter().any(Instance::fans_out) {
                let name = &run.workflow().name;
                return Err(Refusal::Usage(format!(
                    "run `{id}` has no items, since workflow `{name}` has no `for_each`\n  to find another run: autopilot list"
                )));
            }
            check_pilot(run.workflow(), pilot)?;
            run.misfit(pilot).map_or(Ok(()), |misfit| Err(Refusal::Usage(misfit)))?;
        }
        let give_up = run.failed_items(&give_up).map_err(Refusal::Usage)?;
        let nothing_to_confirm =
            || Refusal::Usage(format!("run `{id}` has no `publish` command that was cut off"));
        let confirmation =
            published.then(|| run.confirm_publishing().ok_or_else(nothing_to_confirm)).transpose()?;

        let mut setting = Setting::of(&run, workspace, spawner);
        (setting.extensions, setting.given_budget) = (extensions, budget);
        let frozen = Cast::thaw(&setting.run_dir())?;
        if frozen.had_guards && !setting.extensions.has_guards() {
            let cause = format!(
                "run `{id}` was started by a program with hooks of its own, which would not guard it here"
            );
            return Err(Refusal::obstacle(cause, "resume it from that program"));
        }
        setting.cast = Arc::new(if is_recast { Cast::choose(&setting, frozen.sources)? } else { frozen });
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
        Ok(Self { run, setting, resume, from, reload, is_recast, confirmation })
    }

    /// The events with which the run goes on.
    pub fn events(
        &self,
        tree: Tree,
        has_branch: bool,
        outside: Option<Outside>,
    ) -> Result<Vec<(Scope, Event)>, Refusal> {
        let outside = outside.map(Box::new);
        let resuming =
            self.run.resume(Resume { tree, has_branch, outside, ..self.resume.clone() }, self.from);
        let reopened = resuming.iter().filter_map(|(_, event)| {
            if let Event::PhaseReopened(it) = event { Some(&it.reset) } else { None }
        });
        let again = reopened.chain(self.reload.iter().map(|reload| &reload.invalidated)).flatten();
        if let Some(phase) = self.run.would_republish(again, self.from) {
            return Err(Refusal::Usage(format!(
                "phase `{phase}` would publish a second time\n  if it should, add: --from {phase}"
            )));
        }
        let reloaded = self.reload.clone().map(|reload| (Scope::default(), Event::Reloaded(reload)));
        let events = reloaded.into_iter().chain(resuming).chain(self.confirmation.clone());
        let unchanged = (self.is_recast && self.reload.is_none())
            .then(|| "the workflow has not changed, so only its named agents were read again".to_owned());
        Ok(warned(events.collect(), Vec::from_iter(unchanged)))
    }

    /// Stores what has been read again.
    pub fn freeze(&self, script: Option<&Document>) -> Result<(), DiskError> {
        match &self.reload {
            Some(reload) => store::freeze(&self.setting, reload.number, script),
            None if self.is_recast => {
                self.setting.cast.freeze(&self.setting.run_dir(), &self.setting.secrets)
            }
            None => Ok(()),
        }
    }
}

pub(super) async fn reopen(
    checkout: Workspace,
    lock: Lock,
    run: Run,
    resumption: Resumption,
) -> Result<Runner, Refusal> {
    let (start, allow_dirty, note) = (run.start().clone(), resumption.allow_dirty, resumption.note.clone());
    let mut reopening =
        Reopening::new(run, resumption, store::own_workspace(&checkout, &start)?, lock.spawner())?;
    let Reopening { run, setting, .. } = &reopening;
    setting.gather_secrets(&checkout).await?;
    let lock_file = LockFile::take(setting)?;
    let conversation = hold_conversation(&checkout, start.session.as_ref())?;
    let (workspace, mut user_work) = (&setting.workspace, setting.load_user_work(note.as_deref()));
    checkout.reclaim_moved_worktrees(&start.run_id).await?;
    if start.worktree {
        find_worktree(&checkout, setting, run, &mut user_work).await?;
    }
    host::keep_out_of_the_tree(setting)?;
    let downtime = user_work.downtime(run.base().head.as_ref()).await?;
    returning::require_same_place(workspace, run, &downtime).await?;
    let mut findings = Findings::of(workspace, run, &mut user_work, downtime).await?;
    let outside = findings.outside(workspace, run).await?;
    let branch = checkout.commit_named(&format!("refs/heads/{}", workspace::branch_of(&start.run_id))).await;
    let events = reopening.events(findings.now.clone(), branch.is_some(), outside.clone())?;

    let goes_back =
        events.iter().any(|(_, event)| matches!(event, Event::PhaseReopened(_) | Event::Reloaded(_)));
    let (has_work_left, publishes) =
        (goes_back || !run.is_over(), run.workflow().phases.iter().any(|it| it.publish));
    if publishes && has_work_left && !allow_dirty {
        findings.refuse_unrelated_files(workspace, run).await?;
    }
    if (publishes && has_work_left)
        || (start.worktree && (has_work_left || run.published() != Some(&findings.now)))
    {
        workspace.tip_to_build_on(&start.run_id).await?;
    }
    findings.keep(workspace, run, outside.as_ref()).await?;
    let origin = findings.origin(setting, run).await?;
    let needs_agent = run.has_turns_left() || (goes_back && run.workflow().prompts().next().is_some());
    let script = start.rehearsal.then(|| store::script(&setting.run_dir())).transpose()?;
    let model = rehearse(&mut reopening.setting, script.as_ref()).await?;
    let mut preflight = Preflight::of(&mut reopening.setting, false, needs_agent).await?;
    let warnings = [findings.notices, preflight.clear().await?].concat();

    reopening.freeze(script.as_ref())?;
    let Reopening { run, setting, .. } = reopening;
    let ledger = Ledger::open(&setting, run)?;
    let held =
        Held { _conversation: conversation, _lock_file: lock_file, _lock: lock, _model: model, script };
    let opening = Opening { events: warned(events, warnings), tree: findings.now, user_work, origin };
    Ok(Runner::new(setting, ledger, preflight, opening, held))
}

fn reload(run: &Run, edited: &Arc<Workflow>, workspace: &Workspace) -> Result<Box<Reload>, Refusal> {
    let mut given = run.given_inputs();
    given.retain(|name, _| edited.inputs.contains_key(name));
    let inputs = edited.resolve_inputs(&given, &workspace.checkout_project()).map_err(|faults| {
        let what = faults.lines().next().unwrap_or_default();
        Refusal::Usage(format!("{what}\n  a run that has started takes a new input only by its `default`"))
    })?;
    if edited.needs_goal() && run.start().goal.is_empty() {
        return Err(Refusal::Usage("the edited workflow needs a goal, and the run has none".to_owned()));
    }
    Ok(Box::new(run.reload(edited, inputs)))
}

pub(super) fn find(run: &Run, name: &str) -> Result<NodeId, Refusal> {
    let all = run.all();
    all.iter().copied().find(|&node| run.path(node).0 == name).ok_or_else(|| {
        let hint = text::suggest(name, all.iter().map(|&node| run.path(node).0.as_str()));
        Refusal::Usage(format!("run `{}` has no phase `{name}`: {hint}", run.start().run_id))
    })
}

/// `clean` may have removed it, or the run may come from another machine.
async fn find_worktree(
    checkout: &Workspace,
    setting: &Setting,
    run: &Run,
    user_work: &mut UserWork,
) -> Result<(), Refusal> {
    let (id, own) = (&setting.order.run_id, &setting.workspace);
    if !own.is_made() {
        let tree = checkout.kept_as(id, &own.saved_as()).await?.unwrap_or_else(|| run.tree().clone());
        let head = match &run.base().head {
            Some(head) => checkout.commit_named(&head.0).await,
            None => None,
        };
        worktrees::make_own(setting, checkout, head, Some(&tree)).await?;
        user_work.note_new_worktree().await?;
    }
    Ok(own.forget_saved(id).await?)
}
