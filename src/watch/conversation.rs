//! A run as a conversation: who said what, and what came of it.

use std::path::Path;

use serde::Serialize;

use crate::agent;
use crate::engine::{Body, Event, Record};
use crate::evidence;
use crate::facts::{Call, CheckResult, NodePath, Timestamp};
use crate::journal::{self, Blobs, Tail};

#[derive(Serialize)]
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

#[derive(Clone, Copy, PartialEq, Serialize)]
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

pub struct Conversation {
    tail: Tail,
    blobs: Blobs,
}

impl Conversation {
    pub fn of(run_dir: &Path) -> Self {
        Self { tail: Tail::new(run_dir), blobs: Blobs::new(run_dir) }
    }

    /// Hands `each` what is new since the last reading.
    pub fn read(&mut self, mut each: impl FnMut(Entry)) -> Result<(), journal::Error> {
        self.tail.read(|Record { seq, at, scope, event }| {
            for (kind, tool, text) in parts(&event, &self.blobs) {
                each(Entry { seq, at, phase: scope.node.clone(), attempt: scope.attempt, kind, tool, text });
            }
        })
    }
}

fn parts(event: &Event, blobs: &Blobs) -> Vec<(Kind, Option<String>, String)> {
    let one = |kind, text: String| vec![(kind, None, text)];
    let of = |call: &Call, kind, text: String| vec![(kind, Some(call.tool.clone()), text)];
    let check = |result: &CheckResult| {
        let kind = if result.passed { Kind::Passed } else { Kind::Failed };
        (kind, None, format!("check `{}`: {}", result.name, result.summary))
    };
    match event {
        Event::TurnStarted { prompt, .. } => one(Kind::Prompt, prompt.clone()),
        Event::Sent { text, .. } => one(Kind::Message, text.clone()),
        Event::Message { body, .. } => {
            let said = match body {
                Body::Text(line) => agent::said(line),
                Body::Blob(digest) => {
                    agent::said(&String::from_utf8_lossy(&blobs.get(digest).unwrap_or_default()))
                }
            };
            said.into_iter().map(|text| (Kind::Said, None, text)).collect()
        }
        Event::ToolStarted { call, detail, denial: None } => of(call, Kind::Call, detail.clone()),
        Event::ToolStarted { call, detail, denial: Some(denial) }
        | Event::ToolDenied { call, detail, denial } => {
            of(call, Kind::Failed, format!("{detail}: denied: {denial}"))
        }
        Event::ToolEnded { call, failed: true, exit_code, .. } => {
            of(call, Kind::Failed, exit_code.map_or("failed".to_owned(), |code| format!("exit {code}")))
        }
        Event::CommandEnded(result) | Event::Unready(result) => vec![check(result)],
        Event::ChecksEnded(checked) => checked.results.iter().map(check).collect(),
        Event::AttemptEnded { failure: None, .. } => one(Kind::Passed, "the attempt has passed".to_owned()),
        Event::AttemptEnded { failure: Some(failure), .. } => {
            one(Kind::Failed, format!("the attempt has failed: {}", failure.summary))
        }
        Event::ApprovalAsked(_) => one(Kind::Note, "waiting for approval".to_owned()),
        Event::Approved { .. } => one(Kind::Message, "approved".to_owned()),
        Event::Rejected { note } => one(Kind::Message, format!("rejected: {note}")),
        Event::Faulted { fault, .. } => one(Kind::Note, fault.detail.clone()),
        Event::RunResumed(_) => one(Kind::Note, "the run goes on".to_owned()),
        Event::RunEnded { ending, .. } => match ending.reason {
            None => one(Kind::Passed, "the run has passed".to_owned()),
            Some(reason) => {
                one(Kind::Failed, format!("the run is {} ({reason}): {}", ending.status(), ending.detail))
            }
        },
        event => evidence::warning(event).map(|text| one(Kind::Note, text)).unwrap_or_default(),
    }
}
