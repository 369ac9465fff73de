//! Takes secrets out of an event, whichever of its fields they are in.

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
    "digest",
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
    "outside",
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
    "severity",
    "status",
    "tag",
    "tests",
    "thread_id",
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
            if !secrets.redact_values(&mut json, OWN_FIELDS) {
                return event;
            }
            serde_json::from_value(json).expect("only free text was changed")
        }
    }
}
