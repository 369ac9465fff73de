//! From a request to a run that is ready to go, or to a refusal that has cost nothing.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use chrono::Utc;

use super::drive::{Held, Runner};
use super::ledger::Ledger;
use super::preflight::Preflight;
use super::setting::{self, Order, Setting};
use super::{Refusal, store};
use crate::agent::{self, Opening};
use crate::disk::At;
use crate::document::Document;
use crate::engine::{Event, FORMAT, Outline, Resume, Run, Scope, Start};
use crate::facts::{NodePath, RunId, Usd};
use crate::process::{Launch, Spawner};
use crate::rehearsal::{Model, Script};
use crate::workflow::{Inputs, Phase, Workflow};
use crate::workspace::{Lock, Workspace};
use crate::{journal, text};

pub struct NewRun {
    /// Without one, a sortable id is made. With that of an existing run, that run is continued.
    pub id: Option<RunId>,
    pub workflow: Workflow,
    pub goal: String,
    pub inputs: Inputs,
    pub labels: BTreeMap<String, String>,
    pub model: Option<String>,
    pub budget: Option<Usd>,
    /// Publish even if the starting tree has changes that are not committed.
    pub allow_dirty: bool,
    /// A rehearsal script.
    pub script: Option<Document>,
}

#[derive(Default)]
pub struct Resumption {
    pub budget: Option<Usd>,
    pub note: Option<String>,
    /// A `publish` command that was cut off did its work.
    pub published: bool,
    /// A phase to go back to.
    pub from: Option<String>,
}

impl NewRun {
    fn run_id(&self) -> RunId {
        let sortable = || {
            RunId(format!("{}-{:.4}", Utc::now().format("%Y%m%d-%H%M%S"), uuid::Uuid::new_v4().to_string()))
        };
        self.id.clone().unwrap_or_else(sortable)
    }

    /// Finds the faults of usage that a new run would have.
    pub fn check(&self, project: &Path) -> Result<Inputs, Refusal> {
        if self.workflow.needs_goal() && self.goal.is_empty() {
            let cure = "give one: autopilot run \"what you want done\", or --goal-file FILE";
            return Err(Refusal::Usage(format!("workflow `{}` needs a goal\n  {cure}", self.workflow.name)));
        }
        self.script.as_ref().map(|script| parse_script(script, &self.workflow)).transpose()?;
        self.workflow.resolve_inputs(&self.inputs, project).map_err(Refusal::Usage)
    }

    fn into_setting(self, run_id: RunId, workspace: Workspace, spawner: Spawner) -> Result<Setting, Refusal> {
        let inputs = self.check(workspace.project())?;
        let order = Order { run_id, goal: self.goal, inputs, labels: self.labels, model: self.model };
        Ok(Setting::new(order, Arc::new(self.workflow), workspace, spawner))
    }

    /// How this request differs from the run that already has its id.
    fn difference(&self, start: &Start) -> Option<&'static str> {
        // The stored goal has had its secrets taken out.
        let goal = setting::secrets(&self.workflow, Vec::new()).redact(&self.goal).into_owned();
        let differences = [
            (!goal.is_empty() && goal != start.goal, "another goal"),
            (self.workflow.source.digest() != start.workflow_digest, "another workflow"),
            (self.inputs.iter().any(|(name, value)| start.inputs.get(name) != Some(value)), "other inputs"),
            (self.model.is_some() && self.model != start.model, "another model"),
            (self.script.is_some() && !start.rehearsal, "a real model"),
            (self.script.is_none() && start.rehearsal, "a rehearsal script"),
        ];
        differences.into_iter().find(|(differs, _)| *differs).map(|(_, what)| what)
    }
}

