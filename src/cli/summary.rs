//! A report in a few lines: what happened, what changed, what it cost, and what to type next.

use std::path::PathBuf;
use std::time::Duration;

use anstyle::Style;

use super::out::{self, BAD, DIM, GOOD, NOTABLE, PLAIN, Styled, styled};
use super::verify;
use crate::engine::{Reason, Status};
use crate::evidence::{self, PhaseReport, PhaseStatus, Report};
use crate::facts::{ClaimStatus, Usd};
use crate::workflow::TASK;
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
        let detail = text::unmasked(&call.detail).replace('\n', "\n             ");
        add("asks", format!("call {}: {} {detail}", call.number, call.tool));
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
    if report.status == Status::Passed {
        let unseen_last_message = report.messages.iter().filter(|message| message.heard_in.is_none());
        for it in unseen_last_message {
            add("unheard", format!("the agent never got these messages: {}", text::one_line(&it.text, 200)));
        }
    }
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
    let scripted = if report.rehearsal { " (scripted, so nothing was paid)" } else { "" };
    add(
        "cost",
        format!(
            "{}{scripted}, {}, {}",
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
            next(report)
        },
    );
    lines
}

/// As a shell takes it.
fn quoted(word: &str) -> String {
    shlex::try_quote(word).unwrap_or_default().into_owned()
}

/// The phase that the run has stopped in.
fn typed(report: &Report) -> String {
    quoted(report.stopped_in.as_ref().map_or("PHASE", |node| &node.0))
}

/// What failed before any agent had a part in it may be a slip in an input.
fn on_inputs(report: &Report, failed: &PhaseReport) -> &'static str {
    let may_be = !report.inputs.is_empty() && failed.with_children().all(|it| it.session_id.is_none());
    if may_be { "\n           if an input is wrong, add --set KEY=VALUE" } else { "" }
}

fn after_failed_items(report: &Report, resume: &str) -> String {
    let stopped = report.phases.iter().filter(|it| it.has_failed()).flat_map(PhaseReport::with_children);
    let first = stopped.filter(|it| it.has_failed()).find(|it| it.item.is_some() && !it.given_up);
    let aside = first.map_or("", |item| on_inputs(report, item));
    let first = first.and_then(|it| Some((&*it.name.0, it.item.as_deref()?)));
    let (path, item) =
        first.map_or(("PHASE".into(), "ITEM".into()), |(path, item)| (quoted(path), quoted(item)));
    [
        format!("see why: autopilot logs {} --phase {path}", report.run_id),
        format!("retry only the failed items: {resume} --note \"…\""),
        format!("or give up an item, and go on without its work: {resume} --give-up {item}{aside}"),
    ]
    .join("\n           ")
}

