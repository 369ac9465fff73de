//! OpenAI's chat completions with OpenCode's tools, as far as a script needs them.

use serde_json::{Value, json};

use super::place::{Entry, Place, new_id, prompt_text};
use super::script::{Error, Script};

pub fn place(script: &Script, request: &Value) -> Place {
    let entry = |message: &Value| {
        if message["tool_calls"].is_array() { Entry::Calls } else { Entry::Prompt(prompt_text(message)) }
    };
    let entries = Vec::from_iter(request["messages"].as_array().into_iter().flatten().map(entry));
    Place::find(script, &entries, request["tools"].as_array().is_some_and(|tools| !tools.is_empty()), request)
}

fn call((index, (name, input)): (usize, &(String, Value))) -> Value {
    let (name, input) = match name.as_str() {
        "Bash" => {
            ("bash".to_owned(), json!({ "command": input["command"], "description": "A scripted command" }))
        }
        "Write" => {
            ("write".to_owned(), json!({ "filePath": input["file_path"], "content": input["content"] }))
        }
        "Edit" => (
            "edit".to_owned(),
            json!({ "filePath": input["file_path"], "oldString": input["old_string"], "newString": input["new_string"] }),
        ),
        "Read" => ("read".to_owned(), json!({ "filePath": input["file_path"] })),
        _ => (
            name.strip_prefix("mcp__").map_or(name.clone(), |rest| rest.replacen("__", "_", 1)),
            input.clone(),
        ),
    };
    json!({ "index": index, "id": new_id("call"), "type": "function", "function": { "name": name, "arguments": input.to_string() } })
}

pub fn events(place: &Place, request: &Value) -> Vec<String> {
    let ((said, calls), id, tokens) = (place.reply(), new_id("chatcmpl"), place.step.usage);
    let chunk = |delta: Value, finish: Option<&str>| {
        let choice = json!({ "index": 0, "delta": delta, "finish_reason": finish });
        json!({ "id": id, "object": "chat.completion.chunk", "created": 0, "model": request["model"], "choices": [choice] })
    };
    let mut last = chunk(json!({}), Some(if calls.is_empty() { "stop" } else { "tool_calls" }));
    last["usage"] = json!({
        "prompt_tokens": tokens.input + tokens.cache_read + tokens.cache_write,
        "prompt_tokens_details": { "cached_tokens": tokens.cache_read },
        "completion_tokens": tokens.output,
    });
    let calls = Value::from_iter(calls.iter().enumerate().map(call));
    let chunks = [
        chunk(json!({ "role": "assistant", "content": said }), None),
        chunk(json!({ "tool_calls": calls }), None),
        last,
    ];
    chunks.iter().map(|chunk| format!("data: {chunk}\n\n")).chain(["data: [DONE]\n\n".to_owned()]).collect()
}

/// Both of OpenAI's APIs have this form.
pub fn error(status: u16, error: &Error) -> Value {
    let usual = if status == 401 { "Incorrect API key provided" } else { "scripted failure" };
    json!({ "error": { "message": error.message.as_deref().unwrap_or(usual), "type": error.code, "code": error.code } })
}
