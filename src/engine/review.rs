//! The run's one proof, the agent's reasons for its review points, and the wait for a person to accept those.

use std::collections::{BTreeMap, BTreeSet};

use super::approval::Approval;
use super::attempt::Stage;
use super::{
    AgentEvent, ApprovalEvent, Ask, CheckEvent, Ending, Event, Failure, Feedback, Job, Next, NodeId,
    NodeState, PhaseEvent, Reason, Reopening, Run, RunEvent, Scope,
};
use crate::facts::{CheckResult, Digest, Explanation, Proof, ProofResult, Tree, WorkClaim};

#[derive(Debug, Default)]
pub(super) struct Review {
    /// Of each check on each tree, by the node that declares it and its name. The run may come back to an earlier tree.
    proofs: BTreeMap<Tree, BTreeMap<(NodeId, String), Proof>>,
    /// The run's proof as it was when it last went into the journal.
    recorded: Option<(Tree, Proof)>,
    pub explanations: Vec<Explanation>,
    /// The ids of the points that a person has accepted.
    pub accepted: BTreeSet<Digest>,
    approval: Approval,
}

impl Run {
    /// Of the run's tree against its base: by its final checks or, until those have run on it, by its others.
    pub fn proof(&self) -> Option<Proof> {
        let accept = |(_, proof): (NodeId, &Proof)| {
            let mut proof = proof.clone();
            proof
                .review
                .iter_mut()
                .for_each(|point| point.accepted |= self.review.accepted.contains(&point.id));
            proof
        };
        Proof::of_all(self.proofs_that_count().into_iter().map(accept))
    }

