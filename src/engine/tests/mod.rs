//! The engine's promises, on random graphs with fan-outs, worktrees and workflows within them.

mod world;

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use self::world::{TURN_DOLLARS, World};
use super::{
    AttemptEvent, Base, CommandEvent, Event, NodeId, NodeState, Outside, PhaseEvent, Pilot, Reason, Record,
    RunEvent, TurnEvent, Wait, WorktreeEvent,
};
use crate::evidence::PhaseStatus;
use crate::facts::{ClaimStatus, NodePath, Tree};

/// Whether each of a phase's keys is written: each is, one time in `ONE_IN` of its place.
const ONE_IN: [u8; 13] = [2, 2, 2, 3, 2, 8, 4, 3, 4, 8, 8, 6, 4];

fn phases(kinds: u8, most: usize) -> impl Strategy<Value = String> {
    prop::collection::vec((0..kinds, any::<u8>(), any::<[u8; 13]>(), 1..4u32), 1..=most).prop_map(|phases| {
        let mut text = String::new();
        for (index, (kind, edges, dice, attempts)) in phases.into_iter().enumerate() {
            let [
                checks,
                is_final,
                verdict,
                goes_back,
                fresh,
                approval,
                items,
                worktree,
                reads,
                always,
                skipped,
                capped,
                tolerant,
            ] = std::array::from_fn(|key| dice[key] % ONE_IN[key] == 1);
            let needs =
                Vec::from_iter((0..index).filter(|it| edges >> it & 1 == 1).map(|it| format!("p{it}")));
            let session = if fresh { "fresh" } else { "shared" };
            let keys = [
                (true, format!("[[phase]]\nname = 'p{index}'\nneeds = {needs:?}\nattempts = {attempts}")),
                (
                    true,
                    format!(
                        "approval = {approval}\nworktree = {worktree}\nwrites = {}\nalways = {always}",
                        !reads
                    ),
                ),
                (kind < 2, format!("prompt = 'x'\nverdict = {verdict}\nsession = '{session}'")),
                (kind == 2, "run = 'x'".into()),
                (kind == 4, "workflow = 'inner.toml'".into()),
                (
                    checks || kind == 3,
                    format!("check = [{{ run = 'a' }}, {{ run = 'b', final = {is_final} }}]"),
                ),
                (
                    goes_back && !needs.is_empty(),
                    format!("on_fail = '{}'", needs.first().map_or("", |it| it)),
                ),
                (items, "for_each = { run = 'x' }".into()),
                (items && tolerant, "max_failures = 1".into()),
                (skipped, "when = 'false'".into()),
                (capped, "budget_usd = 0.5".into()),
            ];
            text.extend(keys.into_iter().filter(|(is_written, _)| *is_written).map(|(_, key)| key + "\n"));
        }
        text
    })
}

/// A workflow, and the one that its phases may run.
type Files = (String, String);

fn worlds() -> impl Strategy<Value = (Files, Vec<u8>, u8)> {
    let files = (phases(5, 6), phases(4, 3), prop::option::of(1..20u32), 1..5u32, any::<bool>());
    let files = files.prop_map(|(phases, inner, budget, concurrency, publishes)| {
        let budget = budget.map(|cap| format!("limits.budget_usd = {cap}\n")).unwrap_or_default();
        let ship = "[[phase]]\nname = 'proof'\nneeds = []\ncheck = [{ run = 'b', final = true }]\n\
                    [[phase]]\nname = 'ship'\nneeds = []\npublish = true\nrun = 'x'\n";
        let ship = if publishes { ship } else { "" };
        (
            format!("limits.max_wait = '10m'\nlimits.concurrency = {concurrency}\n{budget}{phases}{ship}"),
            inner,
        )
    });
    (files, prop::collection::vec(any::<u8>(), 0..400), prop_oneof![Just(0), any::<u8>()])
}

/// The nodes whose work is part of the result: they have passed, and so has all that they lie in.
fn contributors(world: &World) -> Vec<NodeId> {
    let run = &world.run;
    run.all().into_iter().filter(|&node| run.upwards(node).all(|node| run.has_passed(node))).collect()
}

/// A check that the records do not show holding, a final one on the tree as it is.
fn unproven(world: &World) -> Option<(NodePath, String)> {
    let instances = contributors(world).into_iter().map(|node| world.run.instance(node));
    let mut checks =
        instances.flat_map(|instance| instance.checks().iter().map(move |check| (&instance.path, check)));
    let found =
        checks.find(|(path, check)| !world.held(path, &check.name, check.is_final.then_some(&world.tree())));
    found.map(|(path, check)| (path.clone(), check.name.clone()))
}

