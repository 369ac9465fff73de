//! What the model did, read back from the lines that a journal has kept.

use serde_json::Value;

use crate::agent::Recorded;

pub fn recorded(frame: &Value) -> Vec<Recorded> {
    let text = |value: &Value| value.as_str().map(str::to_owned);
    if frame["type"] == "system" && frame["subtype"] == "init" {
        return Vec::from_iter(text(&frame["cwd"]).map(Recorded::Directory));
    }
    // The CLI also writes messages in the model's name, to tell of a fault.
    if frame["type"] != "assistant" || frame["message"]["model"] == "<synthetic>" {
        return Vec::new();
    }
    let within = text(&frame["parent_tool_use_id"]);
    let block = |block: &Value| match block["type"].as_str()? {
        "text" => Some(Recorded::Said { within: within.clone(), text: text(&block["text"])? }),
        "tool_use" => Some(Recorded::Called {
            within: within.clone(),
            id: text(&block["id"])?,
            tool: text(&block["name"])?,
            input: block["input"].as_object()?.clone(),
        }),
        _ => None,
    };
    frame["message"]["content"].as_array().into_iter().flatten().filter_map(block).collect()
}
