//! From options to the arguments, environment and directory of a process. Pure.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Value, json};

use super::hooks;
use crate::agent::{Opening, Options, Tool, account_tools, mcp};
use crate::catalog::{self, tools};
use crate::confine::shell::CLAUDE_PREFIX;
use crate::facts::SessionId;
use crate::process::Launch;
use crate::workflow::McpServer;

/// Left by an enclosing Claude Code session, or able to turn off hooks, saving or deadlines.
const REMOVED: &[&str] = &[
    "CLAUDECODE",
    "CLAUDE_CODE_CHILD_SESSION",
    "CLAUDE_CODE_ENTRYPOINT",
    "CLAUDE_CODE_MESSAGING_SOCKET",
    "CLAUDE_CODE_MESSAGING_TOKEN",
    "CLAUDE_CODE_RESUME_INTERRUPTED_TURN",
    "CLAUDE_CODE_RETRY_WATCHDOG",
    "CLAUDE_CODE_SESSION_ATTENDED",
    "CLAUDE_CODE_SESSION_ID",
    "CLAUDE_CODE_SIMPLE",
    "CLAUDE_CODE_SKIP_PROMPT_HISTORY",
    "CLAUDE_CODE_SSE_PORT",
];

/// Tools that would start work after the turn has ended, or take it out of the tree that is checked.
const NEVER_OFFERED: &str = "CronCreate,EnterPlanMode,EnterWorktree,Monitor,ScheduleWakeup,Workflow";

/// Each of these could send a rehearsal to a real model, or give the scripted one a real credential.
const CLEARED_IN_REHEARSAL: &[&str] = &[
    "ANTHROPIC_AUTH_TOKEN",
    "ANTHROPIC_PROFILE",
    "ANTHROPIC_UNIX_SOCKET",
    "CLAUDE_CODE_OAUTH_TOKEN",
    "CLAUDE_CODE_USE_ANTHROPIC_AWS",
    "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD",
    "CLAUDE_CODE_USE_BEDROCK",
    "CLAUDE_CODE_USE_FOUNDRY",
    "CLAUDE_CODE_USE_GATEWAY",
    "CLAUDE_CODE_USE_MANTLE",
    "CLAUDE_CODE_USE_VERTEX",
];

/// At its own limit, the CLI cancels the tool calls of a response that has been paid for. So that limit lies about one
/// large response past the cap, and is reached only if autopilot's count has failed.
const BACKSTOP_MARGIN_USD: f64 = 1.5;

const CONNECTORS_VARIABLE: &str = "ENABLE_CLAUDEAI_MCP_SERVERS";

/// The CLI's own ceiling on a command's time.
const USUAL_LONGEST_COMMAND_MS: u128 = 600_000;

pub fn launch(options: &Options, opening: &Opening) -> Launch {
    let mut launch = Launch::new(&options.program, arguments(options, opening), &options.dir).unset(REMOVED);
    // Two retries carry a subagent over a blip and renew a login. Anything longer is autopilot's to pace.
    launch = launch.set([("CLAUDE_CODE_MAX_RETRIES", "2")]);
    // Prompts and checks name paths from the project, so a `cd` must not outlast its command.
    launch = launch.set([("CLAUDE_BASH_MAINTAIN_PROJECT_WORKING_DIR", "1")]);
    // A model that the account lacks must not be swapped for an older one. A request that a safety classifier has
    // refused still goes to another model, which `CLAUDE_CODE_NO_MODEL_FALLBACK` would prevent.
    if options.settings.fallback_model.is_none() {
        launch = launch.set([("CLAUDE_CODE_DISABLE_MODEL_ACCESS_FALLBACK", "1")]);
    }
    if options.settings.file_checkpointing {
        launch = launch.set([("CLAUDE_CODE_ENABLE_SDK_FILE_CHECKPOINTING", "true")]);
    }
    if let Some(longest) = options.longest_command {
        launch = launch
            .set([("BASH_MAX_TIMEOUT_MS", longest.as_millis().max(USUAL_LONGEST_COMMAND_MS).to_string())]);
    }
    launch = launch
        .set(options.settings.env.clone())
        .set(options.variables.clone())
        .set(pinned_variables(options));
    let Some(helper) = options.shell_helper() else { return launch };
    let users_prefix = options.settings.env.get(CLAUDE_PREFIX).cloned().or(std::env::var(CLAUDE_PREFIX).ok());
    launch.set(helper.claude_variables(users_prefix))
}

