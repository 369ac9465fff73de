//! The ways a run ends.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::facts::NodePath;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    /// `None` if the run passed.
    pub reason: Option<Reason>,
    /// The phase that it is about.
    pub node: Option<NodePath>,
    pub detail: String,
}

impl Ending {
    pub fn new(reason: Reason, detail: impl Into<String>) -> Self {
        Self { reason: Some(reason), node: None, detail: detail.into() }
    }

    /// By a signal or a command.
    pub fn stopped(reason: Reason) -> Self {
        Self::new(reason, "the run was asked to stop")
    }

    pub fn passed() -> Self {
        Self { reason: None, node: None, detail: String::new() }
    }

    pub fn status(&self) -> Status {
        self.reason.map_or(Status::Passed, Reason::status)
    }
}

/// How a run stands. Any that has ended without passing can be resumed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// It has not ended.
    Running,
    /// Every phase has passed or been skipped.
    Passed,
    /// The work is not good, or the agent or a person has said no.
    Failed,
    /// A phase keeps failing in the same way.
    Stalled,
    /// Its money or its time is used up.
    OverBudget,
    /// For an approval, or for a usage limit to end.
    Waiting,
    /// Something other than the work is at fault: the credentials, the API or the disk.
    Error,
    /// It was stopped, or its process died.
    Interrupted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Reason {
    AttemptsExhausted,
    Blocked,
    Rejected,
    /// More items failed than their phase allows.
    ItemsFailed,
    /// A final check no longer holds, and there is no agent whose work that is.
    FinalCheckFailed,
    /// The tree can't be published, because it is not verified.
    NotVerified,
    /// The repository's git hooks have refused the commit, and there is no agent to fix the work.
    CommitRefused,
    /// A `publish` phase's command failed, or was cut off. It is not run again unasked.
    PublishFailed,
    StalledSameBlocker,
    CostLimit,
    /// The runs of its backlog have together spent their budget.
    TotalCostLimit,
    /// There is a cap, and what the agent spends can't be read.
    CostUnknown,
    TokenLimit,
    TimeLimit,
    Approval,
    /// The proof has review points that only a person can accept.
    Review,
    UsageLimit,
    Authentication,
    /// The credentials of AWS, Google Cloud or Azure could not be loaded.
    CloudCredentials,
    /// The agent's account is on hold, or has to be verified.
    AccountBlocked,
    NoCredit,
    /// The account has reached the spend limit that is set for it with its provider.
    SpendLimit,
    UnknownModel,
    ContextFull,
    RequestRefused,
    AgentUnavailable,
    Disk,
    /// Somebody else has changed the working tree or the branch, and the run would have had to write over that.
    CheckoutChanged,
    /// A final check could not start its tests before the work, because a program is not installed.
    MissingProgram,
    /// The branch could not be pushed, or its pull request could not be opened. It is safe to try again.
    PullRequestFailed,
    /// autopilot itself could not go on: git failed, say.
    Harness,
    /// The preflight of a cluster's worker has found an obstacle.
    WorkerRefused,
    Sigint,
    Sigterm,
    /// By `autopilot stop`.
    Stopped,
    /// The run's process is gone, and left no last word.
    ProcessDied,
}

impl Status {
    /// Whether a run that stands like this may get further if it is resumed as it is, since its goal is not at fault.
    pub(crate) fn is_worth_resuming(self, reason: Option<Reason>) -> bool {
        let is_the_goals_fault = matches!(reason, Some(Reason::ContextFull | Reason::RequestRefused));
        match self {
            Self::Running | Self::Interrupted | Self::Waiting | Self::Error => !is_the_goals_fault,
            Self::Passed | Self::Failed | Self::Stalled | Self::OverBudget => false,
        }
    }
}

impl Reason {
    /// Whether `approve` and `reject` answer it.
    pub fn waits_for_person(self) -> bool {
        matches!(self, Self::Approval | Self::Review)
    }

    pub fn status(self) -> Status {
        match self {
            Self::AttemptsExhausted
            | Self::Blocked
            | Self::Rejected
            | Self::ItemsFailed
            | Self::FinalCheckFailed
            | Self::NotVerified
            | Self::CommitRefused
            | Self::PublishFailed => Status::Failed,
            Self::StalledSameBlocker => Status::Stalled,
            Self::CostLimit
            | Self::TotalCostLimit
            | Self::CostUnknown
            | Self::TokenLimit
            | Self::TimeLimit => Status::OverBudget,
            Self::Approval | Self::Review | Self::UsageLimit => Status::Waiting,
            Self::Authentication
            | Self::CloudCredentials
            | Self::AccountBlocked
            | Self::NoCredit
            | Self::SpendLimit
            | Self::UnknownModel
            | Self::ContextFull
            | Self::RequestRefused
            | Self::AgentUnavailable
            | Self::Disk
            | Self::CheckoutChanged
            | Self::MissingProgram
            | Self::WorkerRefused
            | Self::PullRequestFailed
            | Self::Harness => Status::Error,
            Self::Sigint | Self::Sigterm | Self::Stopped | Self::ProcessDied => Status::Interrupted,
        }
    }
}

// People read the same words that scripts do.
impl fmt::Display for Status {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(out)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(out)
    }
}
