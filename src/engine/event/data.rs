//! What the larger events carry. These types are part of the journal's format.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::engine::{Base, Outline, Outside, Pilot};
use crate::facts::{
    self, CheckResult, Commit, Digest, FileChange, NodePath, PullRequestTarget, RunId, SessionId, Tree, Usd,
};
use crate::workflow::{EvidenceCommit, Inputs, Transcript};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Start {
    pub format: u32,
    /// The version of autopilot.
    pub version: String,
    pub run_id: RunId,
    pub workflow: String,
    pub workflow_digest: Digest,
    #[serde(serialize_with = "facts::verbatim")]
    pub phases: Vec<Outline>,
    #[serde(default = "all_of_it")]
    pub evidence_commit: EvidenceCommit,
    pub transcript: Transcript,
    pub goal: String,
    pub inputs: BTreeMap<String, String>,
    pub labels: BTreeMap<String, String>,
    /// `--model`.
    pub model: Option<String>,
    pub budget_usd: Option<Usd>,
    pub rehearsal: bool,
    /// The commit that was checked out, if there is one.
    pub head: Option<Commit>,
    /// The project directory, relative to the top of the working tree.
    #[serde(serialize_with = "facts::verbatim")]
    pub project: PathBuf,
    pub tree: Tree,
    /// Whether the run has a worktree of its own in place of the user's checkout.
    pub worktree: bool,
    pub pilot: Pilot,
    /// The conversation from outside that its shared session goes on with.
    pub session: Option<SessionId>,
    /// The name of its branch, if the workflow has chosen one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
    /// The branch that was checked out, which is where `land` puts the work.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checked_out: Option<String>,
    /// Where a backlog wants its pull request, whatever the workflow says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pull_request: Option<PullRequestTarget>,
}

impl Start {
    pub fn branch(&self) -> String {
        self.branch.clone().unwrap_or_else(|| self.run_id.usual_branch())
    }
}

/// What has happened to finished work, and has to be dealt with: review comments, failed checks, or new commits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FollowUp {
    /// Each in a few words.
    pub causes: Vec<String>,
    /// The forge's ids of what it deals with, so that nothing is dealt with twice.
    #[serde(serialize_with = "facts::verbatim")]
    pub events: Vec<String>,
    /// What the agent is told. Without it, only the final checks run.
    pub task: Option<String>,
    /// For its commit, unless the agent writes a message.
    pub subject: String,
    /// The run's tree until now, and the same with the new commits merged into it.
    pub before: Tree,
    pub tree: Tree,
    pub conflicts: Vec<String>,
    /// If it has moved.
    pub base: Option<Base>,
    /// The new base lacks commits that the old one had, and their changes have been taken out of the work.
    pub leaves_out_commits: bool,
    /// If commits have been merged.
    pub next_commit: Option<NextCommit>,
    /// Where the pull request is, and the commit that its branch is on.
    pub pull_request: Option<(PullRequestTarget, Option<Commit>)>,
}

/// What the run's next commit has to follow.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NextCommit {
    /// Where the run's local branch was when this was worked out.
    pub tip: Option<Commit>,
    pub parents: Vec<Commit>,
}

/// A journal of format 1 does not say, since its evidence was always committed whole.
fn all_of_it() -> EvidenceCommit {
    EvidenceCommit::All
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reload {
    /// Counted over the run.
    pub number: u32,
    pub workflow_digest: Digest,
    #[serde(serialize_with = "facts::verbatim")]
    pub phases: Vec<Outline>,
    pub inputs: Inputs,
    /// If the edit has changed it.
    pub budget_usd: Option<Usd>,
    /// The phases that had begun, and start afresh.
    pub invalidated: Vec<NodePath>,
    pub removed: Vec<NodePath>,
}

/// The nodes that run again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reopening {
    /// The node whose failure sent the run back.
    pub by: Option<NodePath>,
    /// These begin a new visit.
    pub reset: Vec<NodePath>,
    /// These keep their list, their worktree, and those of their children that are not named.
    pub kept: Vec<NodePath>,
    /// These get the failure to answer.
    pub told: Vec<NodePath>,
}

/// All results hold for `tree`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checked {
    pub results: Vec<CheckResult>,
    pub tree: Tree,
    /// Only final checks ran: after a merge, or on a tree that was changed outside any phase.
    #[serde(rename = "recheck")]
    pub is_recheck: bool,
    /// Those of the phase's directory.
    pub files: BTreeMap<String, Digest>,
    /// The attempt's.
    pub diff: Option<Digest>,
    /// Whether final checks among them could see something that the tree does not show.
    pub saw_hidden: bool,
}

/// A request for a person's approval.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "WaitingApproval")]
pub struct Ask {
    /// Counted over the run.
    pub number: u32,
    pub phase: NodePath,
    /// The approval holds for this tree alone.
    pub tree: Tree,
    /// The phase or item whose worktree holds that tree, unless the run's own does.
    pub worktree: Option<NodePath>,
    /// Whether it is for the proof's review points, which are those of the checks of `phase`.
    #[serde(default)]
    pub is_review: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BaselineResult {
    pub check: String,
    pub command: String,
    pub summary: String,
    /// Why a lost test might not show.
    pub gap: Option<String>,
    /// The hash of the list of its tests and their results, if its output names any.
    pub tests: Option<Digest>,
    #[serde(default)]
    pub failed: bool,
    /// The first 200 of those that failed.
    #[serde(default)]
    pub failing_tests: Vec<String>,
}

/// The tree that a run leaves.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Handover {
    pub tree: Tree,
    /// Since the run started.
    pub changes: Vec<FileChange>,
    /// Files that checks made, and that are not in the tree.
    pub by_products: Vec<String>,
    /// The blob that lists the tree.
    pub listing: Option<Digest>,
    /// A listing that is short enough for the summary.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub short_listing: Option<String>,
    /// The blob with the patch of all the changes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub diff: Option<Digest>,
}

impl Handover {
    /// For a tree of which nothing more is known.
    pub fn bare(tree: Tree) -> Self {
        Self {
            tree,
            changes: Vec::new(),
            by_products: Vec::new(),
            listing: None,
            short_listing: None,
            diff: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Resume {
    /// Whether attempts and stall counts start afresh.
    pub granted: bool,
    pub budget_usd: Option<Usd>,
    pub note: Option<String>,
    /// In place of the one so far.
    pub pilot: Option<Pilot>,
    /// Items that have failed, to go on without.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub give_up: Vec<NodePath>,
    pub tree: Tree,
    /// Whether the run's branch is there.
    pub has_branch: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outside: Option<Box<Outside>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Wait {
    Backoff,
    BreakerOpen,
    UsageLimit,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TurnEnd {
    /// Why the turn did not run to its end, in the agent's words.
    pub cut_short: Option<String>,
    pub last_message: String,
    #[serde(serialize_with = "facts::verbatim")]
    pub last_message_id: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Body {
    Text(String),
    Blob(Digest),
}
