//! Builds a report from records, one at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::{
    CheckReport, FindingReport, NO_AGENT, NOTHING_TO_CHANGE, PhaseReport, PhaseStatus, ReloadReport, Report,
    SCHEMA,
};
use crate::engine::{
    AgentEvent, ApprovalEvent, AttemptEvent, CheckEvent, Checked, CommandEvent, CommitEvent, Ending, Event,
    Handover, MAIN_WORKSPACE, PhaseEvent, Reason, Record, Reload, Reopening, RunEvent, SpendEvent, Start,
    Status, ToolEvent, TurnEvent, WorktreeEvent,
};
use crate::evidence::description::commit_message_in;
use crate::evidence::wording::{self, View};
use crate::facts::{CheckResult, Digest, Finding, NodePath, Proof, Spend, Timestamp, Tree, Usage};
use crate::journal;

impl Report {
    pub fn new(start: &Start, at: Timestamp) -> Self {
        let (phases, mut places) = (PhaseReport::of(&start.phases), BTreeMap::new());
        note_places(&phases, &[], &mut places);
        Self {
            schema: SCHEMA,
            run_id: start.run_id.clone(),
            workflow: start.workflow.clone(),
            status: Status::Running,
            reason: None,
            detail: None,
            stopped_in: None,
            conclusion: None,
            verified: false,
            proof: None,
            rehearsal: start.rehearsal,
            worktree: start.worktree,
            worker: None,
            tree: start.tree.clone(),
            start_tree: start.tree.clone(),
            spend: Spend::default(),
            cost_is_estimate: false,
            budget_usd: start.budget_usd,
            models: Usage::default(),
            agents: Usage::default(),
            project: start.project.clone(),
            goal: start.goal.clone(),
            inputs: start.inputs.clone(),
            labels: start.labels.clone(),
            started_at: at,
            updated_at: at,
            duration_ms: 0,
            waiting_approval: None,
            waiting_calls: Vec::new(),
            waiting_until: None,
            changes: Vec::new(),
            warnings: Vec::new(),
            hidden: Vec::new(),
            by_products: Vec::new(),
            baseline: Vec::new(),
            branch: None,
            commit: None,
            agent_branch: None,
            pull_request: None,
            landed_on: None,
            is_on_cluster: false,
            follow_ups: Vec::new(),
            workflow_digest: start.workflow_digest.clone(),
            messages: Vec::new(),
            at_work: BTreeSet::new(),
            tools: [].into(),
            findings: Vec::new(),
            subagents: Vec::new(),
            codex_jobs: Vec::new(),
            left_out: crate::evidence::left_out(start.transcript),
            reloads: Vec::new(),
            phases,
            places,
            running: BTreeSet::new(),
            last_message: String::new(),
            commit_message: None,
            published_tree: None,
            evidence_commit: start.evidence_commit,
            short_listing: None,
            diff: None,
            results: BTreeMap::new(),
            adopted_session: start.session.clone(),
        }
    }

    /// The report of the journal in `run_dir`, if there is a run.
    pub fn read(run_dir: &Path) -> Result<Option<Self>, journal::Error> {
        let mut report = None;
        journal::read(run_dir, |record| Self::fold(&mut report, &record))?;
        Ok(report)
    }

    /// There is a report from the first record on.
    pub fn fold(report: &mut Option<Self>, record: &Record) {
        match (&mut *report, &record.event) {
            (Some(report), _) => report.add(record),
            (None, Event::Run(RunEvent::Started(start))) => *report = Some(Self::new(start, record.at)),
            (None, _) => {}
        }
    }

    /// For a run that has not ended, and that no process holds.
    pub fn abandon(&mut self) {
        self.end(&Ending::new(Reason::ProcessDied, "the run's process died"));
    }

    /// For evidence that ends with the seal: the work has passed, and is about to be published.
    pub fn seal(&mut self, verified: bool) {
        self.verified = verified;
        self.end(&Ending::passed());
    }

    pub fn hand_over(&mut self, Handover { tree, changes, by_products, short_listing, diff, .. }: &Handover) {
        self.diff = diff.clone().map(|blob| ([self.start_tree.clone(), tree.clone()], blob));
        self.short_listing.clone_from(short_listing);
        self.proof.take_if(|_| *tree != self.tree);
        (self.tree, self.changes, self.by_products) = (tree.clone(), changes.clone(), by_products.clone());
    }

