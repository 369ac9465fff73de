//! The tree of nodes: who belongs to whom, and who is waiting or running.

use std::collections::BTreeSet;

use super::approval::Approval;
use super::session::ForkPoint;
use super::{Attempt, BaselineResult, Ending, Failure, Run, Worktree};
use crate::facts::{NodePath, Tree, Usd};
use crate::workflow::{Instance, Outputs, PhaseId};

pub type NodeId = usize;

#[derive(Debug)]
pub(super) struct Node {
    pub instance: Instance,
    pub parent: Option<NodeId>,
    /// Its place among its parent's children.
    pub place: usize,
    /// Its items, or the phases of its workflow.
    pub children: Children,
    pub state: NodeState,
    pub visits: u32,
    pub attempts: u32,
    /// Whether the next attempt belongs to the current visit.
    pub visiting: bool,
    /// Its failures since attempts were last granted.
    pub failures: Vec<Failure>,
    /// Where its last failure has yet to send the run back to.
    pub go_back_to: Option<NodeId>,
    pub feedback: Vec<Feedback>,
    pub approval: Approval,
    /// Its cap, if that has been raised past the workflow's.
    pub raised_budget: Option<Usd>,
    /// With what its children have spent.
    pub spent: Usd,
    pub outputs: Outputs,
    /// The last tree on which its final checks held, unless that may have been thanks to something hidden.
    pub finals_passed_on: Option<Tree>,
    /// The run's own tree when it last passed.
    pub passed_on: Option<Tree>,
    /// How many of the run's spans were over by then.
    pub passed_in_span: usize,
    /// The tests that its checks saw while they had to fail, and the tree that had them.
    pub pinned: Option<(Vec<BaselineResult>, Tree)>,
    pub worktree: Option<Worktree>,
    /// Whether its items have been listed in this visit, and whether the pilot has been applied to them.
    pub is_listed: bool,
    pub is_selected: bool,
    /// A person has given up on this item, so its failure does not count.
    pub is_given_up: bool,
    /// A tree that it shared was written to. It has the tree to itself from then on, so that the writer shows.
    pub needs_own_tree: bool,
    /// How its conversation stood after its last turn.
    pub fork_point: Option<ForkPoint>,
}

#[derive(Debug)]
pub(super) enum NodeState {
    Waiting,
    Running(Box<Attempt>),
    Passed,
    Skipped,
    /// It makes no more attempts, until the run is resumed.
    Failed(Ending),
}

/// Children in their order. The sets hold places, so that no decision has to look at ten thousand finished items.
#[derive(Debug, Default)]
pub(super) struct Children {
    pub members: Vec<NodeId>,
    waiting: BTreeSet<usize>,
    running: BTreeSet<usize>,
    failed: BTreeSet<usize>,
}

/// A failure that a node's next attempt has to answer.
#[derive(Clone, Debug)]
pub struct Feedback {
    /// The node that failed. `None` if final checks failed outside any phase.
    pub from: Option<NodePath>,
    pub failure: Failure,
}

impl Children {
    pub fn waiting(&self) -> impl DoubleEndedIterator<Item = NodeId> + Clone {
        self.waiting.iter().map(|&place| self.members[place])
    }

    pub fn running(&self) -> impl DoubleEndedIterator<Item = NodeId> + ExactSizeIterator {
        self.running.iter().map(|&place| self.members[place])
    }

    pub fn failed(&self) -> impl ExactSizeIterator<Item = NodeId> {
        self.failed.iter().map(|&place| self.members[place])
    }

    pub fn is_over(&self) -> bool {
        self.waiting.is_empty() && self.running.is_empty()
    }

    fn record_state(&mut self, place: usize, state: &NodeState) {
        for set in [&mut self.waiting, &mut self.running, &mut self.failed] {
            set.remove(&place);
        }
        match state {
            NodeState::Waiting => drop(self.waiting.insert(place)),
            NodeState::Running(_) => drop(self.running.insert(place)),
            NodeState::Failed(_) => drop(self.failed.insert(place)),
            NodeState::Passed | NodeState::Skipped => {}
        }
    }
}

impl Node {
    fn new(instance: Instance, parent: Option<NodeId>) -> Self {
        Self {
            instance,
            parent,
            place: 0,
            children: Children::default(),
            state: NodeState::Waiting,
            visits: 0,
            attempts: 0,
            visiting: false,
            failures: Vec::new(),
            go_back_to: None,
            feedback: Vec::new(),
            approval: Approval::Unasked,
            raised_budget: None,
            spent: Usd::default(),
            outputs: Outputs::new(),
            finals_passed_on: None,
            passed_on: None,
            passed_in_span: 0,
            pinned: None,
            worktree: None,
            is_listed: false,
            is_selected: false,
            is_given_up: false,
            needs_own_tree: false,
            fork_point: None,
        }
    }
}

