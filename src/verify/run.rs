//! Runs a list of checks on a tree, and finds out which tree their results are for.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::Path;

use super::baseline::{self, Baseline};
use super::memory::Memory;
use super::new_files::KnownFiles;
use super::plan::PlannedCheck;
use super::proof::{Excuses, Prover};
use super::single::{RunOptions, run_check};
use super::{Error, Observer, flaky, services};
use crate::checks::{Checked, Purpose};
use crate::environment::Environment;
use crate::facts::{CheckResult, Tree, WorkClaim};
use crate::text;
use crate::workspace::{Change, Workspace};

pub struct Request<'a> {
    pub checks: &'a [PlannedCheck],
    /// Where the checks run.
    pub workspace: &'a Workspace,
    /// What `workspace` holds.
    pub tree: &'a Tree,
    /// What it held before the work.
    pub base: &'a Tree,
    pub comparing: Comparing<'a>,
    /// In place of each check's own.
    pub claim: Option<WorkClaim>,
    pub excuses: Excuses,
    /// The trees on which some other check has met the claim.
    pub proven_trees: &'a BTreeSet<Tree>,
    /// Whether to spend time on the advice for a reviewer.
    pub finds_unproven_hunks: bool,
    pub memory: Option<&'a RefCell<Memory>>,
    /// Whether `workspace` is a scratch copy, in which other trees may be tried.
    pub is_scratch: bool,
    pub on_change: OnChange,
    /// A new file that a check makes is a by-product, and no part of the tree, unless this is true of its path.
    pub is_protected: &'a dyn Fn(&Path) -> bool,
    /// Whether someone else may create files in the working tree while the checks run.
    pub is_shared: bool,
    /// How checks have failed before, each with the tree that it was on.
    pub earlier_failures: &'a [(Tree, CheckResult)],
    /// The agent's denied tool calls, which may explain a missing file.
    pub denials: &'a [String],
}

/// Where the results come from that the checks are compared with.
#[derive(Clone, Copy)]
pub enum Comparing<'a> {
    WithRecorded(&'a [Baseline]),
    /// The checks are also run on the base, in a scratch copy.
    WithBase,
}

impl<'a> Comparing<'a> {
    pub(super) fn recorded(self) -> &'a [Baseline] {
        if let Self::WithRecorded(baselines) = self { baselines } else { &[] }
    }
}

/// What to do if the checks change the tree, as a formatter does.
#[derive(Clone, Copy, PartialEq)]
pub enum OnChange {
    /// Run them once more on the new tree. A second change fails them.
    RunAgain,
    /// Leave the change to the caller. The results are for the tree that was given.
    Report,
}

pub struct Verdict<'a> {
    pub checks: Vec<(&'a PlannedCheck, Checked)>,
    /// The results hold for this tree, and for no other.
    pub tree: Tree,
    /// What the last round of checks has changed in the working tree.
    pub changed: Vec<Change>,
    /// What a person should know, such as why a lost test might not show.
    pub cautions: Vec<String>,
}

pub async fn run_checks<'a, O: Observer>(
    environment: &Environment,
    request: &Request<'a>,
    observer: &O,
) -> Result<Verdict<'a>, O::Error> {
    let first = run_once(environment, request, request.tree, false, observer).await?;
    if first.changed.is_empty() || request.on_change == OnChange::Report {
        return Ok(Verdict { tree: request.tree.clone(), ..first });
    }
    let mut second = run_once(environment, request, &first.tree, true, observer).await?;
    second.cautions.splice(..0, first.cautions);
    for ((_, earlier), (_, later)) in first.checks.into_iter().zip(&mut second.checks) {
        if earlier.result.flaky && later.result.passed && earlier.result.name == later.result.name {
            later.result.mark_as_flaky(earlier.result.failing_tests);
        }
    }
    if !second.changed.is_empty() {
        let paths = text::some_of(&Change::names(&second.changed), 5);
        let why = format!(
            "the checks changed {paths} again when they were run a second time; if the file is only a \
             by-product, delete it or have git ignore it"
        );
        let commands = second.checks.iter_mut().filter(|(_, checked)| checked.output.is_some());
        for (_, checked) in commands {
            checked.result.fail_if_passed(&why);
        }
    }
    Ok(second)
}

