//! Does any test need the change? Runs the new tests on the base's source.

use std::collections::BTreeSet;

use super::bench::{Bench, Trial, copy_differs};
use super::by_name::Now;
use super::change::{SplitChange, TestFile};
use crate::checks::sides;
use crate::checks::{Outcome, Test, source_name, without_case};
use crate::facts::Proof;
use crate::text;
use crate::verify::{Baseline, Observer, PlannedCheck};

/// How many of the base's green tests show that the copy can run the base.
const SAMPLE: usize = 20;

/// The tests that pass now, and have failed twice on the base's source.
pub async fn ask<O: Observer>(
    bench: &mut Bench<'_, O>,
    planned: &PlannedCheck,
    now: &Now<'_>,
    (baseline, change): (&Baseline, &SplitChange),
    proof: &mut Proof,
) -> Result<Vec<Test>, O::Error> {
    let base = Trial::from(baseline);
    let green = base.names_with(Outcome::Passed);
    if !change.has_new_source() {
        // With the same tests too, nothing explains why a red one passes.
        let recovered = base
            .with(Outcome::Failed)
            .filter(|test| !change.has_new_tests() && now.passing.contains_key(&*test.name));
        proof.flaky.extend(recovered.map(|test| test.name.clone()));
        return Ok(Vec::new());
    }
    let under_new_name =
        BTreeSet::from_iter(now.renamed.iter().filter(|(old, _)| green.contains(**old)).map(|(_, new)| *new));
    let was_green = |test: &Test| green.contains(&*test.name) || under_new_name.contains(&*test.name);
    let edited = BTreeSet::from_iter(proof.edited_tests.clone());
    let is_candidate = |test: &&Test| !was_green(test) || edited.contains(without_case(&test.name));
    let candidates = Vec::from_iter(now.passing.values().copied().filter(is_candidate).cloned());

    let selected = match change.within_reach(bench.workspace(), now.passing.values().copied()).await? {
        Some(tests) if tests.is_empty() && candidates.is_empty() => return Ok(Vec::new()),
        Some(tests) => Vec::from_iter(tests.into_iter().chain(&candidates).cloned()),
        None => Vec::new(),
    };
    let first = match change.with_old_source == change.base {
        true => base.clone(),
        false => bench.run(planned, &change.with_old_source, &selected).await?,
    };
    // On the base's source, a test in a file that has been moved has the name of its old module.
    let as_it_is_now = |test: &Test| {
        let has_moved =
            change.file_of(&test.name, TestFile::new).is_some_and(|(file, _)| file.moved_from.is_some());
        let is_namesake = |it: &&Test| has_moved && source_name(&it.name) == source_name(&test.name);
        now.passing.get(&*test.name).copied().or_else(|| candidates.iter().find(is_namesake)).cloned()
    };
    let failing_in = |trial: &Trial| Vec::from_iter(trial.with(Outcome::Failed).filter_map(as_it_is_now));
    let unloaded_in = |trial: &Trial| {
        let ran = BTreeSet::from_iter(
            trial.tests.iter().flat_map(|tests| &tests.cases).map(|test| without_case(&test.name)),
        );
        let absent = candidates.iter().filter(|test| !ran.contains(without_case(&test.name)));
        let unloaded =
            absent.filter(|test| trial.is_incomplete() || change.comes_with_new_source(&test.name));
        Vec::from_iter(unloaded.filter(|test| !is_empty(change, test)).cloned())
    };
    let (failed, unloaded) = (failing_in(&first), unloaded_in(&first));
    if failed.is_empty() && unloaded.is_empty() {
        return Ok(Vec::new());
    }

    let again = if failed.is_empty() { &unloaded } else { &failed };
    let second = if first.has_timed_out {
        first.clone()
    } else {
        bench.run(planned, &change.with_old_source, again).await?
    };
    let had_old_tests = || now.passing.keys().any(|name| !change.is_new_test(name));
    if baseline.tests.is_none() && second.tests.is_none() && had_old_tests() && !blames_tests(change, &second)
    {
        proof.unknown_because = Some(format!(
            "on the old code the command fails before it runs any test ({}), so no test can be tried there; give that \
             step a check of its own",
            text::one_line(&second.summary, 200)
        ));
        return Ok(Vec::new());
    }
    let repeated = if failed.is_empty() { unloaded_in(&second) } else { failing_in(&second) };
    let repeated = BTreeSet::from_iter(repeated.into_iter().map(|test| test.name));
    let passed_again = second.names_with(Outcome::Passed);
    proof.flaky.extend(
        again.iter().map(|test| test.name.clone()).filter(|name| passed_again.contains(name.as_str())),
    );
    let mut evidence = Vec::from_iter(again.iter().filter(|test| repeated.contains(&test.name)).cloned());
    proof.only_fail_to_load = failed.is_empty();

    // The old source may fail in the copy whatever the tests are, as when it needs something that has been uninstalled.
    let in_doubt = Vec::from_iter(evidence.iter().filter(|test| !is_candidate(test)).cloned());
    let has_run_in_copy =
        [&first, &second].into_iter().skip(usize::from(change.with_old_source == change.base));
    let has_green_passed =
        has_run_in_copy.flat_map(|trial| trial.with(Outcome::Passed)).any(|test| green.contains(&*test.name));
    let sample = base
        .with(Outcome::Passed)
        .take(if has_green_passed { 0 } else { SAMPLE })
        .map(|test| now.selectable(test));
    let sample = Vec::from_iter(in_doubt.into_iter().chain(sample));
    if !evidence.is_empty() && !sample.is_empty() {
        let control = bench.run(planned, &change.base, &sample).await?;
        let (passed, failed) = (control.names_with(Outcome::Passed), control.names_with(Outcome::Failed));
        evidence.retain(|test| !(failed.contains(&*test.name) && green.contains(&*test.name)));
        if !has_green_passed && !sample.iter().any(|test| passed.contains(&*test.name)) {
            proof.unknown_because = Some(copy_differs(&control));
            evidence.clear();
        }
    }
    Ok(evidence)
}

/// Whether the output names a file of tests or of their set-up, as it does when that fails to load.
fn blames_tests(change: &SplitChange, trial: &Trial) -> bool {
    let mut paths = pattern!(r"[\w./-]+\.\w+").find_iter(&trial.output).map(|path| path.as_str());
    paths.any(|path| {
        let name = path.rsplit('/').next().unwrap_or_default();
        sides::is_named_as_test(name)
            || name == "conftest.py"
            || change.test_files.iter().any(|it| it.path == path)
    })
}

/// Such a test shows nothing, even if its file does not load on the base's source.
fn is_empty(change: &SplitChange, test: &Test) -> bool {
    let declaration = change.file_of(&test.name, TestFile::new).and_then(|(_, declaration)| declaration);
    declaration.is_some_and(|declaration| declaration.is_empty())
}
