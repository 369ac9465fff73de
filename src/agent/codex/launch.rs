//! From options to a process, a thread and a turn.

use std::path::Path;

use serde_json::{Value, json};

use super::wire::AccountStatus;
use crate::agent::peer::{all_expanded, expanded};
use crate::agent::{Isolation, Options, account_tools, mcp};
use crate::disk::{At, DiskError};
use crate::process::Launch;

pub const BEFORE: &str = "PreToolUse";
pub const AFTER: &str = "PostToolUse";
pub const BEFORE_REQUEST: &str = "PreModelRequest";
pub const HOOKS: [&str; 3] = [BEFORE, AFTER, BEFORE_REQUEST];

/// Longer than a person is given to answer. Past it, Codex would let the tool run.
const HOOK_SECONDS: u32 = 900;
/// One of autopilot's tools may run a test suite, and has a limit of its own.
const TOOL_SECONDS: u32 = 24 * 3600;
const PROVIDER: &str = "autopilot";
const KEYS: [&str; 2] = ["CODEX_API_KEY", "OPENAI_API_KEY"];

const SETTINGS: &[&str] = &[
    "features.hooks=true",
    // What is typed into a terminal passes no hook.
    "features.unified_exec_tty=false",
    // Else it waits for ever for a server that is down.
    "features.unbounded_connection_retries=false",
    // Both start work that is no part of the turn.
    "features.goals=false",
    "agents.enabled=false",
];

const OFFLINE: &[&str] = &[
    "analytics.enabled=false",
    "features.apps=false",
    "features.plugins=false",
    "features.remote_plugin=false",
];

const ISOLATED: &[&str] = &[
    "web_search=\"disabled\"",
    "allow_login_shell=false",
    "skills.include_instructions=false",
    "features.shell_snapshot=false",
    "features.image_generation=false",
    "shell_environment_policy.include_only=[\"PATH\",\"HOME\",\"LANG\",\"USER\"]",
];

/// All that an isolated one inherits: what it takes to start, to reach its model, and to pay for it.
const INHERITED: &[&str] = &[
    "PATH",
    "HOME",
    "LANG",
    "USER",
    "HTTPS_PROXY",
    "https_proxy",
    "NO_PROXY",
    "no_proxy",
    "SSL_CERT_FILE",
    KEYS[0],
    KEYS[1],
];

pub fn launch(options: &Options, bridge: &[String]) -> Launch {
    let call = shlex::try_join(bridge.iter().map(String::as_str)).unwrap_or_default();
    // Any other failure of a hook lets the tool run.
    let command =
        toml::Value::from(format!("{call} || {{ echo 'autopilot has not answered' >&2; exit 2; }}"));
    let hook = |event| {
        format!(
            "hooks.{event}=[{{matcher=\".*\",hooks=[{{type=\"command\",command={command},timeout={HOOK_SECONDS}}}]}}]"
        )
    };
    let (is_isolated, is_scripted) = (options.isolation.is_some(), options.scripted_model.is_some());
    let lists = [(SETTINGS, true), (OFFLINE, is_isolated || is_scripted), (ISOLATED, is_isolated)];
    let settings =
        lists.into_iter().filter(|(_, applies)| *applies).flat_map(|(list, _)| list).map(|&it| it.to_owned());
    let withheld =
        account_tools::withheld_from_codex(&options.settings).map(|name| format!("features.{name}=false"));
    let flags =
        settings.chain(withheld).chain(HOOKS.map(hook)).flat_map(|setting| ["-c".to_owned(), setting]);
    let mut launch =
        Launch::new(&options.program, ["app-server".to_owned()].into_iter().chain(flags), &options.dir);
    if let Some(Isolation { home, .. }) = &options.isolation {
        launch.inherits_env = false;
        launch = launch
            .set(INHERITED.iter().filter_map(|&name| Some((name, std::env::var_os(name)?))))
            .set([("CODEX_HOME", home)]);
    }
    launch.set(options.settings.env.clone()).set(options.variables.clone()).set(options.loopback_variables())
}

