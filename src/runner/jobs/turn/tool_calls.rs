//! A turn's tool calls: decides on each, and journals it.
//!
//! An answer is given only after its event is in the journal. If that fails there is none, and the tool does not run.

use std::collections::BTreeMap;
use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use serde_json::Value;

use super::observing::Observing;
use super::serving::Server;
use crate::agent::{Answer, Options, Ticket, ToolResult, ToolStep, ToolUse, account_tool_denial};
use crate::backend::{Backend, Capability};
use crate::confine::{self, Confinement};
use crate::engine::{self, AgentEvent, AttemptEvent, Event, ToolEvent};
use crate::environment::PhaseContext;
use crate::error::HarnessError;
use crate::facts::{Action, Observation, ObservedOutcome};
use crate::policy::{Guard, ToolAllowlist};
use crate::runner::jobs::checks::{self, Plan};
use crate::runner::jobs::context::JobContext;
use crate::runner::jobs::{approval, approval_preview, prompt};
use crate::shell::{self, GitActions};
use crate::text;
use crate::tools::{self, ToolCall, ToolOutcome};
use crate::workflow::{AgentSettings, EVIDENCE_DIR, KNOWLEDGE, Permissions};
use crate::workspace::Workspace;

const DETAIL_CHARACTERS: usize = 500;

type Answered = Result<(Ticket, Answer), HarnessError>;

pub struct ToolCalls {
    job: JobContext,
    phase: PhaseContext,
    settings: AgentSettings,
    guard: Guard,
    /// Of the main agent, and of each kind of subagent, that has only some tools.
    allowlists: BTreeMap<Option<String>, ToolAllowlist>,
    /// What needs no permission, for an agent that does not know `allowed_tools` itself.
    permitted: Option<ToolAllowlist>,
    server: Server,
    observing: Rc<Observing>,
    plan: Plan,
    holds_policy: bool,
    /// A call that the policy denies, made unasked by an agent that was relied on to ask. It fails the attempt.
    pub breach: Option<String>,
    /// What the agent is to be told before its next request.
    pub notices: Vec<String>,
    /// What holds the agent's commands, unless its own sandbox does.
    confinement: Option<Confinement>,
    /// Answers that are on their way. The turn goes on meanwhile.
    pub pending: FuturesUnordered<LocalBoxFuture<'static, Answered>>,
}

impl ToolCalls {
    pub fn new(
        job: JobContext,
        phase: &PhaseContext,
        options: &Options,
        plan: Plan,
    ) -> Result<Self, minijinja::Error> {
        let guard = job.context.agent_guard(phase, options);
        // A server that the workflow declares for the phase is meant for whichever agent runs it.
        let servers = options.settings.mcp_servers.keys().map(|name| format!("mcp__{name}"));
        let own =
            options.settings.tools.clone().map(|tools| (None, tools.into_iter().chain(servers).collect()));
        let theirs =
            job.context.agents.limits(&phase.instance).into_iter().map(|(name, tools)| (Some(name), tools));
        let backend = options.settings.driver.backend;
        let allowlist =
            if backend == Backend::Codex { ToolAllowlist::reading_by_shell } else { ToolAllowlist::new };
        let readers = ["Read", "Grep", "Glob"].map(String::from);
        Ok(Self {
            permitted: (backend != Backend::Claude)
                .then(|| allowlist([&options.settings.allowed_tools[..], &readers].concat())),
            allowlists: own.into_iter().chain(theirs).map(|(who, tools)| (who, allowlist(tools))).collect(),
            server: Server::new(job.clone(), phase, options.tools.clone()),
            job,
            phase: phase.clone(),
            settings: options.settings.clone(),
            guard,
            observing: Rc::new(Observing::new(phase, options.exit_codes.clone())?),
            plan,
            holds_policy: options.settings.driver.has(Capability::Policy),
            breach: None,
            notices: Vec::new(),
            confinement: options.confinement.clone().filter(|_| !options.sandbox),
            pending: FuturesUnordered::new(),
        })
    }

