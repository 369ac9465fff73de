//! A phase that waits for a person. An approval is for one tree, and for one visit to the phase.
//!
//! It is asked for only once nothing else is going on, since other work would change the tree under it.

use serde::{Deserialize, Serialize};

use super::{
    ApprovalEvent, Ask, AttemptEvent, Ending, Event, Failure, Feedback, Job, Next, NodeId, Reason, Run,
};
use crate::facts::Tree;

/// A person's answer to a request for approval.
#[derive(Serialize, Deserialize)]
#[serde(tag = "decision", rename_all = "snake_case")]
pub enum Decision {
    Approve,
    Reject { note: String },
}

impl Decision {
    pub fn in_past_tense(&self) -> &'static str {
        if matches!(self, Self::Approve) { "approved" } else { "rejected" }
    }
}

impl Ask {
    /// "phase `ship` needs", for a sentence about it.
    pub fn what_needs(&self) -> String {
        if self.is_review {
            "the review points need".to_owned()
        } else {
            format!("phase `{}` needs", self.phase)
        }
    }

    /// Whether the request is void, because the run has since seen another tree. A rejection holds all the same.
    pub fn has_lapsed(&self, last_seen: &Tree, decision: Option<&Decision>) -> bool {
        self.tree != *last_seen && !matches!(decision, Some(Decision::Reject { .. }))
    }

    /// The event for a person's decision, or for the lack of one. `now` is the tree as it is on disk.
    pub fn answer(&self, decision: Option<Decision>, now: &Tree) -> Event {
        match decision {
            Some(Decision::Reject { note }) => Event::Approval(ApprovalEvent::Rejected { note }),
            Some(Decision::Approve) if *now == self.tree => {
                Event::Approval(ApprovalEvent::Approved { tree: self.tree.clone() })
            }
            Some(Decision::Approve) | None => Event::Approval(ApprovalEvent::Deferred),
        }
    }
}

#[derive(Debug, Default)]
pub(super) enum Approval {
    #[default]
    Unasked,
    Asked(Ask),
    /// Nobody has answered since the run was last started.
    Deferred(Ask),
    Granted(Tree),
    /// It has been granted, and holds for the attempts of this visit.
    Used,
    Rejected(String),
}

impl Approval {
    /// `is_edited`: the tree has changed since the last attempt, which was a person's doing.
    pub(super) fn resumed(&mut self, granted: bool, is_edited: bool) {
        *self = match std::mem::take(self) {
            Self::Deferred(ask) => Self::Asked(ask),
            Self::Rejected(_) if granted => Self::Unasked,
            Self::Used if is_edited => Self::Unasked,
            other @ (Self::Used | Self::Unasked | Self::Asked(_) | Self::Granted(_) | Self::Rejected(_)) => {
                other
            }
        };
    }
}

impl Run {
    /// What the node is asking for, while it waits for the answer.
    pub fn ask(&self, node: NodeId) -> Option<&Ask> {
        if let Approval::Asked(ask) = &self.nodes[node].approval { Some(ask) } else { None }
    }

    pub(super) fn is_approved(&self, node: NodeId) -> bool {
        matches!(&self.nodes[node].approval, Approval::Granted(tree) if tree == self.tree_of(self.outer_worktree_owner(node)))
    }

    pub(super) fn rejection(&self, node: NodeId) -> Option<Ending> {
        let Approval::Rejected(note) = &self.nodes[node].approval else { return None };
        Some(self.ending(node, Reason::Rejected, format!("phase `{}` was rejected: {note}", self.path(node))))
    }

    /// What has to happen before the node may start, if anything.
    pub(super) fn approval(&self, node: NodeId) -> Option<Next> {
        let (instance, tree) = (self.instance(node), self.tree_of(self.outer_worktree_owner(node)));
        if !instance.phase().approval || instance.item.is_some() || self.is_approved(node) {
            return None;
        }
        Some(match &self.nodes[node].approval {
            Approval::Used => return None,
            // Even if the tree has changed since, for a rejection still holds.
            Approval::Asked(_) => Next::job(Job::Approval(node)),
            Approval::Deferred(_) => {
                let detail = format!("phase `{}` needs a person's approval", instance.path);
                Next::End(self.ending(node, Reason::Approval, detail))
            }
            Approval::Unasked | Approval::Granted(_) | Approval::Rejected(_) => {
                let worktree = self.outer_worktree_owner(node).map(|owner| self.path(owner).clone());
                let ask = Ask {
                    number: self.asks + 1,
                    phase: instance.path.clone(),
                    tree: tree.clone(),
                    worktree,
                    is_review: false,
                };
                Next::Record(self.scope(node), Event::Approval(ApprovalEvent::Asked(ask)))
            }
        })
    }

