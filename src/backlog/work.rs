//! Does what one goal needs: starts or resumes its run, and gives its pull request a round.

use super::decision::{self, Action};
use super::follow::{self, Finding, Follower};
use super::goals::{Goal, Text, goal_of_issue};
use super::{Backlog, Goals, News, Remote, Standing};
use crate::engine::{Base, Reason};
use crate::error::RequestError;
use crate::evidence::{self, Description, Report};
use crate::facts::{BACKLOG_LABEL, Digest, Obstacle, RunId};
use crate::runner::{self, NewRun, ResumeRequest, Runner, Update};
use crate::{journal, store, text};

/// What the schedule has to know of a goal that has had its turn.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Progress {
    /// A run has been at work.
    Worked,
    Nothing,
    /// Something outside the run has failed, which may pass.
    Failed,
}

pub(super) type Tell<'a> = &'a dyn Fn(News<'_>);

impl Backlog {
    pub(super) fn report_of(&self, id: &RunId) -> Result<Option<Report>, RequestError> {
        journal::start(&self.checkout.run_dir(id))?.map(|_| store::report(&self.checkout, id)).transpose()
    }

    pub(super) fn action_for(&self, id: &RunId) -> Result<Action, RequestError> {
        let report = self.report_of(id)?;
        if let Some(report) = &report {
            self.change_row(id, |row| row.title = Description::of_goal(&report.goal).subject);
        }
        let state = report.as_ref().map(|report| follow::state_of(&self.checkout, report));
        Ok(decision::decide(state.as_ref(), self.cap_of_each()))
    }

    /// One failure stops no other goal, so it only goes into the goal's row.
    pub(super) async fn work_on(&self, goal: &Goal, tell: Tell<'_>) -> Progress {
        self.try_to_work_on(goal, tell).await.unwrap_or_else(|refusal| {
            if let Some(obstacle) = refusal.obstacles().into_iter().next() {
                tell(News::Problem(Some(&goal.id), &obstacle.cause));
                self.set_standing(&goal.id, Standing::Refused(obstacle));
            }
            Progress::Failed
        })
    }

    async fn try_to_work_on(&self, goal: &Goal, tell: Tell<'_>) -> Result<Progress, RequestError> {
        let (id, action) = (&goal.id, self.action_for(&goal.id)?);
        if action != Action::Start {
            self.require_own_run(goal, &action)?;
            self.set_standing(id, Standing::HasRun);
        }
        let progress = match action {
            Action::Start => self.start(goal, tell).await?,
            Action::Resume { budget } => {
                self.resume(id, ResumeRequest { is_retry: true, budget, ..ResumeRequest::default() }, tell)
                    .await?
            }
            Action::Follow => self.follow(id, tell).await?,
            Action::Nothing => Progress::Nothing,
        };
        self.comment_on_issue(goal).await?;
        Ok(progress)
    }

    /// Someone may have started a run of the same name for something else.
    fn require_own_run(&self, goal: &Goal, action: &Action) -> Result<(), RequestError> {
        let (id, start) = (&goal.id, store::start(&self.checkout, &goal.id)?);
        let is_same_goal = match &goal.text {
            // An edit of the file is no reason to leave the pull request alone.
            Text::InFile(_)
                if *action == Action::Follow && start.labels.get(BACKLOG_LABEL) == Some(&self.name()) =>
            {
                true
            }
            Text::InFile(path) => {
                text::read(path).is_ok_and(|text| text::is_masked_form(&start.goal, text.trim()))
            }
            Text::OfIssue(issue) => {
                start.labels.contains_key(BACKLOG_LABEL)
                    || Description::of_goal(&start.goal).issue == Some(issue.number)
            }
            Text::Gone => true,
        };
        if start.worktree && is_same_goal {
            return Ok(());
        }
        let cause = format!("run `{id}` exists, and was started with another goal or without a worktree");
        Err(RequestError::obstacle(
            cause,
            format!(
                "to start afresh, give the goal another name, or remove that run and its branch: autopilot clean {id}"
            ),
        ))
    }

    /// Why no run may go on now, if none may.
    pub(super) fn why_not_now(&self) -> Option<String> {
        let spent = self
            .limits
            .spent_budget()
            .map(|budget| format!("the backlog has spent its total budget of {budget}"));
        spent.or_else(|| self.halt.borrow().as_ref().map(|(_, why)| why.clone()))
    }

    /// The goal's text, or else how the goal stands without a run.
    pub(super) async fn text_to_start(&self, goal: &Goal) -> Result<Result<String, Standing>, RequestError> {
        let text = match (&goal.text, &self.request.goals, &self.remote) {
            (Text::OfIssue(issue), Goals::Issues(query), Some(Remote { forge, .. })) => {
                match forge.vouched_text(issue, query).await? {
                    Ok(text) => goal_of_issue(issue.number, &text),
                    Err(why) => return Ok(Err(Standing::Ignored { why })),
                }
            }
            (Text::InFile(path), ..) => text::read(path)
                .map_err(|error| RequestError::unreadable(path.display(), &error))?
                .trim()
                .to_owned(),
            _ => String::new(),
        };
        if text.is_empty() {
            return Ok(Err(Standing::Ignored { why: "it is empty".to_owned() }));
        }
        self.change_row(&goal.id, |row| row.title = Description::of_goal(&text).subject);
        // On a fresh clone, as in CI, only the forge knows what was done the night before.
        if let Some(Remote { forge, .. }) = &self.remote {
            let inputs = self.new_run(&goal.id, text.clone()).check(self.checkout.project())?;
            let branch = self
                .request
                .workflow
                .delivery
                .branch(&goal.id, &inputs)?
                .unwrap_or_else(|| goal.id.usual_branch());
            if let Some(pull) = forge.pull_of_branch(&branch).await? {
                return Ok(Err(Standing::DoneElsewhere(pull.state(false))));
            }
        }
        Ok(self.why_not_now().map_or(Ok(text), |why| Err(Standing::NotStarted { why })))
    }

    async fn start(&self, goal: &Goal, tell: Tell<'_>) -> Result<Progress, RequestError> {
        let text = match self.text_to_start(goal).await? {
            Ok(text) => text,
            Err(standing) => {
                self.set_standing(&goal.id, standing);
                return Ok(Progress::Nothing);
            }
        };
        let request = NewRun { base: self.base().await?, ..self.new_run(&goal.id, text) };
        self.drive(&goal.id, runner::start(self.checkout.clone(), request), tell).await
    }

    /// A pull request starts from the branch that it merges into, so that none of the user's unpushed commits is published.
    async fn base(&self) -> Result<Option<Base>, RequestError> {
        let Some(Remote { forge, base, .. }) = &self.remote else { return Ok(None) };
        let head = self.checkout.fetch_tip(&forge.base_remote, base).await?.ok_or_else(|| {
            RequestError::obstacle(
                format!("`{}` has no branch `{base}`", forge.base_remote),
                "push it, or name another: --set base=BRANCH",
            )
        })?;
        Ok(Some(Base { tree: self.checkout.tree_of(&head).await?, head: Some(head) }))
    }

    async fn resume(
        &self,
        id: &RunId,
        request: ResumeRequest,
        tell: Tell<'_>,
    ) -> Result<Progress, RequestError> {
        // One that has only to open its pull request, or to hear of an approval, needs no agent.
        let reason = store::report(&self.checkout, id)?.reason;
        let is_free = request.follow_up.is_none()
            && matches!(reason, Some(Reason::PullRequestFailed | Reason::Review | Reason::ProcessDied));
        if !is_free && self.why_not_now().is_some() {
            return Ok(Progress::Nothing);
        }
        self.drive(id, runner::resume(self.checkout.clone(), id.clone(), request), tell).await
    }

    async fn drive(
        &self,
        id: &RunId,
        begin: impl Future<Output = Result<Runner, RequestError>>,
        tell: Tell<'_>,
    ) -> Result<Progress, RequestError> {
        self.account.borrow_mut().add(&self.checkout, id)?;
        let Some(runner) = self.stop.run_until_cancelled(Box::pin(begin)).await.transpose()? else {
            return Ok(Progress::Nothing);
        };
        self.set_standing(id, Standing::HasRun);
        tell(News::Began(id));
        // Nobody is there to answer a question, so each is dropped.
        let mut observer = |update: Update<'_>| {
            if let Update::Record(record, report) = update {
                tell(News::Record(record, report));
            }
        };
        let stopped = async {
            self.stop.cancelled().await;
            self.stop_reason.get()
        };
        let report = Box::pin(runner.sharing(self.limits.clone()).drive(&mut observer, stopped)).await;
        tell(News::Ended(&report));
        if let Some(reason) = report.reason.filter(|&reason| decision::is_common_to_all(reason)) {
            let why = format!(
                "run `{id}` has ended with {reason}, as any other would: {}",
                report.detail.as_deref().unwrap_or_default()
            );
            self.halt.replace(Some((reason, why)));
        }
        Ok(if follow::state_of(&self.checkout, &report).is_unfinished() {
            Progress::Failed
        } else {
            Progress::Worked
        })
    }

    /// Until there is nothing left to do, since the look after a round is what posts its answers.
    async fn follow(&self, id: &RunId, tell: Tell<'_>) -> Result<Progress, RequestError> {
        let (follower, mut progress) = (Follower::new(&self.checkout, id).await?, Progress::Nothing);
        loop {
            let Some(finding) = self.stop.run_until_cancelled(follower.look()).await else {
                return Ok(progress);
            };
            match finding? {
                Finding::Work(request) => match self.resume(id, *request, tell).await? {
                    Progress::Worked => progress = Progress::Worked,
                    other => return Ok(other),
                },
                Finding::GaveUp { why, .. } => {
                    let advice =
                        format!("go on by hand, or: autopilot resume {id} --from PHASE --note \"…\"");
                    self.set_standing(id, Standing::Refused(Obstacle::new(why, advice)));
                    return Ok(progress);
                }
                Finding::Idle | Finding::Ended | Finding::RunHasStopped => return Ok(progress),
            }
        }
    }

    async fn comment_on_issue(&self, goal: &Goal) -> Result<(), RequestError> {
        let (Text::OfIssue(issue), Some(Remote { forge, .. }), true) =
            (&goal.text, &self.remote, self.request.comments)
        else {
            return Ok(());
        };
        let Some(reason) = self.report_of(&goal.id)?.and_then(|report| report.reason_for_no_work()) else {
            return Ok(());
        };
        let reason = store::all_secrets(&self.checkout, &goal.id).await?.redact(&reason).into_owned();
        let words = format!(
            "autopilot has looked at this issue. Its agent says:\n\n{}",
            evidence::plain_paragraphs(&text::clip(&reason, 4000))
        );
        Ok(forge.comment_once(issue.number, &format!("reason-{:.16}", Digest::of(&reason)), &words).await?)
    }
}
