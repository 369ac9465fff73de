//! Plain data that the outside world reports and the engine judges.
//!
//! Both sides import these types, so neither has to import the other. All of them are stored in journals.

mod spend;
mod tool;

use std::fmt;

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::spend::{Spend, Tokens, Usage, Usd};
pub use self::tool::{Action, Call, Observation, Sighting};

pub type Timestamp = DateTime<Utc>;

macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        pub struct $name(pub String);

        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.pad(&self.0)
            }
        }
    };
}

id! {
    /// The name of a run.
    RunId
}
id! {
    /// The path of a phase within its run.
    NodePath
}
id! {
    /// The agent's own id for a conversation.
    SessionId
}
id! {
    /// The git tree id of the working directory, without the evidence.
    Tree
}
id! {
    /// A blake3 hash, in hexadecimal.
    Digest
}

pub const NAME_RULE: &str = "use up to 64 letters, digits, `-` and `_`, starting with a letter or a digit";

/// Whether `name` may name a run or a phase. Such names are safe in paths and in git refs.
pub fn is_name(name: &str) -> bool {
    name.len() <= 64
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_'))
}

impl Digest {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(blake3::hash(bytes.as_ref()).to_string())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FileChange {
    pub kind: ChangeKind,
    /// Relative to the top of the working tree.
    pub path: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    Added,
    Modified,
    Deleted,
}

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

/// The outcome of one check, or of a phase's own command.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CheckResult {
    pub name: String,
    /// The phase that declares it, if it is a final check carried over from an earlier one.
    pub carried_from: Option<NodePath>,
    pub passed: bool,
    pub exit_code: Option<i32>,
    pub summary: String,
    /// What to type to see the same result.
    pub command: Option<String>,
    pub failing_tests: Vec<String>,
    /// The end of the output, if it failed.
    pub tail: String,
    /// The hash of why it failed.
    pub fingerprint: Option<Digest>,
    /// The blob that holds the output.
    pub log: Option<Digest>,
    pub duration_ms: u64,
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
    NoCredit,
    UnknownModel,
    UsageLimit {
        resets_at: Timestamp,
    },
    ContextFull,
    /// The agent no longer has the conversation.
    SessionGone,
    /// The API refused the request for a reason that waiting won't cure.
    Refused,
}

impl Fault {
    pub fn new(kind: FaultKind, detail: impl Into<String>) -> Self {
        Self { kind, detail: detail.into() }
    }
}
