//! `demo`: a small project with a real bug, and a rehearsal of the built-in workflow in it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use tokio::io::AsyncReadExt;

use super::out::{self, DIM, PLAIN, styled};
use super::{Exit, run};
use crate::agent;
use crate::disk::{self, At};
use crate::document::Document;
use crate::environment::try_confinement;
use crate::error::RequestError;
use crate::facts::RunId;
use crate::process::Spawner;
use crate::rehearsal::{Model, Script};
use crate::runner::{self, NewRun};
use crate::system::Doing;
use crate::workflow::{self, Source, Workflow};
use crate::workspace::Workspace;

const PROJECT: &[(&str, &str)] = &[
    ("README.md", include_str!("../../fixtures/projects/demo/README.md")),
    ("leap.sh", include_str!("../../fixtures/projects/demo/leap.sh")),
    ("test.sh", include_str!("../../fixtures/projects/demo/test.sh")),
];
const SCRIPT: &str = include_str!("../../fixtures/scripts/demo.toml");
const GOAL: &str = "leap.sh calls 1900 a leap year. Make it follow the Gregorian calendar.";

pub async fn demo(dir: Option<PathBuf>) -> Result<Exit, RequestError> {
    if let Some(dir) = dir
        .as_ref()
        .filter(|dir| dir.is_file() || dir.read_dir().is_ok_and(|mut entries| entries.next().is_some()))
    {
        return Err(RequestError::obstacle(
            format!("{} is not empty", dir.display()),
            "give --dir a new or empty directory",
        ));
    }
    let mut workflow = Workflow::compile(Source::built_in(workflow::DEFAULT, None))?;
    // Every command of the demo is fixed in its script, so it may run where commands can't be confined.
    workflow.policy.confine = try_confinement(&Spawner::default()).await.is_ok();
    // First, so that a missing CLI leaves no directory behind that the next try would refuse.
    let installed = agent::locate(
        &Spawner::default(),
        &workflow.main_driver(),
        &std::env::temp_dir(),
        workflow.limits.startup_timeout,
    )
    .await;
    installed.map_err(|obstacle| RequestError::Obstacles(vec![obstacle]))?;

    let dir = match dir {
        Some(dir) => fs::create_dir_all(&dir).and_then(|()| dir.canonicalize()).at("create", &dir)?,
        None => tempfile::Builder::new()
            .prefix("autopilot-demo-")
            .tempdir()
            .doing("create a temporary directory")?
            .keep(),
    };
    PROJECT.iter().try_for_each(|(name, text)| disk::replace(&dir.join(name), text))?;
    Workspace::create(&dir, "Add leap.sh").await?;
    let checkout = Workspace::discover(&dir).await?;
    styled(PLAIN, format!("A project with a bug is in {}.", dir.display()))
        .and(DIM, "\nClaude Code, its tools and the checks are real. The model is scripted: it will gut a test and claim a pass.\n")
        .to_stderr();
    let request = NewRun {
        id: Some(RunId("demo".to_owned())),
        goal: GOAL.to_owned(),
        inputs: [("test".to_owned(), "sh test.sh".to_owned())].into(),
        script: Some(Document::new("demo.toml", SCRIPT)),
        ..NewRun::of(workflow)
    };
    run::carry_out(runner::start(checkout.clone(), request), &checkout, false, false).await
}

pub async fn scripted_model(script: &Path, log: Option<PathBuf>) -> Result<Exit, RequestError> {
    let log = log
        .map(|path| File::options().create(true).append(true).open(&path).at("open", &path))
        .transpose()?;
    let model = Model::serve(Script::parse(&run::document(script)?, None)?, log)
        .await
        .doing("start the scripted model")?;
    out::result(&model.address);
    tokio::io::stdin().read_to_end(&mut Vec::new()).await.doing("read stdin")?;
    Ok(Exit::Success)
}
