//! What a run leaves in `e2e-evidence/`. All of it is a fold over the journal, and none of it is read back.

mod files;
mod logs;
mod markdown;
mod report;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

pub use self::files::save as save_files;
use self::logs::Logs;
pub use self::markdown::markdown;
pub use self::report::{PhaseReport, PhaseStatus, Report, warning};
use crate::disk::{self, At, DiskError};
use crate::engine::{Event, Record};
use crate::facts::{Digest, NodePath};
use crate::journal::{self, Blobs};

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
        for (path, digest) in report::check_logs(record) {
            // Blobs are not synced. A log that a power cut took is no reason to stop.
            if let Ok(bytes) = self.blobs.get(digest) {
                disk::replace(&self.dir.join(path), bytes)?;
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
        disk::replace(&self.dir.join("report.json"), pretty(report))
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
