//! A report in a few lines: what happened, what changed, what it cost, and what to type next.

use std::path::PathBuf;
use std::time::Duration;

use anstyle::Style;

use super::out::{self, BAD, DIM, GOOD, NOTABLE, PLAIN, Styled, styled};
use crate::engine::{Reason, Status};
use crate::evidence::{PhaseReport, PhaseStatus, Report};
use crate::text;
use crate::workspace::Workspace;

/// Where the run's results are.
pub struct Place {
    pub evidence: PathBuf,
    /// The run was in a copy of the project that is gone now.
    pub is_thrown_away: bool,
}

impl Place {
    pub fn of(workspace: &Workspace, report: &Report) -> Self {
        Self {
            evidence: workspace.clone().in_project(&report.project).evidence_dir(&report.run_id),
            is_thrown_away: false,
        }
    }
}

pub fn style_of(report: &Report) -> Style {
    match report.status {
        Status::Passed if report.verified => GOOD,
        Status::Running => PLAIN,
        Status::Passed | Status::Waiting | Status::Interrupted => NOTABLE,
        Status::Failed | Status::Stalled | Status::OverBudget | Status::Error => BAD,
    }
}

pub fn mark(status: PhaseStatus) -> (Style, &'static str) {
    match status {
        PhaseStatus::Pending => (DIM, "·"),
        PhaseStatus::Running => (PLAIN, "▸"),
        PhaseStatus::Passed => (GOOD, "✓"),
        PhaseStatus::Failed | PhaseStatus::Stalled => (BAD, "✗"),
        PhaseStatus::Interrupted => (NOTABLE, "‖"),
    }
}

pub fn phases(report: &Report) -> Vec<Styled> {
    let row = |phase: &PhaseReport| {
        let (style, mark) = mark(phase.status);
        let figures = [
            text::count(phase.attempts, "attempt"),
            text::duration(Duration::from_millis(phase.duration_ms)),
            phase.spend.to_string(),
        ];
        let figures = figures.map(|figure| (DIM, if phase.attempts == 0 { String::new() } else { figure }));
        [(style, format!("{mark} {}", phase.name)), (PLAIN, phase.status.to_string())]
            .into_iter()
            .chain(figures)
            .collect()
    };
    out::table(&report.phases.iter().map(row).collect::<Vec<_>>())
}

pub fn closing(report: &Report, place: &Place) -> Vec<Styled> {
    let kind = if report.rehearsal { "rehearsal" } else { "run" };
    let mut lines =
        vec![styled(style_of(report).bold(), format!("{kind} {}: {}", report.run_id, report.outcome()))];
    let mut add =
        |label: &str, text: String| lines.push(styled(DIM, format!("  {label:<9}")).and(PLAIN, text));
    if let Some(grounds) = report.grounds() {
        add("why", text::one_line(&grounds, 600));
    }
    if let Some(until) = report.waiting_until {
        add("waiting", format!("until {}", until.with_timezone(&chrono::Local).format("%H:%M:%S")));
    }
    let paths: Vec<String> = report.changes.iter().map(|change| text::one_line(&change.path, 200)).collect();
    match paths.len() {
        _ if report.status == Status::Running || report.reason == Some(Reason::ProcessDied) => {}
        0 => add("changed", "nothing".to_owned()),
        count => add("changed", format!("{}: {}", text::count(count, "file"), text::some_of(&paths, 6))),
    }
    report.cautions().iter().for_each(|caution| add("review", text::one_line(caution, 300)));
    report.branch.iter().for_each(|branch| add("branch", branch.clone()));
    let scripted = if report.rehearsal { " (scripted, so nothing was paid)" } else { "" };
    add(
        "cost",
        format!(
            "{}{scripted}, {} tokens, {}",
            report.spend,
            report.spend.tokens.total(),
            text::duration(report.duration())
        ),
    );
    add("evidence", out::near(&place.evidence.join("report.md")));
    add(
        "next",
        if place.is_thrown_away {
            let step = if report.reason.is_none() {
                "leave out --rehearse for a real run"
            } else {
                "mend the workflow or the script, and rehearse again"
            };
            format!("your project is untouched; {step}")
        } else {
            next(report)
        },
    );
    lines
}

fn next(report: &Report) -> String {
    let (id, resume) = (&report.run_id, format!("autopilot resume {}", report.run_id));
    let Some(reason) = report.reason else {
        return match report.status {
            Status::Running => format!("wait, and ask again: autopilot status {id}"),
            _ if report.changes.is_empty() => format!("read the report: autopilot report {id}"),
            _ => format!("review the work: autopilot diff {id}"),
        };
    };
    match reason {
        Reason::AttemptsExhausted | Reason::StalledSameBlocker => {
            format!("mend it or give a hint: {resume} --note \"…\"")
        }
        Reason::Blocked => format!("give it what it needs, then: {resume} --note \"…\""),
        Reason::FinalCheckFailed => {
            let phase = report.stopped_in.as_ref().map_or("PHASE", |node| &node.0);
            format!("mend the tree, then: {resume}; or hand it back: {resume} --from {phase}")
        }
        Reason::NotVerified => format!("commit or un-ignore what is hidden, then: {resume}"),
        Reason::PublishFailed => {
            let phase = report.phases.iter().find(|phase| Some(&phase.name) == report.stopped_in.as_ref());
            let done = phase
                .filter(|phase| phase.status == PhaseStatus::Interrupted)
                .map(|_| format!("; if it did: {resume} --published"));
            format!(
                "see whether it published. If not: {resume} --from {}{}",
                phase.map_or("PHASE", |phase| &phase.name.0),
                done.unwrap_or_default()
            )
        }
        Reason::CostLimit => {
            let higher =
                f64::from(report.spend.budgeted_usd.max(report.budget_usd.unwrap_or_default())) * 2.0;
            format!("raise the cap: {resume} --budget-usd {}", higher.ceil())
        }
        Reason::Approval => {
            let phase = report.stopped_in.as_ref().map_or("", |node| &node.0);
            format!("look at `autopilot diff {id}`, then: autopilot approve {id} {phase} && {resume}")
        }
        Reason::Rejected => format!("change what is needed, and have it ask again: {resume}"),
        Reason::UsageLimit => format!("after the reset: {resume}"),
        Reason::Authentication => {
            format!("correct ANTHROPIC_API_KEY, or log in with `claude auth login`, then: {resume}")
        }
        Reason::NoCredit => format!("add credit to the account, then: {resume}"),
        Reason::UnknownModel => "start a new run with a model that this account has: --model M".to_owned(),
        Reason::ContextFull => {
            "shorten the prompt, the goal or the system prompt, and start a new run".to_owned()
        }
        Reason::AgentUnavailable => {
            format!("once `autopilot doctor` is content and the API is back: {resume}")
        }
        Reason::Disk => format!("make room on the disk, then: {resume}"),
        Reason::RequestRefused | Reason::Harness => format!("remove the cause, then: {resume}"),
        Reason::TimeLimit | Reason::Sigint | Reason::Sigterm | Reason::ProcessDied => resume,
    }
}
