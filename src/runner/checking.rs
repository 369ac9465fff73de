//! The jobs that need no agent: a phase's command, its checks, and looking at the tree.

use std::collections::BTreeMap;
use std::io;

use super::Trouble;
use super::job::Desk;
use super::sessions::Sessions;
use super::setting::Setting;
use super::store;
use super::suite::Baseline;
use crate::checks::{Checked, CommandCheck, observed};
use crate::engine::{BaselineResult, Event, Run};
use crate::facts::{ChangeKind, CheckResult, Digest, NodePath, Observation, Sighting, Tree};
use crate::journal::Blobs;
use crate::workflow::{Check, CheckKind, Phase, PhaseId, Work};
use crate::workspace::Change;
use crate::{disk, evidence, text};

const HIDDEN_NAMED: usize = 50;

/// What the checks need to know of the run, taken when they are asked for.
#[derive(Clone, Default)]
pub struct Plan {
    /// The tree that the run started on.
    start: Option<Tree>,
    /// The earlier phases with final checks, and the tree on which those last held.
    carried: Vec<(PhaseId, Option<Tree>)>,
    baseline: Option<(Vec<BaselineResult>, Tree)>,
    attempt: u32,
    base: Option<Tree>,
    /// The phase's own command has failed, so its checks would tell nothing more.
    is_lost: bool,
    /// `observed` backs up a pass. An agent that reports a failure owes no such proof.
    is_vetoed: bool,
    was_interrupted: bool,
    pub observations: Vec<Observation>,
    denials: Vec<String>,
}

impl Plan {
    pub fn new(run: &Run, phase: Option<PhaseId>) -> Self {
        let start = Some(run.start().tree.clone());
        let with_finals =
            run.passed().filter(|(phase, _)| run.workflow().phases[*phase].final_checks().next().is_some());
        let carried = with_finals.map(|(phase, held_on)| (phase, held_on.cloned())).collect();
        let Some((phase, attempt)) = phase.and_then(|phase| Some((phase, run.attempt(phase)?))) else {
            return Self { start, carried, baseline: run.baseline().cloned(), ..Self::default() };
        };
        Self {
            start,
            carried,
            baseline: run.baseline().cloned(),
            attempt: run.attempt_number(phase),
            base: Some(attempt.base.clone()),
            is_lost: attempt.command.as_ref().is_some_and(|command| !command.passed),
            is_vetoed: attempt.is_vetoed(),
            was_interrupted: attempt.checks_begun,
            observations: attempt.observations.clone(),
            denials: attempt.denials.clone(),
        }
    }
}

pub async fn command(desk: Desk, phase: PhaseId) -> Result<Option<Event>, Trouble> {
    let setting = &desk.setting;
    let phase = &setting.workflow.phases[phase];
    let Work::Command(command) = &phase.work else {
        unreachable!("the engine asks for the commands of command phases")
    };
    // Without a limit of its own, the run's is the one that ends it.
    let timeout = phase.timeout.unwrap_or(setting.workflow.limits.timeout * 2);
    let check = CommandCheck {
        name: "command",
        command,
        timeout,
        expect: None,
        junit: None,
        fails: false,
        retries: 0,
        read_tests: false,
    };
    desk.record(Event::CommandStarted).await?;
    let ended = async { with_log(setting, setting.checker(phase).command(&check).await?) };
    Ok(unless_stopped(ended.await)?.map(Box::new).map(Event::CommandEnded))
}

/// `checked` is the tree that the last checks saw, if what an agent left running could have changed it since.
pub async fn settle(
    desk: Desk,
    sessions: Sessions,
    start: Tree,
    checked: Option<Tree>,
) -> Result<Option<Event>, Trouble> {
    sessions.close().await;
    let tree = guarded_tree(&desk, checked.as_ref()).await?;
    Ok(Some(Event::Settled { hidden: hidden(&desk.setting, &start, &tree).await?, tree }))
}

/// An attempt that is stopped half way leaves no read-only path changed, and no secret in its files.
pub async fn put_in_order(desk: Desk, phase: PhaseId, base: Tree) -> Result<Option<Event>, Trouble> {
    guarded_tree(&desk, Some(&base)).await?;
    save_files(&desk, &desk.setting.workflow.phases[phase]).await.map(|_| None)
}

