//! Does anything old break? Runs the base's tests on the new source.

use std::collections::{BTreeMap, BTreeSet};

use super::bench::{Bench, Trial};
use super::by_name::Now;
use super::change::{SplitChange, TestFile};
use super::points;
use crate::checks::runners::{self, MOST_SELECTED};
use crate::checks::sides::Side;
use crate::checks::{Outcome, Test, essence_of, without_case};
use crate::facts::{PointKind, Proof, ReviewPoint, Tree};
use crate::verify::{Baseline, Observer, PlannedCheck};

const MOST_FILES_BLAMED: usize = 5;
const MOST_FURTHER_RUNS: usize = 20;

/// The old tests that fail on the new source as they were.
#[derive(Default)]
pub struct Broken {
    pub points: Vec<ReviewPoint>,
    /// The tests that pass in their place.
    pub successors: Vec<Test>,
}

/// Of a tree on which tests had to fail, only those that did are held as they were.
fn tests_held(baseline: &Baseline) -> impl Iterator<Item = &Test> + Clone {
    let all = baseline.tests.iter().flat_map(|tests| &tests.cases);
    all.filter(|test| {
        !matches!((test.outcome, baseline.is_pinned), (Outcome::Skipped, _) | (Outcome::Passed, true))
    })
}

fn edited<'a>(baseline: &'a Baseline, change: &SplitChange) -> impl Iterator<Item = &'a str> {
    let functions = BTreeSet::from_iter(tests_held(baseline).map(|test| without_case(&test.name)));
    functions.into_iter().filter(|name| change.edit_of(name).is_some())
}

/// Lists the old tests whose text has changed. To leave one's body empty is a review point, even if nothing breaks.
pub fn note_edits(baseline: &Baseline, change: &SplitChange, proof: &mut Proof) {
    for name in edited(baseline, change) {
        if change.edit_of(name).is_some_and(|[before, after]| after.is_empty() && !before.is_empty()) {
            let failure = "Its body is empty now, so it can no longer fail.".to_owned();
            points::add(&mut proof.review, change.point(PointKind::ChangedTest, name, Some(failure)));
        } else if change.has_lost_its_source_file(name) {
            let failure =
                "It was edited, and can't be run as it was, because its file of source is gone.".to_owned();
            points::add(&mut proof.review, change.point(PointKind::ChangedTest, name, Some(failure)));
        }
        proof.edited_tests.extend((!baseline.is_pinned).then(|| name.to_owned()));
    }
}

pub async fn ask<O: Observer>(
    bench: &mut Bench<'_, O>,
    planned: &PlannedCheck,
    now: &Now<'_>,
    (baseline, change): (&Baseline, &SplitChange),
    broken: &mut Broken,
    proof: &mut Proof,
) -> Result<(), O::Error> {
    let had_tests = baseline.tests.is_some()
        || change.test_files.iter().any(|file| file.old.is_some() && file.side != Side::Setup);
    if !change.has_new_tests() || !had_tests {
        return Ok(());
    }
    let old = tests_held(baseline);
    let red = old.clone().filter(|test| test.outcome != Outcome::Passed);
    let within_reach = match baseline.is_pinned {
        true => Some(Vec::new()),
        false => change.within_reach(bench.workspace(), old.clone().chain(&now.tests.cases)).await?,
    };
    let old_names = BTreeSet::from_iter(old.clone().map(|test| &test.name));
    let selected = within_reach.map(|tests| {
        let tests = tests.into_iter().filter(|test| old_names.contains(&test.name)).chain(red);
        Vec::from_iter(tests.map(|test| now.selectable(test)))
    });
    if selected.as_ref().is_some_and(Vec::is_empty) {
        return Ok(());
    }
    let selected = selected.unwrap_or_default();
    let mut expected = selected.clone();
    if selected.is_empty() {
        expected.extend(old.clone().map(|test| now.selectable(test)));
    }
    expected.retain(|test| now.passing.contains_key(test.name.as_str()));

    let first = match change.with_old_tests == change.base {
        true => Trial::from(baseline),
        false => run_each(bench, planned, &change.with_old_tests, &selected, &expected).await?,
    };
    let is_suspect = |test: &&Test| {
        !now.pointed_out.contains(&test.name) && (!baseline.is_pinned || old_names.contains(&test.name))
    };
    let suspects =
        Vec::from_iter(first.with(Outcome::Failed).filter(is_suspect).map(|test| now.selectable(test)));
    let is_incomplete = |trial: &Trial| {
        let is_news = |test: &Test| !now.pointed_out.contains(&test.name);
        trial.is_incomplete()
            && (trial.with(Outcome::Broken).next().is_none() || trial.with(Outcome::Broken).any(is_news))
    };
    if suspects.is_empty() && !is_incomplete(&first) {
        return Ok(());
    }
    let second = match first.has_timed_out {
        true => first.clone(),
        // Alone, a test could pass that always fails after another one.
        false => run_each(bench, planned, &change.with_old_tests, &selected, &expected).await?,
    };

    let mut failed_again: BTreeMap<&str, Vec<&Test>> = BTreeMap::new();
    let suspected = BTreeSet::from_iter(suspects.iter().map(|test| without_case(&test.name)));
    for test in second
        .with(Outcome::Failed)
        .filter(is_suspect)
        .filter(|test| suspected.contains(without_case(&test.name)))
    {
        failed_again.entry(without_case(&test.name)).or_default().push(test);
    }
    let passed_again = second.names_with(Outcome::Passed);
    proof.flaky.extend(
        suspects.iter().map(|test| test.name.clone()).filter(|name| passed_again.contains(name.as_str())),
    );
    for (function, cases) in failed_again {
        let failure = Some(essence_of(&cases[0].message, 12))
            .filter(|it| !it.is_empty())
            .unwrap_or_else(|| second.failure());
        let name = if let [only] = cases[..] { &only.name } else { function };
        broken.points.push(change.point(PointKind::ChangedTest, name, Some(failure)));
        broken.successors.extend(now.successors(&cases[0].name));
    }
    if is_incomplete(&first) && is_incomplete(&second) {
        let files = files_to_blame(now, (baseline, change), &second);
        let point =
            |file: &TestFile| change.point(PointKind::ChangedTest, &file.path, Some(second.failure()));
        broken.points.extend(files.iter().copied().map(point));
        broken.successors.extend(now.passing.values().take(files.len().min(1) * 5).map(|&test| test.clone()));
    }
    Ok(())
}

