//! A world that does as it pleases: jobs end in any order and any way, trees change, and the run is killed.
//!
//! It watches the jobs that it is given, and fails if two that must queue are ever going at once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use chrono::DateTime;

use crate::engine::{
    AgentEvent, ApprovalEvent, AttemptEvent, CheckEvent, Checked, CommandEvent, CommitEvent, Ending, Event,
    FORMAT, Handover, Job, Next, NodeId, Outline, PhaseEvent, Pilot, Record, Resume, Run, RunEvent, Scope,
    SessionEvent, SpendEvent, Start, TurnEnd, TurnEvent, WorktreeEvent,
};
use crate::evidence::Report;
use crate::facts::{
    CheckResult, Claim, ClaimStatus, Commit, Digest, Fault, FaultKind, NodePath, RunId, SessionId, Spend,
    Timestamp, Tree, Usage,
};
use crate::workflow::{Source, Workflow};

/// No run of the graphs here needs nearly as many.
const MAX_STEPS: usize = 100_000;
/// What each turn costs.
pub const TURN_DOLLARS: f64 = 0.25;

pub struct World {
    pub run: Run,
    pub report: Report,
    pub records: Vec<Record>,
    pub now: Timestamp,
    /// The most jobs that were going at once.
    pub busiest: usize,
    running_jobs: BTreeSet<Job>,
    /// What each workspace really holds, and how many trees there have been.
    trees: BTreeMap<Option<NodeId>, Tree>,
    trees_made: u32,
    dice: std::vec::IntoIter<u8>,
    /// What the dice show once they are used up, for ever.
    last_die: u8,
}

impl World {
    /// `inner` is the file `inner.toml`.
    pub fn new((workflow, inner): &(String, String), dice: Vec<u8>, last_die: u8) -> Self {
        let source = Source {
            files: [("inner.toml".to_owned(), inner.clone())].into(),
            ..Source::from_text("w.toml", workflow)
        };
        let workflow = Arc::new(Workflow::compile(source).unwrap_or_else(|faults| panic!("{faults}")));
        let start = Start {
            branch: None,
            checked_out: None,
            pull_request: None,
            format: FORMAT,
            version: String::new(),
            run_id: RunId("r1".into()),
            workflow: workflow.name.clone(),
            workflow_digest: workflow.source.digest(),
            phases: Outline::of(&workflow),
            goal: String::new(),
            inputs: BTreeMap::new(),
            labels: BTreeMap::new(),
            model: None,
            budget_usd: workflow.limits.budget,
            rehearsal: false,
            head: None,
            evidence_commit: workflow.evidence_commit,
            transcript: workflow.transcript,
            project: "".into(),
            tree: Tree("0".into()),
            worktree: false,
            pilot: Pilot::default(),
            session: None,
        };
        Self {
            trees: [(None, start.tree.clone())].into(),
            trees_made: 0,
            report: Report::new(&start, DateTime::UNIX_EPOCH),
            run: Run::new(workflow, start),
            records: Vec::new(),
            now: DateTime::UNIX_EPOCH,
            busiest: 0,
            running_jobs: BTreeSet::new(),
            dice: dice.into_iter(),
            last_die,
        }
    }

    fn roll(&mut self, sides: u8) -> u8 {
        self.dice.next().unwrap_or(self.last_die) % sides
    }

    pub fn tree(&self) -> Tree {
        self.trees[&None].clone()
    }

    fn new_tree(&mut self) -> Tree {
        self.trees_made += 1;
        Tree(self.trees_made.to_string())
    }

    fn edit(&mut self, workspace: Option<NodeId>, one_in: u8) {
        if self.roll(one_in) == one_in - 1 {
            let tree = self.new_tree();
            self.trees.insert(workspace, tree);
        }
    }

    fn work_on_the_tree(&mut self, node: NodeId) {
        if self.run.instance(node).writes() {
            self.edit(self.run.worktree_owner(node), 2);
        }
    }

    fn commit(&mut self, scope: Scope, event: Event) {
        let record = Record { seq: self.records.len() as u64 + 1, at: self.now, scope, event };
        self.run.apply(&record);
        self.report.add(&record);
        self.records.push(record);
    }