    pub fn phase(&self) -> &PhaseContext {
        &self.phase
    }

    pub fn workspace(&self) -> &Workspace {
        &self.plan.read_only.workspace
    }

    /// The answer, if one is due, will come from `pending`.
    pub async fn handle(&mut self, step: ToolStep, may_spend: bool) -> Result<(), HarnessError> {
        match step {
            ToolStep::Wanted(ticket, tool_use) => self.later(ticket, self.before(tool_use, may_spend)),
            // Claude Code asks about every path that leads into `.git`, whatever its rules allow.
            ToolStep::NeedsPermission(ticket, tool_use)
                if self.is_allowed_on_notes(&tool_use) && self.denial(&tool_use).is_none() =>
            {
                self.later(ticket, async { Ok(Answer::Allow { time_limit: None }) });
            }
            ToolStep::NeedsPermission(ticket, tool_use) => {
                let (call, denial) = (self.for_caller(&tool_use), self.denial(&tool_use));
                let (job, observing) = (self.job.clone(), Rc::clone(&self.observing));
                self.later(ticket, async move {
                    let answer = permission(&job, &tool_use, call, denial).await?;
                    if matches!(answer, Answer::Deny(_)) {
                        observing.forget(&tool_use);
                    }
                    Ok(answer)
                });
            }
            ToolStep::Denied(tool_use, by_hook) => {
                self.observing.forget(&tool_use);
                let reason = match by_hook.map(|said| self.job.context.secrets.redact(&said).into_owned()) {
                    Some(said) => {
                        format!("one of your hooks blocks it: {}", text::one_line(&said, DETAIL_CHARACTERS))
                    }
                    None => "the agent's own permission rules deny it".to_owned(),
                };
                deny(&self.job, &tool_use, reason).await?;
            }
            ToolStep::Ended(ticket, tool_use, result) => {
                let telling = self.tell(&tool_use, &result);
                self.after(tool_use, *result).await?;
                self.later(ticket, telling);
            }
            ToolStep::Unasked(tool_use, result) => {
                let (detail, call) = (detail(&self.job, &tool_use), tool_use.call.clone());
                if let Some(why) =
                    self.denial(&tool_use).filter(|_| !result.failed || result.exit_code.is_some())
                {
                    let text = format!(
                        "the agent ran {} {detail} without asking for permission, although {why}",
                        call.tool
                    );
                    if self.holds_policy {
                        self.breach = Some(text.clone());
                    }
                    self.job.record(Event::warning(text)).await?;
                }
                self.job.record(Event::Tool(ToolEvent::Started { call, detail, denial: None })).await?;
                self.observing.forget(&tool_use);
                self.after(tool_use, result).await?;
            }
            ToolStep::Called { ticket, name, arguments } => {
                let serving = self.server.serve(&name, arguments, &mut self.plan);
                self.later(ticket, serving.map(|reply| reply.map(Answer::Result)));
            }
        }
        Ok(())
    }

    /// Lets the calls that are still being judged reach the journal, and the worker's jobs say what they have spent.
    /// Each job does so within a few seconds.
    pub async fn finish(&mut self) -> Result<(), HarnessError> {
        let mut judged = std::pin::pin!(self.job.wait_for_user_work_checks());
        loop {
            tokio::select! {
                biased;
                Some(answered) = self.pending.next() => drop(answered?),
                () = &mut judged => break,
            }
        }
        while self.server.end_jobs() && self.pending.next().await.transpose()?.is_some() {}
        Ok(())
    }

    /// Tells the agent and the user of the writes that, going by `output`, were refused.
    pub async fn note_refusals(&mut self, output: &str) -> Result<(), HarnessError> {
        let Some(confinement) = &self.confinement else { return Ok(()) };
        let refused = confinement.refused_in(output, self.plan.read_only.workspace.project());
        for notice in refused.iter().map(|path| confine::refusal_message(path)) {
            self.notices.extend(Some(notice).filter(|it| !self.notices.contains(it)));
        }
        self.job.warn_of_refused(&refused).await
    }

