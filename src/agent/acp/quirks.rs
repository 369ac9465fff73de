//! Where ACP agents differ. All that is particular to one of them is here.

use std::time::Duration;

use serde_json::{Value, json};

use crate::agent::peer::fault_of_status;
use crate::agent::peer::rpc::RpcError;
use crate::agent::{Options, mcp};
use crate::backend::Profile;
use crate::facts::{Fault, FaultKind};
use crate::process::Spawner;

/// ACP's own code for it.
pub const NEEDS_LOGIN: i64 = -32000;

pub fn variables(options: &Options) -> Vec<(&'static str, String)> {
    if options.settings.driver.profile() != Profile::OpenCode {
        return Vec::new();
    }
    let name = "OPENCODE_CONFIG_CONTENT";
    let theirs = options.settings.env.get(name).cloned().or(std::env::var(name).ok());
    let mut config = theirs
        .and_then(|it| serde_json::from_str::<Value>(&it).ok())
        .filter(Value::is_object)
        .unwrap_or(json!({}));
    // It runs unasked whatever it is not told to ask about. A subagent's requests never reach us, and it waits for ever.
    let rules = json!({
        "*": "ask", "bash": "ask", "edit": "ask", "read": "ask",
        "external_directory": "allow", "doom_loop": "allow", "task": "deny", "question": "deny",
    });
    (config["agent"]["build"]["permission"], config["permission"]) = (rules.clone(), rules);
    // Another agent's rules would win over these.
    config["default_agent"] = "build".into();
    // Else a denial ends the turn, and one of autopilot's tools gets a minute.
    config["experimental"]["continue_loop_on_deny"] = true.into();
    config["experimental"]["mcp_timeout"] = (24 * 3600 * 1000).into();
    let mut variables = vec![("OPENCODE_DISABLE_AUTOUPDATE", "1".to_owned())];
    if let Some(address) = &options.scripted_model {
        let model =
            json!({ "limit": { "context": 200_000, "output": 8000 }, "cost": { "input": 4, "output": 20 } });
        let connection = json!({ "baseURL": format!("{address}/v1"), "apiKey": "none" });
        config["provider"]["scripted"] = json!({ "npm": "@ai-sdk/openai-compatible", "options": connection, "models": { "model": model } });
        (config["enabled_providers"], config["model"], config["small_model"]) =
            (json!(["scripted"]), "scripted/model".into(), "scripted/model".into());
        variables.extend(
            ["OPENCODE_DISABLE_MODELS_FETCH", "OPENCODE_DISABLE_DEFAULT_PLUGINS"]
                .map(|name| (name, "1".to_owned())),
        );
    }
    variables.push((name, config.to_string()));
    variables
}

/// Whether the agent is known to have no price for `model`. OpenCode then says that it costs nothing.
pub async fn is_unpriced(spawner: &Spawner, options: &Options, model: &str, limit: Duration) -> bool {
    let mut launch = super::launch(options);
    let (Profile::OpenCode, Some(index), Some((provider, _))) = (
        options.settings.driver.profile(),
        launch.args.iter().position(|word| word == "acp"),
        model.split_once('/'),
    ) else {
        return false;
    };
    launch.args.splice(index.., ["models", provider, "--verbose"].map(Into::into));
    let listed =
        spawner.run(&launch, limit).await.map(|ended| format!("\n{}", ended.output)).unwrap_or_default();
    let entry = listed.split_once(&format!("\n{model}\n")).map_or("", |(_, rest)| rest);
    let entry = serde_json::Deserializer::from_str(entry).into_iter::<Value>().next().and_then(Result::ok);
    entry
        .is_some_and(|entry| ["input", "output"].iter().all(|kind| entry["cost"][kind].as_f64() == Some(0.0)))
}

/// The name of a call's tool as policies and agent files spell it, if the agent tells more than its kind.
pub fn tool(options: &Options, id: &str, first_title: &str) -> Option<String> {
    let mut servers = options.settings.mcp_servers.keys().map(String::as_str).chain([mcp::SERVER]);
    let mut served = |name: &str| {
        servers.find_map(|it| Some(format!("mcp__{it}__{}", name.strip_prefix(it)?.strip_prefix('_')?)))
    };
    match options.settings.driver.profile() {
        Profile::OpenCode => served(first_title).or_else(|| {
            let known = crate::catalog::tools::known().find(|name| name.eq_ignore_ascii_case(first_title));
            known.map(str::to_owned)
        }),
        Profile::Gemini => served(id.split("__").next()?.strip_prefix("mcp_")?),
        _ => first_title.starts_with("mcp__").then(|| first_title.to_owned()),
    }
}

/// Gemini CLI gives a command only as the title.
pub fn command<'a>(profile: Profile, input: &'a Value, title: &'a str) -> Option<&'a str> {
    input["command"].as_str().or((profile != Profile::OpenCode).then_some(title))
}

/// ACP has no field for it.
pub fn exit_code(profile: Profile, output: &Value) -> Option<i32> {
    let code = if profile == Profile::OpenCode { &output["metadata"]["exit"] } else { &Value::Null };
    code.as_i64()?.try_into().ok()
}

pub fn fault(error: &RpcError) -> Fault {
    let kind = match (error.code, error.data["errorName"].as_str()) {
        (Some(NEEDS_LOGIN), _) | (_, Some("ProviderAuthError")) => FaultKind::Authentication,
        (_, Some("ContextOverflowError")) => FaultKind::ContextFull,
        // OpenCode itself retries whatever is worth it, and passes on only the API's words for the rest.
        (_, Some("APIError"))
            if pattern!(r"(?i)\b401\b|api.?key|unauthori[sz]ed|authenticat").is_match(&error.words()) =>
        {
            FaultKind::Authentication
        }
        (_, Some(_)) => FaultKind::Refused,
        // Gemini CLI gives the HTTP status.
        (code, None) => fault_of_status(code.and_then(|code| code.try_into().ok())),
    };
    Fault::new(kind, error.words())
}
