//! The three files that grow as things happen: `hooks.jsonl`, `transcript.jsonl` and `events.jsonl`.

use std::fs::{self, File, OpenOptions};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{EVENTS, TRANSCRIPT};
use crate::disk::{self, At, DiskError};
use crate::engine::{AgentEvent, Body, Event, Record, RunEvent, ToolEvent, TurnEvent};
use crate::facts::{NodePath, RunId, SessionId};
use crate::journal::Blobs;
use crate::workflow::Transcript;

pub struct Logs {
    run_id: Option<RunId>,
    hooks: Log,
    /// Made once the run's start has said whether there is to be one.
    transcript: Option<Log>,
    pub transcript_policy: Transcript,
    events: Log,
}

#[derive(Serialize)]
struct TranscriptLine<'a, M> {
    ts: f64,
    #[serde(rename = "type")]
    tag: &'a str,
    /// Who wrote it: `autopilot`, or the `agent`.
    source: &'a str,
    workflow_phase: &'a Option<NodePath>,
    attempt: Option<u32>,
    session_id: &'a Option<SessionId>,
    message: M,
}

impl Logs {
    pub fn create(dir: &Path) -> Result<Self, DiskError> {
        let log = |name| Log::create(dir.join(name));
        Ok(Self {
            run_id: None,
            hooks: log("hooks.jsonl")?,
            transcript: None,
            transcript_policy: Transcript::None,
            events: log(EVENTS)?,
        })
    }

    pub fn are_intact(&self) -> bool {
        [&self.hooks, &self.events].into_iter().chain(&self.transcript).all(Log::is_intact)
    }

    /// Each record goes to one file. The conversation is in the transcript alone.
    #[deny(clippy::wildcard_enum_match_arm)]
    pub fn add(&mut self, record: &Record, blobs: &Blobs) -> Result<(), DiskError> {
        if let Some(line) = self.run_id.as_ref().and_then(|id| hook_line(record, id)) {
            return self.hooks.append(&line);
        }
        match &record.event {
            Event::Agent(AgentEvent::Message { tag, body: Body::Text(line) }) => {
                self.message(record, tag, line)
            }
            Event::Agent(AgentEvent::Message { tag, body: Body::Blob(digest) }) => {
                let bytes = blobs.get(digest).unwrap_or_else(|error| error.to_string().into_bytes());
                self.message(record, tag, &String::from_utf8_lossy(&bytes))
            }
            Event::Turn(TurnEvent::Started { prompt, .. } | TurnEvent::Reminded { prompt }) => {
                self.say(record, "prompt", "autopilot", prompt)
            }
            Event::Agent(AgentEvent::EvidenceNoted { title, content }) => {
                self.say(record, "evidence", "agent", json!({ "title": title, "content": content }))
            }
            Event::Agent(AgentEvent::Thought { text }) => self.say(record, "thought", "agent", text),
            Event::Run(RunEvent::Started(start)) => {
                (self.run_id, self.transcript_policy) = (Some(start.run_id.clone()), start.transcript);
                let path = self.events.path.with_file_name(TRANSCRIPT);
                self.transcript =
                    (start.transcript != Transcript::None).then(|| Log::create(path)).transpose()?;
                self.events.append(record)
            }
            Event::Run(
                RunEvent::Resumed(_)
                | RunEvent::Reloaded(_)
                | RunEvent::Ended { .. }
                | RunEvent::Settled { .. }
                | RunEvent::BaselineEnded { .. }
                | RunEvent::Waiting { .. }
                | RunEvent::Assigned { .. },
            )
            | Event::Turn(TurnEvent::Ended(_) | TurnEvent::Paused | TurnEvent::Faulted { .. })
            | Event::Agent(
                AgentEvent::Chosen { .. }
                | AgentEvent::Delegated(_)
                | AgentEvent::CodexJob(_)
                | AgentEvent::Branched { .. }
                | AgentEvent::PullRequestOpened { .. }
                | AgentEvent::PullRequestMerged { .. }
                | AgentEvent::Explained(_)
                | AgentEvent::FindingNoted(_)
                | AgentEvent::VerdictGiven(_),
            )
            | Event::Commit(_)
            | Event::Person(_)
            | Event::Phase(_)
            | Event::Worktree(_)
            | Event::Approval(_)
            | Event::Attempt(_)
            | Event::Session(_)
            | Event::Spend(_)
            | Event::Tool(_)
            | Event::Command(_)
            | Event::Check(_)
            | Event::Notice(_) => self.events.append(record),
        }
    }

