//! The events of each group. Their names in the journal, and their fields, are its format.

use serde::{Deserialize, Serialize};

use super::data::{
    Ask, BaselineResult, Body, Checked, FollowUp, Handover, Reload, Reopening, Resume, Start, TurnEnd, Wait,
};
use crate::engine::{Ending, Failure};
use crate::facts::{
    self, Call, CheckResult, Claim, Commit, Digest, Explanation, Fault, Finding, Observation, Proof,
    PullRequest, SessionId, Subagent, Timestamp, Tree, Usage, Usd,
};
use crate::workflow::Outputs;

/// The run as a whole.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", content = "data")]
pub enum RunEvent {
    #[serde(rename = "run.start")]
    Started(Box<Start>),
    #[serde(rename = "run.resume")]
    Resumed(Resume),
    /// The run goes on with an edited workflow.
    #[serde(rename = "run.reload")]
    Reloaded(Box<Reload>),
    #[serde(rename = "run.end")]
    Ended { ending: Ending, verified: bool, handover: Box<Handover> },
    /// No agent is running any more, and this is the tree. `hidden` is what it fails to show, in words.
    #[serde(rename = "run.settle")]
    Settled { tree: Tree, hidden: Vec<String> },
    /// The final checks have run once, before any agent.
    #[serde(rename = "run.baseline")]
    BaselineEnded { results: Vec<BaselineResult>, tree: Tree },
    /// No turn starts before `until`.
    #[serde(rename = "run.wait")]
    Waiting { until: Timestamp, why: Wait },
    /// This worker of a cluster has the run now, or else none has.
    #[serde(rename = "run.assign")]
    Assigned { worker: Option<String> },
}

/// The run's branch: its commits, and what becomes of them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", content = "data")]
pub enum CommitEvent {
    /// The work is done. Published evidence ends here.
    #[serde(rename = "run.seal")]
    Sealed { handover: Box<Handover>, verified: bool },
    /// The repository's hooks have failed, or changed the work. `tree` is what they have left.
    #[serde(rename = "run.commit_refused")]
    RefusedByHooks { result: Box<CheckResult>, tree: Tree },
    #[serde(rename = "run.publish")]
    Published { branch: String, commit: Commit },
    /// The pull request as it is now. `pushed` is the commit that has just been pushed for it, if one has.
    #[serde(rename = "run.pull_request")]
    PullRequestSeen { pull_request: PullRequest, pushed: Option<Commit> },
    /// The run had ended, and has more to do. Its worktree is brought up to date when it is resumed.
    #[serde(rename = "run.follow_up")]
    FollowUpDue(Box<FollowUp>),
    /// `branch` has been moved to the run's commit.
    #[serde(rename = "run.land")]
    Landed { branch: String, commit: Commit },
}

/// What a person adds to a run from outside.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", content = "data")]
pub enum PersonEvent {
    /// An empty value removes the label.
    #[serde(rename = "run.label")]
    Labelled { key: String, value: String },
    /// A person has had the conversation in the agent's own CLI.
    #[serde(rename = "run.attach")]
    Attached { session: SessionId },
    /// From a person, for the agent.
    #[serde(rename = "message.send")]
    MessageSent {
        #[serde(serialize_with = "facts::verbatim")]
        id: String,
        text: String,
    },
    #[serde(rename = "message.deliver")]
    MessagesDelivered {
        #[serde(serialize_with = "facts::verbatim")]
        ids: Vec<String>,
    },
}

/// A phase or an item, across its attempts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", content = "data")]
pub enum PhaseEvent {
    /// It passed before the run was resumed.
    #[serde(rename = "phase.skip")]
    AlreadyPassed,
    /// Its condition does not hold.
    #[serde(rename = "phase.omit")]
    Skipped { when: String },
    /// It makes no more attempts.
    #[serde(rename = "phase.fail")]
    Failed(Ending),
    #[serde(rename = "phase.reopen")]
    Reopened(Reopening),
    /// The list is frozen for this visit.
    #[serde(rename = "items.list")]
    ItemsListed { items: Vec<String> },
    #[serde(rename = "items.select")]
    ItemsSelected { left_out: Vec<String> },
    /// Its items or its workflow's phases are over, and enough of them have passed.
    #[serde(rename = "children.end")]
    ChildrenEnded,
}

/// The worktree of a phase or an item, and its merge.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", content = "data")]
pub enum WorktreeEvent {
    #[serde(rename = "worktree.ready")]
    Ready { tree: Tree },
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
}

/// A phase that waits for a person or, without a phase, the review points that do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", content = "data")]
pub enum ApprovalEvent {
    #[serde(rename = "approval.ask")]
    Asked(Ask),
    #[serde(rename = "approval.grant")]
    Approved { tree: Tree },
    #[serde(rename = "approval.reject")]
    Rejected { note: String },
    /// The tree is no longer the one that was shown.
    #[serde(rename = "approval.lapse")]
    Lapsed,
    /// Nobody has answered.
    #[serde(rename = "approval.defer")]
    Deferred,
}

/// One attempt at a phase.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", content = "data")]
pub enum AttemptEvent {
    #[serde(rename = "attempt.start")]
    Started { tree: Tree },
    /// Its worktree could not be set up or cannot be merged, or its items could not be listed.
    #[serde(rename = "attempt.unready")]
    StepFailed(Box<CheckResult>),
    #[serde(rename = "attempt.outputs")]
    OutputsGiven { outputs: Outputs },
    /// It can't go on, for a reason that ends its item and not the run.
    #[serde(rename = "attempt.abandon")]
    Abandoned(Ending),
    #[serde(rename = "attempt.end")]
    Ended { verdict: Option<Claim>, failure: Option<Box<Failure>> },
}

