//! A run at a glance: what a list shows of it.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Description, Report};
use crate::engine::{Reason, Status};
use crate::facts::{NodePath, PullRequest, RunId, Timestamp, Tokens, Usd};
use crate::text;

const SUMMARY_CHARACTERS: usize = 120;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "RunListing")]
pub struct Listing {
    pub run_id: RunId,
    pub workflow: String,
    pub status: Status,
    pub reason: Option<Reason>,
    pub detail: Option<String>,
    pub verified: bool,
    /// The proof's headline.
    #[serde(default)]
    pub proof: Option<String>,
    pub rehearsal: bool,
    /// A fan-out has items left to do.
    pub pilot: bool,
    pub activity: Activity,
    /// It gets no further without a person, and nobody has stopped it on purpose or dismissed it.
    pub needs_person: bool,
    /// In one line, why it waits, why it did not pass, or what its pass leaves open.
    pub cause: Option<String>,
    pub phase: Option<NodePath>,
    pub summary: String,
    pub cost_usd: Option<Usd>,
    pub cost_is_estimate: bool,
    pub tokens: Tokens,
    pub labels: BTreeMap<String, String>,
    pub branch: Option<String>,
    pub pull_request: Option<PullRequest>,
    pub landed_on: Option<String>,
    pub started_at: Timestamp,
    pub updated_at: Timestamp,
}

/// Those that need a person come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Activity {
    WaitingInput,
    Blocked,
    Idle,
    Active,
    Ready,
    Exited,
}

impl Listing {
    pub fn of(report: &Report) -> Self {
        let begun =
            report.phases.iter().filter_map(|phase| Some((phase.history.last()?.started_at, &phase.name)));
        let goal = Description::of_goal(&report.goal);
        let about = if report.goal.starts_with("title:") { &goal.subject } else { &report.goal };
        let about = if about.is_empty() { &report.workflow } else { about };
        let asked = report.waiting_approval.as_ref().map(|ask| &ask.phase);
        Self {
            run_id: report.run_id.clone(),
            workflow: report.workflow.clone(),
            status: report.status,
            reason: report.reason,
            detail: report.detail.clone().or_else(|| wish(report)).map(|detail| text::one_line(&detail, 500)),
            verified: report.verified,
            proof: report.proof.as_ref().map(|proof| text::one_line(&proof.headline, 300)),
            rehearsal: report.rehearsal,
            pilot: report.pilot().is_some(),
            activity: activity(report),
            needs_person: needs_person(report),
            cause: cause(report).map(|cause| text::one_line(&cause, 500)),
            phase: asked.or(begun.max().map(|(_, name)| name)).cloned(),
            summary: text::one_line(about, SUMMARY_CHARACTERS),
            cost_usd: report.spend.cost_usd,
            cost_is_estimate: report.cost_is_estimate,
            tokens: report.spend.tokens,
            labels: report.labels.clone(),
            branch: report.branch.clone().or(report.agent_branch.clone()),
            pull_request: report.pull_request.clone(),
            landed_on: report.landed_on.clone(),
            started_at: report.started_at,
            updated_at: report.updated_at,
        }
    }

    /// As it stands at `now`, if nothing has happened since.
    pub fn aged(mut self, now: Timestamp, idle_after: Duration) -> Self {
        self.activity = self.activity.after(now - self.updated_at, idle_after);
        self
    }
}

fn needs_person(report: &Report) -> bool {
    match report.status {
        Status::Running => activity(report) == Activity::WaitingInput,
        _ if report.is_closed() => false,
        Status::Passed => report.pilot().is_some(),
        _ => report.reason != Some(Reason::Stopped),
    }
}

pub(super) fn cause(report: &Report) -> Option<String> {
    let pause = |until: Timestamp| format!("no turn starts before {}", text::time_of_day(until));
    match report.status {
        Status::Running => wish(report).or(report.waiting_until.map(pause)),
        Status::Passed if let Some((tried, all)) = report.pilot() => {
            Some(format!("this is a pilot, which has done {tried} of {all} items"))
        }
        Status::Passed if report.verified => None,
        _ => report.reason_for_no_work().or_else(|| report.explanation()),
    }
}

fn wish(report: &Report) -> Option<String> {
    let call =
        report.waiting_calls.first().map(|it| format!("the agent asks to use {} {}", it.tool, it.detail));
    call.or(report.open_approval().map(|ask| format!("{} a person's approval", ask.what_needs())))
}

fn activity(report: &Report) -> Activity {
    match report.status {
        Status::Running if report.waiting_approval.is_some() || !report.waiting_calls.is_empty() => {
            Activity::WaitingInput
        }
        Status::Running if report.is_at_work() => Activity::Active,
        Status::Running if report.waiting_until.is_some() => Activity::Blocked,
        Status::Running => Activity::Ready,
        Status::Waiting if report.reason.is_some_and(Reason::waits_for_person) => Activity::WaitingInput,
        Status::Failed if report.reason == Some(Reason::Blocked) => Activity::Blocked,
        Status::Waiting | Status::Stalled | Status::OverBudget | Status::Error => Activity::Blocked,
        Status::Passed | Status::Failed | Status::Interrupted => Activity::Exited,
    }
}

impl Activity {
    /// What it has become once nothing has happened for `quiet`.
    pub fn after(self, quiet: chrono::TimeDelta, idle_after: Duration) -> Self {
        let is_quiet = quiet.to_std().is_ok_and(|quiet| quiet >= idle_after);
        if is_quiet && matches!(self, Self::Active | Self::Ready) { Self::Idle } else { self }
    }
}

impl fmt::Display for Activity {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(out)
    }
}
