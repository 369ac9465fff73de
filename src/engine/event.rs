//! Everything that can happen in a run. These types are the journal's format.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Ending, Failure, Outline, Outside, Pilot};
use crate::facts::{
    self, Call, CheckResult, Claim, Commit, Digest, Fault, FileChange, Finding, NodePath, Observation, RunId,
    SessionId, Subagent, Timestamp, Tree, Usage, Usd,
};
use crate::workflow::{EvidenceCommit, Inputs, Outputs, Transcript};

/// The version of the journal's format.
pub const FORMAT: u32 = 2;

/// An event that has its place in the journal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub seq: u64,
    pub at: Timestamp,
    #[serde(flatten)]
    pub scope: Scope,
    #[serde(flatten)]
    pub event: Event,
}

/// Where in the run an event happened. An event of the whole run has none of these.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Scope {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<NodePath>,
    /// Goes up each time the run comes back to the phase.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub visit: Option<u32>,
    /// Counts on through visits and resumes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempt: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<SessionId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", content = "data")]
pub enum Event {
    #[serde(rename = "run.start")]
    RunStarted(Box<Start>),
    #[serde(rename = "run.resume")]
    RunResumed(Resume),
    /// The run goes on with an edited workflow.
    #[serde(rename = "run.reload")]
    Reloaded(Box<Reload>),
    #[serde(rename = "run.end")]
    RunEnded { ending: Ending, verified: bool, handover: Box<Handover> },
    /// No agent is running any more, and this is the tree. `hidden` is what it fails to show, in words.
    #[serde(rename = "run.settle")]
    Settled { tree: Tree, hidden: Vec<String> },
    /// The final checks have run once, before any agent.
    #[serde(rename = "run.baseline")]
    BaselineEnded { results: Vec<BaselineResult>, tree: Tree },
    /// The work is done. Published evidence ends here.
    #[serde(rename = "run.seal")]
    Sealed { handover: Box<Handover>, verified: bool },
    /// The repository's hooks have failed, or changed the work. `tree` is what they have left.
    #[serde(rename = "run.commit_refused")]
    CommitRefused { result: Box<CheckResult>, tree: Tree },
    #[serde(rename = "run.publish")]
    Published { branch: String, commit: Commit },
    /// No turn starts before `until`.
    #[serde(rename = "run.wait")]
    Waiting { until: Timestamp, why: Wait },

    /// This worker of a cluster has the run now, or else none has.
    #[serde(rename = "run.assign")]
    Assigned { worker: Option<String> },
    /// An empty value removes the label.
    #[serde(rename = "run.label")]
    Labelled { key: String, value: String },
    /// A person has had the conversation in the agent's own CLI.
    #[serde(rename = "run.attach")]
    Attached { session: SessionId },
    /// From a person, for the agent.
    #[serde(rename = "message.send")]
    Sent {
        #[serde(serialize_with = "facts::verbatim")]
        id: String,
        text: String,
    },
    #[serde(rename = "message.deliver")]
    Delivered {
        #[serde(serialize_with = "facts::verbatim")]
        ids: Vec<String>,
    },

    /// It passed before the run was resumed.
    #[serde(rename = "phase.skip")]
    PhaseSkipped,
    /// Its condition does not hold.
    #[serde(rename = "phase.omit")]
    PhaseOmitted { when: String },
    /// It makes no more attempts.
    #[serde(rename = "phase.fail")]
    PhaseFailed(Ending),
    #[serde(rename = "phase.reopen")]
    PhaseReopened(Reopening),

    /// The list is frozen for this visit.
    #[serde(rename = "items.list")]
    ItemsListed { items: Vec<String> },
    #[serde(rename = "items.select")]
    ItemsSelected { left_out: Vec<String> },
    /// Its items or its workflow's phases are over, and enough of them have passed.
    #[serde(rename = "children.end")]
    ChildrenEnded,

    #[serde(rename = "worktree.ready")]
    WorktreeReady { tree: Tree },
    /// The files of the outer tree are about to be changed.
    #[serde(rename = "merge.start")]
    MergeStarted { before: Tree, after: Tree },
    /// `tree` is what the workspace `into` holds now. There is none if the node only reads.
    #[serde(rename = "merge.end")]
    Merged {
        #[serde(serialize_with = "facts::verbatim")]
        into: String,
        tree: Option<Tree>,
    },
    /// `tree` is the work merged onto the outer tree `base`, with the conflicts in `paths` marked.
    #[serde(rename = "merge.conflict")]
    Conflicted { paths: Vec<String>, base: Tree, tree: Tree },

    #[serde(rename = "approval.ask")]
    ApprovalAsked(Ask),
    #[serde(rename = "approval.grant")]
    Approved { tree: Tree },
    #[serde(rename = "approval.reject")]
    Rejected { note: String },
    /// The tree is no longer the one that was shown.
    #[serde(rename = "approval.lapse")]
    ApprovalLapsed,
    /// Nobody has answered.
    #[serde(rename = "approval.defer")]
    ApprovalDeferred,

    #[serde(rename = "attempt.start")]
    AttemptStarted { tree: Tree },
    /// Its worktree could not be set up or cannot be merged, or its items could not be listed.
    #[serde(rename = "attempt.unready")]
    Unready(Box<CheckResult>),
    #[serde(rename = "attempt.outputs")]
    OutputsGiven { outputs: Outputs },
    /// It can't go on, for a reason that ends its item and not the run.
    #[serde(rename = "attempt.abandon")]
    AttemptAbandoned(Ending),
    #[serde(rename = "attempt.end")]
    AttemptEnded { verdict: Option<Claim>, failure: Option<Box<Failure>> },

