//! Codex, over `codex app-server`. Nothing outside this module knows that format.

mod calls;
mod faults;
mod launch;
mod protocol;
mod wire;

use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Value, json};
use walkdir::WalkDir;

pub use self::launch::{launch, prepare_home};
use self::protocol::Codex;
pub use self::protocol::recorded;
use self::wire::{AccountStatus, HookLists, OpenedThread};
use super::peer::{Session, died};
use super::{Opening, Options};
use crate::facts::{Fault, FaultKind, Obstacle, SessionId, Usage};
use crate::process::Spawner;

pub async fn open(
    spawner: &Spawner,
    options: &Options,
    opening: &Opening,
    limit: Duration,
) -> Result<Session, Fault> {
    let handshake = async |session: &mut Session| handshake(session, opening).await;
    Session::open(
        spawner,
        options,
        limit,
        Box::<Codex>::default(),
        |bridge| launch(options, &bridge.command),
        handshake,
    )
    .await
}

async fn handshake(session: &mut Session, opening: &Opening) -> Result<(), Fault> {
    let client = json!({ "name": "autopilot", "version": env!("CARGO_PKG_VERSION") });
    session
        .require::<Value>(
            "initialize",
            json!({ "clientInfo": client, "capabilities": { "experimentalApi": true } }),
        )
        .await?;
    session.port.notify("initialized", Value::Null);
    let options = session.options().clone();
    let account: AccountStatus = session.require("account/read", json!({})).await?;
    let (provider, billing) = launch::provider(&options, &account);
    if billing.is_none() {
        let advice = "log in with `codex login`, or set OPENAI_API_KEY";
        session.readiness.obstacles.push(Obstacle::new("Codex has no credentials", advice));
    }
    session.readiness.billing = billing;

    // A hook that is not trusted is skipped without a word, and a resume forgets that it was.
    let lists: HookLists = session.require("hooks/list", json!({ "cwds": [options.dir] })).await?;
    let ours =
        lists.data.iter().take(1).flat_map(|list| &list.hooks).filter(|hook| hook.source == "sessionFlags");
    let trust = ours.map(|hook| (hook.key.as_str(), json!({ "trusted_hash": hook.current_hash })));
    let trust = Vec::from_iter(trust);
    if trust.len() != launch::HOOKS.len() {
        return Err(died(
            "Codex has not loaded autopilot's hooks; a managed configuration may forbid them".to_owned(),
        ));
    }
    let mut params = launch::thread(&options, session.bridge(), provider);
    params["config"]["hooks.state"] = trust.into_iter().collect();
    let method = match opening {
        Opening::New(_) => "thread/start",
        Opening::Resume(id) => {
            (params["threadId"], params["excludeTurns"]) = (json!(id), true.into());
            "thread/resume"
        }
        Opening::Fork { from, at, .. } => {
            (params["threadId"], params["lastTurnId"], params["excludeTurns"]) =
                (json!(from), json!(at), true.into());
            "thread/fork"
        }
    };
    let opened: OpenedThread = session.ask(method, params).await?.map_err(|error| {
        // One code stands for both this and a thread that another process still has.
        let is_gone = pattern!("no rollout found|invalid (thread|session) id").is_match(&error.words());
        Fault::new(
            if is_gone { FaultKind::SessionGone } else { FaultKind::Died },
            format!("Codex: {}", error.words()),
        )
    })?;
    session.adopt(&opened.thread.id)?;
    session.readiness.model = opened.model;
    session.port.model = session.readiness.model.clone();
    session.is_unused = matches!(opening, Opening::New(_));
    if session.is_unused {
        session.port.meter = Some(Usage::default());
    } else {
        // The thread's total follows the answer, so it has come by the time that another request is answered.
        session.require::<AccountStatus>("account/read", json!({})).await?;
    }
    Ok(())
}

/// The user's.
pub fn home() -> PathBuf {
    let chosen = std::env::var_os("CODEX_HOME").filter(|dir| !dir.is_empty()).map(PathBuf::from);
    chosen.unwrap_or_else(|| std::env::home_dir().unwrap_or_default().join(".codex"))
}

pub fn session_file(id: &SessionId) -> Option<PathBuf> {
    let files = WalkDir::new(home().join("sessions")).into_iter().flatten();
    let ending = format!("{id}.jsonl");
    files.map(walkdir::DirEntry::into_path).find(|file| file.to_string_lossy().ends_with(&ending))
}

/// Where a session file of this name belongs, if it is one of Codex's.
pub fn place_for(name: &str) -> Option<PathBuf> {
    let day = pattern!(r"^rollout-(\d{4}-\d\d-\d\d)T").captures(name)?;
    Some(home().join("sessions").join(day[1].replace('-', "/")).join(name))
}
