//! The way in from another Rust program. It holds no rule about runs.
//!
//! Every call blocks, and a run is driven on a thread of its own. So no runtime is part of the interface.

mod gate;
mod request;
mod run;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use serde_json::Value;

pub use self::gate::{Gate, GateOptions, GateReason};
pub use self::request::{ResumeOptions, RunOptions, Task};
pub use self::run::{Event, Run};
use crate::error::RequestError;
use crate::evidence::Outcome;
use crate::facts::RunId;
use crate::runner::{self, AgentSources, NewRun, ResumeRequest};
use crate::system::{self, Doing, block_on};
use crate::tools::{CallerTool, Decision, Extensions, ToolCall, ToolOutcome};
use crate::workspace::{LockError, Workspace};
use crate::{agent, process, store, workflow};

/// Why there is no run, or why one was not touched. Nothing has been spent. Its text has the cause, and what to do.
#[derive(Debug, thiserror::Error)]
#[error("{text}")]
pub struct Error {
    kind: ErrorKind,
    text: String,
}

/// What it takes to get past an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The request or the workflow is wrong.
    Usage,
    /// Another run is working in the tree. Wait for it, or use a worktree.
    Busy,
    /// Something on this machine is missing or has failed.
    Precondition,
}

impl Error {
    /// The kind of its cause.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    fn of(refusal: RequestError) -> Self {
        let kind = match refusal {
            RequestError::Usage(_) | RequestError::WrongValues(_) | RequestError::InvalidFile(_) => {
                ErrorKind::Usage
            }
            RequestError::Lock(LockError::Held(_)) => ErrorKind::Busy,
            RequestError::Lock(_) | RequestError::Obstacles(_) | RequestError::Harness(_) => {
                ErrorKind::Precondition
            }
        };
        Self { kind, text: refusal.to_string() }
    }
}

/// A project, and what this program adds to the runs that it starts there.
#[derive(Clone)]
pub struct Autopilot {
    dir: PathBuf,
    roots: Vec<PathBuf>,
    extensions: Extensions,
}

/// A conversation of many turns. Each turn is a run of its own, with its own evidence.
pub struct Session {
    autopilot: Autopilot,
    /// The last run, or the session that it was opened on.
    last: Option<String>,
}

impl Autopilot {
    /// For the project that `dir` lies in. Its `autopilot.toml` applies as it does to the commands.
    pub fn at(dir: impl Into<PathBuf>) -> Self {
        Self { dir: dir.into(), roots: Vec::new(), extensions: Extensions::default() }
    }

    /// Looks for named agents in `dir` before the project's own.
    #[must_use]
    pub fn agent_root(mut self, dir: impl Into<PathBuf>) -> Self {
        let dir = dir.into();
        self.roots.push(std::path::absolute(&dir).unwrap_or(dir));
        self
    }

    /// Offers a tool in every phase, as `mcp__autopilot__NAME`.
    ///
    /// `function` gets arguments that fit the JSON Schema. Its result or its error goes to the model. It has ten minutes.
    #[must_use]
    pub fn tool(
        mut self,
        name: &str,
        description: &str,
        schema: Value,
        function: impl Fn(Value) -> Result<String, String> + Send + Sync + 'static,
    ) -> Self {
        let tool = agent::Tool { name: name.to_owned(), description: description.to_owned(), schema };
        self.extensions.tools.retain(|own| own.tool.name != name);
        self.extensions.tools.push(CallerTool { tool, function: Arc::new(function) });
        self
    }

    /// Asks `hook` before each tool call that the policy lets through, a subagent's too.
    ///
    /// If it panics, or the hooks take more than 50 seconds, the call is denied.
    #[must_use]
    pub fn before_tool(mut self, hook: impl Fn(&ToolCall) -> Decision + Send + Sync + 'static) -> Self {
        self.extensions.before.push(Arc::new(hook));
        self
    }

    /// Tells `hook` of each call that has run, before the agent goes on.
    #[must_use]
    pub fn after_tool(mut self, hook: impl Fn(&ToolCall, &ToolOutcome) + Send + Sync + 'static) -> Self {
        self.extensions.after.push(Arc::new(hook));
        self
    }

    /// Asks `callback` wherever Claude Code would ask a person: for an edit, say, but not for reading a file.
    ///
    /// It has five minutes. Under `permissions = "allowlist"` such calls are denied, and it is not asked.
    #[must_use]
    pub fn permission(mut self, callback: impl Fn(&ToolCall) -> Decision + Send + Sync + 'static) -> Self {
        self.extensions.permission = Some(Arc::new(callback));
        self
    }

    /// Does one task, as `autopilot ask` does.
    pub fn ask(&self, task: impl Into<Task>) -> Result<Outcome, Error> {
        Ok(self.start(task)?.wait())
    }

    /// Starts a task, and returns once it has passed its preflight.
    pub fn start(&self, task: impl Into<Task>) -> Result<Run, Error> {
        self.start_after(task.into(), None)
    }

