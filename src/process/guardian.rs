//! A small process between autopilot and each program that it starts.
//!
//! Nothing in a killed process can clean up, so the guardian does. It sits in a session of its own, out of
//! reach of a signal to autopilot's group, and wakes when the lifeline pipe closes. On Linux it is a
//! subreaper: every orphan below it becomes its child, `setsid` or not. It signals only its own unreaped
//! children, whose pids the kernel can't have given to anyone else. Other systems have no subreaper, so there it
//! finds the orphans by a mark in their environment.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, setsid};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::signal::unix::{self, SignalKind};
use tokio::time::timeout;

use crate::confine::Confinement;

/// The guardian's `argv[0]`. It leaves out the word autopilot, so that `pkill -9 autopilot` spares it.
pub(super) const NAME: &str = "ap-guardian";
pub(super) const LIFELINE_FD: RawFd = 3;
pub(super) const LOCK_FD: RawFd = 4;
/// Variables that are meant for the guardian, and that its program does not get.
pub(super) const RULES: &str = "AP_GUARDIAN_RULES";
pub(super) const ACTIVITY_FILE: &str = "AP_GUARDIAN_ACTIVITY_FILE";

const GRACE: Duration = Duration::from_secs(1);
/// A child that is stuck in the kernel, or that became another user, can't be ended at all.
const SWEEP: Duration = Duration::from_secs(3);
pub const LONGEST_END: Duration = Duration::from_secs(5);

/// Whether this program turns into a guardian when it is started as one.
static CAN_GUARD: AtomicBool = AtomicBool::new(false);

/// Does a guardian's work and exits, if that is what this process was started for.
pub fn run_if_helper_process() {
    let mut arguments = std::env::args_os();
    if arguments.next().is_some_and(|name| name == NAME) {
        std::process::exit(main(arguments).into());
    }
    CAN_GUARD.store(true, Ordering::Relaxed);
}

/// This very program, even if its file was replaced since it started. One that can't guard has `autopilot` do it.
pub fn executable() -> io::Result<PathBuf> {
    if !CAN_GUARD.load(Ordering::Relaxed) {
        let advice = "call `autopilot::init()` first in `main`, or put the `autopilot` program on PATH";
        return which::which("autopilot").map_err(|_| io::Error::other(advice));
    }
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}

/// The command that starts a guardian. The program to guard, and its arguments, have yet to be added.
pub(super) fn command() -> io::Result<tokio::process::Command> {
    // The binary of the unit tests can't turn into a guardian, so there `env` just starts the program.
    if cfg!(test) {
        return Ok(tokio::process::Command::new("env"));
    }
    let mut command = tokio::process::Command::new(executable()?);
    command.arg0(NAME);
    Ok(command)
}

/// The same program, by a path that an agent can start it with. A confined agent may not look into this process.
pub fn executable_for_agent(is_confined: bool) -> io::Result<String> {
    static INSTALLED_AT: LazyLock<Option<PathBuf>> = LazyLock::new(|| std::env::current_exe().ok());
    let path = executable()?.display().to_string();
    Ok(match (path.strip_prefix("/proc/self/"), &*INSTALLED_AT) {
        (Some(_), Some(installed)) if is_confined => installed.display().to_string(),
        (Some(rest), _) => format!("/proc/{}/{rest}", std::process::id()),
        (None, _) => path,
    })
}

pub(super) fn exit_code(status: ExitStatus) -> i32 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or_default())
}

