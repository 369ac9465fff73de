//! From a request to a new run that is ready to go, or to a refusal that has cost nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use chrono::Utc;

use super::cast::{Cast, Sources};
use super::drive::{Held, Opening, Runner};
use super::host::{self, LockFile};
use super::ledger::Ledger;
use super::preflight::Preflight;
use super::reopen::{self, Resumption};
use super::setting::{Order, Setting};
use super::{Refusal, private_files, store, worktrees};
use crate::disk::At;
use crate::document::Document;
use crate::engine::{Base, Event, FORMAT, Outline, Pilot, Scope, Start};
use crate::evidence::{InProject, Report};
use crate::facts::{Commit, RunId, SessionId, Tree, Usd};
use crate::process::Spawner;
use crate::rehearsal::{Model, Script};
use crate::tools::Extensions;
use crate::workflow::{Inputs, Instance, List, Workflow};
use crate::workspace::{self, Lock, Origin, UserWork, Workspace};
use crate::{journal, secrets, text};

pub struct NewRun {
    /// Without one, a sortable id is made. With that of an existing run, that run is continued.
    pub id: Option<RunId>,
    pub workflow: Arc<Workflow>,
    pub goal: String,
    pub inputs: Inputs,
    pub labels: BTreeMap<String, String>,
    pub model: Option<String>,
    pub budget: Option<Usd>,
    /// Changes that are not committed are published too, or go along into the run's worktree.
    pub allow_dirty: bool,
    /// Work in a worktree, even if the workflow does not ask for it.
    pub worktree: bool,
    pub pilot: Pilot,
    /// Go on with the session that `host.session_file` names.
    pub continues: bool,
    /// Go on with this conversation.
    pub session: Option<SessionId>,
    /// What its worktree starts from, in place of the checkout.
    pub base: Option<Base>,
    /// An earlier run that did not pass. If its tree is still there, this one answers for its changes too.
    pub unfinished: Option<Box<Report>>,
    /// What to tell the user at the start.
    pub warnings: Vec<String>,
    pub agents: Sources,
    pub extensions: Extensions,
    /// A rehearsal script.
    pub script: Option<Document>,
}

impl NewRun {
    pub fn of(workflow: Workflow) -> Self {
        Self {
            id: None,
            workflow: Arc::new(workflow),
            goal: String::new(),
            inputs: Inputs::new(),
            labels: BTreeMap::new(),
            model: None,
            budget: None,
            allow_dirty: false,
            worktree: false,
            pilot: Pilot::default(),
            continues: false,
            session: None,
            base: None,
            unfinished: None,
            warnings: Vec::new(),
            agents: Sources::default(),
            extensions: Extensions::default(),
            script: None,
        }
    }

    pub(super) fn run_id(&self) -> RunId {
        self.id.clone().unwrap_or_else(sortable_id)
    }

    fn has_worktree(&self) -> bool {
        self.worktree || self.workflow.worktree
    }

    /// Finds the faults of usage that a new run would have.
    pub fn check(&self, project: &Path) -> Result<Inputs, Refusal> {
        if self.workflow.needs_goal() && self.goal.is_empty() {
            let cure = "give one: autopilot run \"what you want done\", or --goal-file FILE";
            return Err(Refusal::Usage(format!("workflow `{}` needs a goal\n  {cure}", self.workflow.name)));
        }
        super::inbox::check_labels(&self.labels)?;
        check_pilot(&self.workflow, &self.pilot)?;
        self.script.as_ref().map(|script| parse_script(script, &self.workflow)).transpose()?;
        self.workflow.resolve_inputs(&self.inputs, project).map_err(Refusal::Usage)
    }

    pub(super) fn setting(
        &self,
        run_id: RunId,
        workspace: Workspace,
        spawner: Spawner,
    ) -> Result<Setting, Refusal> {
        let inputs = self.check(&workspace.checkout_project())?;
        let order = Order {
            run_id,
            goal: self.goal.clone(),
            inputs,
            labels: self.labels.clone(),
            model: self.model.clone(),
        };
        let mut setting = Setting::new(order, Arc::clone(&self.workflow), workspace, spawner);
        (setting.extensions, setting.given_budget) = (self.extensions.clone(), self.budget);
        setting.cast = Arc::new(Cast::choose(&setting, self.agents.clone())?);
        Ok(setting)
    }