/// A home with the user's login in it, and nothing else of theirs.
pub fn prepare_home(home: &Path) -> Result<(), DiskError> {
    let (theirs, ours) = (super::home().join("auth.json"), home.join("auth.json"));
    std::fs::create_dir_all(home).at("create", home)?;
    if ours.read_link().ok().as_ref() != Some(&theirs) {
        let _ = std::fs::remove_file(&ours);
        // A link, so that a token that is renewed is renewed for both.
        let linked = std::os::unix::fs::symlink(&theirs, &ours);
        linked.or_else(|error| ours.read_link().map(drop).map_err(|_| error)).at("link", &ours)?;
    }
    Ok(())
}

/// A provider to use in place of Codex's own choice, and who pays. The server takes no key from the environment by itself.
pub fn provider(options: &Options, status: &AccountStatus) -> (Option<Value>, Option<String>) {
    let variable = |name: &str| {
        options.settings.env.get(name).cloned().or(std::env::var(name).ok()).filter(|it| !it.is_empty())
    };
    let own = |url: String| json!({ "name": PROVIDER, "base_url": url, "wire_api": "responses", "request_max_retries": 1, "stream_max_retries": 1 });
    match (
        &options.scripted_model,
        status.account.kind.as_deref(),
        KEYS.into_iter().find(|key| variable(key).is_some()),
    ) {
        (Some(address), ..) => {
            (Some(own(format!("{address}/v1"))), Some("nobody (a scripted model)".to_owned()))
        }
        _ if status.requires_openai_auth == Some(false) => {
            (None, Some("the provider in its configuration".to_owned()))
        }
        (_, Some("chatgpt"), _) => (None, Some("its ChatGPT login".to_owned())),
        (_, Some(_), _) => (None, Some("the key that it is logged in with".to_owned())),
        (_, None, Some(key)) => {
            let mut provider =
                own(variable("OPENAI_BASE_URL").unwrap_or("https://api.openai.com/v1".to_owned()));
            provider["env_key"] = key.into();
            (Some(provider), Some(format!("the API key from {key}")))
        }
        (_, None, None) => (None, None),
    }
}

pub fn thread(options: &Options, bridge: &[String], provider: Option<Value>) -> Value {
    let settings = &options.settings;
    let mut params = json!({
        "cwd": options.dir,
        "model": settings.model.as_ref().or(options.default_model.as_ref()),
        // To accept a request for approval would let the command leave the sandbox.
        "approvalPolicy": "never",
        // With any other, Codex marks the project as trusted in the user's configuration. Each turn has its own.
        "sandbox": "read-only",
        "config": {},
    });
    if let Some(provider) = provider {
        (params["modelProvider"], params["config"][format!("model_providers.{PROVIDER}")]) =
            (PROVIDER.into(), provider);
    }
    let own = json!({ "command": bridge[0], "args": bridge[1..], "tool_timeout_sec": TOOL_SECONDS });
    let theirs = settings.mcp_servers.iter().map(|(name, server)| {
        let args = Vec::from_iter(server.args.iter().map(|word| expanded(word)));
        (name.as_str(), match &server.url {
            Some(url) => json!({ "url": expanded(url), "http_headers": all_expanded(&server.headers) }),
            None => json!({ "command": server.command.as_deref().map(expanded), "args": args, "env": all_expanded(&server.env) }),
        })
    });
    for (name, mut server) in theirs.chain((!options.tools.is_empty()).then_some((mcp::SERVER, own))) {
        (server["required"], server["default_tools_approval_mode"]) = (true.into(), "approve".into());
        params["config"][format!("mcp_servers.{name}")] = server;
    }
    params
}

pub fn sandbox(options: &Options) -> Value {
    let added = options.settings.add_dirs.iter().map(|dir| options.dir.join(dir));
    let added = Vec::from_iter(added.chain(options.record_dir.clone()));
    let is_isolated = options.isolation.is_some();
    match &options.isolation {
        Some(Isolation { writes: false, .. }) => json!({ "type": "readOnly", "networkAccess": false }),
        None if !options.sandbox => json!({ "type": "dangerFullAccess" }),
        _ => json!({
            "type": "workspaceWrite",
            "writableRoots": added,
            "networkAccess": false,
            "excludeSlashTmp": is_isolated,
            "excludeTmpdirEnvVar": is_isolated,
        }),
    }
}
