//! Plain data that the outside world reports and the engine judges.
//!
//! Both sides import these types, so neither has to import the other. All of them are stored in journals.

mod change;
mod check;
mod ids;
mod obstacle;
mod path;
mod proof;
mod pull_request;
mod spend;
mod tool;

use std::fmt;

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::change::{Bearing, ChangeKind, FileChange, Hunk, ReadOnlyTrees};
pub use self::check::{CheckResult, Counts};
pub use self::ids::{Commit, Digest, NAME_RULE, RunId, SessionId, Tree, VERBATIM, is_name, verbatim};
pub use self::obstacle::Obstacle;
pub use self::path::NodePath;
pub use self::proof::{
    Explanation, Lines, MOST_LISTED, PointKind, Proof, ProofResult, ReviewPoint, WorkClaim,
};
pub use self::pull_request::{BACKLOG_LABEL, PullRequest, PullRequestTarget};
pub use self::spend::{Prices, Spend, Tokens, Usage, Usd};
pub use self::tool::{Action, Call, Observation, ObservedOutcome, SERVED, short_tool_name};

pub type Timestamp = DateTime<Utc>;

/// What the agent says of the work. It can veto a phase, never prove one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Claim {
    pub status: ClaimStatus,
    pub summary: String,
    pub findings: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ClaimStatus {
    Pass,
    Fail,
    Blocked,
}

/// Something that the agent has noticed, and wants a person to know. It decides nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Finding {
    /// One line.
    pub title: String,
    /// Default: medium.
    #[serde(default)]
    pub severity: Severity,
    /// What was seen, and how to see it again.
    #[serde(default)]
    pub detail: String,
    /// The file that it is in.
    pub path: Option<String>,
    /// The line, counted from 1.
    pub line: Option<u32>,
}

/// How severe a finding is. The most severe sorts first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[expect(missing_docs, reason = "the names say it all, and a model would be sent each line")]
pub enum Severity {
    Critical,
    High,
    #[default]
    Medium,
    Low,
    Info,
}

impl fmt::Display for Finding {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.severity.serialize(&mut *out)?;
        write!(out, ": {}", self.title)?;
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        self.path.iter().try_for_each(|path| write!(out, " ({path}{line})"))
    }
}

/// A conversation within a session. The agent that started it can message it again by its id.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Subagent {
    pub id: String,
    pub agent: String,
    pub description: String,
}

/// What the Codex worker was asked, and what came of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "CodexJob")]
pub struct Job {
    pub id: String,
    /// Its start.
    pub prompt: String,
    /// Relative to the project, if it lies in it.
    pub root: String,
    pub writes: bool,
    pub thread_id: Option<SessionId>,
    pub final_message: String,
    /// The first that it ran or was denied.
    pub commands: Vec<String>,
    pub tokens: Tokens,
    pub duration_ms: u64,
    pub failure: Option<String>,
}

/// A failure of the model's API or of the agent's process. It says nothing about the work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    pub kind: FaultKind,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FaultKind {
    /// Overload, a server error, a rate limit or a dropped stream.
    Unavailable,
    /// Nothing came from the agent while no tool was running.
    Silent,
    /// The agent's process ended, or did not start.
    Died,
    Authentication,
    /// Those of AWS, Google Cloud or Azure could not be loaded.
    CloudCredentials,
    /// The account is on hold, or has to be verified.
    AccountBlocked,
    NoCredit,
    /// The organisation or the workspace has spent what it may in a month.
    SpendLimit,
    UnknownModel,
    UsageLimit {
        resets_at: Timestamp,
    },
    /// Further use would be paid for as overage, and it is not known until when.
    Overage,
    /// The agent no longer says what it spends in a way that can be read, and there is a cap.
    Unmetered,
    ContextFull,
    /// The agent no longer has the conversation.
    SessionGone,
    /// The API refused the request for a reason that waiting won't remove.
    Refused,
}

impl Fault {
    pub fn not_started(error: &std::io::Error) -> Self {
        Self::new(FaultKind::Died, format!("the agent could not be started: {error}"))
    }

    pub fn silence(length: std::time::Duration) -> Self {
        Self::new(FaultKind::Silent, format!("the agent sent nothing for {}", crate::text::duration(length)))
    }

    pub fn new(kind: FaultKind, detail: impl Into<String>) -> Self {
        Self { kind, detail: detail.into() }
    }
}
