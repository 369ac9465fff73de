//! Each event in words. The progress lines, `logs`, the live page and a report's warnings all take theirs from here.

use View::{Conversation, Progress, ProgressLog, StatusLine, Warnings};

use crate::engine::{
    AgentEvent, ApprovalEvent, AttemptEvent, CheckEvent, CommandEvent, CommitEvent, Event, NoticeEvent,
    PersonEvent, PhaseEvent, Record, Reload, Reopening, RunEvent, SessionEvent, SpendEvent, Status,
    ToolEvent, TurnEvent, Wait, WorktreeEvent,
};
use crate::facts::{Call, CheckResult, ClaimStatus, Explanation, NodePath};
use crate::text;

#[derive(Clone, Copy, PartialEq)]
pub enum View {
    /// `logs`, and the live page.
    Conversation,
    /// The lines that `run` prints.
    Progress,
    /// More such lines, where there is no terminal to show a status line.
    ProgressLog,
    /// What is going on just now, at the foot of a terminal.
    StatusLine,
    /// The warnings of a report.
    Warnings,
}

/// What kind of line it is, by which a view chooses its mark and its colour.
#[derive(Clone, Copy, PartialEq)]
pub enum Tone {
    Prompt,
    FromPerson,
    Approved,
    Start,
    Call,
    Detail,
    Passed,
    Skipped,
    Failed,
    Denied,
    Warning,
    Question,
    GoingBack,
}

pub struct Line {
    pub tone: Tone,
    /// The tool that the line is about. A view puts its name before the text.
    pub tool: Option<String>,
    pub text: String,
    views: &'static [View],
}

/// What `view` shows of the record. What the agent has said is not among it, since only `agent` can read that.
pub fn lines(record: &Record, view: View) -> impl Iterator<Item = Line> + use<> {
    let attempt = record.scope.attempt.unwrap_or_default();
    let lines = match &record.event {
        Event::Run(event) => of_run(event, record),
        Event::Commit(event) => of_commit(event),
        Event::Person(event) => of_person(event),
        Event::Phase(event) => of_phase(event, record.scope.node.as_ref()),
        Event::Worktree(event) => of_worktree(event),
        Event::Approval(event) => of_approval(event),
        Event::Attempt(event) => of_attempt(event, attempt),
        Event::Session(event) => of_session(event),
        Event::Turn(event) => of_turn(event),
        Event::Agent(event) => of_agent(event),
        Event::Spend(event) => of_spend(event),
        Event::Tool(event) => of_tool(event),
        Event::Command(event) => of_command(event),
        Event::Check(event) => of_check(event, record.scope.node.is_none()),
        Event::Notice(NoticeEvent::Warned { text }) => vec![warning(text)],
    };
    lines.into_iter().filter(move |line| line.views.contains(&view))
}

fn line(tone: Tone, text: impl Into<String>, views: &'static [View]) -> Line {
    Line { tone, tool: None, text: text.into(), views }
}

fn warning(text: impl Into<String>) -> Line {
    line(Tone::Warning, text, &[Conversation, Progress, Warnings])
}

fn status(text: impl Into<String>) -> Line {
    line(Tone::Detail, text, &[StatusLine])
}

fn check_result(result: &CheckResult) -> Line {
    let tone = if result.passed { Tone::Passed } else { Tone::Failed };
    line(tone, format!("check `{}`: {}", result.name, result.summary), &[Conversation])
}

/// Where a run of a cluster is.
pub fn assignment(worker: Option<&str>) -> String {
    worker.map_or("the run is waiting for a worker".to_owned(), |name| {
        format!("worker {name} has taken the run")
    })
}

/// What an edit of the workflow, or of its inputs, has done to the run.
pub fn effects_of_reload(invalidated: &[NodePath], removed: &[NodePath]) -> Vec<String> {
    let lists = [(invalidated, "phases that start again"), (removed, "phases that were removed")];
    let in_words = |(phases, what): (&[NodePath], &str)| {
        format!("{what}: {}", text::some_of(&Vec::from_iter(phases.iter().map(|phase| &phase.0)), 20))
    };
    lists.into_iter().filter(|(phases, _)| !phases.is_empty()).map(in_words).collect()
}