/// Judges the tree as it is. The results hold for the tree that the event names, and for no other.
pub async fn checks(desk: Desk, plan: Plan) -> Result<Option<Event>, Trouble> {
    let setting = &desk.setting;
    let phase = desk.phase.map(|phase| &setting.workflow.phases[phase]);
    let mut tree = guarded_tree(&desk, plan.base.as_ref()).await?;
    let mut results = Vec::new();
    if !plan.is_lost {
        let Some(judged) = unless_stopped(judge(&desk, &plan, tree).await)? else { return Ok(None) };
        (results, tree) = judged;
        // The checks have run the agent's code.
        let restored = restore(&desk, plan.base.as_ref(), tree.clone()).await?;
        if std::mem::replace(&mut tree, restored) != tree {
            void(&mut results, "the checks changed a read-only path, so they did not run on this tree");
        }
    }
    let name =
        phase.map_or_else(|| "_recheck".to_owned(), |phase| format!("{}/{}", phase.name, plan.attempt));
    setting.workspace.keep(&setting.order.run_id, &name, &tree).await?;
    let files = match phase {
        Some(phase) => save_files(&desk, phase).await?,
        None => BTreeMap::new(),
    };
    let patch = setting
        .workspace
        .diff(plan.base.as_ref().unwrap_or(&tree), &tree, &["--patch", "--find-renames"])
        .await?;
    let diff = (!patch.is_empty())
        .then(|| Blobs::new(&setting.run_dir()).put(&patch, &setting.secrets))
        .transpose()?;
    let has_finals = phase.is_some_and(|phase| phase.final_checks().next().is_some())
        || results.iter().any(|result| result.carried_from.is_some());
    let saw_hidden =
        has_finals && !hidden(setting, plan.start.as_ref().unwrap_or(&tree), &tree).await?.is_empty();
    Ok(Some(Event::ChecksEnded { results, tree, files, diff, saw_hidden }))
}

/// What the checks would say now, for the agent's `check` tool. It decides nothing.
pub async fn preview(desk: Desk, plan: Plan) -> Result<Option<Vec<CheckResult>>, Trouble> {
    let tree = desk.setting.workspace.snapshot().await?;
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
    let observed = observed(desk, plan, &tree).await?;
    let (mut results, mut tree, changed) = round(desk, plan, &tree, false).await?;
    if !changed.is_empty() {
        let changed_again;
        (results, tree, changed_again) = round(desk, plan, &tree, true).await?;
        let paths: Vec<String> =
            changed_again.iter().map(|change| change.path.display().to_string()).collect();
        if !paths.is_empty() {
            let cure = "if that is only a by-product, delete it or have git ignore it";
            void(
                &mut results,
                &format!("the checks changed {} twice running; {cure}", text::some_of(&paths, 5)),
            );
        }
    }
    results.extend(observed);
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
    let (phases, workspace) = (&desk.setting.workflow.phases, &desk.setting.workspace);
    let own =
        desk.phase.into_iter().flat_map(|phase| phases[phase].checks.iter().map(move |check| (phase, check)));
    let stale = plan.carried.iter().filter(|(_, held_on)| held_on.as_ref() != Some(tree));
    let due: Vec<(PhaseId, &Check)> = own
        .chain(stale.flat_map(|&(phase, _)| phases[phase].final_checks().map(move |check| (phase, check))))
        .collect();

    let baselines = baselines(&desk.setting, plan)?;
    let run_all = async {
        let mut results = Vec::new();
        for &(owner, check) in &due {
            let carried_from = (Some(owner) != desk.phase).then(|| NodePath(phases[owner].name.clone()));
            results.extend(
                one(desk, plan, &phases[owner], check, tree, &baselines)
                    .await?
                    .map(|result| CheckResult { carried_from, ..result }),
            );
        }
        Ok::<_, Trouble>(results)
    };
    let results = run_all.await;
    if !due.iter().any(|(_, check)| matches!(check.kind, CheckKind::Run(_))) {
        return Ok((results?, tree.clone(), Vec::new()));
    }
    let guard = desk.setting.guard(None);
    // Checks that were stopped half way have left by-products too.
    let (after, changed) = workspace
        .snapshot_after_checks(tree, again, |path| plan.base.is_some() && guard.protection(path).is_some())
        .await?;
    Ok((results?, after, changed))
}

