//! `--detach`: the same command line again, in a process that outlives the terminal.

use std::io;
use std::process::ExitCode;

use super::out::{self, DIM, PLAIN, styled};
use super::{Exit, here};
use crate::background::{Outcome, Starting};
use crate::error::RequestError;
use crate::facts::RunId;
use crate::system::{Doing, current_dir};
use crate::{store, text};

pub async fn start(reads_stdin: bool, json: bool) -> Result<ExitCode, RequestError> {
    let goal = reads_stdin.then(|| text::read_from(io::stdin())).transpose();
    let goal = goal.map_err(|error| RequestError::unreadable("stdin", &error))?.unwrap_or_default();
    let id = match start_again(&goal).await? {
        Ok(id) => RunId(id),
        Err(exit) => return Ok(exit),
    };
    let report = store::report(&here().await?, &id)?;
    for it in &report.warnings {
        out::notice(text::one_line(it, 500)).to_stderr();
    }
    styled(DIM, format!("the run has started; to watch it: autopilot logs {id} --follow")).to_stderr();
    if json {
        out::json(&report)
    } else {
        out::result(&id.0)
    }
    Ok(Exit::Success.into())
}

pub async fn start_backlog() -> Result<ExitCode, RequestError> {
    let show = |announced: String| {
        out::result(&announced);
        Exit::Success.into()
    };
    Ok(start_again("").await?.map_or_else(|exit| exit, show))
}

/// What the new process has announced, or the code to exit with if it has ended first.
async fn start_again(goal: &str) -> Result<Result<String, ExitCode>, RequestError> {
    let mut starting = Starting::new(std::env::args_os().skip(1), &current_dir()?)
        .doing("start the run in the background")?;
    let (outcome, said) = tokio::select! {
        outcome = starting.outcome(goal) => outcome.doing("start the run in the background")?,
        _ = tokio::signal::ctrl_c() => return Ok(starting.give_up().await.map(|()| Err(Exit::Sigint.into())).doing("stop the run that was starting")?),
    };
    styled(PLAIN, said).to_stderr();
    Ok(match outcome {
        Outcome::Begun(what) => Ok(what),
        Outcome::Ended { exit_code, .. } => Err(exit_code.map_or(Exit::Error.into(), ExitCode::from)),
    })
}