    /// Adds the time since the last event to the run and to what is under way, unless the run has ended.
    pub fn count_up_to(&mut self, now: Timestamp) {
        let elapsed = (now - self.updated_at).num_milliseconds().try_into().unwrap_or(0);
        if elapsed == 0 || self.status != Status::Running {
            return;
        }
        (self.updated_at, self.duration_ms) = (now, self.duration_ms + elapsed);
        for path in &self.running {
            if let Some(phase) = find(&mut self.phases, self.places.get(path)) {
                phase.duration_ms += elapsed;
                if let Some(attempt) = phase.history.last_mut() {
                    attempt.duration_ms += elapsed;
                }
            }
        }
    }

    pub fn add(&mut self, record: &Record) {
        // These are the first after a stop, and the time that has passed was not the run's.
        let is_first = matches!(
            record.event,
            Event::Run(RunEvent::Resumed(_))
                | Event::Run(RunEvent::Assigned { worker: Some(_) })
                | Event::Run(RunEvent::Reloaded(_))
                | Event::Phase(PhaseEvent::Reopened(Reopening { by: None, .. }))
        );
        if !is_first {
            self.count_up_to(record.at);
        }
        self.updated_at = record.at;
        self.waiting_until = crate::engine::pause_after(self.waiting_until, record);
        self.add_to_run(record);
        self.add_to_activity(record);
        if let Some(path) = &record.scope.node {
            self.add_to_phase(record, path);
        }
    }

    #[deny(clippy::wildcard_enum_match_arm)]
    fn add_to_phase(&mut self, record: &Record, path: &NodePath) {
        let Some(place) = self.places.get(path).cloned() else { return };
        let Some(phase) = find(&mut self.phases, Some(&place)) else { return };
        phase.add(record, self.duration_ms);
        match &record.event {
            Event::Attempt(AttemptEvent::Started { .. }) => drop(self.running.insert(path.clone())),
            Event::Attempt(AttemptEvent::Ended { .. }) => drop(self.running.remove(path)),
            Event::Phase(PhaseEvent::ItemsListed { .. }) => {
                note_places(&phase.children, &place, &mut self.places)
            }
            Event::Spend(SpendEvent::Spent { usage, .. }) => self.for_each_parent(&place, |phase| {
                phase.spend += usage.total();
                if let Some(attempt) = phase.history.last_mut() {
                    attempt.spend += usage.total();
                }
            }),
            Event::Phase(
                PhaseEvent::AlreadyPassed
                | PhaseEvent::Skipped { .. }
                | PhaseEvent::Failed(_)
                | PhaseEvent::Reopened(_)
                | PhaseEvent::ItemsSelected { .. }
                | PhaseEvent::ChildrenEnded,
            )
            | Event::Attempt(
                AttemptEvent::StepFailed(_) | AttemptEvent::OutputsGiven { .. } | AttemptEvent::Abandoned(_),
            )
            | Event::Spend(
                SpendEvent::OverageBegan { .. }
                | SpendEvent::ModelChanged { .. }
                | SpendEvent::TotalSpent { .. },
            )
            | Event::Run(_)
            | Event::Commit(_)
            | Event::Person(_)
            | Event::Worktree(_)
            | Event::Approval(_)
            | Event::Session(_)
            | Event::Turn(_)
            | Event::Agent(_)
            | Event::Tool(_)
            | Event::Command(_)
            | Event::Check(_)
            | Event::Notice(_) => {}
        }
        // The attempt of a parent ends on the tree that its children have left in its workspace.
        if let Some((workspace, tree)) = tree_seen(record) {
            self.for_each_parent(&place[..place.len() - 1], |phase| {
                let attempt = phase.history.last_mut().filter(|attempt| attempt.workspace == workspace);
                if let Some(attempt) = attempt {
                    attempt.tree = Some(tree.clone());
                }
            });
        }
    }

    /// For the phase at `place`, and each that it lies in.
    fn for_each_parent(&mut self, place: &[usize], mut change: impl FnMut(&mut PhaseReport)) {
        let mut phases = &mut self.phases;
        for &step in place {
            let Some(phase) = phases.get_mut(step) else { return };
            change(phase);
            phases = &mut phase.children;
        }
    }