    fn tell(&mut self, node: Option<NodeId>, event: Event) {
        self.commit(node.map(|node| self.run.scope(node)).unwrap_or_default(), event);
    }

    pub fn replayed(&self) -> Run {
        let mut run = Run::new(Arc::clone(&self.run.workflow), self.run.start.clone());
        for record in &self.records {
            run.apply(&serde_json::from_str(&serde_json::to_string(record).unwrap()).unwrap());
        }
        run
    }

    pub fn resume(&mut self, granted: bool, pilot: Option<Pilot>, from: Option<NodeId>) {
        self.resume_without(&[], granted, pilot, from);
    }

    pub fn resume_without(
        &mut self,
        give_up: &[String],
        granted: bool,
        pilot: Option<Pilot>,
        from: Option<NodeId>,
    ) {
        (self.run, self.running_jobs) = (self.replayed(), BTreeSet::new());
        let give_up = self.run.failed_items(give_up).unwrap_or_default();
        let resume = Resume {
            granted,
            budget_usd: None,
            note: None,
            pilot,
            give_up,
            tree: self.tree(),
            has_branch: true,
            outside: None,
        };
        for (scope, event) in self.run.resume(resume, from) {
            self.commit(scope, event);
        }
    }

    pub fn play(&mut self) -> Ending {
        for _ in 0..MAX_STEPS {
            self.now += Duration::from_millis(1);
            match self.run.next(self.now, &self.running_jobs) {
                Next::End(ending) => {
                    assert_eq!(self.running_jobs, BTreeSet::new(), "work that is under way gets to finish");
                    assert_ne!(ending.reason, Some(crate::engine::Reason::Harness), "{}", ending.detail);
                    return ending;
                }
                Next::Record(scope, event) => self.commit(scope, event),
                Next::Begin(jobs) => jobs.into_iter().for_each(|job| self.begin(job)),
                Next::Wait(wake) if self.running_jobs.is_empty() => {
                    self.now = wake.expect("a run with nothing to do has something to wait for")
                }
                Next::Wait(_) => {
                    let place = usize::from(self.roll(16)) % self.running_jobs.len();
                    self.finish(*self.running_jobs.iter().nth(place).unwrap());
                }
            }
        }
        panic!("the run does not end");
    }

    /// The workspace that the job works in, and whether it may change it.
    fn place_of(&self, job: Job) -> Option<(Option<NodeId>, bool)> {
        let writes = job.node().is_none_or(|node| self.run.instance(node).writes());
        match job {
            Job::List(_) => None,
            Job::Merge(node) => writes.then(|| (self.run.outer_worktree_owner(node), true)),
            Job::MakeWorktree(node) => Some((Some(node), true)),
            _ => Some((job.node().and_then(|node| self.run.worktree_owner(node)), writes)),
        }
    }

    fn begin(&mut self, job: Job) {
        let session = |job| {
            if let Job::Turn(node) | Job::Compact(node) = job { self.run.session_key(node) } else { None }
        };
        for &other in &self.running_jobs {
            let clash =
                self.place_of(job).zip(self.place_of(other)).is_some_and(|(a, b)| a.0 == b.0 && (a.1 || b.1));
            assert!(!clash, "{job:?} and {other:?} share a tree");
            assert!(
                session(job).is_none() || session(job) != session(other),
                "{job:?} and {other:?} share a session"
            );
        }
        assert!(self.running_jobs.insert(job), "{job:?} is begun twice");
        self.busiest = self.busiest.max(self.running_jobs.len());
        match job {
            Job::Turn(node) => {
                assert_eq!(self.run.overage_fault(self.now), None, "no turn starts in paid overage");
                let scope = Scope { session: Some(SessionId("s".into())), ..self.run.scope(node) };
                self.commit(
                    scope,
                    Event::Session(SessionEvent::Opened { resumed: false, forked_from: None }),
                );
                self.tell(
                    Some(node),
                    Event::Turn(TurnEvent::Started { prompt_id: String::new(), prompt: String::new() }),
                );
            }
            Job::Command(node) => self.tell(Some(node), Event::Command(CommandEvent::Started)),
            _ => {}
        }
    }