    fn proofs_that_count<'a>(&'a self) -> Vec<(NodeId, &'a Proof)> {
        let on_tree = self.review.proofs.get(&self.tree).into_iter().flatten();
        let present = on_tree.filter(|((node, _), _)| self.node(self.path(*node)) == Some(*node));
        let (finals, others): (Vec<_>, Vec<_>) =
            present.partition(|((node, name), _)| self.is_final(*node, name));
        let counted = if finals.is_empty() && !self.is_work_done() { others } else { finals };
        // Several phases, or the items of a fan-out, may each have run the same suite. Its tests count once.
        let mut seen: Vec<(&String, &Proof)> = Vec::new();
        let is_first = |&((_, name), proof): &(&'a (NodeId, String), &'a Proof)| {
            let key = (name, proof);
            !seen.contains(&key) && {
                seen.push(key);
                true
            }
        };
        counted.into_iter().filter(is_first).map(|((node, _), proof)| (*node, proof)).collect()
    }

    fn is_work_done(&self) -> bool {
        self.top.members.iter().all(|&node| self.is_done(node) || self.phase(node).publish)
    }

    fn is_final(&self, node: NodeId, name: &str) -> bool {
        self.instance(node).final_checks().any(|check| crate::text::is_masked_form(name, &check.name))
    }

    /// The trees on which some final check has found a test that needs the change.
    pub(super) fn proven_trees(&self) -> BTreeSet<Tree> {
        let is_evidence = |((node, name), proof): (&(NodeId, String), &Proof)| {
            proof.fail_to_pass_count > 0 && self.is_final(*node, name)
        };
        self.review
            .proofs
            .iter()
            .filter(|(_, proofs)| proofs.iter().any(is_evidence))
            .map(|(tree, _)| tree.clone())
            .collect()
    }

    pub(super) fn note_proofs(&mut self, node: Option<NodeId>, results: &[CheckResult], tree: &Tree) {
        for result in results {
            let Some(owner) = result.carried_from.as_ref().map_or(node, |path| self.node(path)) else {
                continue;
            };
            let counts = self.is_final(owner, &result.name)
                || (result.proof.is_some() && !self.instance(owner).is_in_item());
            let key = (owner, result.name.clone());
            match result.own_proof().filter(|_| counts) {
                Some(proof) => drop(self.review.proofs.entry(tree.clone()).or_default().insert(key, proof)),
                None => drop(self.review.proofs.get_mut(tree).and_then(|proofs| proofs.remove(&key))),
            }
        }
    }

    /// What the proof leaves open, in words, if that keeps the run from being verified.
    pub(super) fn why_unproven(&self) -> Option<String> {
        let proof = self.proof()?;
        let must_be_known = proof.has_no_tests || proof.claim == WorkClaim::Change;
        let unchanged = proof.reason_for_no_change().map(|_| "nothing has changed".to_owned());
        let refuted = (proof.result == ProofResult::Refuted).then(|| proof.headline.clone());
        unchanged.or(refuted).or(proof.unknown_because.filter(|_| must_be_known))
    }

    /// The event that brings the journal up to date with the proof, or the one that sends rejected work back.
    pub(super) fn review_event(&self) -> Option<Next> {
        if let (Approval::Rejected(_), Some(fixer)) = (&self.review.approval, self.fixer()) {
            let mut reopening = Reopening::default();
            self.undo(fixer, true, &mut reopening);
            self.undo_what_follows(fixer, &mut reopening);
            return Some(Next::Record(self.scope(fixer), Event::Phase(PhaseEvent::Reopened(reopening))));
        }
        let proof = self.proof();
        let is_recorded = self.review.recorded.as_ref().map(|(tree, proof)| (tree, proof))
            == proof.as_ref().map(|it| (&self.tree, it));
        let event =
            || Event::Check(CheckEvent::Concluded { tree: self.tree.clone(), proof: proof.map(Box::new) });
        (!is_recorded).then(|| Next::Record(Scope::default(), event()))
    }

    /// The phase whose agent gets the work back if a person rejects it.
    pub(super) fn fixer(&self) -> Option<NodeId> {
        self.workflow.fixer().map(|phase| self.top.members[phase]).filter(|&node| self.has_passed(node))
    }

    /// The phase to go back to if a person asks for changes: the one that gets rejected work, if it has passed. Failing
    /// that, it is the last one whose agent has finished, unless the run has stopped in the middle of other work.
    /// A phase whose turn is over would not hear of them either, unless it began again.
    pub fn phase_for_changes(&self, is_mid_work: bool) -> Option<NodeId> {
        let has_had_turn = |&node: &NodeId| {
            self.attempt(node).is_some_and(|it| it.turns > 0 && matches!(it.stage, Stage::Checking))
        };
        let mut passed = self.top.members.iter().copied().filter(|&node| self.has_passed(node));
        self.fixer()
            .or_else(|| passed.rfind(|&node| self.phase(node).has_agent()).filter(|_| !is_mid_work))
            .or_else(|| self.top.running().find(has_had_turn))
    }

    pub(super) fn forget_proofs(&mut self) {
        self.review.proofs.clear();
    }

    /// The work is about to change, so a person has to be asked afresh.
    pub(super) fn forget_review_ask(&mut self) {
        self.review.approval = Approval::Unasked;
    }

    pub fn review_ask(&self) -> Option<&Ask> {
        if let Approval::Asked(ask) = &self.review.approval { Some(ask) } else { None }
    }

    /// What has to happen before the work is handed over, if anything. The final checks hold on the tree as it is.
    pub(super) fn review(&self) -> Option<Next> {
        let open = self.proof().filter(|proof| proof.result == ProofResult::NeedsReview);
        let record = |event| Next::Record(Scope::default(), Event::Approval(event));
        Some(match (&self.review.approval, open) {
            (Approval::Asked(ask), None) if ask.tree == self.tree => record(ApprovalEvent::Lapsed),
            // Even if the tree has changed since, for a rejection still holds.
            (Approval::Asked(_), _) => Next::job(Job::Review),
            (_, None) => return None,
            (Approval::Deferred(_), Some(proof)) => {
                let count = crate::text::count(proof.open_points().count(), "review point");
                Next::End(Ending::new(
                    Reason::Review,
                    format!("the checks hold, apart from {count} that only a person can accept"),
                ))
            }
            (Approval::Rejected(note), _) => {
                Next::End(Ending::new(Reason::Rejected, format!("the work was rejected: {note}")))
            }
            (Approval::Unasked | Approval::Granted(_) | Approval::Used, _)
                if let Some(next) = self.hand_over_as_draft() =>
            {
                next
            }
            (Approval::Unasked | Approval::Granted(_) | Approval::Used, _) => {
                let phase = self.path(self.proofs_that_count().first()?.0).clone();
                let ask = Ask {
                    number: self.asks + 1,
                    phase,
                    tree: self.tree.clone(),
                    worktree: None,
                    is_review: true,
                };
                record(ApprovalEvent::Asked(ask))
            }
        })
    }

    /// A person's rejection, as the failure that a phase which starts again has to answer.
    pub(super) fn take_rejection(&mut self) -> Option<Feedback> {
        let Approval::Rejected(note) = &self.review.approval else { return None };
        let feedback = Feedback { from: None, failure: Failure::rejection(note) };
        self.review.approval = Approval::Unasked;
        // The points have to be mended or explained afresh.
        self.review.explanations.clear();
        self.nodes.iter_mut().for_each(|node| node.finals_passed_on = None);
        Some(feedback)
    }

    pub(super) fn apply_to_review(&mut self, event: &Event, node: Option<NodeId>) {
        if let Event::Agent(AgentEvent::Explained(explanation)) = event {
            self.review.explanations.push(explanation.clone());
        } else if let Event::Check(CheckEvent::Concluded { .. }) = event {
            // The journal may have redacted the event's own proof, which would then never equal the run's.
            self.review.recorded = self.proof().map(|proof| (self.tree.clone(), proof));
        } else if let Event::Run(RunEvent::Resumed(resume)) = event {
            self.review.approval.resumed(resume.granted, false);
            self.review.recorded = None;
        } else if let (Event::Approval(event), None) = (event, node) {
            self.review.approval = match event {
                ApprovalEvent::Asked(ask) => {
                    self.asks = ask.number;
                    Approval::Asked(ask.clone())
                }
                ApprovalEvent::Deferred => {
                    self.review_ask().cloned().map_or(Approval::Unasked, Approval::Deferred)
                }
                ApprovalEvent::Approved { tree } => self.accept_review(tree),
                ApprovalEvent::Rejected { note } => Approval::Rejected(note.clone()),
                ApprovalEvent::Lapsed => Approval::Unasked,
            };
        }
    }

    /// The same yes answers for a `publish` phase that waits with it.
    fn accept_review(&mut self, tree: &Tree) -> Approval {
        let points = self.proof().into_iter().flat_map(|proof| proof.review);
        self.review.accepted.extend(points.map(|point| point.id));
        for node in self.top.members.clone() {
            let is_next = self.phase(node).needs.iter().all(|&need| self.is_done(self.top.members[need]));
            if self.phase(node).publish
                && self.phase(node).approval
                && is_next
                && matches!(self.nodes[node].state, NodeState::Waiting)
            {
                self.nodes[node].approval = Approval::Granted(tree.clone());
            }
        }
        Approval::Unasked
    }
}
