//! Tells the files that checks have made from those that someone else has created while they ran.
//!
//! Nothing on disk says who wrote a file. So the checks run once more, in a scratch copy without the new files, and those that
//! do not come back are not theirs. Caches, declared reports and known by-products are not in doubt, so this is rare.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::single::{RunOptions, run_check};
use super::{Error, NoObserver, PlannedCheck, ScratchCopy};
use crate::checks::Purpose;
use crate::disk::At;
use crate::environment::{Environment, PhaseContext};
use crate::facts::{CheckResult, Tree};
use crate::text;
use crate::workspace::{Change, Workspace};

/// The by-products of a working tree before its checks run.
pub(super) struct KnownFiles(BTreeSet<String>);

#[derive(Default)]
pub(super) struct Strangers {
    pub paths: Vec<PathBuf>,
    /// The names of the checks that fail without them.
    pub needed_by: Vec<String>,
}

impl KnownFiles {
    pub async fn of(workspace: &Workspace, tree: &Tree) -> Result<Self, Error> {
        Ok(Self(workspace.by_products(tree).await?.into_iter().collect()))
    }

    /// The new files that `checks` did not make. They have just run, and have left `tree`.
    pub async fn strangers(
        &self,
        environment: &Environment,
        checks: &[&PlannedCheck],
        tree: &Tree,
    ) -> Result<Strangers, Error> {
        let Some(workspace) = checks.first().map(|planned| &planned.phase.workspace) else {
            return Ok(Strangers::default());
        };
        let mut reports = Vec::new();
        for planned in checks {
            let declared = planned.check().as_run().and_then(|run| run.junit.as_ref());
            let path = declared.map(|path| planned.phase.render(path)).transpose()?;
            reports.extend(path.map(|path| workspace.relative_project().join(path.trim_start_matches("./"))));
        }
        let new = workspace
            .by_products(tree)
            .await?
            .into_iter()
            .filter(|path| !self.0.contains(path))
            .map(PathBuf::from);
        let mut paths =
            Vec::from_iter(new.filter(|path| !reports.iter().any(|report| path.starts_with(report))));
        if paths.is_empty() {
            return Ok(Strangers::default());
        }
        let (made, needed_by) = run_without(&paths, environment, workspace, checks).await?;
        // A file that gets another name each time comes back under that.
        let renamed =
            BTreeSet::from_iter(made.difference(&paths.iter().cloned().collect()).map(|path| shape(path)));
        paths.retain(|path| !made.contains(path) && !renamed.contains(&shape(path)));
        Ok(if paths.is_empty() { Strangers::default() } else { Strangers { paths, needed_by } })
    }
}

impl Strangers {
    /// Makes them part of the tree, and says so. `results` are those that the checks have had with them.
    ///
    /// They may also be what a flaky test or a first build has left. That is likelier where nobody else works, so there they
    /// are taken only if a check needs them.
    pub fn adopt<'a>(
        &self,
        workspace: &Workspace,
        mut results: impl Iterator<Item = &'a CheckResult> + Clone,
    ) -> Result<Option<String>, Error> {
        let is_needed = results.clone().any(|result| result.passed && self.needed_by.contains(&result.name));
        let may_be_users = workspace.root() == workspace.checkout() && !results.any(|result| result.flaky);
        if self.paths.is_empty() || !(is_needed || may_be_users) {
            return Ok(None);
        }
        workspace.count_as_work(&self.paths)?;
        Ok(Some(format!("{}, so they count as part of the work", self.in_words())))
    }

    pub fn in_words(&self) -> String {
        format!(
            "something other than the checks created these files while they ran: {}",
            text::some_paths(&self.paths, 10)
        )
    }
}

/// The files that the checks make, and the names of those that fail.
async fn run_without(
    paths: &[PathBuf],
    environment: &Environment,
    workspace: &Workspace,
    checks: &[&PlannedCheck],
) -> Result<(BTreeSet<PathBuf>, Vec<String>), Error> {
    let copy = ScratchCopy::of_working_tree(workspace).await?;
    for path in paths {
        let file = copy.workspace().root().join(path);
        if file.is_dir() && !file.is_symlink() {
            std::fs::remove_dir_all(&file)
        } else {
            std::fs::remove_file(&file).or(Ok(()))
        }
        .at("remove", &file)?;
        // A check may skip its work if the directory for it is there.
        let _ =
            file.ancestors().skip(1).take(path.components().count() - 1).try_for_each(std::fs::remove_dir);
    }
    let (before, in_copy) =
        (copy.workspace().snapshot().await?, copy.environment(environment, workspace).await?);
    let mut failing = Vec::new();
    for &planned in checks {
        let phase = PhaseContext { workspace: copy.workspace().clone(), ..planned.phase.clone() };
        let planned = planned.in_phase(phase);
        if planned.check().as_run().is_some() {
            in_copy.start_services(&planned.phase, &before).await?;
        }
        let checked =
            run_check(&in_copy, &planned, &RunOptions::for_purpose(Purpose::Listing), &NoObserver).await?;
        failing.extend(checked.filter(|it| !it.result.passed).map(|it| it.result.name));
    }
    in_copy.stop_services(None).await;
    let changes = copy.workspace().changes(&before, &copy.workspace().snapshot().await?).await?;
    let mut made = BTreeSet::from_iter(changes.into_iter().map(|Change { path, .. }| path));
    made.extend(
        paths.iter().filter(|path| copy.workspace().root().join(path).symlink_metadata().is_ok()).cloned(),
    );
    Ok((made, failing))
}

/// What stays of a path that holds a time, a process id or a random word: how it starts, how deep it lies and its extension.
fn shape(path: &Path) -> (String, usize, Option<String>) {
    let text = path.to_string_lossy();
    let start = text.chars().take_while(char::is_ascii_alphabetic).take(3).collect();
    let is_random = |word: &str| pattern!(r"\d|[a-z][A-Z]").is_match(word);
    let extension = path
        .extension()
        .map(|it| it.to_string_lossy().into_owned())
        .filter(|it| it.len() < 6 && !is_random(it));
    let is_named_by_chance = pattern!(r"^[0-9a-f]{6}|^\d").is_match(&text);
    (if is_named_by_chance { String::new() } else { start }, path.components().count(), extension)
}
