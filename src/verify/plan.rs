//! The checks that are to be run, each with the phase that declares it.

use super::Error;
use crate::checks::runners;
use crate::environment::{Environment, PhaseContext};
use crate::facts::Tree;
use crate::workflow::{Check, Input, input_variable};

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

    /// The input with `detect` that is the whole of the check's command, if there is one.
    pub(super) fn detected_input(&self) -> Option<&String> {
        let (command, inputs) = (&self.check().as_run()?.command, &self.phase.instance.workflow.inputs);
        let is_it = |(name, input): &(&String, &Input)| {
            input.detect.is_some() && *command == format!("eval \"${}\"", input_variable(name))
        };
        inputs.iter().find(is_it).map(|(name, _)| name)
    }

    /// If the project had no test command at the start, it may have one by now.
    pub(super) fn with_test_command(&self) -> Self {
        let mut planned = self.clone();
        if let Some(value) = self
            .detected_input()
            .and_then(|name| planned.phase.values.inputs.get_mut(name))
            .filter(|it| it.is_empty())
        {
            *value = runners::detect_command(self.phase.workspace.project()).unwrap_or_default();
        }
        planned
    }

    /// Two checks with the same identity come out the same on one tree.
    pub(super) fn identity(&self, environment: &Environment) -> Result<String, Error> {
        let Some(run) = self.check().as_run() else { return Ok(String::new()) };
        let junit = run.junit.as_ref().map(|path| self.phase.render(path)).transpose()?;
        let command = environment.checker(&self.phase).with_values(&run.command);
        Ok(format!(
            "{:?}",
            (command, junit, &run.expect, run.fails, run.read_tests, self.phase.workspace.root())
        ))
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
