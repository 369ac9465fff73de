//! `sessions`: Claude Code's own record of this project.

use chrono::{Local, Utc};
use serde_json::json;

use super::out::{self, DIM, PLAIN, styled};
use super::{Exit, args, here};
use crate::agent::{self, PastSession, Progress};
use crate::error::RequestError;
use crate::evidence::Activity;
use crate::system::current_dir;
use crate::workspace::Workspace;

pub async fn sessions(args: args::Sessions) -> Result<Exit, RequestError> {
    let checkout = here().await.or_else(|_| current_dir().map(|dir| Workspace::without_repository(&dir)))?;
    let unreadable = |file: &std::path::Path, error| {
        out::notice(format!("cannot read {}: {error}", file.display())).to_stderr();
    };
    let sessions = agent::past_sessions(&[checkout.project(), checkout.worktrees_dir()], unreadable)
        .map_err(|obstacle| RequestError::Obstacles(vec![obstacle]))?;
    let activity = |it: &PastSession| {
        let activity = match it.progress {
            Progress::InTurn => Activity::Active,
            Progress::BetweenTurns => Activity::Ready,
            Progress::Faulted => Activity::Blocked,
            Progress::Closed => Activity::Exited,
        };
        activity.after(Utc::now() - it.updated_at, args.patience.idle_after)
    };
    if args.json {
        out::json(&Vec::from_iter(sessions.iter().map(|it| {
            json!({
                "session_id": it.id, "summary": it.summary, "activity": activity(it), "tokens": it.tokens,
                "cost_usd": it.cost_usd, "cost_is_estimate": it.is_estimate,
                "dir": it.directory.to_string_lossy(), "updated_at": it.updated_at,
            })
        })));
    } else if sessions.is_empty() {
        styled(PLAIN, "Claude Code has no sessions of this project").to_stderr();
    } else {
        let row = |it: &PastSession| {
            let mark = if it.is_estimate { "~" } else { "" };
            vec![
                (PLAIN, format!("{:.8}", it.id)),
                (DIM, it.updated_at.with_timezone(&Local).format("%b %d %H:%M").to_string()),
                (PLAIN, activity(it).to_string()),
                (PLAIN, it.tokens.total().to_string()),
                (PLAIN, it.cost_usd.map_or("unknown".to_owned(), |cost| format!("{mark}{cost}"))),
                (PLAIN, it.summary.clone()),
            ]
        };
        out::screen_table(
            &["SESSION", "LAST", "ACTIVITY", "TOKENS", "COST", "SUMMARY"],
            sessions.iter().map(row),
        );
        if sessions.iter().any(|it| it.is_estimate) {
            styled(DIM, "~ marks a cost that is estimated from tokens and each model's list price")
                .to_stderr();
        }
    }
    Ok(Exit::Success)
}
