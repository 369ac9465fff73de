//! A run's evidence, read with no trust in its report: all that counts is worked out again from the events.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Value, json};

use crate::engine::{Event, Record};
use crate::evidence::{self, Report};
use crate::facts::NodePath;
use crate::process::Spawner;
use crate::runner::{Order, Setting};
use crate::workflow::{Source, Workflow};
use crate::workspace::Workspace;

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

pub struct Sealed {
    pub dir: PathBuf,
    pub damage: Vec<String>,
    /// From the events.
    pub report: Option<Report>,
    pub workflow: Option<Arc<Workflow>>,
    pub listing: String,
}

/// `report.json` as it is written. Null if it can't be read.
pub fn claim(dir: &Path) -> Value {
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

impl Sealed {
    pub async fn open(workspace: &Workspace, dir: &Path) -> Self {
        let mut damage = evidence::damage(dir, &workspace.ignored_in(dir).await);
        let records: Vec<Record> = serde_json::Deserializer::from_slice(&read(dir, evidence::EVENTS))
            .into_iter()
            .collect::<Result<_, _>>()
            .unwrap_or_default();
        let source = serde_json::from_slice::<Source>(&read(dir, evidence::WORKFLOW)).ok();
        // Without its path, compiling reads no file of this machine.
        let workflow =
            source.and_then(|source| Workflow::compile(Source { path: None, ..source }).ok()).map(Arc::new);
        let report = fold(&records);
        match (&report, &workflow) {
            (None, _) => damage.push(format!("{} holds no run", evidence::EVENTS)),
            (_, None) => damage.push(format!("{} holds no workflow", evidence::WORKFLOW)),
            (Some(report), Some(workflow)) => {
                let (claimed, derived) = (gist(&claim(dir)), gist(&json!(report)));
                let differing =
                    OF_THE_RUN.iter().chain(&["phases"]).filter(|&&field| claimed[field] != derived[field]);
                damage
                    .extend(differing.map(|field| {
                        format!("`{field}` in {} is not what the events say", evidence::REPORT)
                    }));
                damage.extend(unproven(report, workflow, &records));
            }
        }
        let listing = String::from_utf8_lossy(&read(dir, evidence::LISTING)).into_owned();
        Self { dir: dir.to_owned(), damage, report, workflow, listing }
    }

    /// For running the checks that the evidence was made with.
    pub fn setting(&self, workspace: &Workspace) -> Option<Setting> {
        Some(self.setting_for(
            Arc::clone(self.workflow.as_ref()?),
            self.report.as_ref()?.inputs.clone(),
            workspace,
        ))
    }

    pub fn setting_for(
        &self,
        workflow: Arc<Workflow>,
        inputs: crate::workflow::Inputs,
        workspace: &Workspace,
    ) -> Setting {
        let (run_id, goal) =
            self.report.as_ref().map(|report| (report.run_id.clone(), report.goal.clone())).unzip();
        let run_id = run_id.unwrap_or_else(|| crate::facts::RunId("gate".to_owned()));
        let order = Order { run_id, goal: goal.unwrap_or_default(), inputs, labels: [].into(), model: None };
        let mut setting = Setting::new(order, workflow, workspace.clone(), Spawner::default());
        setting.goal_file = self.dir.join(evidence::GOAL);
        setting
    }
}

fn fold(records: &[Record]) -> Option<Report> {
    let (first, rest) = records.split_first()?;
    let Event::RunStarted(start) = &first.event else { return None };
    let mut report = Report::new(start, first.at);
    rest.iter().for_each(|record| report.add(record));
    match records.last()?.event {
        Event::Sealed { verified, .. } => report.seal(verified),
        Event::RunEnded { .. } => {}
        _ => report.abandon(),
    }
    Some(report)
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
fn unproven(report: &Report, workflow: &Arc<Workflow>, records: &[Record]) -> Vec<String> {
    let last_result = |phase: &NodePath, check: &str| {
        records.iter().rev().find_map(|record| {
            let Event::ChecksEnded(checked) = &record.event else { return None };
            let mut results =
                checked.results.iter().filter(|result| checked.tree == report.tree && result.name == check);
            results.find(|result| result.carried_from.as_ref().or(record.scope.node.as_ref()) == Some(phase))
        })
    };
    let instances = workflow.all_instances(None);
    let finals = instances.iter().flat_map(|it| it.final_checks().map(move |check| (it, check)));
    let unheld = finals
        .filter(|(phase, check)| !last_result(&phase.path, &check.name).is_some_and(|result| result.passed));
    let mut found: Vec<String> = unheld
        .map(|(_, check)| format!("no event shows check `{}` holding on the tree", check.name))
        .collect();
    found.extend((!workflow.can_verify()).then(|| "its workflow has no final `run` check".to_owned()));
    if report.verified { found } else { Vec::new() }
}
