//! Judging a tree: an attempt's checks, with the final checks that go along.

use std::collections::BTreeMap;
use std::io;

use super::guarding::Watch;
use super::job::Desk;
use super::seat::Seat;
use super::sessions::Sessions;
use super::setting::Setting;
use super::suite::Baseline;
use super::{Trouble, private_files, store};
use crate::checks::{self, Checked, Tests, observed};
use crate::engine::{self, Base, BaselineResult, Event, NodeId, Run};
use crate::facts::{ChangeKind, CheckResult, Digest, Observation, Sighting, Tree};
use crate::workflow::{Check, Instance};
use crate::workspace::Change;
use crate::{disk, evidence, text};

const HIDDEN_NAMED: usize = 50;

/// What the checks need to know of the run, taken when they are asked for.
#[derive(Clone)]
pub struct Plan {
    pub watch: Watch,
    /// The tree that the run started on, if these checks are in the run's own working tree.
    start: Option<Tree>,
    /// What the working tree held before any of the work that is in it.
    before_the_work: Base,
    /// Whose own checks run. `None` if only final checks do.
    own: Option<Seat>,
    /// The nodes whose final checks go along, and the tree on which those last held.
    carried: Vec<(Seat, Option<Tree>)>,
    baselines: Vec<(BaselineResult, Tree)>,
    /// From before the run's base moved.
    earlier_baselines: Vec<BaselineResult>,
    conflicts: Option<(Vec<String>, Tree)>,
    /// Whether there is an agent that has not said PASS.
    is_silent: bool,
    /// What the tree is kept as.
    name: String,
    is_lost: bool,
    /// `observed` backs up a pass. An agent that reports a failure owes no such proof.
    is_vetoed: bool,
    was_interrupted: bool,
    pub observations: Vec<Observation>,
    denials: Vec<String>,
}

impl Plan {
    pub fn new(desk: &Desk, run: &Run) -> Result<Self, minijinja::Error> {
        let (node, watch) = (desk.node, Watch::of(desk, run, desk.node));
        let attempt = node.and_then(|node| run.attempt(node));
        let seat = |node: NodeId| {
            desk.setting.seat(run, node).map(|it| Seat { workspace: watch.workspace.clone(), ..it })
        };
        let carried =
            run.carried(node).into_iter().map(|(owner, held_on)| Ok((seat(owner)?, held_on.cloned())));
        let own = node.filter(|_| attempt.is_some_and(|attempt| !attempt.is_merged));
        let name = |node| format!("{}/{}", run.path(node).dir(), run.attempt_number(node));
        Ok(Self {
            start: node.and_then(|node| run.home(node)).is_none().then(|| run.base().tree.clone()),
            before_the_work: match node.and_then(|node| run.worktree(run.home(node)?)) {
                Some(worktree) => Base { head: None, tree: worktree.base.clone() },
                None => run.base().clone(),
            },
            own: own.map(seat).transpose()?,
            carried: carried.collect::<Result<_, minijinja::Error>>()?,
            baselines: run.baselines(node),
            earlier_baselines: run.earlier_baselines().to_vec(),
            conflicts: node.and_then(|node| run.conflicts(node)).cloned(),
            is_silent: node.is_some_and(|node| run.instance(node).prompt().is_some())
                && !attempt.is_some_and(|it| it.says_pass()),
            name: own
                .map(name)
                .or(node.map(|node| name(node) + "-rechecked"))
                .unwrap_or_else(|| "_recheck".into()),
            is_lost: attempt.is_some_and(|attempt| attempt.is_lost()),
            is_vetoed: attempt.is_some_and(|attempt| attempt.is_vetoed()),
            was_interrupted: attempt.is_some_and(|attempt| attempt.checks_begun),
            observations: attempt.map(|attempt| attempt.observations.clone()).unwrap_or_default(),
            denials: attempt.map(|attempt| attempt.denials.clone()).unwrap_or_default(),
            watch,
        })
    }
}

