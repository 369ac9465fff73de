//! Lines to and from an agent's process. Sending never blocks, and no pipe is left to fill up.

use std::io;
use std::time::Duration;

use futures_util::StreamExt;
use tokio::io::AsyncWriteExt;
use tokio::process::ChildStdout;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_util::codec::{AnyDelimiterCodec, FramedRead};

use crate::process::{Capture, Child, Launch, Pipes, Spawner};
use crate::text;

/// A longer line from the agent counts as the end of its process.
const MAX_LINE_BYTES: usize = 128 << 20;
/// How long an idle agent gets to exit by itself once its stdin is closed.
const EXIT_GRACE: Duration = Duration::from_secs(2);

pub struct Link {
    child: Child,
    outgoing: Option<mpsc::UnboundedSender<String>>,
    lines: FramedRead<ChildStdout, AnyDelimiterCodec>,
    stderr: Option<JoinHandle<String>>,
}

impl Link {
    pub fn start(spawner: &Spawner, launch: &Launch) -> io::Result<Self> {
        let (child, Pipes { mut stdin, stdout, mut stderr }) = spawner.converse(launch)?;
        let (outgoing, mut queue) = mpsc::unbounded_channel::<String>();
        tokio::spawn(async move {
            while let Some(line) = queue.recv().await
                && stdin.write_all(line.as_bytes()).await.is_ok()
            {}
        });
        let stderr = tokio::spawn(async move {
            let mut capture = Capture::new(16 << 10);
            capture.drain(&mut stderr).await;
            capture.into_text()
        });
        let lines = FramedRead::new(
            stdout,
            AnyDelimiterCodec::new_with_max_length(b"\n".into(), Vec::new(), MAX_LINE_BYTES),
        );
        Ok(Self { child, outgoing: Some(outgoing), lines, stderr: Some(stderr) })
    }

    /// If the process is gone, the reader is where that shows.
    pub fn send(&self, message: &serde_json::Value) {
        if let Some(outgoing) = &self.outgoing {
            let _ = outgoing.send(format!("{message}\n"));
        }
    }

    /// `None` once nothing more will come. Cancel-safe.
    pub async fn receive(&mut self) -> Option<String> {
        Some(String::from_utf8_lossy(&self.lines.next().await?.ok()?).into_owned())
    }

    /// How much has come of a line that has not ended.
    pub fn unfinished_bytes(&self) -> usize {
        self.lines.read_buffer().len()
    }

    /// Cancel-safe.
    pub async fn exit_code(&mut self) -> Option<i32> {
        self.child.wait().await.ok()
    }

    /// Has the process ended, without waiting for that.
    pub fn terminate(&mut self) {
        self.child.terminate();
    }

    /// Ends the process at once, and says how it went: its exit code and its last words.
    pub async fn kill(&mut self) -> String {
        self.child.end().await;
        let code = timeout(Duration::ZERO, self.child.wait()).await.ok().and_then(Result::ok);
        let said = match self.stderr.take() {
            Some(stderr) => timeout(EXIT_GRACE, stderr).await.ok().and_then(Result::ok).unwrap_or_default(),
            None => String::new(),
        };
        let how = match code {
            Some(code @ 129..) => format!("was killed by signal {}", code - 128),
            Some(code) => format!("exited with code {code}"),
            None => "stopped answering".to_owned(),
        };
        let last_lines: Vec<&str> = said.trim().lines().rev().take(4).collect();
        let said = last_lines.into_iter().rev().collect::<Vec<_>>().join(" ");
        format!("{how}: {}", text::printable(&said)).trim_end_matches([':', ' ']).to_owned()
    }

    /// Lets an idle process finish its writing, and then ends it with all that it has left running.
    pub async fn close(mut self) {
        self.outgoing = None;
        let _ = timeout(EXIT_GRACE, async { while self.receive().await.is_some() {} }).await;
        self.child.end().await;
    }
}
