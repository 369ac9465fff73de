//! The state of a run for people and scripts: `report.json`, and what `status --json` prints.

mod fold;

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Deref;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;

pub(super) use self::fold::attachments;
pub use self::fold::warning;
use crate::engine::{Ask, BaselineResult, Reason, Status};
use crate::facts::{
    Bearing, CheckResult, Claim, Commit, Digest, FileChange, NodePath, RunId, SessionId, Spend, Timestamp,
    Tree, Usage, Usd,
};

use crate::text;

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
    /// The approval that it has asked for, until that is given or refused.
    pub awaiting: Option<Ask>,
    /// No turn starts before this.
    pub waiting_until: Option<Timestamp>,
    /// From `start_tree` to `tree`, as of the last time that the run ended.
    pub changes: Vec<FileChange>,
    /// What a reader should know: changes of model or session, paths put back, and the like.
    pub warnings: Vec<String>,
    /// What the checks could see and the tree does not show. Any of it keeps a run from being verified.
    pub hidden: Vec<String>,
    /// Files that checks made, and that are not in the tree. Caches are not listed.
    pub by_products: Vec<String>,
    /// The final checks' tests before the agent started.
    pub baseline: Vec<BaselineResult>,
    /// Where the work was published.
    pub branch: Option<String>,
    pub commit: Option<Commit>,
    /// Calls by tool.
    pub tools: BTreeMap<String, u32>,
    /// What the evidence does not hold.
    pub left_out: Vec<String>,
    pub phases: Vec<PhaseReport>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct PhaseReport {
    pub name: NodePath,
    pub status: PhaseStatus,
    pub needs: Vec<NodePath>,
    pub on_fail: Option<NodePath>,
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
    pub start_tree: Tree,
    /// The tree that its checks judged.
    pub tree: Option<Tree>,
    pub checks: Vec<CheckReport>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct CheckReport {
    #[serde(flatten)]
    pub result: CheckResult,
    /// Relative to the run's evidence.
    pub log: Option<String>,
}

impl Deref for CheckReport {
    type Target = CheckResult;

    fn deref(&self) -> &CheckResult {
        &self.result
    }
}

/// What a reviewer should look at first among changed files.
pub fn cautions_of(changes: &[FileChange]) -> Vec<String> {
    let line = |(bearing, what): (Bearing, &str)| {
        let paths: Vec<&String> = changes
            .iter()
            .filter(|change| change.bears_on == Some(bearing))
            .map(|change| &change.path)
            .collect();
        (!paths.is_empty()).then(|| format!("{what}: {}", text::some_of(&paths, 10)))
    };
    [
        (Bearing::Test, "existing tests were edited"),
        (Bearing::TestSetup, "files that define the test command were changed"),
    ]
    .into_iter()
    .filter_map(line)
    .collect()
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

    /// What a reviewer should look at first, even if the run passed.
    pub fn cautions(&self) -> Vec<String> {
        let mut cautions = cautions_of(&self.changes);
        for caution in self.phases.iter().flat_map(|phase| &phase.checks).flat_map(|check| check.cautions()) {
            if !cautions.contains(&caution) {
                cautions.push(caution);
            }
        }
        cautions.extend(self.baseline.iter().filter_map(|baseline| baseline.gap.clone()));
        let by_products = text::some_of(&self.by_products, 10);
        cautions.extend(
            (!by_products.is_empty())
                .then(|| format!("files that the checks made are not in the tree, so a commit of them is another tree: {by_products}")),
        );
        cautions
    }

    /// What the outcome rests on.
    pub fn grounds(&self) -> Option<String> {
        match self.status {
            Status::Passed if self.verified => {
                Some(format!("the final checks held on tree {:.12}", self.tree))
            }
            Status::Passed if !self.hidden.is_empty() => Some(format!(
                "the tree does not show all that the checks could see: {}",
                text::some_of(&self.hidden, 5)
            )),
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
