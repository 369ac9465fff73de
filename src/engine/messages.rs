//! What people have sent to the agent, and which turn is carrying it.

use std::collections::BTreeSet;

use super::{Event, NodeId};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Messages {
    received: BTreeSet<String>,
    /// Those that no turn has carried to its end, oldest first.
    open: Vec<QueuedMessage>,
}

#[derive(Clone, Debug, PartialEq)]
struct QueuedMessage {
    id: String,
    text: String,
    carrier: Option<NodeId>,
}

impl Messages {
    /// A crash may leave a request in the inbox that the journal already has.
    pub fn has(&self, id: &str) -> bool {
        self.received.contains(id)
    }

    /// The ids and texts of those that wait for a turn.
    pub fn waiting(&self) -> (Vec<String>, Vec<String>) {
        self.open.iter().filter(|it| it.carrier.is_none()).map(|it| (it.id.clone(), it.text.clone())).unzip()
    }

    pub(super) fn apply(&mut self, event: &Event, node: Option<NodeId>) {
        let messages = self.open.iter_mut();
        match event {
            Event::Sent { id, text } => {
                self.received.insert(id.clone());
                self.open.push(QueuedMessage { id: id.clone(), text: text.clone(), carrier: None });
            }
            Event::Delivered { ids } => {
                messages.filter(|it| ids.contains(&it.id)).for_each(|it| it.carrier = node)
            }
            Event::TurnEnded(_) => self.open.retain(|it| it.carrier != node),
            // Nobody knows how much of a turn that was cut off the session has kept.
            Event::TurnPaused | Event::Faulted { .. } => {
                messages.filter(|it| it.carrier == node).for_each(|it| it.carrier = None)
            }
            Event::RunResumed(_) => messages.for_each(|it| it.carrier = None),
            _ => {}
        }
    }
}
