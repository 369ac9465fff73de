//! A program's output, kept within a bound.

use std::collections::VecDeque;
use std::pin::pin;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::timeout;

/// A pipe ends when the guardian does, unless a process outside its care was handed the other end.
const LAST_READ: Duration = Duration::from_secs(1);

/// Keeps the start and the end of a stream, and counts what fell out between them.
pub struct Capture {
    half: usize,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    dropped: usize,
}

impl Capture {
    pub fn new(limit: usize) -> Self {
        Self { half: limit / 2, head: Vec::new(), tail: VecDeque::new(), dropped: 0 }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let (head, tail) = bytes.split_at(bytes.len().min(self.half - self.head.len()));
        self.head.extend_from_slice(head);
        self.tail.extend(tail);
        let excess = self.tail.len().saturating_sub(self.half);
        self.tail.drain(..excess);
        self.dropped += excess;
    }

    /// Reads to the end of `stream`. Cancel-safe.
    pub async fn drain(&mut self, stream: &mut (impl AsyncRead + Unpin)) {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = stream.read(&mut buffer).await {
            self.push(&buffer[..length]);
        }
    }

    /// Reads `stream` while `work` runs, and then what is left of it.
    pub async fn drain_during<T>(
        &mut self,
        stream: &mut (impl AsyncRead + Unpin),
        work: impl Future<Output = T>,
    ) -> T {
        let mut work = pin!(work);
        let outcome = tokio::select! {
            outcome = &mut work => outcome,
            () = self.drain(stream) => return work.await,
        };
        let _ = timeout(LAST_READ, self.drain(stream)).await;
        outcome
    }

    /// The gap takes whole lines, so that no half of a secret is left for redaction to miss.
    pub fn into_bytes(mut self) -> Vec<u8> {
        if self.dropped > 0 {
            let head_end = self.head.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
            let tail_start =
                self.tail.iter().position(|&byte| byte == b'\n').map_or(self.tail.len(), |at| at + 1);
            let dropped = self.dropped + self.head.len() - head_end + tail_start;
            self.head.truncate(head_end);
            self.head.extend_from_slice(format!("[{dropped} bytes left out]\n").as_bytes());
            self.tail.drain(..tail_start);
        }
        self.head.extend(self.tail);
        self.head
    }

    pub fn into_text(self) -> String {
        String::from_utf8_lossy(&self.into_bytes()).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_middle_goes_in_whole_lines() {
        let kept = |limit| {
            let mut capture = Capture::new(limit);
            for chunk in b"one\ntwo\nthree\nfour\nfive\n".chunks(5) {
                capture.push(chunk);
            }
            capture.into_text()
        };
        assert_eq!(kept(24), "one\ntwo\nthree\nfour\nfive\n");
        assert_eq!(kept(14), "one\n[15 bytes left out]\nfive\n");
    }
}