/// The watch has a base if what an agent left running could have changed the tree since the last checks.
pub async fn settle(
    desk: Desk,
    sessions: Sessions,
    start: Tree,
    watch: Watch,
) -> Result<Option<Event>, Trouble> {
    sessions.close().await;
    let (tree, _) = watch.enforce(&desk, None).await?;
    Ok(Some(Event::Settled { hidden: hidden(&desk.setting, &start, &tree).await?, tree }))
}

/// An attempt that is stopped half way leaves no read-only path changed, and no secret in its files.
pub async fn put_in_order(desk: Desk, instance: Instance, watch: Watch) -> Result<Option<Event>, Trouble> {
    watch.enforce(&desk, None).await?;
    save_files(&desk, &instance).await.map(|_| None)
}

/// Judges the tree as it is. The results hold for the tree that the event names, and for no other.
pub async fn checks(desk: Desk, plan: Plan) -> Result<Option<Event>, Trouble> {
    let (setting, workspace) = (&desk.setting, &plan.watch.workspace);
    workspace.link_evidence(&setting.order.run_id, &setting.evidence_dir())?;
    let (before, mut was_put_back) = plan.watch.enforce(&desk, None).await?;
    let (mut results, mut tree) = (Vec::new(), before.clone());
    if !plan.is_lost {
        let Some(judged) = unless_stopped(judge(&desk, &plan, tree).await)? else { return Ok(None) };
        (results, tree) = judged;
    }
    // The checks have run the agent's code.
    let needs_another_look = was_put_back || tree != before || plan.watch.frozen.is_some();
    if needs_another_look && results.iter().any(|result| result.output.is_some()) {
        (tree, was_put_back) = plan.watch.enforce(&desk, Some(tree)).await?;
        if was_put_back {
            void(&mut results, "the checks changed a read-only path, so they did not run on this tree");
        }
    }
    let has_finals = plan.own.as_ref().is_some_and(|own| own.instance.final_checks().next().is_some())
        || results.iter().any(|result| result.carried_from.is_some());
    let keep = async { Ok::<_, Trouble>(workspace.keep(&setting.order.run_id, &plan.name, &tree).await?) };
    let saw_hidden = async {
        let Some(start) = plan.start.as_ref().filter(|_| has_finals) else { return Ok(false) };
        Ok(!hidden(setting, start, &tree).await?.is_empty())
    };
    let describe = async {
        let Some((own, base)) = plan.own.as_ref().zip(plan.watch.base.as_ref()) else {
            return Ok(Default::default());
        };
        let patch = workspace.diff(base, &tree, &["--patch", "--find-renames"]).await?;
        Ok((
            save_files(&desk, &own.instance).await?,
            (!patch.is_empty()).then(|| setting.store(&patch)).transpose()?,
        ))
    };
    let ((), saw_hidden, (files, diff)) = tokio::try_join!(keep, saw_hidden, describe)?;
    let is_recheck = plan.own.is_none();
    Ok(Some(Event::ChecksEnded(Box::new(engine::Checked {
        results,
        tree,
        is_recheck,
        files,
        diff,
        saw_hidden,
    }))))
}

/// What the checks would say now, for the agent's `check` tool. It decides nothing.
pub async fn preview(desk: Desk, plan: Plan) -> Result<Option<Vec<CheckResult>>, Trouble> {
    let tree = plan.watch.workspace.snapshot().await?;
    Ok(unless_stopped(judge(&desk, &plan, tree).await)?.map(|(results, _)| results))
}

