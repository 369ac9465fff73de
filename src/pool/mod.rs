//! Standing teammates. Each message to one is a run of its own, on the teammate's one conversation.
//!
//! A teammate has a process, its [`worker`], only while it has messages. Whoever sends one sees to it that there is a
//! worker, and hands it the teammate's lock. So a teammate with open messages and a free lock has been cut off.

mod view;
mod worker;

use std::ffi::OsString;
use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use chrono::Utc;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

pub use self::view::{State, View};
use crate::catalog::Agent;
use crate::disk::At;
use crate::evidence::Outcome;
use crate::facts::{RunId, is_name};
use crate::runner::cast::Sources;
use crate::runner::{self, NewRun, Refusal, Terms};
use crate::store::pool::{self, Tables, Teammate};
use crate::workspace::{self, Workspace};
use crate::{journal, process, text};

/// It begins the id of each of its runs.
const MAX_NAME_BYTES: usize = 40;
const MAX_QUEUE: usize = 100;
const POLL: Duration = Duration::from_millis(50);

type Message = pool::Message<Outcome>;

/// What a teammate is, for as long as it is in the pool.
#[derive(Clone, Serialize, Deserialize)]
pub struct Spec {
    #[serde(flatten)]
    pub terms: Terms,
    /// A command that gets each outcome on its stdin.
    pub notify: Option<String>,
    /// As it was when the teammate was spawned.
    definition: Agent,
    roots: Vec<PathBuf>,
    project: PathBuf,
}

/// What a teammate is asked to be.
pub struct Hiring {
    pub terms: Terms,
    pub notify: Option<String>,
    pub roots: Vec<PathBuf>,
}

pub struct Pool {
    checkout: Workspace,
    tables: Tables<Spec, Outcome>,
}

/// A message that has been taken in.
#[derive(Serialize)]
pub struct Receipt {
    pub name: String,
    pub run_id: RunId,
    /// How many messages come before it.
    pub behind: usize,
}

impl Pool {
    pub fn new(checkout: Workspace) -> Self {
        Self { tables: Tables::new(&checkout.state_dir()), checkout }
    }

    fn teammate(&self, name: &str) -> Result<Teammate<Spec>, Refusal> {
        self.tables.teammate(name)?.map(Ok).unwrap_or_else(|| {
            let hint = text::suggest(name, self.tables.names()?.iter().map(String::as_str));
            Err(Refusal::Usage(format!("there is no teammate `{}`: {hint}", text::one_line(name, 100))))
        })
    }

    fn file(&self, name: &str, ending: &str) -> PathBuf {
        self.checkout.state_dir().join("pool").join(format!("{}.{ending}", name.to_lowercase()))
    }

    fn has_worker(&self, name: &str) -> bool {
        workspace::is_locked(&self.file(name, "lock"))
    }

    fn open_messages(&self, name: &str) -> Result<Vec<Message>, Refusal> {
        Ok(self.tables.messages(name)?.into_iter().filter(|message| message.outcome.is_none()).collect())
    }

    /// Adds a teammate, unless it is there as it is asked for, and sends it `task`.
    pub async fn spawn(&self, name: &str, mut hiring: Hiring, task: &str) -> Result<Receipt, Refusal> {
        if !is_name(name) || name.len() > MAX_NAME_BYTES {
            let rule = format!("use up to {MAX_NAME_BYTES} letters, digits, `-` and `_`");
            return Err(Refusal::Usage(format!(
                "`{}` can't name a teammate\n  {rule}",
                text::one_line(name, 100)
            )));
        }
        let is_plain = hiring.terms == Terms::default() && hiring.notify.is_none();
        if self.tables.teammate(name)?.is_none() {
            self.tables.add(name, &self.vet(name, &mut hiring, task).await?)?;
        }
        let Spec { terms, notify, .. } = self.teammate(name)?.spec;
        hiring.terms.task.agent.get_or_insert_with(|| name.to_owned());
        if !is_plain && (terms, notify) != (hiring.terms, hiring.notify) {
            let cure =
                format!("send it a message: autopilot pool message {name} \"…\"; or choose another name");
            return Err(Refusal::Usage(format!("teammate `{name}` exists, with other options\n  {cure}")));
        }
        self.send(name, task).await
    }

    /// Refuses whatever its first run would, so that a mistake leaves no teammate behind.
    async fn vet(&self, name: &str, hiring: &mut Hiring, task: &str) -> Result<Spec, Refusal> {
        hiring.terms.task.agent.get_or_insert_with(|| name.to_owned());
        let sources = Sources { roots: hiring.roots.clone(), known: None };
        let request = NewRun::of_task(&self.checkout, &hiring.terms, sources, task)?;
        let definition = runner::vet(self.checkout.clone(), &request).await?;
        let definition =
            definition.ok_or_else(|| Refusal::Usage("a teammate needs a named agent".to_owned()))?;
        let (terms, notify, roots) = (hiring.terms.clone(), hiring.notify.clone(), hiring.roots.clone());
        Ok(Spec { terms, notify, definition, roots, project: self.checkout.project().to_owned() })
    }

