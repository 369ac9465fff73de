//! The only place that starts programs.
//!
//! Nearly each program runs under a [`guardian`] of its own. When the program ends, when its [`Child`] is dropped,
//! and when autopilot dies in any way, the guardian ends everything that the program started.

mod capture;
pub mod guardian;
mod interrupts;
#[cfg(any(not(target_os = "linux"), test))]
mod marked;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, PipeWriter};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use command_fds::{CommandFdExt, FdMapping};
use futures_util::future::OptionFuture;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
use tokio::process::{ChildStderr, ChildStdin, ChildStdout};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;
use tokio_util::io::InspectReader;
use tokio_util::sync::CancellationToken;

pub use self::capture::Capture;
pub use self::interrupts::{Interrupt, Interrupts};
use crate::confine::Confinement;

/// Keeps a test script from waiting for changes, or for an answer.
pub const CI: (&str, &str) = ("CI", "true");

/// How much of a command's output is kept. Past that, the middle goes.
pub const MAX_OUTPUT_BYTES: usize = 16 << 20;

/// No program that autopilot starts inherits this variable.
pub const SERVER_TOKEN: &str = "AUTOPILOT_TOKEN";

/// Nor those that are put here.
pub static WITHHELD: OnceLock<Vec<OsString>> = OnceLock::new();

/// A program to start. It inherits the environment, with the changes in `env`.
#[derive(Clone, Debug, PartialEq)]
pub struct Launch {
    pub program: OsString,
    pub args: Vec<OsString>,
    /// `None` removes the variable.
    pub env: BTreeMap<String, Option<OsString>>,
    pub dir: PathBuf,
    /// If not, `env` is all that it gets.
    pub inherits_env: bool,
    /// Where it and all that it starts may write. Only a guardian applies this.
    pub confinement: Option<Confinement>,
}

impl Launch {
    pub fn new<A: Into<OsString>>(
        program: impl Into<OsString>,
        args: impl IntoIterator<Item = A>,
        dir: &Path,
    ) -> Self {
        let args = args.into_iter().map(Into::into).collect();
        let (program, dir) = (program.into(), dir.to_owned());
        Self { program, args, env: BTreeMap::new(), dir, inherits_env: true, confinement: None }
    }

    pub fn confined(self, confinement: Option<Confinement>) -> Self {
        Self { confinement, ..self }
    }

    /// A user's command line.
    pub fn shell(command: &str, dir: &Path) -> Self {
        Self::new("bash", ["-o", "pipefail", "-c", command], dir)
    }

    pub fn set<K: Into<String>, V: Into<OsString>>(
        mut self,
        variables: impl IntoIterator<Item = (K, V)>,
    ) -> Self {
        self.env.extend(variables.into_iter().map(|(name, value)| (name.into(), Some(value.into()))));
        self
    }

