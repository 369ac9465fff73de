//! From what a user calls a workflow to the compiled one.

use std::io;
use std::path::Path;

use super::Refusal;
use crate::backend::Driver;
use crate::workflow::{Source, Task, Workflow};

/// The workflow that the user named, else the project's, else the built-in one. With a `task`, only its settings.
pub fn load(named: Option<&str>, project: &Path, task: Option<Task>) -> Result<Workflow, Refusal> {
    load_changed(named, project, task, None)
}

/// The same, with another back end than `[agent]` has.
pub fn load_changed(
    named: Option<&str>,
    project: &Path,
    task: Option<Task>,
    driver: Option<Driver>,
) -> Result<Workflow, Refusal> {
    let source = Source::find(named, project, Path::new("")).map_err(Refusal::Usage)?;
    Ok(Workflow::compile(Source { task, driver, ..source })?)
}

pub fn unreadable(name: impl std::fmt::Display, error: &io::Error) -> Refusal {
    Refusal::Usage(format!("cannot read {name}: {error}"))
}