    pub async fn send(&self, name: &str, text: &str) -> Result<Receipt, Refusal> {
        runner::check_prompt(text)?;
        let teammate = self.teammate(name)?;
        let (name, behind) = (&teammate.name, self.open_messages(name)?.len());
        if behind >= MAX_QUEUE {
            let cure = format!("wait, or drop them: autopilot pool stop {name}");
            return Err(Refusal::obstacle(
                format!("teammate `{name}` has {MAX_QUEUE} messages waiting"),
                cure,
            ));
        }
        let secrets = runner::secrets(
            &runner::load(None, &self.project_of(&teammate), Some(teammate.spec.terms.task.clone()))?,
            Vec::new(),
        );
        let run_id = RunId(format!("{name}-{}", runner::sortable_id()));
        // Taken first if it is free, so that nobody sees an open message with no worker.
        let lock = workspace::try_hold(&self.file(name, "lock"))?;
        self.tables.send(name, &secrets.redact(text.trim()), Utc::now(), &run_id.0)?;
        self.wake(&teammate, lock)?;
        Ok(Receipt { name: name.clone(), run_id, behind })
    }

    /// Where it was spawned, unless the repository has been moved since.
    fn project_of(&self, teammate: &Teammate<Spec>) -> PathBuf {
        Some(teammate.spec.project.clone())
            .filter(|dir| dir.is_dir())
            .unwrap_or(self.checkout.project().into())
    }

    /// Starts a worker, unless there is one.
    fn wake(&self, teammate: &Teammate<Spec>, lock: Option<File>) -> Result<(), Refusal> {
        let (name, path) = (&teammate.name, self.file(&teammate.name, "log"));
        if let Some(lock) =
            lock.map_or_else(|| workspace::try_hold(&self.file(name, "lock")), |it| Ok(Some(it)))?
        {
            let log = File::create(&path).at("write", &path)?;
            process::detach(
                &["pool", "work", name].map(OsString::from),
                &self.project_of(teammate),
                lock,
                log,
            )?;
        }
        Ok(())
    }

    /// Goes on with its open messages, and names the run of the last.
    pub fn resume(&self, name: &str) -> Result<Option<RunId>, Refusal> {
        let (teammate, last) = (self.teammate(name)?, self.open_messages(name)?.pop());
        self.wake(&teammate, None)?;
        Ok(last.map(|message| RunId(message.run_id)))
    }

    /// Interrupts its run, drops its queue, and says how many messages that was.
    pub async fn stop(&self, name: &str) -> Result<usize, Refusal> {
        let (teammate, dropped) = (self.teammate(name)?, self.tables.withdraw(name)?);
        self.wake(&teammate, None)?;
        while self.has_worker(name) && self.open_messages(name)?.iter().any(|message| message.is_withdrawn) {
            sleep(POLL).await;
        }
        Ok(dropped)
    }

    /// Its runs, their evidence and its conversation stay.
    pub async fn remove(&self, name: &str) -> Result<(), Refusal> {
        let name = &self.teammate(name)?.name;
        while self.open_messages(name)?.is_empty() {
            // A worker that has just finished is still telling of it.
            if let Some(_lock) = workspace::try_hold(&self.file(name, "lock"))? {
                return Ok(self.tables.remove(name)?);
            }
            sleep(POLL).await;
        }
        Err(Refusal::obstacle(
            format!("teammate `{name}` has open messages"),
            format!("autopilot pool stop {name}"),
        ))
    }

    /// The outcome of a message, once its notify command has run too. It ends, since the worker's runs do.
    pub async fn wait(&self, name: &str, run_id: &RunId) -> Result<Outcome, Refusal> {
        loop {
            let has_worker = self.has_worker(name);
            match self.tables.message(&run_id.0)? {
                Some(Message { outcome: Some(outcome), is_notified, .. }) if is_notified || !has_worker => {
                    return Ok(outcome);
                }
                Some(_) if has_worker => sleep(POLL).await,
                _ => {
                    let said = text::tail(&text::read(&self.file(name, "log")).unwrap_or_default(), 3);
                    let cause = format!("teammate `{name}` was cut off. {}", text::one_line(&said, 400));
                    return Err(Refusal::obstacle(cause.trim_end(), format!("autopilot pool resume {name}")));
                }
            }
        }
    }

    /// Returns once the message's run has begun or has to wait, and fails if it is refused.
    pub async fn see_begin(&self, Receipt { name, run_id, behind }: &Receipt) -> Result<(), Refusal> {
        let has_begun = || journal::last_written(&self.checkout.run_dir(run_id)).is_some();
        while *behind == 0 && !has_begun() && self.view(name)?.status == State::Working {
            sleep(POLL).await;
        }
        match self.tables.message(&run_id.0)?.and_then(|message| message.outcome).filter(|_| !has_begun()) {
            Some(Outcome { detail: Some(why), .. }) => {
                Err(Refusal::Obstacles(vec![crate::agent::Obstacle::from_message(&why)]))
            }
            _ => Ok(()),
        }
    }
}
