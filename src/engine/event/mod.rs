//! Everything that can happen in a run.
//!
//! A fold that has to account for every event (the engine's state, the report, the wording) has no `_` arm, so the compiler
//! points at it when an event is added. Code that only watches for a few events is not affected by a new one.

mod data;
mod groups;

use serde::{Deserialize, Serialize};

pub use self::data::{
    Ask, BaselineResult, Body, Checked, FollowUp, Handover, NextCommit, Reload, Reopening, Resume, Start,
    TurnEnd, Wait,
};
pub use self::groups::{
    AgentEvent, ApprovalEvent, AttemptEvent, CheckEvent, CommandEvent, CommitEvent, NoticeEvent, PersonEvent,
    PhaseEvent, RunEvent, SessionEvent, SpendEvent, ToolEvent, TurnEvent, WorktreeEvent,
};
use crate::facts::{CheckResult, NodePath, SessionId, Timestamp};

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

/// The groups exist only here. In the journal, each event is its name and its data.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, try_from = "Stored")]
pub enum Event {
    Run(RunEvent),
    Commit(CommitEvent),
    Person(PersonEvent),
    Phase(PhaseEvent),
    Worktree(WorktreeEvent),
    Approval(ApprovalEvent),
    Attempt(AttemptEvent),
    Session(SessionEvent),
    Turn(TurnEvent),
    Agent(AgentEvent),
    Spend(SpendEvent),
    Tool(ToolEvent),
    Command(CommandEvent),
    Check(CheckEvent),
    Notice(NoticeEvent),
}

#[derive(Deserialize)]
struct Stored {
    event: String,
    #[serde(default)]
    data: serde_json::Value,
}

impl TryFrom<Stored> for Event {
    type Error = serde_json::Error;

    fn try_from(Stored { event: name, data }: Stored) -> Result<Self, Self::Error> {
        use serde_json::{Value, from_value};
        let whole = Value::from_iter([("event", name.as_str().into()), ("data", data)]);
        match name.split_once('.').unwrap_or((&name, "")) {
            ("run", "seal" | "commit_refused" | "publish" | "pull_request" | "follow_up" | "land") => {
                from_value(whole).map(Self::Commit)
            }
            ("run", "label" | "attach") | ("message", _) => from_value(whole).map(Self::Person),
            ("run", _) => from_value(whole).map(Self::Run),
            ("phase" | "items" | "children", _) => from_value(whole).map(Self::Phase),
            ("worktree" | "merge", _) => from_value(whole).map(Self::Worktree),
            ("approval", _) => from_value(whole).map(Self::Approval),
            ("attempt", _) => from_value(whole).map(Self::Attempt),
            ("session", _) => from_value(whole).map(Self::Session),
            ("turn", _) => from_value(whole).map(Self::Turn),
            ("agent", "spend" | "overage" | "model" | "total_spent") => from_value(whole).map(Self::Spend),
            ("agent", _) => from_value(whole).map(Self::Agent),
            ("tool", _) => from_value(whole).map(Self::Tool),
            ("command", _) => from_value(whole).map(Self::Command),
            ("guard" | "check" | "checks", _) => from_value(whole).map(Self::Check),
            // This also reports a name that is not known.
            _ => from_value(whole).map(Self::Notice),
        }
    }
}

impl Event {
    pub fn warning(text: impl Into<String>) -> Self {
        Self::Notice(NoticeEvent::Warned { text: text.into() })
    }

    /// `name` is the step that can't be taken.
    pub fn step_failed(name: &str, why: &str) -> Self {
        Event::Attempt(AttemptEvent::StepFailed(Box::new(
            CheckResult { name: name.to_owned(), ..CheckResult::default() }.failing(why, why),
        )))
    }

    /// Whether losing this to a power cut would repeat paid work, or lose the way back to it.
    #[deny(clippy::wildcard_enum_match_arm)]
    pub fn must_be_durable(&self) -> bool {
        match self {
            Event::Run(RunEvent::Started(_))
            | Event::Run(RunEvent::Resumed(_))
            | Event::Run(RunEvent::Reloaded(_))
            | Event::Person(PersonEvent::MessageSent { .. })
            | Event::Person(PersonEvent::Labelled { .. })
            | Event::Person(PersonEvent::Attached { .. })
            | Event::Worktree(WorktreeEvent::MergeStarted { .. })
            | Event::Worktree(WorktreeEvent::Merged { .. })
            | Event::Run(RunEvent::Ended { .. })
            | Event::Turn(TurnEvent::Started { .. })
            | Event::Turn(TurnEvent::Ended(_))
            | Event::Command(CommandEvent::Started)
            | Event::Command(CommandEvent::Ended(_))
            | Event::Commit(
                CommitEvent::Published { .. }
                | CommitEvent::PullRequestSeen { .. }
                | CommitEvent::FollowUpDue(_)
                | CommitEvent::Landed { .. },
            ) => true,
            Event::Run(
                RunEvent::Settled { .. }
                | RunEvent::BaselineEnded { .. }
                | RunEvent::Waiting { .. }
                | RunEvent::Assigned { .. },
            )
            | Event::Commit(CommitEvent::Sealed { .. } | CommitEvent::RefusedByHooks { .. })
            | Event::Person(PersonEvent::MessagesDelivered { .. })
            | Event::Worktree(WorktreeEvent::Ready { .. } | WorktreeEvent::Conflicted { .. })
            | Event::Turn(TurnEvent::Paused | TurnEvent::Reminded { .. } | TurnEvent::Faulted { .. })
            | Event::Phase(_)
            | Event::Approval(_)
            | Event::Attempt(_)
            | Event::Session(_)
            | Event::Agent(_)
            | Event::Spend(_)
            | Event::Tool(_)
            | Event::Check(_)
            | Event::Notice(_) => false,
        }
    }

    /// Whether the run now waits for a person, or for so long that a person should be told.
    pub fn begins_a_long_wait(&self) -> bool {
        matches!(
            self,
            Event::Approval(ApprovalEvent::Asked(_))
                | Event::Tool(ToolEvent::PermissionAsked { .. })
                | Event::Run(RunEvent::Waiting { why: Wait::UsageLimit, .. })
        )
    }

    /// Whether this is the running commentary of a turn, which never changes what comes next.
    pub fn is_commentary(&self) -> bool {
        matches!(
            self,
            Event::Agent(AgentEvent::Message { .. })
                | Event::Agent(AgentEvent::Thought { .. })
                | Event::Agent(AgentEvent::Delegated(_))
                | Event::Tool(ToolEvent::Started { .. })
                | Event::Tool(ToolEvent::Ended { .. })
        )
    }
}
