//! Runs a check, and reduces a failure to the facts that stay the same when it happens again.

mod command;
mod file;
mod mask;
pub mod observed;
mod results;

use std::path::PathBuf;
use std::sync::Arc;

pub use self::command::CommandCheck;
use crate::facts::{CheckResult, Digest};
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
    pub output: String,
}

fn passed(name: &str, summary: impl Into<String>) -> CheckResult {
    CheckResult { name: name.to_owned(), passed: true, summary: summary.into(), ..CheckResult::default() }
}

/// `facts` are what the fingerprint is made of.
pub fn failed(name: &str, summary: impl Into<String>, facts: &str) -> CheckResult {
    let fingerprint = Some(Digest::of(facts));
    CheckResult { name: name.to_owned(), summary: summary.into(), fingerprint, ..CheckResult::default() }
}