    /// Whether it is a file tool on the notes of a phase, or a command that names them and that `allowed_tools` allows.
    fn is_allowed_on_notes(&self, ToolUse { call, action, .. }: &ToolUse) -> bool {
        let Action::Command(line) = action else { return self.guard.is_about_notes(action) };
        line.contains(&format!("{EVIDENCE_DIR}/{}/", self.job.context.parameters.run_id))
            && ToolAllowlist::new(self.settings.allowed_tools.clone()).denial(&call.tool, action).is_none()
    }

    fn denial(&self, ToolUse { call, action, .. }: &ToolUse) -> Option<String> {
        match action {
            Action::Harness(tool)
                if call.subagent.is_some()
                    && [tools::VERDICT, tools::OUTPUTS, tools::EXPLAIN].contains(&&**tool) =>
            {
                Some("only the main agent may call this tool; report back to it".to_owned())
            }
            _ if let Some(why) = account_tool_denial(&self.settings, &call.tool) => Some(why),
            _ => self.guard.denial(action).or_else(|| {
                self.allowlists
                    .get(&call.subagent.as_deref().map(crate::catalog::plain_name))?
                    .denial(&call.tool, action)
            }),
        }
    }

    fn before(
        &self,
        tool_use: ToolUse,
        may_spend: bool,
    ) -> impl Future<Output = Result<Answer, HarnessError>> + use<> {
        let is_past_cap = tool_use.action == Action::Delegate && !may_spend;
        let mut denial = is_past_cap
            .then(|| "the run may not spend any more for now; try again if it goes on".to_owned())
            .or_else(|| self.denial(&tool_use));
        let line = if let Action::Command(line) = &tool_use.action { Some(line) } else { None };
        let observing = Rc::clone(&self.observing);
        let path_in_other_tree = line.and_then(|line| self.guard.path_in_other_tree(line));
        let refused = match &tool_use.action {
            Action::Write(paths) => paths.iter().filter_map(|path| self.guard.refused_write(path)).collect(),
            _ => Vec::new(),
        };
        let (job, workspace, line) = (self.job.clone(), self.plan.read_only.workspace.clone(), line.cloned());
        let asked = (denial.is_none() && !job.context.extensions.before.is_empty())
            .then(|| self.for_caller(&tool_use));
        let is_permitted =
            self.permitted.as_ref().map(|it| it.denial(&tool_use.call.tool, &tool_use.action).is_none());
        let to_ask_about = (is_permitted == Some(false)).then(|| self.for_caller(&tool_use));
        async move {
            if let Some(line) = line.filter(|_| denial.is_none()) {
                // The user may have stashed or switched since the last command.
                job.restore_user_work().await?;
                denial = job.denial_of(&line, workspace.clone()).await?;
            }
            if let Some(call) = asked.filter(|_| denial.is_none()) {
                denial = job.context.extensions.denial(call).await;
            }
            if let (Action::Write(paths), None) = (&tool_use.action, &denial) {
                job.note_editing(&workspace, paths, true).await?;
            }
            let detail = detail(&job, &tool_use);
            job.record(Event::Tool(ToolEvent::Started {
                call: tool_use.call.clone(),
                detail,
                denial: denial.clone(),
            }))
            .await?;
            job.warn_of_refused(&refused).await?;
            if let Some(path) = path_in_other_tree.filter(|_| denial.is_none()) {
                let path = path.display();
                let text = format!(
                    "the agent used {path}, which is in another working tree, such as your checkout, and not in the \
             one that this phase works in"
                );
                job.record(Event::warning(text)).await?;
            }
            if let Some(reason) = denial {
                return Ok(Answer::Deny(reason));
            }
            let is_auto = job.context.permissions() == Permissions::Auto;
            if let Some(call) = to_ask_about.filter(|_| !is_auto)
                && let refusal @ Answer::Deny(_) = permission(&job, &tool_use, call, None).await?
            {
                return Ok(refusal);
            }
            let time_limit = observing.begin(&tool_use).await?;
            Ok(if is_auto || is_permitted.is_some() {
                Answer::Allow { time_limit }
            } else {
                Answer::Proceed { time_limit }
            })
        }
    }

