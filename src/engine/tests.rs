//! The engine against a world that does as it pleases: random graphs, outcomes, faults, edits and crashes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use chrono::DateTime;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Ending, Event, FORMAT, Job, Next, Reason, Record, Resume, Run, Scope, Start, TurnEnd, Wait};
use crate::facts::{
    CheckResult, Claim, ClaimStatus, Digest, Fault, FaultKind, NodePath, RunId, SessionId, Spend, Timestamp,
    Tree, Usage,
};
use crate::workflow::{Check, PhaseId, Source, Workflow};

/// No run of the graphs here needs nearly as many.
const MAX_STEPS: usize = 5000;
/// What each turn costs.
const TURN_DOLLARS: f64 = 0.25;

struct World {
    run: Run,
    records: Vec<Record>,
    now: Timestamp,
    tree: u32,
    dice: std::vec::IntoIter<u8>,
    /// What the dice show once they are used up, for ever.
    last_die: u8,
}

impl World {
    fn new(workflow: &str, dice: Vec<u8>, last_die: u8) -> Self {
        let workflow = Arc::new(Workflow::compile(Source::from_text("w.toml", workflow)).unwrap());
        let start = Start {
            format: FORMAT,
            version: String::new(),
            run_id: RunId("r1".into()),
            workflow: workflow.name.clone(),
            workflow_digest: workflow.source.digest(),
            phases: Vec::new(),
            goal: String::new(),
            inputs: BTreeMap::new(),
            labels: BTreeMap::new(),
            model: None,
            budget_usd: workflow.limits.budget,
            rehearsal: false,
            head: None,
            transcript: workflow.transcript,
            project: "".into(),
            tree: Tree("0".into()),
        };
        Self {
            run: Run::new(workflow, start),
            records: Vec::new(),
            now: DateTime::UNIX_EPOCH,
            tree: 0,
            dice: dice.into_iter(),
            last_die,
        }
    }

    fn roll(&mut self, sides: u8) -> u8 {
        self.dice.next().unwrap_or(self.last_die) % sides
    }

    fn tree(&self) -> Tree {
        Tree(self.tree.to_string())
    }

    fn commit(&mut self, scope: Scope, event: Event) {
        let record = Record { seq: self.records.len() as u64 + 1, at: self.now, scope, event };
        self.run.apply(&record);
        self.records.push(record);
    }

    fn report(&mut self, phase: Option<PhaseId>, event: Event) {
        self.commit(phase.map(|phase| self.run.scope(phase)).unwrap_or_default(), event);
    }

    fn replayed(&self) -> Run {
        let mut run = Run::new(Arc::clone(&self.run.workflow), self.run.start.clone());
        for record in &self.records {
            run.apply(&serde_json::from_str(&serde_json::to_string(record).unwrap()).unwrap());
        }
        run
    }

    fn resume(&mut self, granted: bool) {
        self.run = self.replayed();
        for (scope, event) in
            self.run.resume(Resume { granted, budget_usd: None, note: None, tree: self.tree() }, None)
        {
            self.commit(scope, event);
        }
    }

    fn play(&mut self) -> Ending {
        for _ in 0..MAX_STEPS {
            self.now += Duration::from_millis(1);
            match self.run.next(self.now) {
                Next::End(ending) => return ending,
                Next::Record(scope, event) => self.commit(scope, event),
                Next::Work { jobs, wake } => match jobs.first() {
                    Some(&job) => self.work(job),
                    None => self.now = wake.expect("a run with nothing to do has something to wait for"),
                },
            }
        }
        panic!("the run does not end");
    }