fn of_run(event: &RunEvent, record: &Record) -> Vec<Line> {
    match event {
        RunEvent::Started(_) | RunEvent::Settled { .. } => Vec::new(),
        RunEvent::Resumed(_) => vec![line(Tone::Detail, "the run was resumed", &[Conversation])],
        RunEvent::Reloaded(edit) => {
            let Reload { invalidated, removed, .. } = &**edit;
            let what = "the run goes on with the changed workflow or inputs".to_owned();
            vec![line(
                Tone::Warning,
                [vec![what], effects_of_reload(invalidated, removed)].concat().join("; "),
                &[Progress],
            )]
        }
        RunEvent::Ended { ending, .. } => {
            let Some(reason) = ending.reason else {
                return vec![line(Tone::Passed, "the run has passed", &[Conversation])];
            };
            let is_pause = matches!(ending.status(), Status::Waiting | Status::Interrupted);
            let text = format!("the run has ended as {} ({reason}): {}", ending.status(), ending.detail);
            vec![line(if is_pause { Tone::Warning } else { Tone::Failed }, text, &[Conversation])]
        }
        RunEvent::BaselineEnded { results, .. } => {
            let found =
                Vec::from_iter(results.iter().map(|it| format!("check `{}`: {}", it.check, it.summary)));
            vec![line(Tone::Detail, format!("before the work, {}", found.join("; ")), &[Progress])]
        }
        RunEvent::Waiting { until, why } => {
            let cause = match why {
                Wait::Backoff => "the agent has had an error",
                Wait::BreakerOpen => "the agent has had several errors in a row",
                Wait::UsageLimit => "the account has reached a usage limit",
            };
            let pause = text::duration((*until - record.at).to_std().unwrap_or_default());
            let text = format!("{cause}; trying again in {pause}, which uses no attempt");
            vec![line(Tone::Warning, text, &[Progress]), status(cause)]
        }
        RunEvent::Assigned { worker } => {
            vec![line(Tone::Detail, assignment(worker.as_deref()), &[Conversation, Progress])]
        }
    }
}

fn of_commit(event: &CommitEvent) -> Vec<Line> {
    match event {
        CommitEvent::Sealed { .. } => Vec::new(),
        CommitEvent::RefusedByHooks { result, .. } => {
            vec![warning(format!("the git hooks refused the commit: {}", result.summary))]
        }
        CommitEvent::Published { branch, commit } => {
            vec![line(Tone::Passed, format!("committed {commit:.12} to {branch}"), &[Progress])]
        }
        CommitEvent::PullRequestSeen { pull_request, .. } => {
            vec![line(Tone::Passed, format!("pull request {pull_request}"), &[Conversation, Progress])]
        }
        CommitEvent::FollowUpDue(follow_up) => {
            vec![line(
                Tone::GoingBack,
                format!("follow-up: {}", follow_up.causes.join("; ")),
                &[Conversation, Progress],
            )]
        }
        CommitEvent::Landed { branch, commit } => {
            vec![line(Tone::Passed, format!("landed on {branch} as {commit:.12}"), &[Conversation, Progress])]
        }
    }
}

fn of_person(event: &PersonEvent) -> Vec<Line> {
    match event {
        PersonEvent::Labelled { .. } | PersonEvent::MessagesDelivered { .. } => Vec::new(),
        PersonEvent::Attached { session } => {
            vec![warning(format!("a person worked by hand in session {session}"))]
        }
        PersonEvent::MessageSent { text, .. } => {
            vec![line(Tone::FromPerson, text, &[Conversation, Progress])]
        }
    }
}

fn of_phase(event: &PhaseEvent, node: Option<&NodePath>) -> Vec<Line> {
    let progress = |tone, text: String| vec![line(tone, text, &[Progress])];
    match event {
        PhaseEvent::AlreadyPassed => {
            progress(Tone::Passed, "skipped, because it has already passed".to_owned())
        }
        PhaseEvent::Skipped { when } => {
            progress(Tone::Skipped, format!("skipped, because {}", reason_for_skipping(when)))
        }
        // When a phase fails for good, the run's last lines say so. Other items go on without one that has.
        PhaseEvent::Failed(ending) => {
            match ending.reason.filter(|_| node.is_some_and(|node| node.0.ends_with(']'))) {
                Some(reason) => progress(Tone::Failed, format!("no more attempts: {reason}")),
                None => Vec::new(),
            }
        }
        PhaseEvent::Reopened(Reopening { by: Some(by), .. }) => {
            progress(Tone::GoingBack, format!("running again, to fix what phase `{by}` has found"))
        }
        PhaseEvent::ItemsListed { items } => progress(Tone::Detail, text::count(items.len(), "item")),
        PhaseEvent::Reopened(Reopening { by: None, .. })
        | PhaseEvent::ItemsSelected { .. }
        | PhaseEvent::ChildrenEnded => Vec::new(),
    }
}

