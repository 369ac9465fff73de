//! The rules of a run, as a pure state machine: no I/O, no clock, no `await`.
//!
//! [`Run::apply`] folds one record into the state, and nothing else changes it. [`Run::next`] reads the
//! state and says what should happen now. It answers the same for a live run and for a replayed one, so
//! resuming needs no logic of its own: work that was cut off is simply still wanted.
//!
//! The state is a tree of nodes: the phases, their items, and the phases of workflows that they run. Every
//! node goes through attempts in the same way. For one with children, they are the attempt's work.

mod apply;
mod approval;
mod attempt;
mod budget;
mod check_plan;
mod clock;
#[cfg(feature = "temporal")]
mod cluster;
mod commit;
mod decide;
mod delivery;
mod ending;
mod event;
mod fan_out;
mod finals;
mod follow_up;
mod graph;
mod judge;
mod messages;
mod node;
mod outline;
mod outside;
mod overage;
mod recover;
mod reload;
mod reopen;
mod requests;
mod resume;
mod review;
mod session;
#[cfg(test)]
mod tests;
mod values;
mod worktree;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

pub use self::approval::Decision;
pub use self::attempt::Attempt;
pub use self::check_plan::{CheckPlan, CheckScope};
pub use self::clock::pause_after;
#[cfg(feature = "temporal")]
pub use self::cluster::WorkerNeed;
pub use self::commit::GIT_HOOKS;
pub use self::decide::{Job, Next};
pub use self::ending::{Ending, Reason, Status};
pub use self::event::{
    AgentEvent, ApprovalEvent, Ask, AttemptEvent, BaselineResult, Body, CheckEvent, Checked, CommandEvent,
    CommitEvent, Event, FORMAT, FollowUp, Handover, NextCommit, NoticeEvent, PersonEvent, PhaseEvent, Record,
    Reload, Reopening, Resume, RunEvent, Scope, SessionEvent, SpendEvent, Start, ToolEvent, TurnEnd,
    TurnEvent, Wait, WorktreeEvent,
};
pub use self::fan_out::Pilot;
pub use self::judge::{Failure, NO_TOOL_CALL, joined_last_messages, owes_observations, written_explanations};
use self::node::{Children, Node, NodeState};
pub use self::node::{Feedback, NodeId};
pub use self::outline::Outline;
pub use self::outside::{Base, Outside};
pub use self::session::{Conversation, SessionKey};
pub use self::worktree::{MAIN_WORKSPACE, Worktree};
use crate::backend::Driver;
use crate::facts::{CheckResult, Digest, NodePath, Timestamp, Tokens, Tree, Usd};
use crate::workflow::{Inputs, Instance, Phase, Workflow};

#[derive(Debug)]
pub struct Run {
    workflow: Arc<Workflow>,
    /// The workflows that the run has gone on with after an edit, or is about to.
    editions: BTreeMap<Digest, Arc<Workflow>>,
    /// How often it has, and the digest of the last.
    reloads: u32,
    workflow_digest: Digest,
    start: Start,
    inputs: Inputs,
    pilot: Pilot,
    /// None is ever removed, so an id stays good. One that has left the graph is nobody's child.
    nodes: Vec<Node>,
    ids: BTreeMap<NodePath, NodeId>,
    top: Children,
    sessions: BTreeMap<SessionKey, Conversation>,
    /// The run's own tree as it was last seen.
    tree: Tree,
    /// Whether `tree` was seen with no agent left that could change it.
    settled: bool,
    /// What `tree` was found not to show, when it was settled.
    hidden: Vec<String>,
    /// Whether final checks have run while something was hidden.
    saw_hidden: bool,
    /// The latest first.
    failed_commands: VecDeque<(Tree, CheckResult)>,
    /// The tests as they were before any agent, and the tree that they ran on.
    baseline: Option<outside::Baseline>,
    /// Whether the base has moved since they ran.
    is_baseline_outdated: bool,
    earlier_baselines: Vec<BaselineResult>,
    base: Base,
    /// The spans that are over, and the tree on which the present one began.
    spans: Vec<outside::Span>,
    span_start: Tree,
    delivery: delivery::Delivery,
    /// The follow-up that it is at work on.
    follow_up: Option<follow_up::Round>,
    /// Where an attempt began that was killed and then given up. What it changed has yet to be guarded.
    unguarded: Option<Tree>,
    /// Final checks that failed on a tree that no phase made.
    broken: Option<Failure>,
    /// Whether `broken` is the refusal of the run's commit by the repository's hooks.
    is_commit_refused: bool,
    budget: Option<Usd>,
    spent: Usd,
    /// The budget of its backlog, if that has been spent since the run was last started.
    spent_total: Option<Usd>,
    tokens: Tokens,
    /// Of each named session: who took its last turn, and what they said at its end.
    last_turns: BTreeMap<(Option<NodeId>, String), (Driver, String)>,
    /// How many approvals it has asked for.
    asks: u32,
    /// How often a worker has taken the run since an attempt, or the run, last ended.
    takeovers_without_progress: u32,
    clock: clock::Clock,
    outage: Option<Outage>,
    paid_use: Option<overage::PaidUse>,
    paused_until: Option<Timestamp>,
    note: Option<Note>,
    messages: messages::Messages,
    review: review::Review,
}

