//! `ask`.

use std::io::{self, IsTerminal};
use std::time::Duration;

use tokio::time::timeout;

use super::out::{self, DIM, styled};
use super::summary::{self, Place};
use super::{Exit, args, here, run};
use crate::error::RequestError;
use crate::evidence::Outcome;
use crate::runner::{self, EarlierConversation, NewRun};
use crate::text;

const QUIET_WAIT: Duration = Duration::from_secs(2);
const LONGEST_WAIT: Duration = Duration::from_secs(1800);

pub async fn ask(args: args::Ask) -> Result<Exit, RequestError> {
    let checkout = here().await?;
    runner::check_prompt(&args.prompt)?;
    let context = if io::stdin().is_terminal() { String::new() } else { stdin().await? };
    let prompt = match context.trim_end() {
        "" => args.prompt,
        context => format!("{}\n\n<context>\n{context}\n</context>", args.prompt.trim()),
    };
    let (terms, agents) = (args.how.into(), args.roots.into());
    let mut request = if args.session.is_some() || args.continues {
        let earlier = EarlierConversation::find(&checkout, args.session.as_deref())?;
        NewRun::of_next_task(&checkout, terms, agents, &prompt, earlier).await?
    } else {
        NewRun::of_task(&checkout, &terms, agents, &prompt)?
    };
    request.id = args.run_id;
    let audience = if args.json { run::Audience::Person } else { run::Audience::Reader };
    let Some(report) = run::drive(runner::start(checkout.clone(), request), audience).await? else {
        return Ok(Exit::Sigint);
    };
    summary::closing(&report, &Place::of(&checkout, &report)).iter().for_each(out::Styled::to_stderr);
    if args.json {
        out::json(&Outcome::of(&report));
    }
    Ok((&report).into())
}

/// All of it. A slow command may be writing it, or nothing ever will.
pub async fn stdin() -> Result<String, RequestError> {
    let mut reading = tokio::task::spawn_blocking(|| text::read_from(io::stdin()));
    let read = match timeout(QUIET_WAIT, &mut reading).await {
        Ok(read) => Ok(read),
        Err(_) => {
            styled(DIM, "waiting for stdin to end; if you have nothing to pipe in, add </dev/null")
                .to_stderr();
            timeout(LONGEST_WAIT, reading).await
        }
    };
    let read = read
        .map_err(|_| io::Error::other(format!("stdin did not end within {}", text::duration(LONGEST_WAIT))));
    read.and_then(|joined| joined?).map_err(|error| RequestError::unreadable("stdin", &error))
}