pub async fn start(workspace: Workspace, request: NewRun) -> Result<Runner, Refusal> {
    let id = request.run_id();
    let lock = workspace.lock(&id).await?;
    if let Some(start) = journal::start(&workspace.run_dir(&id))? {
        if let Some(what) = request.difference(&start) {
            let cure = format!("go on with it as it was: autopilot resume {id}; or choose another --run-id");
            return Err(Refusal::Usage(format!("run `{id}` exists, and was started with {what}\n  {cure}")));
        }
        let again = Resumption {
            budget: request.budget.filter(|&budget| Some(budget) != start.budget_usd),
            ..Resumption::default()
        };
        return reopen(workspace, lock, start, again, false).await;
    }

    let (script, budget) = (request.script.clone(), request.budget.or(request.workflow.limits.budget));
    let allow_dirty = request.allow_dirty;
    let mut setting = request.into_setting(id, workspace, lock.spawner())?;
    let model = rehearse(&mut setting, script.as_ref()).await?;
    let needs_agent = setting.workflow.prompts().next().is_some();
    let mut preflight = Preflight::of(&mut setting, true, needs_agent).await?;
    preflight.publishing(&setting, allow_dirty).await?;
    let mut warnings = preflight.clear().await?;

    let Setting { order, workflow, workspace, .. } = &setting;
    let tree = workspace.snapshot().await?;
    workspace.keep(&order.run_id, "_start", &tree).await?;
    store::freeze(&setting, script.as_ref())?;
    store::keep_ignore_rules(&setting.run_dir(), &workspace.ignore_rules().await?)?;
    warnings.extend(set_old_evidence_aside(&setting)?);
    let start = Start {
        format: FORMAT,
        version: env!("CARGO_PKG_VERSION").to_owned(),
        run_id: order.run_id.clone(),
        workflow: workflow.name.clone(),
        workflow_digest: workflow.source.digest(),
        phases: outline(workflow),
        goal: order.goal.clone(),
        inputs: order.inputs.clone(),
        labels: order.labels.clone(),
        model: order.model.clone(),
        budget_usd: budget,
        rehearsal: script.is_some(),
        head: workspace.commit_named("HEAD").await,
        transcript: workflow.transcript,
        project: workspace.relative_project().to_owned(),
        tree,
    };
    let ledger = Ledger::create(&setting, start)?;
    Ok(Runner::new(
        setting,
        ledger,
        preflight,
        warned(Vec::new(), warnings),
        Held { _lock: lock, _model: model, script },
    ))
}

pub async fn resume(workspace: Workspace, id: RunId, resumption: Resumption) -> Result<Runner, Refusal> {
    let lock = workspace.lock(&id).await?;
    let start = journal::start(&workspace.run_dir(&id))?.ok_or_else(|| store::never_started(&id))?;
    reopen(workspace, lock, start, resumption, true).await
}

async fn reopen(
    workspace: Workspace,
    lock: Lock,
    start: Start,
    resumption: Resumption,
    granted: bool,
) -> Result<Runner, Refusal> {
    let Start { run_id, goal, inputs, labels, model, .. } = start.clone();
    let workspace = store::own_workspace(workspace, &start)?;
    let run_dir = workspace.run_dir(&run_id);
    let workflow = Arc::new(store::thaw(&workspace, &start)?);
    let unknown = |name: &str| {
        let hint = text::suggest(name, workflow.phases.iter().map(|phase| phase.name.as_str()));
        Refusal::Usage(format!("run `{run_id}` has no phase `{name}`: {hint}"))
    };
    let from = resumption
        .from
        .as_deref()
        .map(|name| workflow.phase_named(name).ok_or_else(|| unknown(name)))
        .transpose()?;
    let script = start.rehearsal.then(|| store::script(&run_dir)).transpose()?;
    let mut run = Run::new(Arc::clone(&workflow), start);
    journal::read(&run_dir, |record| run.apply(&record))?;

    let nothing_to_confirm =
        || Refusal::Usage(format!("run `{run_id}` has no `publish` command that was cut off"));
    let confirmation =
        resumption.published.then(|| run.confirm_publishing().ok_or_else(nothing_to_confirm)).transpose()?;
    let has_turns_left = workflow
        .phases
        .iter()
        .enumerate()
        .any(|(id, phase)| phase.prompt().is_some() && (from.is_some() || !run.has_passed(id)));
    let mut setting =
        Setting::new(Order { run_id, goal, inputs, labels, model }, workflow, workspace, lock.spawner());
    let model = rehearse(&mut setting, script.as_ref()).await?;
    let mut preflight = Preflight::of(&mut setting, false, has_turns_left).await?;
    let warnings = preflight.clear().await?;

    let ledger = Ledger::open(&setting, run)?;
    let tree = setting.workspace.snapshot().await?;
    let mut events = ledger
        .run
        .resume(Resume { granted, budget_usd: resumption.budget, note: resumption.note, tree }, from);
    events.extend(confirmation);
    Ok(Runner::new(
        setting,
        ledger,
        preflight,
        warned(events, warnings),
        Held { _lock: lock, _model: model, script },
    ))
}

