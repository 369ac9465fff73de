//! The part of the fold that is about one phase or item, and the tree that they form.

use super::fold::check;
use super::{AttemptReport, PhaseReport, PhaseStatus};
use crate::engine::{
    AgentEvent, ApprovalEvent, AttemptEvent, CheckEvent, Checked, CommandEvent, Event, Outline, PhaseEvent,
    Reason, Record, SessionEvent, ToolEvent, TurnEvent,
};
use crate::facts::{NodePath, Spend, Tree};
use crate::text;

const SAID_CHARACTERS: usize = 2000;

impl PhaseReport {
    /// The phases of a workflow that has not begun.
    pub fn of(outlines: &[Outline]) -> Vec<Self> {
        Self::graft(outlines, None, Vec::new())
    }

    /// The phases of `outlines` within `caller`. Those that are among `known` keep what has been recorded of them.
    pub(super) fn graft(outlines: &[Outline], caller: Option<&NodePath>, mut known: Vec<Self>) -> Vec<Self> {
        let path = |name: &NodePath| caller.map_or_else(|| name.clone(), |caller| caller.child(&name.0));
        let phase = |outline: &Outline| {
            let name = path(&outline.name);
            let place = known.iter().position(|known| known.name == name);
            let mut phase = place.map_or_else(|| Self::new(name, outline), |place| known.swap_remove(place));
            (phase.needs, phase.on_fail) =
                (outline.needs.iter().map(path).collect(), outline.on_fail.as_ref().map(path));
            phase.reshape(outline);
            phase
        };
        outlines.iter().map(phase).collect()
    }

    fn reshape(&mut self, outline: &Outline) {
        (self.outline, self.traits) = (outline.clone(), outline.traits.clone());
        if self.fans_out() {
            self.children.retain(|child| child.item.is_some());
            for item in &mut self.children {
                item.reshape(outline);
            }
        } else {
            self.children =
                Self::graft(&outline.phases, Some(&self.name), std::mem::take(&mut self.children));
        }
        self.traits.retain(|word| {
            self.item.is_none() || ["workflow", "worktree", Outline::READ_ONLY].contains(&&**word)
        });
    }

    fn new(name: NodePath, outline: &Outline) -> Self {
        Self {
            name,
            item: None,
            status: PhaseStatus::Pending,
            given_up: false,
            detail: None,
            reason: None,
            needs: Vec::new(),
            on_fail: None,
            traits: Vec::new(),
            approved_tree: None,
            attempts: 0,
            session_id: None,
            spend: Spend::default(),
            duration_ms: 0,
            outputs: Default::default(),
            checks: Vec::new(),
            history: Vec::new(),
            children: Vec::new(),
            outline: outline.clone(),
            files: Default::default(),
        }
    }

    pub fn fans_out(&self) -> bool {
        self.item.is_none() && self.outline.traits.iter().any(|word| word == Outline::FOR_EACH)
    }

