//! What programs may ask for, and the command line that each request becomes.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::launch;
use crate::engine::Status;
use crate::error::RequestError;
use crate::facts::{NAME_RULE, RunId, Tree, is_name};
use crate::workflow::Budget;
use crate::workspace::Workspace;
use crate::{control, store, text};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "StartRequest")]
pub struct Start {
    /// What is to be done. The run knows nothing of your conversation.
    #[serde(default)]
    goal: String,
    /// A file, or `default`, `verify`, `fix-issue`, `migrate` or `review`. Default: the project's.
    pub workflow: Option<String>,
    #[serde(default)]
    inputs: BTreeMap<String, String>,
    #[serde(default)]
    labels: BTreeMap<String, String>,
    run_id: Option<RunId>,
    model: Option<String>,
    budget_usd: Option<Budget>,
    /// Leave the checkout alone, and put the work on a branch cut from HEAD.
    #[serde(default)]
    worktree: bool,
    /// Do only the first so many items of a fan-out.
    limit: Option<NonZeroUsize>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "ResumeRequest")]
pub struct Resume {
    /// A hint for its agent.
    pub note: Option<String>,
    /// A new cap on the run's whole spend.
    pub budget_usd: Option<Budget>,
    /// A phase or an item to run again, with all that follow it.
    pub from: Option<String>,
    /// Failed items to go on without.
    pub give_up: Vec<String>,
    /// Do the items that a pilot has left out, and those that have failed.
    pub all_items: bool,
    /// New values for some of its inputs.
    pub inputs: BTreeMap<String, String>,
    /// Use the workflow as it is now.
    pub reload: bool,
    /// Also publish the uncommitted files that have been added since.
    pub allow_dirty: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "BacklogRequest")]
pub struct StartBacklog {
    /// A GitHub search for open issues. Give either this or `goals`.
    issues: Option<String>,
    /// A folder with one file for each goal.
    pub goals: Option<String>,
    /// Default: the project's or, for issues, `fix-issue`.
    pub workflow: Option<String>,
    #[serde(default)]
    inputs: BTreeMap<String, String>,
    model: Option<String>,
    /// How many runs go at once.
    jobs: Option<NonZeroUsize>,
    /// The most that all runs together may spend.
    budget_usd: Option<Budget>,
    /// The most that each run may spend.
    each_usd: Option<Budget>,
    /// Keep polling for new goals, and keep following the open pull requests.
    #[serde(default)]
    watch: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "LandRequest")]
pub struct Land {
    /// Default: the branch that was checked out when the run started.
    onto: Option<String>,
    /// The report's `tree` as it was reviewed, so that no later work lands unseen.
    tree: Option<Tree>,
}

/// Each value is joined to its flag, so that none can be taken for another flag.
struct CommandLine(Vec<String>);

impl CommandLine {
    fn of<const N: usize>(words: [&str; N]) -> Self {
        Self(words.map(str::to_owned).into())
    }

    fn option(mut self, name: &str, values: impl IntoIterator<Item = impl Display>) -> Self {
        self.0.extend(values.into_iter().map(|value| format!("--{name}={value}")));
        self
    }

    fn flag(mut self, name: &str, is_set: bool) -> Self {
        self.0.extend(is_set.then(|| format!("--{name}")));
        self
    }

    fn dollars(self, name: &str, budget: Option<Budget>) -> Self {
        self.option(name, budget.map(|Budget(dollars)| f64::from(dollars)))
    }

    fn pairs(self, name: &str, pairs: &BTreeMap<String, String>) -> Result<Self, RequestError> {
        if let Some(key) = pairs.keys().find(|key| !is_name(key)) {
            let key = text::one_line(key, 100);
            return Err(RequestError::Usage(format!("`{key}` is not a valid key: {NAME_RULE}")));
        }
        Ok(self.option(name, pairs.iter().map(|(key, value)| format!("{key}={value}"))))
    }
}

/// `roots` are more places for named agents.
pub async fn start(checkout: &Workspace, roots: &[PathBuf], request: Start) -> Result<RunId, RequestError> {
    let Start { goal, workflow, inputs, labels, run_id, model, budget_usd, worktree, limit } = request;
    let line = CommandLine::of(["run", "--detach", "--goal-file=-"])
        .option("run-id", run_id)
        .option("workflow", workflow)
        .pairs("set", &inputs)?
        .pairs("label", &labels)?
        .option("model", model)
        .dollars("budget-usd", budget_usd)
        .flag("worktree", worktree)
        .option("limit", limit)
        .option("agent-root", roots.iter().map(|dir| dir.display()));
    launch(checkout, line.0, &goal).await.map(RunId)
}

pub async fn resume(checkout: &Workspace, id: &RunId, request: Resume) -> Result<(), RequestError> {
    let Resume { note, budget_usd, from, give_up, all_items, inputs, reload, allow_dirty } = request;
    let line = CommandLine::of(["resume", &id.0, "--detach"])
        .option("note", note)
        .dollars("budget-usd", budget_usd)
        .option("from", from)
        .option("give-up", give_up)
        .flag("all-items", all_items)
        .pairs("set", &inputs)?
        .flag("reload", reload)
        .flag("allow-dirty", allow_dirty);
    launch(checkout, line.0, "").await.map(drop)
}

/// Says in a line how the backlog stands, once its first run has begun or it has found nothing to do.
pub async fn start_backlog(
    checkout: &Workspace,
    roots: &[PathBuf],
    request: StartBacklog,
) -> Result<String, RequestError> {
    let StartBacklog { issues, goals, workflow, inputs, model, jobs, budget_usd, each_usd, watch } = request;
    if issues.is_some() == goals.is_some() {
        return Err(RequestError::wrong_value(
            "goals",
            "give either a folder of goals or a search for issues",
        ));
    }
    let line = CommandLine::of(["backlog", "--detach"])
        .option("issues", issues)
        .option("goals", goals)
        .option("workflow", workflow)
        .pairs("set", &inputs)?
        .option("model", model)
        .option("jobs", jobs)
        .dollars("budget-usd", budget_usd)
        .dollars("each-usd", each_usd)
        .flag("watch", watch)
        .option("agent-root", roots.iter().map(|dir| dir.display()));
    launch(checkout, line.0, "").await
}

/// Returns once the work has landed, or has failed to. It goes on if the caller goes away.
pub async fn land(checkout: &Workspace, id: &RunId, Land { onto, tree }: Land) -> Result<(), RequestError> {
    let report = store::report(checkout, id)?;
    let cause = format!("the work of run `{id}` has changed since you saw it");
    if tree.as_ref().is_some_and(|reviewed| *reviewed != report.tree) {
        return Err(RequestError::obstacle(cause, "review it again"));
    } else if tree.is_some() && control::has_branch_moved(checkout, &report).await {
        let advice = format!("read the new commits on its branch; to land them too: autopilot land {id}");
        return Err(RequestError::obstacle(cause, advice));
    } else if tree.is_some() && control::is_worktree_edited(checkout, &report).await? {
        // Only a run that has passed is resumed without a turn of the agent's.
        if report.status != Status::Passed {
            return Err(RequestError::obstacle(cause, "resume it, and then review it again"));
        }
        resume(checkout, id, Resume::default()).await?;
        return Err(RequestError::obstacle(cause, "the run checks its files now; then review it again"));
    }
    launch(checkout, CommandLine::of(["land", &id.0]).option("onto", onto).0, "").await.map(drop)
}
