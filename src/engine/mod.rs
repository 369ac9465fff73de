//! The rules of a run, as a pure state machine: no I/O, no clock, no `await`.
//!
//! [`Run::apply`] folds one record into the state, and nothing else changes it. [`Run::next`] reads the
//! state and says what should happen now. It answers the same for a live run and for a replayed one, so
//! resuming needs no logic of its own: work that was cut off is simply still wanted.

mod apply;
mod approval;
mod decide;
mod ending;
mod event;
mod judge;
mod recover;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

pub use self::decide::{Job, Next};
pub use self::ending::{Ending, Reason, Status};
pub use self::event::{
    Ask, BaselineResult, Body, Event, FORMAT, Handover, Outline, Record, Resume, Scope, Start, TurnEnd, Wait,
};
pub use self::judge::Failure;
use crate::facts::{
    CheckResult, Claim, Fault, NodePath, Observation, SessionId, Timestamp, Tree, Usage, Usd,
};
use crate::workflow::{Phase, PhaseId, SessionChoice, Workflow};

/// The working tree that the run was started in.
const MAIN_WORKSPACE: &str = "main";

#[derive(Debug)]
pub struct Run {
    workflow: Arc<Workflow>,
    start: Start,
    /// One for each phase, in the workflow's order.
    nodes: Vec<Node>,
    sessions: BTreeMap<SessionKey, Conversation>,
    /// The tree as it was last seen.
    tree: Tree,
    /// Whether `tree` was seen with no agent left that could change it.
    settled: bool,
    /// What `tree` was found not to show, when it was settled.
    hidden: Vec<String>,
    /// Whether final checks have run while something was hidden.
    saw_hidden: bool,
    /// The tests as they were before any agent, and the tree that they ran on.
    baseline: Option<(Vec<BaselineResult>, Tree)>,
    /// The tree that was last sealed, and the last that reached the branch.
    sealed: Option<Tree>,
    published: Option<Tree>,
    /// Where an attempt began that was killed and then given up. What it changed has yet to be guarded.
    unguarded: Option<Tree>,
    /// Final checks that failed on a tree that no phase made.
    broken: Option<Failure>,
    budget: Option<Usd>,
    spent: Usd,
    /// How many approvals it has asked for.
    asks: u32,
    outage: Option<Outage>,
    paused_until: Option<Timestamp>,
    /// What the user said on resuming, until a turn has taken it in.
    note: Option<String>,
}

#[derive(Debug, Default)]
struct Node {
    state: NodeState,
    visits: u32,
    attempts: u32,
    /// Whether the next attempt belongs to the current visit.
    visiting: bool,
    /// Its failures since attempts were last granted.
    failures: Vec<Failure>,
    /// Whether its last failure has yet to be taken round `on_fail`.
    owes_trip: bool,
    feedback: Option<Feedback>,
    approval: approval::Approval,
    budget: Option<Usd>,
    spent: Usd,
}

#[derive(Debug, Default)]
enum NodeState {
    #[default]
    Waiting,
    Running(Box<Attempt>),
    /// `held_on` is the last tree on which its final checks held, unless that may have been thanks to something hidden.
    Passed {
        held_on: Option<Tree>,
    },
}

/// The failure that a phase's next attempt has to answer.
#[derive(Clone, Debug)]
pub struct Feedback {
    /// The phase that failed. `None` if final checks failed outside any phase.
    pub from: Option<PhaseId>,
    pub failure: Failure,
}

#[derive(Debug)]
pub struct Attempt {
    stage: Stage,
    /// What read-only paths are compared with.
    pub base: Tree,
    /// The time of its last event, which is when a turn that was killed is taken to have ended.
    heard_at: Timestamp,
    /// How many prompts it has sent. After the first, it goes on with work that was cut off.
    pub turns: u32,
    /// The time that its turns have taken.
    pub worked: Duration,
    /// How often it has tried to get out of a full or refused conversation, since it last made progress.
    remedies: u32,
    pub claim: Option<Claim>,
    cut_short: Option<String>,
    pub observations: Vec<Observation>,
    /// Its first few denied tool calls, in words.
    pub denials: Vec<String>,
    restored: BTreeSet<String>,
    pub command: Option<CheckResult>,
    /// Whether its checks have been started before.
    pub checks_begun: bool,
}

