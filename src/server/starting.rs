//! The routes that start runs and backlogs, and say what can be asked for.

use schemars::JsonSchema;
use serde::Serialize;

use super::api::{Api, Call, Nothing, Problem};
use crate::background::{self, Start, StartBacklog};
use crate::error::RequestError;
use crate::evidence::Report;
use crate::facts::Usd;
use crate::workflow::{self, Instance, WORKFLOW_FILE};
use crate::{disk, runner, watch};

#[derive(Serialize, JsonSchema)]
struct WorkflowForm {
    description: Option<String>,
    needs_goal: bool,
    /// Whether it has a phase with `for_each`.
    has_items: bool,
    budget_usd: Option<Usd>,
    inputs: Vec<InputField>,
}

#[derive(Serialize, JsonSchema)]
struct InputField {
    name: String,
    description: Option<String>,
    /// What it is unless it is given: what the project suggests, or the workflow's default.
    default: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct BacklogStarted {
    /// Where it prints and how to stop it or, if it had nothing to do, its totals.
    message: String,
}

pub fn routes(api: &mut Api) {
    api.json("POST /api/runs", "Start a run, and answer once it has passed its preflight", start);
    api.json("POST /api/backlogs", "Start a backlog, and answer once its first run has begun", start_backlog);
    api.json(
        "GET /api/workflows",
        "Name the project's workflow, and those that are built in",
        async |call, Nothing {}| {
            let own = call.site.checkout.project().join(WORKFLOW_FILE).exists().then_some(WORKFLOW_FILE);
            Ok(Vec::from_iter(own.into_iter().chain(workflow::built_in_names())))
        },
    );
    api.json("GET /api/workflows/{*name}", "What a workflow needs to be started", describe);
}

fn require_in_project(field: &str, path: Option<&str>) -> Result<(), RequestError> {
    match path.is_none_or(|path| disk::stays_inside(path.trim_start_matches("./").as_ref())) {
        true => Ok(()),
        false => Err(RequestError::wrong_value(field, &format!("`{field}` has to lie within the project"))),
    }
}

async fn start(call: Call, request: Start) -> Result<Report, Problem> {
    require_in_project("workflow", request.workflow.as_deref())?;
    let id = background::start(&call.site.checkout, &call.site.roots, request).await?;
    Ok(watch::report(&call.site.checkout, &id).await?)
}

async fn start_backlog(call: Call, request: StartBacklog) -> Result<BacklogStarted, Problem> {
    require_in_project("workflow", request.workflow.as_deref())?;
    require_in_project("goals", request.goals.as_deref())?;
    Ok(BacklogStarted {
        message: background::start_backlog(&call.site.checkout, &call.site.roots, request).await?,
    })
}

async fn describe(call: Call, Nothing {}: Nothing) -> Result<WorkflowForm, Problem> {
    let (name, project) = (call.parameter("name"), call.site.checkout.project());
    require_in_project("workflow", Some(name))?;
    let workflow = std::sync::Arc::new(runner::load_in_project(name, project)?);
    let field = |(name, input): (&String, &workflow::Input)| InputField {
        name: name.clone(),
        description: input.description.clone(),
        default: input.unless_given(project),
    };
    Ok(WorkflowForm {
        description: workflow.description.clone(),
        needs_goal: workflow.needs_goal(),
        has_items: workflow.all_instances(None).iter().any(Instance::fans_out),
        budget_usd: workflow.limits.budget,
        inputs: workflow.inputs.iter().map(field).collect(),
    })
}
