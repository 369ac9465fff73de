//! A way back into this process, for agents that can only start programs as their hooks and MCP servers.
//!
//! That program is this one again. It copies its stdin to a private socket, and the answers to its stdout.

use std::io::{self, Write};
use std::net::Shutdown;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net;
use std::path::Path;

use futures_util::StreamExt;
use serde_json::Value;
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::codec::{FramedRead, LinesCodec};

use crate::process::guardian;

const FLAG: &str = "--autopilot-bridge";
const MAX_LINE_BYTES: usize = 128 << 20;

/// Where the answer to a line goes. To drop it unanswered makes a hook fail.
pub type Line = mpsc::UnboundedSender<Value>;

pub struct Bridge {
    /// The program and its arguments.
    pub command: Vec<String>,
    pub incoming: mpsc::UnboundedReceiver<(Value, Line)>,
    _accepting: JoinSet<()>,
    _dir: TempDir,
}

impl Bridge {
    pub fn open(is_agent_confined: bool) -> io::Result<Self> {
        // Not under TMPDIR, which may be longer than a socket's path can be.
        let private = std::fs::Permissions::from_mode(0o700);
        let dir = tempfile::Builder::new().prefix("autopilot-").permissions(private).tempdir_in("/tmp")?;
        let (socket, (sender, incoming)) = (dir.path().join("bridge"), mpsc::unbounded_channel());
        let (listener, mut accepting) = (UnixListener::bind(&socket)?, JoinSet::new());
        accepting.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve(stream, sender.clone()));
            }
        });
        let program = guardian::executable_for_agent(is_agent_confined)?;
        Ok(Self {
            command: vec![program, FLAG.into(), socket.display().to_string()],
            incoming,
            _accepting: accepting,
            _dir: dir,
        })
    }
}

async fn serve(stream: UnixStream, incoming: mpsc::UnboundedSender<(Value, Line)>) {
    let ((reader, mut writer), (line, mut answers)) = (stream.into_split(), mpsc::unbounded_channel());
    let read = async move {
        let mut lines = FramedRead::new(reader, LinesCodec::new_with_max_length(MAX_LINE_BYTES));
        while let Some(Ok(text)) = lines.next().await {
            let _ = incoming.send((crate::agent::parse(&text), line.clone()));
        }
    };
    let write = async {
        while let Some(answer) = answers.recv().await
            && writer.write_all(format!("{answer}\n").as_bytes()).await.is_ok()
        {}
    };
    tokio::join!(read, write);
}

/// Does the bridge's work and exits, if that is what this process was started for. No answer is a failure.
pub fn run_if_helper_process() {
    let arguments = Vec::from_iter(std::env::args_os().take(3));
    if let [_, flag, socket] = arguments.as_slice()
        && flag == FLAG
    {
        std::process::exit(i32::from(!relay(Path::new(socket)).is_ok_and(|bytes| bytes > 0)));
    }
}

fn relay(socket: &Path) -> io::Result<u64> {
    let mut stream = net::UnixStream::connect(socket)?;
    let mut outward = stream.try_clone()?;
    std::thread::spawn(move || {
        copy(&mut io::stdin(), &mut outward).and_then(|_| outward.shutdown(Shutdown::Write))
    });
    copy(&mut stream, &mut io::stdout())
}

/// With `dyn`, it is plain reads and writes whatever the agent has given us for stdio, and never a splice.
fn copy(from: &mut dyn io::Read, to: &mut dyn Write) -> io::Result<u64> {
    io::copy(from, to)
}
