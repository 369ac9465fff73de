//! Works through a list of goals, and follows their pull requests.
//!
//! | Part | Its job |
//! |---|---|
//! | [`goals`] | Lists the goals, from issues or from files |
//! | [`decision`] | Says what a goal needs, from the state of its run alone |
//! | [`follow`] | Finds what a pull request needs, and posts the answers |
//! | [`account`] | Keeps what has been spent, across kills |
//! | [`work`] | Does what one goal needs |
//! | [`schedule`] | The loop that does that for several at once, and polls |
//!
//! Apart from the account, all state is in the runs' journals and on the forge. So a backlog goes on where it was killed.

mod account;
mod decision;
pub mod follow;
mod goals;
mod schedule;
mod work;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use self::account::Account;
use self::decision::Action;
pub use self::goals::Goals;
use self::goals::{Goal, Text};
use crate::engine::{Reason, Record};
use crate::error::RequestError;
use crate::evidence::Report;
use crate::facts::{BACKLOG_LABEL, Digest, Obstacle, PullRequest, PullRequestTarget, RunId, Usd};
use crate::forge::{self, Forge};
use crate::process::Spawner;
use crate::runner::{AgentSources, NewRun, SharedLimits};
use crate::workflow::{Inputs, Workflow};
use crate::workspace::{self, Workspace};

pub struct Request {
    pub goals: Goals,
    pub workflow: Arc<Workflow>,
    pub inputs: Inputs,
    pub agents: AgentSources,
    pub model: Option<String>,
    pub jobs: NonZeroUsize,
    pub total_budget: Option<Usd>,
    pub budget_of_each: Option<Usd>,
    /// With `--watch`, the shortest time between two polls.
    pub poll_interval: Option<Duration>,
    /// Whether to tell an issue why its run has changed nothing, or is blocked.
    pub comments: bool,
}

