//! Starts work that outlives whoever asked for it: this program again, in a session of its own.
//!
//! Its stdin is a socket. A goal goes down it. One line comes back: the run's id once the run is in the journal, or a JSON
//! array of the obstacles that have kept it from starting.

mod decisions;
mod requests;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::process::Child;

pub use self::decisions::{decide_and_resume, request_changes};
pub use self::requests::{Resume, Start, StartBacklog, land, resume, start, start_backlog};
use crate::error::RequestError;
use crate::facts::{Obstacle, RunId};
use crate::system::Doing;
use crate::workspace::Workspace;
use crate::{process, text};

/// A process that has been started, and whose run may yet be refused.
pub struct Starting {
    child: Child,
    socket: BufReader<UnixStream>,
    log: File,
}

pub enum Outcome {
    /// With the line that it has announced, which for a run is its id.
    Begun(String),
    /// It has ended without announcing anything.
    Ended { exit_code: Option<u8>, obstacles: Vec<Obstacle> },
}

impl Starting {
    /// `args` are those of `land`, or those of `run`, `resume` or `backlog` with `--detach`.
    pub fn new(args: impl IntoIterator<Item = impl Into<OsString>>, dir: &Path) -> io::Result<Self> {
        let args = Vec::from_iter(["--detached".into()].into_iter().chain(args.into_iter().map(Into::into)));
        let ((ours, theirs), log) = (std::os::unix::net::UnixStream::pair()?, tempfile::tempfile()?);
        let child = process::detach(&args, dir, OwnedFd::from(theirs).into(), log.try_clone()?)?;
        ours.set_nonblocking(true)?;
        Ok(Self { child, socket: BufReader::new(UnixStream::from_std(ours)?), log })
    }

    /// With all that the process has printed until then.
    pub async fn outcome(&mut self, goal: &str) -> io::Result<(Outcome, String)> {
        let (mut line, mut said) = (String::new(), Vec::new());
        // If these fail, the process has ended, and its log says why.
        let _ = self.socket.write_all(goal.as_bytes()).await;
        let _ = self.socket.shutdown().await;
        let _ = self.socket.read_line(&mut line).await;
        let outcome = match serde_json::from_str(&line) {
            Err(_) if !line.is_empty() => Outcome::Begun(line.trim().to_owned()),
            obstacles => Outcome::Ended {
                exit_code: self.child.wait().await?.code().and_then(|code| code.try_into().ok()),
                obstacles: obstacles.unwrap_or_default(),
            },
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
    tell_starter(what);
}

/// In the process that has been started: tells its starter why nothing has begun.
pub fn announce_refusal(refusal: &RequestError) {
    tell_starter(&serde_json::json!(refusal.obstacles()).to_string());
}

fn tell_starter(line: &str) {
    let _ =
        io::stdin().as_fd().try_clone_to_owned().and_then(|socket| writeln!(File::from(socket), "{line}"));
}

/// Runs `autopilot WORDS` until it announces what has begun, and gives that. If it succeeds first, gives its last line.
async fn launch(checkout: &Workspace, words: Vec<String>, goal: &str) -> Result<String, RequestError> {
    let mut starting = Starting::new(words, checkout.project()).map_err(|error| {
        RequestError::Usage(format!("autopilot could not be started with those values: {error}"))
    })?;
    let (outcome, said) = starting.outcome(goal).await.doing("start autopilot in the background")?;
    let (exit_code, mut obstacles) = match outcome {
        Outcome::Begun(what) => return Ok(what),
        Outcome::Ended { exit_code: Some(0), .. } => return Ok(text::tail(&said, 1)),
        Outcome::Ended { exit_code, obstacles } => (exit_code, obstacles),
    };
    if obstacles.is_empty() {
        let last_error = pattern!(r"(?m)^error: ").split(&said).last().unwrap_or_default();
        obstacles.push(Obstacle::from_message(&text::tail(last_error, 60)));
    }
    Err(if exit_code == Some(2) {
        RequestError::WrongValues(obstacles)
    } else {
        RequestError::Obstacles(obstacles)
    })
}
