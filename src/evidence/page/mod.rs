//! `report.html` and `junit.xml`. Both are templates in which every value is escaped.

mod graph;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment};
use serde::Serialize;
use serde_json::{Value, json};

use super::{Drawing, PhaseReport, Report};
use crate::engine::{CheckEvent, Event, ToolEvent};
use crate::facts::{Digest, Usd};
use crate::journal::{self, Blobs};
use crate::text;

const GRAPH: &str = include_str!("graph.svg");
const OUTLINE: &str = include_str!("outline.html");
const DETAILS: &str = include_str!("details.html");
pub const STYLESHEET: &str = include_str!("style.css");
const DETAIL_CHARACTERS: usize = 160;
const DIFF_LINES: usize = 1500;

/// What the page shows of an attempt beyond its report.
#[derive(Default, Serialize)]
struct Details {
    calls: Vec<ToolCall>,
    diff: Vec<String>,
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

pub fn html(report: &Report, run_dir: &Path) -> Result<String, journal::Error> {
    let whole =
        include_str!("report.html").replace("<!-- outline -->", OUTLINE).replace("<!-- details -->", DETAILS);
    Ok(render(&whole, everything(report, run_dir)?))
}

/// The two halves of [`html`], for a page that has more around them.
pub fn html_parts(report: &Report, run_dir: &Path) -> Result<[String; 2], journal::Error> {
    let values = everything(report, run_dir)?;
    Ok([render(OUTLINE, values.clone()), render(DETAILS, values)])
}

fn everything(report: &Report, run_dir: &Path) -> Result<Value, journal::Error> {
    let mut attempts: Vec<Value> = Vec::new();
    let mut details = details(run_dir)?;
    for phase in report.all_phases() {
        for attempt in &phase.history {
            let details = details.remove(&(phase.name.0.clone(), attempt.attempt)).unwrap_or_default();
            attempts.push(json!({ "phase": phase.name, "report": attempt, "details": details, "at": attempt.offset_ms, "is_parent": !phase.children.is_empty() }));
        }
    }
    attempts.sort_by_key(|attempt| attempt["at"].as_i64());
    // The timeline has none of the gaps in which the run was stopped.
    let share = |ms: &Value| {
        json!(format!("{:.2}", 100.0 * ms.as_f64().unwrap_or_default() / report.duration_ms.max(1) as f64))
    };
    for attempt in &mut attempts {
        (attempt["left"], attempt["width"]) =
            (share(&attempt["at"]), share(&attempt["report"]["duration_ms"]));
    }
    let mut values = about(report);
    values["attempts"] = attempts.into();
    values["agents"] =
        report.named_agents().map(|(name, spend)| json!([format!("as {name}"), spend])).collect();
    values["graph"] = graph::layout(Drawing { phases: &report.phases, with_states: true });
    Ok(values)
}

pub fn junit(report: &Report) -> String {
    render(include_str!("junit.xml"), about(report))
}

pub fn svg(drawing: Drawing<'_>) -> String {
    render(GRAPH, json!({ "graph": graph::layout(drawing), "alone": true }))
}

fn about(report: &Report) -> Value {
    let flat = |phase: &PhaseReport| {
        let PhaseReport { name, status, detail, spend, duration_ms, checks, history, outputs, .. } = phase;
        let failure = history.last().and_then(|attempt| attempt.failure.as_ref()).or(detail.as_ref());
        json!({ "name": name, "status": status, "failure": failure, "spend": spend, "duration_ms": duration_ms, "checks": checks, "outputs": outputs })
    };
    let phases = Value::from_iter(report.all_phases().map(flat));
    json!({ "run": report, "headline": report.headline(), "grounds": report.explanation(), "cautions": report.cautions(), "proof_details": report.proof.as_ref().map(super::proof_details), "phases": phases })
}

fn render(template: &str, mut values: Value) -> String {
    make_printable(&mut values);
    let mut environment = Environment::new();
    environment.set_auto_escape_callback(|_| AutoEscape::Html);
    environment.add_filter("time", |ms: u64| text::duration(Duration::from_millis(ms)));
    environment.add_filter("dollars", |cost: Option<f64>| {
        cost.map_or("unknown".to_owned(), |cost| Usd::from(cost).to_string())
    });
    environment.add_filter("as_lines", |outputs: minijinja::Value| {
        let lines = json!(outputs)
            .as_object()
            .into_iter()
            .flatten()
            .map(|(name, value)| match value {
                Value::String(text) => format!("{name}: {text}"),
                value => format!("{name}: {value:#}"),
            })
            .collect::<Vec<_>>();
        lines.join("\n")
    });
    environment.add_filter("counted", |number: u64, noun: &str| text::count(number, noun));
    environment.add_global("stylesheet", minijinja::Value::from_safe_string(STYLESHEET.to_owned()));
    let template = template.replace("<!-- graph -->", GRAPH.trim_end());
    environment.render_str(&template, Serde(values)).expect("the tests render every template") + "\n"
}

/// XML has no way to write most control characters, and a page has no use for them.
fn make_printable(value: &mut Value) {
    match value {
        Value::String(string) => *string = text::printable(string).replace(['\u{fffe}', '\u{ffff}'], ""),
        Value::Array(items) => items.iter_mut().for_each(make_printable),
        Value::Object(fields) => fields.values_mut().for_each(make_printable),
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}

#[deny(clippy::wildcard_enum_match_arm)]
fn details(run_dir: &Path) -> Result<BTreeMap<(String, u32), Details>, journal::Error> {
    let mut all: BTreeMap<(String, u32), Details> = BTreeMap::new();
    let lines_of = |digest: &Digest| {
        let diff = Blobs::new(run_dir).get(digest).unwrap_or_default();
        let mut lines: Vec<String> = String::from_utf8_lossy(&diff)
            .lines()
            .take(DIFF_LINES + 1)
            .map(|line| text::clip(line, 400))
            .collect();
        if let Some(line) = lines.get_mut(DIFF_LINES) {
            "… `autopilot diff` has the rest".clone_into(line);
        }
        lines
    };
    journal::read(run_dir, |record| {
        let Some((node, attempt)) = record.scope.node.zip(record.scope.attempt) else { return };
        let Details { calls, diff } = all.entry((node.0, attempt)).or_default();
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
            Event::Check(CheckEvent::AllEnded(checked)) => {
                diff.extend(checked.diff.iter().flat_map(lines_of))
            }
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
            | Event::Agent(_)
            | Event::Spend(_)
            | Event::Command(_)
            | Event::Notice(_) => {}
        }
    })?;
    Ok(all)
}
