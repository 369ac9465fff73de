//! One turn: gets a session, sends the prompt, and journals what comes back until the turn ends.

mod tool_calls;

use std::time::Duration;

use futures_util::StreamExt;
use tokio::time::{Instant, sleep_until};

use self::tool_calls::ToolCalls;
use super::checking::Plan;
use super::job::{Desk, Done, Message};
use super::sessions::Sessions;
use super::{Trouble, brief};
use crate::agent::{Answer, Opening, Options, Output, Prompt, Session, TurnOutcome};
use crate::engine::{Body, Event, Run, TurnEnd};
use crate::facts::{Fault, FaultKind, SessionId, Usage};
use crate::text;
use crate::workflow::PhaseId;

/// How long an interrupted turn gets to say what it spent, before its process is ended.
const INTERRUPT_GRACE: Duration = Duration::from_secs(2);
/// How much of what the model is writing is kept for display.
const WRITING_BYTES: usize = 4096;

/// What the turn needs to know of the run, taken when it is asked for.
struct Order {
    options: Options,
    /// The conversation, if it has been opened before, and its running total.
    known: Option<(SessionId, Usage)>,
    /// `None` to compact the conversation.
    prompt: Option<Prompt>,
    /// The model of the attempt before, if this one has been escalated.
    escalated_from: Option<String>,
    time_left: Option<Duration>,
}

pub fn take(
    desk: Desk,
    run: &Run,
    id: PhaseId,
    sessions: &mut Sessions,
    compact: bool,
) -> impl Future<Output = Done> + use<> {
    let setting = &desk.setting;
    let phase = &setting.workflow.phases[id];
    let (Some(written), Some(attempt)) = (phase.prompt(), run.attempt(id)) else {
        unreachable!("the engine asks for turns in the attempts of prompt phases")
    };
    let number = run.attempt_number(id);
    let options = setting.agent_options(written, number);
    let model_before = setting.agent_options(written, number.max(2) - 1).settings.model;
    let known = run
        .conversation(id)
        .and_then(|conversation| Some((conversation.id.clone()?, conversation.meter.clone())));
    let warm = run.session_key(id).and_then(|key| sessions.take(&key)).or_else(|| sessions.take_unused());
    let order =
        (!compact).then(|| brief::prompt(setting, run, id, written)).transpose().map(|prompt| Order {
            escalated_from: (model_before != options.settings.model && attempt.turns == 0)
                .then(|| model_before.unwrap_or_else(|| "the default".into())),
            time_left: phase.timeout.map(|limit| limit.saturating_sub(attempt.worked)),
            options,
            known,
            prompt,
        });
    let tool_calls = ToolCalls::new(desk.clone(), phase, Plan::new(run, Some(id)));
    async move { converse(desk, order, tool_calls, warm).await.unwrap_or_else(|trouble| Err(trouble).into()) }
}

async fn converse(
    desk: Desk,
    order: Result<Order, minijinja::Error>,
    tool_calls: Result<ToolCalls, minijinja::Error>,
    warm: Option<Session>,
) -> Result<Done, Trouble> {
    let (order, tool_calls) = (order?, tool_calls?);
    let session = match desk.stop.run_until_cancelled(open(&desk, &order, warm)).await.transpose()? {
        Some(Ok(session)) => session,
        Some(Err(fault)) => return Ok(Ok(Some(Event::Faulted { fault, progressed: false })).into()),
        None => return Ok(Ok(None).into()),
    };
    let mut turn = Turn {
        desk,
        session,
        tool_calls,
        may_spend: true,
        progressed: false,
        compacted: false,
        writing: String::new(),
    };
    let outcome = turn.run(&order).await;
    // After a fault the process may be in any state, and a new one costs less than the pause that follows.
    if let Ok((event, true)) = outcome {
        return Ok(Done { outcome: Ok(event), session: Some(turn.session) });
    }
    turn.session.kill().await;
    Ok(outcome.map(|(event, _)| event).into())
}

/// The warm process if it is the right one, and else a new one on the same conversation.
async fn open(desk: &Desk, order: &Order, warm: Option<Session>) -> Result<Result<Session, Fault>, Trouble> {
    let setting = &desk.setting;
    let known = order.known.as_ref();
    let session = match warm {
        Some(session)
            if *session.options() == order.options && known.is_some_and(|(id, _)| id == session.id()) =>
        {
            return Ok(Ok(session));
        }
        Some(session) if *session.options() == order.options && known.is_none() && session.is_unused() => {
            session
        }
        other => {
            if let Some(session) = other {
                session.close().await;
            }
            let opening = known.map_or_else(Opening::fresh, |(id, _)| Opening::Resume(id.clone()));
            match Session::open(
                &setting.spawner,
                &order.options,
                &opening,
                setting.workflow.limits.startup_timeout,
            )
            .await
            {
                Ok(session) => session,
                Err(fault) => return Ok(Err(fault)),
            }
        }
    };
    desk.record_in(Some(session.id().clone()), Event::SessionOpened { resumed: known.is_some() }).await?;
    // A process that was ended in mid-turn may have saved more spend than it had the time to report.
    if let Some((_, journaled)) = known.filter(|(_, journaled)| journaled != session.meter()) {
        desk.record(Event::Spent { usage: session.meter().since(journaled), meter: session.meter().clone() })
            .await?;
    }
    Ok(Ok(session))
}

