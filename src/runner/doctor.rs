//! What a run would find, without starting one.

use std::sync::Arc;

use super::cast::{Cast, Sources};
use super::preflight::{Finding, Preflight};
use super::setting::{Order, Setting};
use super::{Refusal, host};
use crate::agent::Obstacle;
use crate::facts::RunId;
use crate::process::Spawner;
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
) -> Result<Vec<Finding>, Refusal> {
    let from_message = |message: String| Finding::Obstacle(Obstacle::from_message(&message));
    let mut findings = vec![match workspace.holder().filter(|_| !workflow.worktree) {
        Some(holder) => from_message(LockError::Held(holder).to_string()),
        None => Finding::Fine("no run is working in this tree".to_owned()),
    }];
    let resolved = workflow.resolve_inputs(given, workspace.project());
    if !workflow.can_verify() {
        findings.push(Finding::Warning(
            "the workflow has no `final` `run` check, so no run of it is verified".to_owned(),
        ));
    }
    let needs_agent = workflow.prompts().next().is_some();
    let mut setting = trial(workspace, workflow, resolved.clone().ok());
    match Cast::choose(&setting, sources) {
        Ok(cast) => setting.cast = Arc::new(cast),
        Err(Refusal::Obstacles(obstacles)) => findings.extend(obstacles.into_iter().map(Finding::Obstacle)),
        Err(other) => return Err(other),
    }
    let mut preflight = Preflight::of(&mut setting, true, needs_agent).await?;
    preflight.publishing(&setting, setting.workflow.worktree, false).await?;
    findings.extend(host::lock_obstacle(&setting).map(Finding::Obstacle));
    if let Some(session) = preflight.warm {
        session.close().await;
    }
    match resolved {
        Ok(inputs) => findings.extend(
            inputs
                .iter()
                .filter(|(_, value)| !value.is_empty())
                .map(|(name, value)| Finding::Fine(format!("{name} = {}", setting.secrets.redact(value)))),
        ),
        Err(message) => findings.push(from_message(message)),
    }
    findings.extend(preflight.findings);
    Ok(findings)
}
