//! Everything that can happen in a run. These types are the journal's format.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Ending, Failure};
use crate::facts::{
    Call, CheckResult, Claim, Commit, Digest, Fault, FileChange, NodePath, Observation, RunId, SessionId,
    Timestamp, Tree, Usage, Usd,
};
use crate::workflow::Transcript;

/// The version of the journal's format.
pub const FORMAT: u32 = 1;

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
    #[serde(rename = "run.end")]
    RunEnded { ending: Ending, verified: bool, handover: Handover },
    /// No agent is running any more, and this is the tree. `hidden` is what it fails to show, in words.
    #[serde(rename = "run.settle")]
    Settled { tree: Tree, hidden: Vec<String> },
    /// The final checks have run once, before any agent.
    #[serde(rename = "run.baseline")]
    BaselineEnded { results: Vec<BaselineResult>, tree: Tree },
    /// The work is done and verified. Published evidence ends here.
    #[serde(rename = "run.seal")]
    Sealed(Handover),
    #[serde(rename = "run.publish")]
    Published { branch: String, commit: Commit },
    /// No turn starts before `until`.
    #[serde(rename = "run.wait")]
    Waiting { until: Timestamp, why: Wait },

    /// It passed before the run was resumed.
    #[serde(rename = "phase.skip")]
    PhaseSkipped,
    /// The phase runs again, and so does `also`. `by` is the phase whose failure sent the run back.
    #[serde(rename = "phase.reopen")]
    PhaseReopened { by: Option<NodePath>, also: Vec<NodePath> },

    #[serde(rename = "approval.ask")]
    ApprovalAsked(Ask),
    #[serde(rename = "approval.grant")]
    Approved { tree: Tree },
    #[serde(rename = "approval.reject")]
    Rejected { note: String },
    /// Nobody has answered.
    #[serde(rename = "approval.defer")]
    ApprovalDeferred,

    #[serde(rename = "attempt.start")]
    AttemptStarted { tree: Tree },
    #[serde(rename = "attempt.end")]
    AttemptEnded { verdict: Option<Claim>, failure: Option<Box<Failure>> },

    /// A process is ready on the session.
    #[serde(rename = "session.open")]
    SessionOpened { resumed: bool },
    #[serde(rename = "session.compacting")]
    CompactionNeeded,
    #[serde(rename = "session.compacted")]
    SessionCompacted,
    /// The phase goes on in a new session.
    #[serde(rename = "session.lose")]
    SessionLost { why: String },

    #[serde(rename = "turn.start")]
    TurnStarted { prompt_id: String, prompt: String },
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
    #[serde(rename = "agent.note")]
    Noted { title: String, content: String },
    #[serde(rename = "agent.verdict")]
    Claimed(Claim),
    /// `meter` is the session's own running total, to settle with after a crash.
    #[serde(rename = "agent.spend")]
    Spent { usage: Usage, meter: Usage },
    #[serde(rename = "agent.model")]
    ModelChanged { from: String, to: String },

    #[serde(rename = "tool.start")]
    ToolStarted { call: Call, detail: String, denial: Option<String> },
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
    /// Read-only `paths` were changed and are put back. `kept` is the tree that holds the changes.
    #[serde(rename = "guard.restore")]
    Restored { paths: Vec<String>, kept: Tree },
    #[serde(rename = "check.start")]
    CheckStarted { name: String },
    /// All results hold for `tree`. `files` are those of the phase's directory, and `diff` is the attempt's.
    #[serde(rename = "checks.end")]
    ChecksEnded {
        results: Vec<CheckResult>,
        tree: Tree,
        files: BTreeMap<String, Digest>,
        diff: Option<Digest>,
        /// Whether final checks among them could see something that the tree does not show.
        saw_hidden: bool,
    },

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
    pub phases: Vec<Outline>,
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
    pub project: PathBuf,
    pub tree: Tree,
}

/// A request for a person's approval.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Ask {
    /// Counted over the run.
    pub number: u32,
    pub phase: NodePath,
    /// The approval holds for this tree alone.
    pub tree: Tree,
}

/// A phase's place in the graph.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outline {
    pub name: NodePath,
    pub needs: Vec<NodePath>,
    pub on_fail: Option<NodePath>,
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
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Resume {
    /// Whether attempts and stall counts start afresh.
    pub granted: bool,
    pub budget_usd: Option<Usd>,
    pub note: Option<String>,
    pub tree: Tree,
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
    pub last_message_id: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Body {
    Text(String),
    Blob(Digest),
}

impl Event {
    /// Whether losing this to a power cut would repeat paid work, or lose the way back to it.
    pub fn must_be_durable(&self) -> bool {
        matches!(
            self,
            Self::RunStarted(_)
                | Self::RunResumed(_)
                | Self::RunEnded { .. }
                | Self::TurnStarted { .. }
                | Self::TurnEnded(_)
                | Self::CommandStarted
                | Self::CommandEnded(_)
                | Self::Published { .. }
        )
    }

    /// Whether this is the running commentary of a turn, which never changes what comes next.
    pub fn is_commentary(&self) -> bool {
        matches!(self, Self::Message { .. } | Self::ToolStarted { .. } | Self::ToolEnded { .. })
    }
}
