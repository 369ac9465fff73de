//! The state of a run for people and scripts: `report.json`, and what `status --json` prints.

mod fold;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;

pub(super) use self::fold::check_logs;
pub use self::fold::warning;
use crate::engine::{Reason, Status};
use crate::facts::{
    Claim, Digest, FileChange, NodePath, RunId, SessionId, Spend, Timestamp, Tree, Usage, Usd,
};

/// The version of the report's format.
const SCHEMA: u32 = 1;

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Report {
    pub schema: u32,
    pub run_id: RunId,
    pub workflow: String,
    pub status: Status,
    pub reason: Option<Reason>,
    /// The reason in words.
    pub detail: Option<String>,
    /// The phase that the reason is about.
    pub stopped_in: Option<NodePath>,
    /// Whether the run passed, has a final `run` check, and all of those held on `tree`.
    pub verified: bool,
    /// Whether the model was scripted.
    pub rehearsal: bool,
    pub tree: Tree,
    pub start_tree: Tree,
    #[serde(flatten)]
    pub spend: Spend,
    pub budget_usd: Option<Usd>,
    pub models: Usage,
    /// The project directory, relative to the top of the working tree.
    pub project: PathBuf,
    pub goal: String,
    pub inputs: BTreeMap<String, String>,
    pub labels: BTreeMap<String, String>,
    pub started_at: Timestamp,
    /// The time of the last event.
    pub updated_at: Timestamp,
    /// The time that the run has been going, without the gaps before resumes.
    pub duration_ms: u64,
    /// No turn starts before this.
    pub waiting_until: Option<Timestamp>,
    /// From `start_tree` to `tree`, as of the last time that the run ended.
    pub changes: Vec<FileChange>,
    /// What a reader should know: changes of model or session, paths put back, and the like.
    pub warnings: Vec<String>,
    pub phases: Vec<PhaseReport>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct PhaseReport {
    pub name: NodePath,
    pub status: PhaseStatus,
    pub attempts: u32,
    pub session_id: Option<SessionId>,
    #[serde(flatten)]
    pub spend: Spend,
    pub duration_ms: u64,
    /// The latest result of each check.
    pub checks: Vec<CheckReport>,
    pub history: Vec<AttemptReport>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PhaseStatus {
    Pending,
    Running,
    Passed,
    Failed,
    Stalled,
    /// The run stopped during the attempt. A resume goes on with it.
    Interrupted,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct AttemptReport {
    pub attempt: u32,
    pub visit: u32,
    pub status: PhaseStatus,
    /// Why it failed.
    pub failure: Option<String>,
    pub fingerprint: Option<Digest>,
    /// What the agent said of the work, if it gave a verdict.
    pub verdict: Option<Claim>,
    /// The start of the agent's last message.
    pub said: Option<String>,
    pub session_id: Option<SessionId>,
    #[serde(flatten)]
    pub spend: Spend,
    pub started_at: Timestamp,
    pub duration_ms: u64,
    pub tool_calls: u32,
    pub denials: u32,
    /// Faults of the API or of the agent's process.
    pub faults: u32,
    /// The tree that its checks judged.
    pub tree: Option<Tree>,
    pub checks: Vec<CheckReport>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct CheckReport {
    pub name: String,
    pub passed: bool,
    pub exit_code: Option<i32>,
    pub summary: String,
    pub command: Option<String>,
    /// The earlier phase whose final check this is.
    pub carried_from: Option<NodePath>,
    pub failing_tests: Vec<String>,
    /// Relative to the run's evidence.
    pub log: Option<String>,
    pub duration_ms: u64,
}

impl Report {
    pub fn duration(&self) -> Duration {
        Duration::from_millis(self.duration_ms)
    }

    /// `passed, verified`, or `stalled (STALLED_SAME_BLOCKER)`.
    pub fn outcome(&self) -> String {
        match (self.status, self.reason) {
            (Status::Passed, _) if self.verified => "passed, verified".to_owned(),
            (Status::Passed, _) => "passed, not verified".to_owned(),
            (status, Some(reason)) => format!("{status} ({reason})"),
            (status, None) => status.to_string(),
        }
    }

    /// What the outcome rests on.
    pub fn grounds(&self) -> Option<String> {
        match self.status {
            Status::Passed if self.verified => {
                Some(format!("the final checks held on tree {:.12}", self.tree))
            }
            Status::Passed => {
                Some("the workflow has no `final` `run` check, so nothing is proven of the tree".to_owned())
            }
            _ => self.detail.clone(),
        }
    }
}

impl fmt::Display for PhaseStatus {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(out)
    }
}
