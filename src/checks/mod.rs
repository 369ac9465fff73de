//! Runs a check, and reduces a failure to the facts that stay the same when it happens again.

mod baseline;
mod command;
mod file;
mod mask;
pub mod observed;
mod results;
mod review;
pub mod runners;

use std::path::PathBuf;
use std::sync::Arc;

pub use self::baseline::Comparison;
pub use self::command::CommandCheck;
pub use self::file::conflicts;
pub use self::results::Tests;
pub use self::review::{bearing, inline_tests_start};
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
pub struct Checked {
    pub result: CheckResult,
    pub output: Option<String>,
    pub tests: Option<Tests>,
    /// The paths that confinement kept it from writing.
    pub refused: Vec<PathBuf>,
}

impl Checked {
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