fn last(world: &World, node: NodeId, is_it: fn(&Event) -> bool) -> &Record {
    world
        .records
        .iter()
        .rfind(|it| it.scope.node.as_ref() == Some(world.run.path(node)) && is_it(&it.event))
        .unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), max_shrink_iters: 500, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_run_ends_and_replay_equals_the_live_state((files, dice, last_die) in worlds(), from in any::<Option<usize>>(), limit in 1..3usize, gives_up in any::<bool>()) {
        let mut world = World::new(&files, dice, last_die);
        let give_up = Vec::from_iter(gives_up.then(|| "*".to_owned()));
        for pilot in [Some(Pilot { limit: Some(limit), ..Pilot::default() }), None, Some(Pilot::default()), None] {
            world.play();
            prop_assert_eq!(format!("{:?}", world.replayed()), format!("{:?}", world.run));
            let all = world.run.all();
            world.resume_without(&give_up, true, pilot.clone(), from.filter(|_| pilot.is_none()).map(|place| all[place % all.len()]));
        }
    }

    #[test]
    fn concurrency_is_never_exceeded_nor_a_budget_by_more_than_the_turns_under_way((files, dice, last_die) in worlds()) {
        let mut world = World::new(&files, dice, last_die);
        world.play();
        world.resume(true, None, None);
        world.play();
        let (run, concurrency) = (&world.run, world.run.workflow.limits.concurrency);
        prop_assert!(world.busiest <= concurrency);
        let is_within = |spent: f64, cap: f64, turns: usize| spent < cap + TURN_DOLLARS * turns as f64;
        prop_assert!(run.budget.is_none_or(|cap| is_within(run.spent.into(), cap.into(), concurrency)));
        for node in run.all().into_iter().filter(|&node| !run.instance(node).fans_out()) {
            let turns = if run.instance(node).prompt().is_some() { 1 } else { concurrency };
            prop_assert!(run.phase(node).budget.is_none_or(|cap| is_within(run.nodes[node].spent.into(), cap.into(), turns)));
        }
    }

    #[test]
    fn a_pass_has_its_checks_its_verdicts_and_its_order((files, dice, last_die) in worlds()) {
        let mut world = World::new(&files, dice, last_die);
        if world.play().reason.is_some() {
            world.resume(true, None, None);
            prop_assume!(world.play().reason.is_none());
        }
        prop_assert_eq!(unproven(&world), None);
        let is_start = |event: &Event| matches!(event, Event::Attempt(AttemptEvent::Started { .. }));
        let is_end = |event: &Event| matches!(event, Event::Attempt(AttemptEvent::Ended { .. }) | Event::Phase(PhaseEvent::Skipped { .. }));
        prop_assert!(world.run.top.members.iter().all(|&node| world.run.is_done(node)));
        for node in contributors(&world) {
            let Event::Attempt(AttemptEvent::Ended { verdict, failure: None }) = &last(&world, node, is_end).event else { panic!("{node} failed") };
            let wants_verdict = world.run.instance(node).prompt().is_some_and(|prompt| prompt.verdict);
            prop_assert!(verdict.as_ref().map_or(!wants_verdict, |claim| claim.status == ClaimStatus::Pass));
            prop_assert!(world.run.needed(node).all(|need| last(&world, need, is_end).seq < last(&world, node, is_start).seq));
        }
    }

    #[test]
    fn nothing_finished_is_done_again_and_no_phase_fails_past_its_attempts((files, dice, last_die) in worlds()) {
        let mut world = World::new(&files, dice, last_die);
        world.play();
        world.resume(false, None, None);
        world.play();
        let (mut finished, mut merged, mut failures) = (BTreeSet::new(), BTreeSet::new(), BTreeMap::<_, u32>::new());
        for Record { scope, event, .. } in &world.records {
            let attempt = (scope.node.clone(), scope.attempt);
            match event {
                Event::Command(CommandEvent::Started) if scope.node == Some(NodePath("ship".into())) => prop_assert!(finished.insert((None, None))),
                Event::Turn(TurnEvent::Started { .. }) | Event::Command(CommandEvent::Started) => prop_assert!(!finished.contains(&attempt)),
                Event::Turn(TurnEvent::Ended(_)) | Event::Command(CommandEvent::Ended(_)) => prop_assert!(finished.insert(attempt)),
                Event::Worktree(WorktreeEvent::Merged { .. }) => prop_assert!(merged.insert(attempt)),
                Event::Attempt(AttemptEvent::Ended { failure: Some(_), .. }) => *failures.entry(attempt.0.unwrap()).or_default() += 1,
                _ => {}
            }
        }
        for &node in &world.run.top.members {
            prop_assert!(failures.get(world.run.path(node)) <= Some(&world.run.phase(node).attempts));
        }
    }

    #[test]
    fn items_merge_in_the_order_of_their_list((files, dice, last_die) in worlds()) {
        let mut world = World::new(&files, dice, last_die);
        world.play();
        let mut last_merged = BTreeMap::new();
        for Record { scope, event, .. } in &world.records {
            let Some(node) = scope.node.as_ref().and_then(|path| world.run.node(path)) else { continue };
            match (event, &world.run.instance(node).item) {
                (Event::Attempt(AttemptEvent::Started { .. }), None) => drop(last_merged.remove(&Some(node))),
                (Event::Worktree(WorktreeEvent::Merged { tree: Some(_), .. }), Some(item)) => {
                    prop_assert!(last_merged.insert(world.run.nodes[node].parent, item) < Some(item))
                }
                _ => {}
            }
        }
    }

    #[test]
    fn the_report_agrees_with_the_engine((files, dice, last_die) in worlds()) {
        let mut world = World::new(&files, dice, last_die);
        world.play();
        for node in world.run.all() {
            let (known, shown) = (&world.run.nodes[node], world.report.phase(world.run.path(node)).unwrap());
            prop_assert_eq!(shown.status == PhaseStatus::Running, matches!(known.state, NodeState::Running(_)), "{}", shown.name);
            prop_assert_eq!(shown.given_up, known.is_given_up, "{}", shown.name);
            prop_assert!(shown.status != PhaseStatus::Passed || world.run.has_passed(node), "{}", shown.name);
            if shown.name.is_top_level() {
                prop_assert_eq!((shown.attempts, shown.spend.counted_usd), (known.attempts, known.spent), "{}", shown.name);
            }
        }
    }
}

