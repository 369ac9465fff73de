//! The Anthropic Messages API, as far as a script needs it.

use serde_json::{Value, json};

use super::place::{Entry, Place, new_id, prompt_text};
use super::script::{Error, Script};

pub fn place(script: &Script, request: &Value) -> Place {
    let entry = |message: &Value| {
        if blocks(message).any(|block| block["type"] == "tool_use") {
            Entry::Calls
        } else {
            Entry::Prompt(prompt_text(message))
        }
    };
    let entries = Vec::from_iter(request["messages"].as_array().into_iter().flatten().map(entry));
    Place::find(script, &entries, request["tools"].as_array().is_some_and(|tools| !tools.is_empty()), request)
}

fn blocks(message: &Value) -> impl Iterator<Item = &Value> {
    message["content"].as_array().into_iter().flatten()
}

pub fn message(place: &Place, request: &Value) -> Value {
    let ((said, calls), step) = (place.reply(), &place.step);
    let stop_reason = if calls.is_empty() { "end_turn" } else { "tool_use" };
    let uses = calls.into_iter().map(
        |(name, input)| json!({ "type": "tool_use", "id": new_id("toolu"), "name": name, "input": input }),
    );
    let content: Value =
        said.map(|text| json!({ "type": "text", "text": text })).into_iter().chain(uses).collect();
    let usage = json!({
        "input_tokens": step.usage.input,
        "output_tokens": step.usage.output,
        "cache_read_input_tokens": step.usage.cache_read,
        "cache_creation_input_tokens": step.usage.cache_write,
    });
    json!({
        "id": new_id("msg"), "type": "message", "role": "assistant", "model": request["model"], "content": content,
        "stop_reason": stop_reason, "stop_sequence": null, "usage": usage,
    })
}

/// The message as server-sent events.
pub fn events(place: &Place, request: &Value) -> Vec<String> {
    events_of(&message(place, request))
}

pub fn refused(place: &Place, request: &Value) -> Vec<String> {
    let mut message = message(place, request);
    (message["content"], message["stop_reason"]) = (json!([]), "refusal".into());
    message["stop_details"] = json!({ "type": "refusal", "category": "cyber" });
    events_of(&message)
}

fn events_of(message: &Value) -> Vec<String> {
    let mut opening = message.clone();
    (opening["content"], opening["stop_reason"]) = (json!([]), Value::Null);
    opening["usage"]["output_tokens"] = 1.into();
    let mut events = vec![json!({ "type": "message_start", "message": opening })];
    for (index, block) in blocks(message).enumerate() {
        let mut empty = block.clone();
        let delta = if block["type"] == "text" {
            json!({ "type": "text_delta", "text": std::mem::replace(&mut empty["text"], json!("")) })
        } else {
            json!({ "type": "input_json_delta", "partial_json": std::mem::replace(&mut empty["input"], json!({})).to_string() })
        };
        events.push(json!({ "type": "content_block_start", "index": index, "content_block": empty }));
        events.push(json!({ "type": "content_block_delta", "index": index, "delta": delta }));
        events.push(json!({ "type": "content_block_stop", "index": index }));
    }
    let delta = json!({ "stop_reason": message["stop_reason"], "stop_details": message["stop_details"], "stop_sequence": null });
    events.extend([
        json!({ "type": "message_delta", "delta": delta, "usage": message["usage"] }),
        json!({ "type": "message_stop" }),
    ]);
    events.iter().map(super::server::named_event).collect()
}

pub fn error(status: u16, error: &Error) -> Value {
    let kind = match status {
        400 => "invalid_request_error",
        401 => "authentication_error",
        403 => "permission_error",
        404 => "not_found_error",
        429 => "rate_limit_error",
        529 => "overloaded_error",
        _ => "api_error",
    };
    json!({ "type": "error", "error": { "type": kind, "message": error.message.as_deref().unwrap_or("scripted failure") } })
}