    /// Lets the calling program's hooks see the result before the agent goes on.
    fn tell(
        &self,
        tool_use: &ToolUse,
        result: &ToolResult,
    ) -> impl Future<Output = Result<Answer, HarnessError>> + use<> {
        let job = self.job.clone();
        let told = (!job.context.extensions.after.is_empty()).then(|| {
            let output =
                result.output.as_deref().map(|output| job.context.secrets.redact(output).into_owned());
            (
                self.for_caller(tool_use),
                ToolOutcome { failed: result.failed, exit_code: result.exit_code, output },
            )
        });
        async move {
            if let Some((call, outcome)) = told
                && let Err(why) = job.context.extensions.tell(call, outcome).await
            {
                job.record(Event::warning(format!("the calling program's hook failed: {why}"))).await?;
            }
            Ok(Answer::Proceed { time_limit: None })
        }
    }

    async fn after(&mut self, tool_use: ToolUse, result: ToolResult) -> Result<(), HarnessError> {
        self.job.context.look_for_secrets_named_by(&tool_use.action, self.workspace()).await;
        let ToolResult { failed, exit_code, duration_ms, ref output, ref errors } = result;
        self.job
            .record(Event::Tool(ToolEvent::Ended {
                call: tool_use.call.clone(),
                failed,
                exit_code,
                duration_ms,
            }))
            .await?;
        if !matches!(&tool_use.action, Action::Read(_))
            && !matches!(&tool_use.action, Action::Harness(name) if name == KNOWLEDGE)
        {
            self.server.files_may_have_changed();
            self.notices.extend(self.job.restore_user_work().await?);
        }
        if let Action::Write(paths) = &tool_use.action {
            self.job.note_editing(&self.plan.read_only.workspace, paths, false).await?;
        }
        self.note_observations(&tool_use, &result).await?;
        let Action::Command(line) = &tool_use.action else { return Ok(()) };
        self.note_refusals(&Vec::from_iter(output.iter().chain(errors).map(String::as_str)).join("\n"))
            .await?;
        if !failed {
            self.follow(shell::moves(line, output.as_deref().unwrap_or_default())).await?;
        }
        Ok(())
    }

    async fn note_observations(
        &mut self,
        tool_use: &ToolUse,
        result: &ToolResult,
    ) -> Result<(), HarnessError> {
        for (check, mut sighting) in self.observing.end(tool_use, result).await? {
            if let ObservedOutcome::Succeeded { last_line, .. } = &mut sighting {
                *last_line = text::one_line(&self.job.context.secrets.redact(last_line), DETAIL_CHARACTERS);
            }
            let observation = Observation { check, command: detail(&self.job, tool_use), sighting };
            self.plan.due.observations.push(observation.clone());
            self.job.record(Event::Tool(ToolEvent::Observed(observation))).await?;
        }
        Ok(())
    }

    /// Takes the reasons that are written in a message, as an agent without tools gives them.
    pub async fn take_written_explanations(&mut self, message: &str) -> Result<(), HarnessError> {
        for explanation in engine::written_explanations(message) {
            self.plan.due.explanations.push(explanation.clone());
            self.job.record(Event::Agent(AgentEvent::Explained(explanation))).await?;
        }
        Ok(())
    }

    /// What to tell an agent that is about to end its turn with `last_message`, if it still owes a run of some command.
    pub async fn reminder(&self, last_message: &str) -> Result<Option<String>, HarnessError> {
        let is_owed = self.breach.is_none() && engine::owes_observations(self.server.claim(), last_message);
        if is_owed {
            checks::missing_observations(&self.job, &self.phase, &self.plan).await
        } else {
            Ok(None)
        }
    }