impl Run {
    /// The children of `parent`, or without one the run's own phases.
    pub(super) fn children(&self, parent: Option<NodeId>) -> &Children {
        parent.map_or(&self.top, |parent| &self.nodes[parent].children)
    }

    fn children_mut(&mut self, parent: Option<NodeId>) -> &mut Children {
        parent.map_or(&mut self.top, |parent| &mut self.nodes[parent].children)
    }

    /// Makes `instances` the children of `parent`. A node that is already there under its path keeps its state.
    pub(super) fn add_children(&mut self, parent: Option<NodeId>, instances: Vec<Instance>) {
        let mut children = Children::default();
        for instance in instances {
            let node = *self.ids.entry(instance.path.clone()).or_insert(self.nodes.len());
            if node == self.nodes.len() {
                self.nodes.push(Node::new(instance.clone(), parent));
            }
            let items =
                self.nodes[node].children.members.iter().filter_map(|&it| self.instance(it).item.as_deref());
            let inner = if instance.fans_out() {
                items.map(|item| instance.for_item(item)).collect()
            } else {
                instance.phases()
            };
            self.add_children(Some(node), inner);
            (self.nodes[node].instance, self.nodes[node].place) = (instance, children.members.len());
            children.record_state(children.members.len(), &self.nodes[node].state);
            children.members.push(node);
        }
        *self.children_mut(parent) = children;
    }

    pub(super) fn set_state(&mut self, node: NodeId, state: NodeState) {
        let Node { parent, place, .. } = self.nodes[node];
        let children = self.children_mut(parent);
        if children.members.get(place) == Some(&node) {
            children.record_state(place, &state);
        }
        self.nodes[node].state = state;
    }

    pub(super) fn attempt_mut(&mut self, node: NodeId) -> Option<&mut Attempt> {
        if let NodeState::Running(attempt) = &mut self.nodes[node].state { Some(attempt) } else { None }
    }

    /// Whether those that need it may go on.
    pub(super) fn is_done(&self, node: NodeId) -> bool {
        matches!(self.nodes[node].state, NodeState::Passed | NodeState::Skipped)
    }

    /// The node, its parent, and so on.
    pub(super) fn upwards(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(Some(node), |&node| self.nodes[node].parent)
    }

    /// The node that runs the workflow which the node's phase belongs to. `None` for the run's own.
    pub(super) fn caller(&self, node: NodeId) -> Option<NodeId> {
        self.upwards(node).nth(if self.instance(node).item.is_some() { 2 } else { 1 })
    }

    /// The node of another phase of the same workflow.
    pub(super) fn peer(&self, node: NodeId, phase: PhaseId) -> NodeId {
        self.children(self.caller(node)).members[phase]
    }

    /// The nodes of the phases that it comes after.
    pub fn earlier(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        self.phase(node).ancestors.iter().map(move |&phase| self.peer(node, phase))
    }

    pub fn needed(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        self.phase(node).needs.iter().map(move |&phase| self.peer(node, phase))
    }

    /// The phases that have passed in the node's workflow and in those around it, outermost first.
    pub fn passed_around(&self, node: NodeId) -> Vec<NodeId> {
        let caller = self.caller(node);
        let mut passed = caller.map(|caller| self.passed_around(caller)).unwrap_or_default();
        passed.extend(self.children(caller).members.iter().filter(|&&peer| self.has_passed(peer)));
        passed
    }

    /// Every node in an attempt, each before its children.
    pub fn running(&self) -> Vec<NodeId> {
        let mut running = Vec::from_iter(self.top.running());
        let mut next = 0;
        while let Some(&node) = running.get(next) {
            running.extend(self.nodes[node].children.running());
            next += 1;
        }
        running
    }

    /// Every node that is in the graph, each before its children.
    pub fn all(&self) -> Vec<NodeId> {
        self.below(None)
    }

    pub(super) fn below(&self, parent: Option<NodeId>) -> Vec<NodeId> {
        let with_children = |&node: &NodeId| [node].into_iter().chain(self.below(Some(node)));
        self.children(parent).members.iter().flat_map(with_children).collect()
    }
}
