//! Hook callbacks and permission requests: what they say of a tool call, and how to answer them.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};

use crate::agent::{Answer, ToolResult, ToolUse, gist, mcp};
use crate::facts::{Action, Call};

pub const BEFORE: &str = "PreToolUse";
pub const AFTER: &str = "PostToolUse";
pub const AFTER_FAILURE: &str = "PostToolUseFailure";
pub const AFTER_BATCH: &str = "PostToolBatch";

/// How much of the end of a long output is read back.
const TAIL_BYTES: i64 = 64 << 10;

/// A request that the CLI is waiting on.
#[derive(Debug)]
pub struct Ticket {
    pub(super) request_id: Value,
    pub(super) kind: Kind,
}

#[derive(Debug)]
pub(super) enum Kind {
    /// With the input of a command, whose time limit may have to be raised.
    Before {
        id: String,
        command: Option<Value>,
    },
    Permission {
        id: String,
    },
    After,
    /// After a batch of the main agent's.
    Batch,
    Mcp {
        id: Value,
    },
}

impl Ticket {
    pub fn can_steer(&self) -> bool {
        matches!(self.kind, Kind::Batch)
    }
}

pub fn registration() -> Value {
    // With `block`, a tool does not run if our answer is late, malformed or an error.
    let before =
        json!([{ "matcher": null, "hookCallbackIds": [BEFORE], "timeout": 60, "onFailure": "block" }]);
    let after = [AFTER, AFTER_FAILURE, AFTER_BATCH]
        .map(|hook| (hook, json!([{ "matcher": null, "hookCallbackIds": [hook], "timeout": 900 }])));
    [(BEFORE, before)].into_iter().chain(after).collect()
}

/// Reads a hook's input, a permission request or an entry of `permission_denials`.
pub fn tool_use(request: &Value, project: &Path) -> ToolUse {
    let input = request.get("tool_input").unwrap_or(&request["input"]);
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let first = |keys: &[&str]| keys.iter().find_map(|key| input[key].as_str());
    let tool = text(&request["tool_name"]);
    let path = |named: &str| absolute(named, request["cwd"].as_str().map_or(project, Path::new));
    let file = first(&["file_path", "notebook_path", "path"]);

    let action = match (tool.as_str(), file) {
        ("Bash" | "PowerShell", _) => Action::Command(text(&input["command"])),
        ("Edit" | "MultiEdit" | "NotebookEdit" | "Write", Some(file)) => Action::Write(vec![path(file)]),
        // Long outputs are saved beside the session's file, for the model to read back.
        ("Read" | "Grep", Some(file)) if is_session_file(&path(file), request) => Action::Other,
        ("Glob", _) => Action::Read(path(file.unwrap_or(".")).join(first(&["pattern"]).unwrap_or_default())),
        ("Read" | "Grep", _) => Action::Read(path(file.unwrap_or("."))),
        ("Agent" | "Task", _) => Action::Delegate,
        ("AskUserQuestion", _) => Action::Question,
        ("SandboxNetworkAccess", _) => Action::LeaveSandbox,
        _ if request["requires_user_interaction"] == true => Action::Question,
        _ => mcp::own_tool(&tool).map_or(Action::Other, |name| Action::Harness(name.into())),
    };
    let relative =
        file.map(|file| Path::new(file).strip_prefix(project).map_or(file.into(), Path::to_string_lossy));
    let subagent = request.get("agent_id").map(|id| text(request.get("agent_type").unwrap_or(id)));
    ToolUse {
        detail: relative.map_or_else(|| gist(input), Into::into),
        call: Call { tool, tool_use_id: text(&request["tool_use_id"]), subagent },
        action,
        input: Box::new(input.clone()),
    }
}

fn absolute(path: &str, cwd: &Path) -> PathBuf {
    match (path.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => cwd.join(path),
    }
}

fn is_session_file(path: &Path, request: &Value) -> bool {
    let dir = request["transcript_path"]
        .as_str()
        .and_then(|file| Path::new(file).with_extension("").canonicalize().ok());
    dir.zip(path.canonicalize().ok()).is_some_and(|(dir, path)| path.starts_with(dir))
}

/// No field holds a command's exit code. It follows from which hook fired, and with what.
pub fn tool_result(input: &Value) -> ToolResult {
    let response = &input["tool_response"];
    let failed = input["hook_event_name"] == AFTER_FAILURE;
    let exit_code = match input["error"].as_str() {
        _ if input["tool_name"] != "Bash" => None,
        Some(error) => {
            error.lines().next().and_then(|line| line.strip_prefix("Exit code ")?.trim().parse().ok())
        }
        None if failed || response["interrupted"] == true || response.get("backgroundTaskId").is_some() => {
            None
        }
        // The CLI takes a 1 from `grep`, `diff` or `test` for an answer, and reports a success.
        None => Some(i32::from(
            ["returnCodeInterpretation", "exitMeaning"].iter().any(|key| !response[key].is_null()),
        )),
    };
    let output = match response["persistedOutputPath"].as_str() {
        Some(path) => end_of(Path::new(path)),
        None => response["stdout"].as_str().map(str::to_owned),
    };
    let errors = input["error"].as_str().or(response["stderr"].as_str()).map(str::to_owned);
    ToolResult { failed, exit_code, duration_ms: input["duration_ms"].as_u64(), output, errors }
}

fn end_of(path: &Path) -> Option<String> {
    let (mut file, mut bytes) = (File::open(path).ok()?, Vec::new());
    // Seeking fails in a shorter file, which is then read whole.
    let _ = file.seek(SeekFrom::End(-TAIL_BYTES));
    file.take(TAIL_BYTES as u64).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

pub(super) fn response(kind: Kind, answer: Answer) -> Value {
    match (kind, answer) {
        (Kind::Mcp { id }, answer) => json!({ "mcp_response": mcp::tool_result(&id, answer) }),
        (Kind::After | Kind::Batch, Answer::Halt) => {
            json!({ "continue": false, "stopReason": "autopilot has stopped this turn" })
        }
        (Kind::Batch, Answer::Tell(text)) => {
            json!({ "hookSpecificOutput": { "hookEventName": AFTER_BATCH, "additionalContext": text } })
        }
        (Kind::After | Kind::Batch, _) => json!({}),
        (Kind::Permission { .. }, Answer::Allow { .. }) => json!({ "behavior": "allow" }),
        (Kind::Permission { .. }, refusal) => json!({ "behavior": "deny", "message": reason(refusal) }),
        (Kind::Before { command, .. }, answer) => {
            let mut output = json!({ "hookEventName": BEFORE });
            match answer {
                Answer::Allow { time_limit } | Answer::Proceed { time_limit } => {
                    if matches!(answer, Answer::Allow { .. }) {
                        output["permissionDecision"] = "allow".into();
                    }
                    if let Some(input) =
                        command.zip(time_limit).map(|(input, time_limit)| with_timeout(input, time_limit))
                    {
                        output["updatedInput"] = input;
                    }
                }
                refusal => {
                    output["permissionDecision"] = "deny".into();
                    output["permissionDecisionReason"] = reason(refusal).into();
                }
            }
            json!({ "hookSpecificOutput": output })
        }
    }
}

fn reason(refusal: Answer) -> String {
    if let Answer::Deny(reason) = refusal { reason } else { "autopilot has not allowed this".to_owned() }
}

fn with_timeout(mut input: Value, time_limit: Duration) -> Value {
    if let Some(fields) = input.as_object_mut() {
        fields.insert("timeout".to_owned(), (time_limit.as_millis() as u64).into());
    }
    input
}