fn outline(workflow: &Workflow) -> Vec<Outline> {
    let path = |phase: &usize| NodePath(workflow.phases[*phase].name.clone());
    let of = |(id, phase): (usize, &Phase)| Outline {
        name: path(&id),
        needs: phase.needs.iter().map(path).collect(),
        on_fail: phase.on_fail.as_ref().map(path),
    };
    workflow.phases.iter().enumerate().map(of).collect()
}

fn warned(mut events: Vec<(Scope, Event)>, warnings: Vec<String>) -> Vec<(Scope, Event)> {
    events.extend(warnings.into_iter().map(|text| (Scope::default(), Event::Warned { text })));
    events
}

fn parse_script(script: &Document, workflow: &Workflow) -> Result<Script, Refusal> {
    let phases: Vec<&str> = workflow.prompts().map(|(phase, _)| phase.name.as_str()).collect();
    Ok(Script::parse(script, Some(&phases))?)
}

async fn rehearse(setting: &mut Setting, script: Option<&Document>) -> Result<Option<Model>, Refusal> {
    let Some(script) = script else { return Ok(None) };
    let model = Model::serve(parse_script(script, &setting.workflow)?, None).await?;
    setting.scripted_model = Some(model.address.clone());
    Ok(Some(model))
}

/// Evidence under this id that no journal here made, as a checkout may bring along. Its files must satisfy no check.
fn set_old_evidence_aside(setting: &Setting) -> Result<Option<String>, Refusal> {
    let old = setting.workspace.evidence_dir(&setting.order.run_id);
    if old.symlink_metadata().is_err() {
        return Ok(None);
    }
    let name = format!("{}.before-{}", setting.order.run_id, Utc::now().format("%Y%m%d-%H%M%S"));
    fs::rename(&old, old.with_file_name(&name)).at("move", &old)?;
    Ok(Some(format!("there was evidence of another run with this id; it is now {name}")))
}

/// What a run would do, with no secret in it.
pub struct Plan {
    pub inputs: Inputs,
    /// Each phase, with how it starts the agent if it does.
    pub phases: Vec<(String, Option<Launch>)>,
}

/// Starts nothing, and writes nothing.
pub fn dry_run(workspace: Workspace, request: NewRun) -> Result<Plan, Refusal> {
    let (id, is_rehearsal) = (request.run_id(), request.script.is_some());
    let mut setting = request.into_setting(id, workspace, Spawner::default())?;
    setting.program = agent::program().into();
    setting.scripted_model = is_rehearsal.then(|| "http://127.0.0.1:PORT".to_owned());
    let opening = Opening::fresh();
    let redact = |text: &std::ffi::OsStr| setting.secrets.redact(&text.to_string_lossy()).into_owned();
    let launch = |prompt| {
        let mut launch = agent::shown(&setting.agent_options(prompt, 1), &opening, |name| {
            std::env::var_os(name).is_some()
        });
        launch
            .args
            .iter_mut()
            .chain(launch.env.values_mut().flatten())
            .for_each(|value| *value = redact(value).into());
        launch
    };
    Ok(Plan {
        inputs: setting
            .order
            .inputs
            .iter()
            .map(|(name, value)| (name.clone(), redact(value.as_ref())))
            .collect(),
        phases: setting
            .workflow
            .phases
            .iter()
            .map(|phase| (phase.name.clone(), phase.prompt().map(launch)))
            .collect(),
    })
}
