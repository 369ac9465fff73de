//! The evidence that a run leaves. All of it is a fold over the journal, and no run reads it back.

mod description;
mod drawing;
mod files;
mod in_project;
mod listing;
mod logs;
mod manifest;
mod markdown;
mod next_step;
mod outcome;
mod overview;
mod page;
mod proof;
mod pull_request;
mod report;
mod summary;
pub mod wording;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, BufRead};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use self::description::Description;
pub use self::drawing::{Drawing, some_children};
pub use self::files::{redact as redact_files, restore as restore_files, save as save_files};
pub use self::in_project::{InProject, write_for_commit};
pub use self::listing::{Activity, Listing};
use self::logs::Logs;
pub use self::logs::hook_line;
pub use self::manifest::damage;
pub use self::markdown::{markdown, plain, summary_markdown};
pub use self::next_step::{higher_budget, next_step};
pub use self::outcome::{CheckOutcome, Outcome};
pub use self::overview::Overview;
pub use self::page::{HIGHLIGHTER, Page, SCRIPT, STYLESHEET, WholeDiff, junit, render, svg};
pub use self::proof::{point_in_text, proof_details, proof_markdown};
pub use self::pull_request::{plain_paragraphs, pull_request_body};
pub use self::report::{PhaseReport, PhaseStatus, Report, WaitingCall, cautions_of, set_label};
pub use self::summary::{SUMMARY, Summary, Unreadable, claim, read_summary};
use crate::disk::{self, At, DiskError};
use crate::engine::{AttemptEvent, CheckEvent, Event, Record};
use crate::facts::{Digest, NodePath};
use crate::journal::{self, Blobs};
use crate::process::Capture;
use crate::workflow::{EvidenceCommit, GOAL_FILE, Source, Transcript, Workflow};

pub const REPORT: &str = "report.json";
pub const EVENTS: &str = "events.jsonl";
pub const WORKFLOW: &str = "workflow.json";
pub const LISTING: &str = "tree.txt";
const TRANSCRIPT: &str = "transcript.jsonl";
const MAX_ATTACHMENT_BYTES: usize = 256 << 10;

/// `report.json` is written once as many attempts have begun or ended as the run has this many phases and items.
const PHASES_TO_A_WRITE: usize = 50;

/// The file in a run's directory with the workflow as it was after so many reloads.
pub fn reload_number(reloads: u32) -> String {
    if reloads == 0 { WORKFLOW.to_owned() } else { format!("workflow-{reloads}.json") }
}

/// The file of the evidence with the workflow as it was before that reload.
fn earlier_workflow(reload: u32) -> String {
    format!("workflow-before-reload-{reload}.json")
}

/// What a run's evidence does not hold, in words.
fn left_out(transcript: Transcript) -> Vec<String> {
    let transcript = match transcript {
        Transcript::Local => Some("the transcript, in what is committed"),
        Transcript::None => Some("the transcript"),
        Transcript::Published => None,
    };
    let middles = format!("the middle of any log or diff over {} KiB", MAX_ATTACHMENT_BYTES >> 10);
    transcript.into_iter().chain([middles.as_str(), "secrets"]).map(str::to_owned).collect()
}

/// The full record of a run, kept in step with its journal.
pub struct Evidence {
    dir: PathBuf,
    run_dir: PathBuf,
    blobs: Blobs,
    logs: Logs,
    /// Each phase's files as they were after its last attempt, by the item that the phase lies in.
    files: BTreeMap<Option<NodePath>, BTreeMap<NodePath, BTreeMap<String, Digest>>>,
    /// The phases whose files are their agents' to change.
    working: BTreeSet<NodePath>,
    /// The starts and ends of attempts that `report.json` does not have yet.
    unwritten: usize,
}

