//! What a run would find, without starting one.

use std::sync::Arc;

use super::cast::{Cast, Sources};
use super::open::NewRun;
use super::preflight::{Diagnosis, Preflight};
use super::setting::{Order, Setting};
use super::{Refusal, host};
use crate::agent::{self, Opening};
use crate::catalog;
use crate::facts::{Obstacle, RunId};
use crate::process::{Launch, Spawner};
use crate::workflow::{Inputs, Workflow};
use crate::workspace::{LockError, Workspace};

/// With a made-up goal, and made-up inputs in place of any that are missing.
fn trial(workspace: Workspace, workflow: Workflow, inputs: Option<Inputs>) -> Setting {
    let inputs =
        inputs.unwrap_or_else(|| workflow.inputs.keys().map(|name| (name.clone(), "true".into())).collect());
    let order = Order {
        run_id: RunId("doctor".into()),
        goal: "goal".into(),
        inputs,
        labels: Inputs::new(),
        model: None,
    };
    Setting::new(order, Arc::new(workflow), workspace, Spawner::default())
}

/// Finds every named agent, starting nothing, and gives the warnings.
pub fn lint(workspace: Workspace, workflow: Workflow, sources: Sources) -> Result<Vec<String>, Refusal> {
    let mut setting = trial(workspace, workflow, None);
    setting.cast = Arc::new(Cast::choose(&setting, sources)?);
    Ok(super::equipment::warnings(&setting, &setting.seats(Some("item")).unwrap_or_default()))
}

/// What a new run of `workflow` would find, all at once and without starting one.
pub async fn doctor(
    workspace: Workspace,
    workflow: Workflow,
    given: &Inputs,
    sources: Sources,
) -> Result<Vec<Diagnosis>, Refusal> {
    let from_message = |message: String| Diagnosis::Obstacle(Obstacle::from_message(&message));
    let mut findings = vec![match workspace.holder().filter(|_| !workflow.worktree) {
        Some(holder) => from_message(LockError::Held(holder).to_string()),
        None => Diagnosis::Fine("no run is working in this tree".to_owned()),
    }];
    let resolved = workflow.resolve_inputs(given, workspace.project());
    if !workflow.can_verify() {
        findings.push(Diagnosis::Warning(
            "the workflow has no `final` `run` check, so no run of it is verified".to_owned(),
        ));
    }
    let needs_agent = workflow.prompts().next().is_some();
    let mut setting = trial(workspace, workflow, resolved.clone().ok());
    match Cast::choose(&setting, sources) {
        Ok(cast) => setting.cast = Arc::new(cast),
        Err(Refusal::Obstacles(obstacles)) => findings.extend(obstacles.into_iter().map(Diagnosis::Obstacle)),
        Err(other) => return Err(other),
    }
    let mut preflight = Preflight::of(&mut setting, true, needs_agent).await?;
    preflight.publishing(&setting, setting.workflow.worktree, false).await?;
    findings.extend(host::lock_obstacle(&setting).map(Diagnosis::Obstacle));
    if let Some(session) = preflight.warm {
        session.close().await;
    }
    match resolved {
        Ok(inputs) => findings.extend(
            inputs
                .iter()
                .filter(|(_, value)| !value.is_empty())
                .map(|(name, value)| Diagnosis::Fine(format!("{name} = {}", setting.secrets.redact(value)))),
        ),
        Err(message) => findings.push(from_message(message)),
    }
    findings.extend(preflight.findings);
    Ok(findings)
}

/// Goes through the preflight, and starts no run. Gives the named agent of the first phase, without secrets.
pub async fn vet(workspace: Workspace, request: &NewRun) -> Result<Option<catalog::Agent>, Refusal> {
    let mut setting = request.setting(request.run_id(), workspace, Spawner::default())?;
    Preflight::of(&mut setting, false, true).await?.clear().await?;
    let agent = setting.workflow.instances().first().and_then(|first| setting.cast.agent(first)).cloned();
    let clean = |text: &str| setting.secrets.redact(text).into_owned();
    Ok(agent.map(|it| catalog::Agent {
        prompt: clean(&it.prompt),
        description: clean(&it.description),
        ..it
    }))
}

/// What a run would do, with no secret in it.
pub struct Plan {
    pub inputs: Inputs,
    /// Each phase, with how it starts the agent if it does.
    pub phases: Vec<(String, Option<Launch>)>,
}

/// Starts nothing, and writes nothing.
pub fn dry_run(workspace: Workspace, request: &NewRun) -> Result<Plan, Refusal> {
    let mut setting = request.setting(request.run_id(), workspace, Spawner::default())?;
    setting.scripted_model = request.script.as_ref().map(|_| "http://127.0.0.1:PORT".to_owned());
    let opening = Opening::fresh();
    let redact = |text: &std::ffi::OsStr| setting.secrets.redact(&text.to_string_lossy()).into_owned();
    let mut phases = Vec::new();
    for seat in setting.seats(Some("ITEM"))?.iter().filter(|seat| !seat.instance.fans_out()) {
        let options = seat.instance.prompt().map(|prompt| setting.agent_options(seat, prompt, 1));
        let mut launch =
            options.map(|options| agent::shown(&options, &opening, |name| std::env::var_os(name).is_some()));
        if let Some(launch) = &mut launch {
            launch
                .args
                .iter_mut()
                .chain(launch.env.values_mut().flatten())
                .for_each(|it| *it = redact(it).into());
        }
        phases.push((seat.instance.path.to_string(), launch));
    }
    let inputs = setting.order.inputs.iter().map(|(name, value)| (name.clone(), redact(value.as_ref())));
    Ok(Plan { inputs: inputs.collect(), phases })
}
