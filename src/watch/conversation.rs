//! A run as a conversation: who said what, and what came of it.

use schemars::JsonSchema;
use serde::Serialize;

use crate::agent;
use crate::engine::{AgentEvent, Body, Event, Record};
use crate::evidence::wording::{self, Tone, View};
use crate::facts::{NodePath, Timestamp};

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
pub fn entries(record: &Record) -> impl Iterator<Item = Entry> {
    let entry = |kind, tool, text| Entry {
        seq: record.seq,
        at: record.at,
        phase: record.scope.node.clone(),
        attempt: record.scope.attempt,
        kind,
        tool,
        text,
    };
    let said = if let Event::Agent(AgentEvent::Message { body: Body::Text(line), .. }) = &record.event {
        agent::said(line)
    } else {
        Vec::new()
    };
    let said = said.into_iter().map(move |text| entry(Kind::Said, None, text));
    said.chain(
        wording::lines(record, View::Conversation)
            .map(move |line| entry(kind_of(line.tone), line.tool, line.text)),
    )
}

fn kind_of(tone: Tone) -> Kind {
    match tone {
        Tone::Prompt => Kind::Prompt,
        Tone::FromPerson | Tone::Approved => Kind::Message,
        Tone::Call => Kind::Call,
        Tone::Passed => Kind::Passed,
        Tone::Failed | Tone::Denied => Kind::Failed,
        Tone::Start | Tone::Detail | Tone::Skipped | Tone::Warning | Tone::Question | Tone::GoingBack => {
            Kind::Note
        }
    }
}
