//! OpenAI's Responses API with Codex's tools, as far as a script needs it.
//!
//! Codex gives some models functions, and others one tool that runs JavaScript. It also hands a slow command back
//! before its end. The model then waits for it, which is no step of the script.

use std::path::Path;

use serde_json::{Value, json};

use super::place::{Entry, Place, new_id, prompt_text};
use super::script::Script;

const WAITS: [&str; 2] = ["write_stdin", "wait"];
const LONGEST_WAIT_MS: u32 = 30_000;

fn items(request: &Value) -> &[Value] {
    request["input"].as_array().map_or(&[], Vec::as_slice)
}

fn is_call(item: &Value) -> bool {
    item["type"] == "function_call" || item["type"] == "custom_tool_call"
}

fn has_script_tool(request: &Value) -> bool {
    items(request).iter().any(|item| item["type"] == "additional_tools")
}

pub fn place(script: &Script, request: &Value) -> Place {
    let entry = |(index, item): (usize, &Value)| match is_call(item) {
        true if index > 0 && is_call(&items(request)[index - 1]) => None,
        true => (!WAITS.iter().any(|name| item["name"] == *name)).then_some(Entry::Calls),
        false => Some(Entry::Prompt(prompt_text(item))),
    };
    let entries = Vec::from_iter(items(request).iter().enumerate().filter_map(entry));
    let has_tools =
        has_script_tool(request) || request["tools"].as_array().is_some_and(|tools| !tools.is_empty());
    let mut place = Place::find(script, &entries, has_tools, request);
    if waiting(request).is_some() {
        place.step = Default::default();
    }
    place
}

/// The call that waits for what the last one has left running.
fn waiting(request: &Value) -> Option<Value> {
    let output = items(request).last()?["output"].as_str()?.split("Output:").next()?;
    let (_, [kind, id]) = pattern!(r"(Process|Script) running with \w+ ID (\d+)").captures(output)?.extract();
    Some(match kind {
        "Process" => function(
            WAITS[0],
            &json!({ "session_id": id.parse::<u64>().ok()?, "chars": "", "yield_time_ms": LONGEST_WAIT_MS }),
        ),
        _ => function(WAITS[1], &json!({ "cell_id": id, "yield_time_ms": LONGEST_WAIT_MS })),
    })
}

fn function(name: &str, arguments: &Value) -> Value {
    let mut call = json!({ "type": "function_call", "call_id": new_id("call"), "name": name, "arguments": arguments.to_string() });
    if let Some((server, tool)) = name.strip_prefix("mcp__").and_then(|rest| rest.split_once("__")) {
        (call["namespace"], call["name"]) = (format!("mcp__{server}").into(), tool.into());
    }
    call
}

fn free_form(name: &str, input: &str) -> Value {
    json!({ "type": "custom_tool_call", "call_id": new_id("call"), "name": name, "input": input })
}

/// An edit may be of part of a line, and a patch is of whole lines. A model would know the rest from having read it.
fn patch(project: &Path, path: &str, old: &str, new: &str) -> String {
    let file = std::fs::read_to_string(project.join(path)).unwrap_or_default();
    let (before, after) = file.split_once(old).unwrap_or_default();
    let (start, end) =
        (before.rsplit('\n').next().unwrap_or_default(), after.split('\n').next().unwrap_or_default());
    let lines = |sign: char, middle: &str| -> String {
        format!("{start}{middle}{end}").split('\n').map(|line| format!("{sign}{line}\n")).collect()
    };
    format!(
        "*** Begin Patch\n*** Update File: {path}\n@@\n{}{}*** End Patch\n",
        lines('-', old),
        lines('+', new)
    )
}

fn call(place: &Place, name: &str, input: &Value, is_script: bool) -> Value {
    let text = |key: &str| input[key].as_str().unwrap_or_default();
    let command = |line: &str| {
        ("exec_command", json!({ "cmd": line, "login": false, "yield_time_ms": LONGEST_WAIT_MS }))
    };
    let (name, input) = match name {
        "Bash" => command(text("command")),
        "Read" => command(&shlex::try_join(["cat", "--", text("file_path")]).unwrap_or_default()),
        "Write" => {
            let lines: String = text("content").lines().map(|line| format!("+{line}\n")).collect();
            (
                "apply_patch",
                format!("*** Begin Patch\n*** Add File: {}\n{lines}*** End Patch\n", text("file_path"))
                    .into(),
            )
        }
        "Edit" => {
            let project = Path::new(place.project.as_deref().unwrap_or_default());
            ("apply_patch", patch(project, text("file_path"), text("old_string"), text("new_string")).into())
        }
        "apply_patch" => (name, input["patch"].clone()),
        _ => (name, input.clone()),
    };
    let wait = "while (r?.session_id) { text(r.output); r = await tools.write_stdin({ session_id: r.session_id, chars: '' }); }";
    match input.as_str() {
        _ if is_script => {
            free_form("exec", &format!("let r = await tools[{}]({input}); {wait} text(r);", json!(name)))
        }
        Some(patch) => free_form(name, patch),
        None => function(name, &input),
    }
}

pub fn events(place: &Place, request: &Value) -> Vec<String> {
    let (said, calls) = match (waiting(request), place.reply()) {
        (Some(wait), _) => (None, vec![wait]),
        (None, (said, calls)) => (
            said,
            calls.iter().map(|(name, input)| call(place, name, input, has_script_tool(request))).collect(),
        ),
    };
    let (id, tokens) = (new_id("resp"), place.step.usage);
    let mut events = vec![json!({ "type": "response.created", "response": { "id": id } })];
    if let Some(text) = said {
        let mut message =
            json!({ "type": "message", "id": new_id("msg"), "role": "assistant", "content": [] });
        events.push(json!({ "type": "response.output_item.added", "item": message }));
        events.push(json!({ "type": "response.output_text.delta", "delta": text }));
        message["content"] = json!([{ "type": "output_text", "text": text }]);
        events.push(json!({ "type": "response.output_item.done", "item": message }));
    }
    events.extend(calls.into_iter().map(|call| json!({ "type": "response.output_item.done", "item": call })));
    let input = tokens.input + tokens.cache_read + tokens.cache_write;
    let usage = json!({
        "input_tokens": input, "input_tokens_details": { "cached_tokens": tokens.cache_read },
        "output_tokens": tokens.output, "total_tokens": input + tokens.output,
    });
    events.push(json!({ "type": "response.completed", "response": { "id": id, "usage": usage } }));
    events.iter().map(super::server::named_event).collect()
}
