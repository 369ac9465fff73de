//! The tests that a tree had before the work, and whether the work has lost any of them.

use std::collections::BTreeSet;

use super::new_files::KnownFiles;
use super::plan::{PlannedCheck, final_checks};
use super::scratch::ScratchCopy;
use super::single::run_check;
use super::{Error, Observer};
use crate::checks::{Checked, Comparison, Purpose, Tests};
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

/// Runs the final checks in the working tree, which holds `tree`, only to learn their tests.
pub async fn record_baseline<O: Observer>(
    environment: &Environment,
    tree: &Tree,
    observer: &O,
) -> Result<Recorded, O::Error> {
    let (workspace, checks) = (&environment.workspace, each_command_once(environment)?);
    let known_files = KnownFiles::of(workspace, tree).await?;
    let checked = list_tests(environment, &checks, tree, observer).await;
    observer.after_commands().await?;
    let (mut after, _) = workspace.snapshot_after_checks(tree, true, |_| false).await.map_err(Error::from)?;
    let checked = checked?;
    let mut cautions = Vec::from_iter(environment.service_failure(workspace).await.map(|failure| {
        let said = text::one_line(&text::tail(&failure.tail, 3), 400);
        format!("before the work, {}: {said}", failure.summary).trim_end_matches([':', ' ']).to_owned()
    }));
    if let Some(caution) = known_files
        .strangers(environment, &Vec::from_iter(&checks), &after)
        .await?
        .adopt(workspace, checked.iter().map(|it| &it.result))?
    {
        cautions.push(caution);
        after = workspace.snapshot().await.map_err(Error::from)?;
    }
    Ok(Recorded { checked, tree: after, cautions })
}

pub struct Recorded {
    pub checked: Vec<Checked>,
    /// What the checks have left.
    pub tree: Tree,
    pub cautions: Vec<String>,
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
    let in_copy = copy.environment(environment).await?;
    let checked = list_tests(&in_copy, &each_command_once(&in_copy)?, base, observer).await;
    in_copy.stop_services(None).await;
    checked
}

/// The final checks that can list tests, without those that repeat another's command.
fn each_command_once(environment: &Environment) -> Result<Vec<PlannedCheck>, Error> {
    let (mut commands, mut checks) = (BTreeSet::new(), final_checks(environment)?);
    checks.retain(|planned| {
        let run = planned.check().as_run().filter(|run| run.has_baseline());
        run.is_some_and(|run| commands.insert(environment.checker(&planned.phase).with_values(&run.command)))
    });
    Ok(checks)
}

async fn list_tests<O: Observer>(
    environment: &Environment,
    checks: &[PlannedCheck],
    tree: &Tree,
    observer: &O,
) -> Result<Vec<Checked>, O::Error> {
    if let Some(first) = checks.first() {
        environment.start_services(&first.phase, tree).await.map_err(Error::from)?;
    }
    let mut all = Vec::new();
    for planned in checks {
        all.extend(run_check(environment, planned, Purpose::Listing, &[], observer).await?);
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
/// Says whether it had to run the check once more.
pub(super) async fn fail_for_lost_tests<O: Observer>(
    environment: &Environment,
    planned: &PlannedCheck,
    checked: &mut Checked,
    tree: &Tree,
    baselines: &[Baseline],
    observer: &O,
) -> Result<bool, O::Error> {
    let run = planned.check().as_run().filter(|run| run.has_baseline());
    let Some((run, command)) = run.zip(checked.result.command.clone()) else { return Ok(false) };
    let mut second_run = None;
    for baseline in baselines.iter().filter(|baseline| text::is_masked_form(&baseline.command, &command)) {
        let mut comparison = Comparison::new(&baseline.tests, checked.tests.as_ref());
        if !checked.result.passed || comparison.is_even() {
            continue;
        }
        let hunks = planned.phase.workspace.hunks(&baseline.tree, tree).await.map_err(Error::from)?;
        comparison.account_for(&hunks);
        if comparison.may_have_unstable_names() {
            if second_run.is_none() {
                second_run = run_check(environment, planned, Purpose::Listing, &[], observer).await?;
            }
            if let Some((first, second)) =
                checked.tests.as_ref().zip(second_run.as_ref().and_then(|it| it.tests.as_ref()))
            {
                comparison.account_for_unstable_names(first, second, &hunks);
            }
        }
        let allowed = allowed_losses(environment, &planned.phase, run)?;
        checked.result = comparison.fail_for_losses(std::mem::take(&mut checked.result), &allowed);
    }
    Ok(second_run.is_some())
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
