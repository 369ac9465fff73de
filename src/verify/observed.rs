//! The `observed` checks: whether the agent was seen to run a command with success, after its last edit.

use std::collections::BTreeMap;

use super::Error;
use crate::checks::observed;
use crate::environment::{ObservedCheck, PhaseContext};
use crate::facts::{ChangeKind, CheckResult, Observation, ObservedOutcome, Tree};
use crate::workspace::Change;

/// `were_checks_killed` says that an earlier round of checks was cut off. It has left new files that nobody could note as
/// by-products, so new files do not count as edits.
pub async fn check_observations(
    phase: &PhaseContext,
    observations: &[Observation],
    tree: &Tree,
    were_checks_killed: bool,
) -> Result<Vec<CheckResult>, Error> {
    let mut edited_since = BTreeMap::new();
    for observation in observations {
        if let ObservedOutcome::Succeeded { tree: seen, .. } = &observation.sighting {
            let mut changes = phase.workspace.changes_of_substance(seen, tree).await?;
            changes.retain(|change| !(were_checks_killed && change.kind == ChangeKind::Added));
            edited_since.insert(seen, Change::names(&changes));
        }
    }
    let judge =
        |wanted: &ObservedCheck| observed::judge(&wanted.check, &wanted.pattern, observations, &edited_since);
    Ok(phase.observed_checks()?.iter().map(judge).collect())
}
