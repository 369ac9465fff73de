//! One turn: gets a session, sends the prompt, and journals what comes back until the turn ends.

mod codex_worker;
mod observing;
mod serving;
mod tool_calls;

use std::time::Duration;

use futures_util::StreamExt;
use tokio::time::{Instant, sleep_until};

pub use self::codex_worker::options as worker_options;
use self::tool_calls::ToolCalls;
use super::checks::Plan;
use super::context::{JobContext, JobResult, Message};
use super::results::unless_stopped;
use super::sessions::Sessions;
use super::{prompt, services};
use crate::agent::{Answer, Cap, Opening, Options, Output, Prompt, Session, TurnOutcome};
use crate::backend::{Backend, Capability};
use crate::engine::{
    self, AgentEvent, Body, Event, NodeId, Run, SessionEvent, SpendEvent, TurnEnd, TurnEvent,
};
use crate::error::HarnessError;
use crate::facts::{Digest, Fault, FaultKind, SessionId, Usage};
use crate::rehearsal::REMINDER;
use crate::runner::context::host;
use crate::text;

/// How long an interrupted turn gets to say what it spent, before its process is ended.
const INTERRUPT_GRACE: Duration = Duration::from_secs(2);

/// What the turn needs to know of the run, taken when it is asked for.
struct TurnPlan {
    options: Options,
    opening: Opening,
    /// Says which named agent the turn is taken by, if by any.
    named_agent: Option<Event>,
    /// The conversation's running total, if the journal knows it.
    journaled: Option<Usage>,
    /// Whether it is the session that the run's own phases share.
    is_shared: bool,
    is_cost_estimated: bool,
    /// `None` to compact the conversation.
    prompt: Option<Prompt>,
    /// The model of the attempt before, if this one has been escalated.
    escalated_from: Option<String>,
    /// The phase's limit, and what is left of it.
    time: Option<(Duration, Duration)>,
}

pub fn take(
    job: JobContext,
    run: &Run,
    id: NodeId,
    sessions: &mut Sessions,
    compact: bool,
) -> Result<impl Future<Output = JobResult> + use<>, minijinja::Error> {
    let (context, phase) = (&job.context, job.context.phase_context(run, id)?);
    let (Some(written), Some(attempt), Some(key)) =
        (phase.instance.prompt(), run.attempt(id), run.session_key(id))
    else {
        unreachable!("the engine asks for turns in the attempts of prompt phases")
    };
    let number = run.attempt_number(id);
    let mut options = context.agent_options(&phase, written, number);
    if let Some((left, owner)) =
        run.dollars_left(id).filter(|_| options.settings.driver.backend == Backend::Claude)
    {
        options.cap = Some(Cap { dollars_left: Some(left), owner: owner.cloned() });
    }
    let model_before = context.agent_options(&phase, written, number.max(2) - 1).settings.model;
    let conversation = run.conversation(id);
    let opening = match (conversation.and_then(|conversation| conversation.id.clone()), run.fork(id)) {
        (Some(id), _) => Opening::Resume(id),
        (None, Some(mark)) => Opening::fork(mark.session.clone(), mark.message.clone()),
        (None, None) => Opening::fresh(),
    };
    let tool_calls = ToolCalls::new(job.clone(), &phase, &options, Plan::new(&job, run)?)?;
    let plan = TurnPlan {
        escalated_from: (model_before != options.settings.model && attempt.turns == 0)
            .then(|| model_before.unwrap_or_else(|| "the default".into())),
        time: phase.definition().timeout.map(|limit| (limit, limit.saturating_sub(attempt.worked))),
        prompt: (!compact).then(|| prompt::prompt(context, run, id, &phase, written)).transpose()?,
        journaled: conversation.and_then(|conversation| conversation.meter.clone()),
        is_shared: key.is_shared(),
        is_cost_estimated: context.phases_with_estimated_cost.contains(&phase.instance.path.without_items()),
        named_agent: context.agents.agent(&phase.instance).map(|agent| {
            Event::Agent(AgentEvent::Chosen {
                name: agent.name.clone(),
                source: agent.source.to_string(),
                digest: Digest::of(agent.to_file()),
            })
        }),
        options,
        opening,
    };
    let warm = sessions.take(&key).or_else(|| sessions.take_unused());
    Ok(async move { converse(job, plan, tool_calls, warm).await.unwrap_or_else(|error| Err(error).into()) })
}

