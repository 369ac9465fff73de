//! What a run leaves in `e2e-evidence/`. All of it is a fold over the journal, and no run reads it back.

mod files;
mod logs;
mod manifest;
mod markdown;
mod overview;
mod page;
mod report;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

pub use self::files::save as save_files;
use self::logs::Logs;
pub use self::manifest::damage;
pub use self::markdown::{markdown, plain};
pub use self::overview::Overview;
pub use self::page::{html, junit};
pub use self::report::{PhaseReport, PhaseStatus, Report, cautions_of, warning};
use crate::disk::{self, At, DiskError};
use crate::engine::{Event, Record};
use crate::facts::{Digest, NodePath};
use crate::journal::{self, Blobs};

use crate::process::Capture;
use crate::workflow::Transcript;

pub const REPORT: &str = "report.json";
pub const EVENTS: &str = "events.jsonl";
pub const WORKFLOW: &str = "workflow.json";
pub const GOAL: &str = "goal.txt";
pub const LISTING: &str = "tree.txt";
const TRANSCRIPT: &str = "transcript.jsonl";
const MAX_ATTACHMENT_BYTES: usize = 256 << 10;

/// What a run's evidence does not hold, in words.
fn left_out(transcript: Transcript) -> Vec<String> {
    let transcript = match transcript {
        Transcript::Local => Some("the transcript, on a published branch"),
        Transcript::None => Some("the transcript"),
        Transcript::Published => None,
    };
    let middles = format!("the middle of any log or diff over {} KiB", MAX_ATTACHMENT_BYTES >> 10);
    transcript.into_iter().chain([middles.as_str(), "secrets"]).map(str::to_owned).collect()
}

/// A run's evidence directory, kept in step with its journal.
pub struct Evidence {
    dir: PathBuf,
    run_dir: PathBuf,
    blobs: Blobs,
    logs: Logs,
    /// Each phase's files, as they were after its last attempt.
    files: BTreeMap<NodePath, BTreeMap<String, Digest>>,
}

impl Evidence {
    /// Writes all of it afresh, but for the reports. Of a phase's files, only those that are missing are put back.
    pub fn write(dir: &Path, run_dir: &Path) -> Result<Self, journal::Error> {
        manifest::remove(dir);
        let logs = Logs::create(dir)?;
        let mut evidence = Self {
            dir: dir.to_owned(),
            run_dir: run_dir.to_owned(),
            blobs: Blobs::new(run_dir),
            logs,
            files: BTreeMap::new(),
        };
        let mut outcome = Ok(());
        journal::read(run_dir, |record| {
            if outcome.is_ok() {
                outcome = evidence.add(&record);
            }
        })?;
        outcome?;
        evidence.restore_files(None)?;
        Ok(evidence)
    }

    pub fn add(&mut self, record: &Record) -> Result<(), DiskError> {
        self.logs.add(record, &self.blobs)?;
        let node = record.scope.node.as_ref();
        if let (Event::ChecksEnded { files, .. }, Some(node)) = (&record.event, node) {
            self.files.insert(node.clone(), files.clone());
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
        if let (Event::AttemptStarted { .. }, Some(node)) = (&record.event, node) {
            self.make_phase_dir(node)?;
        }
        Ok(())
    }

    /// Writes the run's report, and those of the phases that `include` picks.
    pub fn write_reports(
        &self,
        report: &Report,
        include: impl Fn(&PhaseReport) -> bool,
    ) -> Result<(), DiskError> {
        for phase in report.phases.iter().filter(|phase| include(phase)) {
            disk::replace(&self.dir.join(&phase.name.0).join("report.json"), pretty(phase))?;
        }
        disk::replace(&self.dir.join("report.md"), markdown(report))?;
        disk::replace(&self.dir.join(REPORT), pretty(report))
    }

    /// Writes all that is written only once a run has stopped, and last the manifest.
    pub fn finish(&self, report: &Report) -> Result<(), journal::Error> {
        self.write_reports(report, |_| true)?;
        disk::replace(&self.dir.join("report.html"), html(report, &self.run_dir)?)?;
        disk::replace(&self.dir.join("junit.xml"), junit(report))?;
        for name in [WORKFLOW, GOAL] {
            let frozen = self.run_dir.join(name);
            disk::replace(&self.dir.join(name), fs::read(&frozen).at("read", &frozen)?)?;
        }
        // A project's `*.log`, or a checkout that turns LF into CRLF, would damage the evidence on its way through git.
        disk::replace(&self.dir.join(".gitignore"), "!*\n")?;
        disk::replace(&self.dir.join(".gitattributes"), "* -text -filter -ident linguist-generated\n")?;
        Ok(manifest::write(&self.dir)?)
    }

    pub fn finish_for_publishing(&self, report: &Report) -> Result<(), journal::Error> {
        if self.logs.transcript_policy != Transcript::Published {
            let _ = fs::remove_file(self.dir.join(TRANSCRIPT));
        }
        self.finish(report)
    }

    /// Makes again what has been deleted or written to. `working` is the phase whose files are the agent's to change.
    pub fn mend(&mut self, working: Option<&NodePath>) -> Result<(), journal::Error> {
        if self.logs.are_intact() {
            self.restore_files(working)?;
        } else {
            *self = Self::write(&self.dir, &self.run_dir)?;
        }
        Ok(working.map_or(Ok(()), |node| self.make_phase_dir(node))?)
    }

    fn phase_dir(&self, node: &NodePath) -> PathBuf {
        self.dir.join(&node.0).join("files")
    }

    fn make_phase_dir(&self, node: &NodePath) -> Result<(), DiskError> {
        let dir = self.phase_dir(node);
        fs::create_dir_all(&dir).at("create", &dir)
    }

    fn restore_files(&self, except: Option<&NodePath>) -> Result<(), DiskError> {
        let mut others = self.files.iter().filter(|(node, _)| Some(*node) != except);
        others.try_for_each(|(node, saved)| files::restore(&self.phase_dir(node), saved, &self.blobs))
    }
}

pub fn pretty(value: &impl serde::Serialize) -> String {
    format!("{:#}\n", serde_json::json!(value))
}
