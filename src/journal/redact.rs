//! Takes secrets out of an event, whichever of its fields they are in.

use serde_json::Value;

use crate::engine::{Body, Event};
use crate::secrets::Secrets;

/// Fields that autopilot fills with its own words and ids. A short secret may occur in them by chance.
const OWN_FIELDS: &[&str] = &[
    "after",
    "base",
    "bears_on",
    "before",
    "blob",
    "by",
    "carried_from",
    "check",
    "commit",
    "diff",
    "event",
    "files",
    "fingerprint",
    "forked_from",
    "head",
    "into",
    "invalidated",
    "kept",
    "kind",
    "last_message_id",
    "listing",
    "name",
    "needs",
    "node",
    "on_fail",
    "output",
    "phase",
    "phases",
    "pinned",
    "project",
    "prompt_id",
    "reason",
    "removed",
    "reset",
    "run_id",
    "session",
    "status",
    "tag",
    "tests",
    "told",
    "transcript",
    "tree",
    "until",
    "vetoed_tree",
    "workflow_digest",
    "worktree",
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
            if !strings(&mut json, secrets, OWN_FIELDS) {
                return event;
            }
            serde_json::from_value(json).expect("only free text was changed")
        }
    }
}

/// Says whether anything was changed. The fields named in `own` are left as they are.
fn strings(json: &mut Value, secrets: &Secrets, own: &[&str]) -> bool {
    match json {
        Value::String(text) if secrets.appear_in(text) => {
            *text = secrets.redact(text).into_owned();
            true
        }
        Value::Array(items) => {
            items.iter_mut().fold(false, |changed, item| strings(item, secrets, own) | changed)
        }
        Value::Object(fields) => {
            let free = fields.iter_mut().filter(|(key, _)| !own.contains(&key.as_str()));
            free.fold(false, |changed, (key, value)| match (key.as_str(), value) {
                // The user names the inputs, labels and outputs, and may well call one `name`.
                ("inputs" | "labels" | "outputs", value) => strings(value, secrets, &[]) | changed,
                (_, value) => strings(value, secrets, own) | changed,
            })
        }
        _ => false,
    }
}