    /// Does `at_once` tasks at a time, each in a worktree from HEAD. Each leaves its work on [`Outcome::branch`].
    pub fn ask_all(
        &self,
        tasks: impl IntoIterator<Item = impl Into<Task>>,
        at_once: usize,
    ) -> Vec<Result<Outcome, Error>> {
        let tasks = Vec::from_iter(tasks.into_iter().map(|task| task.into().worktree()));
        let (threads, queue) =
            (at_once.clamp(1, tasks.len().max(1)), Mutex::new(tasks.into_iter().enumerate()));
        let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
        let work = || Vec::from_iter(std::iter::from_fn(next).map(|(place, task)| (place, self.ask(task))));
        let mut outcomes: Vec<_> = std::thread::scope(|scope| {
            let workers = Vec::from_iter((0..threads).map(|_| scope.spawn(work)));
            workers
                .into_iter()
                .flat_map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                .collect()
        });
        outcomes.sort_by_key(|(place, _)| *place);
        outcomes.into_iter().map(|(_, outcome)| outcome).collect()
    }

    /// A new conversation.
    pub fn session(&self) -> Session {
        Session { autopilot: self.clone(), last: None }
    }

    /// An earlier conversation, by its own id or by that of a run in it.
    pub fn resume_session(&self, id: &str) -> Session {
        Session { autopilot: self.clone(), last: Some(id.to_owned()) }
    }

    /// Starts a workflow, as `autopilot run` does, and returns once it has passed its preflight.
    pub fn run(&self, options: RunOptions) -> Result<Run, Error> {
        let (sources, dir) = (self.sources(), self.dir.clone());
        self.launch(async move |checkout, extensions| {
            let request = options.request(&dir, &checkout)?;
            runner::start(checkout, NewRun { agents: sources, extensions, ..request }).await
        })
    }

    /// Goes on with a run that has stopped, as `autopilot resume` does.
    pub fn resume(&self, run_id: &str, options: ResumeOptions) -> Result<Run, Error> {
        let id = RunId(run_id.to_owned());
        self.launch(async move |checkout, extensions| {
            let id = store::find(&checkout, Some(id))?;
            runner::resume(checkout, id, ResumeRequest { extensions, ..options.request()? }).await
        })
    }

    /// A run's whole report, live or not, as `autopilot status --json` prints it.
    pub fn report(&self, run_id: &str) -> Result<Value, Error> {
        self.with_checkout(async |checkout| {
            let id = store::find(&checkout, Some(RunId(run_id.to_owned())))?;
            Ok(serde_json::json!(store::report(&checkout, &id)?))
        })
    }

    /// Whether evidence proves the checkout.
    pub fn gate(&self, options: GateOptions) -> Result<Gate, Error> {
        self.with_checkout(async |checkout| {
            Ok(Gate::of(crate::gate::gate(checkout, &options.request()).await))
        })
    }

    fn sources(&self) -> AgentSources {
        AgentSources { roots: self.roots.clone(), known: None }
    }

    fn start_after(&self, task: Task, earlier: Option<String>) -> Result<Run, Error> {
        let sources = self.sources();
        self.launch(async move |checkout, extensions| {
            let request = task.request(&checkout, sources, earlier.as_deref()).await?;
            runner::start(checkout, NewRun { extensions, ..request }).await
        })
    }

    fn launch(
        &self,
        begin: impl AsyncFnOnce(Workspace, Extensions) -> Result<runner::Runner, RequestError> + Send + 'static,
    ) -> Result<Run, Error> {
        let (dir, mut extensions) = (self.dir.clone(), self.extensions.clone());
        for CallerTool { tool, .. } in &mut extensions.tools {
            let checked = workflow::tool_name_fault(&tool.name).map_or(Ok(()), |why| Err(why.to_owned()));
            let checked = checked.and_then(|()| workflow::tool_schema(tool.schema.take()));
            tool.schema = checked
                .map_err(|why| Error::of(RequestError::Usage(format!("tool `{}`: {why}", tool.name))))?;
        }
        Run::start(async move || begin(discover(dir).await?, extensions).await)
    }

    /// On another thread, since the caller's may be driving a runtime of its own.
    fn with_checkout<T: Send>(
        &self,
        work: impl AsyncFnOnce(Workspace) -> Result<T, RequestError> + Send,
    ) -> Result<T, Error> {
        let dir = self.dir.clone();
        let work = || block_on(async { work(discover(dir).await?).await });
        let outcome = std::thread::scope(|scope| {
            let thread = system::thread().spawn_scoped(scope, work).doing("start a thread")?;
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        });
        outcome.map_err(Error::of)
    }
}

async fn discover(dir: PathBuf) -> Result<Workspace, RequestError> {
    process::guardian::executable().doing("start any program")?;
    let dir = dir.canonicalize().map_err(|error| RequestError::unreadable(dir.display(), &error))?;
    Ok(Workspace::discover(&dir).await?)
}

impl Session {
    /// Takes the next turn, as the agent of the last one unless the task names another.
    pub fn ask(&mut self, task: impl Into<Task>) -> Result<Outcome, Error> {
        Ok(self.start(task)?.wait())
    }

    /// Starts the next turn. The one before must have ended.
    pub fn start(&mut self, task: impl Into<Task>) -> Result<Run, Error> {
        let run = self.autopilot.start_after(task.into(), self.last.clone())?;
        self.last = Some(run.id().to_owned());
        Ok(run)
    }
}
