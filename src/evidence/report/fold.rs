//! Builds a report from records, one at a time.

use std::path::Path;

use super::{AttemptReport, CheckReport, PhaseReport, PhaseStatus, Report, SCHEMA};
use crate::engine::{Ending, Event, Handover, Outline, Reason, Record, Start, Status};
use crate::facts::{CheckResult, Digest, NodePath, Spend, Timestamp, Tree, Usage};
use crate::{journal, text};

const SAID_CHARACTERS: usize = 2000;

impl Report {
    pub fn new(start: &Start, at: Timestamp) -> Self {
        let phase = |outline: &Outline| PhaseReport {
            name: outline.name.clone(),
            needs: outline.needs.clone(),
            on_fail: outline.on_fail.clone(),
            status: PhaseStatus::Pending,
            attempts: 0,
            session_id: None,
            spend: Spend::default(),
            duration_ms: 0,
            checks: Vec::new(),
            history: Vec::new(),
        };
        Self {
            schema: SCHEMA,
            run_id: start.run_id.clone(),
            workflow: start.workflow.clone(),
            status: Status::Running,
            reason: None,
            detail: None,
            stopped_in: None,
            verified: false,
            rehearsal: start.rehearsal,
            tree: start.tree.clone(),
            start_tree: start.tree.clone(),
            spend: Spend::default(),
            budget_usd: start.budget_usd,
            models: Usage::default(),
            project: start.project.clone(),
            goal: start.goal.clone(),
            inputs: start.inputs.clone(),
            labels: start.labels.clone(),
            started_at: at,
            updated_at: at,
            duration_ms: 0,
            awaiting: None,
            waiting_until: None,
            changes: Vec::new(),
            warnings: Vec::new(),
            hidden: Vec::new(),
            by_products: Vec::new(),
            baseline: Vec::new(),
            branch: None,
            commit: None,
            tools: [].into(),
            left_out: crate::evidence::left_out(start.transcript),
            phases: start.phases.iter().map(phase).collect(),
        }
    }

    /// The report of the journal in `run_dir`, if there is a run.
    pub fn read(run_dir: &Path) -> Result<Option<Self>, journal::Error> {
        let mut report: Option<Self> = None;
        journal::read(run_dir, |record| match (&mut report, &record.event) {
            (Some(report), _) => report.add(&record),
            (None, Event::RunStarted(start)) => report = Some(Self::new(start, record.at)),
            (None, _) => {}
        })?;
        Ok(report)
    }

    /// For a run that has not ended, and that no process holds.
    pub fn abandon(&mut self) {
        self.end(&Ending::new(Reason::ProcessDied, "the run's process died"));
    }

    /// For evidence that ends with the seal: the work has passed and is verified, and is about to be published.
    pub fn seal(&mut self) {
        self.verified = true;
        self.end(&Ending { reason: None, node: None, detail: String::new() });
    }

    fn hand_over(&mut self, Handover { tree, changes, by_products, .. }: &Handover) {
        (self.tree, self.changes, self.by_products) = (tree.clone(), changes.clone(), by_products.clone());
    }

    pub fn add(&mut self, record: &Record) {
        let elapsed = match record.event {
            Event::RunResumed(_) | Event::PhaseReopened { by: None, .. } => 0,
            _ => (record.at.timestamp_millis() - self.updated_at.timestamp_millis()).try_into().unwrap_or(0),
        };
        (self.updated_at, self.duration_ms) = (record.at, self.duration_ms + elapsed);
        for phase in self.phases.iter_mut().filter(|phase| phase.status == PhaseStatus::Running) {
            phase.duration_ms += elapsed;
            phase.history.last_mut().into_iter().for_each(|attempt| attempt.duration_ms += elapsed);
        }
        self.add_to_run(record);
        if let Some(phase) = record.scope.node.as_ref().and_then(|node| self.phase_mut(node)) {
            phase.add(record);
        }
    }

