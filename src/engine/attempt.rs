//! One attempt, from stage to stage: its worktree, its work, its checks, its merge.

use std::collections::BTreeSet;
use std::time::Duration;

use super::decide::{DueEvent, NOTHING_DUE, Survey};
use super::requests::ResourceRequest;
use super::{
    AgentEvent, AttemptEvent, CheckEvent, CommandEvent, Ending, Event, Failure, Job, NodeId, PhaseEvent,
    Reason, Run, RunEvent, SessionEvent, ToolEvent, TurnEvent, WorktreeEvent, judge,
};
use crate::facts::{CheckResult, Claim, Fault, FaultKind, Observation, Timestamp, Tree};
use crate::workflow::{Outputs, Role};

const DENIALS_KEPT: usize = 5;

#[derive(Debug)]
pub struct Attempt {
    pub(super) stage: Stage,
    /// What read-only paths are compared with.
    pub base: Tree,
    /// Whether `base` is to be whatever its worktree is next found to hold.
    pub(super) awaits_base: bool,
    /// The time of its last event, which is when a turn that was killed is taken to have ended.
    pub(super) heard_at: Timestamp,
    /// How many prompts it has sent. After the first, it goes on with work that was cut off.
    pub turns: u32,
    /// The time that its turns have taken.
    pub worked: Duration,
    /// How often it has tried to get out of a full or refused conversation, since it last made progress.
    pub(super) recovery_steps: u32,
    pub claim: Option<Claim>,
    pub(super) outputs: Option<Outputs>,
    pub(super) cut_short: Option<String>,
    /// Why it can't go on, where that ends its item and not the run.
    pub(super) abandoned: Option<Ending>,
    pub observations: Vec<Observation>,
    /// Its first few denied tool calls, in words.
    pub denials: Vec<String>,
    pub(super) has_called_tool: bool,
    pub(super) restored: BTreeSet<String>,
    pub(super) command: Option<CheckResult>,
    /// Whether its checks have been started before.
    pub checks_begun: bool,
    /// Its work has left its worktree. All that remains is the final checks on the merged tree.
    pub is_merged: bool,
}

#[derive(Debug)]
pub(super) enum Stage {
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
    Listing,
    /// Its children are at work.
    Nested,
    Checking,
    /// It has passed in its worktree, and waits for its turn to merge.
    Ready,
    /// The files of the outer tree are being changed from the one to the other.
    Merging {
        before: Tree,
        after: Tree,
    },
    Judged(Option<Box<Failure>>),
}

impl Run {
    pub(super) fn advance(&self, node: NodeId, survey: &mut Survey<'_>) -> DueEvent {
        let Some(attempt) = self.attempt(node) else { return NOTHING_DUE };
        if survey.running_jobs.iter().any(|job| job.node() == Some(node)) {
            return NOTHING_DUE;
        }
        let lacks_worktree = self.nodes[node].worktree.as_ref().is_some_and(|worktree| !worktree.is_ready());
        let job = match &attempt.stage {
            Stage::Judged(failure) => {
                return self.found(
                    node,
                    Event::Attempt(AttemptEvent::Ended {
                        verdict: attempt.claim.clone(),
                        failure: failure.clone(),
                    }),
                );
            }
            Stage::Ready => {
                survey.requests.extend(self.is_next_to_merge(node).then_some(ResourceRequest::Merge(node)));
                return NOTHING_DUE;
            }
            Stage::Merging { .. } => Job::Merge(node),
            _ if lacks_worktree => Job::MakeWorktree(node),
            Stage::Due if self.instance(node).prompt().is_none() => Job::Command(node),
            Stage::Due => return self.paid(Job::Turn(node), node, survey),
            Stage::Compacting => return self.paid(Job::Compact(node), node, survey),
            Stage::InTurn { .. } => Job::Turn(node),
            Stage::InCommand => Job::Command(node),
            Stage::Unsure => {
                let detail = format!(
                    "phase `{}` was interrupted while it was publishing, and may or may not have published",
                    self.path(node)
                );
                return survey.halt(self.ending(node, Reason::PublishFailed, detail));
            }
            Stage::Faulted(fault) => return self.recover(node, attempt, fault, survey),
            Stage::Listing => Job::List(node),
            Stage::Nested => return self.advance_children(node, survey),
            Stage::Checking => Job::Checks(node),
        };
        survey.jobs.push(job);
        NOTHING_DUE
    }