    fn work(&mut self, job: Job) {
        let event = match job {
            Job::Turn(phase) => self.turn(phase),
            Job::Compact(_) if self.roll(2) == 0 => Event::TurnPaused,
            Job::Compact(_) => {
                Event::Faulted { fault: Fault::new(FaultKind::ContextFull, ""), progressed: false }
            }
            Job::Approval(_) => match self.roll(8) {
                0 if self.dice.len() > 0 => Event::Rejected { note: String::new() },
                1 => Event::ApprovalDeferred,
                _ => Event::Approved { tree: self.tree() },
            },
            Job::Baseline => Event::BaselineEnded { results: Vec::new(), tree: self.tree() },
            Job::Publish => {
                let handover = super::Handover {
                    tree: self.tree(),
                    changes: Vec::new(),
                    by_products: Vec::new(),
                    listing: None,
                };
                let finals = self
                    .run
                    .workflow
                    .phases
                    .iter()
                    .flat_map(|phase| phase.final_checks().map(move |check| (phase, check)));
                assert!(
                    finals.into_iter().all(|(phase, check)| self.held(
                        &phase.name,
                        check,
                        Some(&handover.tree)
                    )),
                    "only a verified tree is published"
                );
                self.report(None, Event::Sealed(handover));
                Event::Published { branch: String::new(), commit: crate::facts::Commit("0".into()) }
            }
            Job::Command(phase) => {
                let has_started = |record: &Record| {
                    record.event == Event::CommandStarted && record.scope.node == Some(self.run.path(phase))
                };
                assert!(
                    !self.run.phase(phase).publish || !self.records.iter().any(has_started),
                    "publishing is never repeated"
                );
                self.report(Some(phase), Event::CommandStarted);
                self.tree += u32::from(self.roll(2));
                Event::CommandEnded(Box::new(self.result("command", None)))
            }
            Job::Checks(_) | Job::Recheck => self.checks(job.phase()),
            Job::Settle => {
                self.tree += u32::from(self.roll(8) == 7);
                Event::Settled { tree: self.tree(), hidden: Vec::new() }
            }
        };
        // A crash loses the job's outcome, and the user may edit the tree before resuming.
        if self.dice.len() > 0 && self.roll(16) == 15 {
            self.tree += u32::from(self.roll(2));
            return self.resume(false);
        }
        self.report(job.phase(), event);
    }

    fn turn(&mut self, phase: PhaseId) -> Event {
        let scope = Scope { session: Some(SessionId("s".into())), ..self.run.scope(phase) };
        self.commit(scope, Event::SessionOpened { resumed: false });
        self.report(Some(phase), Event::TurnStarted { prompt_id: String::new(), prompt: String::new() });
        let spend = Spend {
            cost_usd: Some(TURN_DOLLARS.into()),
            budgeted_usd: TURN_DOLLARS.into(),
            ..Spend::default()
        };
        self.report(
            Some(phase),
            Event::Spent { usage: Usage([("m".to_owned(), spend)].into()), meter: Usage::default() },
        );
        self.tree += u32::from(self.roll(2));
        let kind = match self.roll(32) {
            24 => FaultKind::Unavailable,
            25 => FaultKind::Silent,
            26 => FaultKind::Died,
            27 => FaultKind::ContextFull,
            28 => FaultKind::Refused,
            29 => FaultKind::SessionGone,
            30 => FaultKind::UsageLimit { resets_at: self.now + Duration::from_secs(90) },
            31 => FaultKind::Authentication,
            said => {
                let status = [(20, ClaimStatus::Fail), (21, ClaimStatus::Fail), (22, ClaimStatus::Blocked)]
                    .iter()
                    .find(|(die, _)| *die == said);
                let claim = Claim {
                    status: status.map_or(ClaimStatus::Pass, |(_, status)| *status),
                    summary: said.to_string(),
                    findings: Vec::new(),
                };
                if said != 19 {
                    self.report(Some(phase), Event::Claimed(claim));
                }
                return Event::TurnEnded(TurnEnd {
                    cut_short: (said == 23).then(String::new),
                    ..TurnEnd::default()
                });
            }
        };
        Event::Faulted { fault: Fault::new(kind, ""), progressed: false }
    }

    fn result(&mut self, name: &str, carried_from: Option<NodePath>) -> CheckResult {
        let die = self.roll(16);
        let fingerprint = (die > 12).then(|| Digest::of([die]));
        CheckResult {
            name: name.to_owned(),
            carried_from,
            passed: fingerprint.is_none(),
            fingerprint,
            ..CheckResult::default()
        }
    }

