//! Takes secrets out of an event, whichever of its fields they are in.

use serde_json::Value;

use crate::engine::{Body, Event};
use crate::secrets::Secrets;

/// Fields that autopilot fills with its own words and ids. A short secret may occur in them by chance.
const OWN_FIELDS: &[&str] = &[
    "also",
    "blob",
    "by",
    "carried_from",
    "check",
    "event",
    "files",
    "fingerprint",
    "kept",
    "kind",
    "last_message_id",
    "output",
    "diff",
    "listing",
    "tests",
    "commit",
    "head",
    "bears_on",
    "transcript",
    "name",
    "node",
    "phase",
    "needs",
    "on_fail",
    "phases",
    "project",
    "prompt_id",
    "reason",
    "run_id",
    "status",
    "tag",
    "tree",
    "until",
    "vetoed_tree",
    "workflow_digest",
];

pub fn event(event: Event, secrets: &Secrets) -> Event {
    match event {
        // By far the commonest event, and the largest.
        Event::Message { tag, body: Body::Text(text) } if secrets.appear_in(&text) => {
            Event::Message { tag, body: Body::Text(secrets.redact(&text).into_owned()) }
        }
        Event::Message { .. } | Event::Waiting { .. } => event,
        _ => {
            let mut json = serde_json::json!(event);
            if !strings(&mut json, secrets) {
                return event;
            }
            serde_json::from_value(json).expect("only free text was changed")
        }
    }
}

/// Says whether anything was changed.
fn strings(json: &mut Value, secrets: &Secrets) -> bool {
    match json {
        Value::String(text) if secrets.appear_in(text) => {
            *text = secrets.redact(text).into_owned();
            true
        }
        Value::Array(items) => items.iter_mut().fold(false, |changed, item| strings(item, secrets) | changed),
        Value::Object(fields) => {
            let free = fields.iter_mut().filter(|(key, _)| !OWN_FIELDS.contains(&key.as_str()));
            free.fold(false, |changed, (key, value)| match (key.as_str(), value) {
                // The user names the inputs and labels, and may well call one `name`.
                ("inputs" | "labels", Value::Object(named)) => {
                    named.values_mut().fold(changed, |changed, value| strings(value, secrets) | changed)
                }
                (_, value) => strings(value, secrets) | changed,
            })
        }
        _ => false,
    }
}