    fn finish(&mut self, job: Job) {
        let event = match job {
            Job::Turn(node) => {
                if self.roll(32) == 9 {
                    let resets_at =
                        Some(self.now + std::time::Duration::from_secs(self.roll(3) as u64 * 400));
                    self.tell(Some(node), Event::Spend(SpendEvent::OverageBegan { resets_at }));
                }
                self.turn(node)
            }
            Job::Compact(_) if self.roll(2) == 0 => Event::Turn(TurnEvent::Paused),
            Job::Compact(_) => Event::Turn(TurnEvent::Faulted {
                fault: Fault::new(FaultKind::ContextFull, ""),
                progressed: false,
            }),
            Job::Approval(node) => match self.roll(8) {
                0 if self.dice.len() > 0 => Event::Approval(ApprovalEvent::Rejected { note: String::new() }),
                _ if self.run.ask(node).unwrap().tree
                    != *self.run.tree_of(self.run.outer_worktree_owner(node)) =>
                {
                    Event::Approval(ApprovalEvent::Lapsed)
                }
                1 => Event::Approval(ApprovalEvent::Deferred),
                _ => Event::Approval(ApprovalEvent::Approved {
                    tree: self.run.ask(node).unwrap().tree.clone(),
                }),
            },
            Job::Review => unreachable!("no simulated check has a review point"),
            Job::Baseline => Event::Run(RunEvent::BaselineEnded { results: Vec::new(), tree: self.tree() }),
            Job::Publish if self.roll(4) == 3 => {
                let result = CheckResult::default().failing("refused", &self.roll(3).to_string());
                Event::Commit(CommitEvent::RefusedByHooks { result: Box::new(result), tree: self.tree() })
            }
            Job::PullRequest => unreachable!("no workflow here opens a pull request"),
            Job::Publish => {
                assert_eq!(super::unproven(self), None, "only a verified tree is published");
                let handover = Box::new(Handover::bare(self.tree()));
                self.tell(None, Event::Commit(CommitEvent::Sealed { handover, verified: true }));
                Event::Commit(CommitEvent::Published { branch: String::new(), commit: Commit("0".into()) })
            }
            Job::Command(node) => {
                self.work_on_the_tree(node);
                Event::Command(CommandEvent::Ended(Box::new(self.result("command", None))))
            }
            Job::MakeWorktree(_) | Job::List(_) if self.roll(32) == 14 => {
                Event::Attempt(AttemptEvent::StepFailed(Box::default()))
            }
            Job::MakeWorktree(node) => {
                let worktree = self.run.worktree(node).unwrap().clone();
                if worktree.is_new() {
                    self.trees.insert(Some(node), worktree.tree);
                }
                Event::Worktree(WorktreeEvent::Ready { tree: self.trees[&Some(node)].clone() })
            }
            Job::List(_) => Event::Phase(PhaseEvent::ItemsListed {
                items: (0..(self.roll(5) + 3) % 5).map(|n| n.to_string()).collect(),
            }),
            Job::Merge(node) => self.merge(node),
            Job::Checks(_) | Job::Recheck => self.checks(job.node()),
            Job::CloseSessions => {
                self.edit(None, 8);
                Event::Run(RunEvent::Settled { tree: self.tree(), hidden: Vec::new() })
            }
        };
        // A crash loses the outcome of every job, and the user may edit the tree before resuming.
        if self.dice.len() > 0 && self.roll(32) == 31 {
            self.edit(None, 2);
            return self.resume(false, None, None);
        }
        self.running_jobs.remove(&job);
        self.tell(job.node(), event);
    }

    fn merge(&mut self, node: NodeId) -> Event {
        let outer = self.run.outer_worktree_owner(node);
        let (into, before, after) =
            (self.run.workspace_name(outer), self.trees[&outer].clone(), self.new_tree());
        if !self.run.instance(node).writes() {
            return Event::Worktree(WorktreeEvent::Merged { into, tree: None });
        }
        if self.run.merge_in_progress(node).is_none() {
            if before != self.run.worktree(node).unwrap().base && self.roll(4) == 3 {
                return Event::Worktree(WorktreeEvent::Conflicted {
                    paths: vec!["a".into()],
                    base: before,
                    tree: after,
                });
            }
            self.tell(
                Some(node),
                Event::Worktree(WorktreeEvent::MergeStarted { before, after: after.clone() }),
            );
        }
        self.trees.insert(outer, after.clone());
        Event::Worktree(WorktreeEvent::Merged { into, tree: Some(after) })
    }

