//! The journal, with everything that is kept in step with it: the engine's state, the report and the evidence.

use std::sync::Arc;

use chrono::{SubsecRound, Utc};

use crate::engine::{AttemptEvent, CommandEvent, Event, Record, Run, RunEvent, Scope, Start, TurnEvent};
use crate::error::HarnessError;
use crate::evidence::{self, Evidence, InProject, Report};
use crate::facts::Timestamp;
use crate::journal::Journal;
use crate::runner::context::RunContext;
use crate::runner::context::host::HookLog;
use crate::store;

pub struct Recorder {
    pub run: Run,
    pub report: Report,
    journal: Journal,
    evidence: Evidence,
    in_project: InProject,
    hook_log: Option<HookLog>,
    /// What went wrong without keeping an event from being journaled. The run must stop for it all the same.
    pub error: Option<HarnessError>,
}

pub fn now() -> Timestamp {
    Utc::now().trunc_subsecs(3)
}

impl Recorder {
    pub fn create(context: &RunContext, start: Start) -> Result<Self, HarnessError> {
        // First, so that a log that can't be written leaves no run behind.
        HookLog::open(context)?;
        let mut journal = Journal::open(&context.run_dir(), Arc::clone(&context.secrets), drop)?;
        let record =
            journal.append(now(), Scope::default(), Event::Run(RunEvent::Started(Box::new(start))))?;
        let Event::Run(RunEvent::Started(start)) = record.event else {
            unreachable!("redaction keeps an event's kind")
        };
        let report = Report::new(&start, record.at);
        Self::new(context, Run::new(Arc::clone(&context.workflow), *start), report, journal)
    }

    /// `run` has had the whole journal applied to it.
    pub fn open(context: &RunContext, run: Run) -> Result<Self, HarnessError> {
        let mut report = None;
        let fold = |record| Report::fold(&mut report, &record);
        let journal = Journal::open(&context.run_dir(), Arc::clone(&context.secrets), fold)?;
        let report = report.unwrap_or_else(|| Report::new(run.start(), now()));
        Self::new(context, run, report, journal)
    }

    fn new(context: &RunContext, run: Run, report: Report, journal: Journal) -> Result<Self, HarnessError> {
        let (record, hook_log) = (context.record_dir(), HookLog::open(context)?);
        let in_project = InProject::new(context.evidence_dir(), record.clone());
        store::save_secret_hashes(context)?;
        in_project.open()?;
        let evidence = Evidence::write(&record, &context.run_dir())?;
        in_project.link()?;
        Ok(Self { run, report, journal, evidence, in_project, hook_log, error: None })
    }

    /// Journals the event, and only then lets it have any effect. `None` if it could not be journaled.
    pub fn commit(&mut self, scope: Scope, event: Event) -> Option<Record> {
        let spare = (!event.is_commentary()).then(|| (scope.clone(), event.clone()));
        let record = match self.journal.append(now(), scope, event) {
            Ok(record) => record,
            Err(error) => {
                // The room that was set aside is for just this: paid work that must not be done again.
                self.stop_for(error.into());
                let (scope, event) = spare?;
                self.journal.append(now(), scope, event).ok()?
            }
        };
        if record.event.is_commentary() {
            tracing::trace!(seq = record.seq, "{}", serde_json::json!(record.event)["event"]);
        } else {
            tracing::debug!(seq = record.seq, node = ?record.scope.node, "{}", serde_json::json!(record.event)["event"]);
        }
        self.run.apply(&record);
        self.report.add(&record);
        if let Err(error) = self.update_evidence(&record) {
            self.stop_for(error);
        }
        Some(record)
    }

    pub fn stop_for(&mut self, error: HarnessError) {
        self.journal.release_reserve();
        self.error.get_or_insert(error);
    }

    /// Puts the journal back if the agent has meddled with it, and says whether it had to.
    pub fn repair_journal(&mut self) -> bool {
        self.journal.repair().unwrap_or_else(|error| {
            self.stop_for(error.into());
            false
        })
    }

    #[deny(clippy::wildcard_enum_match_arm)]
    fn update_evidence(&mut self, record: &Record) -> Result<(), HarnessError> {
        let node = record.scope.node.as_ref();
        self.evidence.add(record)?;
        if let Some(log) = &self.hook_log
            && let Some(line) = evidence::hook_line(record, &self.report.run_id)
        {
            log.append(&format!("{line}\n"))?;
        }
        match record.event {
            Event::Turn(TurnEvent::Ended(_)) | Event::Command(CommandEvent::Ended(_)) => {
                self.in_project.collect()?;
                self.evidence.repair(node)?;
            }
            Event::Attempt(AttemptEvent::Started { .. }) | Event::Attempt(AttemptEvent::Ended { .. }) => {
                self.in_project.collect()?;
                self.evidence.repair(node)?;
                self.evidence.update_reports(&self.report, node)?;
            }
            Event::Run(RunEvent::Resumed(_)) => self.evidence.write_reports(&self.report)?,
            Event::Run(RunEvent::BaselineEnded { .. }) => {}
            Event::Run(RunEvent::Ended { .. }) => {
                self.in_project.collect()?;
                self.evidence.repair_all()?;
                self.evidence.finish(&self.report, &self.evidence.stored_diff(&self.report))?;
                return Ok(self.in_project.finish(self.report.evidence_commit, false)?);
            }
            Event::Run(
                RunEvent::Started(_)
                | RunEvent::Reloaded(_)
                | RunEvent::Settled { .. }
                | RunEvent::Waiting { .. }
                | RunEvent::Assigned { .. },
            )
            | Event::Attempt(
                AttemptEvent::StepFailed(_) | AttemptEvent::OutputsGiven { .. } | AttemptEvent::Abandoned(_),
            )
            | Event::Turn(
                TurnEvent::Started { .. }
                | TurnEvent::Paused
                | TurnEvent::Reminded { .. }
                | TurnEvent::Faulted { .. },
            )
            | Event::Command(CommandEvent::Started)
            | Event::Commit(_)
            | Event::Person(_)
            | Event::Phase(_)
            | Event::Worktree(_)
            | Event::Approval(_)
            | Event::Session(_)
            | Event::Agent(_)
            | Event::Spend(_)
            | Event::Tool(_)
            | Event::Check(_)
            | Event::Notice(_) => return Ok(()),
        }
        Ok(self.in_project.link()?)
    }

    /// For a run whose end could not be journaled, or that has ended: nothing more will be written.
    pub fn close(&mut self, end: Event, was_journaled: bool) {
        if !was_journaled {
            self.report.add(&Record { seq: 0, at: now(), scope: Scope::default(), event: end });
            let _ = self.evidence.write_reports(&self.report).and_then(|()| self.in_project.link());
        }
        self.journal.release_reserve();
    }
}
