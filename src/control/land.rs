//! `land`: merges a branch into a run's work, has the run prove the result, and only then moves that branch.

use std::time::Duration;

use super::{CleanOptions, Step, clean};
use crate::engine::{CommitEvent, Run, Status};
use crate::error::RequestError;
use crate::evidence::Report;
use crate::facts::{Commit, RunId};
use crate::runner::{self, BaseBranch, FollowUpRequest, Incoming, ResumeRequest};
use crate::store;
use crate::workspace::{self, Workspace};

/// How often the branch may move on while the work is being proven against it.
const MOST_ROUNDS: usize = 5;

pub enum Landing {
    /// `cleaning` is what has been done with the run's worktree.
    Landed {
        branch: String,
        commit: Commit,
        cleaning: Vec<Step>,
    },
    /// The merged work has not been verified, and the branch is where it was.
    Unproven {
        branch: String,
        report: Box<Report>,
    },
    Interrupted,
}

/// `resume` takes the run to its next end, and gives `None` if it was interrupted before it began.
pub async fn land(
    checkout: &Workspace,
    id: &RunId,
    onto: Option<String>,
    resume: impl AsyncFn(ResumeRequest) -> Result<Option<Report>, RequestError>,
) -> Result<Landing, RequestError> {
    let run = store::replay(checkout, store::start(checkout, id)?)?;
    require_work_to_land(checkout, &run, &store::report(checkout, id)?)?;
    let branch = target_branch(checkout, &run, onto).await?;
    // Two that land at once would each prove the work against a tip that the other is about to move.
    let _turn = loop {
        match workspace::try_lock_file(&checkout.lock_file("land.lock"))? {
            Some(lock) => break lock,
            None => tokio::time::sleep(Duration::from_millis(200)).await,
        }
    };
    // A person's decision is about the tree as it is, so the run has to hear of it before anything is merged.
    let has_decision = store::pending_decision(checkout, &store::report(checkout, id)?).is_some();
    if has_decision && resume(ResumeRequest { is_retry: true, ..ResumeRequest::default() }).await?.is_none() {
        return Ok(Landing::Interrupted);
    }
    for _ in 0..MOST_ROUNDS {
        let (run, tip) = (store::replay(checkout, run.start().clone())?, tip_of(checkout, &branch).await?);
        let report = store::report(checkout, id)?;
        let base = BaseBranch { name: branch.clone(), remote: None, tip: tip.clone() };
        let incoming = Incoming { base: Some(base), pull_request: None };
        if let Some(commit) = &report.commit {
            let has_own_tip =
                checkout.branch_tip(&run.start().branch()).await.is_none_or(|own| own == *commit);
            if has_own_tip && report.verified && checkout.is_ancestor(&commit.0, &tip.0).await {
                return finish(checkout, &report, branch, commit.clone()).await;
            }
        }
        checkout
            .require_room_on(&branch, &checkout.changed_paths(&run.base().tree, run.tree()).await?)
            .await?;

        let follow_up = Some(FollowUpRequest { incoming, ..FollowUpRequest::default() });
        let Some(report) = resume(ResumeRequest { follow_up, ..ResumeRequest::default() }).await? else {
            return Ok(Landing::Interrupted);
        };
        let is_proven = report.verified && report.published_tree.as_ref() == Some(&report.tree);
        let Some(commit) = report.commit.clone().filter(|_| is_proven) else {
            return Ok(Landing::Unproven { branch, report: Box::new(report) });
        };
        let tip = tip_of(checkout, &branch).await?;
        if checkout.is_ancestor(&tip.0, &commit.0).await {
            checkout.fast_forward(&branch, &tip, &commit).await.map_err(|error| {
                RequestError::obstacle(
                    format!("the work is proven, but `{branch}` was not moved: {error}"),
                    format!("when that is out of the way: autopilot land {id}"),
                )
            })?;
            return finish(checkout, &report, branch, commit).await;
        }
    }
    let cause =
        format!("`{branch}` has moved each of the {MOST_ROUNDS} times that the work was proven against it");
    Err(RequestError::obstacle(cause, format!("try again when it is quieter: autopilot land {id}")))
}

/// Whether somebody has moved the run's branch since its report was written.
pub async fn has_branch_moved(checkout: &Workspace, report: &Report) -> bool {
    let Some((branch, commit)) = report.branch.as_ref().zip(report.commit.as_ref()) else { return false };
    checkout.branch_tip(branch).await.is_some_and(|tip| tip != *commit)
}

/// Whether somebody has changed the run's worktree since its report was written.
pub async fn is_worktree_edited(checkout: &Workspace, report: &Report) -> Result<bool, RequestError> {
    let own = store::workspace_for(checkout, report);
    Ok(report.worktree && own.root().exists() && own.snapshot().await? != report.tree)
}

pub(super) fn require_work_to_land(
    checkout: &Workspace,
    run: &Run,
    report: &Report,
) -> Result<(), RequestError> {
    let id = &report.run_id;
    let has_begun_to_land =
        !report.follow_ups.is_empty() || store::pending_decision(checkout, report).is_some();
    let (cause, advice) = if !report.worktree {
        (
            "has worked in your checkout, so its work is there already".to_owned(),
            "commit it with git".to_owned(),
        )
    } else if store::is_on_cluster(checkout, id) {
        (
            "is on a cluster".to_owned(),
            format!(
                "merge its branch with git, and check that with `autopilot verify`: {}",
                run.start().branch()
            ),
        )
    } else if let Some(pull_request) = report.pull_request.as_ref().filter(|it| !it.closed) {
        (
            format!("has a pull request: {pull_request}"),
            format!("merge that; to keep it up to date: autopilot follow {id}"),
        )
    } else if has_begun_to_land || (report.verified && report.commit.is_some()) {
        return Ok(());
    } else if report.status == Status::Passed && report.commit.is_none() {
        ("has changed nothing".to_owned(), format!("see why: autopilot status {id}"))
    } else {
        (
            format!("is not verified; it stands as: {}", report.headline()),
            format!("see what it needs: autopilot status {id}"),
        )
    };
    Err(RequestError::obstacle(format!("run `{id}` {cause}"), advice))
}

pub(super) async fn target_branch(
    checkout: &Workspace,
    run: &Run,
    onto: Option<String>,
) -> Result<String, RequestError> {
    let branch = onto.or(run.start().checked_out.clone()).or(checkout.branch_of_checkout().await);
    branch.filter(|branch| *branch != run.start().branch()).ok_or_else(|| {
        RequestError::Usage(
            "it is not clear which branch the work is to land on\n  name it: --onto BRANCH".to_owned(),
        )
    })
}

async fn tip_of(checkout: &Workspace, branch: &str) -> Result<Commit, RequestError> {
    let tip = if checkout.is_branch_name(branch).await { checkout.branch_tip(branch).await } else { None };
    tip.ok_or_else(|| {
        RequestError::Usage(format!("there is no local branch `{branch}`\n  name another: --onto BRANCH"))
    })
}

async fn finish(
    checkout: &Workspace,
    report: &Report,
    branch: String,
    commit: Commit,
) -> Result<Landing, RequestError> {
    if report.landed_on.as_ref() != Some(&branch) {
        let landed = CommitEvent::Landed { branch: branch.clone(), commit: commit.clone() };
        runner::note_delivery(checkout, &report.run_id, landed).await?;
    }
    let cleaning = clean(checkout, &report.run_id, &CleanOptions::ONLY_WORKTREES).await?;
    Ok(Landing::Landed { branch, commit, cleaning })
}
