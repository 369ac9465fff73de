//! The tests that a tree had before the work, and whether the work has lost any of them.

use std::collections::BTreeSet;

use super::plan::{PlannedCheck, final_checks};
use super::scratch::ScratchCopy;
use super::single::run_check;
use super::{Error, Observer};
use crate::checks::{Checked, Comparison, Tests};
use crate::environment::{Environment, PhaseContext};
use crate::facts::Tree;
use crate::shell::Pattern;
use crate::text;
use crate::workflow::{Check, RunCheck};
use crate::workspace::Workspace;

/// The tests that a command ran before the work began, or while they had to fail.
pub struct Baseline {
    /// With the values that it names.
    pub command: String,
    pub tests: Tests,
    pub tree: Tree,
}

impl Baseline {
    /// `None` if the check's output names no tests.
    pub(super) fn of(checked: Checked, tree: &Tree) -> Option<Self> {
        Some(Self {
            command: checked.result.command.unwrap_or_default(),
            tests: checked.tests?,
            tree: tree.clone(),
        })
    }
}

/// Runs the final checks in the working tree, which holds `tree`, only to learn their tests. Also gives the tree that
/// they have left.
pub async fn record_baseline<O: Observer>(
    environment: &Environment,
    tree: &Tree,
    observer: &O,
) -> Result<(Vec<Checked>, Tree), O::Error> {
    let checked = run_each_command_once(environment, observer).await;
    observer.after_commands().await?;
    let (after, _) =
        environment.workspace.snapshot_after_checks(tree, true, |_| false).await.map_err(Error::from)?;
    Ok((checked?, after))
}

/// Learns the tests of `base` in a scratch copy of the working tree, which holds `now`.
pub async fn record_baseline_in_copy<O: Observer>(
    environment: &Environment,
    now: &Tree,
    base: &Tree,
    observer: &O,
) -> Result<Vec<Checked>, O::Error> {
    let copy = ScratchCopy::of_working_tree(&environment.workspace).await?;
    copy.workspace().overwrite(now, base).await.map_err(Error::from)?;
    run_each_command_once(&copy.environment(environment).await?, observer).await
}

async fn run_each_command_once<O: Observer>(
    environment: &Environment,
    observer: &O,
) -> Result<Vec<Checked>, O::Error> {
    let (mut commands, mut all) = (BTreeSet::new(), Vec::new());
    for planned in final_checks(environment).map_err(Error::from)? {
        if let Some(run) = planned.check().as_run().filter(|run| run.has_baseline())
            && commands.insert(environment.checker(&planned.phase).with_values(&run.command))
        {
            all.extend(run_check(environment, &planned, &[], observer).await?);
        }
    }
    Ok(all)
}

/// A caution for each submodule that differs, since a scratch copy has its files as they are now.
pub(super) async fn changed_submodules(
    workspace: &Workspace,
    base: &Tree,
    tree: &Tree,
) -> Result<Vec<String>, Error> {
    let caution = |path| {
        format!(
            "submodule {path} has changed, but the base was tested with its new version, so autopilot can't \
             tell if a test in it was deleted"
        )
    };
    Ok(workspace.changed_submodules(base, tree).await?.iter().map(caution).collect())
}

/// Any check with a baseline's command is compared with that baseline, so that a loss shows in the phase that caused it.
pub(super) async fn fail_for_lost_tests(
    environment: &Environment,
    planned: &PlannedCheck,
    checked: &mut Checked,
    tree: &Tree,
    baselines: &[Baseline],
) -> Result<(), Error> {
    let run = planned.check().as_run().filter(|run| run.has_baseline());
    let Some((run, command)) = run.zip(checked.result.command.clone()) else { return Ok(()) };
    for baseline in baselines.iter().filter(|baseline| text::is_masked_form(&baseline.command, &command)) {
        if !checked.result.passed {
            break;
        }
        let comparison = Comparison::new(&baseline.tests, checked.tests.as_ref());
        if !comparison.is_even() {
            let hunks = planned.phase.workspace.hunks(&baseline.tree, tree).await?;
            let allowed = allowed_losses(environment, &planned.phase, run)?;
            checked.result =
                comparison.fail_for_losses(std::mem::take(&mut checked.result), &hunks, &allowed);
        }
    }
    Ok(())
}

/// The `allow_lost` patterns of all checks that have the same command as `run`.
fn allowed_losses(
    environment: &Environment,
    own: &PhaseContext,
    run: &RunCheck,
) -> Result<Vec<Pattern>, Error> {
    let command = environment.checker(own).with_values(&run.command);
    let mut phase_contexts = environment.phase_contexts(None)?;
    phase_contexts.retain(|phase| phase.instance.path != own.instance.path);
    let mut patterns = Vec::new();
    for phase in phase_contexts.iter().chain([own]) {
        let runs =
            phase.instance.checks().iter().filter_map(Check::as_run).filter(|run| !run.allow_lost.is_empty());
        let with_same_command =
            runs.filter(|run| environment.checker(phase).with_values(&run.command) == command);
        for template in with_same_command.flat_map(|run| &run.allow_lost) {
            let list = phase.render(template)?;
            patterns
                .extend(list.split([',', '\n']).filter(|text| !text.trim().is_empty()).map(Pattern::literal));
        }
    }
    Ok(patterns)
}
