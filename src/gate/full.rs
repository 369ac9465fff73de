//! A run's full record, read with no trust in its report: all that counts is worked out again from the events.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};

use super::found::{Found, FullRecord};
use crate::engine::{CommitEvent, Event, FORMAT, Record, RunEvent};
use crate::evidence::{self, Report, Summary, Unreadable};
use crate::workflow::Workflow;

/// The fields of `report.json` that must be what the events say. Later versions may add others.
const OF_THE_RUN: &[&str] = &[
    "run_id",
    "workflow",
    "status",
    "reason",
    "verified",
    "rehearsal",
    "tree",
    "start_tree",
    "cost_usd",
    "goal",
    "inputs",
    "changes",
];
const OF_A_PHASE: &[&str] = &["name", "status", "attempts", "cost_usd"];
const OF_A_CHECK: &[&str] = &["name", "passed", "exit_code", "summary"];

/// `report.json` as it is written. Null if it can't be read.
fn claimed_report(dir: &Path) -> Value {
    serde_json::from_slice(&read(dir, evidence::REPORT)).unwrap_or_default()
}

/// Only a regular file is read, since the manifest covers no other.
fn read(dir: &Path, name: &str) -> Vec<u8> {
    let path = dir.join(name);
    path.symlink_metadata()
        .ok()
        .filter(fs::Metadata::is_file)
        .and_then(|_| fs::read(path).ok())
        .unwrap_or_default()
}

/// `ignored` are the files in its directory that git ignores.
pub fn read_into(found: &mut Found, ignored: &[String]) -> Result<(), Unreadable> {
    let dir = &found.dir;
    found.damage = evidence::damage(dir, ignored)?;
    let records = records(&read(dir, evidence::EVENTS))?;
    let (format, report) =
        fold(&records).ok_or_else(|| Unreadable::Damaged(format!("{} holds no run", evidence::EVENTS)))?;
    let workflow = evidence::frozen_workflow(&read(dir, evidence::WORKFLOW));
    let rules =
        workflow.as_ref().and_then(|it| it.rules(&report.run_id.0, &report.goal, &report.inputs).ok());
    match &workflow {
        None => found.damage.push(format!("{} holds no workflow", evidence::WORKFLOW)),
        Some(workflow) => {
            let (claimed, derived) = (gist(&claimed_report(dir)), gist(&json!(report)));
            let differing =
                OF_THE_RUN.iter().chain(&["phases"]).filter(|&&field| claimed[field] != derived[field]);
            found.damage.extend(differing.map(|field| {
                format!("`{field}` in {} does not match the recorded events", evidence::REPORT)
            }));
            found.damage.extend(unproven(&report, workflow));
        }
    }
    found.listing = Some(String::from_utf8_lossy(&read(dir, evidence::LISTING)).into_owned());
    found.summary = Some(Summary::of(&report, rules.unwrap_or_default()));
    found.record = Some(FullRecord { format, report, workflow });
    Ok(())
}

fn records(json: &[u8]) -> Result<Vec<Record>, Unreadable> {
    let damaged = |error: serde_json::Error| {
        Unreadable::Damaged(format!("{} can't be read: {error}", evidence::EVENTS))
    };
    let values: Vec<Value> =
        serde_json::Deserializer::from_slice(json).into_iter().collect::<Result<_, _>>().map_err(damaged)?;
    let format = values.first().and_then(|start| start["data"]["format"].as_u64()).unwrap_or_default();
    if format > u64::from(FORMAT) {
        return Err(Unreadable::Newer(format!("has a journal of format {format}")));
    }
    let record = |value: Value| {
        serde_json::from_value(value).map_err(|error| {
            match pattern!("^unknown variant (`[^`]*`)").captures(&error.to_string()) {
                Some(found) => {
                    Unreadable::Newer(format!("has an event with {}, which is not known here", &found[1]))
                }
                None => damaged(error),
            }
        })
    };
    values.into_iter().map(record).collect()
}

/// The journal's format, and the report.
fn fold(records: &[Record]) -> Option<(u32, Report)> {
    let (first, rest) = records.split_first()?;
    let Event::Run(RunEvent::Started(start)) = &first.event else { return None };
    let mut report = Report::new(start, first.at);
    for record in rest {
        report.add(record);
    }
    match records.last()?.event {
        Event::Commit(CommitEvent::Sealed { verified, .. }) => report.seal(verified),
        Event::Run(RunEvent::Ended { .. }) => {}
        _ => report.abandon(),
    }
    Some((start.format, report))
}

fn gist(report: &Value) -> Value {
    let mut gist = pick(report, OF_THE_RUN);
    gist["phases"] = gist_of_phases(&report["phases"]);
    gist
}

fn gist_of_phases(phases: &Value) -> Value {
    let of_phase = |phase: &Value| {
        let checks = phase["checks"].as_array().into_iter().flatten().map(|check| pick(check, OF_A_CHECK));
        json!([pick(phase, OF_A_PHASE), Value::from_iter(checks), gist_of_phases(&phase["children"])])
    };
    phases.as_array().into_iter().flatten().map(of_phase).collect()
}

fn pick(value: &Value, fields: &[&str]) -> Value {
    fields.iter().map(|&field| (field, value[field].clone())).collect()
}

/// A run that says it is verified must have recorded each final check as holding on its tree.
fn unproven(report: &Report, workflow: &Arc<Workflow>) -> Vec<String> {
    let instances = workflow.all_instances(None);
    let finals = instances.iter().flat_map(|it| it.final_checks().map(move |check| (it, check)));
    let unheld = finals.filter(|(phase, check)| {
        !report.final_result(&phase.path, &check.name).is_some_and(|result| result.passed)
    });
    let mut found: Vec<String> = unheld
        .map(|(_, check)| format!("no recorded event shows that check `{}` passed on the tree", check.name))
        .collect();
    found.extend(
        (!workflow.can_verify()).then(|| "its workflow has no `run` check with `final = true`".to_owned()),
    );
    if report.verified { found } else { Vec::new() }
}