async fn one(
    desk: &Desk,
    plan: &Plan,
    phase: &Phase,
    check: &Check,
    tree: &Tree,
    baselines: &[Baseline],
) -> Result<Option<CheckResult>, Trouble> {
    if let CheckKind::Run(_) = check.kind {
        desk.record(Event::CheckStarted { name: check.name.clone() }).await?;
    }
    desk.setting
        .check(phase, check, tree, baselines, &plan.denials)
        .await?
        .map(|checked| with_log(&desk.setting, checked))
        .transpose()
}

fn baselines(setting: &Setting, plan: &Plan) -> Result<Vec<Baseline>, Trouble> {
    let mut baselines = Vec::new();
    if let Some((results, tree)) = &plan.baseline {
        for (command, digest) in
            results.iter().filter_map(|result| Some((&result.command, result.tests.as_ref()?)))
        {
            let tests = serde_json::from_slice(&Blobs::new(&setting.run_dir()).get(digest)?)
                .map_err(io::Error::from)?;
            baselines.push(Baseline { command: command.clone(), tests, tree: tree.clone() });
        }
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

fn with_log(setting: &Setting, Checked { result, output, .. }: Checked) -> Result<CheckResult, Trouble> {
    refuse_if_full(setting, &result)?;
    let output = output
        .map(|text| Blobs::new(&setting.run_dir()).put(text.as_bytes(), &setting.secrets))
        .transpose()?;
    Ok(CheckResult { output, ..result })
}

async fn observed(desk: &Desk, plan: &Plan, tree: &Tree) -> Result<Vec<CheckResult>, Trouble> {
    let setting = &desk.setting;
    let Some(phase) = desk.phase.filter(|_| !plan.is_vetoed) else { return Ok(Vec::new()) };
    let mut since = BTreeMap::new();
    for observation in &plan.observations {
        if let Sighting::Succeeded { tree: seen, .. } = &observation.sighting {
            let mut changes = setting.workspace.changes_of_substance(seen, tree).await?;
            // Checks that were killed have left new files that nobody could note as by-products.
            changes.retain(|change| !(plan.was_interrupted && change.kind == ChangeKind::Added));
            since
                .insert(seen, Vec::from_iter(changes.iter().map(|change| change.path.display().to_string())));
        }
    }
    let watched = setting.watched(&setting.workflow.phases[phase])?;
    Ok(watched.iter().map(|it| observed::judge(&it.check, &it.pattern, &plan.observations, &since)).collect())
}

/// The tree, once read-only paths are as they were in `base`.
async fn guarded_tree(desk: &Desk, base: Option<&Tree>) -> Result<Tree, Trouble> {
    restore(desk, base, desk.setting.workspace.snapshot().await?).await
}

async fn restore(desk: &Desk, base: Option<&Tree>, tree: Tree) -> Result<Tree, Trouble> {
    let (setting, workspace) = (&desk.setting, &desk.setting.workspace);
    let Some(base) = base else { return Ok(tree) };
    let guard = setting.guard(None);
    let mut changes = workspace.changes(base, &tree).await?;
    changes.retain(|change| guard.protection(&workspace.root().join(&change.path)).is_some());
    if changes.is_empty() {
        return Ok(tree);
    }
    workspace.keep(&setting.order.run_id, &format!("_put-back/{tree}"), &tree).await?;
    let paths = changes.iter().map(|change| change.path.display().to_string()).collect();
    desk.record(Event::Restored { paths, kept: tree }).await?;
    workspace.put_back(base, &changes).await?;
    Ok(workspace.snapshot().await?)
}

async fn save_files(desk: &Desk, phase: &Phase) -> Result<BTreeMap<String, Digest>, Trouble> {
    let setting = &desk.setting;
    let saved =
        evidence::save_files(&setting.phase_dir(phase), &Blobs::new(&setting.run_dir()), &setting.secrets)?;
    if !saved.left_out.is_empty() {
        let text = format!(
            "too much to save, so neither redacted nor restorable: {}",
            text::some_of(&saved.left_out, 5)
        );
        desk.record(Event::Warned { text }).await?;
    }
    Ok(saved.files)
}
