//! A commit that the repository's hooks have refused: who has to fix the work, and how the run ends if nobody can.

use super::{Ending, Event, Failure, Next, NodeId, PhaseEvent, Reason, Run};
use crate::facts::{CheckResult, Tree};

/// The name of the check that the hooks are.
pub const GIT_HOOKS: &str = "git hooks";

impl Run {
    pub(super) fn commit_refused(&mut self, result: &CheckResult, tree: &Tree) {
        let failure = Failure::of_check(result.clone());
        (self.tree, self.settled, self.is_commit_refused) = (tree.clone(), false, true);
        // Each refusal uses one of its attempts, so that the run ends if the hooks never accept the work.
        if let Some(author) = self.last_author() {
            self.nodes[author].failures.push(failure.clone());
        }
        self.broken = Some(failure);
    }

    /// The step that sends the work back after a refusal, if there is an agent to send it to.
    pub(super) fn send_back_refused_commit(&self) -> Option<Next> {
        let author = self.last_author().filter(|_| self.is_commit_refused)?;
        Some(Next::Record(
            self.scope(author),
            Event::Phase(PhaseEvent::Reopened(self.reopening(author, None))),
        ))
    }

    pub(super) fn ending_for_refused_commit(&self) -> Option<Ending> {
        let failure = self.broken.as_ref().filter(|_| self.is_commit_refused)?;
        Some(Ending::new(Reason::CommitRefused, format!("the work was not committed: {}", failure.summary)))
    }

    /// The last phase whose agent may change the work, so that as little as possible runs again. To go back to it must
    /// not repeat all the items of a fan-out, nor a command that has published.
    fn last_author(&self) -> Option<NodeId> {
        let phases = || self.top.members.iter().copied().filter(|&node| self.has_passed(node));
        let author =
            phases().rfind(|&node| self.phase(node).has_fixer() && !self.instance(node).fans_out())?;
        let is_costly = |node| self.phase(node).publish || self.instance(node).fans_out();
        (!phases().any(|node| self.follows(node, author) && is_costly(node))).then_some(author)
    }
}