pub fn unless_stopped<T>(outcome: Result<T, Trouble>) -> Result<Option<T>, Trouble> {
    match outcome {
        Err(Trouble::Process(error)) if error.kind() == io::ErrorKind::Interrupted => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// If the checks change the tree, as a formatter does, they run once more. A second change fails them.
async fn judge(desk: &Desk, plan: &Plan, tree: Tree) -> Result<(Vec<CheckResult>, Tree), Trouble> {
    let observed = observed(plan, &tree).await?;
    let (mut results, mut tree, changed) = round(desk, plan, &tree, false).await?;
    if !changed.is_empty() {
        let changed_again;
        (results, tree, changed_again) = round(desk, plan, &tree, true).await?;
        if !changed_again.is_empty() {
            let paths = text::some_of(&Change::names(&changed_again), 5);
            let cure = "if that is only a by-product, delete it or have git ignore it";
            void(&mut results, &format!("the checks changed {paths} twice running; {cure}"));
        }
    }
    results.extend(observed);
    if plan.watch.frozen.is_none() {
        let Base { head, tree: before } = &plan.before_the_work;
        results
            .extend(private_files::check(desk, &plan.watch.workspace, head.as_ref(), before, &tree).await?);
    }
    if let Some((paths, merged)) = &plan.conflicts {
        let (workspace, mut untouched) = (&plan.watch.workspace, paths.clone());
        let touched = Change::names(&workspace.changes(merged, &tree).await?);
        untouched.retain(|path| !touched.contains(path));
        let result =
            checks::conflicts(workspace.root(), paths, if plan.is_silent { &untouched } else { &[] });
        if result.passed && !untouched.is_empty() {
            let text = format!(
                "these conflicted, and one side was kept as the merge left it: {}",
                text::some_of(&untouched, 10)
            );
            desk.record(Event::Warned { text }).await?;
        }
        results.push(result);
    }
    Ok((results, tree))
}

/// Fails the commands that passed, because the tree that they passed on is not the one that is left.
fn void(results: &mut [CheckResult], why: &str) {
    for result in results.iter_mut().filter(|result| result.passed && result.output.is_some()) {
        *result = std::mem::take(result).failing(why, why);
    }
}

async fn hidden(setting: &Setting, start: &Tree, tree: &Tree) -> Result<Vec<String>, Trouble> {
    let rules = store::ignore_rules(&setting.run_dir());
    let mut hidden = setting.workspace.hidden(Some((&rules, start)), tree).await?;
    hidden.truncate(HIDDEN_NAMED);
    Ok(hidden)
}

async fn round(
    desk: &Desk,
    plan: &Plan,
    tree: &Tree,
    again: bool,
) -> Result<(Vec<CheckResult>, Tree, Vec<Change>), Trouble> {
    let (setting, Watch { workspace, base, frozen }) = (&desk.setting, &plan.watch);
    let own =
        plan.own.iter().flat_map(|seat| seat.instance.checks().iter().map(move |check| (seat, check, None)));
    let stale = plan.carried.iter().filter(|(_, held_on)| held_on.as_ref() != Some(tree));
    let carried = stale.flat_map(|(seat, _)| {
        seat.instance.final_checks().map(move |check| (seat, check, Some(&seat.instance.path)))
    });
    let due: Vec<(&Seat, &Check, _)> = own.chain(carried).collect();
    let runs_any = due.iter().any(|(_, check, _)| check.as_run().is_some());
    let baselines = if runs_any { baselines(setting, plan)? } else { Vec::new() };

    let _beside_others = if frozen.is_some() { Some(setting.shared_checks.read().await) } else { None };
    let run_all = async {
        let mut results = Vec::new();
        for &(seat, check, carried_from) in &due {
            let result = one(desk, plan, seat, check, tree, &baselines).await?;
            results
                .extend(result.map(|result| CheckResult { carried_from: carried_from.cloned(), ..result }));
        }
        Ok::<_, Trouble>(results)
    };
    let results = run_all.await;
    if !runs_any {
        return Ok((results?, tree.clone(), Vec::new()));
    }
    desk.restore_user_work().await?;
    let guard = setting.guard(workspace);
    let is_protected = |path: &std::path::Path| base.is_some() && guard.protection(path).is_some();
    // Checks that were stopped half way have left by-products too.
    let (after, changed) = workspace.snapshot_after_checks(tree, again, is_protected).await?;
    // In a tree that may not change, a change is put back and not checked once more.
    Ok(if frozen.is_some() { (results?, tree.clone(), Vec::new()) } else { (results?, after, changed) })
}

async fn one(
    desk: &Desk,
    plan: &Plan,
    seat: &Seat,
    check: &Check,
    tree: &Tree,
    baselines: &[Baseline],
) -> Result<Option<CheckResult>, Trouble> {
    if check.as_run().is_some() {
        desk.record(Event::CheckStarted { name: check.name.clone() }).await?;
    }
    let Some(mut checked) = desk.setting.check(seat, check, tree, baselines, &plan.denials).await? else {
        return Ok(None);
    };
    desk.warn_of_refused(&checked.refused).await?;
    // Otherwise the cheapest way from red to green would be to delete the test.
    let is_red = checked.result.passed && check.as_run().is_some_and(|run| run.fails);
    let pinned = checked.tests.as_ref().filter(|_| is_red).map(|tests| desk.setting.store_tests(tests));
    checked.result.pinned = pinned.transpose()?;
    with_log(&desk.setting, checked).map(Some)
}

fn baselines(setting: &Setting, plan: &Plan) -> Result<Vec<Baseline>, Trouble> {
    let read = |digest| {
        Ok::<Tests, Trouble>(serde_json::from_slice(&setting.blobs().get(digest)?).map_err(io::Error::from)?)
    };
    let mut baselines: Vec<Baseline> = Vec::new();
    for (BaselineResult { command, tests, .. }, tree) in &plan.baselines {
        let Some(mut tests) = tests.as_ref().map(read).transpose()? else { continue };
        // The baseline comes first. A later list may hold tests that commits from outside have since removed from it.
        if let Some(present) = baselines.iter().find(|baseline| baseline.command == *command) {
            for earlier in plan
                .earlier_baselines
                .iter()
                .filter(|it| it.command == *command)
                .filter_map(|it| it.tests.as_ref())
            {
                tests.drop_removed(&read(earlier)?, &present.tests);
            }
        }
        baselines.push(Baseline { command: command.clone(), tests, tree: tree.clone() });
    }
    Ok(baselines)
}

/// It would be a lie to blame the work for a full disk, and it would cost an attempt.
pub fn refuse_if_full(setting: &Setting, result: &CheckResult) -> Result<(), Trouble> {
    if !result.passed && disk::is_nearly_full(setting.workspace.project()) {
        Err(Trouble::Full)
    } else {
        Ok(())
    }
}

pub fn with_log(setting: &Setting, Checked { result, output, .. }: Checked) -> Result<CheckResult, Trouble> {
    refuse_if_full(setting, &result)?;
    Ok(CheckResult { output: output.map(|text| setting.store(text.as_bytes())).transpose()?, ..result })
}

async fn observed(plan: &Plan, tree: &Tree) -> Result<Vec<CheckResult>, Trouble> {
    let Some(seat) = plan.own.as_ref().filter(|_| !plan.is_vetoed) else { return Ok(Vec::new()) };
    let mut since = BTreeMap::new();
    for observation in &plan.observations {
        if let Sighting::Succeeded { tree: seen, .. } = &observation.sighting {
            let mut changes = seat.workspace.changes_of_substance(seen, tree).await?;
            // Checks that were killed have left new files that nobody could note as by-products.
            changes.retain(|change| !(plan.was_interrupted && change.kind == ChangeKind::Added));
            since.insert(seen, Change::names(&changes));
        }
    }
    Ok(seat
        .watched()?
        .iter()
        .map(|it| observed::judge(&it.check, &it.pattern, &plan.observations, &since))
        .collect())
}

async fn save_files(desk: &Desk, instance: &Instance) -> Result<BTreeMap<String, Digest>, Trouble> {
    let setting = &desk.setting;
    let saved = evidence::save_files(&setting.phase_dir(instance), &setting.blobs(), &setting.secrets)?;
    if !saved.left_out.is_empty() {
        let text = format!(
            "too much to save, so neither redacted nor restorable: {}",
            text::some_of(&saved.left_out, 5)
        );
        desk.record(Event::Warned { text }).await?;
    }
    Ok(saved.files)
}
