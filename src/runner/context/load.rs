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
    Ok(Workflow::compile(Source { task, driver, ..find(named, project, Path::new(""))? })?)
}

/// For a caller that is not at a terminal, and so names a file from the project and not from the current directory.
pub fn load_in_project(name: &str, project: &Path) -> Result<Workflow, RequestError> {
    Ok(Workflow::compile(find(Some(name), project, project)?)?)
}

fn find(named: Option<&str>, project: &Path, from: &Path) -> Result<Source, RequestError> {
    Source::find(named, project, from).map_err(|why| RequestError::wrong_value("workflow", &why))
}
