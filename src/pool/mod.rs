//! Standing teammates. Each message to one is a run of its own, on the teammate's one conversation.
//!
//! A teammate has a process only while it has messages. Whoever sends one sees to it that there is
//! one, and hands it the teammate's lock. So a teammate with open messages and a free lock has been cut off.

mod order;
mod view;
mod work;

use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use chrono::Utc;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

pub use self::order::Spawn;
pub use self::view::{State, View};
use crate::catalog::Agent;
use crate::database::pool::{self, Tables, Teammate};
use crate::disk::At;
use crate::engine::Status;
use crate::environment::secrets_of;
use crate::error::RequestError;
use crate::evidence::Outcome;
use crate::facts::{RunId, is_name};
use crate::runner::{self, AgentSources, NewRun, TaskOptions};
use crate::system::Doing;
use crate::workflow::Task;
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
    pub terms: TaskOptions,
    /// A command that gets each outcome on its stdin.
    pub notify: Option<String>,
    /// These three are as they were when the teammate was spawned.
    definition: Agent,
    pinned_tools: Option<Vec<String>>,
    pinned_skills: Option<Vec<String>>,
    roots: Vec<PathBuf>,
    /// The id of the working tree that it was spawned in, its top, and the project within it.
    working_tree: String,
    root: PathBuf,
    project: PathBuf,
}

/// What a teammate is asked to be.
pub struct TeammateOptions {
    pub terms: TaskOptions,
    pub notify: Option<String>,
    pub roots: Vec<PathBuf>,
}

pub struct Pool {
    checkout: Workspace,
    tables: Tables<Spec, Outcome>,
}

/// A message that has been taken in.
#[derive(Serialize, schemars::JsonSchema)]
pub struct Receipt {
    pub name: String,
    pub run_id: RunId,
    /// How many messages come before it.
    pub behind: usize,
    /// If it was waited for, and came in time.
    pub outcome: Option<Outcome>,
}

impl Pool {
    pub fn new(checkout: Workspace) -> Self {
        Self { tables: Tables::new(&checkout.state_dir()), checkout }
    }

    fn teammate(&self, name: &str) -> Result<Teammate<Spec>, RequestError> {
        self.tables.teammate(name)?.map(Ok).unwrap_or_else(|| {
            let hint = text::suggest(name, self.tables.names()?.iter().map(String::as_str));
            Err(RequestError::Usage(format!("there is no teammate `{}`: {hint}", text::one_line(name, 100))))
        })
    }

    fn file(&self, name: &str, ending: &str) -> PathBuf {
        self.checkout.state_dir().join("pool").join(format!("{}.{ending}", name.to_lowercase()))
    }

    fn has_process(&self, name: &str) -> bool {
        workspace::is_locked(&self.file(name, "lock"))
    }

    fn open_messages(&self, name: &str) -> Result<Vec<Message>, RequestError> {
        Ok(self.tables.messages(name)?.into_iter().filter(|message| message.outcome.is_none()).collect())
    }

    /// Adds a teammate, unless it is there as it is asked for, and sends it `task`.
    pub async fn spawn(
        &self,
        name: &str,
        mut options: TeammateOptions,
        task: &str,
    ) -> Result<Receipt, RequestError> {
        if !is_name(name) || name.len() > MAX_NAME_BYTES {
            let rule = format!("use up to {MAX_NAME_BYTES} letters, digits, `-` and `_`");
            return Err(RequestError::Usage(format!(
                "`{}` is not a valid name for a teammate\n  {rule}",
                text::one_line(name, 100)
            )));
        }
        let is_plain = options.terms == TaskOptions::default() && options.notify.is_none();
        if self.tables.teammate(name)?.is_none() {
            self.tables.add(name, &self.check_without_starting(name, &mut options, task).await?)?;
        }
        let Spec { terms, notify, .. } = self.teammate(name)?.spec;
        options.terms.task.agent.get_or_insert_with(|| name.to_owned());
        if !is_plain && (terms, notify) != (options.terms, options.notify) {
            let advice =
                format!("send it a message: autopilot pool message {name} \"…\"; or choose another name");
            return Err(RequestError::Usage(format!(
                "teammate `{name}` exists, with other options\n  {advice}"
            )));
        }
        self.send(name, task).await
    }

