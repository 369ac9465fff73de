//! What people have sent to the agent, and which turn is carrying it.

use std::collections::BTreeSet;

use super::{Event, NodeId, PersonEvent, RunEvent, TurnEvent};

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

    #[deny(clippy::wildcard_enum_match_arm)]
    pub(super) fn apply(&mut self, event: &Event, node: Option<NodeId>) {
        let messages = self.open.iter_mut();
        match event {
            Event::Person(PersonEvent::MessageSent { id, text }) => {
                self.received.insert(id.clone());
                self.open.push(QueuedMessage { id: id.clone(), text: text.clone(), carrier: None });
            }
            Event::Person(PersonEvent::MessagesDelivered { ids }) => {
                messages.filter(|it| ids.contains(&it.id)).for_each(|it| it.carrier = node)
            }
            Event::Turn(TurnEvent::Ended(_)) => self.open.retain(|it| it.carrier != node),
            // Nobody knows how much of a turn that was cut off the session has kept.
            Event::Turn(TurnEvent::Paused) | Event::Turn(TurnEvent::Faulted { .. }) => {
                messages.filter(|it| it.carrier == node).for_each(|it| it.carrier = None)
            }
            Event::Run(RunEvent::Resumed(_)) => messages.for_each(|it| it.carrier = None),
            Event::Run(
                RunEvent::Started(_)
                | RunEvent::Reloaded(_)
                | RunEvent::Ended { .. }
                | RunEvent::Settled { .. }
                | RunEvent::BaselineEnded { .. }
                | RunEvent::Waiting { .. }
                | RunEvent::Assigned { .. },
            )
            | Event::Person(PersonEvent::Labelled { .. } | PersonEvent::Attached { .. })
            | Event::Turn(TurnEvent::Started { .. } | TurnEvent::Reminded { .. })
            | Event::Commit(_)
            | Event::Phase(_)
            | Event::Worktree(_)
            | Event::Approval(_)
            | Event::Attempt(_)
            | Event::Session(_)
            | Event::Agent(_)
            | Event::Spend(_)
            | Event::Tool(_)
            | Event::Command(_)
            | Event::Check(_)
            | Event::Notice(_) => {}
        }
    }
}