    fn paid(&self, job: Job, node: NodeId, survey: &mut Survey<'_>) -> DueEvent {
        match (self.over_budget(node), self.paused_until.filter(|&until| survey.now < until)) {
            (Some(over), _) if over.is_the_items => {
                return self.found(node, Event::Attempt(AttemptEvent::Abandoned(over.ending)));
            }
            (Some(over), _) => return survey.halt(over.ending),
            (None, Some(until)) => survey.wake = Some(until),
            (None, None) => match self.overage_fault(survey.now) {
                Some(fault) => {
                    return self.found(node, Event::Turn(TurnEvent::Faulted { fault, progressed: false }));
                }
                None => survey.jobs.push(job),
            },
        }
        NOTHING_DUE
    }

    fn advance_children(&self, node: NodeId, survey: &mut Survey<'_>) -> DueEvent {
        let children = &self.nodes[node].children;
        let failure = if let Role::FanOut(for_each) = self.instance(node).role() {
            self.survey_items(node, survey)?;
            if !children.is_over() {
                return NOTHING_DUE;
            }
            self.failure_of_items(node, for_each)
        } else {
            self.survey_graph(Some(node), survey)?;
            let is_given_up = self.is_failing(Some(node))
                && children.running().len() == 0
                && self.next_always(Some(node)).is_none();
            if !children.is_over() && !is_given_up {
                return NOTHING_DUE;
            }
            self.failure_of(Some(node)).map(|ending| {
                let last = children.failed().filter_map(|child| self.nodes[child].failures.last());
                Failure::of_children(ending, last)
            })
        };
        match failure {
            Some(failure) => self.found(
                node,
                Event::Attempt(AttemptEvent::Ended { verdict: None, failure: Some(Box::new(failure)) }),
            ),
            None if !self.has_checks_due(node) => self.found(node, Event::Phase(PhaseEvent::ChildrenEnded)),
            None => {
                survey.requests.push(ResourceRequest::Check(node));
                NOTHING_DUE
            }
        }
    }

    /// The trees between which a merge that was cut off has to take the files.
    pub fn merge_in_progress(&self, node: NodeId) -> Option<(&Tree, &Tree)> {
        if let Stage::Merging { before, after } = &self.attempt(node)?.stage {
            Some((before, after))
        } else {
            None
        }
    }
}

impl Attempt {
    pub(super) fn new(stage: Stage, base: Tree, at: Timestamp) -> Self {
        Self {
            stage,
            base,
            awaits_base: false,
            heard_at: at,
            turns: 0,
            worked: Duration::ZERO,
            recovery_steps: 0,
            claim: None,
            outputs: None,
            cut_short: None,
            abandoned: None,
            observations: Vec::new(),
            denials: Vec::new(),
            has_called_tool: false,
            restored: BTreeSet::new(),
            command: None,
            checks_begun: false,
            is_merged: false,
        }
    }

    /// Whether it has failed already, so that its checks would tell nothing more.
    pub fn is_lost(&self) -> bool {
        self.abandoned.is_some() || self.command.as_ref().is_some_and(|command| !command.passed)
    }

    pub fn says_pass(&self) -> bool {
        self.claim.is_some() && !self.is_vetoed()
    }

    /// Whether it has been at work in its tree, and that has yet to be looked at.
    pub fn is_unchecked(&self) -> bool {
        use Stage::{Judged, Listing, Merging, Nested, Ready};
        !self.awaits_base && !matches!(self.stage, Listing | Nested | Ready | Merging { .. } | Judged(_))
    }

