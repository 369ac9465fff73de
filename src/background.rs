//! Starts a run that outlives whoever asked for it: this program again, in a session of its own.
//!
//! Its stdin is a socket. A goal goes down it, and the run's id comes back once the run is in the journal.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::process::Child;

use crate::error::RequestError;
use crate::facts::{NAME_RULE, Obstacle, RunId, is_name};
use crate::system::Doing;
use crate::workflow::Budget;
use crate::workspace::Workspace;
use crate::{process, text};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "StartRequest")]
pub struct Start {
    /// What is to be done. The run knows nothing of your conversation.
    #[serde(default)]
    goal: String,
    /// A file, or `default`, `verify`, `fix-issue`, `migrate` or `review`. Default: the project's.
    pub workflow: Option<String>,
    #[serde(default)]
    inputs: BTreeMap<String, String>,
    #[serde(default)]
    labels: BTreeMap<String, String>,
    run_id: Option<RunId>,
    model: Option<String>,
    budget_usd: Option<Budget>,
    /// Leave the checkout alone, and put the work on a branch cut from HEAD.
    #[serde(default)]
    worktree: bool,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "ResumeRequest")]
pub struct Resume {
    /// A hint for its agent.
    pub note: Option<String>,
    /// A new cap on the run's whole spend.
    pub budget_usd: Option<Budget>,
}

/// A process that has been started, and whose run may yet be refused.
pub struct Starting {
    child: Child,
    socket: BufReader<UnixStream>,
    log: File,
}

pub enum Outcome {
    /// With the line that it has announced, which for a run is its id.
    Begun(String),
    /// It has ended before there was a run.
    Refused { exit_code: Option<u8> },
}

impl Starting {
    /// `args` are those of `run`, `resume` or `backlog`, with `--detach`.
    pub fn new(args: impl IntoIterator<Item = impl Into<OsString>>, dir: &Path) -> io::Result<Self> {
        let args = Vec::from_iter(["--detached".into()].into_iter().chain(args.into_iter().map(Into::into)));
        let ((ours, theirs), log) = (std::os::unix::net::UnixStream::pair()?, tempfile::tempfile()?);
        let child = process::detach(&args, dir, OwnedFd::from(theirs).into(), log.try_clone()?)?;
        ours.set_nonblocking(true)?;
        Ok(Self { child, socket: BufReader::new(UnixStream::from_std(ours)?), log })
    }

    /// With all that the process has printed until then.
    pub async fn outcome(&mut self, goal: &str) -> io::Result<(Outcome, String)> {
        let (mut id, mut said) = (String::new(), Vec::new());
        // If these fail, the process has ended, and its log says why.
        let _ = self.socket.write_all(goal.as_bytes()).await;
        let _ = self.socket.shutdown().await;
        let _ = self.socket.read_line(&mut id).await;
        let outcome = if id.is_empty() {
            Outcome::Refused {
                exit_code: self.child.wait().await?.code().and_then(|code| code.try_into().ok()),
            }
        } else {
            Outcome::Begun(id.trim().to_owned())
        };
        self.log.rewind().and_then(|()| self.log.read_to_end(&mut said))?;
        Ok((outcome, String::from_utf8_lossy(&said).trim_end().to_owned()))
    }

    pub async fn give_up(mut self) -> io::Result<()> {
        self.child.kill().await
    }
}

/// Where all that a detached run prints goes.
pub fn log_file(checkout: &Workspace, id: &RunId) -> PathBuf {
    checkout.run_dir(id).join("detached.log")
}

/// In the process that has been started: tells its starter what has begun, and prints to `log` from now on.
pub fn announce(log: &Path, what: &str) {
    if let Ok(log) = File::options().create(true).append(true).open(log) {
        let _ = (nix::unistd::dup2_stdout(&log), nix::unistd::dup2_stderr(&log));
    }
    let _ =
        io::stdin().as_fd().try_clone_to_owned().and_then(|socket| writeln!(File::from(socket), "{what}"));
}

/// `roots` are more places for named agents.
pub async fn start(checkout: &Workspace, roots: &[PathBuf], order: Start) -> Result<RunId, RequestError> {
    let Start { goal, workflow, inputs, labels, run_id, model, budget_usd, worktree } = order;
    if let Some(key) = inputs.keys().chain(labels.keys()).find(|key| !is_name(key)) {
        return Err(RequestError::Usage(format!(
            "`{}` is not a valid key: {NAME_RULE}",
            text::one_line(key, 100)
        )));
    }
    let mut words = vec!["run".to_owned(), "--goal-file=-".to_owned()];
    words.extend(run_id.map(|id| format!("--run-id={id}")));
    words.extend(workflow.map(|name| format!("--workflow={name}")));
    words.extend(inputs.iter().map(|(name, value)| format!("--set={name}={value}")));
    words.extend(labels.iter().map(|(key, value)| format!("--label={key}={value}")));
    words.extend(model.map(|model| format!("--model={model}")));
    words.extend(budget_usd.map(cap).into_iter().chain(worktree.then(|| "--worktree".to_owned())));
    words.extend(roots.iter().map(|dir| format!("--agent-root={}", dir.display())));
    launch(checkout, words, &goal).await
}

pub async fn resume(checkout: &Workspace, id: &RunId, order: Resume) -> Result<RunId, RequestError> {
    let flags = order.note.map(|note| format!("--note={note}")).into_iter().chain(order.budget_usd.map(cap));
    launch(checkout, ["resume".to_owned(), id.to_string()].into_iter().chain(flags).collect(), "").await
}

fn cap(budget: Budget) -> String {
    format!("--budget-usd={}", f64::from(budget.0))
}

async fn launch(checkout: &Workspace, mut words: Vec<String>, goal: &str) -> Result<RunId, RequestError> {
    words.push("--detach".to_owned());
    let mut starting = Starting::new(words, checkout.project()).map_err(|error| {
        RequestError::Usage(format!("the run could not be started with those values: {error}"))
    })?;
    let (outcome, said) = starting.outcome(goal).await.doing("start the run in the background")?;
    let said = text::tail(said.trim_start_matches("error: "), 60);
    match outcome {
        Outcome::Begun(id) => Ok(RunId(id)),
        Outcome::Refused { exit_code: Some(2) } => Err(RequestError::Usage(said)),
        Outcome::Refused { .. } => Err(RequestError::Obstacles(vec![Obstacle::from_message(&said)])),
    }
}
