//! What to type next, for each way that a run can stand. Each line of it is one choice.

use super::{PhaseReport, PhaseStatus, Report};
use crate::engine::{NO_TOOL_CALL, Reason, Status};
use crate::workflow::TASK;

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
    if may_be { "\nif an input is wrong, add --set KEY=VALUE" } else { "" }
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
    .join("\n")
}

pub fn next_step(report: &Report) -> String {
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
            _ if report.pilot().is_some() => {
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
        Reason::AttemptsExhausted | Reason::StalledSameBlocker
            if stopped_in
                .and_then(PhaseReport::why_it_failed)
                .is_some_and(|why| why.starts_with(NO_TOOL_CALL)) =>
        {
            format!(
                "{NO_TOOL_CALL} in its last attempt, so see that its model can use tools; to give it a hint: {resume} --note \"…\""
            )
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
            format!("raise the budget: {resume} --budget-usd {}", higher_budget(report))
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
            "to accept the review points: autopilot approve {id} && {resume}\n\
             to send the work back: autopilot reject {id} --note \"…\" && {resume}"
        ),
        Reason::Rejected => format!("make the changes that you want, then have the run ask again: {resume}"),
        Reason::UsageLimit => format!("once the usage limit has reset: {resume}"),
        Reason::Authentication => {
            format!(
                "correct the agent's key (ANTHROPIC_API_KEY, OPENAI_API_KEY), or log it in (`claude auth login`, `codex login`), then: {resume}"
            )
        }
        Reason::CloudCredentials => {
            format!(
                "log in to your cloud provider again, such as with `aws sso login` or `gcloud auth login`, then: {resume}"
            )
        }
        Reason::AccountBlocked => {
            format!("see what the account needs on its provider's site, or use another one, then: {resume}")
        }
        Reason::NoCredit => format!("add credit to the account, then: {resume}"),
        Reason::SpendLimit => {
            format!(
                "raise the account's spend limit in its provider's console, or wait until that resets, then: {resume}"
            )
        }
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

/// A budget to suggest, in whole dollars, once the run has spent its own.
pub fn higher_budget(report: &Report) -> f64 {
    (f64::from(report.spend.counted_usd.max(report.budget_usd.unwrap_or_default())) * 2.0).ceil()
}