    /// Refuses whatever its first run would, so that a mistake leaves no teammate behind.
    async fn check_without_starting(
        &self,
        name: &str,
        options: &mut TeammateOptions,
        task: &str,
    ) -> Result<Spec, RequestError> {
        options.terms.task.agent.get_or_insert_with(|| name.to_owned());
        let sources = AgentSources { roots: options.roots.clone(), known: None };
        let request = NewRun::of_task(&self.checkout, &options.terms, sources, task)?;
        let definition = runner::check_without_starting(self.checkout.clone(), &request).await?;
        let definition =
            definition.ok_or_else(|| RequestError::Usage("a teammate needs a named agent".to_owned()))?;
        request.refuse_secrets_in("the notify command", options.notify.as_deref())?;
        let Task { toolset, tools, skills, .. } = options.terms.task.clone();
        let toolset = toolset
            .and_then(|name| request.workflow.tool_settings.toolsets.get(&name).cloned())
            .unwrap_or_default();
        Ok(Spec {
            terms: options.terms.clone(),
            notify: options.notify.clone(),
            definition,
            pinned_tools: tools.or(toolset.tools),
            pinned_skills: skills.or(toolset.skills),
            roots: options.roots.clone(),
            working_tree: self.checkout.id(),
            root: self.checkout.root().to_owned(),
            project: self.checkout.relative_project().to_owned(),
        })
    }

    pub async fn send(&self, name: &str, text: &str) -> Result<Receipt, RequestError> {
        runner::check_prompt(text)?;
        let teammate = self.teammate(name)?;
        let (name, behind) = (&teammate.name, self.open_messages(name)?.len());
        if behind >= MAX_QUEUE {
            let advice = format!("wait, or drop them: autopilot pool stop {name}");
            return Err(RequestError::obstacle(
                format!("teammate `{name}` has {MAX_QUEUE} messages waiting"),
                advice,
            ));
        }
        let (dir, before) = (self.project_of(&teammate)?, self.last_active(name)?);
        let secrets = secrets_of(&runner::load(None, &dir, Some(Task::default()))?);
        let run_id = RunId(format!("{name}-{}", runner::sortable_id()));
        // Taken first if it is free, so that nobody sees an open message with no process.
        let lock = workspace::try_lock_file(&self.file(name, "lock"))?;
        self.tables.send(name, &secrets.redact(text.trim()), Utc::now(), &run_id.0)?;
        if self.wake(name, &dir, lock)? {
            self.see_begin(name, before).await?;
        }
        Ok(Receipt { name: name.clone(), run_id, behind, outcome: None })
    }

    /// Where it was spawned, wherever the repository has been moved to since.
    fn project_of(&self, Teammate { name, spec, .. }: &Teammate<Spec>) -> Result<PathBuf, RequestError> {
        let here = (self.checkout.id() == spec.working_tree).then(|| self.checkout.root().to_owned());
        let dir = here.unwrap_or(spec.root.clone()).join(&spec.project);
        let gone = || {
            let cause = format!("teammate `{name}` works in {}, which is gone", dir.display());
            RequestError::obstacle(cause, format!("autopilot pool remove {name}"))
        };
        dir.is_dir().then(|| dir.clone()).ok_or_else(gone)
    }

    /// Starts a process in `dir` unless there is one, and says whether it has.
    fn wake(&self, name: &str, dir: &Path, lock: Option<File>) -> Result<bool, RequestError> {
        let lock =
            lock.map_or_else(|| workspace::try_lock_file(&self.file(name, "lock")), |it| Ok(Some(it)))?;
        let (Some(lock), path) = (lock, self.file(name, "log")) else { return Ok(false) };
        process::detach(
            &["pool", "work", name].map(OsString::from),
            dir,
            lock,
            File::create(&path).at("write", &path)?,
        )
        .doing("start the teammate's process")?;
        Ok(true)
    }

    /// Goes on with its open messages, and tells of the last.
    pub async fn resume(&self, name: &str) -> Result<Option<Receipt>, RequestError> {
        let (teammate, mut open, before) =
            (self.teammate(name)?, self.open_messages(name)?, self.last_active(name)?);
        if self.wake(&teammate.name, &self.project_of(&teammate)?, None)? {
            self.see_begin(name, before).await?;
        }
        Ok(open.pop().map(|last| Receipt {
            name: teammate.name,
            run_id: RunId(last.run_id),
            behind: open.len(),
            outcome: None,
        }))
    }