/// Faults in a row, over all of the run's sessions.
#[derive(Debug)]
struct Outage {
    since: Timestamp,
    faults: u32,
}

/// What the user said on resuming.
#[derive(Debug)]
struct Note {
    text: String,
    /// Whether any turn has taken it in.
    is_read: bool,
    /// The nodes that had been cut off or had failed. Each of them gets it, even once another has.
    owed_to: BTreeSet<NodeId>,
}

impl Run {
    pub fn new(workflow: Arc<Workflow>, start: Start) -> Self {
        let mut run = Self {
            editions: BTreeMap::new(),
            reloads: 0,
            workflow_digest: start.workflow_digest.clone(),
            inputs: start.inputs.clone(),
            pilot: start.pilot.clone(),
            nodes: Vec::new(),
            ids: BTreeMap::new(),
            top: Children::default(),
            sessions: session::adopted(start.session.as_ref(), workflow.main_driver()),
            tree: start.tree.clone(),
            settled: false,
            hidden: Vec::new(),
            saw_hidden: false,
            failed_commands: VecDeque::new(),
            baseline: None,
            is_baseline_outdated: false,
            earlier_baselines: Vec::new(),
            base: Base { head: start.head.clone(), tree: start.tree.clone() },
            spans: Vec::new(),
            span_start: start.tree.clone(),
            delivery: delivery::Delivery::default(),
            follow_up: None,
            unguarded: None,
            broken: None,
            is_commit_refused: false,
            budget: start.budget_usd,
            spent: Usd::default(),
            spent_total: None,
            tokens: Tokens::default(),
            last_turns: BTreeMap::new(),
            asks: 0,
            takeovers_without_progress: 0,
            clock: clock::Clock::default(),
            outage: None,
            paid_use: None,
            paused_until: None,
            note: None,
            messages: messages::Messages::default(),
            review: review::Review::default(),
            workflow,
            start,
        };
        run.add_children(None, run.workflow.instances());
        run
    }

    pub fn workflow(&self) -> &Arc<Workflow> {
        &self.workflow
    }

    /// Of the workflow as it was written, before any secret was taken out of it.
    pub fn workflow_digest(&self) -> &Digest {
        &self.workflow_digest
    }

    pub fn start(&self) -> &Start {
        &self.start
    }

    pub fn inputs(&self) -> &Inputs {
        &self.inputs
    }

    pub fn tree(&self) -> &Tree {
        &self.tree
    }

    pub fn is_settled(&self) -> bool {
        self.settled
    }

    pub fn messages(&self) -> &messages::Messages {
        &self.messages
    }

    pub fn budget(&self) -> Option<Usd> {
        self.budget
    }

    pub fn note(&self, node: NodeId) -> Option<&str> {
        self.note
            .as_ref()
            .filter(|note| !note.is_read || note.owed_to.contains(&node))
            .map(|note| note.text.as_str())
    }

    pub fn node(&self, path: &NodePath) -> Option<NodeId> {
        self.ids.get(path).copied()
    }

    pub fn instance(&self, node: NodeId) -> &Instance {
        &self.nodes[node].instance
    }

    pub fn path(&self, node: NodeId) -> &NodePath {
        &self.instance(node).path
    }

    fn phase(&self, node: NodeId) -> &Phase {
        self.instance(node).phase()
    }

    pub fn attempt(&self, node: NodeId) -> Option<&Attempt> {
        if let NodeState::Running(attempt) = &self.nodes[node].state { Some(attempt) } else { None }
    }

    /// The number of the node's current attempt, or of its last one.
    pub fn attempt_number(&self, node: NodeId) -> u32 {
        self.nodes[node].attempts
    }

    pub fn feedback(&self, node: NodeId) -> &[Feedback] {
        &self.nodes[node].feedback
    }

    pub fn has_passed(&self, node: NodeId) -> bool {
        matches!(self.nodes[node].state, NodeState::Passed)
    }

    /// Whether a phase with a prompt has yet to pass or be skipped.
    pub fn has_turns_left(&self) -> bool {
        self.top.members.iter().any(|&node| !self.is_done(node) && self.phase(node).has_agent())
    }

    /// The scope of the node's current attempt, or of the node itself between attempts.
    pub fn scope(&self, node: NodeId) -> Scope {
        let scope = Scope { node: Some(self.path(node).clone()), ..Scope::default() };
        if self.attempt(node).is_none() {
            return scope;
        }
        Scope {
            visit: Some(self.nodes[node].visits),
            attempt: Some(self.nodes[node].attempts),
            session: self.conversation(node).and_then(|conversation| conversation.id.clone()),
            workspace: Some(self.workspace_name(self.worktree_owner(node))),
            ..scope
        }
    }

    fn ending(&self, node: NodeId, reason: Reason, detail: String) -> Ending {
        Ending { node: Some(self.path(node).clone()), ..Ending::new(reason, detail) }
    }

    /// The event that closes the journal.
    pub fn end(&self, ending: Ending, handover: Handover) -> Event {
        let handover = Box::new(handover);
        Event::Run(RunEvent::Ended {
            verified: ending.reason.is_none() && self.reasons_unverified().is_empty(),
            ending,
            handover,
        })
    }
}
