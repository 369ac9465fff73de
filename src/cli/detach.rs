//! `--detach`: the same command line again, in a process that outlives the terminal.
//!
//! Its stdin is a socket. A goal from stdin goes down it, and the run's id comes back once the run is in the journal.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::process::ExitCode;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use super::out::{self, DIM, PLAIN, styled};
use super::{Exit, here};
use crate::facts::RunId;
use crate::runner::{Refusal, store, unreadable};
use crate::{process, text};

pub async fn start(reads_stdin: bool, json: bool) -> Result<ExitCode, Refusal> {
    let goal = reads_stdin
        .then(|| text::read_from(io::stdin()))
        .transpose()
        .map_err(|error| unreadable("stdin", &error))?;
    let args = Vec::from_iter([OsString::from("--detached")].into_iter().chain(std::env::args_os().skip(1)));
    let ((ours, theirs), mut log) = (std::os::unix::net::UnixStream::pair()?, tempfile::tempfile()?);
    let mut child =
        process::detach(&args, &std::env::current_dir()?, OwnedFd::from(theirs).into(), log.try_clone()?)?;
    ours.set_nonblocking(true)?;
    let (mut socket, mut id) = (BufReader::new(UnixStream::from_std(ours)?), String::new());
    let hear = async {
        socket.write_all(goal.unwrap_or_default().as_bytes()).await?;
        socket.shutdown().await?;
        socket.read_line(&mut id).await
    };
    tokio::select! {
        // If it fails, the process has ended, and its log says why.
        _ = hear => {}
        _ = tokio::signal::ctrl_c() => {
            child.kill().await?;
            return Ok(Exit::Sigint.into());
        }
    }
    if id.is_empty() {
        let code = child.wait().await?.code().and_then(|code| u8::try_from(code).ok());
        log.rewind()?;
        styled(PLAIN, text::read_from(log)?.trim_end()).to_stderr();
        return Ok(code.map_or(Exit::Error.into(), ExitCode::from));
    }
    let id = RunId(id.trim().to_owned());
    let report = store::report(&here().await?, &id)?;
    report
        .warnings
        .iter()
        .for_each(|it| styled(out::NOTABLE, "! ").and(PLAIN, text::one_line(it, 500)).to_stderr());
    styled(
        DIM,
        format!("it is going; to watch: autopilot logs {id} --follow; to end it: autopilot stop {id}"),
    )
    .to_stderr();
    if json {
        out::json(&report)
    } else {
        out::result(&id.0)
    }
    Ok(Exit::Success.into())
}

/// In the detached process.
pub fn announce(id: &RunId) {
    let _ = io::stdin().as_fd().try_clone_to_owned().and_then(|socket| writeln!(File::from(socket), "{id}"));
}
