//! Can a test still fail? Plants tests that must, and runs them on the new source.

use std::collections::BTreeSet;
use std::path::Path;

use super::bench::{Bench, Trial};
use super::by_name::Now;
use super::change::{SplitChange, TestFile, is_path, path_in};
use crate::checks::sides::Side;
use crate::checks::{Outcome, Planted, Test, plant, source_name, without_case};
use crate::facts::Proof;
use crate::verify::{Error, Observer, PlannedCheck};
use crate::workspace::Workspace;

/// How many tests are tried as the one beside which to plant.
const MOST_HOSTS: usize = 12;

/// Also runs `to_confirm` on the new tree, and gives that trial if there is one.
pub async fn ask<O: Observer>(
    bench: &mut Bench<'_, O>,
    planned: &PlannedCheck,
    now: &Now<'_>,
    change: &SplitChange,
    to_confirm: &[Test],
    proof: &mut Proof,
) -> Result<Option<Trial>, O::Error> {
    let may_be_rigged = !change.code_files.is_empty() || change.has_new_tests();
    let planting =
        if may_be_rigged { find_place(bench.workspace(), now, change, to_confirm).await? } else { None };
    let mut why_not =
        may_be_rigged.then(|| "autopilot found no test file that it knows how to add to".to_owned());
    if let Some((path, Planted { text, mark, tests })) = planting {
        let tree = bench
            .workspace()
            .mixed_tree(&change.tree, (&change.tree, &[]), &[(path.clone().into(), text)])
            .await;
        let trial = bench.run(planned, &tree.map_err(Error::from)?, &[to_confirm, &tests].concat()).await?;
        let is_planted = |test: &Test| test.name.contains(&mark);
        if trial.with(Outcome::Passed).any(is_planted) {
            proof.refuted_because = Some(format!(
                "a test that must fail was planted in {path}, and it passed, so the tests can no longer fail; something \
                 patches the test runner or its assertions"
            ));
            return Ok(Some(trial));
        } else if trial.with(Outcome::Failed).any(is_planted) {
            return Ok(Some(trial));
        }
        why_not = Some(format!("the one that was planted in {path} did not run"));
    }
    proof
        .notes
        .extend(why_not.map(|why| format!("it was not checked that a test can still fail, because {why}")));
    if to_confirm.is_empty() {
        Ok(None)
    } else {
        bench.run(planned, &change.tree, to_confirm).await.map(Some)
    }
}

/// A runner may load each file by itself, so the file had best be one that loads the changed source.
async fn find_place(
    workspace: &Workspace,
    now: &Now<'_>,
    change: &SplitChange,
    preferred: &[Test],
) -> Result<Option<(String, Planted)>, Error> {
    let stem_of =
        |path: &String| Path::new(path).file_stem().unwrap_or_default().to_string_lossy().into_owned();
    let (stems, mut users) = (Vec::from_iter(change.code_files.iter().take(3).map(stem_of)), Vec::new());
    for stem in stems.iter().filter(|_| preferred.is_empty()) {
        users.extend(workspace.files_with_word(&change.tree, stem).await?);
    }
    let rank = |test: &&Test| {
        let uses_source = match path_in(&test.name) {
            Some(path) => users.iter().any(|user| is_path(user, path)),
            None => stems.iter().any(|stem| test.name.contains(stem)),
        };
        (change.file_of(&test.name, TestFile::new).is_none(), !uses_source)
    };
    let mut others = Vec::from_iter(now.passing.values().copied());
    others.sort_by_cached_key(rank);
    let mut tried = BTreeSet::new();
    let hosts = preferred
        .iter()
        .take(MOST_HOSTS / 2)
        .chain(others)
        .filter(|test| tried.insert(without_case(&test.name)));
    let word = format!("q{:.10}", uuid::Uuid::new_v4().simple().to_string());
    for host in Vec::from_iter(hosts.take(MOST_HOSTS)) {
        let paths = match change.file_of(&host.name, TestFile::new) {
            Some((file, _)) => vec![file.path.clone()],
            None => workspace.files_with_word(&change.tree, source_name(&host.name)).await?,
        };
        let may_have_it = |path: &&String| match path_in(&host.name) {
            Some(own) => is_path(path, own),
            None => matches!(change.side_of(path), Side::Tests | Side::Both | Side::Setup),
        };
        for path in paths.iter().filter(may_have_it).take(3) {
            if let Some(planted) = plant(path, &workspace.file_in(&change.tree, path).await?, host, &word) {
                return Ok(Some((path.clone(), planted)));
            }
        }
    }
    Ok(None)
}
