//! How the run went: its phases, each attempt with its checks and tool calls, and the cost.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;
use serde_json::{Value, json};

use super::attachments::Attachments;
use super::{Page, checks, graph, render};
use crate::engine::{AgentEvent, CheckEvent, Event, ToolEvent};
use crate::evidence::Drawing;
use crate::facts::{Digest, NodePath};
use crate::{journal, text};

const DETAIL_CHARACTERS: usize = 160;

/// What the page shows of an attempt beyond its report.
#[derive(Default)]
struct Details {
    calls: Vec<ToolCall>,
    diff: Option<Digest>,
    /// The title and the text of each, as the `evidence` tool has recorded them.
    notes: Vec<[String; 2]>,
}

#[derive(Serialize)]
struct ToolCall {
    #[serde(skip)]
    id: String,
    tool: String,
    detail: String,
    denial: Option<String>,
    failed: bool,
    exit_code: Option<i32>,
    duration_ms: Option<u64>,
}

impl Page<'_> {
    pub fn activity(&self) -> Result<String, journal::Error> {
        let (report, mut details) = (self.report, details(self.run_dir)?);
        let mut attachments = Attachments::new(self.run_dir);
        // The timeline has none of the gaps in which the run was stopped.
        let share = |ms: u64| format!("{:.2}", 100.0 * ms as f64 / report.duration_ms.max(1) as f64);
        // The latest come first here, so that they get what room there is for logs and diffs.
        let attempts = self.attempts().into_iter().rev().map(|(phase, attempt)| {
            let Details { calls, diff, notes } =
                details.remove(&(phase.name.clone(), attempt.attempt)).unwrap_or_default();
            json!({
                "phase": phase.name,
                "report": attempt,
                "said": attempt.said_in_full,
                "checks": checks::html(&attempt.checks, &mut attachments),
                "calls": calls,
                "notes": notes,
                "diff": diff.map(|digest| json!({ "text": attachments.text(&digest), "digest": digest })),
                "left": share(attempt.offset_ms),
                "width": share(attempt.duration_ms),
            })
        });
        let mut attempts = Vec::from_iter(attempts);
        attempts.reverse();
        let phases = report
            .all_phases()
            .map(|it| json!({ "name": it.name, "spend": it.spend, "outputs": it.outputs }));
        let agents = report.named_agents().map(|(name, spend)| json!([format!("as {name}"), spend]));
        let values = json!({
            "links": self.links,
            "graph": graph::in_page(Drawing { phases: &report.phases, with_states: true }),
            "attempts": attempts,
            "phases": Value::from_iter(phases),
            "agents": Value::from_iter(agents),
            "models": report.models,
            "total": report.spend,
            "baseline": report.baseline,
            "messages": report.messages,
            "codex_jobs": report.codex_jobs,
        });
        Ok(render(include_str!("activity.html"), values))
    }
}

#[deny(clippy::wildcard_enum_match_arm)]
fn details(run_dir: &Path) -> Result<BTreeMap<(NodePath, u32), Details>, journal::Error> {
    let mut all: BTreeMap<(NodePath, u32), Details> = BTreeMap::new();
    journal::read(run_dir, |record| {
        let Some(attempt) = record.scope.node.zip(record.scope.attempt) else { return };
        let Details { calls, diff, notes } = all.entry(attempt).or_default();
        match record.event {
            Event::Tool(ToolEvent::Started { call, detail, denial }) => {
                let tool = call
                    .subagent
                    .map_or(call.tool.clone(), |subagent| format!("{subagent}: {}", call.tool))
                    .replace(crate::facts::SERVED, "");
                let detail = text::clip(&detail, DETAIL_CHARACTERS);
                calls.push(ToolCall {
                    id: call.tool_use_id,
                    tool,
                    detail,
                    denial,
                    failed: false,
                    exit_code: None,
                    duration_ms: None,
                });
            }
            Event::Tool(ToolEvent::Denied { call, denial, .. }) => {
                if let Some(known) = calls.iter_mut().rfind(|known| known.id == call.tool_use_id) {
                    known.denial = Some(denial.clone());
                }
            }
            Event::Tool(ToolEvent::Ended { call, failed, exit_code, duration_ms }) => {
                if let Some(known) = calls.iter_mut().rfind(|known| known.id == call.tool_use_id) {
                    (known.failed, known.exit_code, known.duration_ms) = (failed, exit_code, duration_ms);
                }
            }
            Event::Check(CheckEvent::AllEnded(checked)) => *diff = checked.diff.or(diff.take()),
            Event::Agent(AgentEvent::EvidenceNoted { title, content }) => notes.push([title, content]),
            Event::Tool(
                ToolEvent::PermissionAsked { .. }
                | ToolEvent::PermissionGiven { .. }
                | ToolEvent::Observed(_),
            )
            | Event::Check(
                CheckEvent::Restored { .. } | CheckEvent::Started { .. } | CheckEvent::Concluded { .. },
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
            | Event::Agent(
                AgentEvent::Message { .. }
                | AgentEvent::Chosen { .. }
                | AgentEvent::Delegated(_)
                | AgentEvent::CodexJob(_)
                | AgentEvent::Branched { .. }
                | AgentEvent::PullRequestOpened { .. }
                | AgentEvent::PullRequestMerged { .. }
                | AgentEvent::Explained(_)
                | AgentEvent::FindingNoted(_)
                | AgentEvent::Thought { .. }
                | AgentEvent::VerdictGiven(_),
            )
            | Event::Spend(_)
            | Event::Command(_)
            | Event::Notice(_) => {}
        }
    })?;
    Ok(all)
}
