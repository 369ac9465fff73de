//! From what a user calls a workflow to the compiled one.

use std::io;
use std::path::Path;

use super::Refusal;
use crate::backend::Driver;
use crate::text;
use crate::workflow::{self, Source, Task, WORKFLOW_FILE, Workflow};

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
    let own = project.join(WORKFLOW_FILE);
    let from_file =
        |name: &str, path: &Path| Source::from_file(name, path).map_err(|error| unreadable(name, &error));
    let source = match (named, workflow::built_in(named.unwrap_or(workflow::DEFAULT))) {
        (None, _) if own.exists() => from_file(WORKFLOW_FILE, &own)?,
        (_, Some(text)) => {
            Source { is_built_in: true, ..Source::from_text(named.unwrap_or(workflow::DEFAULT), text) }
        }
        (Some(name), None) if Path::new(name).exists() => from_file(name, Path::new(name))?,
        (name, None) => {
            let name = name.unwrap_or_default();
            let hint = text::suggest(name, workflow::built_in_names());
            return Err(Refusal::Usage(format!(
                "`{name}` is neither a file nor a built-in workflow: {hint}"
            )));
        }
    };
    Ok(Workflow::compile(Source { task, driver, ..source })?)
}

pub fn unreadable(name: impl std::fmt::Display, error: &io::Error) -> Refusal {
    Refusal::Usage(format!("cannot read {name}: {error}"))
}
