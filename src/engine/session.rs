//! Which conversation a node's turns go to, and what that conversation holds.

use std::collections::{BTreeMap, BTreeSet};

use super::attempt::Stage;
use super::{Event, NodeId, Record, Run, SessionEvent, SpendEvent, TurnEvent};
use crate::backend::{Capability, Driver};
use crate::facts::{FaultKind, SessionId, Usage};
use crate::text;
use crate::workflow::{SHARED, SessionChoice};

/// How many characters of one agent's last message the next one is told.
const LAST_WORDS: usize = 4000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SessionKey {
    /// A name holds within one workflow. `caller` is the node that runs it, unless it is the run's own.
    Named {
        caller: Option<NodeId>,
        name: String,
        /// Each back end has a conversation of its own under one name.
        driver: Driver,
    },
    Fresh {
        node: NodeId,
        visit: u32,
    },
}

#[derive(Debug, Default)]
pub struct Conversation {
    /// `None` until it is opened, and again once it is lost.
    pub id: Option<SessionId>,
    /// The nodes whose prompt it holds.
    pub seen: BTreeSet<NodeId>,
    /// It stands in for a lost one, and knows nothing of the run yet.
    pub needs_summary_of_run: bool,
    /// The agent's own running total, as it was last read. `None` while it may hold spend from before the run.
    pub meter: Option<Usage>,
    has_spent: bool,
    /// A fork has been tried, and is not worth trying again.
    is_past_forking: bool,
    /// How often its process has died since it last made progress.
    pub(super) deaths: u32,
}

/// A place in a conversation.
#[derive(Clone, Debug)]
pub struct ForkPoint {
    pub session: SessionId,
    /// `None` if the turn had no message of its own. The conversation is then taken as it stands.
    pub message: Option<String>,
}

/// The sessions of a run that goes on with a conversation from outside, if it does.
pub(super) fn adopted(session: Option<&SessionId>, driver: Driver) -> BTreeMap<SessionKey, Conversation> {
    let key = SessionKey::Named { caller: None, name: SHARED.to_owned(), driver };
    session
        .map(|id| (key, Conversation { id: Some(id.clone()), ..Conversation::default() }))
        .into_iter()
        .collect()
}

impl SessionKey {
    /// Whether it is the one that the run's own phases share.
    pub fn is_shared(&self) -> bool {
        matches!(self, Self::Named { caller: None, name, .. } if name == SHARED)
    }
}

impl Run {
    pub fn session_key(&self, node: NodeId) -> Option<SessionKey> {
        let prompt = self.instance(node).prompt()?;
        Some(match &prompt.session {
            SessionChoice::Named(name) => SessionKey::Named {
                caller: self.caller(node),
                name: name.clone(),
                driver: prompt.agent.driver.clone(),
            },
            SessionChoice::Fresh => SessionKey::Fresh { node, visit: self.nodes[node].visits },
        })
    }

    pub fn conversation(&self, node: NodeId) -> Option<&Conversation> {
        self.sessions.get(&self.session_key(node)?)
    }

    /// The last words of the node's session, if its own conversation does not have them: another back end said
    /// them, or its own remembers nothing.
    pub fn unseen_last_message(&self, node: NodeId) -> Option<&str> {
        let SessionKey::Named { caller, name, driver } = self.session_key(node)? else { return None };
        let (speaker, words) = self.last_turns.get(&(caller, name))?;
        (*speaker != driver || !driver.has(Capability::Conversation)).then_some(words)
    }

    /// Whether a turn in this session may come soon enough to keep its process for.
    pub fn needs_session(&self, key: &SessionKey) -> bool {
        let is_at_work =
            |node: NodeId| self.attempt(node).is_some_and(|it| !matches!(it.stage, Stage::Ready));
        match key {
            SessionKey::Fresh { node, .. } => {
                is_at_work(*node) && self.session_key(*node).as_ref() == Some(key)
            }
            SessionKey::Named { caller, name, driver } => {
                let uses_it = |node: NodeId| {
                    self.phase(node).prompt().is_some_and(|it| {
                        matches!(&it.session, SessionChoice::Named(own) if own == name)
                            && it.agent.driver == *driver
                    })
                };
                let children = self.children(*caller);
                caller.is_none_or(is_at_work) && children.waiting().chain(children.running()).any(uses_it)
            }
        }
    }