    /// Itself, and then all below it.
    pub fn with_children(&self) -> Box<dyn Iterator<Item = &Self> + '_> {
        Box::new([self].into_iter().chain(self.children.iter().flat_map(Self::with_children)))
    }

    pub(super) fn for_each_mut(&mut self, change: &mut impl FnMut(&mut Self)) {
        change(self);
        for child in &mut self.children {
            child.for_each_mut(change);
        }
    }

    /// `28 passed, 2 failed`, of its children.
    pub fn tally(&self) -> String {
        use PhaseStatus::{Failed, Interrupted, Passed, Pending, Running, Skipped, Stalled};
        let count = |status| (self.children.iter().filter(|child| child.status == status).count(), status);
        let counts = [Passed, Failed, Stalled, Running, Interrupted, Pending, Skipped].map(count);
        let named =
            counts.iter().filter(|(count, _)| *count > 0).map(|(count, status)| format!("{count} {status}"));
        named.collect::<Vec<_>>().join(", ")
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.status, PhaseStatus::Failed | PhaseStatus::Stalled)
    }

    pub fn why_it_failed(&self) -> Option<&str> {
        self.history.last().and_then(|attempt| attempt.failure.as_deref()).or(self.detail.as_deref())
    }

    /// Makes it due again.
    pub(super) fn reopen(&mut self) {
        (self.status, self.detail, self.given_up) = (PhaseStatus::Pending, None, false);
    }

    /// Whether an agent that was free to write has passed it without doing so.
    fn has_passed_idly(&self) -> bool {
        self.status == PhaseStatus::Passed
            && self
                .with_children()
                .any(|it| it.session_id.is_some() && !it.traits.iter().any(|word| word == Outline::READ_ONLY))
            && self.history.iter().all(|attempt| attempt.tree.as_ref() == Some(&attempt.start_tree))
    }

    /// The items that a fan-out has passed without, or with no work to show for.
    pub(super) fn cautions(&self) -> Vec<String> {
        let line = |what: &str, is_such: fn(&Self) -> bool| {
            let items = Vec::from_iter(
                self.children.iter().filter(|it| is_such(it)).filter_map(|it| it.item.as_ref()),
            );
            let (name, some, all) = (&self.name, items.len(), text::count(self.children.len(), "item"));
            (some > 0 && self.status == PhaseStatus::Passed).then(|| {
                format!("phase `{name}` passed, but {some} of its {all} {what}: {}", text::some_of(&items, 5))
            })
        };
        let lines = [
            line("failed", Self::has_failed),
            line("were left out", |it| it.status == PhaseStatus::Skipped),
            line("changed nothing", Self::has_passed_idly),
        ];
        lines.into_iter().flatten().collect()
    }

    pub(super) fn set_status(&mut self, status: PhaseStatus) {
        self.status = status;
        if let Some(attempt) = self.history.last_mut() {
            attempt.status = status;
        }
    }

    pub(super) fn restore_pass(&mut self) {
        if let (PhaseStatus::Failed, Some(last @ AttemptReport { status: PhaseStatus::Passed, .. })) =
            (self.status, self.history.last())
        {
            (self.status, self.checks) = (last.status, last.checks.clone());
        }
    }

    fn list(&mut self, items: &[String]) {
        let mut known: std::collections::BTreeMap<_, _> =
            self.children.drain(..).map(|it| (it.name.clone(), it)).collect();
        let mut seen = std::collections::BTreeSet::new();
        for item in items.iter().filter(|&item| seen.insert(item)) {
            let name = self.name.item(item);
            let mut child = known.remove(&name).unwrap_or_else(|| Self::new(name, &self.outline));
            child.item = Some(item.clone());
            child.reshape(&self.outline);
            self.children.push(child);
        }
    }

    fn select(&mut self, left_out: &[String]) {
        let left_out = std::collections::BTreeSet::from_iter(left_out);
        for child in &mut self.children {
            if child.item.as_ref().is_some_and(|item| left_out.contains(item)) {
                if !child.has_failed() {
                    child.skip("left out by --only or --limit");
                }
            } else if child.status == PhaseStatus::Skipped {
                child.for_each_mut(&mut |it| (it.status, it.detail) = (PhaseStatus::Pending, None));
            }
        }
    }

    fn skip(&mut self, why: &str) {
        self.for_each_mut(&mut |it| it.status = PhaseStatus::Skipped);
        self.detail = Some(why.to_owned());
    }

    /// `offset_ms` is how long the run has been going.
    #[deny(clippy::wildcard_enum_match_arm)]
    pub(super) fn add(&mut self, record: &Record, offset_ms: u64) {
        match &record.event {
            Event::Attempt(AttemptEvent::Started { tree }) => {
                (self.status, self.detail, self.reason) = (PhaseStatus::Running, None, None);
                self.attempts += 1;
                self.history.push(AttemptReport::new(record, tree, offset_ms));
            }
            Event::Approval(ApprovalEvent::Asked(_)) => {
                (self.status, self.detail) = (PhaseStatus::Waiting, None)
            }
            Event::Approval(ApprovalEvent::Approved { tree }) => {
                (self.status, self.approved_tree) = (PhaseStatus::Pending, Some(tree.clone()))
            }
            Event::Approval(ApprovalEvent::Rejected { .. }) | Event::Approval(ApprovalEvent::Lapsed) => {
                self.status = PhaseStatus::Pending
            }
            Event::Phase(PhaseEvent::Skipped { when }) => {
                self.skip(&crate::evidence::wording::reason_for_skipping(when))
            }
            Event::Phase(PhaseEvent::Failed(ending)) => {
                let is_stalled = ending.reason == Some(Reason::StalledSameBlocker);
                self.status = if is_stalled { PhaseStatus::Stalled } else { PhaseStatus::Failed };
                (self.detail, self.reason) = (Some(ending.detail.clone()), ending.reason);
            }
            Event::Phase(PhaseEvent::ItemsListed { items }) => self.list(items),
            Event::Phase(PhaseEvent::ItemsSelected { left_out }) => self.select(left_out),
            Event::Attempt(AttemptEvent::OutputsGiven { outputs }) => self.outputs.clone_from(outputs),
            Event::Phase(PhaseEvent::AlreadyPassed | PhaseEvent::Reopened(_) | PhaseEvent::ChildrenEnded)
            | Event::Approval(ApprovalEvent::Deferred)
            | Event::Attempt(
                AttemptEvent::StepFailed(_) | AttemptEvent::Abandoned(_) | AttemptEvent::Ended { .. },
            )
            | Event::Run(_)
            | Event::Commit(_)
            | Event::Person(_)
            | Event::Worktree(_)
            | Event::Session(_)
            | Event::Turn(_)
            | Event::Agent(_)
            | Event::Spend(_)
            | Event::Tool(_)
            | Event::Command(_)
            | Event::Check(_)
            | Event::Notice(_) => self.add_to_attempt(record),
        }
    }

    #[deny(clippy::wildcard_enum_match_arm)]
    fn add_to_attempt(&mut self, record: &Record) {
        let Some(attempt) = self.history.last_mut() else { return };
        match &record.event {
            Event::Turn(TurnEvent::Started { .. }) | Event::Session(SessionEvent::Opened { .. }) => {
                (self.session_id, attempt.session_id) =
                    (record.scope.session.clone(), record.scope.session.clone());
            }
            Event::Tool(ToolEvent::Started { denial, .. }) => {
                attempt.tool_calls += 1;
                attempt.denials += u32::from(denial.is_some());
            }
            Event::Tool(ToolEvent::Denied { .. }) => attempt.denials += 1,
            Event::Agent(AgentEvent::Chosen { name, .. }) => attempt.agent = Some(name.clone()),
            Event::Turn(TurnEvent::Faulted { .. }) => attempt.faults += 1,
            Event::Turn(TurnEvent::Ended(end)) => {
                end.last_message.trim().clone_into(&mut attempt.said_in_full);
                attempt.said = Some(text::clip(&attempt.said_in_full, SAID_CHARACTERS));
            }
            Event::Command(CommandEvent::Ended(result))
            | Event::Attempt(AttemptEvent::StepFailed(result)) => {
                attempt.checks.push(check(record, 0, result));
                self.checks.clone_from(&attempt.checks);
            }
            Event::Check(CheckEvent::AllEnded(checked)) => {
                let Checked { results, tree, is_recheck, files, .. } = &**checked;
                if !is_recheck {
                    self.files.clone_from(files);
                }
                attempt.tree = attempt.tree.take().filter(|_| *is_recheck).or(Some(tree.clone()));
                attempt
                    .checks
                    .extend(results.iter().enumerate().map(|(index, result)| check(record, index, result)));
                self.checks.clone_from(&attempt.checks);
            }
            Event::Attempt(AttemptEvent::Ended { verdict, failure }) => {
                attempt.verdict.clone_from(verdict);
                (attempt.failure, attempt.fingerprint) =
                    failure.as_ref().map(|it| (it.summary.clone(), it.fingerprint.clone())).unzip();
                self.set_status(if failure.is_some() { PhaseStatus::Failed } else { PhaseStatus::Passed });
            }
            Event::Attempt(
                AttemptEvent::Started { .. } | AttemptEvent::OutputsGiven { .. } | AttemptEvent::Abandoned(_),
            )
            | Event::Session(
                SessionEvent::CompactionNeeded | SessionEvent::Compacted | SessionEvent::Lost { .. },
            )
            | Event::Turn(TurnEvent::Paused | TurnEvent::Reminded { .. })
            | Event::Agent(
                AgentEvent::Message { .. }
                | AgentEvent::EvidenceNoted { .. }
                | AgentEvent::Delegated(_)
                | AgentEvent::CodexJob(_)
                | AgentEvent::Branched { .. }
                | AgentEvent::PullRequestOpened { .. }
                | AgentEvent::PullRequestMerged { .. }
                | AgentEvent::Explained(_)
                | AgentEvent::FindingNoted(_)
                | AgentEvent::Thought { .. }
                | AgentEvent::VerdictGiven(_),
            )
            | Event::Tool(
                ToolEvent::PermissionAsked { .. }
                | ToolEvent::PermissionGiven { .. }
                | ToolEvent::Ended { .. }
                | ToolEvent::Observed(_),
            )
            | Event::Command(CommandEvent::Started)
            | Event::Check(
                CheckEvent::Restored { .. } | CheckEvent::Started { .. } | CheckEvent::Concluded { .. },
            )
            | Event::Run(_)
            | Event::Commit(_)
            | Event::Person(_)
            | Event::Phase(_)
            | Event::Worktree(_)
            | Event::Approval(_)
            | Event::Spend(_)
            | Event::Notice(_) => {}
        }
    }
}

impl AttemptReport {
    fn new(record: &Record, tree: &Tree, offset_ms: u64) -> Self {
        Self {
            attempt: record.scope.attempt.unwrap_or_default(),
            visit: record.scope.visit.unwrap_or_default(),
            status: PhaseStatus::Running,
            failure: None,
            fingerprint: None,
            verdict: None,
            agent: None,
            said: None,
            said_in_full: String::new(),
            session_id: None,
            spend: Spend::default(),
            started_at: record.at,
            offset_ms,
            duration_ms: 0,
            tool_calls: 0,
            denials: 0,
            faults: 0,
            workspace: record.scope.workspace.clone().unwrap_or_default(),
            start_tree: tree.clone(),
            tree: None,
            checks: Vec::new(),
        }
    }
}