struct Turn {
    desk: Desk,
    session: Session,
    tool_calls: ToolCalls,
    may_spend: bool,
    progressed: bool,
    compacted: bool,
    writing: String,
}

impl Turn {
    /// The event that ends the turn, and whether the process is fit for another.
    async fn run(&mut self, order: &Order) -> Result<(Option<Event>, bool), Trouble> {
        if let Some((from, to)) = order.escalated_from.clone().zip(order.options.settings.model.clone()) {
            self.desk.record(Event::ModelChanged { from, to }).await?;
        }
        let prompt_id = uuid::Uuid::new_v4().to_string();
        match &order.prompt {
            Some(prompt) => {
                let whole =
                    prompt.command.iter().chain([&prompt.text]).cloned().collect::<Vec<_>>().join("\n\n");
                self.desk.record(Event::TurnStarted { prompt_id: prompt_id.clone(), prompt: whole }).await?;
                self.session.prompt(&prompt_id, prompt);
            }
            None => self.session.compact(&prompt_id),
        }
        let started = Instant::now();
        let ended = self.follow(order.time_left.map(|left| started + left)).await?;
        let is_fit = matches!(ended, Some(TurnOutcome::Finished { .. } | TurnOutcome::Stopped));
        let is_late =
            order.time_left.is_some_and(|left| started.elapsed() >= left) && !self.desk.stop.is_cancelled();
        let faulted = |fault| Some(Event::Faulted { fault, progressed: self.progressed });
        let event = match (ended.unwrap_or(TurnOutcome::Stopped), &order.prompt) {
            (TurnOutcome::Faulted(fault), _) => faulted(fault),
            (TurnOutcome::Stopped, _) if is_late => {
                let limit = self
                    .desk
                    .phase
                    .and_then(|phase| self.desk.setting.workflow.phases[phase].timeout)
                    .unwrap_or_default();
                Some(Event::TurnEnded(TurnEnd {
                    cut_short: Some(format!("it ran past the phase's {}", text::duration(limit))),
                    ..TurnEnd::default()
                }))
            }
            (TurnOutcome::Stopped, _) => Some(Event::TurnPaused),
            (TurnOutcome::Finished { .. }, None) if self.compacted => Some(Event::TurnPaused),
            (TurnOutcome::Finished { cut_short, .. }, None) => faulted(Fault::new(
                FaultKind::ContextFull,
                format!("the context is full, and compacting failed: {}", cut_short.unwrap_or_default()),
            )),
            (TurnOutcome::Finished { cut_short, last_message, last_message_id }, Some(_)) => {
                Some(Event::TurnEnded(TurnEnd { cut_short, last_message, last_message_id }))
            }
        };
        Ok((event, is_fit))
    }

    /// `None` if the turn was interrupted, and did not end in time.
    async fn follow(&mut self, mut deadline: Option<Instant>) -> Result<Option<TurnOutcome>, Trouble> {
        let patience = self.desk.setting.workflow.limits.idle_timeout;
        let mut interrupted = false;
        loop {
            let must_interrupt = tokio::select! {
                biased;
                () = self.desk.stop.cancelled(), if !interrupted => true,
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
                output = self.session.next(patience) => match output {
                    Output::Ended(outcome) => return Ok(Some(outcome)),
                    // Not every response comes after a checkpoint: the CLI also goes on by itself.
                    Output::Responding => {
                        self.writing.clear();
                        !self.may_spend
                    }
                    output => self.handle(output).await.map(|()| false)?,
                },
            };
            if must_interrupt && !interrupted {
                self.session.interrupt();
                (interrupted, deadline) = (true, Some(Instant::now() + INTERRUPT_GRACE));
            }
        }
    }

    async fn handle(&mut self, output: Output) -> Result<(), Trouble> {
        let event = match output {
            Output::Message { tag, line } => Event::Message { tag: tag.to_owned(), body: Body::Text(line) },
            Output::Spent { usage, meter } => Event::Spent { usage, meter },
            Output::ModelChanged { from, to } => Event::ModelChanged { from, to },
            Output::Warning(text) => Event::Warned { text },
            Output::Compacted => {
                self.compacted = true;
                Event::SessionCompacted
            }
            Output::Moved(id) => {
                return self
                    .desk
                    .record_in(Some(id), Event::SessionOpened { resumed: false })
                    .await
                    .map(drop);
            }
            Output::Delta(text) => {
                self.show(&text);
                return Ok(());
            }
            Output::Checkpoint(ticket) => {
                self.progressed = true;
                self.session.answer(
                    ticket,
                    if self.may_spend { Answer::Proceed { patience: None } } else { Answer::Halt },
                );
                return Ok(());
            }
            Output::Tool(step) => {
                if let Some((ticket, answer)) = self.tool_calls.handle(step, self.may_spend).await? {
                    self.session.answer(ticket, answer);
                }
                return Ok(());
            }
            Output::Responding | Output::Ended(_) => return Ok(()),
        };
        self.may_spend = self.desk.record(event).await?.may_spend;
        Ok(())
    }

    fn show(&mut self, delta: &str) {
        if self.writing.len() < WRITING_BYTES {
            self.writing.push_str(delta);
            self.desk.send(Message::Writing(self.desk.setting.secrets.settled(&self.writing)));
        }
    }
}