    /// Stores what the run goes by, and gives its first event.
    pub(super) async fn freeze(
        &self,
        setting: &Setting,
        head: Option<Commit>,
        tree: Tree,
    ) -> Result<Start, Refusal> {
        let Setting { order, workflow, workspace, .. } = setting;
        workspace.keep(&order.run_id, "_start", &tree).await?;
        if self.has_worktree() || workflow.phases.iter().any(|phase| phase.publish) {
            workspace.keep_start_commit(&order.run_id, head.as_ref()).await;
        }
        store::freeze(setting, 0, self.script.as_ref())?;
        store::keep_ignore_rules(&setting.run_dir(), &workspace.ignore_rules().await?)?;
        Ok(Start {
            format: FORMAT,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            run_id: order.run_id.clone(),
            workflow: workflow.name.clone(),
            workflow_digest: workflow.source.digest(),
            phases: Outline::of(workflow),
            goal: order.goal.clone(),
            inputs: order.inputs.clone(),
            labels: order.labels.clone(),
            model: order.model.clone(),
            budget_usd: self.budget.or(workflow.limits.budget),
            rehearsal: self.script.is_some(),
            head,
            evidence_commit: workflow.evidence_commit,
            transcript: workflow.transcript,
            project: workspace.relative_project().to_owned(),
            tree,
            worktree: self.has_worktree(),
            pilot: self.pilot.clone(),
            session: None,
        })
    }

    /// How this request goes on with the run that already has its id, unless it asks for something else.
    pub(super) fn continuing(&self, run: &crate::engine::Run) -> Result<Resumption, Refusal> {
        // The stored goal has had its secrets taken out.
        let start = run.start();
        let differences = [
            (!self.goal.is_empty() && !text::is_masked_form(&start.goal, &self.goal), "another goal"),
            (self.workflow.source.digest() != *run.workflow_digest(), "another workflow"),
            (self.inputs.iter().any(|(name, value)| run.inputs().get(name) != Some(value)), "other inputs"),
            (self.model.is_some() && self.model != start.model, "another model"),
            (self.has_worktree() && !start.worktree, "no worktree"),
            (self.pilot != Pilot::default() && self.pilot != start.pilot, "other items"),
            (self.script.is_some() && !start.rehearsal, "a real model"),
            (self.script.is_none() && start.rehearsal, "a rehearsal script"),
        ];
        if let Some((_, what)) = differences.into_iter().find(|(differs, _)| *differs) {
            return Err(store::taken(&start.run_id, &format!("with {what}")));
        }
        let budget = self.budget.filter(|&budget| Some(budget) != start.budget_usd);
        Ok(Resumption {
            budget,
            is_retry: true,
            allow_dirty: self.allow_dirty,
            extensions: self.extensions.clone(),
            ..Resumption::default()
        })
    }
}

pub fn sortable_id() -> RunId {
    RunId(format!("{}-{:.4}", Utc::now().format("%Y%m%d-%H%M%S"), uuid::Uuid::new_v4().to_string()))
}

pub(super) fn check_pilot(workflow: &Arc<Workflow>, pilot: &Pilot) -> Result<(), Refusal> {
    let first = workflow.all_instances(None).into_iter().find(Instance::fans_out);
    let misfit = match first.as_ref().and_then(|first| first.phase().for_each.as_ref()).map(|it| &it.list) {
        None if *pilot == Pilot::default() => None,
        None => Some(format!(
            "--only and --limit choose items, and workflow `{}` has no `for_each`",
            workflow.name
        )),
        Some(List::Given(items)) => pilot.misfit(items),
        Some(List::Glob(_) | List::Output { .. } | List::Run(_)) => None,
    };
    misfit.map_or(Ok(()), |misfit| Err(Refusal::Usage(misfit)))
}

