//! One prompt as a run of its own, which may go on where an earlier one left off.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::request::NewRun;
use crate::engine::{Base, Status};
use crate::environment::secrets_of;
use crate::error::RequestError;
use crate::evidence::Report;
use crate::facts::{RunId, SessionId, Usd};
use crate::runner::context::agents::AgentSources;
use crate::runner::context::load::load;
use crate::workflow::{TASK, Task};
use crate::workspace::Workspace;
use crate::{agent, journal, store, text};

/// All of a task but its prompt.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(rename = "TaskTerms")]
pub struct TaskOptions {
    #[serde(flatten)]
    pub task: Task,
    pub model: Option<String>,
    pub budget_usd: Option<Usd>,
    pub worktree: bool,
    pub allow_dirty: bool,
}

pub fn check_prompt(prompt: &str) -> Result<(), RequestError> {
    match prompt.trim().len() as u64 {
        0 => Err(RequestError::Usage("the prompt is empty\n  say what you want done".to_owned())),
        1..=text::MAX_FILE_BYTES => Ok(()),
        _ => {
            Err(RequestError::Usage(format!("the prompt is larger than {} MiB", text::MAX_FILE_BYTES >> 20)))
        }
    }
}

/// A conversation to go on with, and the last run in it, if any is known here.
pub struct EarlierConversation {
    session: SessionId,
    report: Option<Report>,
}

impl EarlierConversation {
    /// It is named by its own id or by that of any run in it, or else is that of the latest task.
    pub fn find(checkout: &Workspace, named: Option<&str>) -> Result<Self, RequestError> {
        let reports =
            || store::run_ids(checkout).into_iter().filter_map(|id| store::report(checkout, &id).ok());
        let session = match (named, named.and_then(|name| uuid::Uuid::parse_str(name).ok())) {
            (_, Some(id)) => Some(SessionId(id.to_string())),
            (Some(name), None)
                if !checkout.run_dir(&RunId(name.into())).exists()
                    && let Some(report) =
                        reports().find(|it| it.session().is_some_and(|id| id.0 == name)) =>
            {
                report.session().cloned()
            }
            (Some(name), None) => {
                let id = store::find(checkout, Some(RunId(name.into())))?;
                store::report(checkout, &id)?.session().cloned()
            }
            (None, None) => reports()
                .find(|it| it.workflow == TASK && it.labels.is_empty())
                .and_then(|it| it.session().cloned()),
        };
        let session = session
            .ok_or_else(|| RequestError::Usage("there is no conversation to go on with".to_owned()))?;
        let report = reports().find(|report| report.session() == Some(&session));
        if let Some(Report { run_id, .. }) = report.as_ref().filter(|report| checkout.is_live(&report.run_id))
        {
            return Err(RequestError::obstacle(
                format!("run `{run_id}` is still using that conversation"),
                "wait for that run to end",
            ));
        }
        Ok(Self { session, report })
    }
}

impl NewRun {
    /// With the settings of the project's workflow.
    pub fn of_task(
        checkout: &Workspace,
        terms: &TaskOptions,
        agents: AgentSources,
        prompt: &str,
    ) -> Result<Self, RequestError> {
        check_prompt(prompt)?;
        let request = Self {
            goal: prompt.trim().to_owned(),
            model: terms.model.clone(),
            budget: terms.budget_usd,
            worktree: terms.worktree,
            allow_dirty: terms.allow_dirty,
            agents,
            ..Self::of(load(None, checkout.project(), Some(terms.task.clone()))?)
        };
        request.refuse_secrets_in("the check", terms.task.check.as_deref())?;
        Ok(request)
    }

    /// For a command that will be stored.
    pub fn refuse_secrets_in(&self, what: &str, command: Option<&str>) -> Result<(), RequestError> {
        if command.is_some_and(|command| secrets_of(&self.workflow).appear_in(command)) {
            let advice = "put the variable's name in place of its value, in single quotes";
            return Err(RequestError::obstacle(
                format!("{what} holds a secret, which would be stored with the run"),
                advice,
            ));
        }
        Ok(())
    }

    /// The next task of a conversation. Unless it names an agent, it keeps the last task's, with its tools.
    pub async fn of_next_task(
        checkout: &Workspace,
        mut terms: TaskOptions,
        agents: AgentSources,
        prompt: &str,
        EarlierConversation { session, report }: EarlierConversation,
    ) -> Result<Self, RequestError> {
        let last = report
            .as_ref()
            .map(|report| store::source(checkout, &report.run_id))
            .transpose()?
            .and_then(|it| it.task);
        terms.task.driver = terms.task.driver.or(last.as_ref().and_then(|last| last.driver.clone()));
        let own = &mut terms.task;
        if let Some(last) = last.filter(|_| own.agent.is_none()) {
            own.agent = last.agent;
            if (&own.toolset, &own.tools, &own.skills) == (&None, &None, &None) {
                (own.toolset, own.tools, own.skills) = (last.toolset, last.tools, last.skills);
            }
        }
        let mut request = Self::of_task(checkout, &terms, agents, prompt)?;
        let driver = request.workflow.main_driver();
        if !agent::has_session(driver.backend, &session) {
            let cause = format!("session {session} of {} is not on this machine", driver.profile());
            return Err(RequestError::obstacle(cause, "start a new conversation"));
        }
        request.session = Some(session);
        if let Some(report) = report {
            request.build_on(checkout, report).await?;
        }
        Ok(request)
    }

    /// Takes over the work of an earlier worktree, unless a person has merged its branch or deleted it.
    pub async fn build_on(&mut self, checkout: &Workspace, earlier: Report) -> Result<(), RequestError> {
        if let Some(start) = journal::start(&checkout.run_dir(&earlier.run_id))?.filter(|it| it.worktree) {
            let head = earlier.commit.clone().or(start.head);
            let is_unpublished = earlier.commit.is_none() && earlier.tree != earlier.start_tree;
            let is_unmerged = match &head {
                Some(commit) => checkout.is_unmerged_result(commit).await,
                None => false,
            };
            self.worktree = true;
            self.base = (is_unpublished || is_unmerged).then(|| Base { head, tree: earlier.tree.clone() });
        }
        self.unfinished = Some(Box::new(earlier)).filter(|earlier| earlier.status != Status::Passed);
        Ok(())
    }
}