pub fn next(report: &Report) -> String {
    let (id, resume) = (&report.run_id, format!("autopilot resume {}", report.run_id));
    let Some(reason) = report.reason else {
        return match report.status {
            Status::Running if let Some(call) = report.waiting_calls.first() => {
                format!("autopilot approve {id} --call {}; or reject it, with a --note", call.number)
            }
            Status::Running if let Some(ask) = &report.waiting_approval => {
                format!(
                    "{} your approval: autopilot approve {id}; or reject, with a --note",
                    ask.what_needs()
                )
            }
            Status::Running => format!("wait, then check again: autopilot status {id}"),
            _ if let Some(branch) = &report.landed_on => format!("nothing; the work is on {branch}"),
            _ if let Some(pull_request) = report.pull_request.as_ref().filter(|it| !it.is_open()) => {
                format!(
                    "nothing; the pull request has been {}",
                    if pull_request.merged { "merged" } else { "closed" }
                )
            }
            _ if report.pull_request.is_some() && report.worktree => {
                format!(
                    "review and merge the pull request; to have its checks and comments answered: autopilot follow {id}"
                )
            }
            _ if report.is_pilot() => {
                format!("look at `autopilot diff {id}`, then do the other items: {resume} --all-items")
            }
            _ if report.changes.is_empty() && report.workflow == TASK => {
                format!("follow up: autopilot ask --session {id} \"…\"")
            }
            _ if report.changes.is_empty() => format!("read the report: autopilot report {id}"),
            _ if let Some(branch) = report.branch.as_ref().filter(|_| !report.worktree) => {
                format!(
                    "review the work: autopilot diff {id}; it is in your checkout, and committed on {branch}"
                )
            }
            _ if report.branch.is_some() && report.verified && !report.is_on_cluster => {
                format!("review the work: autopilot diff {id}; to take it: autopilot land {id}")
            }
            _ if let Some(branch) = &report.branch => {
                format!("review the work: autopilot diff {id}; to take it: git merge {branch}")
            }
            _ => format!("review the work: autopilot diff {id}"),
        };
    };
    let stopped_in = report.stopped_in.as_ref().and_then(|it| report.phase(it));
    let aside = stopped_in.map_or("", |phase| on_inputs(report, phase));
    match reason {
        Reason::AttemptsExhausted | Reason::StalledSameBlocker if report.last_turn().is_none() => {
            format!("fix the cause, then: {resume}{aside}")
        }
        Reason::AttemptsExhausted | Reason::StalledSameBlocker => {
            format!("fix the cause yourself, or give the agent a hint: {resume} --note \"…\"{aside}")
        }
        Reason::ItemsFailed if stopped_in.is_some_and(|it| it.children.is_empty()) => {
            format!(
                "fix the list of items, then: {resume}; if you edit the workflow for that, add --reload{aside}"
            )
        }
        Reason::ItemsFailed if report.all_phases().any(|phase| phase.reason == Some(Reason::CostLimit)) => {
            format!(
                "an item has spent its budget. Raise `budget_usd` in the workflow, then: {resume} --reload"
            )
        }
        Reason::ItemsFailed => after_failed_items(report, &resume),
        Reason::Blocked => format!("give the agent what it needs, then: {resume} --note \"…\""),
        Reason::FinalCheckFailed => {
            format!(
                "fix the files yourself, then: {resume}; or have the agent fix them: {resume} --from {}",
                typed(report)
            )
        }
        Reason::NotVerified if report.proof.as_ref().is_some_and(|proof| proof.unknown_because.is_some()) => {
            format!("do what the proof asks for, then: {resume}")
        }
        Reason::NotVerified if report.hidden.is_empty() => {
            format!("give the `publish` phase the same `when` as the skipped phase, then: {resume} --reload")
        }
        Reason::NotVerified => {
            format!("commit the files that are named above, or stop ignoring them, then: {resume}")
        }
        Reason::CommitRefused => {
            format!("fix what the git hooks report, or review what they have changed, then: {resume}")
        }
        Reason::PublishFailed => {
            let phase = report.phases.iter().find(|phase| Some(&phase.name) == report.stopped_in.as_ref());
            let done = phase
                .filter(|phase| phase.status == PhaseStatus::Interrupted)
                .map(|_| format!("; if it did: {resume} --published"));
            format!(
                "check whether the command published the work. If not: {resume} --from {}{}",
                phase.map_or("PHASE", |phase| &phase.name.0),
                done.unwrap_or_default()
            )
        }
        Reason::CostLimit => {
            let higher = f64::from(report.spend.counted_usd.max(report.budget_usd.unwrap_or_default())) * 2.0;
            format!("raise the budget: {resume} --budget-usd {}", higher.ceil())
        }
        Reason::TotalCostLimit => format!(
            "run the backlog again with a higher --budget-usd, or go on with this run alone: {resume}"
        ),
        Reason::CostUnknown => {
            format!("install a version of the agent that `autopilot doctor` accepts, then: {resume}")
        }
        Reason::TokenLimit => {
            format!("raise `limits.budget_tokens` in the workflow, then: {resume} --reload")
        }
        Reason::Approval => {
            let worktree = report
                .waiting_approval
                .as_ref()
                .and_then(|ask| shlex::try_quote(&ask.worktree.as_ref()?.0).ok());
            let of = worktree.map(|owner| format!(" --phase {owner}")).unwrap_or_default();
            format!(
                "look at `autopilot diff {id}{of}`, then: autopilot approve {id} {} && {resume}",
                typed(report)
            )
        }
        Reason::Review => format!(
            "to accept the review points: autopilot approve {id} && {resume}\n           \
             to send the work back: autopilot reject {id} --note \"…\" && {resume}"
        ),
        Reason::Rejected => format!("make the changes that you want, then have the run ask again: {resume}"),
        Reason::UsageLimit => format!("once the usage limit has reset: {resume}"),
        Reason::Authentication => {
            format!(
                "correct the agent's key (ANTHROPIC_API_KEY, OPENAI_API_KEY), or log it in (`claude auth login`, `codex login`), then: {resume}"
            )
        }
        Reason::NoCredit => format!("add credit to the account, then: {resume}"),
        Reason::UnknownModel => "start a new run with a model that this account has: --model M".to_owned(),
        Reason::ContextFull => {
            "shorten the prompt, the goal or the system prompt, and start a new run".to_owned()
        }
        Reason::AgentUnavailable => {
            format!(
                "fix the problems that `autopilot doctor` lists, or wait until the API is back, then: {resume}"
            )
        }
        Reason::CheckoutChanged => format!("nothing of yours was overwritten; when you are ready: {resume}"),
        Reason::MissingProgram => {
            format!("install the program, or the project's dependencies, and then: {resume}")
        }
        Reason::Disk => format!("make room on the disk, then: {resume}"),
        Reason::RequestRefused | Reason::WorkerRefused | Reason::PullRequestFailed | Reason::Harness => {
            format!("fix the cause, then: {resume}")
        }
        Reason::TimeLimit | Reason::Sigint | Reason::Sigterm | Reason::Stopped | Reason::ProcessDied => {
            resume
        }
    }
}