    #[deny(clippy::wildcard_enum_match_arm)]
    pub(super) fn apply(&mut self, event: &Event, at: Timestamp) {
        self.heard_at = at;
        self.has_called_tool |= matches!(event, Event::Tool(ToolEvent::Started { .. }));
        match event {
            Event::Turn(TurnEvent::Started { .. }) => {
                self.turns += 1;
                self.enter(Stage::InTurn { since: at }, at);
            }
            Event::Turn(TurnEvent::Ended(end)) => {
                self.cut_short.clone_from(&end.cut_short);
                self.claim = judge::last_word(self.claim.take(), &end.last_message);
                self.enter(Stage::Checking, at);
            }
            Event::Turn(TurnEvent::Paused) | Event::Run(RunEvent::Waiting { .. }) => {
                self.enter(Stage::Due, at)
            }
            Event::Turn(TurnEvent::Faulted { fault, progressed }) => {
                if *progressed {
                    self.recovery_steps = 0;
                }
                self.enter(Stage::Faulted(fault.clone()), at);
            }
            Event::Session(SessionEvent::CompactionNeeded) => {
                (self.stage, self.recovery_steps) = (Stage::Compacting, 1)
            }
            Event::Session(SessionEvent::Lost { .. }) => {
                // After such a fault, the attempt still has its pause to wait out.
                let must_wait = matches!(&self.stage, Stage::Faulted(fault) if matches!(fault.kind, FaultKind::Died | FaultKind::SessionGone));
                if !must_wait {
                    (self.stage, self.recovery_steps) = (Stage::Due, 2);
                }
            }
            Event::Attempt(AttemptEvent::Abandoned(ending)) => {
                (self.stage, self.abandoned) = (Stage::Checking, Some(ending.clone()))
            }
            Event::Agent(AgentEvent::VerdictGiven(claim)) => self.claim = Some(claim.clone()),
            Event::Attempt(AttemptEvent::OutputsGiven { outputs }) => self.outputs = Some(outputs.clone()),
            Event::Tool(ToolEvent::Observed(observation)) => self.observations.push(observation.clone()),
            Event::Tool(ToolEvent::Started { call, detail, denial: Some(denial) })
            | Event::Tool(ToolEvent::Denied { call, detail, denial })
                if self.denials.len() < DENIALS_KEPT =>
            {
                self.denials.push(format!("{} ({denial})", format!("{} {detail}", call.tool).trim_end()));
            }
            Event::Command(CommandEvent::Started) => self.stage = Stage::InCommand,
            Event::Command(CommandEvent::Ended(result)) => {
                (self.stage, self.command) = (Stage::Checking, Some(*result.clone()))
            }
            Event::Phase(PhaseEvent::ItemsListed { .. }) => self.stage = Stage::Nested,
            Event::Worktree(WorktreeEvent::MergeStarted { before, after }) => {
                self.stage = Stage::Merging { before: before.clone(), after: after.clone() }
            }
            Event::Check(CheckEvent::Restored { paths, .. }) => self.restored.extend(paths.iter().cloned()),
            Event::Check(CheckEvent::Started { .. }) if matches!(self.stage, Stage::Checking) => {
                self.checks_begun = true
            }
            Event::Run(
                RunEvent::Started(_)
                | RunEvent::Resumed(_)
                | RunEvent::Reloaded(_)
                | RunEvent::Ended { .. }
                | RunEvent::Settled { .. }
                | RunEvent::BaselineEnded { .. }
                | RunEvent::Assigned { .. },
            )
            | Event::Phase(
                PhaseEvent::AlreadyPassed
                | PhaseEvent::Skipped { .. }
                | PhaseEvent::Failed(_)
                | PhaseEvent::Reopened(_)
                | PhaseEvent::ItemsSelected { .. }
                | PhaseEvent::ChildrenEnded,
            )
            | Event::Worktree(
                WorktreeEvent::Ready { .. } | WorktreeEvent::Merged { .. } | WorktreeEvent::Conflicted { .. },
            )
            | Event::Attempt(
                AttemptEvent::Started { .. } | AttemptEvent::StepFailed(_) | AttemptEvent::Ended { .. },
            )
            | Event::Session(SessionEvent::Opened { .. } | SessionEvent::Compacted)
            | Event::Agent(
                AgentEvent::Message { .. }
                | AgentEvent::EvidenceNoted { .. }
                | AgentEvent::Chosen { .. }
                | AgentEvent::Delegated(_)
                | AgentEvent::CodexJob(_)
                | AgentEvent::Branched { .. }
                | AgentEvent::PullRequestOpened { .. }
                | AgentEvent::PullRequestMerged { .. }
                | AgentEvent::Explained(_)
                | AgentEvent::FindingNoted(_)
                | AgentEvent::Thought { .. },
            )
            | Event::Tool(
                ToolEvent::Started { .. }
                | ToolEvent::PermissionAsked { .. }
                | ToolEvent::PermissionGiven { .. }
                | ToolEvent::Denied { .. }
                | ToolEvent::Ended { .. },
            )
            | Event::Check(
                CheckEvent::Started { .. } | CheckEvent::AllEnded(_) | CheckEvent::Concluded { .. },
            )
            | Event::Turn(TurnEvent::Reminded { .. })
            | Event::Commit(_)
            | Event::Person(_)
            | Event::Approval(_)
            | Event::Spend(_)
            | Event::Notice(_) => {}
        }
    }

    pub(super) fn enter(&mut self, stage: Stage, at: Timestamp) {
        if let Stage::InTurn { since } = std::mem::replace(&mut self.stage, stage) {
            self.worked += (at - since).to_std().unwrap_or_default();
        }
    }
}