impl Evidence {
    /// Writes all of it afresh, but for the reports. Of a phase's files, only those that are missing are put back.
    pub fn write(dir: &Path, run_dir: &Path) -> Result<Self, journal::Error> {
        // Evidence without these is of a run that is still running, or was killed.
        for name in [manifest::FILE, SUMMARY] {
            let _ = fs::remove_file(dir.join(name));
        }
        let logs = Logs::create(dir)?;
        let mut evidence = Self {
            dir: dir.to_owned(),
            run_dir: run_dir.to_owned(),
            blobs: Blobs::new(run_dir),
            logs,
            files: BTreeMap::new(),
            working: BTreeSet::new(),
            unwritten: 0,
        };
        let mut outcome = Ok(());
        journal::read(run_dir, |record| {
            if outcome.is_ok() {
                outcome = evidence.add(&record);
            }
        })?;
        outcome?;
        evidence.restore_all_files()?;
        Ok(evidence)
    }

    pub fn add(&mut self, record: &Record) -> Result<(), DiskError> {
        self.logs.add(record, &self.blobs)?;
        let node = record.scope.node.as_ref();
        match (&record.event, node) {
            (Event::Check(CheckEvent::AllEnded(checked)), Some(node)) if !checked.is_recheck => {
                self.files.entry(node.first_item()).or_default().insert(node.clone(), checked.files.clone());
            }
            (Event::Attempt(AttemptEvent::Started { .. }), Some(node)) => {
                self.working.insert(node.clone());
                self.make_phase_dir(node)?;
            }
            (Event::Attempt(AttemptEvent::Ended { .. }), Some(node)) => drop(self.working.remove(node)),
            _ => {}
        }
        for (path, digest) in report::attachments(record) {
            // Blobs are not synced. A log that a power cut took is no reason to stop.
            if let Ok(bytes) = self.blobs.get(digest) {
                let is_for_people = path.ends_with(".log") || path.ends_with(".diff");
                let mut kept = Capture::new(if is_for_people { MAX_ATTACHMENT_BYTES } else { usize::MAX });
                kept.push(&bytes);
                disk::replace(&self.dir.join(path), kept.into_bytes())?;
            }
        }
        Ok(())
    }

    /// Writes the run's report, and that of each phase and of each item that has begun.
    pub fn write_reports(&self, report: &Report) -> Result<(), DiskError> {
        let mut phases = report.all_phases().filter(|phase| phase.name.is_top_level() || phase.attempts > 0);
        phases.try_for_each(|phase| self.write_report_of(phase))?;
        self.write_report(report)
    }

    /// For when an attempt of `node` has begun or ended. A long report is not written each time, or a fan-out would
    /// cost the square of its items.
    pub fn update_reports(&mut self, report: &Report, node: Option<&NodePath>) -> Result<(), DiskError> {
        node.and_then(|node| report.phase(node)).map_or(Ok(()), |phase| self.write_report_of(phase))?;
        self.unwritten += 1;
        if self.unwritten * PHASES_TO_A_WRITE < report.size() {
            return Ok(());
        }
        self.unwritten = 0;
        self.write_report(report)
    }

    fn write_report_of(&self, phase: &PhaseReport) -> Result<(), DiskError> {
        disk::replace(&self.dir.join(phase.name.dir()).join(REPORT), pretty(phase))
    }

    fn write_report(&self, report: &Report) -> Result<(), DiskError> {
        disk::replace(&self.dir.join("report.md"), markdown(report))?;
        disk::replace(&self.dir.join(REPORT), pretty(report))
    }

