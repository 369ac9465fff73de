//! Any agent that speaks version 1 of the Agent Client Protocol. Nothing outside this module knows that format.

mod protocol;
mod quirks;
mod wire;

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};

use self::protocol::Acp;
pub use self::quirks::is_unpriced;
use self::wire::{Greeting, OpenedSession, Update};
use super::peer::rpc::{self, RpcError};
use super::peer::{Session, all_expanded, died, expanded};
use super::{Opening, Options, mcp};
use crate::facts::{Fault, FaultKind, Usage};
use crate::process::{Launch, Spawner};

pub fn launch(options: &Options) -> Launch {
    let launch =
        Launch::new(&options.program, options.settings.driver.words().into_iter().skip(1), &options.dir);
    let launch = launch.set(options.settings.env.clone()).set(options.variables.clone());
    let launch = launch.set(quirks::variables(options)).set(options.loopback_variables());
    launch.confined(options.confinement_of_process())
}

pub async fn open(
    spawner: &Spawner,
    options: &Options,
    opening: &Opening,
    limit: Duration,
) -> Result<Session, Fault> {
    let handshake = async |session: &mut Session| handshake(session, opening).await;
    Session::open(spawner, options, limit, Box::<Acp>::default(), |_| launch(options), handshake).await
}

async fn handshake(session: &mut Session, opening: &Opening) -> Result<(), Fault> {
    let greeting: Greeting =
        session.require("initialize", json!({ "protocolVersion": 1, "clientCapabilities": {} })).await?;
    if greeting.protocol_version != 1 {
        return Err(died(format!(
            "the agent speaks ACP version {}, but autopilot speaks only version 1",
            greeting.protocol_version
        )));
    }
    let options = session.options().clone();
    let mut params = json!({ "cwd": options.dir, "mcpServers": servers(&options, session.bridge()) });
    let (method, kind) = match opening {
        Opening::Resume(id) => {
            params["sessionId"] = json!(id);
            // To load is to have the whole conversation sent again.
            let method = if greeting.agent_capabilities.session_capabilities.resume.is_object() {
                "session/resume"
            } else {
                "session/load"
            };
            (method, FaultKind::SessionGone)
        }
        Opening::New(_) | Opening::Fork { .. } => ("session/new", FaultKind::Died),
    };
    let opened: OpenedSession = session.ask(method, params).await?.map_err(|error| {
        let kind = if error.code == Some(quirks::NEEDS_LOGIN) { FaultKind::Authentication } else { kind };
        Fault::new(kind, format!("the agent refused `{method}`: {}", error.words()))
    })?;
    session.adopt(if let Opening::Resume(id) = opening { &id.0 } else { &opened.session_id })?;
    session.is_unused = method == "session/new";
    session.port.meter = session.is_unused.then(Usage::default);

    let choice = opened.config_options.iter().find(|option| option.category == "model");
    let current = choice.map_or(&opened.models.current_model_id, |option| &option.current_value).as_deref();
    let wanted = options
        .settings
        .model
        .as_ref()
        .or(options.default_model.as_ref())
        .filter(|_| options.scripted_model.is_none());
    if let Some(model) = wanted.filter(|model| Some(model.as_str()) != current) {
        let (method, params) = match choice {
            Some(option) => (
                "session/set_config_option",
                json!({ "sessionId": session.id(), "configId": option.id, "value": model }),
            ),
            None => ("session/set_model", json!({ "sessionId": session.id(), "modelId": model })),
        };
        let refused = |error: RpcError| {
            Fault::new(
                FaultKind::UnknownModel,
                format!("the agent refused model `{model}`: {}", error.words()),
            )
        };
        session.ask::<Value>(method, params).await?.map_err(refused)?;
    }
    session.port.model = wanted.cloned().or(current.map(str::to_owned));
    session.readiness.model.clone_from(&session.port.model);
    let provider = session
        .port
        .model
        .as_ref()
        .map_or("its own account".to_owned(), |model| format!("its account for {model}"));
    session.readiness.billing = Some(if options.scripted_model.is_some() {
        "nobody (a scripted model)".to_owned()
    } else {
        provider
    });
    Ok(())
}

fn servers(options: &Options, bridge: &[String]) -> Value {
    let pairs = |values: &BTreeMap<String, String>| {
        Value::from_iter(
            all_expanded(values).into_iter().map(|(name, value)| json!({ "name": name, "value": value })),
        )
    };
    let theirs = options.settings.mcp_servers.iter().map(|(name, server)| match &server.url {
        Some(url) => json!({ "type": "http", "name": name, "url": expanded(url), "headers": pairs(&server.headers) }),
        None => {
            let args = Vec::from_iter(server.args.iter().map(|word| expanded(word)));
            json!({ "name": name, "command": server.command.as_deref().map(expanded), "args": args, "env": pairs(&server.env) })
        }
    });
    theirs
        .chain([json!({ "name": mcp::SERVER, "command": bridge[0], "args": bridge[1..], "env": [] })])
        .collect()
}

/// From a line that a journal has kept.
pub fn said_in(line: &Value) -> Option<String> {
    if let Update::AgentMessageChunk { content } = rpc::read(line) { content.text } else { None }
}