    fn add_to_run(&mut self, record: &Record) {
        let place = record.scope.node.as_ref().map(|node| format!("{node}: ")).unwrap_or_default();
        self.warnings.extend(warning(&record.event).map(|text| format!("{place}{text}")));
        match &record.event {
            Event::RunResumed(resume) => {
                (self.status, self.reason, self.detail, self.stopped_in) =
                    (Status::Running, None, None, None);
                (self.verified, self.tree) = (false, resume.tree.clone());
                self.budget_usd = resume.budget_usd.or(self.budget_usd);
                self.change_phases(PhaseStatus::Interrupted, PhaseStatus::Running);
            }
            Event::RunEnded { ending, verified, handover } => {
                self.verified = *verified;
                self.hand_over(handover);
                self.end(ending);
            }
            Event::ApprovalAsked(ask) => self.awaiting = Some(ask.clone()),
            Event::Approved { .. } | Event::Rejected { .. } | Event::AttemptStarted { .. } => {
                self.awaiting = None
            }
            Event::Sealed(handover) => self.hand_over(handover),
            Event::Settled { hidden, .. } => self.hidden.clone_from(hidden),
            Event::BaselineEnded { results, .. } => self.baseline.clone_from(results),
            Event::Published { branch, commit } => {
                (self.branch, self.commit) = (Some(branch.clone()), Some(commit.clone()))
            }
            Event::ToolStarted { call, .. } => *self.tools.entry(call.tool.clone()).or_default() += 1,
            Event::Waiting { until, .. } => self.waiting_until = Some(*until),
            Event::TurnStarted { .. } => self.waiting_until = None,
            Event::Spent { usage, .. } => {
                self.models += usage;
                self.spend += usage.total();
            }
            Event::PhaseReopened { by, also } => {
                for node in also.iter().chain(&record.scope.node).filter(|&node| Some(node) != by.as_ref()) {
                    self.phase_mut(node).into_iter().for_each(|phase| phase.status = PhaseStatus::Pending);
                }
            }
            Event::ChecksEnded { results, tree, .. } => {
                self.tree = tree.clone();
                if record.scope.node.is_none() {
                    results
                        .iter()
                        .enumerate()
                        .for_each(|(index, result)| self.rechecked(check(record, index, result)));
                }
            }
            _ => {}
        }
    }

    /// A final check that ran outside any phase is shown with the phase that declares it.
    fn rechecked(&mut self, mut check: CheckReport) {
        let Some(phase) = check.result.carried_from.take().and_then(|node| self.phase_mut(&node)) else {
            return;
        };
        phase.checks.retain(|known| known.name != check.name || known.carried_from.is_some());
        phase.checks.push(check);
        phase.status = if phase.checks.iter().all(|check| check.passed) {
            PhaseStatus::Passed
        } else {
            PhaseStatus::Failed
        };
    }

    fn end(&mut self, ending: &Ending) {
        (self.status, self.reason, self.waiting_until) = (ending.status(), ending.reason, None);
        (self.detail, self.stopped_in) = (ending.reason.map(|_| ending.detail.clone()), ending.node.clone());
        self.change_phases(PhaseStatus::Running, PhaseStatus::Interrupted);
        // A final check that failed may hold again without running, once the tree is back as it was.
        if ending.status() == Status::Passed {
            self.phases.iter_mut().for_each(PhaseReport::restore_pass);
        }
        if let (Status::Stalled, Some(phase)) =
            (ending.status(), ending.node.as_ref().and_then(|node| self.phase_mut(node)))
        {
            phase.status = PhaseStatus::Stalled;
        }
    }

    fn change_phases(&mut self, from: PhaseStatus, to: PhaseStatus) {
        self.phases.iter_mut().filter(|phase| phase.status == from).for_each(|phase| phase.set_status(to));
    }

    fn phase_mut(&mut self, node: &NodePath) -> Option<&mut PhaseReport> {
        self.phases.iter_mut().find(|phase| phase.name == *node)
    }
}

impl PhaseReport {
    fn set_status(&mut self, status: PhaseStatus) {
        self.status = status;
        self.history.last_mut().into_iter().for_each(|attempt| attempt.status = status);
    }

    fn restore_pass(&mut self) {
        if let (PhaseStatus::Failed, Some(last)) = (self.status, self.history.last()) {
            (self.status, self.checks) = (last.status, last.checks.clone());
        }
    }

