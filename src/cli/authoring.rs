//! `lint`, `doctor`, `init` and `schema`: help with a workflow before it runs.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use super::args::{Schema, WorkflowArgs};
use super::out::{self, BAD, DIM, GOOD, PLAIN, styled};
use super::{Exit, here};
use crate::disk::At;
use crate::error::RequestError;
use crate::evidence::Report;
use crate::facts::Obstacle;
use crate::rehearsal::Script;
use crate::runner::{self, AgentSources, Diagnosis};
use crate::system::current_dir;
use crate::workflow::{self, WORKFLOW_FILE, Workflow};
use crate::workspace::Workspace;
use crate::{document, text};

/// The project directory. A workflow can be read outside a repository, too.
pub async fn project() -> Result<PathBuf, RequestError> {
    Ok(here().await.map_or(current_dir()?, |checkout| checkout.project().to_owned()))
}

pub async fn lint(named: Option<&str>, sources: AgentSources) -> Result<Exit, RequestError> {
    let checkout = here().await.unwrap_or(Workspace::without_repository(&current_dir()?));
    let workflow = runner::load(named, checkout.project(), None)?;
    let (about, can_verify) = (describe(&workflow), workflow.can_verify());
    let mut warnings = runner::lint(checkout, workflow, sources)?;
    warnings.extend((!can_verify).then(|| {
        "the workflow has no `run` check with `final = true`, so its runs are never verified".to_owned()
    }));
    styled(GOOD, "✓ ").and(PLAIN, about).to_stdout();
    for warning in &warnings {
        out::notice(warning).to_stderr();
    }
    Ok(Exit::Success)
}

fn describe(workflow: &Workflow) -> String {
    let names: Vec<&str> = workflow.phases.iter().map(|phase| phase.name.as_str()).collect();
    let source = &workflow.source;
    let origin = match (source.is_built_in, &source.settings) {
        (false, _) => source.name.clone(),
        (true, None) => "built in".to_owned(),
        (true, Some(_)) => format!("built in, with the settings of {}", source.settings_name()),
    };
    let about = workflow.description.as_ref().map(|about| format!("\n  {about}")).unwrap_or_default();
    format!("workflow `{}` ({origin}): {}{about}", workflow.name, text::some_of(&names, 12))
}

pub async fn doctor(choice: WorkflowArgs) -> Result<Exit, RequestError> {
    let dir = current_dir()?;
    let (checkout, repository) = match Workspace::discover(&dir).await {
        Ok(checkout) => (
            checkout.clone(),
            Diagnosis::Fine(format!(
                "a git repository, with the project at {}",
                checkout.project().display()
            )),
        ),
        Err(error) => (
            Workspace::without_repository(&dir),
            Diagnosis::Obstacle(Obstacle::from_message(&error.to_string())),
        ),
    };
    // With a faulty workflow, the built-in one still shows whether the agent would start.
    let (workflow, fault) = match runner::load_changed(
        choice.workflow.as_deref(),
        checkout.project(),
        None,
        choice.driving.into(),
    ) {
        Ok(workflow) => (workflow, None),
        Err(fault) => (runner::load(Some(workflow::DEFAULT), checkout.project(), None)?, Some(fault)),
    };
    let mut findings = vec![repository];
    findings.extend(fault.is_none().then(|| Diagnosis::Fine(describe(&workflow).lines().take(1).collect())));
    findings.extend(
        runner::doctor(checkout, workflow, &choice.set.into_iter().collect(), choice.roots.into()).await?,
    );

    let mut exit = Exit::Success;
    for finding in findings {
        match finding {
            Diagnosis::Fine(text) => styled(GOOD, "✓ ").and(PLAIN, text),
            Diagnosis::Warning(text) => out::notice(text),
            Diagnosis::Obstacle(Obstacle { cause, advice, .. }) => {
                exit = Exit::Precondition;
                styled(BAD, "✗ ").and(PLAIN, cause).and(DIM, format!("\n    {advice}"))
            }
        }
        .to_stdout();
    }
    fault.map_or(Ok(exit), Err)
}

pub async fn init() -> Result<Exit, RequestError> {
    let dir = current_dir()?;
    let quoted = |text: &str| toml::Value::from(text).to_string();
    let name = dir.file_name().unwrap_or_default().to_string_lossy();
    let test = workflow::test_command(&dir);
    let mut text = workflow::built_in(workflow::DEFAULT).unwrap_or_default().replacen(
        "name = \"default\"",
        &format!("name = {}", quoted(&name)),
        1,
    );
    if let Some(command) = &test {
        let default = format!("default = {}", quoted(command));
        let detection = pattern!(r#"detect = "test_command"\ndefault = "".*"#);
        text = detection.replace(&text, regex::NoExpand(&default)).into_owned();
    }
    let path = dir.join(WORKFLOW_FILE);
    match File::create_new(&path).and_then(|mut file| file.write_all(text.as_bytes())) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            return Err(RequestError::obstacle(
                format!("{WORKFLOW_FILE} is already there"),
                "edit it, or remove it first",
            ));
        }
        written => written.at("write", &path)?,
    }
    out::result(&match test {
        Some(command) => {
            format!("wrote {WORKFLOW_FILE}, with `{command}` as the test command\n  next: autopilot doctor")
        }
        None => format!(
            "wrote {WORKFLOW_FILE}, but found no test command\n  next: write it under [inputs.test], then: autopilot doctor"
        ),
    });
    Ok(Exit::Success)
}

pub fn schema(of: Schema) -> Exit {
    out::json(&match of {
        Schema::Workflow => Workflow::json_schema(),
        Schema::Rehearsal => Script::json_schema(),
        Schema::Report => document::schema::<Report>(),
        Schema::Openapi => crate::server::openapi(),
    });
    Exit::Success
}
