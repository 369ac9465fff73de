//! From a run that has stopped to one that is ready to go on, or to a refusal that has changed nothing.

use std::sync::Arc;

use super::cast::Cast;
use super::drive::{Held, Runner};
use super::host::{self, LockFile};
use super::ledger::Ledger;
use super::open::{check_pilot, hold_conversation, rehearse, warned};
use super::preflight::Preflight;
use super::setting::{Order, Setting};
use super::{Refusal, store, worktrees};
use crate::engine::{Event, NodeId, Pilot, Record, Reload, Resume, Run, Scope};
use crate::facts::{RunId, Usd};
use crate::tools::Extensions;
use crate::workflow::Workflow;
use crate::workspace::{self, Lock, Workspace};
use crate::{journal, text};

#[derive(Default)]
pub struct Resumption {
    pub budget: Option<Usd>,
    pub note: Option<String>,
    /// A `publish` command that was cut off did its work.
    pub published: bool,
    /// A phase or an item to go back to.
    pub from: Option<String>,
    /// In place of the one so far.
    pub pilot: Option<Pilot>,
    /// The workflow as it is now, to go on with.
    pub edited: Option<Workflow>,
    pub extensions: Extensions,
}

pub async fn resume(checkout: Workspace, id: RunId, resumption: Resumption) -> Result<Runner, Refusal> {
    let start = journal::start(&checkout.run_dir(&id))?.ok_or_else(|| store::never_started(&id))?;
    let lock = store::workspace_of(&checkout, &start).lock(&id).await?;
    let run = store::replay(&checkout, start)?;
    reopen(checkout, lock, run, resumption, true).await
}

pub(super) async fn reopen(
    checkout: Workspace,
    lock: Lock,
    mut run: Run,
    resumption: Resumption,
    granted: bool,
) -> Result<Runner, Refusal> {
    let Resumption { budget, note, published, from, pilot, edited, extensions } = resumption;
    let recasts = edited.is_some();
    let start = run.start().clone();
    let (id, workspace) = (&start.run_id, store::own_workspace(&checkout, &start)?);
    let is_unchanged = edited.as_ref().is_some_and(|edited| edited.source.digest() == *run.workflow_digest());
    let edited = edited.filter(|_| !is_unchanged).map(Arc::new);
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
        check_pilot(run.workflow(), pilot)?;
        run.misfit(pilot).map_or(Ok(()), |misfit| Err(Refusal::Usage(misfit)))?;
    }
    let nothing_to_confirm =
        || Refusal::Usage(format!("run `{id}` has no `publish` command that was cut off"));
    let confirmation =
        published.then(|| run.confirm_publishing().ok_or_else(nothing_to_confirm)).transpose()?;

    let mut setting = Setting::new(Order::of(&run), Arc::clone(run.workflow()), workspace, lock.spawner());
    (setting.extensions, setting.has_given_budget) = (extensions, budget.is_some());
    let frozen = Cast::thaw(&setting.run_dir())?;
    if frozen.had_guards && !setting.extensions.has_guards() {
        let cause = format!(
            "run `{id}` was started by a program with hooks of its own, which would not guard it here"
        );
        return Err(Refusal::obstacle(cause, "resume it from that program"));
    }
    setting.cast = Arc::new(if recasts { Cast::choose(&setting, frozen.sources)? } else { frozen });
    let lock_file = LockFile::take(&setting)?;
    let conversation = hold_conversation(&checkout, start.session.as_ref())?;
    if start.worktree {
        find_worktree(&checkout, &setting, &run).await?;
    }
    host::keep_out_of_the_tree(&setting)?;
    let has_branch =
        checkout.commit_named(&format!("refs/heads/{}", workspace::branch_of(id))).await.is_some();
    let tree = setting.workspace.snapshot().await?;
    let resuming = run.resume(Resume { granted, budget_usd: budget, note, pilot, tree, has_branch }, from);
    let reopened = resuming
        .iter()
        .filter_map(|(_, event)| if let Event::PhaseReopened(it) = event { Some(&it.reset) } else { None });
    let again = Vec::from_iter(reopened.chain(reload.iter().map(|reload| &reload.invalidated)).flatten());
    if let Some(phase) = run.would_republish(again.iter().copied(), from) {
        return Err(Refusal::Usage(format!(
            "phase `{phase}` would publish a second time\n  if it should, add: --from {phase}"
        )));
    }
    let goes_back = resuming.iter().any(|(_, event)| matches!(event, Event::PhaseReopened(_)));
    let script = start.rehearsal.then(|| store::script(&setting.run_dir())).transpose()?;
    let model = rehearse(&mut setting, script.as_ref()).await?;
    let needs_agent = run.has_turns_left() || (goes_back && run.workflow().prompts().next().is_some());
    let mut preflight = Preflight::of(&mut setting, false, needs_agent).await?;
    let mut warnings = preflight.clear().await?;
    warnings.extend(
        is_unchanged
            .then(|| "the workflow has not changed, so only its named agents were read again".to_owned()),
    );

    let mut events = Vec::new();
    if let Some(reload) = reload {
        store::freeze(&setting, reload.number, script.as_ref())?;
        events.push((Scope::default(), Event::Reloaded(reload)));
    } else if recasts {
        setting.cast.freeze(&setting.run_dir(), &setting.secrets)?;
    }
    events.extend(resuming);
    events.extend(confirmation);
    let ledger = Ledger::open(&setting, run)?;
    let held =
        Held { _conversation: conversation, _lock_file: lock_file, _lock: lock, _model: model, script };
    Ok(Runner::new(setting, ledger, preflight, warned(events, warnings), held))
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
async fn find_worktree(checkout: &Workspace, setting: &Setting, run: &Run) -> Result<(), Refusal> {
    let (id, own) = (&setting.order.run_id, &setting.workspace);
    if !own.is_made() {
        let tree = checkout.kept_as(id, &own.saved_as()).await?.unwrap_or_else(|| run.tree().clone());
        let head = match &run.start().head {
            Some(head) => checkout.commit_named(&head.0).await,
            None => None,
        };
        worktrees::make_own(setting, checkout, head, Some(&tree)).await?;
        own.unshelve_evidence(id).await?;
    }
    Ok(own.forget_saved(id).await?)
}
