//! What a caller asks for: a new run, or that a stopped run go on.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use chrono::Utc;

use super::follow_up::FollowUpRequest;
use crate::document::Document;
use crate::engine::{Base, FORMAT, Outline, Pilot, Start};
use crate::environment::{Environment, RunParameters};
use crate::error::RequestError;
use crate::evidence::Report;
use crate::facts::{Commit, Obstacle, PullRequestTarget, RunId, SessionId, Tree, Usd};
use crate::process::Spawner;
use crate::rehearsal::Script;
use crate::runner::context::RunContext;
use crate::runner::context::agents::{AgentSources, ResolvedAgents};
use crate::store::{self, inbox};
use crate::text;
use crate::tools::Extensions;
use crate::workflow::{Inputs, Instance, List, Workflow};
use crate::workspace::Workspace;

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
    /// Where to open its pull request, whatever the workflow says.
    pub pull_request: Option<PullRequestTarget>,
    /// An earlier run that did not pass. If its tree is still there, this one answers for its changes too.
    pub unfinished: Option<Box<Report>>,
    /// What to tell the user at the start.
    pub warnings: Vec<String>,
    pub agents: AgentSources,
    pub extensions: Extensions,
    /// A rehearsal script.
    pub script: Option<Document>,
}

impl NewRun {
    pub fn of(workflow: impl Into<Arc<Workflow>>) -> Self {
        Self {
            id: None,
            workflow: workflow.into(),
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
            pull_request: None,
            unfinished: None,
            warnings: Vec::new(),
            agents: AgentSources::default(),
            extensions: Extensions::default(),
            script: None,
        }
    }

    pub fn run_id(&self) -> RunId {
        self.id.clone().unwrap_or_else(sortable_id)
    }

    pub fn has_worktree(&self) -> bool {
        self.worktree || self.workflow.worktree
    }

    /// Finds the faults of usage that a new run would have.
    pub fn check(&self, project: &Path) -> Result<Inputs, RequestError> {
        let inputs = self.workflow.resolve_inputs(&self.inputs, project);
        if self.workflow.needs_goal() && self.goal.is_empty() {
            let advice = "give one: autopilot run \"what you want done\", or --goal-file FILE";
            let no_goal = Obstacle::new(format!("workflow `{}` needs a goal", self.workflow.name), advice);
            let others = inputs.err().unwrap_or_default();
            return Err(RequestError::WrongValues([vec![no_goal.about("goal")], others].concat()));
        }
        inbox::check_labels(&self.labels)?;
        check_pilot(&self.workflow, &self.pilot)?;
        self.script.as_ref().map(|script| parse_script(script, &self.workflow)).transpose()?;
        inputs.map_err(RequestError::WrongValues)
    }

    pub fn context(
        &self,
        run_id: RunId,
        workspace: Workspace,
        spawner: Spawner,
    ) -> Result<RunContext, RequestError> {
        let inputs = self.check(&workspace.checkout_project())?;
        let parameters = RunParameters {
            run_id,
            goal: self.goal.clone(),
            inputs,
            labels: self.labels.clone(),
            model: self.model.clone(),
        };
        let mut context =
            RunContext::new(Environment::new(parameters, Arc::clone(&self.workflow), workspace, spawner));
        if let Some(branch) =
            self.workflow.delivery.branch(&context.parameters.run_id, &context.parameters.inputs)?
        {
            context.branch = branch;
        }
        (context.extensions, context.given_budget) = (self.extensions.clone(), self.budget);
        context.agents =
            Arc::new(ResolvedAgents::choose(&context, self.agents.clone(), context.extensions.has_guards())?);
        Ok(context)
    }

    /// Stores what the run goes by, and gives its first event.
    pub async fn freeze(
        &self,
        context: &RunContext,
        head: Option<Commit>,
        tree: Tree,
    ) -> Result<Start, RequestError> {
        let (parameters, workflow, workspace) = (&context.parameters, &context.workflow, &context.workspace);
        workspace.save_tree_ref(&parameters.run_id, "_start", &tree).await?;
        if self.has_worktree() || workflow.phases.iter().any(|phase| phase.publish) {
            workspace.save_start_commit(&parameters.run_id, head.as_ref()).await;
        }
        context.freeze(0, self.script.as_ref())?;
        store::save_ignore_rules(&context.run_dir(), &workspace.ignore_rules().await?)?;
        Ok(Start {
            format: FORMAT,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            run_id: parameters.run_id.clone(),
            workflow: workflow.name.clone(),
            workflow_digest: workflow.source.digest(),
            phases: Outline::of(workflow),
            goal: parameters.goal.clone(),
            inputs: parameters.inputs.clone(),
            labels: parameters.labels.clone(),
            model: parameters.model.clone(),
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
            branch: Some(context.branch.clone()).filter(|branch| *branch != parameters.run_id.usual_branch()),
            checked_out: workspace.branch_of_checkout().await,
            pull_request: self.pull_request.clone(),
        })
    }

    /// How this request goes on with the run that already has its id, unless it asks for something else.
    pub fn continuing(&self, run: &crate::engine::Run) -> Result<ResumeRequest, RequestError> {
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
        Ok(ResumeRequest {
            budget,
            is_retry: true,
            allow_dirty: self.allow_dirty,
            extensions: self.extensions.clone(),
            ..ResumeRequest::default()
        })
    }
}

pub fn sortable_id() -> RunId {
    RunId(format!("{}-{:.4}", Utc::now().format("%Y%m%d-%H%M%S"), uuid::Uuid::new_v4().to_string()))
}

pub fn check_pilot(workflow: &Arc<Workflow>, pilot: &Pilot) -> Result<(), RequestError> {
    let first = workflow.all_instances(None).into_iter().find(Instance::fans_out);
    let mismatch = match first.as_ref().and_then(|first| first.phase().for_each.as_ref()).map(|it| &it.list) {
        None if *pilot == Pilot::default() => None,
        None => Some(format!(
            "--only and --limit choose among items, but workflow `{}` has no phase with `for_each`",
            workflow.name
        )),
        Some(List::Given(items)) => pilot.mismatch(items),
        Some(List::Glob(_) | List::Output { .. } | List::Run(_)) => None,
    };
    mismatch.map_or(Ok(()), |mismatch| Err(RequestError::Usage(mismatch)))
}

fn parse_script(script: &Document, workflow: &Arc<Workflow>) -> Result<Script, RequestError> {
    let instances =
        workflow.all_instances(Some("item")).into_iter().filter(|instance| instance.prompt().is_some());
    let phases: Vec<String> = instances.map(|instance| instance.path.without_items()).collect();
    Ok(Script::parse(script, Some(&phases))?)
}

#[derive(Default)]
pub struct ResumeRequest {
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
    /// New values for some of its inputs.
    pub inputs: Inputs,
    /// What has happened since it finished. A run that is not finished simply goes on.
    pub follow_up: Option<FollowUpRequest>,
    pub extensions: Extensions,
}

impl ResumeRequest {
    /// Whether it asks for more than that the run go on.
    #[cfg(feature = "temporal")]
    pub fn asks_for_changes(&self) -> bool {
        let Self {
            is_retry: _,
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
            extensions: _,
        } = self;
        budget.is_some()
            || note.is_some()
            || *published
            || from.is_some()
            || pilot.is_some()
            || !give_up.is_empty()
            || edited.is_some()
            || !inputs.is_empty()
    }
}
