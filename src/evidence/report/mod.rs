//! The state of a run for people and scripts: `report.json`, and what `status --json` prints.

mod activity;
mod delivery;
mod fold;
mod phase;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Deref;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;

pub use self::activity::set_label;
pub use self::delivery::FollowUpReport;
pub(super) use self::fold::attachments;
use crate::engine::{Ask, BaselineResult, Outline, Reason, Status};
use crate::facts::{
    Bearing, CheckResult, Claim, Commit, Digest, FileChange, Finding, Job, NodePath, Proof, PullRequest,
    RunId, SessionId, Spend, Subagent, Timestamp, Tree, Usage, Usd,
};
use crate::text;
use crate::workflow::{EvidenceCommit, Outputs, TASK};

/// The version of the report's format.
const SCHEMA: u32 = 1;
/// Stands for no named agent.
const NO_AGENT: &str = "default";
/// The conclusion of a run whose agent has said why it changed nothing.
const NOTHING_TO_CHANGE: &str = "nothing to change";

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Report {
    pub schema: u32,
    pub run_id: RunId,
    pub workflow: String,
    pub status: Status,
    pub reason: Option<Reason>,
    /// The reason in words.
    pub detail: Option<String>,
    /// The phase that the reason is about.
    pub stopped_in: Option<NodePath>,
    /// How it came out in the workflow's own words, if a phase with a `conclusion` has passed.
    pub conclusion: Option<String>,
    /// Whether the run passed, has a final `run` check, and all of those held on `tree`.
    pub verified: bool,
    /// What the tests show of the change from `start_tree` to `tree`. There is none until tests have run on `tree`, or in a
    /// workflow that has no agent and no claim.
    pub proof: Option<Proof>,
    /// Whether the model was scripted.
    pub rehearsal: bool,
    /// Whether it has a worktree of its own in place of the user's checkout.
    pub worktree: bool,
    /// The worker of a cluster that has it now.
    pub worker: Option<String>,
    pub tree: Tree,
    pub start_tree: Tree,
    #[serde(flatten)]
    pub spend: Spend,
    /// The cost is reckoned at Anthropic's list prices, though the requests went to another provider or through a gateway.
    pub cost_is_estimate: bool,
    pub budget_usd: Option<Usd>,
    pub models: Usage,
    /// Spend by named agent, with that of its subagents. Turns that ran as none are under `default`.
    pub agents: Usage,
    /// The project directory, relative to the top of the working tree.
    pub project: PathBuf,
    pub goal: String,
    pub inputs: BTreeMap<String, String>,
    pub labels: BTreeMap<String, String>,
    pub started_at: Timestamp,
    /// The time of the last event.
    pub updated_at: Timestamp,
    /// The time that the run has been going, without the gaps before resumes.
    pub duration_ms: u64,
    /// The approval that it has asked for, until that is given or refused.
    pub waiting_approval: Option<Ask>,
    /// The tool calls that wait for a person's permission.
    pub waiting_calls: Vec<WaitingCall>,
    /// No turn starts before this.
    pub waiting_until: Option<Timestamp>,
    /// From `start_tree` to `tree`, as of the last time that the run ended.
    pub changes: Vec<FileChange>,
    /// What a reader should know: changes of model or session, paths put back, and the like.
    pub warnings: Vec<String>,
    /// What the checks could see and the tree does not show. Any of it keeps a run from being verified.
    pub hidden: Vec<String>,
    /// Files that checks made, and that are not in the tree. Caches are not listed.
    pub by_products: Vec<String>,
    /// The final checks' tests before the agent started.
    pub baseline: Vec<BaselineResult>,
    /// Where the work was published.
    pub branch: Option<String>,
    pub commit: Option<Commit>,
    /// The last branch that a command of the agent's has made.
    pub agent_branch: Option<String>,
    /// The run's own, or else the last one that a command of the agent's has opened.
    pub pull_request: Option<PullRequest>,
    /// The branch that `autopilot land` has moved to `commit`.
    pub landed_on: Option<String>,
    /// Each time that `follow` or `land` has given it more to do.
    pub follow_ups: Vec<FollowUpReport>,
    /// What people have sent with `autopilot send`.
    pub messages: Vec<MessageReport>,
    /// Calls by tool.
    pub tools: BTreeMap<String, u32>,
    /// What the agents have recorded with the `finding` tool, the most severe first.
    pub findings: Vec<FindingReport>,
    pub subagents: Vec<Subagent>,
    /// Those of the Codex worker.
    pub codex_jobs: Vec<Job>,
    /// What the evidence does not hold.
    pub left_out: Vec<String>,
    /// Each time that it went on with an edited workflow, or with other inputs.
    pub reloads: Vec<ReloadReport>,
    pub phases: Vec<PhaseReport>,
    /// The way to each phase, as its place among each of its parents' children.
    #[serde(skip)]
    places: BTreeMap<NodePath, Vec<usize>>,
    #[serde(skip)]
    running: BTreeSet<NodePath>,
    /// Those whose turn or command is under way.
    #[serde(skip)]
    at_work: BTreeSet<Option<NodePath>>,
    /// The agent's, in full.
    #[serde(skip)]
    pub last_message: String,
    /// The last one that an agent has written.
    #[serde(skip)]
    pub(super) commit_message: Option<String>,
    /// The tree on `branch`.
    #[serde(skip)]
    pub published_tree: Option<Tree>,
    #[serde(skip)]
    pub evidence_commit: EvidenceCommit,
    #[serde(skip)]
    pub(super) short_listing: Option<String>,
    /// The blob with the patch between two trees, from the last time that the run ended.
    #[serde(skip)]
    pub(super) diff: Option<([Tree; 2], Digest)>,
    /// The results of checks outside items, by the phase that declares them and the tree that they judged.
    #[serde(skip)]
    results: BTreeMap<(NodePath, Tree), Vec<CheckResult>>,
    /// Whether it has ever waited for a worker, or had one.
    #[serde(skip)]
    pub is_on_cluster: bool,
    #[serde(skip)]
    workflow_digest: Digest,
    #[serde(skip)]
    adopted_session: Option<SessionId>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct WaitingCall {
    /// What `--call` takes. No other call of the run has it.
    pub number: u64,
    pub phase: Option<NodePath>,
    pub tool: String,
    pub detail: String,
    /// The rest of its input, such as the text that it would write.
    pub content: String,
    pub tool_use_id: String,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct MessageReport {
    pub id: String,
    pub at: Timestamp,
    pub text: String,
    /// The phase whose turn was given it, if any was.
    pub heard_in: Option<NodePath>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct FindingReport {
    #[serde(flatten)]
    pub finding: Finding,
    pub phase: Option<NodePath>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct ReloadReport {
    pub at: Timestamp,
    /// The file of the evidence that holds the workflow as it was before.
    pub before: String,
    /// Whether the workflow itself had changed.
    pub is_edit: bool,
    /// The inputs that got another value, each with the old one and the new.
    pub changed_inputs: BTreeMap<String, [String; 2]>,
    /// The phases that had begun, and started afresh.
    pub invalidated: Vec<NodePath>,
    pub removed: Vec<NodePath>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct PhaseReport {
    /// Its whole path, such as `migrate[a]/qa`.
    pub name: NodePath,
    /// Its value, if it is an item.
    pub item: Option<String>,
    pub status: PhaseStatus,
    /// Whether it is a failed item that a person has chosen to go on without.
    pub given_up: bool,
    /// Why it was skipped, or makes no more attempts.
    pub detail: Option<String>,
    pub reason: Option<Reason>,
    pub needs: Vec<NodePath>,
    pub on_fail: Option<NodePath>,
    /// What sets it apart: `for_each`, `worktree` and the like.
    pub traits: Vec<String>,
    /// The tree that a person last approved it on.
    pub approved_tree: Option<Tree>,
    pub attempts: u32,
    pub session_id: Option<SessionId>,
    /// With that of its children.
    #[serde(flatten)]
    pub spend: Spend,
    pub duration_ms: u64,
    pub outputs: Outputs,
    /// The latest result of each check.
    pub checks: Vec<CheckReport>,
    pub history: Vec<AttemptReport>,
    /// Its items, or the phases of its workflow.
    pub children: Vec<PhaseReport>,
    #[serde(skip)]
    pub(super) outline: Outline,
    /// The blobs of what its agent has saved in its directory, by name.
    #[serde(skip)]
    pub(super) files: BTreeMap<String, Digest>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PhaseStatus {
    Pending,
    /// It has asked for a person's approval.
    Waiting,
    Running,
    Passed,
    Failed,
    Stalled,
    /// Its condition does not hold, or a pilot leaves it out.
    Skipped,
    /// The run stopped during the attempt. A resume goes on with it.
    Interrupted,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct AttemptReport {
    pub attempt: u32,
    pub visit: u32,
    pub status: PhaseStatus,
    /// Why it failed.
    pub failure: Option<String>,
    pub fingerprint: Option<Digest>,
    /// What the agent said of the work, if it gave a verdict.
    pub verdict: Option<Claim>,
    /// The named agent that it ran as.
    pub agent: Option<String>,
    /// The start of the agent's last message.
    pub said: Option<String>,
    #[serde(skip)]
    pub(super) said_in_full: String,
    pub session_id: Option<SessionId>,
    #[serde(flatten)]
    pub spend: Spend,
    pub started_at: Timestamp,
    /// How long the run had been going by then.
    pub offset_ms: u64,
    pub duration_ms: u64,
    pub tool_calls: u32,
    pub denials: u32,
    /// Faults of the API or of the agent's process.
    pub faults: u32,
    /// `main`, or the worktree that it worked in.
    pub workspace: String,
    pub start_tree: Tree,
    /// The tree that its checks judged.
    pub tree: Option<Tree>,
    pub checks: Vec<CheckReport>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct CheckReport {
    #[serde(flatten)]
    pub result: CheckResult,
    /// Relative to the run's evidence.
    pub log: Option<String>,
}

impl Deref for CheckReport {
    type Target = CheckResult;

    fn deref(&self) -> &CheckResult {
        &self.result
    }
}

/// What a reviewer should look at first among changed files. A proof says more of edited tests than a warning could.
pub fn cautions_of(changes: &[FileChange], has_proof: bool) -> Vec<String> {
    let line = |(bearing, what): (Bearing, &str)| {
        let paths: Vec<&String> = changes
            .iter()
            .filter(|change| change.bears_on == Some(bearing))
            .map(|change| &change.path)
            .collect();
        (!paths.is_empty()).then(|| format!("{what}: {}", text::some_of(&paths, 10)))
    };
    [
        (Bearing::Test, "existing tests were edited"),
        (Bearing::TestSetup, "files that define the test command were changed"),
    ]
    .into_iter()
    .skip(usize::from(has_proof))
    .filter_map(line)
    .collect()
}

pub(super) fn headline(
    status: Status,
    reason: Option<Reason>,
    verified: bool,
    conclusion: Option<&str>,
) -> String {
    let conclusion = conclusion.map(|conclusion| format!(" ({conclusion})")).unwrap_or_default();
    match (status, reason) {
        (Status::Passed, _) if verified => format!("passed{conclusion}, verified"),
        (Status::Passed, _) => format!("passed{conclusion}, not verified"),
        (status, Some(reason)) => format!("{status} ({reason})"),
        (status, None) => status.to_string(),
    }
}

impl Report {
    pub fn is_at_work(&self) -> bool {
        !self.at_work.is_empty()
    }

    /// If a fan-out has passed with items left to do: how many it has tried, and how many it has in all.
    pub fn pilot(&self) -> Option<(usize, usize)> {
        let mut passed = self.all_phases().filter(|it| it.fans_out() && it.status == PhaseStatus::Passed);
        passed.find_map(|PhaseReport { children, .. }| {
            let tried = children.iter().filter(|item| item.status != PhaseStatus::Skipped).count();
            (tried < children.len()).then_some((tried, children.len()))
        })
    }

    /// A line for each message that came too late for the last turn.
    pub fn unheard_messages(&self) -> Vec<String> {
        let unheard =
            self.messages.iter().filter(|it| it.heard_in.is_none() && self.status == Status::Passed);
        unheard
            .map(|it| format!("the agent never got this message: {}", text::one_line(&it.text, 200)))
            .collect()
    }

    /// The request that a person can answer. None can be while the files, changed since it was made, fail their checks.
    pub fn open_approval(&self) -> Option<&Ask> {
        self.waiting_approval.as_ref().filter(|_| self.reason != Some(Reason::FinalCheckFailed))
    }

    /// Whether the run's last process did not get to say what it had changed, or has yet to.
    pub fn may_have_unseen_changes(&self) -> bool {
        self.status == Status::Running || self.reason == Some(Reason::ProcessDied)
    }

    /// Whether the work has landed, or its pull request is merged or closed.
    pub fn is_closed(&self) -> bool {
        self.landed_on.is_some() || self.pull_request.as_ref().is_some_and(|it| !it.is_open())
    }

    /// What has to be said after the cost, if that is not what was paid.
    pub fn remark_on_cost(&self) -> &'static str {
        match self.spend.cost_usd {
            _ if self.rehearsal => " (scripted, so nothing was paid)",
            Some(_) if self.cost_is_estimate => " (an estimate at Anthropic's prices)",
            Some(_) | None => "",
        }
    }

    pub fn duration(&self) -> Duration {
        Duration::from_millis(self.duration_ms)
    }

    /// `passed, verified`, or `stalled (STALLED_SAME_BLOCKER)`.
    pub fn headline(&self) -> String {
        headline(self.status, self.reason, self.verified, self.conclusion.as_deref())
    }

    /// What a reviewer should look at first, even if the run passed.
    pub fn cautions(&self) -> Vec<String> {
        let mut cautions =
            cautions_of(&self.changes, self.proof.as_ref().is_some_and(|it| it.unknown_because.is_none()));
        cautions.extend(self.all_phases().filter(|phase| phase.fans_out()).flat_map(PhaseReport::cautions));
        let publishers = self
            .phases
            .iter()
            .filter(|it| it.status == PhaseStatus::Passed && it.traits.iter().any(|word| word == "publish"));
        let outdated = publishers.filter(|it| {
            self.follow_ups.is_empty()
                && it
                    .history
                    .last()
                    .is_some_and(|it| it.start_tree != self.tree && it.tree.as_ref() != Some(&self.tree))
        });
        cautions.extend(outdated.map(|PhaseReport { name, .. }| format!("the files have changed since phase `{name}` published them; to publish them as they are now, \
             resume with --from {name}")));
        cautions.extend(self.reloads.iter().map(|reload| reload.in_words()));
        for caution in self.all_phases().flat_map(|phase| &phase.checks).flat_map(|check| check.cautions()) {
            if !cautions.contains(&caution) {
                cautions.push(caution);
            }
        }
        cautions.extend(self.baseline.iter().filter_map(|baseline| baseline.gap.clone()));
        let by_products = text::some_of(&self.by_products, 10);
        cautions.extend(
            (!by_products.is_empty())
                .then(|| format!("the checks created files that are not part of the verified work; if you commit them, the gate \
             will fail: {by_products}")),
        );
        cautions
    }

    /// Each phase, and after it its children.
    pub fn all_phases(&self) -> impl Iterator<Item = &PhaseReport> {
        self.phases.iter().flat_map(PhaseReport::with_children)
    }

    pub fn phase(&self, path: &NodePath) -> Option<&PhaseReport> {
        let (first, rest) = self.places.get(path)?.split_first()?;
        rest.iter().try_fold(self.phases.get(*first)?, |phase, &place| phase.children.get(place))
    }

    /// The result of a final check on the run's tree, if it has run on that.
    pub fn final_result(&self, phase: &NodePath, check: &str) -> Option<&CheckResult> {
        self.results.get(&(phase.clone(), self.tree.clone()))?.iter().rfind(|result| result.is_of(check))
    }

    /// The last attempt in which an agent was at work.
    pub fn last_turn(&self) -> Option<&AttemptReport> {
        let attempts = self.all_phases().flat_map(|phase| &phase.history);
        attempts.filter(|attempt| attempt.session_id.is_some()).max_by_key(|attempt| attempt.started_at)
    }

    /// The conversation that it was last in, or was started to go on with.
    pub fn session(&self) -> Option<&SessionId> {
        self.last_turn().and_then(|attempt| attempt.session_id.as_ref()).or(self.adopted_session.as_ref())
    }

    /// Spend by agent, if any had a name.
    pub fn named_agents(&self) -> impl Iterator<Item = (&String, &Spend)> {
        self.agents.0.iter().filter(|_| self.agents.0.keys().any(|name| name != NO_AGENT))
    }

    /// How many phases and items it has.
    pub fn size(&self) -> usize {
        self.places.len()
    }

    pub fn running(&self) -> impl Iterator<Item = &PhaseReport> {
        self.running.iter().filter_map(|path| self.phase(path))
    }

    fn skipped_with_finals(&self) -> Option<&PhaseReport> {
        self.all_phases().find(|it| {
            it.status == PhaseStatus::Skipped && it.outline.is_final && it.name.first_item().is_none()
        })
    }

    /// The last output named `reason` up to the phase that gave the conclusion, such as why triage found nothing to change.
    fn reason_given(&self) -> Option<&str> {
        let concludes =
            |phase: &PhaseReport| phase.status == PhaseStatus::Passed && phase.outline.conclusion.is_some();
        let last = self.phases.iter().rposition(concludes)?;
        self.phases[..=last].iter().rev().find_map(|phase| phase.outputs.get("reason")?.as_str())
    }

    /// The agent's reason, if it has found nothing to change or is blocked.
    pub fn reason_for_no_work(&self) -> Option<String> {
        let is_unchanged =
            self.status == Status::Passed && self.tree == self.start_tree && self.conclusion.is_some();
        let blocked = self.stopped_in.as_ref().filter(|_| self.reason == Some(Reason::Blocked));
        let claim = blocked.and_then(|path| self.phase(path)?.history.last()?.verdict.as_ref());
        // A bare `VERDICT: BLOCKED` has the reason above it.
        let said =
            claim.map(|it| if it.summary.is_empty() { it.findings.join("\n") } else { it.summary.clone() });
        said.map(|said| format!("blocked: {said}").trim_end_matches([':', ' ']).to_owned())
            .or_else(|| self.explanation().filter(|_| is_unchanged))
    }

    /// Why the run has the status that it has.
    pub fn explanation(&self) -> Option<String> {
        match self.status {
            Status::Passed if self.verified => {
                Some(format!("the final checks passed on tree {:.12}", self.tree))
            }
            Status::Passed if !self.hidden.is_empty() => Some(format!(
                "the checks could see files that a commit would not hold: {}",
                text::some_of(&self.hidden, 5)
            )),
            Status::Passed
                if let Some(reason) = self.proof.as_ref().and_then(Proof::reason_for_no_change) =>
            {
                Some(format!("{NOTHING_TO_CHANGE}: {}", text::one_line(reason, 500)))
            }
            Status::Passed
                if let Some(why) = self.proof.as_ref().and_then(|proof| proof.unknown_because.as_ref()) =>
            {
                Some(format!("nothing is proven: {why}"))
            }
            Status::Passed
                if let Some((conclusion, reason)) = self.conclusion.as_ref().zip(self.reason_given()) =>
            {
                Some(format!("{conclusion}: {}", text::one_line(reason, 500)))
            }
            Status::Passed => Some(match self.skipped_with_finals() {
                Some(phase) => format!("phase `{}` was skipped, so its final checks did not run", phase.name),
                None if self.workflow == TASK => "no check was given, so nothing is proven".to_owned(),
                None => {
                    "the workflow has no `run` check with `final = true`, so nothing is proven about the work"
                        .to_owned()
                }
            }),
            _ => self.detail.clone(),
        }
    }
}

impl ReloadReport {
    pub fn in_words(&self) -> String {
        let change = |(name, [old, new]): (&String, &[String; 2])| {
            let [old, new] = [old, new].map(|value| match value.is_empty() {
                true => "nothing".to_owned(),
                false => format!("`{}`", text::one_line(value, 100)),
            });
            format!("the input `{name}` was changed from {old} to {new}")
        };
        let edit =
            format!("the workflow was edited and reloaded, and the earlier version is in {}", self.before);
        let changes = self.is_edit.then_some(edit).into_iter().chain(self.changed_inputs.iter().map(change));
        Vec::from_iter(changes.chain(super::wording::effects_of_reload(&self.invalidated, &self.removed)))
            .join("; ")
    }
}

impl fmt::Display for PhaseStatus {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(out)
    }
}
