//! Runs a check, and reduces a failure to the facts that stay the same when it happens again.

mod command;
mod comparison;
mod declaration;
mod file;
mod later_steps;
mod mask;
pub mod observed;
mod planting;
mod renames;
mod results;
pub mod runners;
pub mod sides;
mod sighting;

use std::path::PathBuf;
use std::sync::Arc;

pub use self::command::{CommandCheck, Purpose, essence_of};
pub use self::comparison::Comparison;
pub use self::declaration::{Declaration, declaration, first_part, source_name};
pub use self::file::conflicts;
pub use self::later_steps::{LaterSteps, has_steps_after_tests, only_runs_tests};
pub use self::mask::stable as stable_form;
pub use self::planting::{Planted, plant};
pub use self::renames::without_case;
pub use self::results::{Outcome, Test, Tests};
pub use self::sighting::Sighting;
use crate::confine::Confinement;
use crate::facts::CheckResult;
use crate::process::Spawner;
use crate::secrets::Secrets;

/// Where and how checks run.
pub struct Checker {
    pub spawner: Spawner,
    pub project: PathBuf,
    pub variables: Vec<(String, String)>,
    pub secrets: Arc<Secrets>,
    pub confinement: Option<Confinement>,
}

/// A result, with the whole output that it came from.
#[derive(Clone, Default)]
pub struct Checked {
    pub result: CheckResult,
    pub output: Option<String>,
    pub tests: Option<Tests>,
    /// Whether the command ran to its end, so that its tests are all that can have failed it.
    pub has_only_test_failures: bool,
    pub later_steps: LaterSteps,
    /// The paths that confinement kept it from writing.
    pub refused: Vec<PathBuf>,
}

impl Checked {
    /// The program whose absence has kept it from running any test. A path is left out, since the work may be to make it.
    pub fn missing_program(&self) -> Option<String> {
        let complaint = pattern!(
            r"(?mx)^\S*sh:\ (?:line\ \d+:\ |\d+:\ )?(?:eval:\ )?([\w.+-]+):\ (?:command\ )?not\ found$
            |^(?:\S*/)?(?:g?make(?:\[\d+\])?|env):\ ['‘]?([\w.+-]+)['’]?:\ (?:No\ such\ file\ or\ directory|Command\ not\ found)$
            |^\S*python[\d.]*:\ No\ module\ named\ (pytest)$
            |^error:\ no\ such\ command:\ `(nextest)`$"
        );
        let output = self.output.as_deref().filter(|_| !self.result.passed && self.tests.is_none())?;
        let found = complaint.captures_iter(output).last()?;
        // Make says the same of a file that it is to include.
        let has_stopped_for_it = self.result.exit_code == Some(127)
            || output.contains("Error 127")
            || found.iter().skip(3).any(|it| it.is_some());
        found
            .iter()
            .skip(1)
            .flatten()
            .next()
            .filter(|_| has_stopped_for_it)
            .map(|name| name.as_str().to_owned())
    }

    /// Why a lost test might not show, if this run is taken as the baseline.
    pub fn why_losses_would_not_show(&self) -> Option<String> {
        let gap = match &self.tests {
            None if self.result.passed => return None,
            None => "failed and listed no tests, so autopilot can't tell if a test is deleted",
            Some(tests) if !tests.names_all() => {
                "did not list every test by name, so autopilot can compare only the number of tests"
            }
            Some(tests) if tests.has_broken() => {
                "could not load all its tests, so autopilot can't tell if one of those is deleted"
            }
            Some(_) => return None,
        };
        Some(format!("before the work, check `{}` {gap}", self.result.name))
    }
}

fn passed(name: &str, summary: impl Into<String>) -> CheckResult {
    CheckResult { name: name.to_owned(), passed: true, summary: summary.into(), ..CheckResult::default() }
}

/// `facts` are what the fingerprint is made of.
fn failed(name: &str, summary: impl Into<String>, facts: &str) -> CheckResult {
    passed(name, "").failing(summary, facts)
}
