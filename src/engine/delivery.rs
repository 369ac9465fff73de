//! Handing the work over: when the run's branch needs a commit, and when its pull request has to be brought up to date.

use super::{Ending, Job, Next, NextCommit, Reason, Run};
use crate::facts::{Commit, ProofResult, PullRequest, PullRequestTarget, Tree};
use crate::text;

#[derive(Debug, Default)]
pub(super) struct Delivery {
    /// The tree that was last sealed, and the last that reached the branch, each with whether it was verified.
    pub sealed: Option<(Tree, bool)>,
    pub published: Option<(Tree, bool)>,
    /// The last commit that the run has made.
    commit: Option<Commit>,
    pub next_commit: Option<NextCommit>,
    pub pull_request: Option<PullRequest>,
    /// What the branch was last known to be on at the remote.
    pub pushed: Option<Commit>,
    /// That of a pull request which `follow` has found.
    pub found_target: Option<PullRequestTarget>,
    /// The run's inputs or its workflow have changed since the pull request was described.
    pub has_stale_description: bool,
    /// The tip of the branch that a follow-up has last made the run's base.
    pub base_tip: Option<Commit>,
    pub has_left_out_commits: bool,
}

impl Delivery {
    pub fn note_commit(&mut self, commit: &Commit) {
        (self.published, self.commit, self.next_commit) = (self.sealed.take(), Some(commit.clone()), None);
    }

    pub fn note_pull_request(&mut self, pull_request: &PullRequest, pushed: Option<&Commit>) {
        self.pull_request = Some(pull_request.clone());
        self.pushed = pushed.cloned().or(self.pushed.take());
        self.has_stale_description &= pushed.is_none();
    }
}

impl Run {
    /// The tree that last reached the run's branch.
    pub fn published(&self) -> Option<&Tree> {
        self.delivery.published.as_ref().map(|(tree, _)| tree)
    }

    pub fn last_commit(&self) -> Option<&Commit> {
        self.delivery.commit.as_ref()
    }

    pub fn next_commit(&self) -> Option<&NextCommit> {
        self.delivery.next_commit.as_ref()
    }

    pub fn pull_request(&self) -> Option<&PullRequest> {
        self.delivery.pull_request.as_ref()
    }

    /// What the branch was last known to be on at the remote.
    pub fn pushed(&self) -> Option<&Commit> {
        self.delivery.pushed.as_ref()
    }

    /// The last commit that the run itself has taken from the branch that its work is to be merged into.
    pub fn base_tip(&self) -> Option<&Commit> {
        self.delivery.base_tip.as_ref().or(self.start.pull_request.as_ref().and(self.start.head.as_ref()))
    }

    /// Whether the changes of some commits have been taken out of the work, because its base has lost them.
    pub fn has_left_out_commits(&self) -> bool {
        self.delivery.has_left_out_commits
    }

    /// Whether its pull request is open, and lacks its last commit.
    pub fn has_unpushed_commit(&self) -> bool {
        let Delivery { commit, pushed, pull_request, .. } = &self.delivery;
        let is_open = pull_request.as_ref().is_some_and(PullRequest::is_open);
        is_open && commit.is_some() && pushed != commit && self.pull_request_target().is_some()
    }

    /// `None` if the run opens no pull request. The preflight has seen to it that the workflow's templates render.
    pub fn pull_request_target(&self) -> Option<PullRequestTarget> {
        let of_workflow =
            || self.workflow.delivery.pull_request(&self.start.run_id, &self.inputs).ok().flatten();
        self.delivery.found_target.clone().or(self.start.pull_request.clone()).or_else(of_workflow)
    }

    /// For a run whose final checks hold on the tree as it is.
    pub fn is_verified(&self) -> bool {
        self.reasons_unverified().is_empty()
            && self.proof().is_none_or(|it| it.result != ProofResult::NeedsReview)
    }

    /// Whether the run's branch holds the tree, with evidence that says as much of it as can be said.
    pub(super) fn is_published(&self) -> bool {
        let is_current = |(tree, was_verified): &(Tree, bool)| {
            *tree == self.tree && (*was_verified || !self.is_verified())
        };
        self.delivery.published.as_ref().is_some_and(is_current) && self.delivery.next_commit.is_none()
    }

    /// What is left to do for a run that has nothing else to do, or `None` if its work is where it belongs.
    pub(super) fn hand_over(&self) -> Option<Next> {
        // Work that has been taken back has to come off the branch too.
        let has_work = self.tree != self.base.tree
            || self.delivery.next_commit.is_some()
            || self.last_commit().is_some();
        if !(self.start.worktree && has_work) {
            return None;
        } else if !self.is_published() {
            return Some(Next::job(Job::Publish));
        }
        let (target, Delivery { commit, pushed, pull_request, has_stale_description, .. }) =
            (self.pull_request_target()?, &self.delivery);
        let is_current =
            |it: &PullRequest| pushed == commit && it.draft != self.is_verified() && !has_stale_description;
        if pull_request.as_ref().is_some_and(|it| is_current(it) || !it.is_open()) {
            None
        } else if self.is_verified() || target.allows_draft {
            Some(Next::job(Job::PullRequest))
        } else {
            let detail =
                format!("nothing was pushed, because {}", text::some_of(&self.reasons_unverified(), 5));
            Some(Next::End(Ending::new(Reason::NotVerified, detail)))
        }
    }

    /// The same for a run that is about to wait for a person to accept its review points.
    pub(super) fn hand_over_as_draft(&self) -> Option<Next> {
        self.pull_request_target().filter(|target| target.allows_draft).and_then(|_| self.hand_over())
    }
}