    fn set_environment(&self, command: &mut tokio::process::Command) {
        if !self.inherits_env {
            command.env_clear();
        }
        command.env_remove(SERVER_TOKEN);
        for name in WITHHELD.get().into_iter().flatten() {
            command.env_remove(name);
        }
        for (name, value) in &self.env {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
    }

    pub fn unset(mut self, names: &[&str]) -> Self {
        self.env.extend(names.iter().map(|&name| (name.to_owned(), None)));
        self
    }
}

/// Starts programs. Their guardians keep `lock` held until every descendant is gone.
#[derive(Clone, Default)]
pub struct Spawner {
    lock: Option<Arc<File>>,
    stop: CancellationToken,
    activity_file: Option<PathBuf>,
}

pub struct Child {
    guardian: tokio::process::Child,
    /// Closing this, by choice or by dying, is what tells the guardian to end the program.
    lifeline: Option<PipeWriter>,
}

pub struct Pipes {
    pub stdin: ChildStdin,
    pub stdout: ChildStdout,
    pub stderr: ChildStderr,
}

/// A command that has ended, with stdout and stderr as they were interleaved.
pub struct Finished {
    /// `None` if it ran out of time. Death by a signal reads as 128 plus its number.
    pub exit_code: Option<i32>,
    pub output: String,
    pub duration: Duration,
}

/// The whole answer of a program that was asked something.
pub struct Answer {
    pub exit_code: i32,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Spawner {
    pub fn holding(lock: Arc<File>) -> Self {
        Self { lock: Some(lock), ..Self::default() }
    }

    /// Each guardian sets the time of `file` as it ends, so that a resume knows when a killed run last could write.
    pub fn noting_activity_in(self, file: PathBuf) -> Self {
        Self { activity_file: Some(file), ..self }
    }

    /// Once `stop` fires, [`Self::run`] ends its command and fails with [`io::ErrorKind::Interrupted`].
    pub fn until(self, stop: CancellationToken) -> Self {
        Self { stop, ..self }
    }

    pub fn refuse_if_stopped(&self) -> io::Result<()> {
        if self.stop.is_cancelled() { Err(io::ErrorKind::Interrupted.into()) } else { Ok(()) }
    }

    /// Starts a program to talk with.
    pub fn converse(&self, launch: &Launch) -> io::Result<(Child, Pipes)> {
        let mut child = self.spawn(launch, Stdio::piped(), Stdio::piped(), Stdio::piped())?;
        let guardian = &mut child.guardian;
        match (guardian.stdin.take(), guardian.stdout.take(), guardian.stderr.take()) {
            (Some(stdin), Some(stdout), Some(stderr)) => Ok((child, Pipes { stdin, stdout, stderr })),
            _ => unreachable!("all three streams are piped"),
        }
    }

    /// Runs a command with no stdin, for at most `limit`.
    pub async fn run(&self, launch: &Launch, limit: Duration) -> io::Result<Finished> {
        self.run_with(launch, Stdio::null(), limit, |_| {}).await
    }

    /// The same. `watch` sees all of the output as it comes, even what is too much to keep.
    pub async fn run_watching(
        &self,
        launch: &Launch,
        limit: Duration,
        watch: impl FnMut(&[u8]),
    ) -> io::Result<Finished> {
        self.run_with(launch, Stdio::null(), limit, watch).await
    }

    /// The same, with `input` on its stdin.
    pub async fn feed(&self, launch: &Launch, input: &[u8], limit: Duration) -> io::Result<Finished> {
        self.run_with(launch, file_of(input)?.into(), limit, |_| {}).await
    }

    /// Starts a program that runs until it is ended, and prints into `log`.
    pub fn start(&self, launch: &Launch, log: &File) -> io::Result<Child> {
        self.spawn(launch, Stdio::null(), log.try_clone()?.into(), log.try_clone()?.into())
    }

    async fn run_with(
        &self,
        launch: &Launch,
        stdin: Stdio,
        limit: Duration,
        watch: impl FnMut(&[u8]),
    ) -> io::Result<Finished> {
        self.refuse_if_stopped()?;
        let started = Instant::now();
        let (reader, writer) = io::pipe()?;
        let mut child = self.spawn(launch, stdin, writer.try_clone()?.into(), writer.into())?;
        let mut reader = Box::pin(InspectReader::new(pipe::Receiver::from_owned_fd(reader.into())?, watch));
        let mut capture = Capture::new(MAX_OUTPUT_BYTES);
        let ended = async {
            let exit_code = match self.stop.run_until_cancelled(timeout(limit, child.wait())).await {
                Some(in_time) => in_time.ok().transpose(),
                None => Err(io::ErrorKind::Interrupted.into()),
            };
            child.end().await;
            exit_code
        };
        let exit_code = capture.drain_during(&mut reader, ended).await?;
        tracing::debug!(program = ?launch.program, exit_code, took = ?started.elapsed(), "ended");
        Ok(Finished { exit_code, output: capture.into_text(), duration: started.elapsed() })
    }

    /// Runs a trusted program on `input`, and keeps all that it prints.
    pub async fn ask(&self, launch: &Launch, input: &[u8], limit: Duration) -> io::Result<Answer> {
        let (mut child, Pipes { mut stdin, mut stdout, mut stderr }) = self.converse(launch)?;
        let (mut out, mut err) = (Capture::new(usize::MAX), Capture::new(1 << 16));
        // A program that stops reading early explains itself by its exit code.
        let feed = async move { drop(stdin.write_all(input).await) };
        let ended = async { timeout(limit, async { tokio::join!(feed, child.wait()).1 }).await };
        let exit_code = out.drain_during(&mut stdout, err.drain_during(&mut stderr, ended)).await??;
        Ok(Answer { exit_code, stdout: out.into_bytes(), stderr: err.into_text() })
    }

    fn spawn(&self, launch: &Launch, stdin: Stdio, stdout: Stdio, stderr: Stdio) -> io::Result<Child> {
        // Arguments may hold secrets.
        tracing::trace!(program = ?launch.program, dir = ?launch.dir, "starting");
        let (watched, lifeline) = io::pipe()?;
        let mut inherited = vec![FdMapping { parent_fd: watched.into(), child_fd: guardian::LIFELINE_FD }];
        let lock = self.lock.as_deref().map_or_else(|| File::open("/dev/null"), File::try_clone)?;
        inherited.push(FdMapping { parent_fd: OwnedFd::from(lock), child_fd: guardian::LOCK_FD });

        let mut command = guardian::command()?;
        command.arg(&launch.program).args(&launch.args).current_dir(&launch.dir);
        command
            .stdin(stdin)
            .stdout(stdout)
            .stderr(stderr)
            .fd_mappings(inherited)
            .map_err(io::Error::other)?;
        launch.set_environment(&mut command);
        command.envs(launch.confinement.as_ref().map(|it| (guardian::RULES, it.encode())));
        command.envs(self.activity_file.as_ref().map(|file| (guardian::ACTIVITY_FILE, file)));
        Ok(Child { guardian: command.spawn()?, lifeline: Some(lifeline) })
    }
}

/// Like [`Spawner::ask`], for a program that starts no other, and ends by itself in a moment. A guardian would have
/// nothing to do, and would take twice as long to start as it takes to run.
pub async fn ask_unguarded(launch: &Launch, input: &[u8], limit: Duration) -> io::Result<Answer> {
    let mut command = tokio::process::Command::new(&launch.program);
    // In a group of its own, so that Ctrl-C reaches only the run.
    command.args(&launch.args).current_dir(&launch.dir).process_group(0);
    launch.set_environment(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()));
    let mut child = command.kill_on_drop(true).spawn()?;
    let (stdin, output) = (child.stdin.take(), child.wait_with_output());
    let feed = OptionFuture::from(stdin.map(async |mut stdin| stdin.write_all(input).await));
    let Output { status, stdout, stderr } = timeout(limit, async { tokio::join!(feed, output).1 }).await??;
    Ok(Answer {
        exit_code: guardian::exit_code(status),
        stdout,
        stderr: String::from_utf8_lossy(&stderr).into_owned(),
    })
}

/// A nameless file to read `bytes` from. Unlike a pipe, it never blocks its writer.
pub fn file_of(bytes: &[u8]) -> io::Result<File> {
    let file = tempfile::tempfile()?;
    file.write_all_at(bytes, 0)?;
    Ok(file)
}

/// Gives the terminal to a program that a person works in, until it ends. A guardian would take it out of the
/// terminal's session, so it has none.
pub async fn in_foreground(launch: &Launch) -> io::Result<i32> {
    let mut command = tokio::process::Command::new(&launch.program);
    launch.set_environment(command.args(&launch.args).current_dir(&launch.dir));
    // These keys are the program's to answer.
    let _ignored = (signal(SignalKind::interrupt())?, signal(SignalKind::quit())?);
    Ok(guardian::exit_code(command.status().await?))
}

/// Starts this same program again, in a session of its own and with no guardian, so that it outlives this process.
/// It must be one that ends by itself.
pub fn detach(args: &[OsString], dir: &Path, stdin: File, log: File) -> io::Result<tokio::process::Child> {
    let mut command = tokio::process::Command::new(std::env::current_exe()?);
    command
        .args(args)
        .env_remove(SERVER_TOKEN)
        .current_dir(dir)
        .stdin(stdin)
        .stdout(log.try_clone()?)
        .stderr(log);
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(|| Ok(nix::unistd::setsid().map(drop)?)) };
    command.spawn()
}

/// Keeps a Mac from going to sleep while it is idle, until the result is dropped or this process ends.
pub fn keep_awake() -> Option<tokio::process::Child> {
    let mut command = tokio::process::Command::new("/usr/bin/caffeinate");
    command.args(["-i", "-s", "-w", &std::process::id().to_string()]).process_group(0).kill_on_drop(true);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    cfg!(target_os = "macos").then(|| command.spawn().ok()).flatten()
}

impl Child {
    /// The program's exit code, once it and all its descendants are gone. Cancel-safe.
    pub async fn wait(&mut self) -> io::Result<i32> {
        Ok(guardian::exit_code(self.guardian.wait().await?))
    }

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.guardian.try_wait(), Ok(None))
    }

    /// Ends the program and its descendants: SIGTERM, and SIGKILL a second later.
    pub fn terminate(&mut self) {
        self.lifeline = None;
    }

    /// The same, and waits until they are gone.
    pub async fn end(&mut self) {
        self.terminate();
        if timeout(guardian::LONGEST_END, self.wait()).await.is_err() {
            tracing::warn!("a child process has not ended in time");
        }
    }
}