    /// A line of JSON goes in byte for byte, and anything else as a string.
    fn message(&mut self, record: &Record, tag: &str, line: &str) -> Result<(), DiskError> {
        match serde_json::from_str::<&RawValue>(line) {
            Ok(json) => self.say(record, tag, "agent", json),
            Err(_) => self.say(record, tag, "agent", line),
        }
    }

    fn say(
        &mut self,
        record: &Record,
        tag: &str,
        source: &str,
        message: impl Serialize,
    ) -> Result<(), DiskError> {
        let (ts, scope) = (seconds(record), &record.scope);
        let (workflow_phase, attempt, session_id) = (&scope.node, scope.attempt, &scope.session);
        let line = TranscriptLine { ts, tag, source, workflow_phase, attempt, session_id, message };
        self.transcript.as_mut().map_or(Ok(()), |transcript| transcript.append(&line))
    }
}

/// The record's line of `hooks.jsonl`, if it has one.
#[deny(clippy::wildcard_enum_match_arm)]
pub fn hook_line(record: &Record, run_id: &RunId) -> Option<Value> {
    let decided = |denial: Option<&String>| match denial {
        Some(reason) => json!({ "decision": "deny", "reason": reason }),
        None => json!({ "decision": "allow" }),
    };
    let (moment, call, more) = match &record.event {
        Event::Tool(ToolEvent::Started { call, denial, .. }) => ("pre", call, decided(denial.as_ref())),
        Event::Tool(ToolEvent::Denied { call, denial, .. }) => ("pre", call, decided(Some(denial))),
        Event::Tool(ToolEvent::Ended { call, failed, exit_code, duration_ms }) => {
            ("post", call, json!({ "exit_code": exit_code, "failed": failed, "duration_ms": duration_ms }))
        }
        Event::Tool(
            ToolEvent::PermissionAsked { .. } | ToolEvent::PermissionGiven { .. } | ToolEvent::Observed(_),
        )
        | Event::Run(_)
        | Event::Commit(_)
        | Event::Person(_)
        | Event::Phase(_)
        | Event::Worktree(_)
        | Event::Approval(_)
        | Event::Attempt(_)
        | Event::Session(_)
        | Event::Turn(_)
        | Event::Agent(_)
        | Event::Spend(_)
        | Event::Command(_)
        | Event::Check(_)
        | Event::Notice(_) => return None,
    };
    let mut line = json!({
        "ts": seconds(record),
        "phase": moment,
        "tool": call.tool,
        "session_id": record.scope.session,
        "exit_code": null,
        "run_id": run_id,
        "workflow_phase": record.scope.node,
        "attempt": record.scope.attempt,
        "tool_use_id": call.tool_use_id,
    });
    if let (Value::Object(fields), Value::Object(more)) = (&mut line, more) {
        fields.extend(more);
        fields.extend(call.subagent.as_ref().map(|kind| ("subagent".to_owned(), json!(kind))));
    }
    Some(line)
}

fn seconds(record: &Record) -> f64 {
    record.at.timestamp_millis() as f64 / 1000.0
}

struct Log {
    path: PathBuf,
    file: File,
    bytes: u64,
}

impl Log {
    fn create(path: PathBuf) -> Result<Self, DiskError> {
        disk::replace(&path, [])?;
        Ok(Self { file: OpenOptions::new().append(true).open(&path).at("open", &path)?, path, bytes: 0 })
    }

    fn append(&mut self, line: &impl Serialize) -> Result<(), DiskError> {
        let mut bytes = serde_json::to_vec(line).expect("a line has only string keys");
        bytes.push(b'\n');
        self.bytes += bytes.len() as u64;
        self.file.write_all(&bytes).at("write", &self.path)
    }

    fn is_intact(&self) -> bool {
        let (Ok(ours), Ok(found)) = (self.file.metadata(), fs::symlink_metadata(&self.path)) else {
            return false;
        };
        (found.ino(), found.len()) == (ours.ino(), self.bytes)
    }
}
