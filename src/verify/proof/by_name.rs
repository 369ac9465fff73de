//! Asks the first three questions of a runner that names each test.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::bench::{Bench, copy_differs};
use super::change::{SplitChange, TestFile};
use super::{new_tests, old_tests, planted, points};
use crate::checks::{Checked, Outcome, Test, Tests, without_case};
use crate::facts::{MOST_LISTED, PointKind, Proof};
use crate::verify::{Baseline, Observer, PlannedCheck};

/// What each question needs to know of the tests as they are now.
pub struct Now<'a> {
    pub tests: &'a Tests,
    pub passing: BTreeMap<&'a str, &'a Test>,
    /// Old tests that have a review point already, since they are lost or still fail.
    pub pointed_out: BTreeSet<String>,
    /// Each new name by its old one.
    pub renamed: BTreeMap<&'a str, &'a str>,
}

impl Now<'_> {
    /// A test from a stored list, such that its runner can select it.
    pub fn selectable(&self, test: &Test) -> Test {
        let same = self.passing.get(test.name.as_str()).copied().or(self.tests.cases.first());
        Test { runner: same.map_or("", |it| it.runner), ..test.clone() }
    }

    /// A test that only has new cases, or a new name, is no new test.
    fn added_since(&self, base: &Baseline) -> Vec<String> {
        let old = base.tests.iter().flat_map(|tests| &tests.cases).map(|test| test.name.as_str());
        let known = BTreeSet::from_iter(old.chain(self.renamed.values().copied()).map(without_case));
        let present = BTreeSet::from_iter(self.tests.cases.iter().map(|test| without_case(&test.name)));
        present.difference(&known).take(MOST_LISTED).map(|&name| name.to_owned()).collect()
    }

    /// The passing tests that have taken the place of an old one.
    pub fn successors(&self, old: &str) -> Vec<Test> {
        let function = without_case(self.renamed.get(old).unwrap_or(&old));
        let from_there = self.passing.range(function..).take_while(|(name, _)| name.starts_with(function));
        from_there.filter(|(name, _)| without_case(name) == function).map(|(_, &test)| test.clone()).collect()
    }
}

/// `held` are the trees on which tests had to fail, each with the change since then.
pub async fn ask<O: Observer>(
    bench: &mut Bench<'_, O>,
    planned: &PlannedCheck,
    checked: &Checked,
    tests: &Tests,
    (base, change): (&Baseline, &SplitChange),
    held: &[(&Baseline, SplitChange)],
    proof: &mut Proof,
) -> Result<(), O::Error> {
    bench.expect(Duration::from_millis(checked.result.duration_ms));
    // Where two tests share a name, the failure of one would be taken for the other's.
    let failing = BTreeSet::from_iter(tests.failing().map(|test| &test.name));
    let passing =
        tests.cases.iter().filter(|test| test.outcome == Outcome::Passed && !failing.contains(&test.name));
    let now = Now {
        tests,
        passing: passing.map(|test| (test.name.as_str(), test)).collect(),
        pointed_out: proof.review.iter().filter_map(|point| point.test.clone()).collect(),
        renamed: checked.result.renamed_tests.iter().filter_map(|pair| pair.split_once(" → ")).collect(),
    };
    proof.old_tests = Some(base.tests.as_ref().map_or(0, |tests| tests.counts.passed));
    proof.added_tests = now.added_since(base);
    if checked.result.flaky {
        proof.flaky.clone_from(&checked.result.failing_tests);
    }

    let mut broken = old_tests::Broken::default();
    for (baseline, change) in
        [(base, change)].into_iter().chain(held.iter().map(|(baseline, change)| (*baseline, change)))
    {
        old_tests::note_edits(baseline, change, proof);
        old_tests::ask(bench, planned, &now, (baseline, change), &mut broken, proof).await?;
    }
    let mut evidence = new_tests::ask(bench, planned, &now, (base, change), proof).await?;
    evidence.retain(|test| !proof.flaky.contains(&test.name));

    // A failure in the copy counts only if the same test passes there on the new tree.
    let to_confirm = [&evidence[..], &broken.successors].concat();
    let control = planted::ask(bench, planned, &now, change, &to_confirm, proof).await?;
    if let Some(mut control) = control.filter(|_| !to_confirm.is_empty()) {
        // A test may depend on one that runs before it, and was not selected.
        let passed_alone = control.names_with(Outcome::Passed);
        if proof.refuted_because.is_none()
            && !to_confirm.iter().all(|test| passed_alone.contains(&*test.name))
        {
            control = bench.run(planned, &change.tree, &[]).await?;
        }
        let passed = control.names_with(Outcome::Passed);
        if to_confirm.iter().any(|test| passed.contains(test.name.as_str())) {
            evidence.retain(|test| passed.contains(test.name.as_str()));
            let failed = control.names_with(Outcome::Failed);
            proof.flaky.extend(
                to_confirm.iter().map(|test| test.name.clone()).filter(|name| failed.contains(name.as_str())),
            );
        } else {
            proof.unknown_because = Some(copy_differs(&control));
            (evidence, broken.points, proof.edited_tests) = Default::default();
        }
    }
    broken.points.into_iter().for_each(|point| points::add(&mut proof.review, point));

    let has_point = |name: &String| {
        let is_about_it = |point: &crate::facts::ReviewPoint| {
            let file = change.file_of(name, TestFile::old).map(|(file, _)| file.path.as_str());
            point.test.as_deref().is_some_and(|it| without_case(it) == name || Some(it) == file)
        };
        proof.review.iter().any(|point| point.kind != PointKind::StillFailing && is_about_it(point))
    };
    let edited = BTreeSet::from_iter(std::mem::take(&mut proof.edited_tests));
    proof.edited_tests = edited.into_iter().filter(|name| !has_point(name)).take(MOST_LISTED).collect();
    proof.flaky =
        BTreeSet::from_iter(std::mem::take(&mut proof.flaky)).into_iter().take(MOST_LISTED).collect();
    proof.fail_to_pass_count = evidence.len() as u64;
    proof.only_fail_to_load &= !evidence.is_empty();
    proof.fail_to_pass = evidence.into_iter().take(MOST_LISTED).map(|test| test.name).collect();
    Ok(())
}
