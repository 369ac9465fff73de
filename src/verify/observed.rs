//! The `observed` checks: whether the agent was seen to run a command with success, after its last edit.

use std::collections::BTreeMap;

use super::proof::may_fail;
use super::{Error, Excuses, PlannedCheck};
use crate::checks::observed;
use crate::environment::{Environment, ObservedCheck, PhaseContext};
use crate::facts::{ChangeKind, CheckResult, Observation, ObservedOutcome, Tree};
use crate::workflow::CheckKind;
use crate::workspace::Change;

pub struct Observed<'a> {
    pub observations: &'a [Observation],
    /// An earlier round of checks was cut off. It has left new files that nobody could note as by-products, so new files do
    /// not count as edits.
    pub were_checks_killed: bool,
    /// The tests that failed before the work.
    pub red_tests: &'a [String],
    pub excuses: &'a Excuses,
}

pub async fn check_observations(
    environment: &Environment,
    phase: &PhaseContext,
    seen: &Observed<'_>,
    tree: &Tree,
) -> Result<Vec<CheckResult>, Error> {
    let mut edited_since = BTreeMap::new();
    for observation in seen.observations {
        if let ObservedOutcome::Succeeded { tree: then, .. } | ObservedOutcome::Failed { tree: then, .. } =
            &observation.sighting
        {
            let mut changes = phase.workspace.changes_of_substance(then, tree).await?;
            changes.retain(|change| !(seen.were_checks_killed && change.kind == ChangeKind::Added));
            edited_since.insert(then, Change::names(&changes));
        }
    }
    let (wanted, mut results) = (phase.observed_checks()?, Vec::new());
    for planned in
        PlannedCheck::all_of(phase).filter(|it| matches!(it.check().kind, CheckKind::Observed { .. }))
    {
        let name = &planned.check().name;
        let Some(ObservedCheck { pattern, .. }) = wanted.iter().find(|wanted| wanted.check == *name) else {
            let summary = "there is no command to observe".to_owned();
            results.push(CheckResult { name: name.clone(), passed: true, summary, ..CheckResult::default() });
            continue;
        };
        let has_excused_failure = may_fail(environment, &planned, seen.excuses, seen.red_tests)?;
        results.push(observed::judge(name, pattern, seen.observations, &edited_since, has_excused_failure));
    }
    Ok(results)
}
