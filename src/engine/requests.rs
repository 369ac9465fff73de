//! Who may go now. Work takes one of `limits.concurrency` slots, a tree to read or to write, and a session.

use std::collections::BTreeSet;

use super::attempt::Stage;
use super::{AttemptEvent, Event, Job, Next, NodeId, PhaseEvent, Run, Scope, SessionKey};
use crate::workflow::{List, Role};

/// A step that a node would take if it had what that needs.
#[derive(Clone, Copy)]
pub(super) enum ResourceRequest {
    Start(NodeId),
    /// Its children are over, and it has checks to run.
    Check(NodeId),
    Merge(NodeId),
}

/// What one slot's work holds.
struct HeldResource {
    /// The workspace, and whether it is held alone.
    tree: Option<(Option<NodeId>, bool)>,
    session: Option<SessionKey>,
}

impl HeldResource {
    fn excludes(&self, other: &Self) -> bool {
        let on_tree = self.tree.zip(other.tree).is_some_and(|(a, b)| a.0 == b.0 && (a.1 || b.1));
        on_tree || (self.session.is_some() && self.session == other.session)
    }
}

impl Run {
    /// The first request that fits. Work that has begun goes before new work, so that nothing comes between two attempts.
    pub(super) fn grant(
        &self,
        mut requests: Vec<ResourceRequest>,
        running_jobs: &BTreeSet<Job>,
    ) -> Option<Next> {
        let held: Vec<HeldResource> =
            self.running().into_iter().filter_map(|node| self.held_by(node, running_jobs)).collect();
        if held.len() >= self.workflow.limits.concurrency {
            return None;
        }
        requests.sort_by_key(|request| match *request {
            ResourceRequest::Start(node) if self.nodes[node].visiting || self.is_approved(node) => 0,
            ResourceRequest::Check(_) | ResourceRequest::Merge(_) => 1,
            ResourceRequest::Start(_) => 2,
        });
        let fits = |request: &ResourceRequest| {
            let wanted = match *request {
                ResourceRequest::Start(node) if self.instance(node).fans_out() => self.for_listing(node),
                ResourceRequest::Start(node) | ResourceRequest::Check(node) => self.for_work(node),
                ResourceRequest::Merge(node) => self.for_merging(node),
            };
            !held.iter().any(|hold| hold.excludes(&wanted))
        };
        Some(match requests.into_iter().find(fits)? {
            ResourceRequest::Start(node) => self.start_attempt(node),
            ResourceRequest::Check(node) => {
                Next::Record(self.scope(node), Event::Phase(PhaseEvent::ChildrenEnded))
            }
            ResourceRequest::Merge(node) => Next::job(Job::Merge(node)),
        })
    }

    pub(super) fn start_attempt(&self, node: NodeId) -> Next {
        let (visits, visiting) = (self.nodes[node].visits, self.nodes[node].visiting);
        let home = self.worktree_owner(node);
        let scope = Scope {
            visit: Some(visits + u32::from(!visiting)),
            attempt: Some(self.nodes[node].attempts + 1),
            workspace: Some(self.workspace_name(home)),
            ..self.scope(node)
        };
        let unguarded = self.unguarded.as_ref().filter(|_| self.guards_the_tree(node));
        Next::Record(
            scope,
            Event::Attempt(AttemptEvent::Started { tree: unguarded.unwrap_or(self.tree_of(home)).clone() }),
        )
    }

    /// Whether its attempts look at the run's own tree as soon as their work is done.
    pub(super) fn guards_the_tree(&self, node: NodeId) -> bool {
        self.worktree_owner(node).is_none() && matches!(self.instance(node).role(), Role::Step)
    }

    fn held_by(&self, node: NodeId, running_jobs: &BTreeSet<Job>) -> Option<HeldResource> {
        match self.attempt(node)?.stage {
            _ if running_jobs.contains(&Job::Merge(node)) => Some(self.for_merging(node)),
            Stage::Merging { .. } => Some(self.for_merging(node)),
            Stage::Listing => Some(self.for_listing(node)),
            Stage::Nested if self.nodes[node].worktree.as_ref().is_some_and(|it| it.is_new()) => {
                Some(self.for_work(node))
            }
            Stage::Nested | Stage::Ready => None,
            _ => Some(self.for_work(node)),
        }
    }

    fn for_work(&self, node: NodeId) -> HeldResource {
        let is_alone = self.instance(node).writes() || self.nodes[node].needs_own_tree;
        let session = self.session_key(node).filter(|key| matches!(key, SessionKey::Named { .. }));
        HeldResource { tree: Some((self.worktree_owner(node), is_alone)), session }
    }

    fn for_listing(&self, node: NodeId) -> HeldResource {
        let runs = matches!(self.instance(node).role(), Role::FanOut(it) if matches!(it.list, List::Run(_)));
        HeldResource { tree: runs.then(|| (self.worktree_owner(node), false)), session: None }
    }

    fn for_merging(&self, node: NodeId) -> HeldResource {
        HeldResource {
            tree: self.instance(node).writes().then(|| (self.outer_worktree_owner(node), true)),
            session: None,
        }
    }
}