/// The agent's conversation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", content = "data")]
pub enum SessionEvent {
    /// A process is ready on the session.
    #[serde(rename = "session.open")]
    Opened { resumed: bool, forked_from: Option<SessionId> },
    #[serde(rename = "session.compacting")]
    CompactionNeeded,
    #[serde(rename = "session.compacted")]
    Compacted,
    /// The phase goes on in a new session.
    #[serde(rename = "session.lose")]
    Lost { why: String },
}

/// One prompt, and the work that answers it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", content = "data")]
pub enum TurnEvent {
    #[serde(rename = "turn.start")]
    Started {
        #[serde(serialize_with = "facts::verbatim")]
        prompt_id: String,
        prompt: String,
    },
    /// The agent had stopped while it owed an `observed` check, and the turn goes on with this prompt.
    #[serde(rename = "turn.reminder")]
    Reminded { prompt: String },
    #[serde(rename = "turn.end")]
    Ended(TurnEnd),
    /// autopilot stopped the turn, or it was only there to compact. The attempt goes on in another.
    #[serde(rename = "turn.pause")]
    Paused,
    /// `progressed`: the model got some work done in this turn before the fault.
    #[serde(rename = "turn.fault")]
    Faulted { fault: Fault, progressed: bool },
}

/// What the agent says and does within a turn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", content = "data")]
pub enum AgentEvent {
    /// A line from the agent, verbatim.
    #[serde(rename = "agent.message")]
    Message { tag: String, body: Body },
    #[serde(rename = "agent.evidence")]
    EvidenceNoted { title: String, content: String },
    /// The turn that follows is this named agent's. `digest` is the hash of its definition.
    #[serde(rename = "agent.cast")]
    Chosen { name: String, source: String, digest: Digest },
    #[serde(rename = "agent.delegate")]
    Delegated(Subagent),
    /// A job of the Codex worker's has begun or, under the same id, ended.
    #[serde(rename = "agent.job")]
    CodexJob(Box<facts::Job>),
    /// A command of the agent's has made this branch.
    #[serde(rename = "agent.branch")]
    Branched { branch: String },
    #[serde(rename = "agent.pull_request")]
    PullRequestOpened { url: String },
    #[serde(rename = "agent.pull_request_merge")]
    PullRequestMerged { number: Option<String> },
    #[serde(rename = "agent.finding")]
    FindingNoted(Finding),
    #[serde(rename = "agent.thought")]
    Thought { text: String },
    #[serde(rename = "agent.explain")]
    Explained(Explanation),
    #[serde(rename = "agent.verdict")]
    VerdictGiven(Claim),
}

/// What the agent costs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", content = "data")]
pub enum SpendEvent {
    /// `meter` is the session's own running total, to settle with after a crash.
    #[serde(rename = "agent.spend")]
    Spent {
        usage: Usage,
        meter: Option<Usage>,
        /// Whether the cost is at Anthropic's list prices, although another server may have answered.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_estimate: bool,
    },
    /// The subscription has reached its limit, and what follows is paid for.
    #[serde(rename = "agent.overage")]
    OverageBegan { resets_at: Option<Timestamp> },
    #[serde(rename = "agent.model")]
    ModelChanged { from: String, to: String },
    /// The runs of its backlog have together spent their `budget`.
    #[serde(rename = "agent.total_spent")]
    TotalSpent { budget: Usd },
}

/// One of the agent's tool calls.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", content = "data")]
pub enum ToolEvent {
    #[serde(rename = "tool.start")]
    Started { call: Call, detail: String, denial: Option<String> },
    /// The call waits for a person. `detail` is not cut short.
    #[serde(rename = "tool.ask")]
    PermissionAsked {
        call: Call,
        detail: String,
        /// What else the call carries, such as the text that it would write.
        #[serde(default, skip_serializing_if = "String::is_empty")]
        content: String,
    },
    #[serde(rename = "tool.allow")]
    PermissionGiven { call: Call },
    /// A call that the hook let through was refused permission.
    #[serde(rename = "tool.deny")]
    Denied { call: Call, detail: String, denial: String },
    #[serde(rename = "tool.end")]
    Ended { call: Call, failed: bool, exit_code: Option<i32>, duration_ms: Option<u64> },
    #[serde(rename = "tool.observe")]
    Observed(Observation),
}

/// A phase's own command.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", content = "data")]
pub enum CommandEvent {
    #[serde(rename = "command.start")]
    Started,
    #[serde(rename = "command.end")]
    Ended(Box<CheckResult>),
}

/// The checks on a tree.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", content = "data")]
pub enum CheckEvent {
    /// `paths` that may not change were changed, and are put back. `kept` is the tree that holds the changes.
    #[serde(rename = "guard.restore")]
    Restored { paths: Vec<String>, kept: Tree },
    #[serde(rename = "check.start")]
    Started { name: String },
    #[serde(rename = "checks.end")]
    AllEnded(Box<Checked>),
    /// The proof of the run's tree against its base has become this.
    #[serde(rename = "checks.proof")]
    Concluded { tree: Tree, proof: Option<Box<Proof>> },
}

/// Something that the user should know, and that changes nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", content = "data")]
pub enum NoticeEvent {
    #[serde(rename = "warning")]
    Warned { text: String },
}
