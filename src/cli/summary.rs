//! A report in a few lines: what happened, what changed, what it cost, and what to type next.

use std::path::PathBuf;
use std::time::Duration;

use anstyle::Style;

use super::out::{self, BAD, DIM, GOOD, NOTABLE, PLAIN, Styled, styled};
use super::verify;
use crate::engine::Status;
use crate::evidence::{self, PhaseReport, PhaseStatus, Report};
use crate::facts::{ClaimStatus, Usd};
use crate::workspace::Workspace;
use crate::{store, text};

const ITEMS_SHOWN: usize = 40;

/// Where the run's results are.
pub struct Place {
    pub evidence: PathBuf,
    /// The run's own, if it has one and that has not been cleaned away.
    pub worktree: Option<PathBuf>,
    /// The run was in a copy of the project that is gone now.
    pub is_thrown_away: bool,
}

impl Place {
    pub fn of(checkout: &Workspace, report: &Report) -> Self {
        let own = store::workspace_for(checkout, report);
        Self {
            evidence: store::evidence_dir(checkout, report),
            worktree: (report.worktree && own.is_made()).then(|| own.root().to_owned()),
            is_thrown_away: false,
        }
    }
}

pub fn mark(status: PhaseStatus) -> (Style, &'static str) {
    match status {
        PhaseStatus::Pending => (DIM, "·"),
        PhaseStatus::Skipped => (DIM, "–"),
        PhaseStatus::Running => (PLAIN, "▸"),
        PhaseStatus::Passed => (GOOD, "✓"),
        PhaseStatus::Failed | PhaseStatus::Stalled => (BAD, "✗"),
        PhaseStatus::Waiting => (NOTABLE, "?"),
        PhaseStatus::Interrupted => (NOTABLE, "‖"),
    }
}

pub fn phases(report: &Report) -> Vec<Styled> {
    let row = |(depth, phase): (usize, &PhaseReport)| {
        let (style, mark) = mark(phase.status);
        let figures = [
            text::count(phase.attempts, "attempt"),
            text::duration(Duration::from_millis(phase.duration_ms)),
            phase.spend.to_string(),
        ];
        let figures = figures.map(|figure| (DIM, if phase.attempts == 0 { String::new() } else { figure }));
        [(style, format!("{}{mark} {}", "  ".repeat(depth), phase.name)), (PLAIN, phase.status.to_string())]
            .into_iter()
            .chain(figures)
            .chain([(DIM, if phase.fans_out() { phase.tally() } else { String::new() })])
            .collect()
    };
    out::table(&report.phases.iter().flat_map(|phase| nested(phase, 0)).map(row).collect::<Vec<_>>())
}

/// The phase and those of its children that are worth a line, each with its depth.
fn nested(phase: &PhaseReport, depth: usize) -> Vec<(usize, &PhaseReport)> {
    let is_plain_item = phase.item.is_some()
        && matches!(phase.status, PhaseStatus::Passed | PhaseStatus::Pending | PhaseStatus::Skipped);
    let children = if is_plain_item { Vec::new() } else { evidence::some_children(phase, ITEMS_SHOWN) };
    [(depth, phase)]
        .into_iter()
        .chain(children.into_iter().flat_map(|child| nested(child, depth + 1)))
        .collect()
}

/// `3 passed, 27 skipped; $0.20 an item, so about $5.40 for the rest`.
fn items(phase: &PhaseReport) -> String {
    let tried = phase.children.iter().filter(|item| item.attempts > 0).count();
    let each =
        phase.spend.cost_usd.map(|cost| f64::from(cost) / tried as f64).filter(|each| each.is_normal());
    let cost = each.map(|each| match phase.children.len() - tried {
        0 => format!("; {} an item", Usd::from(each)),
        rest => {
            format!(
                "; {} for each item, so about {} for the rest",
                Usd::from(each),
                Usd::from(each * rest as f64)
            )
        }
    });
    format!("{}: {}{}", phase.name, phase.tally(), cost.unwrap_or_default())
}

