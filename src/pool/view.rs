//! How a teammate stands, from its lock, its messages and its runs' journals.

use std::fmt;

use schemars::JsonSchema;
use serde::Serialize;

use super::{Message, Pool, Spec};
use crate::error::RequestError;
use crate::evidence::Outcome;
use crate::facts::{Finding, RunId, Subagent, Timestamp};
use crate::runner::TaskOptions;
use crate::{store, text};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "TeammateStatus")]
pub enum State {
    Idle,
    Working,
    /// Another run is working in its tree.
    Waiting,
    /// It has open messages, and no process.
    Interrupted,
}

impl fmt::Display for State {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(out)
    }
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Teammate")]
pub struct View {
    pub schema: u32,
    pub name: String,
    pub status: State,
    /// The run that has its tree.
    pub waiting_for: Option<RunId>,
    /// Why its process has given up, if a run was refused.
    pub detail: Option<String>,
    /// Messages that it has yet to begin.
    pub queued: usize,
    pub description: String,
    pub terms: TaskOptions,
    pub notify: Option<String>,
    pub session_id: Option<String>,
    /// Of all its runs. Null if that of any is not known.
    pub cost_usd: Option<f64>,
    /// The oldest first.
    pub messages: Vec<Exchange>,
    pub subagents: Vec<Subagent>,
    pub findings: Vec<Finding>,
}

#[derive(Serialize, JsonSchema)]
pub struct Exchange {
    pub text: String,
    pub sent_at: Timestamp,
    pub run_id: RunId,
    /// As far as it has come. Null while it is queued.
    pub outcome: Option<Outcome>,
    pub notify_failure: Option<String>,
}

impl View {
    /// The last message that it has begun.
    pub fn latest(&self) -> Option<(&Exchange, &Outcome)> {
        self.messages.iter().rev().find_map(|exchange| Some((exchange, exchange.outcome.as_ref()?)))
    }

    /// What it is called, what it is, and what it has done, the latest first.
    fn texts_to_search(&self) -> [String; 3] {
        let said = self
            .messages
            .iter()
            .rev()
            .flat_map(|it| [Some(&it.text), it.outcome.as_ref().map(|it| &it.summary)]);
        let past = self.findings.iter().map(|finding| &finding.title).chain(said.flatten());
        let description =
            format!("{} {}", self.terms.task.agent.as_deref().unwrap_or_default(), self.description);
        [self.name.clone(), description, Vec::from_iter(past.map(|text| text::clip(text, 2000))).join("\n")]
    }
}

impl Pool {
    pub fn view(&self, name: &str) -> Result<View, RequestError> {
        let teammate = self.teammate(name)?;
        // Asked on both sides of the reading, so that a process that starts or ends meanwhile is not taken for dead.
        let had_process = self.has_process(name);
        let stored: Vec<Message> = self.tables.messages(name)?;
        let has_process = had_process || self.has_process(name);
        let current =
            stored.iter().find(|message| message.outcome.is_none()).map(|it| RunId(it.run_id.clone()));
        let Spec { terms, notify, definition, .. } = teammate.spec;
        let holder = self.checkout.holder().map(|holder| holder.run_id);
        let waiting_for = holder
            .filter(|id| has_process && !terms.worktree && current.as_ref().is_some_and(|own| own != id));
        let is_untold = notify.is_some() && stored.iter().any(|message| !message.is_notified);
        let status = match &current {
            None if is_untold && !has_process => State::Interrupted,
            None => State::Idle,
            Some(id) if self.checkout.is_live(id) => State::Working,
            Some(_) if !has_process => State::Interrupted,
            Some(_) if waiting_for.is_some() => State::Waiting,
            Some(_) => State::Working,
        };
        let exchange = |Message { text, sent_at, run_id, outcome, notify_failure, .. }| {
            let run_id = RunId(run_id);
            // One that did not pass may have been resumed by hand since.
            let is_settled = outcome.as_ref().is_some_and(|it: &Outcome| it.reason.is_none());
            let live = (!is_settled).then(|| store::report(&self.checkout, &run_id).ok()).flatten();
            Exchange {
                text,
                sent_at,
                run_id,
                outcome: live.as_ref().map(Outcome::of).or(outcome),
                notify_failure,
            }
        };
        let messages = Vec::from_iter(stored.into_iter().map(exchange));
        let costs = messages.iter().filter_map(|it| it.outcome.as_ref()).map(|outcome| outcome.cost_usd);
        let cost_usd = costs.sum::<Option<f64>>().map(|dollars| crate::facts::Usd::from(dollars).into());
        let unbegun = messages.iter().filter(|it| it.outcome.is_none());
        let said = (status == State::Interrupted).then(|| text::read(&self.file(name, "log")).ok()).flatten();
        Ok(View {
            schema: 1,
            status,
            waiting_for,
            detail: said
                .map(|it| it.trim().trim_start_matches("error: ").to_owned())
                .filter(|it| !it.is_empty()),
            queued: unbegun
                .filter(|it| status != State::Working || Some(&it.run_id) != current.as_ref())
                .count(),
            description: text::one_line(&definition.description, 200),
            terms,
            notify,
            session_id: teammate.session_id,
            cost_usd,
            subagents: self.tables.subagents(name)?,
            findings: self.tables.findings(name)?,
            name: teammate.name,
            messages,
        })
    }

    pub fn list(&self) -> Result<Vec<View>, RequestError> {
        self.tables.names()?.iter().map(|name| self.view(name)).collect()
    }

    /// Those that are like `text`, the most alike first.
    pub fn find(&self, text: &str) -> Result<Vec<View>, RequestError> {
        let views = self.list()?;
        let texts = Vec::from_iter(views.iter().map(View::texts_to_search));
        let documents = Vec::from_iter(texts.iter().map(|texts| texts.each_ref().map(String::as_str)));
        let mut views = Vec::from_iter(views.into_iter().map(Some));
        let found = crate::ranking::search(&documents, &text::clip(text, 300));
        Ok(found.into_iter().filter_map(|index| views[index].take()).collect())
    }
}
