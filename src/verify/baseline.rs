//! The tests that a tree had before the work.

use std::collections::BTreeSet;

use super::new_files::KnownFiles;
use super::plan::{PlannedCheck, final_checks};
use super::scratch::ScratchCopy;
use super::single::{RunOptions, run_check};
use super::{Error, Observer};
use crate::checks::{Checked, Purpose, Tests};
use crate::environment::Environment;
use crate::facts::Tree;
use crate::text;
use crate::workspace::Workspace;

/// How a command came out before the work began, or while its tests had to fail.
pub struct Baseline {
    /// With the values that it names.
    pub command: String,
    /// `None` if it names no tests.
    pub tests: Option<Tests>,
    pub has_failed: bool,
    pub tree: Tree,
    /// Whether it is of a check with `fails = true`.
    pub is_pinned: bool,
}

impl Baseline {
    pub(super) fn of(Checked { result, tests, .. }: Checked, tree: &Tree) -> Self {
        Self {
            command: result.command.unwrap_or_default(),
            tests,
            has_failed: !result.passed,
            tree: tree.clone(),
            is_pinned: false,
        }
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
    super::scratch::switch_tree(copy.workspace(), now, base).await?;
    let in_copy = copy.environment(environment, &environment.workspace).await?;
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
        all.extend(
            run_check(environment, planned, &RunOptions::for_purpose(Purpose::Listing), observer).await?,
        );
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