/// A test that fails may end its process, as a panic does in Go. Those of `expected` that have not run then get their turn.
async fn run_each<O: Observer>(
    bench: &mut Bench<'_, O>,
    planned: &PlannedCheck,
    tree: &Tree,
    selected: &[Test],
    expected: &[Test],
) -> Result<Trial, O::Error> {
    let mut trial = bench.run(planned, tree, selected).await?;
    for _ in 0..MOST_FURTHER_RUNS {
        let may_hide_tests = trial.with(Outcome::Failed).next().is_some() && !trial.is_incomplete();
        let Some(tests) = trial.tests.as_mut().filter(|_| may_hide_tests) else { break };
        let ran = BTreeSet::from_iter(tests.cases.iter().map(|test| without_case(&test.name).to_owned()));
        let has_not_run = |test: &Test| !ran.contains(without_case(&test.name));
        let hidden =
            Vec::from_iter(expected.iter().filter(|test| has_not_run(test)).take(MOST_SELECTED).cloned());
        if hidden.is_empty() || !runners::can_select(&hidden) {
            break;
        }
        let further =
            bench.run(planned, tree, &hidden).await?.tests.into_iter().flat_map(|tests| tests.cases);
        let known = tests.cases.len();
        tests.cases.extend(further.filter(has_not_run));
        if tests.cases.len() == known {
            break;
        }
    }
    Ok(trial)
}

/// The files whose old tests no longer load or compile. A file that has only lost tests has its points already.
fn files_to_blame<'a>(
    now: &Now<'_>,
    (baseline, change): (&Baseline, &'a SplitChange),
    trial: &Trial,
) -> Vec<&'a TestFile> {
    let file_of = |name: &str| change.file_of(name, TestFile::old).map(|(file, _)| &file.path);
    let with_losses = BTreeSet::from_iter(now.pointed_out.iter().filter_map(|name| file_of(name)));
    // Where nothing at all has run, any edit may hide a test that would have failed.
    let has_run_nothing = trial.with(Outcome::Passed).next().is_none();
    let with_edits = BTreeSet::from_iter(edited(baseline, change).filter_map(file_of));
    let is_named = |file: &TestFile| {
        let name = file.path.rsplit('/').next().unwrap_or_default();
        let mut broken = trial.with(Outcome::Broken);
        broken.any(|test| test.name.contains(name) || test.message.contains(name))
            || trial.failure().contains(name)
    };
    let old_files = change
        .test_files
        .iter()
        .filter(|file| file.old.is_some() && (file.side != Side::Both || file.new.is_some()));
    let is_to_blame = |file: &&TestFile| match with_edits.contains(&file.path) {
        true => has_run_nothing || is_named(file),
        false => is_named(file) && !with_losses.contains(&file.path),
    };
    let blamed = Vec::from_iter(old_files.clone().filter(is_to_blame));
    if !blamed.is_empty() || !with_losses.is_empty() {
        return blamed;
    }
    let others = change.test_files.iter().filter(|file| file.old.is_some() || file.side == Side::Setup);
    others.take(MOST_FILES_BLAMED).collect()
}
