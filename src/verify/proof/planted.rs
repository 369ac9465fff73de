//! Can a test still fail? Plants tests that must, and runs them on the new source.

use std::collections::BTreeSet;
use std::path::Path;

use super::bench::{Bench, Trial};
use super::by_name::Now;
use super::change::{SplitChange, TestFile, is_path, path_in};
use crate::checks::sides::Side;
use crate::checks::{Outcome, Planted, Test, declaration, plant, source_name, without_case};
use crate::facts::Proof;
use crate::verify::{Error, Observer, PlannedCheck};
use crate::workspace::Workspace;

/// How many tests are tried as the one beside which to plant.
const MOST_HOSTS: usize = 12;
/// How many changed files of source get a planted test of their own.
const MOST_SOURCES: usize = 20;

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
    let places = if may_be_rigged {
        find_places(bench.workspace(), now, change, to_confirm).await?
    } else {
        Vec::new()
    };
    let mut why_not =
        may_be_rigged.then(|| "autopilot found no test file that it knows how to add to".to_owned());
    if let Some((first_path, _)) = places.first() {
        let texts = Vec::from_iter(places.iter().map(|(path, planted)| (path.into(), planted.text.clone())));
        let tree = bench.workspace().mixed_tree(&change.tree, (&change.tree, &[]), &texts).await;
        let selected = to_confirm.iter().chain(places.iter().flat_map(|(_, planted)| &planted.tests));
        let trial =
            bench.run(planned, &tree.map_err(Error::from)?, &Vec::from_iter(selected.cloned())).await?;
        let place_with = |outcome: Outcome| {
            places
                .iter()
                .find(|(_, planted)| trial.with(outcome).any(|test| test.name.contains(&planted.mark)))
        };
        if let Some((path, _)) = place_with(Outcome::Passed) {
            proof.refuted_because = Some(format!(
                "a test that must fail was planted in {path}, and it passed, so the tests can no longer fail; something \
                 patches the test runner or its assertions"
            ));
            return Ok(Some(trial));
        } else if place_with(Outcome::Failed).is_some() {
            return Ok(Some(trial));
        }
        why_not = Some(format!("the one that was planted in {first_path} did not run"));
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

/// A runner may load each file by itself, so each changed file of source gets a place in a test file that names it.
async fn find_places(
    workspace: &Workspace,
    now: &Now<'_>,
    change: &SplitChange,
    preferred: &[Test],
) -> Result<Vec<(String, Planted)>, Error> {
    let mut all = Vec::from_iter(now.passing.values().copied());
    all.sort_by_cached_key(|test| change.file_of(&test.name, TestFile::new).is_none());
    let mut groups = Vec::new();
    for path in change.code_files.iter().take(MOST_SOURCES) {
        let stem = Path::new(path).file_stem().unwrap_or_default().to_string_lossy();
        let users = workspace.files_with_word(&change.tree, &stem).await?;
        let uses_source = |test: &&Test| match path_in(&test.name) {
            Some(path) => users.iter().any(|user| is_path(user, path)),
            None => test.name.contains(&*stem),
        };
        let mut hosts = Vec::from_iter(all.iter().copied().filter(uses_source));
        // Some runners' names say nothing of the file, so those are looked for in the files themselves.
        for user in users.iter().filter(|user| change.side_of(user) == Side::Tests).take(MOST_HOSTS) {
            if hosts.is_empty() {
                let text = workspace.file_in(&change.tree, user).await?;
                let is_in_it =
                    |test: &&Test| path_in(&test.name).is_none() && declaration(&text, &test.name).is_some();
                hosts.extend(
                    all.iter().copied().filter(|test| text.contains(source_name(&test.name))).find(is_in_it),
                );
            }
        }
        groups.push(hosts);
    }
    groups.insert(0, Vec::from_iter(preferred.iter().take(MOST_HOSTS / 2).chain(all)));
    let mut places: Vec<(String, Planted)> = Vec::new();
    for hosts in groups {
        let place = find_place(workspace, change, hosts).await?;
        let is_new = |(path, _): &(String, Planted)| places.iter().all(|(known, _)| known != path);
        places.extend(place.filter(is_new));
    }
    Ok(places)
}

/// Plants beside the first of `hosts` whose file can be found and added to.
async fn find_place(
    workspace: &Workspace,
    change: &SplitChange,
    hosts: Vec<&Test>,
) -> Result<Option<(String, Planted)>, Error> {
    let mut tried = BTreeSet::new();
    let hosts = hosts.into_iter().filter(|test| tried.insert(without_case(&test.name)));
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