/// The verdict's tree is the one that the checks have left.
async fn run_once<'a, O: Observer>(
    environment: &Environment,
    request: &Request<'a>,
    tree: &Tree,
    is_second_round: bool,
    observer: &O,
) -> Result<Verdict<'a>, O::Error> {
    let due =
        Vec::from_iter(request.checks.iter().filter(|planned| planned.passed_on.as_ref() != Some(tree)));
    let first_command = due.iter().find(|planned| planned.check().as_run().is_some());
    let known_files = match first_command {
        Some(_) if request.is_shared => Some(KnownFiles::of(request.workspace, tree).await?),
        _ => None,
    };
    let run_each = async {
        if let Some(planned) = first_command {
            environment.start_services(&planned.phase, tree).await.map_err(Error::from)?;
        }
        let mut checks = Vec::new();
        for &planned in &due {
            let checked = match remembered(environment, request, planned, tree)? {
                Some(checked) => Some(checked),
                None => {
                    let options =
                        RunOptions { denials: request.denials, ..RunOptions::for_purpose(Purpose::Judging) };
                    run_check(environment, planned, &options, observer).await?
                }
            };
            checks.extend(checked.map(|checked| (planned, checked)));
        }
        Ok::<_, O::Error>(checks)
    };
    let checks = run_each.await;
    if first_command.is_none() {
        return Ok(Verdict {
            checks: checks?,
            tree: tree.clone(),
            changed: Vec::new(),
            cautions: Vec::new(),
        });
    }
    // Checks that were stopped half way have left by-products too, so their error has to wait.
    observer.after_commands().await?;
    let snapshot = request.workspace.snapshot_after_checks(tree, is_second_round, request.is_protected);
    let (mut after, mut changed) = snapshot.await.map_err(Error::from)?;
    let (mut checks, mut cautions) = (checks?, Vec::new());
    if let Some(failure) = environment.service_failure(request.workspace).await {
        checks.iter_mut().for_each(|(planned, checked)| services::account_for(&failure, planned, checked));
    }
    if let Some(known) = known_files {
        let strangers = known.strangers(environment, &due, &after).await?;
        if request.on_change == OnChange::Report {
            // The caller would take them for the work of its checks, and remove them.
            for (_, checked) in
                checks.iter_mut().filter(|(_, it)| strangers.needed_by.contains(&it.result.name))
            {
                checked.result.fail_if_passed(&format!("{}; it fails without them", strangers.in_words()));
            }
        } else if let Some(caution) =
            strangers.adopt(request.workspace, checks.iter().map(|(_, it)| &it.result))?
        {
            cautions.push(caution);
            after = request.workspace.snapshot().await.map_err(Error::from)?;
            changed = request.workspace.changes_of_substance(tree, &after).await.map_err(Error::from)?;
        }
    }

    for (planned, checked) in &mut checks {
        let recorded = request.comparing.recorded();
        flaky::mark_if_it_failed_before(&mut checked.result, tree, recorded, request.earlier_failures);
        let is_to_keep = checked.result.passed
            && changed.is_empty()
            && depends_only_on_tree(environment, request, planned);
        if let Some(memory) = request.memory.filter(|_| is_to_keep) {
            memory.borrow_mut().keep_pass(tree, planned.identity(environment)?, checked.clone());
        }
    }
    if let Comparing::WithBase = request.comparing {
        cautions.extend(baseline::changed_submodules(request.workspace, request.base, tree).await?);
    }
    // Results that are about to be replaced, or to be failed, need no proof.
    if changed.is_empty() || request.on_change == OnChange::Report {
        let mut prover = Prover::new(environment, request, [tree, &after], observer);
        prover.judge(&mut checks).await?;
        cautions.extend(prover.cautions);
    }
    Ok(Verdict { checks, tree: after, changed, cautions })
}

/// The result of the same command on the same tree, if that has passed.
fn remembered(
    environment: &Environment,
    request: &Request<'_>,
    planned: &PlannedCheck,
    tree: &Tree,
) -> Result<Option<Checked>, Error> {
    let Some(memory) = request.memory else { return Ok(None) };
    let mut checked = memory.borrow().pass(tree, &planned.identity(environment)?);
    if let Some(Checked { result, .. }) = &mut checked {
        (result.name, result.duration_ms) = (planned.check().name.clone(), 0);
        result.carried_from = planned.is_carried.then(|| planned.phase.instance.path.clone());
    }
    Ok(checked)
}

/// That holds for the command of a final check, which is taken as passed for as long as the tree stays the same.
fn depends_only_on_tree(environment: &Environment, request: &Request<'_>, planned: &PlannedCheck) -> bool {
    let Some(run) = planned.check().as_run().filter(|run| run.has_baseline()) else { return false };
    let command = environment.checker(&planned.phase).with_values(&run.command);
    let mut of_finals = request.comparing.recorded().iter().filter(|baseline| !baseline.is_pinned);
    !command.contains("AUTOPILOT_PHASE")
        && of_finals.any(|baseline| text::is_masked_form(&baseline.command, &command))
}