    fn reload(&mut self, reload: &Reload, at: Timestamp) {
        let Reload { number, phases, inputs, budget_usd, invalidated, removed, workflow_digest } =
            reload.clone();
        let is_edit = std::mem::replace(&mut self.workflow_digest, workflow_digest) != self.workflow_digest;
        let change = |(name, new): (&String, &String)| {
            let old = self.inputs.get(name).filter(|old| *old != new)?;
            Some((name.clone(), [old.clone(), new.clone()]))
        };
        let changed_inputs = inputs.iter().filter_map(change).collect();
        for phase in self.phases.iter_mut().filter(|phase| invalidated.contains(&phase.name)) {
            phase.for_each_mut(&mut PhaseReport::reopen);
        }
        self.phases = PhaseReport::graft(&phases, None, std::mem::take(&mut self.phases));
        (self.inputs, self.budget_usd, self.places) = (inputs, budget_usd.or(self.budget_usd), [].into());
        note_places(&self.phases, &[], &mut self.places);
        let before = crate::evidence::earlier_workflow(number);
        self.reloads.push(ReloadReport { at, before, is_edit, changed_inputs, invalidated, removed });
    }

    #[deny(clippy::wildcard_enum_match_arm)]
    fn add_to_run(&mut self, record: &Record) {
        let place = record.scope.node.as_ref().map(|node| format!("{node}: ")).unwrap_or_default();
        self.warnings
            .extend(wording::lines(record, View::Warnings).map(|line| format!("{place}{}", line.text)));
        match &record.event {
            Event::Run(RunEvent::Resumed(resume)) => {
                (self.status, self.reason, self.detail, self.stopped_in) =
                    (Status::Running, None, None, None);
                self.proof.take_if(|_| resume.tree != self.tree);
                (self.verified, self.conclusion, self.tree) = (false, None, resume.tree.clone());
                self.budget_usd = resume.budget_usd.or(self.budget_usd);
                if let Some(base) = resume.outside.as_ref().and_then(|outside| outside.base.as_ref()) {
                    self.start_tree = base.tree.clone();
                }
                self.change_phases(PhaseStatus::Interrupted, PhaseStatus::Running);
                for path in &resume.give_up {
                    if let Some(item) = self.phase_mut(path) {
                        item.given_up = true;
                    }
                }
            }
            Event::Run(RunEvent::Ended { ending, verified, handover }) => {
                self.verified = *verified;
                self.hand_over(handover);
                self.end(ending);
            }
            Event::Approval(ApprovalEvent::Asked(ask)) => self.waiting_approval = Some(ask.clone()),
            Event::Approval(ApprovalEvent::Approved { .. })
            | Event::Approval(ApprovalEvent::Rejected { .. })
            | Event::Approval(ApprovalEvent::Lapsed)
            | Event::Attempt(AttemptEvent::Started { .. }) => self.waiting_approval = None,
            Event::Check(CheckEvent::Concluded { tree, proof }) => {
                (self.tree, self.proof) = (tree.clone(), proof.as_deref().cloned());
            }
            Event::Commit(event) => self.add_to_delivery(record, event),
            Event::Run(RunEvent::Settled { hidden, .. }) => self.hidden.clone_from(hidden),
            Event::Run(RunEvent::BaselineEnded { results, .. }) => self.baseline.clone_from(results),
            Event::Tool(ToolEvent::Started { call, .. }) => {
                *self.tools.entry(call.tool.clone()).or_default() += 1
            }
            Event::Spend(SpendEvent::Spent { usage, is_estimate, .. }) => {
                self.cost_is_estimate |= is_estimate;
                self.models += usage;
                self.spend += usage.total();
                let attempt = record.scope.node.as_ref().and_then(|path| self.phase(path)?.history.last());
                let agent = attempt.and_then(|attempt| attempt.agent.clone()).unwrap_or(NO_AGENT.to_owned());
                *self.agents.0.entry(agent).or_default() += usage.total();
            }
            Event::Turn(TurnEvent::Ended(end)) => {
                self.last_message.clone_from(&end.last_message);
                // An item knows only its own part of the change.
                let is_of_all = record.scope.node.as_ref().is_some_and(|node| node.first_item().is_none());
                // What the agent says in a follow-up is about that, and not about the whole change.
                if let Some(follow_up) = self.follow_ups.last_mut() {
                    follow_up.note_turn(record.scope.node.as_ref(), &end.last_message);
                } else if let Some(message) = commit_message_in(&end.last_message).filter(|_| is_of_all) {
                    self.commit_message = Some(message.to_owned());
                }
            }
            Event::Agent(AgentEvent::CodexJob(job)) => {
                match self.codex_jobs.iter_mut().rfind(|begun| begun.id == job.id) {
                    Some(begun) => begun.clone_from(job),
                    None => self.codex_jobs.push(*job.clone()),
                }
            }
            Event::Agent(AgentEvent::FindingNoted(finding)) => {
                self.found(finding, record.scope.node.as_ref())
            }
            Event::Agent(AgentEvent::Delegated(subagent))
                if self.subagents.iter().all(|known| known.id != subagent.id) =>
            {
                self.subagents.push(subagent.clone());
            }
            Event::Run(RunEvent::Reloaded(reload)) => self.reload(reload, record.at),
            Event::Phase(PhaseEvent::Reopened(Reopening { by, reset, kept, .. })) => {
                for node in reset.iter().chain(kept).filter(|&node| Some(node) != by.as_ref()) {
                    self.running.remove(node);
                    self.phase_mut(node).into_iter().for_each(PhaseReport::reopen);
                }
            }
            Event::Check(CheckEvent::AllEnded(checked)) if record.scope.node.is_none() => {
                for (index, result) in checked.results.iter().enumerate() {
                    self.rechecked(check(record, index, result));
                }
            }
            Event::Run(RunEvent::Started(_) | RunEvent::Waiting { .. } | RunEvent::Assigned { .. })
            | Event::Phase(
                PhaseEvent::AlreadyPassed
                | PhaseEvent::Skipped { .. }
                | PhaseEvent::Failed(_)
                | PhaseEvent::ItemsListed { .. }
                | PhaseEvent::ItemsSelected { .. }
                | PhaseEvent::ChildrenEnded,
            )
            | Event::Approval(ApprovalEvent::Deferred)
            | Event::Attempt(
                AttemptEvent::StepFailed(_)
                | AttemptEvent::OutputsGiven { .. }
                | AttemptEvent::Abandoned(_)
                | AttemptEvent::Ended { .. },
            )
            | Event::Turn(
                TurnEvent::Started { .. }
                | TurnEvent::Paused
                | TurnEvent::Reminded { .. }
                | TurnEvent::Faulted { .. },
            )
            | Event::Agent(
                AgentEvent::Message { .. }
                | AgentEvent::EvidenceNoted { .. }
                | AgentEvent::Chosen { .. }
                | AgentEvent::Delegated(_)
                | AgentEvent::Branched { .. }
                | AgentEvent::PullRequestOpened { .. }
                | AgentEvent::PullRequestMerged { .. }
                | AgentEvent::Explained(_)
                | AgentEvent::Thought { .. }
                | AgentEvent::VerdictGiven(_),
            )
            | Event::Spend(
                SpendEvent::OverageBegan { .. }
                | SpendEvent::ModelChanged { .. }
                | SpendEvent::TotalSpent { .. },
            )
            | Event::Tool(
                ToolEvent::PermissionAsked { .. }
                | ToolEvent::PermissionGiven { .. }
                | ToolEvent::Denied { .. }
                | ToolEvent::Ended { .. }
                | ToolEvent::Observed(_),
            )
            | Event::Check(
                CheckEvent::Restored { .. } | CheckEvent::Started { .. } | CheckEvent::AllEnded(_),
            )
            | Event::Person(_)
            | Event::Worktree(_)
            | Event::Session(_)
            | Event::Command(_)
            | Event::Notice(_) => {}
        }
        if let Event::Check(CheckEvent::AllEnded(checked)) = &record.event {
            self.note_results(record.scope.node.as_ref(), checked);
        }
        if let Some((MAIN_WORKSPACE, tree)) = tree_seen(record) {
            self.tree = tree.clone();
        }
    }

