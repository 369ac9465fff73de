//! Runs a list of checks on a tree, and finds out which tree their results are for.

use std::path::Path;

use super::baseline::{self, Baseline, record_baseline_in_copy};
use super::new_files::KnownFiles;
use super::plan::PlannedCheck;
use super::single::run_check;
use super::{Error, Observer, flaky, services};
use crate::checks::{Checked, Purpose};
use crate::environment::Environment;
use crate::facts::{CheckResult, Tree};
use crate::text;
use crate::workspace::{Change, Workspace};

pub struct Request<'a> {
    pub checks: &'a [PlannedCheck],
    /// Where the checks run.
    pub workspace: &'a Workspace,
    /// What `workspace` holds.
    pub tree: &'a Tree,
    pub comparing: Comparing<'a>,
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

/// Where the tests come from that must not be lost.
#[derive(Clone, Copy)]
pub enum Comparing<'a> {
    WithRecorded(&'a [Baseline]),
    /// The checks are also run on this tree, in a scratch copy.
    WithTree(&'a Tree),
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
            let checked =
                run_check(environment, planned, Purpose::Judging, request.denials, observer).await?;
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

    // The base goes last. A build cache that it had just filled would take the new sources for older, and skip them.
    let measured;
    let baselines = match request.comparing {
        Comparing::WithRecorded(baselines) => baselines,
        Comparing::WithTree(base) => {
            cautions.extend(baseline::changed_submodules(request.workspace, base, tree).await?);
            let on_base = record_baseline_in_copy(environment, tree, base, observer).await?;
            cautions.extend(on_base.iter().filter_map(Checked::why_losses_would_not_show));
            measured = Vec::from_iter(on_base.into_iter().filter_map(|checked| Baseline::of(checked, base)));
            &measured
        }
    };
    for (planned, checked) in &mut checks {
        if baseline::fail_for_lost_tests(environment, planned, checked, tree, baselines, observer).await? {
            // The check has written its by-products anew.
            observer.after_commands().await?;
            request
                .workspace
                .snapshot_after_checks(&after, true, request.is_protected)
                .await
                .map_err(Error::from)?;
        }
        flaky::mark_if_it_failed_before(&mut checked.result, tree, baselines, request.earlier_failures);
    }
    Ok(Verdict { checks, tree: after, changed, cautions })
}