/// With a person there, the CLI asks its own questions and has its own tools. It keeps what the work depends on.
pub fn interactive(options: &Options, id: &SessionId) -> Launch {
    const KEPT: [&str; 10] = [
        "add-dir",
        "disallowedTools",
        "effort",
        "mcp-config",
        "model",
        "permission-mode",
        "plugin-dir",
        "resume",
        "setting-sources",
        "settings",
    ];
    let unconfined = Options { confinement: None, ..options.clone() };
    let mut launch = launch(&unconfined, &Opening::Resume(id.clone()));
    launch
        .args
        .retain(|word| KEPT.iter().any(|flag| word.to_string_lossy().starts_with(&format!("--{flag}="))));
    launch
}

/// Variables that a settings file must not be able to change. They go into the environment, and into the
/// settings on the command line too, since a file's `env` wins over the environment.
fn pinned_variables(options: &Options) -> Vec<(&'static str, String)> {
    let mut pinned = vec![("CLAUDE_CODE_DISABLE_BACKGROUND_TASKS", "1")];
    if !account_tools::names_a_connector(&options.settings) {
        pinned.push((CONNECTORS_VARIABLE, "false"));
    }
    if let Some(address) = &options.scripted_model {
        pinned.extend(CLEARED_IN_REHEARSAL.iter().map(|&name| (name, "")));
        pinned.extend([
            ("ANTHROPIC_BASE_URL", address.as_str()),
            ("ANTHROPIC_API_KEY", "none"),
            ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
        ]);
        pinned.extend(options.loopback_variables());
    }
    pinned.into_iter().map(|(name, value)| (name, value.to_owned())).collect()
}

fn settings(options: &Options) -> Value {
    let mut settings = json!({ "env": Value::from_iter(pinned_variables(options)) });
    // It turns hook callbacks off without a word.
    settings["env"]["CLAUDE_CODE_SIMPLE"] = "0".into();
    // Without confinement, a prefix in the user's settings may take the helper's place.
    if let Some(helper) = options.shell_helper().filter(|helper| helper.confinement.is_some()) {
        settings["env"][CLAUDE_PREFIX] = helper.program.into();
    }
    if options.scripted_model.is_some() {
        settings["apiKeyHelper"] = "".into();
    }
    if options.sandbox {
        settings["sandbox"] = json!({
            "enabled": true,
            "failIfUnavailable": true,
            "allowUnsandboxedCommands": false,
            "autoAllowBashIfSandboxed": false,
            "filesystem": { "allowWrite": Vec::from_iter(&options.record_dir) },
        });
    }
    settings
}