    /// A process is ready on the session.
    #[serde(rename = "session.open")]
    SessionOpened { resumed: bool, forked_from: Option<SessionId> },
    #[serde(rename = "session.compacting")]
    CompactionNeeded,
    #[serde(rename = "session.compacted")]
    SessionCompacted,
    /// The phase goes on in a new session.
    #[serde(rename = "session.lose")]
    SessionLost { why: String },

    #[serde(rename = "turn.start")]
    TurnStarted {
        #[serde(serialize_with = "facts::verbatim")]
        prompt_id: String,
        prompt: String,
    },
    #[serde(rename = "turn.end")]
    TurnEnded(TurnEnd),
    /// autopilot stopped the turn, or it was only there to compact. The attempt goes on in another.
    #[serde(rename = "turn.pause")]
    TurnPaused,
    /// `progressed`: the model got some work done in this turn before the fault.
    #[serde(rename = "turn.fault")]
    Faulted { fault: Fault, progressed: bool },

    /// A line from the agent, verbatim.
    #[serde(rename = "agent.message")]
    Message { tag: String, body: Body },
    #[serde(rename = "agent.evidence")]
    Noted { title: String, content: String },
    /// The turn that follows is this named agent's. `digest` is the hash of its definition.
    #[serde(rename = "agent.cast")]
    AgentNamed { name: String, source: String, digest: Digest },
    #[serde(rename = "agent.delegate")]
    Delegated(Subagent),
    /// A job of the Codex worker's has begun or, under the same id, ended.
    #[serde(rename = "agent.job")]
    Worked(Box<facts::Job>),
    /// A command of the agent's has made this branch.
    #[serde(rename = "agent.branch")]
    Branched { branch: String },
    #[serde(rename = "agent.pull_request")]
    PullRequestOpened { url: String },
    #[serde(rename = "agent.pull_request_merge")]
    PullRequestMerged { number: Option<String> },
    #[serde(rename = "agent.finding")]
    Found(Finding),
    #[serde(rename = "agent.thought")]
    Thought { text: String },
    #[serde(rename = "agent.verdict")]
    Claimed(Claim),
    /// `meter` is the session's own running total, to settle with after a crash.
    #[serde(rename = "agent.spend")]
    Spent { usage: Usage, meter: Option<Usage> },
    /// The subscription has reached its limit, and what follows is paid for.
    #[serde(rename = "agent.overage")]
    OverageBegan { resets_at: Option<Timestamp> },
    #[serde(rename = "agent.model")]
    ModelChanged { from: String, to: String },

    #[serde(rename = "tool.start")]
    ToolStarted { call: Call, detail: String, denial: Option<String> },
    /// The call waits for a person. `detail` is not cut short.
    #[serde(rename = "tool.ask")]
    PermissionAsked { call: Call, detail: String },
    #[serde(rename = "tool.allow")]
    PermissionGiven { call: Call },
    /// A call that the hook let through was refused permission.
    #[serde(rename = "tool.deny")]
    ToolDenied { call: Call, detail: String, denial: String },
    #[serde(rename = "tool.end")]
    ToolEnded { call: Call, failed: bool, exit_code: Option<i32>, duration_ms: Option<u64> },
    #[serde(rename = "tool.observe")]
    Observed(Observation),

    #[serde(rename = "command.start")]
    CommandStarted,
    #[serde(rename = "command.end")]
    CommandEnded(Box<CheckResult>),
    /// `paths` that may not change were changed, and are put back. `kept` is the tree that holds the changes.
    #[serde(rename = "guard.restore")]
    Restored { paths: Vec<String>, kept: Tree },
    #[serde(rename = "check.start")]
    CheckStarted { name: String },
    #[serde(rename = "checks.end")]
    ChecksEnded(Box<Checked>),

    #[serde(rename = "warning")]
    Warned { text: String },
}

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
}

impl Handover {
    /// For a tree of which nothing more is known.
    pub fn bare(tree: Tree) -> Self {
        Self { tree, changes: Vec::new(), by_products: Vec::new(), listing: None, short_listing: None }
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

impl Event {
    /// `name` is the step that can't be taken.
    pub fn unready(name: &str, why: &str) -> Self {
        Self::Unready(Box::new(
            CheckResult { name: name.to_owned(), ..CheckResult::default() }.failing(why, why),
        ))
    }

    /// Whether losing this to a power cut would repeat paid work, or lose the way back to it.
    pub fn must_be_durable(&self) -> bool {
        matches!(
            self,
            Self::RunStarted(_)
                | Self::RunResumed(_)
                | Self::Reloaded(_)
                | Self::Sent { .. }
                | Self::Labelled { .. }
                | Self::Attached { .. }
                | Self::MergeStarted { .. }
                | Self::Merged { .. }
                | Self::RunEnded { .. }
                | Self::TurnStarted { .. }
                | Self::TurnEnded(_)
                | Self::CommandStarted
                | Self::CommandEnded(_)
                | Self::Published { .. }
        )
    }

    /// Whether the run now waits for a person, or for so long that a person should be told.
    pub fn begins_a_long_wait(&self) -> bool {
        matches!(
            self,
            Self::ApprovalAsked(_)
                | Self::PermissionAsked { .. }
                | Self::Waiting { why: Wait::UsageLimit, .. }
        )
    }

    /// Whether this is the running commentary of a turn, which never changes what comes next.
    pub fn is_commentary(&self) -> bool {
        matches!(
            self,
            Self::Message { .. }
                | Self::Thought { .. }
                | Self::Delegated(_)
                | Self::ToolStarted { .. }
                | Self::ToolEnded { .. }
        )
    }
}