    fn note_results(&mut self, node: Option<&NodePath>, Checked { results, tree, .. }: &Checked) {
        for result in results {
            if let Some(owner) = result.carried_from.as_ref().or(node).filter(|it| it.first_item().is_none())
            {
                self.results.entry((owner.clone(), tree.clone())).or_default().push(result.clone());
            }
        }
    }

    /// A turn that is cut off, or a second attempt, may well record one again.
    fn found(&mut self, finding: &Finding, phase: Option<&NodePath>) {
        if !self.findings.iter().any(|known| known.finding == *finding) {
            let place = self.findings.partition_point(|known| known.finding.severity <= finding.severity);
            self.findings.insert(place, FindingReport { finding: finding.clone(), phase: phase.cloned() });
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
        (self.waiting_calls, self.worker) = Default::default();
        (self.status, self.reason, self.waiting_until) = (ending.status(), ending.reason, None);
        (self.detail, self.stopped_in) = (ending.reason.map(|_| ending.detail.clone()), ending.node.clone());
        self.change_phases(PhaseStatus::Running, PhaseStatus::Interrupted);
        // A final check that failed may hold again without running, once the tree is back as it was.
        if ending.status() == Status::Passed {
            for phase in &mut self.phases {
                phase.for_each_mut(&mut PhaseReport::restore_pass);
            }
            let passed = self.phases.iter().filter(|phase| phase.status == PhaseStatus::Passed);
            let unchanged = self
                .proof
                .as_ref()
                .and_then(Proof::reason_for_no_change)
                .map(|_| NOTHING_TO_CHANGE.to_owned());
            self.conclusion =
                unchanged.or(passed.filter_map(|phase| phase.outline.conclusion.clone()).next_back());
        }
    }

    fn change_phases(&mut self, from: PhaseStatus, to: PhaseStatus) {
        let mut running = BTreeSet::new();
        let mut change = |phase: &mut PhaseReport| {
            if phase.status == from {
                phase.set_status(to);
            }
            running.extend((phase.status == PhaseStatus::Running).then(|| phase.name.clone()));
        };
        for phase in &mut self.phases {
            phase.for_each_mut(&mut change);
        }
        self.running = running;
    }

    fn phase_mut(&mut self, path: &NodePath) -> Option<&mut PhaseReport> {
        // An item that has left the list keeps its entry in `places`.
        find(&mut self.phases, self.places.get(path)).filter(|phase| phase.name == *path)
    }
}

fn find<'a>(phases: &'a mut [PhaseReport], place: Option<&Vec<usize>>) -> Option<&'a mut PhaseReport> {
    let (first, rest) = place?.split_first()?;
    rest.iter().try_fold(phases.get_mut(*first)?, |phase, &step| phase.children.get_mut(step))
}

