//! What other commands ask of a run. Only the holder of the lock writes to the journal, so each request is a file
//! that the holder finds, at once or on resuming.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use chrono::Utc;
use serde::{Deserialize, Serialize};

use crate::disk::{self, DiskError};
use crate::error::RequestError;
use crate::facts::{NAME_RULE, SessionId, Timestamp, is_name};
use crate::text;

pub const POLL: Duration = Duration::from_millis(100);
/// How long a run gets to stop. After that the request has lapsed, so that it can't stop a later resume.
pub const STOP_LIMIT: Duration = Duration::from_secs(60);
const MAX_LABELS: usize = 100;
const MAX_LABEL_BYTES: usize = 1000;
const PREFIX: &str = "request-";

#[derive(Serialize, Deserialize)]
#[serde(tag = "request", rename_all = "snake_case")]
pub enum Request {
    Stop {
        until: Timestamp,
    },
    Send {
        id: String,
        text: String,
    },
    Attach {
        session: SessionId,
    },
    /// An empty value removes the label.
    Label {
        key: String,
        value: String,
    },
}

pub fn leave(run_dir: &Path, request: &Request) -> Result<PathBuf, DiskError> {
    let name = format!("{PREFIX}{}-{}.json", Utc::now().timestamp_micros(), uuid::Uuid::new_v4().simple());
    let path = run_dir.join("inbox").join(name);
    disk::replace_durably(&path, serde_json::json!(request).to_string()).map(|()| path)
}

/// Oldest first, each with its file.
pub fn requests(run_dir: &Path) -> Vec<(PathBuf, Request)> {
    let entries = fs::read_dir(run_dir.join("inbox")).into_iter().flatten().flatten();
    let mut paths = Vec::from_iter(
        entries
            .filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX))
            .map(|entry| entry.path()),
    );
    paths.sort();
    let read =
        |path: PathBuf| serde_json::from_slice(&fs::read(&path).ok()?).ok().map(|request| (path, request));
    paths.into_iter().filter_map(read).collect()
}

/// How many files it holds, a person's decisions among them.
pub fn size(run_dir: &Path) -> usize {
    fs::read_dir(run_dir.join("inbox")).map_or(0, Iterator::count)
}

pub fn ask_to_stop(run_dir: &Path) -> Result<PathBuf, DiskError> {
    leave(run_dir, &Request::Stop { until: Utc::now() + STOP_LIMIT })
}

pub fn check_labels(labels: &BTreeMap<String, String>) -> Result<(), RequestError> {
    if labels.len() > MAX_LABELS || labels.iter().any(|(_, value)| value.len() > MAX_LABEL_BYTES) {
        return Err(RequestError::Usage(format!(
            "give at most {MAX_LABELS} labels, of {MAX_LABEL_BYTES} bytes each"
        )));
    } else if let Some((key, _)) = labels.iter().find(|(key, _)| !is_name(key)) {
        return Err(RequestError::Usage(format!(
            "`{}` is not a valid key: {NAME_RULE}",
            text::one_line(key, 100)
        )));
    }
    Ok(())
}
