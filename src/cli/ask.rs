//! `ask`.

use std::io::{self, IsTerminal};
use std::time::Duration;

use tokio::time::timeout;

use super::out::{self, DIM, styled};
use super::summary::{self, Place};
use super::{Exit, args, here, run};
use crate::evidence::Outcome;
use crate::runner::{self, NewRun, Refusal};
use crate::text;

const QUIET_WAIT: Duration = Duration::from_secs(2);
const LONGEST_WAIT: Duration = Duration::from_secs(1800);

pub async fn ask(args: args::Ask) -> Result<Exit, Refusal> {
    let workspace = here().await?;
    let mut request = NewRun::of_task(&workspace, &args.how.into(), args.roots.into(), &args.prompt)?;
    request.id = args.run_id;
    if args.session.is_some() || args.continues {
        request.follow(&workspace, args.session.as_deref()).await?;
    }
    let context = if io::stdin().is_terminal() { String::new() } else { stdin().await? };
    if !context.trim().is_empty() {
        request.goal += &format!("\n\n<context>\n{}\n</context>", context.trim_end());
    }
    let Some(report) = run::drive(runner::start(workspace.clone(), request), !args.json).await? else {
        return Ok(Exit::Sigint);
    };
    summary::closing(&report, &Place::of(&workspace, &report)).iter().for_each(out::Styled::to_stderr);
    if args.json {
        out::json(&Outcome::of(&report));
    }
    Ok((&report).into())
}

/// All of it. A slow command may be writing it, or nothing ever will.
pub async fn stdin() -> Result<String, Refusal> {
    let mut reading = tokio::task::spawn_blocking(|| text::read_from(io::stdin()));
    let read = match timeout(QUIET_WAIT, &mut reading).await {
        Ok(read) => Ok(read),
        Err(_) => {
            styled(DIM, "waiting for the end of stdin; if nothing is to come, add </dev/null").to_stderr();
            timeout(LONGEST_WAIT, reading).await
        }
    };
    let read =
        read.map_err(|_| io::Error::other(format!("it did not end in {}", text::duration(LONGEST_WAIT))));
    read.and_then(|joined| joined?).map_err(|error| runner::unreadable("stdin", &error))
}