fn note_places(phases: &[PhaseReport], parent: &[usize], places: &mut BTreeMap<NodePath, Vec<usize>>) {
    for (step, phase) in phases.iter().enumerate() {
        let place = [parent, &[step]].concat();
        note_places(&phase.children, &place, places);
        places.insert(phase.name.clone(), place);
    }
}

/// The workspace that the record tells the tree of, and that tree.
#[deny(clippy::wildcard_enum_match_arm)]
fn tree_seen(record: &Record) -> Option<(&str, &Tree)> {
    match &record.event {
        Event::Check(CheckEvent::AllEnded(checked)) => {
            Some((record.scope.workspace.as_deref().unwrap_or(MAIN_WORKSPACE), &checked.tree))
        }
        Event::Worktree(WorktreeEvent::Merged { into, tree }) => Some((into, tree.as_ref()?)),
        Event::Worktree(
            WorktreeEvent::Ready { .. }
            | WorktreeEvent::MergeStarted { .. }
            | WorktreeEvent::Conflicted { .. },
        )
        | Event::Check(
            CheckEvent::Restored { .. } | CheckEvent::Started { .. } | CheckEvent::Concluded { .. },
        )
        | Event::Run(_)
        | Event::Commit(_)
        | Event::Person(_)
        | Event::Phase(_)
        | Event::Approval(_)
        | Event::Attempt(_)
        | Event::Session(_)
        | Event::Turn(_)
        | Event::Agent(_)
        | Event::Spend(_)
        | Event::Tool(_)
        | Event::Command(_)
        | Event::Notice(_) => None,
    }
}

pub(super) fn check(record: &Record, index: usize, result: &CheckResult) -> CheckReport {
    CheckReport {
        log: result.output.as_ref().map(|_| log_path(record, index, result)),
        result: result.clone(),
    }
}