    fn checks(&mut self, phase: Option<PhaseId>) -> Event {
        let workflow = Arc::clone(&self.run.workflow);
        let own =
            phase.into_iter().flat_map(|phase| &workflow.phases[phase].checks).map(|check| (None, check));
        let stale =
            self.run.passed().filter(|(_, held_on)| *held_on != Some(&self.tree())).map(|(phase, _)| phase);
        let carried = stale
            .flat_map(|phase| workflow.phases[phase].final_checks().map(move |check| (Some(phase), check)));
        let due: Vec<(Option<PhaseId>, &Check)> = own.chain(carried).collect();
        // Even a runner that forgets a check must not get a pass out of the engine.
        let forgotten = usize::from(self.roll(64) == 63);
        let results = due
            .iter()
            .skip(forgotten)
            .map(|(owner, check)| self.result(&check.name, owner.map(|owner| self.run.path(owner))))
            .collect();
        Event::ChecksEnded {
            results,
            tree: self.tree(),
            files: BTreeMap::new(),
            diff: None,
            saw_hidden: self.roll(8) == 7,
        }
    }

    /// From the records alone: did this check hold, on `tree` if one is given?
    fn held(&self, phase: &str, check: &Check, tree: Option<&Tree>) -> bool {
        self.records.iter().any(|record| {
            let Event::ChecksEnded { results, tree: judged, .. } = &record.event else { return false };
            let is_it = |result: &CheckResult| {
                result.name == check.name
                    && result
                        .carried_from
                        .as_ref()
                        .or(record.scope.node.as_ref())
                        .is_some_and(|node| node.0 == phase)
            };
            tree.is_none_or(|tree| tree == judged)
                && results.iter().any(|result| result.passed && is_it(result))
        })
    }

    /// The place in the journal of the phase's last start or end of an attempt.
    fn last(&self, phase: PhaseId, is_it: fn(&Event) -> bool) -> &Record {
        self.records
            .iter()
            .rfind(|record| record.scope.node == Some(self.run.path(phase)) && is_it(&record.event))
            .unwrap()
    }
}

fn workflows() -> impl Strategy<Value = String> {
    let phase = (0..3u8, any::<u8>(), any::<[bool; 5]>(), 1..4u32);
    (prop::collection::vec(phase, 1..7), prop::option::of(1..12u32)).prop_map(|(phases, budget)| {
        let mut text = format!(
            "limits.max_wait = '10m'\n{}\n",
            budget.map(|cap| format!("limits.budget_usd = {cap}")).unwrap_or_default()
        );
        for (index, (kind, edges, [has_check, is_final, verdict, goes_back, is_fresh], attempts)) in
            phases.into_iter().enumerate()
        {
            let needs: Vec<String> = (0..index)
                .filter(|earlier| edges >> earlier & 1 == 1)
                .map(|earlier| format!("p{earlier}"))
                .collect();
            text += &format!(
                "[[phase]]\nname = 'p{index}'\nneeds = {needs:?}\nattempts = {attempts}\napproval = {}\n",
                edges > 220
            );
            text += &match kind {
                0 => format!(
                    "prompt = 'x'\nverdict = {verdict}\nsession = '{}'\n",
                    if is_fresh { "fresh" } else { "shared" }
                ),
                1 => "run = 'x'\n".to_owned(),
                _ => String::new(),
            };
            text += &needs
                .first()
                .filter(|_| goes_back)
                .map(|target| format!("on_fail = '{target}'\n"))
                .unwrap_or_default();
            if has_check || kind == 2 {
                text += &format!("check = [{{ run = 'a' }}, {{ run = 'b', final = {is_final} }}]\n");
            }
        }
        if text.contains("final = true") && text.len() % 2 == 0 {
            text += "[[phase]]\nname = 'ship'\nneeds = []\npublish = true\nrun = 'x'\n";
        }
        text
    })
}

