//! A suite that was red before the work: whether the tests that failed then are all that fails the check now.

use std::collections::BTreeMap;

use super::bench::Bench;
use super::points;
use crate::checks::runners::Project;
use crate::checks::{
    Checked, LaterSteps, Outcome, Tests, essence_of, has_steps_after_tests, only_runs_tests,
};
use crate::environment::Environment;
use crate::facts::{PointKind, ReviewPoint, Tree};
use crate::text;
use crate::verify::{Baseline, Observer, PlannedCheck};

/// A point for each failing test, if all of them failed before the work too and nothing else is wrong. `None` if the check
/// fails for another cause.
pub async fn still_failing<O: Observer>(
    (environment, bench): (&Environment, &mut Bench<'_, O>),
    (planned, tree): (&PlannedCheck, &Tree),
    checked: &mut Checked,
    baselines: &[&Baseline],
) -> Result<Option<Vec<ReviewPoint>>, O::Error> {
    if checked.result.passed {
        return Ok(Some(Vec::new()));
    }
    let before = baselines.iter().filter(|baseline| !baseline.is_pinned).filter_map(|it| it.tests.as_ref());
    let red = Vec::from_iter(before.map(failures_by_name));
    // With no base to go by, the workflow's word is taken for it.
    let allowed = match baselines.is_empty() {
        true => points::allowed(environment, planned, PointKind::StillFailing)?,
        false => Vec::new(),
    };
    let was_red = |name: &str, count: usize| {
        red.iter().any(|before| before.get(name).is_some_and(|&then| count <= then))
            || allowed.iter().any(|pattern| points::matches(pattern, name))
    };
    if !has_only_old_failures(checked, was_red) {
        return Ok(None);
    }

    let command = checked.result.command.clone().unwrap_or_default();
    let project = planned.phase.workspace.project();
    if checked.later_steps == LaterSteps::Unknown && !only_runs_tests(&command, &Project::new(project)) {
        let mut whole = bench.run_check(planned, tree, &[], None).await?;
        match whole.later_steps {
            LaterSteps::Failed => {
                whole.result.summary = "a step after the tests fails; tests that failed before the work had kept it from running".to_owned();
                *checked = whole;
                return Ok(None);
            }
            LaterSteps::Passed if !whole.result.passed => {
                whole.result.carried_from = checked.result.carried_from.take();
                *checked = whole;
                if !has_only_old_failures(checked, was_red) {
                    return Ok(None);
                }
            }
            _ if has_steps_after_tests(&command, &Project::new(project)) => {
                checked.result.summary += "; that was so before the work too, but it keeps the steps after `&&` from \
                                           running, so give each step a check of its own";
                return Ok(None);
            }
            _ => {}
        }
    }

    let mut found = Vec::new();
    for test in checked.tests.iter().flat_map(|tests| tests.failing()) {
        let messages = [essence_of(&test.message, 12), text::tail(&checked.result.tail, 12)];
        let failure = messages.into_iter().find(|it| !it.is_empty());
        let why = failure.or((test.outcome == Outcome::Broken).then(|| "It does not load.".to_owned()));
        points::add(&mut found, ReviewPoint::still_failing(&test.name, why.map(|it| text::clip(&it, 3000))));
    }
    Ok(Some(found))
}

/// Several tests may share one name, and the failure of one is no excuse for another.
fn failures_by_name(tests: &Tests) -> BTreeMap<&str, usize> {
    let mut counts = BTreeMap::new();
    tests.failing().for_each(|test| *counts.entry(test.name.as_str()).or_default() += 1);
    counts
}

/// If only some of the failures are old, the result's summary says how many.
fn has_only_old_failures(checked: &mut Checked, was_red: impl Fn(&str, usize) -> bool) -> bool {
    let failing = checked.tests.iter().flat_map(failures_by_name);
    let (old, new): (Vec<_>, Vec<_>) = failing.partition(|&(name, count)| was_red(name, count));
    let are_all_old = !old.is_empty() && new.is_empty() && checked.has_only_test_failures;
    if !are_all_old && !old.is_empty() {
        checked.result.summary += &format!("; {} of them failed before the work too", old.len());
    }
    are_all_old
}
