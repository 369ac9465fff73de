//! From what a user calls a workflow to the compiled one.

use std::path::Path;

use crate::backend::Driver;
use crate::error::RequestError;
use crate::workflow::{Source, Task, Workflow};

/// The workflow that the user named, else the project's, else the built-in one. With a `task`, only its settings.
pub fn load(named: Option<&str>, project: &Path, task: Option<Task>) -> Result<Workflow, RequestError> {
    load_changed(named, project, task, None)
}

/// The same, with another back end than `[agent]` has.
pub fn load_changed(
    named: Option<&str>,
    project: &Path,
    task: Option<Task>,
    driver: Option<Driver>,
) -> Result<Workflow, RequestError> {
    let source = Source::find(named, project, Path::new("")).map_err(RequestError::Usage)?;
    Ok(Workflow::compile(Source { task, driver, ..source })?)
}
