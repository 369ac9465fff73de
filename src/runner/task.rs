//! One prompt as a run of its own, which may go on where an earlier one left off.

use serde::{Deserialize, Serialize};

use super::cast::Sources;
use super::{Base, NewRun, Refusal, load, store};
use crate::evidence::Report;
use crate::facts::{RunId, SessionId, Usd};
use crate::workflow::{TASK, Task};
use crate::workspace::Workspace;
use crate::{agent, journal, text};

/// All of a task but its prompt.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Terms {
    #[serde(flatten)]
    pub task: Task,
    pub model: Option<String>,
    pub budget_usd: Option<Usd>,
    pub worktree: bool,
}

pub fn check_prompt(prompt: &str) -> Result<(), Refusal> {
    match prompt.trim().len() as u64 {
        0 => Err(Refusal::Usage("the prompt is empty\n  say what you want done".to_owned())),
        1..=text::MAX_FILE_BYTES => Ok(()),
        _ => Err(Refusal::Usage(format!("the prompt is larger than {} MiB", text::MAX_FILE_BYTES >> 20))),
    }
}

impl NewRun {
    /// With the settings of the project's workflow.
    pub fn of_task(
        checkout: &Workspace,
        terms: &Terms,
        agents: Sources,
        prompt: &str,
    ) -> Result<Self, Refusal> {
        check_prompt(prompt)?;
        Ok(Self {
            goal: prompt.trim().to_owned(),
            model: terms.model.clone(),
            budget: terms.budget_usd,
            worktree: terms.worktree,
            agents,
            ..Self::of(load(None, checkout.project(), Some(terms.task.clone()))?)
        })
    }

    /// Goes on with a conversation, which is named by its own id, by a run's, or else is that of the latest task.
    pub async fn follow(&mut self, checkout: &Workspace, named: Option<&str>) -> Result<(), Refusal> {
        let reports =
            || store::run_ids(checkout).into_iter().filter_map(|id| store::report(checkout, &id).ok());
        let session =
            named.and_then(|name| uuid::Uuid::parse_str(name).ok()).map(|id| SessionId(id.to_string()));
        let earlier = match (named, &session) {
            (_, Some(id)) => reports().find(|report| report.session() == Some(id)),
            (Some(name), None) => {
                Some(store::report(checkout, &store::find(checkout, Some(RunId(name.into())))?)?)
            }
            (None, None) => reports().find(|report| report.workflow == TASK && report.labels.is_empty()),
        };
        let session = session.or_else(|| earlier.as_ref()?.session().cloned());
        let session =
            session.ok_or_else(|| Refusal::Usage("there is no conversation to go on with".to_owned()))?;
        if let Some(report) = earlier.as_ref().filter(|report| checkout.is_live(&report.run_id)) {
            return Err(Refusal::obstacle(
                format!("run `{}` is still in that conversation", report.run_id),
                "wait for it",
            ));
        } else if !agent::has_session(&session) {
            return Err(Refusal::obstacle(
                format!("session {session} is not on this machine"),
                "start a new one",
            ));
        }
        self.session = Some(session);
        match earlier {
            Some(report) => self.build_on(checkout, &report).await,
            None => Ok(()),
        }
    }

    /// Takes over the work of an earlier worktree, unless a person has merged its branch or deleted it.
    pub async fn build_on(&mut self, checkout: &Workspace, earlier: &Report) -> Result<(), Refusal> {
        let Some(start) = journal::start(&checkout.run_dir(&earlier.run_id))?.filter(|it| it.worktree) else {
            return Ok(());
        };
        let head = earlier.commit.clone().or(start.head);
        let is_unpublished = earlier.commit.is_none() && earlier.tree != start.tree;
        let is_unmerged = match &head {
            Some(commit) => checkout.is_unmerged_result(commit).await,
            None => false,
        };
        self.worktree = true;
        self.base = (is_unpublished || is_unmerged).then(|| Base { head, tree: earlier.tree.clone() });
        Ok(())
    }
}