/// Why a phase with the condition `when` was skipped.
pub fn reason_for_skipping(when: &str) -> String {
    match pattern!(r"^not\s+([\w.]+)$").captures(when) {
        Some(negated) => format!("`{}` is true", &negated[1]),
        None => format!("`{when}` is false"),
    }
}

fn of_worktree(event: &WorktreeEvent) -> Vec<Line> {
    match event {
        WorktreeEvent::Merged { tree: Some(_), .. } => vec![line(Tone::Detail, "merged", &[ProgressLog])],
        WorktreeEvent::Merged { tree: None, .. }
        | WorktreeEvent::Ready { .. }
        | WorktreeEvent::MergeStarted { .. }
        | WorktreeEvent::Conflicted { .. } => Vec::new(),
    }
}

fn of_approval(event: &ApprovalEvent) -> Vec<Line> {
    match event {
        ApprovalEvent::Asked(_) => vec![line(Tone::Question, "waiting for approval", &[Conversation])],
        ApprovalEvent::Approved { tree } => {
            vec![line(Tone::Approved, format!("approved, on tree {tree:.12}"), &[Conversation, Progress])]
        }
        ApprovalEvent::Rejected { note } => {
            vec![Line { tone: Tone::FromPerson, ..warning(format!("a person rejected the work: {note}")) }]
        }
        ApprovalEvent::Lapsed | ApprovalEvent::Deferred => Vec::new(),
    }
}

fn of_attempt(event: &AttemptEvent, attempt: u32) -> Vec<Line> {
    match event {
        AttemptEvent::Started { .. } => {
            vec![line(Tone::Start, format!("attempt {attempt}"), &[ProgressLog]), status("starting")]
        }
        AttemptEvent::StepFailed(result) => vec![check_result(result)],
        AttemptEvent::OutputsGiven { .. } | AttemptEvent::Abandoned(_) => Vec::new(),
        AttemptEvent::Ended { verdict, failure } => {
            let says_pass = verdict.as_ref().is_some_and(|claim| claim.status == ClaimStatus::Pass);
            let text = match failure {
                None if attempt == 1 => "passed".to_owned(),
                None => format!("passed on attempt {attempt}"),
                Some(failure) if says_pass => {
                    format!("attempt {attempt}: the agent says PASS, but {}", failure.summary)
                }
                Some(failure) => format!("attempt {attempt}: {}", failure.summary),
            };
            vec![line(
                if failure.is_none() { Tone::Passed } else { Tone::Failed },
                text,
                &[Conversation, Progress],
            )]
        }
    }
}

fn of_session(event: &SessionEvent) -> Vec<Line> {
    match event {
        SessionEvent::Opened { .. } | SessionEvent::CompactionNeeded => Vec::new(),
        SessionEvent::Compacted => vec![warning("the conversation was compacted")],
        SessionEvent::Lost { why } => {
            vec![warning(format!(
                "the agent starts a new session, and is told what has happened so far: {why}"
            ))]
        }
    }
}

fn of_turn(event: &TurnEvent) -> Vec<Line> {
    match event {
        TurnEvent::Started { prompt, .. } => {
            vec![line(Tone::Prompt, prompt, &[Conversation]), status("thinking")]
        }
        TurnEvent::Reminded { prompt } => vec![
            line(Tone::Prompt, prompt, &[Conversation]),
            line(
                Tone::Warning,
                "the agent was reminded to run the command of an `observed` check",
                &[Progress],
            ),
        ],
        TurnEvent::Ended(_) => vec![status("checking")],
        TurnEvent::Paused => Vec::new(),
        TurnEvent::Faulted { fault, .. } => {
            vec![line(Tone::Warning, &fault.detail, &[Conversation, Progress])]
        }
    }
}

