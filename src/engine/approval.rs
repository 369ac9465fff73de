//! A phase that waits for a person. An approval is for one tree, and for one visit to the phase.

use super::{Ask, Event, Failure, Feedback, Job, Next, Reason, Run};
use crate::facts::Tree;
use crate::workflow::PhaseId;

#[derive(Debug, Default)]
pub(super) enum Approval {
    #[default]
    Unasked,
    Asked(Ask),
    /// Nobody has answered since the run was last started.
    Deferred(Ask),
    Granted(Tree),
    Rejected(String),
}

impl Approval {
    pub(super) fn resumed(&mut self, granted: bool) {
        *self = match std::mem::take(self) {
            Self::Deferred(ask) => Self::Asked(ask),
            Self::Rejected(_) if granted => Self::Unasked,
            other @ (Self::Unasked | Self::Asked(_) | Self::Granted(_) | Self::Rejected(_)) => other,
        };
    }
}

impl Run {
    /// What the phase is asking for, while it waits for the answer.
    pub fn ask(&self, phase: PhaseId) -> Option<&Ask> {
        if let Approval::Asked(ask) = &self.nodes[phase].approval { Some(ask) } else { None }
    }

    /// What has to happen before the phase may start, if anything.
    pub(super) fn approval(&self, phase: PhaseId) -> Option<Next> {
        let (node, name) = (&self.nodes[phase], &self.phase(phase).name);
        let end = |reason, detail| Next::End(self.ending(phase, reason, detail));
        Some(match &node.approval {
            _ if !self.phase(phase).approval || node.visiting => return None,
            Approval::Granted(tree) if *tree == self.tree => return None,
            Approval::Rejected(note) => end(Reason::Rejected, format!("phase `{name}` was rejected: {note}")),
            Approval::Asked(ask) if ask.tree == self.tree => Next::job(Job::Approval(phase)),
            Approval::Deferred(_) => {
                end(Reason::Approval, format!("phase `{name}` needs a person's approval"))
            }
            Approval::Unasked | Approval::Asked(_) | Approval::Granted(_) => {
                let ask = Ask { number: self.asks + 1, phase: self.path(phase), tree: self.tree.clone() };
                Next::Record(self.scope(phase), Event::ApprovalAsked(ask))
            }
        })
    }

    pub(super) fn apply_to_approval(&mut self, event: &Event, phase: PhaseId) {
        let goes_back = self.phase(phase).on_fail.is_some();
        let node = &mut self.nodes[phase];
        node.approval = match (event, std::mem::take(&mut node.approval)) {
            (Event::ApprovalAsked(ask), _) => {
                self.asks = ask.number;
                Approval::Asked(ask.clone())
            }
            (Event::ApprovalDeferred, Approval::Asked(ask)) => Approval::Deferred(ask),
            (Event::Approved { tree }, _) => Approval::Granted(tree.clone()),
            // Each trip takes a person's word, so it uses no attempt.
            (Event::Rejected { note }, _) if goes_back => {
                (node.owes_trip, node.feedback) =
                    (true, Some(Feedback { from: Some(phase), failure: Failure::rejection(note) }));
                Approval::Unasked
            }
            (Event::Rejected { note }, _) => Approval::Rejected(note.clone()),
            (Event::AttemptStarted { .. }, _) => Approval::Unasked,
            (_, unchanged) => unchanged,
        };
    }
}