    /// Interrupts its run, drops its queue, and says how many messages that was.
    pub async fn stop(&self, name: &str) -> Result<usize, RequestError> {
        let (teammate, first) = (self.teammate(name)?, self.open_messages(name)?.into_iter().next());
        if let Some(id) =
            first.map(|it| RunId(it.run_id)).filter(|id| self.checkout.is_live(id) && !self.has_process(name))
        {
            return Err(RequestError::obstacle(
                format!("a person has resumed run `{id}` outside the pool"),
                "stop the run in the terminal where it was resumed",
            ));
        }
        let dropped = self.tables.withdraw(name)?;
        self.wake(
            &teammate.name,
            &self.project_of(&teammate).unwrap_or(self.checkout.project().into()),
            None,
        )?;
        while self.has_process(name) && self.open_messages(name)?.iter().any(|message| message.is_withdrawn) {
            sleep(POLL).await;
        }
        Ok(dropped)
    }

    /// Its runs, their evidence and its conversation stay.
    pub async fn remove(&self, name: &str) -> Result<(), RequestError> {
        let name = &self.teammate(name)?.name;
        while self.open_messages(name)?.is_empty() {
            // A process that has just finished is still telling of it.
            if let Some(_lock) = workspace::try_lock_file(&self.file(name, "lock"))? {
                return Ok(self.tables.remove(name)?);
            }
            sleep(POLL).await;
        }
        Err(RequestError::obstacle(
            format!("teammate `{name}` has messages that it has not finished"),
            format!("autopilot pool stop {name}"),
        ))
    }

    /// The outcome of a message, once its notify command has run too. It ends, since the process's runs do.
    pub async fn wait(&self, name: &str, run_id: &RunId) -> Result<Outcome, RequestError> {
        loop {
            let has_process = self.has_process(name);
            match self.tables.message(&run_id.0)? {
                Some(Message { outcome: Some(outcome), is_notified, .. }) if is_notified || !has_process => {
                    return Ok(outcome);
                }
                Some(_) if has_process => sleep(POLL).await,
                _ => {
                    let view = self.view(name)?;
                    let own = view
                        .latest()
                        .filter(|(it, _)| it.run_id == *run_id)
                        .map(|(_, outcome)| outcome.clone());
                    let why =
                        view.detail.as_deref().or(view.latest().and_then(|(_, it)| it.detail.as_deref()));
                    let own = own.filter(|it| {
                        view.detail.is_none() && matches!(it.status, Status::Error | Status::Waiting)
                    });
                    return own.ok_or_else(|| self.cut_off(name, why.unwrap_or("its process has ended")));
                }
            }
        }
    }

    /// The same for a while.
    pub async fn wait_for(&self, patience: Duration, receipt: Receipt) -> Result<Receipt, RequestError> {
        let outcome = timeout(patience, self.wait(&receipt.name, &receipt.run_id)).await.ok().transpose()?;
        Ok(Receipt { outcome, ..receipt })
    }

    /// Returns once the teammate is at work or has to wait, and fails if its run is refused.
    async fn see_begin(&self, name: &str, before: Option<SystemTime>) -> Result<(), RequestError> {
        loop {
            let view = self.view(name)?;
            match view.detail {
                Some(why) => return Err(self.cut_off(name, &why)),
                None if view.status != State::Working || self.last_active(name)? != before => return Ok(()),
                None => sleep(POLL).await,
            }
        }
    }

    /// When the run of its first open message was last written to.
    fn last_active(&self, name: &str) -> Result<Option<SystemTime>, RequestError> {
        let first = self.open_messages(name)?.into_iter().next();
        Ok(first.and_then(|message| journal::last_written(&self.checkout.run_dir(&RunId(message.run_id)))))
    }

    fn cut_off(&self, name: &str, why: &str) -> RequestError {
        let cause = format!("teammate `{name}` has stopped, and its messages are still queued: {why}");
        RequestError::obstacle(
            cause,
            format!(
                "fix the cause, then: autopilot pool resume {name}; or drop the messages: autopilot pool stop {name}"
            ),
        )
    }
}