    /// Writes all that is written only once a run has stopped, and last the manifest.
    pub fn finish(&self, report: &Report, diff: &WholeDiff) -> Result<(), journal::Error> {
        self.write_reports(report)?;
        disk::replace(&self.dir.join("report.html"), Page::new(report, &self.run_dir).as_file(diff)?)?;
        disk::replace(&self.dir.join("junit.xml"), junit(report))?;
        let reloads = report.reloads.len() as u32;
        let earlier = (1..=reloads).map(|reload| (reload_number(reload - 1), earlier_workflow(reload)));
        for (frozen, name) in
            earlier.chain([(reload_number(reloads), WORKFLOW.into()), (GOAL_FILE.into(), GOAL_FILE.into())])
        {
            let frozen = self.run_dir.join(frozen);
            disk::replace(&self.dir.join(name), fs::read(&frozen).at("read", &frozen)?)?;
        }
        if report.evidence_commit != EvidenceCommit::All {
            // To mask a short secret can spoil the workflow. The gate then says that it has no checks to run.
            let workflow = fs::read(self.dir.join(WORKFLOW)).ok().and_then(|json| frozen_workflow(&json));
            let rules = workflow.and_then(|it| it.rules(&report.run_id.0, &report.goal, &report.inputs).ok());
            disk::replace(
                &self.dir.join(SUMMARY),
                Summary::of(report, rules.unwrap_or_default()).into_text(),
            )?;
        }
        Ok(manifest::write(&self.dir)?)
    }

    pub fn finish_for_publishing(&self, report: &Report) -> Result<(), journal::Error> {
        if self.logs.transcript_policy != Transcript::Published {
            let _ = fs::remove_file(self.dir.join(TRANSCRIPT));
        }
        self.finish(report, &self.stored_diff(report))
    }

    pub fn stored_diff(&self, report: &Report) -> WholeDiff {
        WholeDiff::stored(report, &self.run_dir)
    }

    /// Makes again what has been deleted or written to, as far as `node` could miss it.
    pub fn repair(&mut self, node: Option<&NodePath>) -> Result<(), journal::Error> {
        if !self.logs.are_intact() {
            *self = Self::write(&self.dir, &self.run_dir)?;
        }
        for item in BTreeSet::from([None, node.and_then(NodePath::first_item)]) {
            let phases = self.files.get(&item).into_iter().flatten();
            phases
                .filter(|(node, _)| !self.working.contains(node))
                .try_for_each(|saved| self.restore_files(saved))?;
        }
        Ok(node.map_or(Ok(()), |node| self.make_phase_dir(node))?)
    }

    pub fn repair_all(&mut self) -> Result<(), journal::Error> {
        self.repair(None)?;
        Ok(self.restore_all_files()?)
    }

    fn phase_dir(&self, node: &NodePath) -> PathBuf {
        self.dir.join(node.dir()).join("files")
    }

    fn make_phase_dir(&self, node: &NodePath) -> Result<(), DiskError> {
        let dir = self.phase_dir(node);
        fs::create_dir_all(&dir).at("create", &dir)
    }

    fn restore_all_files(&self) -> Result<(), DiskError> {
        self.files.values().flatten().try_for_each(|saved| self.restore_files(saved))
    }

    fn restore_files(&self, (node, saved): (&NodePath, &BTreeMap<String, Digest>)) -> Result<(), DiskError> {
        files::restore(&self.phase_dir(node), saved, &self.blobs)
    }
}

pub fn pretty(value: &impl serde::Serialize) -> String {
    format!("{:#}\n", serde_json::json!(value))
}

/// The workflow in `workflow.json`.
pub fn frozen_workflow(json: &[u8]) -> Option<Arc<Workflow>> {
    let source: Source = serde_json::from_slice(json).ok()?;
    // Without its path, compiling reads no file of this machine.
    Workflow::compile(Source { path: None, ..source }).ok().map(Arc::new)
}

/// Hooks and checkouts add and remove whitespace, which changes nothing that the evidence says.
fn hash_without_whitespace(mut source: impl BufRead) -> io::Result<Digest> {
    let mark = "\u{feff}".as_bytes();
    if source.fill_buf()?.starts_with(mark) {
        source.consume(mark.len());
    }
    let mut hasher = blake3::Hasher::new();
    while let piece @ [_, ..] = source.fill_buf()? {
        hasher.update(&Vec::from_iter(piece.iter().copied().filter(|byte| !byte.is_ascii_whitespace())));
        let length = piece.len();
        source.consume(length);
    }
    Ok(Digest(hasher.finalize().to_string()))
}