/// Runs `command`, and gives its exit code.
fn main(mut command: impl Iterator<Item = OsString>) -> u8 {
    let program = command.next().unwrap_or_default();

    // SAFETY: `Spawner` opens both descriptors for this process, and nothing else here owns them.
    let (lifeline, lock) = unsafe { (OwnedFd::from_raw_fd(LIFELINE_FD), OwnedFd::from_raw_fd(LOCK_FD)) };
    let outcome = prepare(&program).and_then(|mut prepared| {
        for descriptor in [&lifeline, &lock] {
            fcntl(descriptor, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(guard(prepared.args(command), lifeline))
    });
    let _ = std::env::var_os(ACTIVITY_FILE).map(|path| File::open(path)?.set_modified(SystemTime::now()));
    outcome.unwrap_or_else(|error| {
        let _ = writeln!(io::stderr(), "cannot start `{}`: {error}", program.display());
        127
    })
}

fn prepare(program: &OsStr) -> io::Result<Command> {
    let mut command = match std::env::var_os(RULES) {
        Some(rules) => Confinement::decode(&rules).command(program)?,
        None => Command::new(program),
    };
    command.env_remove(RULES).env_remove(ACTIVITY_FILE);
    Ok(command)
}

async fn guard(command: &mut Command, lifeline: OwnedFd) -> io::Result<u8> {
    setsid()?;
    #[cfg(target_os = "linux")]
    adopt_orphans(command)?;
    #[cfg(not(target_os = "linux"))]
    let mark = super::marked::Mark::put_on(command);
    let mut lifeline = pipe::Receiver::from_owned_fd(lifeline)?;
    let mut terminate = unix::signal(SignalKind::terminate())?;
    let deaths = unix::signal(SignalKind::child())?;
    let leader = Pid::from_raw(command.process_group(0).spawn()?.id().cast_signed());
    let mut family = Descendants { leader, exit_code: None, deaths };

    tokio::select! {
        () = family.leader_ends() => {}
        _ = lifeline.read_u8() => {}
        _ = terminate.recv() => {}
    }
    if family.exit_code.is_none() {
        let _ = killpg(leader, Signal::SIGTERM);
        let _ = timeout(GRACE, family.leader_ends()).await;
    }
    // The group's id stays taken while the group has members.
    if family.exit_code.is_none() || cfg!(not(target_os = "linux")) {
        let _ = killpg(leader, Signal::SIGKILL);
    }
    #[cfg(not(target_os = "linux"))]
    mark.kill_all();
    let _ = timeout(SWEEP, family.sweep()).await;
    Ok(family.exit_code.unwrap_or(u8::MAX))
}

struct Descendants {
    leader: Pid,
    exit_code: Option<u8>,
    deaths: unix::Signal,
}

impl Descendants {
    /// Reaps every child that has ended, and says whether any is left.
    fn reap(&mut self) -> bool {
        loop {
            let (pid, code) = match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
                Ok(WaitStatus::Exited(pid, code)) => (pid, code as u8),
                Ok(WaitStatus::Signaled(pid, signal, _)) => (pid, 128 + signal as u8),
                Ok(_) => return true,
                Err(nix::Error::ECHILD) => return false,
                // A death by a signal that nix has no name for. The child is reaped all the same.
                Err(_) => continue,
            };
            if pid == self.leader {
                self.exit_code.get_or_insert(code);
            }
        }
    }

    async fn leader_ends(&mut self) {
        while self.reap() && self.exit_code.is_none() {
            self.deaths.recv().await;
        }
    }

    /// Each death hands the next generation to the guardian, until no child is left.
    async fn sweep(&mut self) {
        while self.reap() {
            for child in children() {
                let _ = kill(child, Signal::SIGKILL);
            }
            let _ = timeout(Duration::from_millis(20), self.deaths.recv()).await;
        }
    }
}

#[cfg(target_os = "linux")]
fn adopt_orphans(command: &mut Command) -> io::Result<()> {
    use nix::sys::prctl;
    prctl::set_name(c"ap-guardian")?;
    prctl::set_child_subreaper(true)?;
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(|| Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)) };
    Ok(())
}

/// This process's children, from `/proc`. Where there is none, the list is empty.
fn children() -> impl Iterator<Item = Pid> {
    let me = std::process::id().to_string();
    std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(move |entry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let stat = std::fs::read(entry.path().join("stat")).ok()?;
        // The name may hold any byte, so fields are counted from the bracket that closes it.
        let parent = stat.rsplit(|&byte| byte == b')').next()?.split(|&byte| byte == b' ').nth(2)?;
        (parent == me.as_bytes()).then(|| Pid::from_raw(pid))
    })
}
