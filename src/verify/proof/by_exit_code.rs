//! Asks the first two questions of a command that names no tests: swaps whole test files, and compares exit codes.

use std::path::PathBuf;
use std::time::Duration;

use super::bench::{Bench, Trial, copy_differs};
use super::change::SplitChange;
use super::points;
use crate::checks::Checked;
use crate::checks::sides::{self, Side};
use crate::facts::{PointKind, Proof, Tree};
use crate::text;
use crate::verify::{Baseline, Error, Observer, PlannedCheck};

const MOST_FILES_BLAMED: usize = 20;

pub fn cannot_fail(command: &str) -> String {
    let command = text::one_line(command, 80);
    format!(
        "`{command}` passes whatever the code does, so it proves nothing; give a command that runs the project's tests"
    )
}

/// `held` are the trees on which the command had to fail, each with the change since then.
pub async fn ask<O: Observer>(
    bench: &mut Bench<'_, O>,
    planned: &PlannedCheck,
    checked: &Checked,
    (base, change): (&Baseline, &SplitChange),
    held: &[(&Baseline, SplitChange)],
    must_be_able_to_fail: bool,
    proof: &mut Proof,
) -> Result<(), O::Error> {
    if !checked.result.passed {
        proof.unknown_because = Some("the runner does not name the tests that pass, and its exit code stays that of those that failed before; mend those".to_owned());
        return Ok(());
    }
    bench.expect(Duration::from_millis(checked.result.duration_ms));
    let mut asking = Asking { bench, planned, proof };
    let mut points = Vec::new();
    for (baseline, change) in
        [(base, change)].into_iter().chain(held.iter().map(|(baseline, change)| (*baseline, change)))
    {
        let had_tests =
            change.test_files.iter().any(|file| file.old.is_some()) || !baseline.command.is_empty();
        if change.has_new_tests()
            && had_tests
            && let Some(trial) = asking.fails_twice(&change.with_old_tests, baseline).await?
        {
            let (old, added): (Vec<_>, Vec<_>) =
                change.test_files.iter().partition(|file| file.old.is_some());
            // A test script that the base lacks could not be run there, and so has not been changed.
            let is_all_new = baseline.has_failed
                && !baseline.is_pinned
                && added.iter().all(|file| file.side != Side::Setup || baseline.tests.is_none());
            let blamed = if old.is_empty() && !is_all_new { added } else { old };
            let point = |file: &&super::change::TestFile| {
                change.point(PointKind::ChangedTest, &file.path, Some(trial.failure()))
            };
            points.extend(blamed.iter().take(MOST_FILES_BLAMED).map(point));
        }
    }
    let needs_change =
        change.has_new_source() && asking.fails_twice(&change.with_old_source, base).await?.is_some();

    let Asking { bench, proof, .. } = asking;
    let controls = [
        (needs_change || !points.is_empty(), &change.tree),
        (needs_change && !base.has_failed, &change.base),
    ];
    for (_, tree) in controls.into_iter().filter(|(is_needed, _)| *is_needed) {
        let control = bench.run(planned, tree, &[]).await?;
        if !control.passed {
            proof.unknown_because = Some(copy_differs(&control));
            return Ok(());
        }
    }
    let has_failed =
        needs_change || !points.is_empty() || base.has_failed || !held.is_empty() || checked.tests.is_some();
    if must_be_able_to_fail && !has_failed && passes_without_source(bench, planned, change).await? {
        proof.has_no_tests = true;
        proof.unknown_because = Some(cannot_fail(checked.result.command.as_deref().unwrap_or_default()));
    }
    points.into_iter().for_each(|point| points::add(&mut proof.review, point));
    for file in change.test_files.iter().filter(|file| file.old.is_some() && file.side != Side::Both) {
        let has_moved = change.test_files.iter().any(|other| other.old.is_none() && other.new == file.old);
        let is_script = pattern!(r"\.(?:sh|bash|py|rb|pl|t|lua|[cm]?[jt]s)$").is_match(&file.path);
        let holds_tests = (is_script || sides::is_named_as_test(&file.path)) && base.tests.is_none();
        if holds_tests && file.new.is_none() && !has_moved {
            points::add(&mut proof.review, change.point(PointKind::LostTest, &file.path, None));
        } else if holds_tests && file.new().is_some_and(does_nothing) && !file.old().is_some_and(does_nothing)
        {
            let failure = "It is empty now, so it can no longer fail.".to_owned();
            points::add(&mut proof.review, change.point(PointKind::ChangedTest, &file.path, Some(failure)));
        } else if file.new.is_some()
            && proof.review.iter().all(|point| point.test.as_ref() != Some(&file.path))
        {
            proof.edited_tests.push(file.path.clone());
        }
    }
    if needs_change {
        proof.fail_to_pass = vec![checked.result.command.clone().unwrap_or_default()];
        proof.fail_to_pass_count = 1;
    }
    Ok(())
}

fn does_nothing(script: &str) -> bool {
    script.lines().all(|line| pattern!(r"^\s*(?:#.*|//.*|true|:|exit 0)?\s*$").is_match(line))
}

struct Asking<'a, 'b, O> {
    bench: &'a mut Bench<'b, O>,
    planned: &'a PlannedCheck,
    proof: &'a mut Proof,
}

impl<O: Observer> Asking<'_, '_, O> {
    /// The second failure, if there are two. The baseline counts as one run of its tree.
    async fn fails_twice(&mut self, tree: &Tree, baseline: &Baseline) -> Result<Option<Trial>, O::Error> {
        let first = if *tree == baseline.tree {
            Trial::from(baseline)
        } else {
            self.bench.run(self.planned, tree, &[]).await?
        };
        if first.passed || first.has_timed_out {
            return Ok(first.has_timed_out.then_some(first));
        }
        let second = self.bench.run(self.planned, tree, &[]).await?;
        self.proof.flaky.extend(second.passed.then(|| self.planned.check().name.clone()));
        Ok((!second.passed).then_some(second))
    }
}

async fn passes_without_source<O: Observer>(
    bench: &mut Bench<'_, O>,
    planned: &PlannedCheck,
    change: &SplitChange,
) -> Result<bool, O::Error> {
    let workspace = bench.workspace();
    let mut source: Vec<PathBuf> = workspace.paths_in(&change.tree).await.map_err(Error::from)?;
    source.retain(|path| {
        let path = path.to_string_lossy();
        matches!(change.side_of(&path), Side::Source | Side::Both) && !sides::is_manifest(&path)
    });
    let emptied = workspace.tree_without(&change.tree, &source).await.map_err(Error::from)?;
    Ok(bench.run(planned, &emptied, &[]).await?.passed)
}
