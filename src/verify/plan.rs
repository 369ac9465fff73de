//! The checks that are to be run, each with the phase that declares it.

use crate::environment::{Environment, PhaseContext};
use crate::facts::Tree;
use crate::workflow::Check;

#[derive(Clone)]
pub struct PlannedCheck {
    pub phase: PhaseContext,
    index: usize,
    /// Set for a final check that goes along with the checks of another phase.
    pub is_carried: bool,
    /// A tree on which the check has passed before, and on which it need not run again.
    pub passed_on: Option<Tree>,
}

impl PlannedCheck {
    pub fn all_of(phase: &PhaseContext) -> impl Iterator<Item = Self> {
        let indexes = 0..phase.instance.checks().len();
        indexes.map(|index| Self { phase: phase.clone(), index, is_carried: false, passed_on: None })
    }

    /// The final checks of a phase that has passed.
    pub fn carried_from(phase: &PhaseContext, passed_on: Option<Tree>) -> impl Iterator<Item = Self> {
        let finals = Self::all_of(phase).filter(|planned| planned.check().is_final);
        finals.map(move |planned| Self { is_carried: true, passed_on: passed_on.clone(), ..planned })
    }

    /// The same check, in another working tree.
    pub(super) fn in_phase(&self, phase: PhaseContext) -> Self {
        Self { phase, ..self.clone() }
    }

    pub fn check(&self) -> &Check {
        &self.phase.instance.checks()[self.index]
    }
}

/// Every final check that the workflow has whatever its items are.
pub fn final_checks(environment: &Environment) -> Result<Vec<PlannedCheck>, minijinja::Error> {
    let phase_contexts = environment.phase_contexts(None)?;
    Ok(phase_contexts
        .iter()
        .flat_map(PlannedCheck::all_of)
        .filter(|planned| planned.check().is_final)
        .collect())
}