/// The blobs that a record brings, by their path in the evidence.
#[deny(clippy::wildcard_enum_match_arm)]
pub fn attachments(record: &Record) -> Vec<(String, &Digest)> {
    let of_attempt = |name| {
        format!(
            "{}/attempt-{}/{name}",
            record.scope.node.as_ref().map(NodePath::dir).unwrap_or_default(),
            record.scope.attempt.unwrap_or_default()
        )
    };
    let (results, other): (&[CheckResult], Vec<(String, Option<&Digest>)>) = match &record.event {
        Event::Command(CommandEvent::Ended(result)) | Event::Attempt(AttemptEvent::StepFailed(result)) => {
            (std::slice::from_ref(&**result), Vec::new())
        }
        Event::Check(CheckEvent::AllEnded(checked)) => {
            (&checked.results, vec![(of_attempt("changes.diff"), checked.diff.as_ref())])
        }
        Event::Run(RunEvent::BaselineEnded { results, .. }) => (
            &[],
            (1..)
                .zip(results)
                .map(|(number, it)| (format!("baseline-{number}.json"), it.tests.as_ref()))
                .collect(),
        ),
        Event::Commit(CommitEvent::RefusedByHooks { result, .. }) => {
            (&[], vec![(format!("git-hooks-{}.log", record.seq), result.output.as_ref())])
        }
        Event::Run(RunEvent::Ended { handover, .. })
        | Event::Commit(CommitEvent::Sealed { handover, .. }) => {
            (&[], vec![(crate::evidence::LISTING.to_owned(), handover.listing.as_ref())])
        }
        Event::Run(
            RunEvent::Started(_)
            | RunEvent::Resumed(_)
            | RunEvent::Reloaded(_)
            | RunEvent::Settled { .. }
            | RunEvent::Waiting { .. }
            | RunEvent::Assigned { .. },
        )
        | Event::Commit(
            CommitEvent::Published { .. }
            | CommitEvent::PullRequestSeen { .. }
            | CommitEvent::FollowUpDue(_)
            | CommitEvent::Landed { .. },
        )
        | Event::Attempt(
            AttemptEvent::Started { .. }
            | AttemptEvent::OutputsGiven { .. }
            | AttemptEvent::Abandoned(_)
            | AttemptEvent::Ended { .. },
        )
        | Event::Command(CommandEvent::Started)
        | Event::Check(
            CheckEvent::Restored { .. } | CheckEvent::Started { .. } | CheckEvent::Concluded { .. },
        )
        | Event::Person(_)
        | Event::Phase(_)
        | Event::Worktree(_)
        | Event::Approval(_)
        | Event::Session(_)
        | Event::Turn(_)
        | Event::Agent(_)
        | Event::Spend(_)
        | Event::Tool(_)
        | Event::Notice(_) => return Vec::new(),
    };
    let logs = results
        .iter()
        .enumerate()
        .map(|(index, result)| (log_path(record, index, result), result.output.as_ref()));
    logs.chain(other).filter_map(|(path, digest)| Some((path, digest?))).collect()
}

#[deny(clippy::wildcard_enum_match_arm)]
fn log_path(record: &Record, index: usize, result: &CheckResult) -> String {
    let words = result.name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let words = words.collect::<Vec<_>>().join("-");
    let file = match &record.event {
        Event::Command(CommandEvent::Ended(_)) | Event::Attempt(AttemptEvent::StepFailed(_)) => words,
        Event::Check(CheckEvent::AllEnded(checked)) if checked.is_recheck && record.scope.node.is_some() => {
            format!("merged-{}-{words:.40}", index + 1)
        }
        Event::Attempt(
            AttemptEvent::Started { .. }
            | AttemptEvent::OutputsGiven { .. }
            | AttemptEvent::Abandoned(_)
            | AttemptEvent::Ended { .. },
        )
        | Event::Command(CommandEvent::Started)
        | Event::Check(
            CheckEvent::Restored { .. }
            | CheckEvent::Started { .. }
            | CheckEvent::Concluded { .. }
            | CheckEvent::AllEnded(_),
        )
        | Event::Run(_)
        | Event::Commit(_)
        | Event::Person(_)
        | Event::Phase(_)
        | Event::Worktree(_)
        | Event::Approval(_)
        | Event::Session(_)
        | Event::Turn(_)
        | Event::Agent(_)
        | Event::Spend(_)
        | Event::Tool(_)
        | Event::Notice(_) => format!("{}-{words:.40}", index + 1),
    };
    match (record.scope.node.as_ref().map(NodePath::dir), result.carried_from.as_ref().map(NodePath::dir)) {
        (Some(node), _) => format!("{node}/attempt-{}/{file}.log", record.scope.attempt.unwrap_or_default()),
        (None, Some(node)) => format!("{node}/recheck-{}/{file}.log", record.seq),
        (None, None) => format!("{file}.log"),
    }
}