async fn converse(
    job: JobContext,
    mut plan: TurnPlan,
    tool_calls: ToolCalls,
    warm: Option<Session>,
) -> Result<JobResult, HarnessError> {
    if let Some(event) = plan.named_agent.clone() {
        job.record(event).await?;
    }
    let Some(failure) = unless_stopped(services::start(&job, tool_calls.phase()).await)? else {
        return Ok(Ok(None).into());
    };
    if let Some((prompt, words)) =
        plan.prompt.as_mut().zip(prompt::services(&job.context, tool_calls.phase(), failure))
    {
        prompt.text = format!("{words}\n\n{}", prompt.text);
    }
    let session = match job.stop.run_until_cancelled(open(&job, &plan, warm)).await.transpose()? {
        Some(Ok(session)) => session,
        Some(Err(fault)) => {
            return Ok(Ok(Some(Event::Turn(TurnEvent::Faulted { fault, progressed: false }))).into());
        }
        None => return Ok(Ok(None).into()),
    };
    let mut turn = Turn {
        job,
        session,
        tool_calls,
        may_spend: true,
        progressed: false,
        compacted: false,
        writing: String::new(),
    };
    let outcome = turn.run(&plan).await;
    // After a fault the process may be in any state, and a new one costs less than the pause that follows.
    if let Ok((event, true)) = outcome {
        return Ok(JobResult { outcome: Ok(event), session: Some(turn.session) });
    }
    turn.session.kill().await;
    Ok(outcome.map(|(event, _)| event).into())
}

/// The warm process if it is the right one, and else a new one on the same conversation.
async fn open(
    job: &JobContext,
    plan: &TurnPlan,
    warm: Option<Session>,
) -> Result<Result<Session, Fault>, HarnessError> {
    let context = &job.context;
    // The preflight's process was started before it had told its model.
    let fits = |session: &Session| {
        Options { default_model: plan.options.default_model.clone(), ..session.options().clone() }
            == plan.options
    };
    let mut session = match (warm, &plan.opening) {
        (Some(session), Opening::Resume(id)) if fits(&session) && id == session.id() => {
            // Another program may have written its own there since.
            note_session(job, plan, id)?;
            return Ok(Ok(session));
        }
        (Some(session), Opening::New(_)) if fits(&session) && session.is_unused() => session,
        (other, opening) => {
            if let Some(session) = other {
                session.close().await;
            }
            let limit = context.workflow.limits.startup_timeout;
            match Session::open(&context.spawner, &plan.options, opening, limit).await {
                Ok(session) => session,
                Err(fault) => return Ok(Err(fault)),
            }
        }
    };
    let (resumed, forked_from) = match &plan.opening {
        Opening::New(_) => (false, None),
        Opening::Resume(_) => (true, None),
        Opening::Fork { from, .. } => (false, Some(from.clone())),
    };
    let has_a_past = resumed || forked_from.is_some();
    announce(job, plan, session.id(), Event::Session(SessionEvent::Opened { resumed, forked_from })).await?;
    // A process that was ended in mid-turn may have saved more spend than it had the time to report. But what a
    // conversation had spent before it became this one is not this one's.
    let journaled = plan.journaled.as_ref();
    session.recall_meter(journaled);
    if let Some(meter) = session.meter().cloned().filter(|meter| has_a_past && journaled != Some(meter)) {
        job.record(Event::Spend(SpendEvent::Spent {
            usage: meter.since(journaled.unwrap_or(&meter)),
            is_estimate: plan.is_cost_estimated,
            meter: Some(meter),
        }))
        .await?;
    }
    Ok(Ok(session))
}

async fn announce(
    job: &JobContext,
    plan: &TurnPlan,
    id: &SessionId,
    opened: Event,
) -> Result<(), HarnessError> {
    job.record_in(Some(id.clone()), opened).await?;
    note_session(job, plan, id)
}

fn note_session(job: &JobContext, plan: &TurnPlan, id: &SessionId) -> Result<(), HarnessError> {
    if plan.is_shared { host::note_session(&job.context, id) } else { Ok(()) }
}

struct Turn {
    job: JobContext,
    session: Session,
    tool_calls: ToolCalls,
    may_spend: bool,
    progressed: bool,
    compacted: bool,
    /// The end of what the model is writing, as far as it is not yet safe to show.
    writing: String,
}