    #[deny(clippy::wildcard_enum_match_arm)]
    pub(super) fn apply_to_approval(&mut self, event: &Event, id: NodeId) {
        self.nodes[id].approval = match event {
            Event::Approval(ApprovalEvent::Asked(ask)) => {
                self.asks = ask.number;
                Approval::Asked(ask.clone())
            }
            Event::Approval(ApprovalEvent::Deferred) if let Some(ask) = self.ask(id) => {
                Approval::Deferred(ask.clone())
            }
            Event::Approval(ApprovalEvent::Approved { tree }) => Approval::Granted(tree.clone()),
            Event::Approval(ApprovalEvent::Rejected { note }) => self.after_rejection(id, note),
            Event::Attempt(AttemptEvent::Started { .. })
                if matches!(self.nodes[id].approval, Approval::Granted(_)) =>
            {
                Approval::Used
            }
            Event::Approval(ApprovalEvent::Lapsed)
            | Event::Attempt(AttemptEvent::Ended { failure: None, .. }) => Approval::Unasked,
            Event::Approval(ApprovalEvent::Deferred)
            | Event::Attempt(
                AttemptEvent::Started { .. }
                | AttemptEvent::StepFailed(_)
                | AttemptEvent::OutputsGiven { .. }
                | AttemptEvent::Abandoned(_)
                | AttemptEvent::Ended { .. },
            )
            | Event::Run(_)
            | Event::Commit(_)
            | Event::Person(_)
            | Event::Phase(_)
            | Event::Worktree(_)
            | Event::Session(_)
            | Event::Turn(_)
            | Event::Agent(_)
            | Event::Spend(_)
            | Event::Tool(_)
            | Event::Command(_)
            | Event::Check(_)
            | Event::Notice(_) => return,
        };
    }

    /// A phase with `on_fail` sends the work back. That takes a person's word each time, so it uses no attempt.
    fn after_rejection(&mut self, id: NodeId, note: &str) -> Approval {
        let Some(target) = self.phase(id).on_fail.filter(|_| !self.is_failing(self.caller(id))) else {
            return Approval::Rejected(note.to_owned());
        };
        self.nodes[id].go_back_to = Some(self.peer(id, target));
        self.nodes[id].feedback =
            vec![Feedback { from: Some(self.path(id).clone()), failure: Failure::rejection(note) }];
        Approval::Unasked
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::facts::NodePath;

    #[test]
    fn an_approval_holds_only_for_the_tree_that_was_shown_and_a_rejection_for_any() {
        let (shown, other) = (Tree("a".into()), Tree("b".into()));
        let ask = Ask {
            number: 1,
            phase: NodePath("ship".into()),
            tree: shown.clone(),
            worktree: None,
            is_review: false,
        };
        let rejection = || Some(Decision::Reject { note: "no".into() });
        assert_eq!(
            ask.answer(Some(Decision::Approve), &shown),
            Event::Approval(ApprovalEvent::Approved { tree: shown.clone() })
        );
        assert_eq!(ask.answer(Some(Decision::Approve), &other), Event::Approval(ApprovalEvent::Deferred));
        assert_eq!(ask.answer(None, &shown), Event::Approval(ApprovalEvent::Deferred));
        assert_eq!(
            ask.answer(rejection(), &other),
            Event::Approval(ApprovalEvent::Rejected { note: "no".into() })
        );
        assert!(ask.has_lapsed(&other, Some(&Decision::Approve)));
        assert!(!ask.has_lapsed(&other, rejection().as_ref()) && !ask.has_lapsed(&shown, None));
    }
}