/// What there is to tell whoever watches.
pub enum News<'a> {
    Began(&'a RunId),
    Record(&'a Record, &'a Report),
    Ended(&'a Report),
    /// With `--watch`: every goal has had its turn, and the next poll is awaited.
    Idle,
    /// Something could not be done, for one goal or for all.
    Problem(Option<&'a RunId>, &'a str),
}

/// How one goal stands.
#[derive(Clone)]
pub struct Row {
    pub id: RunId,
    pub title: String,
    pub issue: Option<u64>,
    pub standing: Standing,
}

#[derive(Clone)]
pub enum Standing {
    /// It would be started or resumed, if this were no dry run.
    Due,
    NotStarted {
        why: String,
    },
    /// It is no goal to act on, so it does not count against the backlog.
    Ignored {
        why: String,
    },
    /// It has a pull request from a run that is not on this machine.
    DoneElsewhere(PullRequest),
    /// Its run says how it stands.
    HasRun,
    /// Its run could not be started, resumed or followed.
    Refused(Obstacle),
}

pub struct Backlog {
    checkout: Workspace,
    request: Request,
    /// `None` if the work stays on local branches.
    remote: Option<Remote>,
    account: RefCell<Account>,
    limits: Rc<SharedLimits>,
    rows: RefCell<Vec<Row>>,
    /// Why no run is started, if one has ended for a cause that all others would meet too.
    halt: RefCell<Option<(Reason, String)>>,
    stop: CancellationToken,
    stop_reason: Cell<Reason>,
}

struct Remote {
    forge: Forge,
    target: PullRequestTarget,
    base: String,
}

impl Backlog {
    /// Refuses what is wrong for all goals. It writes nothing.
    pub async fn new(checkout: Workspace, mut request: Request) -> Result<Self, RequestError> {
        let remote = find_remote(&checkout, &mut request).await?;
        let account = Account::load(&checkout, state_file(&checkout, &request.goals, "json"))?;
        let limits = Rc::new(SharedLimits::new(request.total_budget, account.spent(&checkout)));
        let backlog = Self {
            checkout,
            request,
            remote,
            account: account.into(),
            limits,
            rows: RefCell::default(),
            halt: RefCell::default(),
            stop: CancellationToken::new(),
            stop_reason: Reason::Stopped.into(),
        };
        backlog
            .new_run(&RunId("backlog".to_owned()), "A goal.".to_owned())
            .check(backlog.checkout.project())?;
        Ok(backlog)
    }

    pub fn name(&self) -> String {
        self.request.goals.name()
    }

    /// Where all that it prints goes, if it is detached.
    pub fn log_file(&self) -> PathBuf {
        state_file(&self.checkout, &self.request.goals, "log")
    }

    pub fn spent(&self) -> Usd {
        self.limits.spent()
    }

    pub fn budget(&self) -> Option<Usd> {
        self.request.total_budget
    }

    pub fn is_out_of_budget(&self) -> bool {
        self.limits.spent_budget().is_some()
    }

    pub fn rows(&self) -> Vec<Row> {
        self.rows.borrow().clone()
    }

    /// Why goals were refused. Each cause is named once.
    pub fn refusals(&self) -> Vec<Obstacle> {
        let mut all = Vec::new();
        for row in self.rows() {
            if let Standing::Refused(obstacle) = row.standing
                && !all.contains(&obstacle)
            {
                all.push(obstacle);
            }
        }
        all
    }

    /// Two of the same would each take the whole budget for their own.
    pub fn lock(&self) -> Result<std::fs::File, RequestError> {
        let lock = workspace::try_lock_file(&state_file(&self.checkout, &self.request.goals, "lock"))?;
        lock.ok_or_else(|| {
            RequestError::obstacle(
                format!("the backlog of {} is running already", self.name()),
                "to see its runs: autopilot list",
            )
        })
    }

    /// Its runs stop as they would for that signal, and can be resumed.
    pub fn stop(&self, reason: Reason) {
        self.stop_reason.set(reason);
        self.stop.cancel();
    }

    /// Fills in the rows with what would be done.
    pub async fn plan(&self) -> Result<(), RequestError> {
        for goal in self.list_goals().await? {
            self.add_row(&goal);
            let standing = match self.action_for(&goal.id)? {
                Action::Start => self.text_to_start(&goal).await?.err().unwrap_or(Standing::Due),
                Action::Resume { .. } if self.why_not_now().is_none() => Standing::Due,
                Action::Resume { .. } | Action::Follow | Action::Nothing => Standing::HasRun,
            };
            self.set_standing(&goal.id, standing);
        }
        Ok(())
    }

    async fn list_goals(&self) -> Result<Vec<Goal>, RequestError> {
        self.request.goals.list(self.remote.as_ref().map(|remote| &remote.forge)).await
    }

    fn add_row(&self, goal: &Goal) {
        let mut rows = self.rows.borrow_mut();
        if rows.iter().all(|row| row.id != goal.id) {
            let issue = if let Text::OfIssue(issue) = &goal.text { Some(issue.number) } else { None };
            let standing = Standing::NotStarted { why: "the backlog was stopped first".to_owned() };
            rows.push(Row { id: goal.id.clone(), title: String::new(), issue, standing });
        }
    }

    fn change_row(&self, id: &RunId, change: impl FnOnce(&mut Row)) {
        if let Some(row) = self.rows.borrow_mut().iter_mut().find(|row| row.id == *id) {
            change(row);
        }
    }

    fn set_standing(&self, id: &RunId, standing: Standing) {
        self.change_row(id, |row| row.standing = standing);
    }

    /// A total is held only if each run's agent says what it costs. To give each run a cap has the preflight see to that.
    fn cap_of_each(&self) -> Option<Usd> {
        let Request { budget_of_each, total_budget, workflow, .. } = &self.request;
        budget_of_each
            .or(total_budget.map(|total| workflow.limits.budget.map_or(total, |own| own.min(total))))
    }

    fn new_run(&self, id: &RunId, goal: String) -> NewRun {
        NewRun {
            id: Some(id.clone()),
            goal,
            inputs: self.request.inputs.clone(),
            labels: BTreeMap::from([(BACKLOG_LABEL.to_owned(), self.name())]),
            model: self.request.model.clone(),
            budget: self.cap_of_each(),
            worktree: true,
            pull_request: self.remote.as_ref().map(|remote| remote.target.clone()),
            agents: self.request.agents.clone(),
            ..NewRun::of(Arc::clone(&self.request.workflow))
        }
    }
}

fn state_file(checkout: &Workspace, goals: &Goals, extension: &str) -> PathBuf {
    checkout.state_dir().join("backlogs").join(format!("{:.16}.{extension}", Digest::of(goals.name())))
}

/// `remote` and `base` can be given with any workflow. Goal files need no forge, unless a remote is asked for.
async fn find_remote(checkout: &Workspace, request: &mut Request) -> Result<Option<Remote>, RequestError> {
    let Request { workflow, inputs, goals, .. } = request;
    let [remote, base] = ["remote", "base"].map(|name| match workflow.inputs.contains_key(name) {
        true => inputs.get(name).cloned(),
        false => inputs.remove(name),
    });
    let resolved = workflow.resolve_inputs(inputs, checkout.project()).map_err(RequestError::WrongValues)?;
    let of_workflow = workflow.delivery.pull_request(&RunId("backlog".to_owned()), &resolved)?;
    let name = remote
        .clone()
        .or(of_workflow.as_ref().map(|it| it.remote.clone()))
        .unwrap_or_else(|| "origin".to_owned());
    let needs_forge = matches!(goals, Goals::Issues(_));
    if name.is_empty() && needs_forge {
        return Err(RequestError::Usage(
            "--issues needs the remote whose issues they are\n  leave out --set remote=".to_owned(),
        ));
    }
    let forge = match Forge::of(checkout, &name, Spawner::default()).await {
        Ok(forge) => forge,
        Err(forge::Error::NoRemote(_) | forge::Error::NotOnGithub(_))
            if !needs_forge && remote.as_ref().is_none_or(String::is_empty) =>
        {
            inputs
                .extend(workflow.inputs.contains_key("remote").then(|| ("remote".to_owned(), String::new())));
            return Ok(None);
        }
        Err(error) => return Err(error.into()),
    };
    let chosen = base.filter(|base| !base.is_empty()).or(of_workflow.and_then(|it| it.base));
    let base = forge.base_branch(chosen.as_deref()).await?;
    Ok(Some(Remote {
        forge,
        target: PullRequestTarget { remote: name, base: Some(base.clone()), allows_draft: true },
        base,
    }))
}