pub fn closing(report: &Report, place: &Place) -> Vec<Styled> {
    let kind = if report.rehearsal { "rehearsal" } else { "run" };
    let mut lines = vec![styled(
        out::style_of(report.status, report.verified).bold(),
        format!("{kind} {}: {}", report.run_id, report.headline()),
    )];
    if let Some(proof) = &report.proof {
        lines.push(
            styled(DIM, "  proof    ").and(verify::style_of(proof), text::one_line(&proof.headline, 600)),
        );
        lines.extend(verify::proof_lines(proof));
    }
    let mut add =
        |label: &str, text: String| lines.push(styled(DIM, format!("  {label:<9}")).and(PLAIN, text));
    if let Some(explanation) = report.explanation() {
        add("why", text::one_line(&explanation, 600));
    }
    let last =
        report.stopped_in.as_ref().and_then(|path| report.phase(path)?.history.last()?.verdict.as_ref());
    let findings =
        last.filter(|claim| claim.status != ClaimStatus::Pass).into_iter().flat_map(|claim| &claim.findings);
    for finding in findings.take(10) {
        add("found", text::one_line(finding, 300));
    }
    for call in &report.waiting_calls {
        // In full: nobody should allow a command of which they have seen only the start.
        let detail = text::unmasked(format!("{}\n{}", call.detail, call.content).trim_end())
            .replace('\n', "\n             ");
        add("asks", format!("call {}: {} {detail}", call.number, call.tool));
    }
    if let Some(until) = report.waiting_until {
        add("waiting", format!("until {}", until.with_timezone(&chrono::Local).format("%H:%M:%S")));
    }
    let paths: Vec<String> = report.changes.iter().map(|change| text::one_line(&change.path, 200)).collect();
    match paths.len() {
        _ if report.status == Status::Running => {}
        0 if report.may_have_unseen_changes() => {}
        0 => add("changed", "nothing".to_owned()),
        count => add("changed", format!("{}: {}", text::count(count, "file"), text::some_of(&paths, 6))),
    }
    let fan_outs = report
        .all_phases()
        .filter(|it| it.fans_out() && !it.children.is_empty() && it.name.first_item().is_none());
    for phase in fan_outs {
        add("items", items(phase));
    }
    if let Some(most_severe) = report.findings.first() {
        let all = text::count(report.findings.len(), "finding");
        add(
            "found",
            format!("{all}; the most severe is {}", text::one_line(&most_severe.finding.to_string(), 200)),
        );
    }
    for caution in &report.cautions() {
        add("review", text::one_line(caution, 300));
    }
    report.unheard_messages().into_iter().for_each(|line| add("unheard", line));
    let behind = if report.published_tree.as_ref() == Some(&report.tree) {
        ""
    } else {
        " (without the latest changes)"
    };
    if let Some(branch) = &report.branch {
        add("branch", format!("{branch}{behind}"));
    }
    if let Some(pull_request) = &report.pull_request {
        add("pull", pull_request.to_string());
    }
    if let Some(follow_up) = report.follow_ups.last() {
        let rounds = text::count(report.follow_ups.len(), "follow-up");
        add(
            "rounds",
            format!("{rounds}; in the last, {}", text::one_line(&follow_up.causes.join("; "), 300)),
        );
    }
    let remark = report.remark_on_cost();
    add(
        "cost",
        format!(
            "{}{remark}, {}, {}",
            report.spend.to_string().trim_start_matches("cost "),
            report.spend.tokens_in_words(),
            text::duration(report.duration())
        ),
    );
    if let agents @ [_, _, ..] =
        Vec::from_iter(report.named_agents().map(|(name, spend)| format!("{name} {spend}"))).as_slice()
    {
        add("agents", text::some_of(agents, 8));
    }
    if let Some(dir) = &place.worktree {
        add("worktree", out::near(dir));
    }
    if !report.worktree || place.evidence.exists() {
        add("evidence", out::near(&place.evidence.join("report.md")));
    }
    add(
        "next",
        if place.is_thrown_away {
            let step = if report.reason.is_none() {
                "leave out --rehearse for a real run"
            } else {
                "fix the workflow or the script, and rehearse again"
            };
            format!("your project is untouched; {step}")
        } else {
            evidence::next_step(report).replace('\n', "\n           ")
        },
    );
    lines
}
