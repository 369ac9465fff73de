//! `logs`: a run as a conversation.

use std::io::Write;

use chrono::Local;
use futures_util::future::OptionFuture;

use super::out::{self, BAD, BOLD, DIM, GOOD, NOTABLE, PLAIN, Styled, styled};
use super::{Exit, args, cluster};
use crate::cluster::{Follower, Mirror};
use crate::engine::Reason;
use crate::error::RequestError;
use crate::facts::{NodePath, short_tool_name};
use crate::store::{self, inbox};
use crate::text;
use crate::watch::{self, Entry, Feed, Kind, Next};

pub async fn logs(args: args::Logs) -> Result<Exit, RequestError> {
    let (checkout, id) = cluster::find_fresh(args.id.clone(), &args.cluster_args).await?;
    if let Some(name) = &args.phase {
        let report = store::report(&checkout, &id)?;
        let outermost = name.split(['[', '/']).next().unwrap_or_default();
        if report.phase(&NodePath(outermost.to_owned())).is_none() {
            let hint = text::suggest(outermost, report.phases.iter().map(|phase| phase.name.0.as_str()));
            return Err(RequestError::Usage(format!("run `{id}` has no phase `{outermost}`: {hint}")));
        }
    }
    let mirror = Mirror::of(&checkout, &id)?.filter(|mirror| args.follow && mirror.is_running());
    let mut follower = OptionFuture::from(mirror.map(Follower::new)).await.transpose()?;
    let (mut feed, mut place) = (Feed::new(checkout.clone(), id.clone(), 0), None);
    loop {
        let records = match feed.read()? {
            Next::Records(records) => records,
            Next::NotYet if args.follow => {
                match &mut follower {
                    Some(follower) => follower.wait().await?.iter().for_each(|text| out::warning(text)),
                    None => tokio::time::sleep(inbox::POLL).await,
                }
                continue;
            }
            Next::NotYet | Next::Over => break,
        };
        for entry in records.iter().flat_map(watch::entries).filter(|entry| is_wanted(entry, &args)) {
            let text = if args.json {
                styled(PLAIN, out::escaped(&serde_json::json!(entry).to_string()))
            } else {
                shown(&entry, &mut place)
            };
            if !out::is_written(writeln!(anstream::stdout(), "{text}")) {
                return Ok(Exit::Success);
            }
        }
    }
    cluster::fetch_results(&checkout, &id).await?;
    let report = store::report(&checkout, &id)?;
    if report.reason == Some(Reason::ProcessDied) {
        out::warning(&format!("the run's process has died; to go on: autopilot resume {id}"));
    }
    if let Some(name) = args.tool.filter(|name| !report.tools.keys().any(|tool| is_named(tool, name))) {
        let hint = text::suggest(&name, report.tools.keys().map(String::as_str));
        out::warning(&format!("the run has not called the tool `{name}`: {hint}"));
    }
    Ok(Exit::Success)
}

fn is_named(tool: &str, name: &str) -> bool {
    [tool, tool.rsplit("__").next().unwrap_or(tool)].iter().any(|it| it.eq_ignore_ascii_case(name))
}

fn is_wanted(entry: &Entry, args: &args::Logs) -> bool {
    let is_within = |name: &String| {
        let rest = entry.phase.as_ref().and_then(|path| path.0.strip_prefix(name));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['[', '/']))
    };
    let is_of = |name: &String| entry.tool.as_ref().is_some_and(|tool| is_named(tool, name));
    args.phase.as_ref().is_none_or(is_within) && args.tool.as_ref().is_none_or(is_of)
}

/// `place` is the heading that was last shown.
fn shown(entry: &Entry, place: &mut Option<String>) -> Styled {
    let mut line = Styled::default();
    let heading = entry.phase.as_ref().map(|phase| {
        let attempt = entry.attempt.map(|number| format!(", attempt {number}")).unwrap_or_default();
        format!("{}{attempt}", text::one_line(&phase.0, 200))
    });
    if let Some(heading) = heading.filter(|heading| place.as_ref() != Some(heading)) {
        line = line.and(BOLD, format!("── {heading}\n"));
        *place = Some(heading);
    }
    let (style, who, body) = match entry.kind {
        Kind::Prompt => (DIM, "autopilot", DIM),
        Kind::Message => (NOTABLE.bold(), "person", PLAIN),
        Kind::Said => (BOLD, "agent", PLAIN),
        Kind::Call => (DIM, "›", PLAIN),
        Kind::Passed => (GOOD, "✓", PLAIN),
        Kind::Failed => (BAD, "✗", PLAIN),
        Kind::Note => (NOTABLE, "!", PLAIN),
    };
    let tool = entry.tool.as_deref().map(|tool| format!("{} ", short_tool_name(tool)));
    // Indented, so that no text can pass for a line of another's.
    let words = format!("{}{}", tool.unwrap_or_default(), text::printable(entry.text.trim()));
    let words =
        out::columns().map(|it| textwrap::fill(&words, it.saturating_sub(19).max(20))).unwrap_or(words);
    let words =
        Vec::from_iter(words.lines().filter(|line| !line.trim().is_empty())).join(&format!("\n{:19}", ""));
    let time = entry.at.with_timezone(&Local).format("%H:%M:%S");
    line.and(DIM, format!("{time} ")).and(style, format!("{who:>9} ")).and(body, words)
}
