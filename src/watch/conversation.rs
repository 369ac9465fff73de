//! A run as a conversation: who said what, and what came of it.

use schemars::JsonSchema;
use serde::Serialize;

use crate::agent;
use crate::engine::{Body, Event, Record, Status};
use crate::evidence;
use crate::facts::{Call, CheckResult, NodePath, Timestamp};

#[derive(Serialize, JsonSchema)]
pub struct Entry {
    /// That of the journal's record.
    pub seq: u64,
    pub at: Timestamp,
    pub phase: Option<NodePath>,
    pub attempt: Option<u32>,
    pub kind: Kind,
    pub tool: Option<String>,
    pub text: String,
}

#[derive(Clone, Copy, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Prompt,
    /// From a person.
    Message,
    Said,
    Call,
    Passed,
    Failed,
    Note,
}

/// `record` has its message in it, as a [`Feed`](super::Feed) gives it.
pub fn entries(Record { seq, at, scope, event }: &Record) -> impl Iterator<Item = Entry> {
    parts(event).into_iter().map(|(kind, tool, text)| Entry {
        seq: *seq,
        at: *at,
        phase: scope.node.clone(),
        attempt: scope.attempt,
        kind,
        tool,
        text,
    })
}

pub fn assignment(worker: Option<&str>) -> String {
    worker.map_or("it waits for a worker".to_owned(), |name| format!("worker {name} has it"))
}

fn parts(event: &Event) -> Vec<(Kind, Option<String>, String)> {
    let one = |kind, text: String| vec![(kind, None, text)];
    let of = |call: &Call, kind, text: String| vec![(kind, Some(call.tool.clone()), text)];
    let check = |result: &CheckResult| {
        let kind = if result.passed { Kind::Passed } else { Kind::Failed };
        (kind, None, format!("check `{}`: {}", result.name, result.summary))
    };
    match event {
        Event::TurnStarted { prompt, .. } => one(Kind::Prompt, prompt.clone()),
        Event::Sent { text, .. } => one(Kind::Message, text.clone()),
        Event::Message { body: Body::Text(line), .. } => {
            agent::said(line).into_iter().map(|text| (Kind::Said, None, text)).collect()
        }
        Event::ToolStarted { call, detail, denial: None } => of(call, Kind::Call, detail.clone()),
        Event::ToolStarted { call, detail, denial: Some(denial) }
        | Event::ToolDenied { call, detail, denial } => {
            of(call, Kind::Failed, format!("{detail}: denied: {denial}"))
        }
        Event::ToolEnded { call, failed: true, exit_code, .. } => {
            of(call, Kind::Failed, exit_code.map_or("failed".to_owned(), |code| format!("exit {code}")))
        }
        Event::CommandStarted => one(Kind::Call, "the phase's command".to_owned()),
        Event::CommandEnded(result) | Event::Unready(result) => vec![check(result)],
        Event::ChecksEnded(checked) => checked.results.iter().map(check).collect(),
        Event::AttemptEnded { failure: None, .. } => one(Kind::Passed, "the attempt has passed".to_owned()),
        Event::AttemptEnded { failure: Some(failure), .. } => {
            one(Kind::Failed, format!("the attempt has failed: {}", failure.summary))
        }
        Event::PermissionAsked { call, detail } => {
            of(call, Kind::Note, format!("waits for permission: {detail}"))
        }
        Event::PermissionGiven { call } => of(call, Kind::Message, "allowed".to_owned()),
        Event::ApprovalAsked(_) => one(Kind::Note, "waiting for approval".to_owned()),
        Event::Approved { .. } => one(Kind::Message, "approved".to_owned()),
        Event::Rejected { note } => one(Kind::Message, format!("rejected: {note}")),
        Event::Faulted { fault, .. } => one(Kind::Note, fault.detail.clone()),
        Event::Assigned { worker } => one(Kind::Note, assignment(worker.as_deref())),
        Event::RunResumed(_) => one(Kind::Note, "the run goes on".to_owned()),
        Event::RunEnded { ending, .. } => match ending.reason {
            None => one(Kind::Passed, "the run has passed".to_owned()),
            Some(reason) => {
                let is_pause = matches!(ending.status(), Status::Waiting | Status::Interrupted);
                let kind = if is_pause { Kind::Note } else { Kind::Failed };
                one(kind, format!("the run is {} ({reason}): {}", ending.status(), ending.detail))
            }
        },
        event => evidence::warning(event).map(|text| one(Kind::Note, text)).unwrap_or_default(),
    }
}