    fn add(&mut self, record: &Record) {
        if let Event::AttemptStarted { tree } = &record.event {
            self.attempts += 1;
            self.status = PhaseStatus::Running;
            self.history.push(AttemptReport::new(record, tree));
        }
        let Some(attempt) = self.history.last_mut() else { return };
        match &record.event {
            Event::TurnStarted { .. } | Event::SessionOpened { .. } => {
                (self.session_id, attempt.session_id) =
                    (record.scope.session.clone(), record.scope.session.clone());
            }
            Event::Spent { usage, .. } => {
                self.spend += usage.total();
                attempt.spend += usage.total();
            }
            Event::ToolStarted { denial, .. } => {
                attempt.tool_calls += 1;
                attempt.denials += u32::from(denial.is_some());
            }
            Event::ToolDenied { .. } => attempt.denials += 1,
            Event::Faulted { .. } => attempt.faults += 1,
            Event::TurnEnded(end) => {
                attempt.said = Some(text::clip(end.last_message.trim(), SAID_CHARACTERS))
            }
            Event::CommandEnded(result) => attempt.checks.push(check(record, 0, result)),
            Event::ChecksEnded { results, tree, .. } => {
                attempt.tree = Some(tree.clone());
                attempt
                    .checks
                    .extend(results.iter().enumerate().map(|(index, result)| check(record, index, result)));
                self.checks.clone_from(&attempt.checks);
            }
            Event::AttemptEnded { verdict, failure } => {
                attempt.verdict.clone_from(verdict);
                (attempt.failure, attempt.fingerprint) =
                    failure.as_ref().map(|it| (it.summary.clone(), it.fingerprint.clone())).unzip();
                self.set_status(if failure.is_some() { PhaseStatus::Failed } else { PhaseStatus::Passed });
            }
            _ => {}
        }
    }
}

impl AttemptReport {
    fn new(record: &Record, tree: &Tree) -> Self {
        Self {
            attempt: record.scope.attempt.unwrap_or_default(),
            visit: record.scope.visit.unwrap_or_default(),
            status: PhaseStatus::Running,
            failure: None,
            fingerprint: None,
            verdict: None,
            said: None,
            session_id: None,
            spend: Spend::default(),
            started_at: record.at,
            duration_ms: 0,
            tool_calls: 0,
            denials: 0,
            faults: 0,
            start_tree: tree.clone(),
            tree: None,
            checks: Vec::new(),
        }
    }
}

/// What a reader should be told of an event, if anything.
pub fn warning(event: &Event) -> Option<String> {
    Some(match event {
        Event::Warned { text } => text.clone(),
        Event::ModelChanged { from, to } => format!("the model changed from {from} to {to}"),
        Event::SessionLost { why } => format!("going on in a new session, briefed from the journal: {why}"),
        Event::Rejected { note } => format!("a person rejected it: {note}"),
        Event::SessionCompacted => "the conversation was compacted".to_owned(),
        Event::Restored { paths, kept } => {
            format!(
                "read-only paths were put back: {}; `git show {kept:.12}:PATH` has what was written",
                text::some_of(paths, 10)
            )
        }
        _ => return None,
    })
}

fn check(record: &Record, index: usize, result: &CheckResult) -> CheckReport {
    CheckReport {
        log: result.output.as_ref().map(|_| log_path(record, index, result)),
        result: result.clone(),
    }
}

/// The blobs that a record brings, by their path in the evidence.
pub fn attachments(record: &Record) -> Vec<(String, &Digest)> {
    let of_attempt = |name| {
        format!(
            "{}/attempt-{}/{name}",
            record.scope.node.as_ref().map_or("", |node| &node.0),
            record.scope.attempt.unwrap_or_default()
        )
    };
    let (results, other): (&[CheckResult], Vec<(String, Option<&Digest>)>) = match &record.event {
        Event::CommandEnded(result) => (std::slice::from_ref(&**result), Vec::new()),
        Event::ChecksEnded { results, diff, .. } => {
            (results, vec![(of_attempt("changes.diff"), diff.as_ref())])
        }
        Event::BaselineEnded { results, .. } => (
            &[],
            (1..)
                .zip(results)
                .map(|(number, it)| (format!("baseline-{number}.json"), it.tests.as_ref()))
                .collect(),
        ),
        Event::RunEnded { handover, .. } | Event::Sealed(handover) => {
            (&[], vec![(crate::evidence::LISTING.to_owned(), handover.listing.as_ref())])
        }
        _ => return Vec::new(),
    };
    let logs = results
        .iter()
        .enumerate()
        .map(|(index, result)| (log_path(record, index, result), result.output.as_ref()));
    logs.chain(other).filter_map(|(path, digest)| Some((path, digest?))).collect()
}

fn log_path(record: &Record, index: usize, result: &CheckResult) -> String {
    let words = result.name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let file = match record.event {
        Event::CommandEnded(_) => "command".to_owned(),
        _ => format!("{}-{:.40}", index + 1, words.collect::<Vec<_>>().join("-")),
    };
    match (&record.scope.node, &result.carried_from) {
        (Some(node), _) => format!("{node}/attempt-{}/{file}.log", record.scope.attempt.unwrap_or_default()),
        (None, Some(node)) => format!("{node}/recheck-{}/{file}.log", record.seq),
        (None, None) => format!("{file}.log"),
    }
}
