//! A check that passes on a tree on which it has failed before is flaky.

use super::Baseline;
use crate::checks::Outcome;
use crate::facts::{CheckResult, Tree};
use crate::text;

const MOST_NAMED: usize = 50;

pub(super) fn mark_if_it_failed_before(
    result: &mut CheckResult,
    tree: &Tree,
    baselines: &[Baseline],
    earlier_failures: &[(Tree, CheckResult)],
) {
    let Some(command) = result.command.clone().filter(|_| result.passed && result.exit_code == Some(0))
    else {
        return;
    };
    let is_same = |on: &Tree, stored: &str| on == tree && text::is_masked_form(stored, &command);
    for baseline in baselines.iter().filter(|baseline| is_same(&baseline.tree, &baseline.command)) {
        let failed = baseline
            .tests
            .iter()
            .flat_map(|tests| &tests.cases)
            .filter(|test| test.outcome == Outcome::Failed);
        let names = Vec::from_iter(failed.take(MOST_NAMED).map(|test| test.name.clone()));
        if !names.is_empty() {
            result.mark_as_flaky(names);
        }
    }
    for (_, earlier) in
        earlier_failures.iter().filter(|(on, it)| is_same(on, it.command.as_deref().unwrap_or_default()))
    {
        result.mark_as_flaky(earlier.failing_tests.clone());
    }
}
