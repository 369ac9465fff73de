//! The Anthropic Messages API, as far as a script needs it.

use serde_json::{Value, json};

use super::Cue;
use super::script::{self, Error, Script, Step};
use crate::workflow;

/// How Claude Code's request for a summary begins.
const COMPACTION: &str = "CRITICAL: Respond with TEXT ONLY";

/// Where in the script a request stands.
pub struct Place {
    pub cue: Option<Cue>,
    /// How many of the turn's steps have been taken.
    pub number: usize,
    pub step: Step,
    /// The directory that the agent works in, which the CLI tells the model.
    project: Option<String>,
}

pub fn place(script: &Script, request: &Value) -> Place {
    let messages = request["messages"].as_array().map_or(&[][..], Vec::as_slice);
    let prompts: Vec<(usize, String)> =
        messages.iter().map(prompt_text).enumerate().filter(|(_, text)| !text.is_empty()).collect();
    let cues: Vec<(usize, Cue)> =
        prompts.iter().filter_map(|(index, text)| Some((*index, Cue::last_in(text)?))).collect();
    let cue = cues.last().map(|(_, cue)| cue.clone());
    // A turn that was cut off is prompted again with the same cue, and goes on from the step it had reached.
    let start = cues.iter().find(|(_, earlier)| Some(earlier) == cue.as_ref()).map_or(0, |(index, _)| *index);
    let calls_tool = |message: &&Value| blocks(message).any(|block| block["type"] == "tool_use");
    let number = messages[start..].iter().filter(calls_tool).count();

    let step = if prompts.last().is_some_and(|(_, text)| text.contains(COMPACTION)) {
        Step::saying(&format!(
            "<summary>Earlier work. {}</summary>",
            cue.as_ref().map(Cue::to_string).unwrap_or_default()
        ))
    } else if request["tools"].as_array().is_none_or(Vec::is_empty) {
        Step::default()
    } else {
        script.step(cue.as_ref(), prompts.first().map_or("", |(_, text)| text), number)
    };
    let (whole, form) = (
        format!("{}{}", request["system"], request["messages"]),
        pattern!(r#"[Ww]orking directory: (/(?:[^"\\]|\\[^n])*?)(?: \(was |\\n|")"#),
    );
    let project = form
        .captures_iter(&whole)
        .last()
        .and_then(|found| serde_json::from_str(&format!("\"{}\"", &found[1])).ok());
    Place { cue, number, step, project }
}

fn blocks(message: &Value) -> impl Iterator<Item = &Value> {
    message["content"].as_array().into_iter().flatten()
}

fn prompt_text(message: &Value) -> String {
    let texts = message["content"]
        .as_str()
        .into_iter()
        .chain(blocks(message).filter_map(|block| block["text"].as_str()));
    if message["role"] == "user" { texts.collect::<Vec<_>>().join("\n") } else { String::new() }
}

pub fn message(Place { cue, step, project, .. }: &Place, model: &Value) -> Value {
    let id = |prefix: &str| format!("{prefix}_{}", uuid::Uuid::new_v4().simple());
    let calls = step.calls();
    let stop_reason = if calls.is_empty() { "end_turn" } else { "tool_use" };
    let said = step
        .say
        .as_deref()
        .or(calls.is_empty().then_some("Done."))
        .map(|text| json!({ "type": "text", "text": text }));
    let uses = calls
        .into_iter()
        .map(|(name, input)| json!({ "type": "tool_use", "id": id("toolu"), "name": name, "input": input }));
    let mut content: Value = said.into_iter().chain(uses).collect();
    let mut fillings = Vec::from_iter(project.clone().map(|dir| ("project", dir)));
    if let Some(Cue { run_id, phase, .. }) = cue {
        fillings
            .extend([("phase.dir", workflow::phase_dir(run_id, &phase.dir())), ("run.id", run_id.clone())]);
        fillings.extend(phase.last_item().map(|item| ("item", item.to_owned())));
    }
    script::fill_in(&mut content, &fillings);
    let usage = json!({
        "input_tokens": step.usage.input,
        "output_tokens": step.usage.output,
        "cache_read_input_tokens": step.usage.cache_read,
        "cache_creation_input_tokens": step.usage.cache_write,
    });
    json!({
        "id": id("msg"), "type": "message", "role": "assistant", "model": model, "content": content,
        "stop_reason": stop_reason, "stop_sequence": null, "usage": usage,
    })
}

/// The message as server-sent events.
pub fn events(message: &Value) -> Vec<String> {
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
    let delta = json!({ "stop_reason": message["stop_reason"], "stop_sequence": null });
    events.extend([
        json!({ "type": "message_delta", "delta": delta, "usage": message["usage"] }),
        json!({ "type": "message_stop" }),
    ]);
    events
        .iter()
        .map(|event| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap_or_default()))
        .collect()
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
