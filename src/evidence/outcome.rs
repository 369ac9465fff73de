//! A run in a few fields: what `ask --json` prints, the pool keeps, and the library returns.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Report;
use crate::engine::Status;
use crate::facts::{Finding, SessionId, Tokens};

/// How a run came out. A run that failed is an `Outcome` too, and no error.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Outcome {
    /// The version of this format.
    pub schema: u32,
    /// What `autopilot status`, `diff` and `resume` take.
    pub run_id: String,
    /// Without a check, `Passed` says only that the agent finished and raised no objection.
    pub status: Status,
    /// Why it did not pass, such as `ATTEMPTS_EXHAUSTED`.
    pub reason: Option<String>,
    /// The reason in words.
    pub detail: Option<String>,
    /// Whether final checks that autopilot ran itself held on the tree that the run left.
    pub verified: bool,
    /// What the tests show of the change, in one line that starts with the result, such as `proven`.
    #[serde(default)]
    pub proof: Option<String>,
    /// The agent's last message.
    pub summary: String,
    /// Relative to the top of the working tree.
    pub files_changed: Vec<String>,
    /// Where the work is, if it was done in a worktree.
    pub branch: Option<String>,
    /// The conversation of the last turn.
    pub session_id: Option<String>,
    /// The named agent of the last turn.
    pub agent: Option<String>,
    /// The latest result of each.
    pub checks: Vec<CheckOutcome>,
    /// What the agent recorded with the `finding` tool, the most severe first.
    pub findings: Vec<Finding>,
    /// What a person should look at, even if it passed.
    pub cautions: Vec<String>,
    /// Subagents included.
    pub tokens: Tokens,
    /// `None` if it is not known.
    pub cost_usd: Option<f64>,
    /// Without the gaps before resumes.
    pub duration_ms: u64,
}

/// The result of a check that autopilot ran.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct CheckOutcome {
    /// As the workflow names it. A task's is `check`.
    pub name: String,
    /// Whether it held.
    pub passed: bool,
    /// Of a command that ended by itself.
    pub exit_code: Option<i32>,
    /// One line.
    pub summary: String,
}

impl Outcome {
    /// For a run that was asked for, and never began.
    pub(crate) fn without_run(
        run_id: &str,
        status: Status,
        reason: Option<&str>,
        detail: Option<String>,
    ) -> Self {
        Self {
            schema: 1,
            run_id: run_id.to_owned(),
            status,
            reason: reason.map(str::to_owned),
            detail,
            verified: false,
            proof: None,
            summary: String::new(),
            files_changed: Vec::new(),
            branch: None,
            session_id: None,
            agent: None,
            checks: Vec::new(),
            findings: Vec::new(),
            cautions: Vec::new(),
            tokens: Tokens::default(),
            cost_usd: Some(0.0),
            duration_ms: 0,
        }
    }

    pub(crate) fn of(report: &Report) -> Self {
        let checks = report.all_phases().flat_map(|phase| &phase.checks).map(|check| CheckOutcome {
            name: check.name.clone(),
            passed: check.passed,
            exit_code: check.exit_code,
            summary: check.summary.clone(),
        });
        let reason = report.reason.map(|reason| reason.to_string());
        Self {
            verified: report.verified,
            proof: report.proof.as_ref().map(|proof| proof.headline.clone()),
            summary: report.last_message.clone(),
            files_changed: report.changes.iter().map(|change| change.path.clone()).collect(),
            branch: report.branch.clone(),
            session_id: report.session().map(SessionId::to_string),
            agent: report.last_turn().and_then(|attempt| attempt.agent.clone()),
            checks: checks.collect(),
            findings: report.findings.iter().map(|it| it.finding.clone()).collect(),
            cautions: [report.cautions(), report.warnings.clone()].concat(),
            tokens: report.spend.tokens,
            cost_usd: report.spend.cost_usd.map(f64::from),
            duration_ms: report.duration_ms,
            ..Self::without_run(&report.run_id.0, report.status, reason.as_deref(), report.detail.clone())
        }
    }
}
