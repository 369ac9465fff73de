//! A teammate's process. It takes the messages in order, and ends when there are none.
//!
//! A kill may come at any point. Each message has its run's id from the start, so the next process goes on with that run.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use chrono::Utc;
use serde_json::json;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{Message, Pool, Spec};
use crate::database::pool::{Learned, Teammate};
use crate::engine::{AgentEvent, Event, Reason, SessionEvent, Status};
use crate::error::RequestError;
use crate::evidence::{Outcome, Report};
use crate::facts::{RunId, SessionId, Timestamp};
use crate::process::Launch;
use crate::runner::{self, AgentSources, NewRun, ResumeRequest, Runner, Update};
use crate::system::Doing;
use crate::workflow::Task;
use crate::workspace::LockError;
use crate::{agent, journal, notify, store};

const POLL: Duration = Duration::from_millis(200);
const NOTIFY_LIMIT: Duration = Duration::from_secs(60);

impl Pool {
    /// The teammate's lock is this process's stdin. Once `stop` fires, the message in hand is left open.
    pub async fn work(&self, name: &str, stop: &CancellationToken) -> Result<(), RequestError> {
        let lock =
            File::from(io::stdin().as_fd().try_clone_to_owned().doing("take over the teammate's lock")?);
        while let Some(message) = self.tables.next(name, || drop(lock.unlock()))? {
            let (teammate, id) = (self.teammate(name)?, RunId(message.run_id.clone()));
            let outcome = match &message.outcome {
                Some(outcome) => Ok(outcome.clone()),
                None => self.carry_out(&teammate, &message, stop).await,
            };
            let refused = |why: &RequestError| {
                Outcome::without_run(&id.0, Status::Error, Some("REFUSED"), Some(why.to_string()))
            };
            let told = outcome.as_ref().map_or_else(refused, Outcome::clone);
            let is_wanted = !self.is_withdrawn(&id);
            if is_wanted && is_to_be_resumed(&told) {
                if told.status != Status::Interrupted {
                    self.notify(&teammate, &told).await;
                }
                // The next message would fare no better, so the queue stays as it is.
                return outcome.map(drop);
            }
            self.tables.close(&id.0, &told)?;
            let failure = if is_wanted { self.notify(&teammate, &told).await } else { None };
            self.tables.mark_as_notified(&id.0, failure.as_deref())?;
        }
        Ok(())
    }

    fn is_withdrawn(&self, id: &RunId) -> bool {
        self.tables.message(&id.0).ok().flatten().is_some_and(|message| message.is_withdrawn)
    }

    async fn carry_out(
        &self,
        teammate: &Teammate<Spec>,
        message: &Message,
        stop: &CancellationToken,
    ) -> Result<Outcome, RequestError> {
        let id = RunId(message.run_id.clone());
        let is_unwanted = || stop.is_cancelled() || self.is_withdrawn(&id);
        let runner = loop {
            let has_begun = journal::start(&self.checkout.run_dir(&id))?.is_some();
            let report = has_begun.then(|| store::report(&self.checkout, &id)).transpose()?;
            match report {
                // A person has resumed it by hand.
                Some(report) if report.status == Status::Running && !stop.is_cancelled() => {
                    sleep(POLL).await;
                    continue;
                }
                Some(report) if is_unwanted() || !is_to_be_resumed(&Outcome::of(&report)) => {
                    return self.learn(teammate, &report);
                }
                None if is_unwanted() => {
                    return Ok(Outcome::without_run(
                        &id.0,
                        Status::Interrupted,
                        Some(&Reason::Stopped.to_string()),
                        None,
                    ));
                }
                _ => {}
            }
            match self.begin(teammate, message, has_begun).await {
                Err(RequestError::Lock(LockError::Held(_))) => sleep(POLL).await,
                begun => break begun?,
            }
        };
        let interruption = async {
            while !is_unwanted() {
                sleep(POLL).await;
            }
            Reason::Sigterm
        };
        let mut observer = |update: Update<'_>| {
            if let Update::Record(record, report) = update
                && matches!(
                    record.event,
                    Event::Session(SessionEvent::Opened { .. })
                        | Event::Agent(AgentEvent::Delegated(_))
                        | Event::Agent(AgentEvent::FindingNoted(_))
                )
            {
                // It is all learned again at the end, where a failure is told of.
                let _ = self.learn(teammate, report);
            }
        };
        self.learn(teammate, &runner.drive(&mut observer, interruption).await)
    }

    async fn begin(
        &self,
        teammate: &Teammate<Spec>,
        message: &Message,
        has_begun: bool,
    ) -> Result<Runner, RequestError> {
        let (checkout, id) = (self.checkout.clone(), RunId(message.run_id.clone()));
        if has_begun {
            return runner::resume(checkout, id, ResumeRequest::default()).await;
        }
        let Spec { mut terms, definition, pinned_tools: tools, pinned_skills: skills, roots, .. } =
            teammate.spec.clone();
        terms.task =
            Task { agent: Some(definition.name.clone()), toolset: None, tools, skills, ..terms.task };
        let mut request = NewRun {
            id: Some(id),
            session: teammate.session_id.clone().map(SessionId),
            labels: [("teammate".to_owned(), teammate.name.clone())].into(),
            ..NewRun::of_task(
                &checkout,
                &terms,
                AgentSources { roots, known: Some(definition) },
                &message.text,
            )?
        };
        let lost =
            request.session.take_if(|id| !agent::has_session(request.workflow.main_driver().backend, id));
        request.warnings.extend(
            lost.map(|id| format!("session {id} is gone from this machine, so this is a new conversation")),
        );
        let earlier =
            self.tables.messages(&teammate.name)?.into_iter().rev().filter(|it| it.outcome.is_some());
        if let Some(report) = earlier.filter_map(|it| store::report(&checkout, &RunId(it.run_id)).ok()).next()
        {
            request.build_on(&checkout, report).await?;
        }
        runner::start(checkout, request).await
    }

    fn learn(&self, teammate: &Teammate<Spec>, report: &Report) -> Result<Outcome, RequestError> {
        let findings = report.findings.iter().map(|it| &it.finding).collect();
        let session_id = report.session().map(|id| id.0.as_str());
        self.tables.learn(&teammate.name, &Learned { session_id, subagents: &report.subagents, findings })?;
        Ok(Outcome::of(report))
    }

    /// Says how the command failed, if it did. That changes nothing else.
    async fn notify(&self, teammate: &Teammate<Spec>, outcome: &Outcome) -> Option<String> {
        let launch = Launch::shell(teammate.spec.notify.as_ref()?, self.checkout.project());
        let (mut payload, started) = (json!(outcome), Utc::now());
        payload["teammate"] = teammate.name.as_str().into();
        let delivered = notify::deliver(&launch, &format!("{payload}\n"), NOTIFY_LIMIT).await;
        let woken = self.wake_those_told_since(started);
        woken.err().map(|error| error.to_string()).or(delivered.err().map(|why| why.cause))
    }

    /// A process that a notify command has started ends with that command, as all its descendants do.
    fn wake_those_told_since(&self, time: Timestamp) -> Result<(), RequestError> {
        for name in self.tables.names()? {
            if self.open_messages(&name)?.iter().any(|message| message.sent_at >= time) {
                self.wake(&name, &self.project_of(&self.teammate(&name)?)?, None)?;
            }
        }
        Ok(())
    }
}

fn is_to_be_resumed(outcome: &Outcome) -> bool {
    outcome.status.is_worth_resuming(serde_json::from_value(json!(outcome.reason)).ok())
}