/// Each value is joined to its flag, so that none can be taken for a flag itself.
fn arguments(options: &Options, opening: &Opening) -> Vec<String> {
    let agent = &options.settings;
    let word = |value: Value| value.as_str().unwrap_or_default().to_owned();
    let sources: Vec<String> = agent.setting_sources.iter().map(|source| word(json!(source))).collect();
    let servers: Value = agent.mcp_servers.iter().map(|(name, server)| (name, mcp_server(server))).collect();
    let each =
        |flag, values: &[String]| values.iter().map(|value| (flag, Some(value.clone()))).collect::<Vec<_>>();

    let withheld =
        Vec::from_iter([NEVER_OFFERED].into_iter().chain(account_tools::withheld_from_claude(agent)));
    let mut flags = vec![
        ("output-format", Some("stream-json".to_owned())),
        ("input-format", Some("stream-json".to_owned())),
        // Unlike `bypassPermissions` this works as root, and it leaves every decision to us.
        ("permission-mode", Some("default".to_owned())),
        ("permission-prompt-tool", Some("stdio".to_owned())),
        match opening {
            Opening::New(id) | Opening::Fork { id, .. } => ("session-id", Some(id.to_string())),
            Opening::Resume(id) => ("resume", Some(id.to_string())),
        },
        // Otherwise a resume keeps the first system prompt, whatever a later phase adds.
        ("system-prompt-snapshot", Some("off".to_owned())),
        ("setting-sources", Some(sources.join(","))),
        ("settings", Some(settings(options).to_string())),
        ("tools", built_in_tools(options).map(|names| names.join(","))),
        // Left to itself, a conversation would stay on the model of whichever agent had it last.
        (
            "model",
            agent
                .model
                .clone()
                .or(options.default_model.clone().filter(|_| !matches!(opening, Opening::New(_)))),
        ),
        ("fallback-model", agent.fallback_model.clone()),
        ("effort", agent.effort.map(|effort| word(json!(effort)))),
        ("max-turns", agent.max_turns.map(|turns| turns.to_string())),
        ("autocompact", agent.auto_compact_window.map(|window| window.to_string())),
        ("mcp-config", (!agent.mcp_servers.is_empty()).then(|| json!({ "mcpServers": servers }).to_string())),
        ("allowedTools", Some(format!("mcp__{}", mcp::SERVER))),
        ("disallowedTools", Some(withheld.join(","))),
        (
            "max-budget-usd",
            options
                .cap
                .as_ref()
                .and_then(|cap| cap.dollars_left)
                .map(|left| format!("{:.2}", f64::from(left) + BACKSTOP_MARGIN_USD)),
        ),
    ];
    let mut switches = vec!["--verbose", "--include-partial-messages", "--include-hook-events"];
    switches.extend((!account_tools::names_chrome(agent)).then_some("--no-chrome"));
    // Servers that it may not use would cost their start, and the tokens of their tools.
    if built_in_tools(options).is_some_and(|names| !names.contains(&"ToolSearch")) {
        switches.push("--strict-mcp-config");
    }
    if let Opening::Fork { from, at, .. } = opening {
        switches.push("--fork-session");
        flags.extend([("resume", Some(from.to_string())), ("resume-session-at", at.clone())]);
    }
    let has_worker = options.tools.iter().any(|tool| tool.server() == mcp::WORKER_SERVER);
    flags.push(("allowedTools", has_worker.then(|| format!("mcp__{}", mcp::WORKER_SERVER))));
    flags.extend(each("allowedTools", &agent.allowed_tools));
    flags.extend(each("disallowedTools", &agent.disallowed_tools));
    flags.extend(each("plugin-dir", &agent.plugins));
    flags.extend(each("add-dir", &agent.add_dirs));
    let valued = flags.into_iter().filter_map(|(flag, value)| Some(format!("--{flag}={}", value?)));
    switches.into_iter().map(String::from).chain(valued).collect()
}

/// `--tools` binds subagents too, so an agent that delegates is started with theirs, and held to its own by the hook.
fn built_in_tools(Options { settings, subagents, .. }: &Options) -> Option<Vec<&str>> {
    let mut names = BTreeSet::from_iter(settings.tools.as_ref()?.iter().map(|entry| tools::split(entry).0));
    if names.contains("Agent") {
        let theirs = subagents.iter().flat_map(|agent| agent.tools.iter().flatten());
        names.extend(
            theirs.map(|entry| tools::split(entry).0).chain(tools::CORE).chain(["SendMessage", "ToolSearch"]),
        );
    }
    // Without it, the schemas of all tools of all servers are in every request.
    if names.iter().any(|name| name.starts_with("mcp__") && !name.starts_with(tools::SERVED)) {
        names.insert("ToolSearch");
    }
    Some(names.into_iter().filter(|name| !name.starts_with("mcp__")).collect())
}

/// The first request. What may be long goes here, since an argument is limited to 128 KiB.
pub fn initialization(Options { settings, subagents, tools, .. }: &Options) -> Value {
    let definition = |agent: &Arc<catalog::Agent>| {
        let mut definition = json!({
            "description": agent.description,
            "prompt": agent.prompt,
            "tools": agent.tools,
            "disallowedTools": agent.disallowed_tools,
            "skills": agent.skills,
            "model": agent.model,
            "effort": agent.effort,
            "maxTurns": agent.max_turns,
        });
        for (key, value) in &agent.as_subagent {
            definition[key] = value.clone();
        }
        (agent.name.clone(), without_nulls(definition))
    };
    without_nulls(json!({
        "subtype": "initialize",
        "hooks": hooks::registration(),
        "sdkMcpServers": BTreeSet::from_iter(tools.iter().map(Tool::server)),
        "appendSystemPrompt": settings.append_system_prompt,
        "skills": settings.skills,
        "agents": (!subagents.is_empty()).then(|| Value::from_iter(subagents.iter().map(definition))),
    }))
}

fn without_nulls(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    object
}

fn mcp_server(server: &McpServer) -> Value {
    match &server.url {
        Some(url) => json!({ "type": "http", "url": url, "headers": server.headers }),
        None => json!({ "type": "stdio", "command": server.command, "args": server.args, "env": server.env }),
    }
}