pub async fn start(checkout: Workspace, request: NewRun) -> Result<Runner, Refusal> {
    let id = request.run_id();
    let has_worktree =
        journal::start(&checkout.run_dir(&id))?.map_or(request.has_worktree(), |start| start.worktree);
    let workspace = if has_worktree { checkout.worktree(&id, None) } else { checkout.clone() };
    let lock = workspace.lock(&id).await?;
    if let Some(start) = journal::start(&checkout.run_dir(&id))? {
        let run = store::replay(&checkout, start)?;
        let resumption = request.continuing(&run)?;
        return reopen::reopen(checkout, lock, run, resumption).await;
    }
    if let Some(cause) = workspace.reason_to_leave().filter(|_| has_worktree) {
        return Err(Refusal::obstacle(cause, "choose another --run-id"));
    }
    // The preflight's agent goes on to take the first turn.
    let spawner = lock.spawner().noting_activity_in(UserWork::activity_file(&checkout.run_dir(&id)));
    let setting = request.setting(id, workspace.clone(), spawner)?;
    let runner = begin(&checkout, setting, &request, &lock).await;
    if runner.is_err() && has_worktree {
        let _ = workspace.discard().await;
    }
    runner
}

async fn begin(
    checkout: &Workspace,
    mut setting: Setting,
    request: &NewRun,
    lock: &Lock,
) -> Result<Runner, Refusal> {
    setting.gather_secrets(checkout).await?;
    let lock_file = LockFile::take(&setting)?;
    let session =
        request.continues.then(|| host::named_session(&setting)).transpose()?.or(request.session.clone());
    let conversation = hold_conversation(checkout, session.as_ref())?;
    let mut warnings = request.warnings.clone();
    let base = request.base.as_ref().filter(|_| request.has_worktree());
    let head = match base {
        Some(base) => base.head.clone(),
        None => checkout.commit_named("HEAD").await,
    };
    if let Some(base) = base {
        worktrees::make_own(&setting, checkout, head.clone(), Some(&base.tree)).await?;
    } else if request.has_worktree() {
        warnings.extend(make_worktree(checkout, &setting, head.clone(), request.allow_dirty).await?);
    }
    host::keep_out_of_the_tree(&setting)?;
    let script = request.script.clone();
    let model = rehearse(&mut setting, script.as_ref()).await?;
    let needs_agent = setting.workflow.prompts().next().is_some();
    let mut preflight = Preflight::of(&mut setting, true, needs_agent).await?;
    preflight.publishing(&setting, request.has_worktree(), request.allow_dirty).await?;
    warnings.extend(preflight.clear().await?);

    warnings.extend(setting.workspace.leave_out_large_files(None).await?);
    if setting.workflow.phases.iter().any(|phase| phase.publish) {
        warnings.extend(setting.workspace.leave_out_credentials(secrets::holds_credentials).await?);
    }
    setting.look_for_secrets_in(&setting.workspace).await?;
    let found = setting.workspace.snapshot().await?;
    let commits = request.has_worktree() || setting.workflow.phases.iter().any(|phase| phase.publish);
    if let Some(head) = head.as_ref().filter(|_| commits && request.allow_dirty) {
        private_files::refuse_uncommitted_secrets(&setting, head, &found).await?;
    }
    let unfinished = request.unfinished.as_deref().filter(|earlier| earlier.tree == found);
    let tree = unfinished.map_or(&found, |earlier| &earlier.start_tree).clone();
    let origin = Origin {
        // What an earlier run left in its worktree is not the user's.
        runs_own: match base {
            Some(_) => setting.workspace.uncommitted().await?.into_iter().map(Into::into).collect(),
            None => BTreeSet::new(),
        },
        ignored_since: request.has_worktree().then(SystemTime::now),
        autopilots_own: setting.host_files(),
    };
    let start = Start { session, ..request.freeze(&setting, head, tree).await? };
    warnings.extend(set_old_evidence_aside(&setting)?);
    let baseline = unfinished.map(|earlier| inherited_baseline(&setting, earlier)).transpose()?.flatten();
    let opening = Vec::from_iter(baseline.map(|event| (Scope::default(), event)));
    let ledger = Ledger::create(&setting, start)?;
    let held = Held {
        _conversation: conversation,
        _lock_file: lock_file,
        _lock: lock.clone(),
        _model: model,
        script,
    };
    let user_work = setting.load_user_work(None);
    let opening = Opening { events: warned(opening, warnings), tree: found, user_work, origin };
    Ok(Runner::new(setting, ledger, preflight, opening, held))
}

