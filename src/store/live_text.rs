//! What the model is writing, for readers in other processes. None of it is stored, and none of them is waited for.
//!
//! A reader makes a named pipe in the run's directory. A socket would do too, but its path has to be short.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::sys::stat::Mode;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::net::unix::pipe;

use crate::facts::NodePath;

const DIR: &str = "taps";

#[derive(Default)]
pub struct LiveTextWriter(BTreeMap<PathBuf, File>);

impl LiveTextWriter {
    pub fn look_for_readers(&mut self, run_dir: &Path) {
        self.0.retain(|path, _| path.exists());
        for entry in fs::read_dir(run_dir.join(DIR)).into_iter().flatten().flatten() {
            let path = entry.path();
            if !self.0.contains_key(&path)
                && entry.file_type().is_ok_and(|kind| kind.is_fifo())
                && let Ok(pipe) = File::options().write(true).custom_flags(nix::libc::O_NONBLOCK).open(&path)
            {
                self.0.insert(path, pipe);
            }
        }
    }

    pub fn write(&mut self, phase: Option<&NodePath>, text: &str, is_last: bool) {
        for pipe in self.0.values_mut() {
            // A full pipe may take half a line. The newline in front keeps that from spoiling the next.
            let line = format!("\n{}\n", json!({ "phase": phase, "text": text, "is_last": is_last }));
            let _ = pipe.write(line.as_bytes());
        }
    }
}

pub struct LiveTextReader {
    path: PathBuf,
    lines: Lines<BufReader<pipe::Receiver>>,
    /// Without a writer, the pipe would read as ended.
    _open: pipe::Sender,
}

impl LiveTextReader {
    pub fn open(run_dir: &Path) -> io::Result<Self> {
        let path = run_dir.join(DIR).join(uuid::Uuid::new_v4().to_string());
        fs::create_dir_all(run_dir.join(DIR))?;
        nix::unistd::mkfifo(&path, Mode::S_IRUSR | Mode::S_IWUSR)?;
        let lines = BufReader::new(pipe::OpenOptions::new().open_receiver(&path)?).lines();
        Ok(Self { _open: pipe::OpenOptions::new().open_sender(&path)?, path, lines })
    }

    /// The next piece, as JSON. Cancel-safe.
    pub async fn next(&mut self) -> String {
        loop {
            if let Ok(Some(line)) = self.lines.next_line().await
                && serde_json::from_str::<serde::de::IgnoredAny>(&line).is_ok()
            {
                return line;
            }
        }
    }
}

impl Drop for LiveTextReader {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