    /// Where the node's conversation is to be forked from, if it has yet to be opened.
    pub fn fork(&self, node: NodeId) -> Option<&ForkPoint> {
        if self.conversation(node).is_some_and(|it| it.id.is_some() || it.is_past_forking) {
            return None;
        }
        // The `fork` of a phase that runs a workflow is for that workflow's shared session.
        let is_shared = matches!(self.session_key(node)?, SessionKey::Named { name, .. } if name == SHARED);
        let asker = if is_shared { self.caller(node)? } else { node };
        self.nodes[self.peer(asker, self.phase(asker).fork?)].fork_point.as_ref()
    }

    #[deny(clippy::wildcard_enum_match_arm)]
    pub(super) fn apply_to_conversation(&mut self, record: &Record, node: NodeId) {
        let Some(key) = self.session_key(node).filter(|_| !record.event.is_commentary()) else { return };
        if let (Event::Turn(TurnEvent::Ended(end)), SessionKey::Named { caller, name, driver }) =
            (&record.event, &key)
        {
            self.last_turns.insert(
                (*caller, name.clone()),
                (driver.clone(), text::clip(end.last_message.trim(), LAST_WORDS)),
            );
        }
        let conversation = self.sessions.entry(key).or_default();
        match &record.event {
            // The agent may move to a new id by itself, as it does on `/clear`.
            Event::Session(SessionEvent::Opened { resumed, forked_from }) => {
                conversation.id.clone_from(&record.scope.session);
                if !resumed && forked_from.is_none() {
                    conversation.meter.get_or_insert_default();
                }
            }
            Event::Session(SessionEvent::Lost { .. }) => {
                // One that was killed before its first response has lost nothing but its id.
                let is_past_forking =
                    conversation.is_past_forking || conversation.id.is_none() || conversation.has_spent;
                *conversation =
                    Conversation { needs_summary_of_run: true, is_past_forking, ..Conversation::default() }
            }
            Event::Session(SessionEvent::Compacted) => conversation.seen.clear(),
            Event::Spend(SpendEvent::Spent { usage, meter: Some(meter), .. }) => {
                conversation.meter = Some(meter.clone());
                conversation.has_spent |= !usage.0.is_empty();
            }
            Event::Turn(TurnEvent::Ended(end)) => {
                // A command that failed to expand never reached the model.
                if end.last_message_id.is_some() {
                    conversation.seen.insert(node);
                    conversation.needs_summary_of_run = false;
                }
                conversation.deaths = 0;
                self.nodes[node].fork_point = conversation
                    .id
                    .clone()
                    .map(|session| ForkPoint { session, message: end.last_message_id.clone() });
            }
            Event::Turn(TurnEvent::Faulted { progressed: true, .. }) => conversation.deaths = 0,
            Event::Turn(TurnEvent::Faulted { fault, .. }) => {
                conversation.deaths += u32::from(fault.kind == FaultKind::Died)
            }
            Event::Session(SessionEvent::CompactionNeeded)
            | Event::Turn(TurnEvent::Started { .. } | TurnEvent::Paused | TurnEvent::Reminded { .. })
            | Event::Spend(
                SpendEvent::Spent { .. }
                | SpendEvent::OverageBegan { .. }
                | SpendEvent::ModelChanged { .. }
                | SpendEvent::TotalSpent { .. },
            )
            | Event::Run(_)
            | Event::Commit(_)
            | Event::Person(_)
            | Event::Phase(_)
            | Event::Worktree(_)
            | Event::Approval(_)
            | Event::Attempt(_)
            | Event::Agent(_)
            | Event::Tool(_)
            | Event::Command(_)
            | Event::Check(_)
            | Event::Notice(_) => {}
        }
    }
}