/// The agent has no lock of its own on a conversation.
pub(super) fn hold_conversation(
    checkout: &Workspace,
    id: Option<&SessionId>,
) -> Result<Option<File>, Refusal> {
    let Some(id) = id else { return Ok(None) };
    let lock = workspace::try_hold(&checkout.lock_file(&format!("session.{id}")))?;
    lock.map(Some).ok_or_else(|| Refusal::obstacle(format!("another run is in session {id}"), "wait for it"))
}

/// A new baseline would no longer have the tests that the earlier run lost.
fn inherited_baseline(setting: &Setting, earlier: &Report) -> Result<Option<Event>, Refusal> {
    let checks =
        setting.workflow.all_phases().flat_map(|phase| &phase.checks).filter_map(|check| check.as_run());
    if earlier.baseline.is_empty()
        || !checks.map(|check| &check.command).eq(earlier.baseline.iter().map(|it| &it.command))
    {
        return Ok(None);
    }
    let theirs = journal::Blobs::new(&setting.workspace.run_dir(&earlier.run_id));
    for digest in earlier.baseline.iter().filter_map(|result| result.tests.as_ref()) {
        setting.blobs().put_durably(&theirs.get(digest)?, &setting.secrets)?;
    }
    Ok(Some(Event::BaselineEnded { results: earlier.baseline.clone(), tree: earlier.start_tree.clone() }))
}

/// From HEAD, since the branch is made for others to see. Says what is left behind, if anything is.
async fn make_worktree(
    checkout: &Workspace,
    setting: &Setting,
    head: Option<Commit>,
    allow_dirty: bool,
) -> Result<Vec<String>, Refusal> {
    if allow_dirty || head.is_none() {
        let mut left_out = Vec::from_iter(checkout.leave_out_large_files(None).await?);
        left_out.extend(checkout.leave_out_credentials(secrets::holds_credentials).await?);
        worktrees::make_own(setting, checkout, head, Some(&checkout.snapshot().await?)).await?;
        return Ok(left_out);
    }
    worktrees::make_own(setting, checkout, head, None).await?;
    let paths = checkout.uncommitted().await?;
    let cure = "--allow-dirty takes them along";
    let named = text::some_of(&paths, 10);
    let warning = format!("these are not committed, so the run's worktree lacks them: {named}; {cure}");
    Ok(if paths.is_empty() { Vec::new() } else { vec![warning] })
}

pub(super) fn warned(mut events: Vec<(Scope, Event)>, warnings: Vec<String>) -> Vec<(Scope, Event)> {
    events.extend(warnings.into_iter().map(|text| (Scope::default(), Event::Warned { text })));
    events
}

fn parse_script(script: &Document, workflow: &Arc<Workflow>) -> Result<Script, Refusal> {
    let instances =
        workflow.all_instances(Some("item")).into_iter().filter(|instance| instance.prompt().is_some());
    let phases: Vec<String> = instances.map(|instance| instance.path.without_items()).collect();
    Ok(Script::parse(script, Some(&phases))?)
}

pub(super) async fn rehearse(
    setting: &mut Setting,
    script: Option<&Document>,
) -> Result<Option<Model>, Refusal> {
    let Some(script) = script else { return Ok(None) };
    // After a reload, the script may have turns for phases that are gone.
    let model = Model::serve(Script::parse(script, None)?, None).await?;
    setting.scripted_model = Some(model.address.clone());
    Ok(Some(model))
}

/// Evidence under this id that no journal here made, as a checkout may bring along. Its files must satisfy no check.
pub(super) fn set_old_evidence_aside(setting: &Setting) -> Result<Option<String>, Refusal> {
    let (dir, record) = (setting.evidence_dir(), setting.record_dir());
    let name = format!("{}.before-{}", setting.order.run_id, Utc::now().format("%Y%m%d-%H%M%S"));
    let found = Vec::from_iter([&dir, &record].into_iter().filter(|old| old.symlink_metadata().is_ok()));
    for old in &found {
        fs::rename(old, old.with_file_name(&name)).at("move", old)?;
    }
    if found.len() == 2 {
        InProject::new(dir.with_file_name(&name), record.with_file_name(&name)).link()?;
    }
    Ok((!found.is_empty())
        .then(|| format!("there was evidence of another run with this id; it is now {name}")))
}