impl Turn {
    /// The event that ends the turn, and whether the process is fit for another.
    async fn run(&mut self, plan: &TurnPlan) -> Result<(Option<Event>, bool), HarnessError> {
        if let Some((from, to)) = plan.escalated_from.clone().zip(plan.options.settings.model.clone()) {
            self.job.record(Event::Spend(SpendEvent::ModelChanged { from, to })).await?;
        }
        let prompt_id = uuid::Uuid::new_v4().to_string();
        match &plan.prompt {
            Some(Prompt { text, command }) => {
                let messages_from_user = prompt::messages_from_user(&self.job.take_messages().await)
                    .map(|messages_from_user| messages_from_user + "\n\n");
                let prompt =
                    &Prompt { text: messages_from_user.unwrap_or_default() + text, command: command.clone() };
                let whole =
                    prompt.command.iter().chain([&prompt.text]).cloned().collect::<Vec<_>>().join("\n\n");
                self.job
                    .record(Event::Turn(TurnEvent::Started { prompt_id: prompt_id.clone(), prompt: whole }))
                    .await?;
                self.session.prompt(&prompt_id, prompt);
            }
            None => self.session.compact(&prompt_id),
        }
        let started = Instant::now();
        let (job, deadline) = (self.job.clone(), plan.time.map(|(_, left)| started + left));
        let ended = job.watching_git(self.follow_with_reminder(plan, deadline)).await?;
        self.tool_calls.finish().await?;
        self.job.context.look_for_secrets_in(self.tool_calls.workspace()).await?;
        let is_fit = matches!(ended, Some(TurnOutcome::Finished { .. } | TurnOutcome::Stopped))
            && !self.session.is_at_its_own_limit();
        let is_late =
            plan.time.is_some_and(|(_, left)| started.elapsed() >= left) && !self.job.stop.is_cancelled();
        let faulted = |fault| Some(Event::Turn(TurnEvent::Faulted { fault, progressed: self.progressed }));
        let event = match (ended.unwrap_or(TurnOutcome::Stopped), &plan.prompt) {
            (TurnOutcome::Faulted(fault), _) => faulted(fault),
            (TurnOutcome::Stopped, _) if is_late => {
                let (limit, _) = plan.time.unwrap_or_default();
                Some(Event::Turn(TurnEvent::Ended(TurnEnd {
                    cut_short: Some(format!(
                        "the phase has reached its time limit of {}",
                        text::duration(limit)
                    )),
                    ..TurnEnd::default()
                })))
            }
            (TurnOutcome::Stopped, _) => Some(Event::Turn(TurnEvent::Paused)),
            (TurnOutcome::Finished { .. }, None) if self.compacted => Some(Event::Turn(TurnEvent::Paused)),
            (TurnOutcome::Finished { cut_short, .. }, None) => faulted(Fault::new(
                FaultKind::ContextFull,
                format!("the context is full, and compacting failed: {}", cut_short.unwrap_or_default()),
            )),
            (TurnOutcome::Finished { mut cut_short, last_message, last_message_id }, Some(_)) => {
                if !plan.options.settings.driver.has(Capability::Tools) {
                    self.tool_calls.note_refusals(&last_message).await?;
                    cut_short = cut_short.or(self.tool_calls.take_written_outputs(&last_message).await?);
                }
                let cut_short = self.tool_calls.breach.take().or(cut_short);
                Some(Event::Turn(TurnEvent::Ended(TurnEnd { cut_short, last_message, last_message_id })))
            }
        };
        Ok((event, is_fit))
    }

    /// An agent that stops while it owes an `observed` check is told so, once, and the turn goes on.
    async fn follow_with_reminder(
        &mut self,
        plan: &TurnPlan,
        deadline: Option<Instant>,
    ) -> Result<Option<TurnOutcome>, HarnessError> {
        let ended = self.follow(plan, deadline).await?;
        let can_go_on = plan.prompt.is_some()
            && self.may_spend
            && !self.job.stop.is_cancelled()
            && !self.session.is_at_its_own_limit();
        let Some(TurnOutcome::Finished { cut_short: None, last_message: first, .. }) =
            ended.as_ref().filter(|_| can_go_on)
        else {
            return Ok(ended);
        };
        let Some(reminder) = self.tool_calls.reminder(first).await? else { return Ok(ended) };
        let text = format!("{REMINDER} {reminder}");
        self.job.record(Event::Turn(TurnEvent::Reminded { prompt: text.clone() })).await?;
        self.session.prompt(&uuid::Uuid::new_v4().to_string(), &Prompt { text, command: None });
        let mut ended = self.follow(plan, deadline).await?;
        if let Some(TurnOutcome::Finished { last_message, .. }) = &mut ended {
            *last_message = engine::joined_last_messages(first, last_message);
        }
        Ok(ended)
    }

