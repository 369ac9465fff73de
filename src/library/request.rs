//! What a program can ask for: one task, a run of a workflow, or a resume.

use std::path::Path;

use crate::backend::{Backend, Driver};
use crate::error::RequestError;
use crate::facts::{NAME_RULE, RunId, Usd, is_name};
use crate::runner::{self, AgentSources, EarlierConversation, NewRun, ResumeRequest, TaskOptions};
use crate::workflow::{self, Budget, Inputs};
use crate::workspace::Workspace;

/// One prompt, and how it is to be worked on. A string is a task with the defaults.
#[derive(Clone, Debug)]
#[must_use]
pub struct Task {
    prompt: String,
    terms: TaskOptions,
    budget_usd: Option<f64>,
}

/// What `autopilot run` takes. By default, the project's workflow with no goal.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RunOptions {
    named: Option<String>,
    goal: String,
    inputs: Inputs,
    run_id: Option<String>,
    budget_usd: Option<f64>,
    worktree: bool,
}

/// What `autopilot resume` takes.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ResumeOptions {
    budget_usd: Option<f64>,
    note: Option<String>,
    from: Option<String>,
}

fn budget(dollars: Option<f64>) -> Result<Option<Usd>, RequestError> {
    let checked = dollars.map(Budget::try_from).transpose();
    Ok(checked
        .map_err(|why| RequestError::Usage(format!("the budget is wrong: {why}")))?
        .map(|budget| budget.0))
}

impl From<String> for Task {
    fn from(prompt: String) -> Self {
        Self::new(prompt)
    }
}

impl From<&str> for Task {
    fn from(prompt: &str) -> Self {
        Self::new(prompt)
    }
}

impl Task {
    /// The prompt is plain text: no template, and no slash command.
    pub fn new(prompt: impl Into<String>) -> Self {
        Self { prompt: prompt.into(), terms: TaskOptions::default(), budget_usd: None }
    }

    /// Runs as this named agent.
    pub fn agent(mut self, name: &str) -> Self {
        self.terms.task.agent = Some(name.to_owned());
        self
    }

    /// Runs on Codex.
    pub fn codex(self) -> Self {
        self.driven_by(Backend::Codex, None)
    }

    /// Runs on the ACP agent that this command line starts.
    pub fn acp(self, command: &str) -> Self {
        self.driven_by(Backend::Acp, Some(command))
    }

    fn driven_by(mut self, backend: Backend, command: Option<&str>) -> Self {
        self.terms.task.driver = Some(Driver { backend, command: command.map(str::to_owned) });
        self
    }

    /// In place of the agent's own model.
    pub fn model(mut self, model: &str) -> Self {
        self.terms.model = Some(model.to_owned());
        self
    }

    /// The agent's only tools, such as `Read` or `Bash(git diff *)`.
    pub fn tools(mut self, names: &[&str]) -> Self {
        self.terms.task.tools = Some(names.iter().map(|&name| name.to_owned()).collect());
        self
    }

    /// The agent's only skills.
    pub fn skills(mut self, names: &[&str]) -> Self {
        self.terms.task.skills = Some(names.iter().map(|&name| name.to_owned()).collect());
        self
    }

    /// The tools and skills of one of the project's `[toolsets]`.
    pub fn toolset(mut self, name: &str) -> Self {
        self.terms.task.toolset = Some(name.to_owned());
        self
    }

    /// A command that must hold afterwards. If it does not, the agent gets the failure and tries again.
    pub fn check(mut self, command: &str) -> Self {
        self.terms.task.check = Some(command.to_owned());
        self
    }

    /// The most that it may spend.
    pub fn budget_usd(self, dollars: f64) -> Self {
        Self { budget_usd: Some(dollars), ..self }
    }

    /// Leaves the checkout alone, and puts the work on a branch.
    pub fn worktree(mut self) -> Self {
        self.terms.worktree = true;
        self
    }

    pub(super) async fn request(
        self,
        checkout: &Workspace,
        sources: AgentSources,
        after: Option<&str>,
    ) -> Result<NewRun, RequestError> {
        let terms = TaskOptions { budget_usd: budget(self.budget_usd)?, ..self.terms };
        match after.map(|id| EarlierConversation::find(checkout, Some(id))).transpose()? {
            Some(earlier) => NewRun::of_next_task(checkout, terms, sources, &self.prompt, earlier).await,
            None => NewRun::of_task(checkout, &terms, sources, &self.prompt),
        }
    }
}

impl RunOptions {
    /// For the project's `autopilot.toml`, or else the built-in workflow.
    pub fn new() -> Self {
        Self::default()
    }

    /// A built-in workflow, or a file relative to the directory that [`Autopilot::at`](crate::Autopilot::at) was given.
    pub fn workflow(self, name: &str) -> Self {
        Self { named: Some(name.to_owned()), ..self }
    }

    /// What you want done.
    pub fn goal(self, goal: &str) -> Self {
        Self { goal: goal.trim().to_owned(), ..self }
    }

    /// Gives an input, as `--set` does.
    pub fn set(mut self, input: &str, value: &str) -> Self {
        self.inputs.insert(input.to_owned(), value.to_owned());
        self
    }

    /// With the id of an existing run, that run is continued.
    pub fn run_id(self, id: &str) -> Self {
        Self { run_id: Some(id.to_owned()), ..self }
    }

    /// The most that the run may spend.
    pub fn budget_usd(self, dollars: f64) -> Self {
        Self { budget_usd: Some(dollars), ..self }
    }

    /// Leaves the checkout alone, and puts the work on a branch.
    pub fn worktree(self) -> Self {
        Self { worktree: true, ..self }
    }

    pub(super) fn request(self, dir: &Path, checkout: &Workspace) -> Result<NewRun, RequestError> {
        if let Some(id) = self.run_id.as_ref().filter(|id| !is_name(id)) {
            return Err(RequestError::Usage(format!("`{id}` is not a valid run id\n  {NAME_RULE}")));
        }
        let locate = |name: String| {
            workflow::built_in(&name).map_or_else(|| dir.join(&name).display().to_string(), |_| name.clone())
        };
        Ok(NewRun {
            id: self.run_id.map(RunId),
            goal: self.goal,
            inputs: self.inputs,
            budget: budget(self.budget_usd)?,
            worktree: self.worktree,
            ..NewRun::of(runner::load(self.named.map(locate).as_deref(), checkout.project(), None)?)
        })
    }
}

impl ResumeOptions {
    /// Fresh attempts, and nothing else.
    pub fn new() -> Self {
        Self::default()
    }

    /// A new cap on the run's whole spend.
    pub fn budget_usd(self, dollars: f64) -> Self {
        Self { budget_usd: Some(dollars), ..self }
    }

    /// A hint for the agent's next turn.
    pub fn note(self, text: &str) -> Self {
        Self { note: Some(text.to_owned()), ..self }
    }

    /// Runs this phase again, and all that follow it.
    pub fn from_phase(self, phase: &str) -> Self {
        Self { from: Some(phase.to_owned()), ..self }
    }

    pub(super) fn request(self) -> Result<ResumeRequest, RequestError> {
        Ok(ResumeRequest {
            budget: budget(self.budget_usd)?,
            note: self.note,
            from: self.from,
            ..ResumeRequest::default()
        })
    }
}
