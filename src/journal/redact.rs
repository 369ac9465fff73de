//! Takes secrets out of an event, whichever of its fields they are in.

use crate::engine::{AgentEvent, Body, Event};
use crate::secrets::Secrets;

pub fn event(event: Event, secrets: &Secrets) -> Event {
    match event {
        // By far the commonest event, and the largest.
        Event::Agent(AgentEvent::Message { tag, body: Body::Text(text) }) if secrets.appear_in(&text) => {
            Event::Agent(AgentEvent::Message { tag, body: Body::Text(secrets.redact(&text).into_owned()) })
        }
        Event::Agent(AgentEvent::Message { .. }) => event,
        _ => match secrets.redact_structure(&event) {
            Some(json) => serde_json::from_value(json).expect("only free text was changed"),
            None => event,
        },
    }
}