    /// `None` if the turn was interrupted, and did not end in time.
    async fn follow(
        &mut self,
        plan: &TurnPlan,
        mut deadline: Option<Instant>,
    ) -> Result<Option<TurnOutcome>, HarnessError> {
        let time_limit = self.job.context.workflow.limits.idle_timeout;
        let mut interrupted = false;
        loop {
            let must_interrupt = tokio::select! {
                biased;
                () = self.job.stop.cancelled(), if !interrupted => true,
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {
                    if interrupted {
                        return Ok(None);
                    }
                    true
                }
                Some(answered) = self.tool_calls.pending.next() => {
                    let (ticket, answer) = answered?;
                    self.session.answer(ticket, answer);
                    false
                }
                output = self.session.next(time_limit) => match output {
                    Output::Ended(outcome) => {
                        if let TurnOutcome::Finished { last_message, .. } = &outcome {
                            self.tool_calls.take_written_explanations(last_message).await?;
                        }
                        return Ok(Some(outcome));
                    }
                    // Not every response comes after a checkpoint: the CLI also goes on by itself.
                    Output::Responding => {
                        // What is left is of a response that broke off, and may be half a secret.
                        self.writing.clear();
                        self.show_the_rest();
                        !self.may_spend
                    }
                    output => self.handle(plan, output).await.map(|()| false)?,
                },
            };
            if must_interrupt && !interrupted {
                self.session.interrupt();
                (interrupted, deadline) = (true, Some(Instant::now() + INTERRUPT_GRACE));
            }
        }
    }

    async fn handle(&mut self, plan: &TurnPlan, output: Output) -> Result<(), HarnessError> {
        let event = match output {
            Output::Message { tag, line } => {
                if plan.options.settings.driver.backend == Backend::Command {
                    self.tool_calls.note_refusals(&line).await?;
                }
                Event::Agent(AgentEvent::Message { tag: tag.to_owned(), body: Body::Text(line) })
            }
            Output::Spent { usage, meter } => {
                Event::Spend(SpendEvent::Spent { usage, meter, is_estimate: plan.is_cost_estimated })
            }
            Output::ModelChanged { from, to } => Event::Spend(SpendEvent::ModelChanged { from, to }),
            Output::Overage(resets_at) => Event::Spend(SpendEvent::OverageBegan { resets_at }),
            Output::Warning(text) => Event::warning(text),
            Output::Compacted => {
                self.compacted = true;
                Event::Session(SessionEvent::Compacted)
            }
            Output::Moved(id) => {
                return announce(
                    &self.job,
                    plan,
                    &id,
                    Event::Session(SessionEvent::Opened { resumed: false, forked_from: None }),
                )
                .await;
            }
            Output::Delta(text) => {
                self.writing += &text;
                // Only a word's end can settle anything.
                if text.contains(|c: char| !c.is_ascii_graphic()) {
                    let text = self.job.context.secrets.take_settled(&mut self.writing);
                    self.job.send(Message::Writing { node: self.job.node, text, is_last: false });
                }
                return Ok(());
            }
            Output::Written => {
                self.show_the_rest();
                return Ok(());
            }
            Output::Delegated(subagent) => Event::Agent(AgentEvent::Delegated(subagent)),
            Output::Checkpoint(ticket) => {
                self.progressed = true;
                let mut words = None;
                if self.may_spend && ticket.can_steer() {
                    words = prompt::interjection(
                        &std::mem::take(&mut self.tool_calls.notices),
                        &self.job.take_messages().await,
                    );
                }
                let answer = words.map_or(Answer::Proceed { time_limit: None }, Answer::Tell);
                self.session.answer(ticket, if self.may_spend { answer } else { Answer::Halt });
                return Ok(());
            }
            Output::Tool(step) => return self.tool_calls.handle(step, self.may_spend).await,
            Output::Responding | Output::Ended(_) => return Ok(()),
        };
        self.may_spend = self.job.record(event).await?.may_spend;
        Ok(())
    }

    /// Shows what is left of the text that the model has been writing.
    fn show_the_rest(&mut self) {
        let text = self.job.context.secrets.redact(&std::mem::take(&mut self.writing)).into_owned();
        self.job.send(Message::Writing { node: self.job.node, text, is_last: true });
    }
}
