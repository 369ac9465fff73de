//! Runs a check, and reduces a failure to the facts that stay the same when it happens again.

mod baseline;
mod command;
mod file;
mod mask;
pub mod observed;
mod results;
mod review;

use std::path::PathBuf;
use std::sync::Arc;

pub use self::baseline::Comparison;
pub use self::command::CommandCheck;
pub use self::results::Tests;
pub use self::review::{bearing, inline_tests_start};
use crate::facts::CheckResult;
use crate::process::Spawner;
use crate::secrets::Secrets;

/// Where and how checks run.
pub struct Checker {
    pub spawner: Spawner,
    pub project: PathBuf,
    pub variables: Vec<(String, String)>,
    pub secrets: Arc<Secrets>,
}

/// A result, with the whole output that it came from.
pub struct Checked {
    pub result: CheckResult,
    pub output: Option<String>,
    pub tests: Option<Tests>,
}

fn passed(name: &str, summary: impl Into<String>) -> CheckResult {
    CheckResult { name: name.to_owned(), passed: true, summary: summary.into(), ..CheckResult::default() }
}

/// `facts` are what the fingerprint is made of.
fn failed(name: &str, summary: impl Into<String>, facts: &str) -> CheckResult {
    passed(name, "").failing(summary, facts)
}
