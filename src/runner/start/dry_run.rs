//! What a run would find, without starting one.

use std::sync::Arc;

use super::request::NewRun;
use crate::agent::{self, Opening};
use crate::catalog;
use crate::environment::{Environment, RunParameters};
use crate::error::RequestError;
use crate::facts::{Obstacle, RunId};
use crate::process::{Launch, Spawner};
use crate::runner::context::agents::{AgentSources, ResolvedAgents};
use crate::runner::context::{RunContext, host};
use crate::runner::preflight::{Diagnosis, Preflight, tool_checks};
use crate::workflow::{Inputs, Workflow};
use crate::workspace::{LockError, Workspace};

/// With a made-up goal, and made-up inputs in place of any that are missing.
fn trial(workspace: Workspace, workflow: Workflow, inputs: Option<Inputs>) -> RunContext {
    let inputs =
        inputs.unwrap_or_else(|| workflow.inputs.keys().map(|name| (name.clone(), "true".into())).collect());
    let parameters = RunParameters {
        run_id: RunId("doctor".into()),
        goal: "goal".into(),
        inputs,
        labels: Inputs::new(),
        model: None,
    };
    RunContext::new(Environment::new(parameters, Arc::new(workflow), workspace, Spawner::default()))
}

/// Finds every named agent, starting nothing, and gives the warnings.
pub fn lint(
    workspace: Workspace,
    workflow: Workflow,
    sources: AgentSources,
) -> Result<Vec<String>, RequestError> {
    let mut context = trial(workspace, workflow, None);
    context.agents = Arc::new(ResolvedAgents::choose(&context, sources, context.extensions.has_guards())?);
    Ok(tool_checks::warnings(&context, &context.phase_contexts(Some("item")).unwrap_or_default()))
}

/// What a new run of `workflow` would find, all at once and without starting one.
pub async fn doctor(
    workspace: Workspace,
    workflow: Workflow,
    given: &Inputs,
    sources: AgentSources,
) -> Result<Vec<Diagnosis>, RequestError> {
    let from_message = |message: String| Diagnosis::Obstacle(Obstacle::from_message(&message));
    let mut findings = vec![match workspace.holder().filter(|_| !workflow.worktree) {
        Some(holder) => from_message(LockError::Held(holder).to_string()),
        None => Diagnosis::Fine("no run is working in this tree".to_owned()),
    }];
    let resolved = workflow.resolve_inputs(given, workspace.project());
    if !workflow.can_verify() {
        findings.push(Diagnosis::Warning(
            "the workflow has no `run` check with `final = true`, so its runs are never verified".to_owned(),
        ));
    }
    let needs_agent = workflow.prompts().next().is_some();
    let mut context = trial(workspace, workflow, resolved.clone().ok());
    match ResolvedAgents::choose(&context, sources, context.extensions.has_guards()) {
        Ok(agents) => context.agents = Arc::new(agents),
        Err(RequestError::Obstacles(obstacles)) => {
            findings.extend(obstacles.into_iter().map(Diagnosis::Obstacle))
        }
        Err(other) => return Err(other),
    }
    let mut preflight = Preflight::of(&mut context, true, needs_agent).await?;
    preflight.publishing(&context, context.workflow.worktree, false).await?;
    preflight.pull_request(&context, None, false).await?;
    findings.extend(host::lock_obstacle(&context).map(Diagnosis::Obstacle));
    if let Some(session) = preflight.warm {
        session.close().await;
    }
    match resolved {
        Ok(inputs) => findings.extend(
            inputs
                .iter()
                .filter(|(_, value)| !value.is_empty())
                .map(|(name, value)| Diagnosis::Fine(format!("{name} = {}", context.secrets.redact(value)))),
        ),
        Err(obstacles) => findings.extend(obstacles.into_iter().map(Diagnosis::Obstacle)),
    }
    findings.extend(preflight.findings);
    Ok(findings)
}

/// Goes through the preflight, and starts no run. Gives the named agent of the first phase, without secrets.
pub async fn check_without_starting(
    workspace: Workspace,
    request: &NewRun,
) -> Result<Option<catalog::Agent>, RequestError> {
    let mut context = request.context(request.run_id(), workspace, Spawner::default())?;
    Preflight::of(&mut context, false, true).await?.clear().await?;
    let agent = context.workflow.instances().first().and_then(|first| context.agents.agent(first)).cloned();
    let clean = |text: &str| context.secrets.redact(text).into_owned();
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
pub fn dry_run(workspace: Workspace, request: &NewRun) -> Result<Plan, RequestError> {
    let mut context = request.context(request.run_id(), workspace, Spawner::default())?;
    context.scripted_model = request.script.as_ref().map(|_| "http://127.0.0.1:PORT".to_owned());
    let opening = Opening::fresh();
    let redact = |text: &std::ffi::OsStr| context.secrets.redact(&text.to_string_lossy()).into_owned();
    let mut phases = Vec::new();
    for phase in context.phase_contexts(Some("ITEM"))?.iter().filter(|phase| !phase.instance.fans_out()) {
        let options = phase.instance.prompt().map(|prompt| context.agent_options(phase, prompt, 1));
        let mut launch =
            options.map(|options| agent::shown(&options, &opening, |name| std::env::var_os(name).is_some()));
        if let Some(launch) = &mut launch {
            for it in launch.args.iter_mut().chain(launch.env.values_mut().flatten()) {
                *it = redact(it).into();
            }
        }
        phases.push((phase.instance.path.to_string(), launch));
    }
    let inputs = context.parameters.inputs.iter().map(|(name, value)| (name.clone(), redact(value.as_ref())));
    Ok(Plan { inputs: inputs.collect(), phases })
}