fn world(workflow: &str, last_die: u8) -> World {
    World::new(&(workflow.to_owned(), String::new()), Vec::new(), last_die)
}

#[test]
fn what_can_run_at_once_does() {
    let two =
        |keys: &str| format!("phase = [{{ name = 'a', {keys} }}, {{ name = 'b', needs = [], {keys} }}]");
    for (workflow, busiest) in [
        (two("run = 'x'"), 1),
        (two("run = 'x', writes = false"), 2),
        (two("run = 'x', worktree = true"), 2),
        (two("prompt = 'x', writes = false"), 1),
        (two("prompt = 'x', writes = false, session = 'fresh'"), 2),
        (two("prompt = 'x', worktree = true, for_each = [1, 2, 3]"), 4),
    ] {
        let mut world = world(&workflow, 0);
        assert_eq!((world.play().reason, world.busiest), (None, busiest), "{workflow}");
    }
}

#[test]
fn pauses_double_from_a_second_until_the_breaker_opens_and_max_wait_ends_them() {
    let mut world = world("limits.max_wait = '3m'\nphase = [{ name = 'a', prompt = 'x' }]", 24);
    assert_eq!(world.play().reason, Some(Reason::AgentUnavailable));
    let pause = |record: &Record| match record.event {
        Event::Run(RunEvent::Waiting { until, why }) => Some(((until - record.at).as_seconds_f64(), why)),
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

#[test]
fn what_changes_between_a_stop_and_a_resume_is_not_among_the_runs_own_changes() {
    let mut world = world("phase = [{ name = 'a', run = 'x' }]", 0);
    world.play();
    let tree = |name: &str| Tree(name.into());
    let (start, left) = (world.run.base().tree.clone(), world.tree());
    let base = Base { head: None, tree: tree("pulled") };
    let outside = Outside { left: left.clone(), replaced: Vec::new(), base: Some(base.clone()) };
    world.run.take_in(Some(&outside), &tree("edited"));

    let spans = vec![(start, left), (tree("edited"), tree("final"))];
    assert_eq!((world.run.spans(&tree("final"), None), world.run.base()), (Some(spans), &base));
}