    async fn follow(
        &self,
        GitActions { branch, has_branched, pull_request, merged }: GitActions,
    ) -> Result<(), HarnessError> {
        let branch = match branch {
            Some(name) if has_branched && !name.contains(['$', '`']) => Some(name),
            Some(name) => {
                let current = self.plan.read_only.workspace.current_branch().await;
                current.filter(|current| *current == name || name.contains(['$', '`']))
            }
            None => None,
        };
        let events = [
            branch.map(|branch| Event::Agent(AgentEvent::Branched { branch })),
            pull_request.map(|url| Event::Agent(AgentEvent::PullRequestOpened { url })),
            merged.map(|number| Event::Agent(AgentEvent::PullRequestMerged { number })),
        ];
        for event in events.into_iter().flatten() {
            self.job.record(event).await?;
        }
        Ok(())
    }

    /// From the last message of an agent that has no tools. Says what is wrong with them, if anything is.
    pub async fn take_written_outputs(&self, message: &str) -> Result<Option<String>, HarnessError> {
        let (declared, mut lines) = (&self.phase.instance.phase().outputs, message.lines().rev());
        let written =
            lines.find_map(|line| line.trim_matches(['`', '*', ' ']).strip_prefix(prompt::OUTPUTS_LINE));
        match written.filter(|_| !declared.is_empty()).map(|written| declared.read(written)) {
            Some(Ok(outputs)) => {
                self.job.record(Event::Attempt(AttemptEvent::OutputsGiven { outputs })).await.map(|_| None)
            }
            Some(Err(why)) => Ok(Some(format!("the agent's outputs are invalid: {why}"))),
            None => Ok(None),
        }
    }

    /// The call as the calling program's hooks see it.
    fn for_caller(&self, ToolUse { call, input, .. }: &ToolUse) -> ToolCall {
        let (tool, subagent) = (call.tool.clone(), call.subagent.clone());
        ToolCall { tool, input: Value::clone(input), phase: self.phase.instance.path.to_string(), subagent }
    }

    fn later(&self, ticket: Ticket, answer: impl Future<Output = Result<Answer, HarnessError>> + 'static) {
        self.pending.push(async move { Ok((ticket, answer.await?)) }.boxed_local());
    }
}

/// Redacted before it is cut, since half a secret would no longer be known for one.
fn detail(job: &JobContext, tool_use: &ToolUse) -> String {
    text::one_line(&job.context.secrets.redact(&tool_use.detail), DETAIL_CHARACTERS)
}

async fn permission(
    job: &JobContext,
    tool_use: &ToolUse,
    call: ToolCall,
    denial: Option<String>,
) -> Result<Answer, HarnessError> {
    let denial = match (denial, job.context.permissions()) {
        (Some(reason), _) => reason,
        (None, Permissions::Auto) => return Ok(Answer::Allow { time_limit: None }),
        (None, Permissions::Allowlist) => "it is not in `allowed_tools`".to_owned(),
        (None, Permissions::Ask) if job.context.extensions.permission.is_some() => {
            match job.context.extensions.refusal(call).await {
                Some(reason) => reason,
                None => return Ok(Answer::Allow { time_limit: None }),
            }
        }
        (None, Permissions::Ask) => {
            // In full: nobody should allow a command of which they have seen only the start.
            let shown = [&tool_use.detail, &approval_preview::content_of(tool_use)];
            let shown = shown.map(|text| job.context.secrets.redact(text).into_owned());
            match approval::permission(job, tool_use.call.clone(), shown).await? {
                Some(reason) => reason,
                None => return Ok(Answer::Allow { time_limit: None }),
            }
        }
    };
    deny(job, tool_use, denial).await
}

async fn deny(job: &JobContext, tool_use: &ToolUse, denial: String) -> Result<Answer, HarnessError> {
    let detail = detail(job, tool_use);
    job.record(Event::Tool(ToolEvent::Denied {
        call: tool_use.call.clone(),
        detail,
        denial: denial.clone(),
    }))
    .await?;
    Ok(Answer::Deny(denial))
}