    fn turn(&mut self, node: NodeId) -> Event {
        let spend = Spend {
            cost_usd: Some(TURN_DOLLARS.into()),
            counted_usd: TURN_DOLLARS.into(),
            ..Spend::default()
        };
        self.tell(
            Some(node),
            Event::Spend(SpendEvent::Spent {
                usage: Usage([("m".to_owned(), spend)].into()),
                meter: None,
                is_estimate: false,
            }),
        );
        self.work_on_the_tree(node);
        let kind = match self.roll(64) {
            24 => FaultKind::Unavailable,
            25 => FaultKind::Silent,
            26 => FaultKind::Died,
            27 => FaultKind::ContextFull,
            28 => FaultKind::Refused,
            29 => FaultKind::SessionGone,
            30 => FaultKind::UsageLimit { resets_at: self.now + Duration::from_secs(90) },
            31 => FaultKind::Authentication,
            said => {
                let status = match said {
                    17 | 18 | 20 | 21 => ClaimStatus::Fail,
                    22 => ClaimStatus::Blocked,
                    _ => ClaimStatus::Pass,
                };
                if said != 19 {
                    self.tell(
                        Some(node),
                        Event::Agent(AgentEvent::VerdictGiven(Claim {
                            status,
                            summary: said.to_string(),
                            findings: Vec::new(),
                        })),
                    );
                }
                return Event::Turn(TurnEvent::Ended(TurnEnd {
                    cut_short: (said == 23).then(String::new),
                    ..TurnEnd::default()
                }));
            }
        };
        Event::Turn(TurnEvent::Faulted { fault: Fault::new(kind, ""), progressed: false })
    }

    fn result(&mut self, name: &str, carried_from: Option<NodePath>) -> CheckResult {
        let die = self.roll(32);
        let fingerprint = (13..16).contains(&die).then(|| Digest::of([die]));
        CheckResult {
            name: name.to_owned(),
            carried_from,
            passed: fingerprint.is_none(),
            fingerprint,
            ..CheckResult::default()
        }
    }

    fn checks(&mut self, node: Option<NodeId>) -> Event {
        let tree = self.trees[&node.and_then(|node| self.run.worktree_owner(node))].clone();
        let own = node.filter(|&node| !self.run.attempt(node).unwrap().is_merged);
        let mut due = Vec::new();
        due.extend(
            own.iter()
                .flat_map(|&own| self.run.instance(own).checks())
                .map(|check| (check.name.clone(), None)),
        );
        for (owner, _) in self
            .run
            .carried(node)
            .into_iter()
            .filter(|(_, finals_passed_on)| *finals_passed_on != Some(&tree))
        {
            let instance = self.run.instance(owner);
            due.extend(
                instance.final_checks().map(|check| (check.name.clone(), Some(instance.path.clone()))),
            );
        }
        // Even a runner that forgets a check must not get a pass out of the engine.
        let forgotten = usize::from(self.roll(128) == 127);
        let results =
            due.into_iter().skip(forgotten).map(|(name, owner)| self.result(&name, owner)).collect();
        let saw_hidden = self.roll(8) == 7;
        Event::Check(CheckEvent::AllEnded(Box::new(Checked {
            results,
            tree,
            is_recheck: own.is_none(),
            files: [].into(),
            diff: None,
            saw_hidden,
        })))
    }

    /// From the records alone: did this check hold, on `tree` if one is given?
    pub fn held(&self, path: &NodePath, check: &str, tree: Option<&Tree>) -> bool {
        self.records.iter().any(|record| {
            let Event::Check(CheckEvent::AllEnded(checked)) = &record.event else { return false };
            let is_it = |it: &CheckResult| {
                it.name == check && it.carried_from.as_ref().or(record.scope.node.as_ref()) == Some(path)
            };
            tree.is_none_or(|tree| *tree == checked.tree)
                && checked.results.iter().any(|it| it.passed && is_it(it))
        })
    }
}