fn of_agent(event: &AgentEvent) -> Vec<Line> {
    match event {
        AgentEvent::Explained(Explanation { about, reason }) => {
            vec![line(
                Tone::Detail,
                format!("the agent explains `{about}`: {reason}"),
                &[Conversation, Progress],
            )]
        }
        AgentEvent::Chosen { name, source, .. } => {
            vec![line(Tone::Detail, format!("as {name} ({source})"), &[ProgressLog])]
        }
        AgentEvent::Message { .. }
        | AgentEvent::EvidenceNoted { .. }
        | AgentEvent::Delegated(_)
        | AgentEvent::CodexJob(_)
        | AgentEvent::Branched { .. }
        | AgentEvent::PullRequestOpened { .. }
        | AgentEvent::PullRequestMerged { .. }
        | AgentEvent::FindingNoted(_)
        | AgentEvent::Thought { .. }
        | AgentEvent::VerdictGiven(_) => Vec::new(),
    }
}

fn of_spend(event: &SpendEvent) -> Vec<Line> {
    match event {
        SpendEvent::TotalSpent { .. } => Vec::new(),
        SpendEvent::Spent { .. } => Vec::new(),
        SpendEvent::OverageBegan { .. } => {
            vec![warning("the subscription has reached its limit, and has moved into paid overage")]
        }
        SpendEvent::ModelChanged { from, to } => {
            vec![warning(format!("the model changed from {from} to {to}"))]
        }
    }
}

fn of_tool(event: &ToolEvent) -> Vec<Line> {
    let about = |call: &Call, line: Line| Line { tool: Some(call.tool.clone()), ..line };
    match event {
        ToolEvent::Started { call, detail, denial: None } => {
            vec![about(call, line(Tone::Call, detail, &[Conversation, ProgressLog, StatusLine]))]
        }
        ToolEvent::Started { call, detail, denial: Some(denial) }
        | ToolEvent::Denied { call, detail, denial } => {
            vec![about(
                call,
                line(Tone::Denied, format!("{detail}: denied: {denial}"), &[Conversation, Progress]),
            )]
        }
        ToolEvent::PermissionAsked { call, detail, .. } => {
            vec![about(
                call,
                line(Tone::Question, format!("waits for permission: {detail}"), &[Conversation, Progress]),
            )]
        }
        ToolEvent::PermissionGiven { call } => {
            vec![about(call, line(Tone::Approved, "allowed", &[Conversation]))]
        }
        ToolEvent::Ended { call, failed: true, exit_code, .. } => {
            let text = exit_code.map_or("failed".to_owned(), |code| format!("exit {code}"));
            vec![about(call, line(Tone::Failed, text, &[Conversation])), status("thinking")]
        }
        ToolEvent::Ended { failed: false, .. } => vec![status("thinking")],
        ToolEvent::Observed(_) => Vec::new(),
    }
}

fn of_command(event: &CommandEvent) -> Vec<Line> {
    match event {
        CommandEvent::Started => vec![line(Tone::Call, "the phase's command", &[Conversation])],
        CommandEvent::Ended(result) => vec![check_result(result), status("checking")],
    }
}

fn of_check(event: &CheckEvent, is_outside_any_phase: bool) -> Vec<Line> {
    match event {
        CheckEvent::Restored { paths, kept } => {
            let paths = text::some_of(paths, 10);
            vec![warning(format!(
                "read-only paths were changed, and have been put back: {paths}; `git show {kept:.12}:PATH` shows the changed version"
            ))]
        }
        CheckEvent::Started { name } => {
            vec![line(Tone::Detail, format!("check {name}"), &[ProgressLog, StatusLine])]
        }
        CheckEvent::Concluded { proof, .. } => {
            Vec::from_iter(proof.iter().map(|proof| line(Tone::Detail, &proof.headline, &[Conversation])))
        }
        CheckEvent::AllEnded(checked) => {
            let mut lines = Vec::from_iter(checked.results.iter().map(check_result));
            if is_outside_any_phase {
                let all_pass = checked.results.iter().all(|result| result.passed);
                let (tone, verb) = if all_pass { (Tone::Passed, "pass") } else { (Tone::Failed, "fail") };
                let text = format!(
                    "the working directory has changed, so the final checks ran again, and they {verb}"
                );
                lines.push(line(tone, text, &[Progress]));
            }
            lines
        }
    }
}