fn worlds() -> impl Strategy<Value = (String, Vec<u8>, u8)> {
    (workflows(), prop::collection::vec(any::<u8>(), 0..120), any::<u8>())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 600, rng_seed: RngSeed::Fixed(1), max_shrink_iters: 200, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_run_ends_within_its_budget_and_replay_equals_the_live_state((workflow, dice, last_die) in worlds()) {
        let mut world = World::new(&workflow, dice, last_die);
        for _ in 0..2 {
            world.play();
            prop_assert_eq!(format!("{:?}", world.replayed()), format!("{:?}", world.run));
            world.resume(true);
        }
        prop_assert!(world.run.budget.is_none_or(|cap| f64::from(world.run.spent) < f64::from(cap) + TURN_DOLLARS));
    }

    #[test]
    fn there_is_no_pass_without_its_checks((workflow, dice, last_die) in worlds()) {
        let mut world = World::new(&workflow, dice, last_die);
        if world.play().reason.is_some() {
            return Ok(());
        }
        let is_start = |event: &Event| matches!(event, Event::AttemptStarted { .. });
        let is_end = |event: &Event| matches!(event, Event::AttemptEnded { .. });
        for (id, phase) in world.run.workflow.phases.iter().enumerate() {
            for check in &phase.checks {
                prop_assert!(world.held(&phase.name, check, check.is_final.then_some(&world.tree())), "{}", phase.name);
            }
            let Event::AttemptEnded { verdict, failure: None } = &world.last(id, is_end).event else { panic!("{} failed", phase.name) };
            let wants_verdict = phase.prompt().is_some_and(|prompt| prompt.verdict);
            prop_assert!(verdict.as_ref().map_or(!wants_verdict, |claim| claim.status == ClaimStatus::Pass));
            prop_assert!(phase.needs.iter().all(|&need| world.last(need, is_end).seq < world.last(id, is_start).seq));
        }
    }

    #[test]
    fn no_finished_turn_or_command_is_done_again_and_no_phase_fails_past_its_attempts((workflow, dice, last_die) in worlds()) {
        let mut world = World::new(&workflow, dice, last_die);
        world.play();
        world.resume(false);
        world.play();
        let (mut finished, mut failures) = (Vec::new(), BTreeMap::<String, u32>::new());
        for Record { scope, event, .. } in &world.records {
            let attempt = (scope.node.clone(), scope.attempt);
            if matches!(event, Event::TurnStarted { .. } | Event::CommandEnded(_)) {
                prop_assert!(!finished.contains(&attempt));
            }
            match event {
                Event::TurnEnded(_) | Event::CommandEnded(_) => finished.push(attempt),
                Event::AttemptEnded { failure: Some(_), .. } => *failures.entry(attempt.0.unwrap().0).or_default() += 1,
                _ => {}
            }
        }
        prop_assert!(world.run.workflow.phases.iter().all(|phase| failures.get(&phase.name) <= Some(&phase.attempts)));
    }
}

#[test]
fn pauses_double_from_a_second_until_the_breaker_opens_and_max_wait_ends_them() {
    let mut world =
        World::new("limits.max_wait = '3m'\nphase = [{ name = 'a', prompt = 'x' }]", Vec::new(), 24);
    assert_eq!(world.play().reason, Some(Reason::AgentUnavailable));
    let pause = |record: &Record| match record.event {
        Event::Waiting { until, why } => Some(((until - record.at).as_seconds_f64(), why)),
        _ => None,
    };
    let pauses: Vec<(f64, Wait)> = world.records.iter().filter_map(pause).collect();
    for ((seconds, why), plain) in pauses.iter().zip([1.0, 2.0, 4.0, 8.0]) {
        assert!(
            (0.75 * plain..=1.25 * plain).contains(seconds) && *seconds != plain && *why == Wait::Backoff
        );
    }
    assert_eq!(pauses[4..6], [(60.0, Wait::BreakerOpen); 2]);
    assert_eq!((pauses.len(), world.now.timestamp(), world.run.attempt_number(0)), (7, 180, 1));
}