#[derive(Debug)]
enum Stage {
    /// Its turn or command has yet to run, or to run to its end.
    Due,
    InTurn {
        since: Timestamp,
    },
    InCommand,
    /// A command that publishes was cut off, and may or may not have done its work.
    Unsure,
    Faulted(Fault),
    Compacting,
    Checking,
    Checked(Vec<CheckResult>),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SessionKey {
    Named(String),
    Fresh { phase: PhaseId, visit: u32 },
}

#[derive(Debug, Default)]
pub struct Conversation {
    /// `None` until it is opened, and again once it is lost.
    pub id: Option<SessionId>,
    /// The phases whose prompt it holds.
    pub seen: BTreeSet<PhaseId>,
    /// It stands in for a lost one, and knows nothing of the run yet.
    pub needs_briefing: bool,
    /// The agent's own running total, as it was last read.
    pub meter: Usage,
    /// How often its process has died since it last made progress.
    deaths: u32,
}

/// Faults in a row, over all of the run's sessions.
#[derive(Debug)]
struct Outage {
    since: Timestamp,
    faults: u32,
}

impl Run {
    pub fn new(workflow: Arc<Workflow>, start: Start) -> Self {
        Self {
            nodes: workflow
                .phases
                .iter()
                .map(|phase| Node { budget: phase.budget, ..Node::default() })
                .collect(),
            sessions: BTreeMap::new(),
            tree: start.tree.clone(),
            settled: false,
            hidden: Vec::new(),
            saw_hidden: false,
            baseline: None,
            sealed: None,
            published: None,
            unguarded: None,
            broken: None,
            budget: start.budget_usd,
            spent: Usd::default(),
            asks: 0,
            outage: None,
            paused_until: None,
            note: None,
            workflow,
            start,
        }
    }

    pub fn workflow(&self) -> &Arc<Workflow> {
        &self.workflow
    }

    pub fn start(&self) -> &Start {
        &self.start
    }

    pub fn tree(&self) -> &Tree {
        &self.tree
    }

    pub fn is_settled(&self) -> bool {
        self.settled
    }

    pub fn budget(&self) -> Option<Usd> {
        self.budget
    }

    pub fn baseline(&self) -> Option<&(Vec<BaselineResult>, Tree)> {
        self.baseline.as_ref()
    }

    pub fn note(&self) -> Option<&str> {
        self.note.as_deref()
    }

    pub fn attempt(&self, phase: PhaseId) -> Option<&Attempt> {
        match &self.nodes[phase].state {
            NodeState::Running(attempt) => Some(attempt),
            NodeState::Waiting | NodeState::Passed { .. } => None,
        }
    }

    pub fn running(&self) -> impl Iterator<Item = (PhaseId, &Attempt)> {
        (0..self.nodes.len()).filter_map(|phase| Some((phase, self.attempt(phase)?)))
    }

    /// The number of the phase's current attempt, or of its last one.
    pub fn attempt_number(&self, phase: PhaseId) -> u32 {
        self.nodes[phase].attempts
    }

    pub fn feedback(&self, phase: PhaseId) -> Option<&Feedback> {
        self.nodes[phase].feedback.as_ref()
    }

    /// Each phase that has passed, with the last tree on which its final checks held.
    pub fn passed(&self) -> impl Iterator<Item = (PhaseId, Option<&Tree>)> {
        self.nodes.iter().enumerate().filter_map(|(phase, node)| match &node.state {
            NodeState::Passed { held_on } => Some((phase, held_on.as_ref())),
            NodeState::Waiting | NodeState::Running(_) => None,
        })
    }

    pub fn has_passed(&self, phase: PhaseId) -> bool {
        matches!(self.nodes[phase].state, NodeState::Passed { .. })
    }

    pub fn session_key(&self, phase: PhaseId) -> Option<SessionKey> {
        Some(match &self.phase(phase).prompt()?.session {
            SessionChoice::Named(name) => SessionKey::Named(name.clone()),
            SessionChoice::Fresh => SessionKey::Fresh { phase, visit: self.nodes[phase].visits },
        })
    }

    pub fn conversation(&self, phase: PhaseId) -> Option<&Conversation> {
        self.sessions.get(&self.session_key(phase)?)
    }

    /// Whether a phase that has yet to pass may still take a turn in this session.
    pub fn needs_session(&self, key: &SessionKey) -> bool {
        let is_open = |phase: PhaseId| match key {
            SessionKey::Named(_) => !self.has_passed(phase),
            SessionKey::Fresh { .. } => self.nodes[phase].visiting,
        };
        (0..self.nodes.len()).any(|phase| is_open(phase) && self.session_key(phase).as_ref() == Some(key))
    }

    pub fn path(&self, phase: PhaseId) -> NodePath {
        NodePath(self.phase(phase).name.clone())
    }

    /// The scope of the phase's current attempt, or of the phase itself between attempts.
    pub fn scope(&self, phase: PhaseId) -> Scope {
        if self.attempt(phase).is_none() {
            return Scope { node: Some(self.path(phase)), ..Scope::default() };
        }
        Scope {
            node: Some(self.path(phase)),
            visit: Some(self.nodes[phase].visits),
            attempt: Some(self.nodes[phase].attempts),
            session: self.conversation(phase).and_then(|conversation| conversation.id.clone()),
            workspace: Some(MAIN_WORKSPACE.to_owned()),
        }
    }

    fn phase(&self, phase: PhaseId) -> &Phase {
        &self.workflow.phases[phase]
    }
}
