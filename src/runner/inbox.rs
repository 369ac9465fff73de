//! What other commands ask of a run. Only the holder of the lock writes to the journal, so each request is a file
//! that the holder finds, at once or on resuming.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use chrono::Utc;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::{Refusal, store};
use crate::disk::{self, DiskError};
use crate::engine::Status;
use crate::facts::{NAME_RULE, RunId, SessionId, Timestamp, is_name};
use crate::text;
use crate::workspace::Workspace;

pub const POLL: Duration = Duration::from_millis(100);
/// How long a run gets to stop. After that the request has lapsed, so that it can't stop a later resume.
const STOP_LIMIT: Duration = Duration::from_secs(60);
const MAX_MESSAGE_BYTES: usize = 100_000;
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

pub(super) fn leave(run_dir: &Path, request: &Request) -> Result<PathBuf, DiskError> {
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

pub fn ask_to_stop(run_dir: &Path) -> Result<PathBuf, DiskError> {
    leave(run_dir, &Request::Stop { until: Utc::now() + STOP_LIMIT })
}

/// Returns once the run has ended, and says whether it was going.
pub async fn stop(checkout: &Workspace, id: &RunId) -> Result<bool, Refusal> {
    if !checkout.is_live(id) {
        return Ok(false);
    } else if super::attach::is_attached(checkout, id) {
        return Err(Refusal::obstacle(
            format!("a person is attached to run `{id}`"),
            "leave the agent's CLI there",
        ));
    }
    let path = ask_to_stop(&checkout.run_dir(id))?;
    let ended = timeout(STOP_LIMIT, async {
        while checkout.is_live(id) {
            sleep(POLL).await;
        }
    });
    let ended = ended.await;
    let _ = fs::remove_file(path);
    ended.map(|()| true).map_err(|_| {
        let cause = format!("run `{id}` has not stopped within {}", text::duration(STOP_LIMIT));
        Refusal::obstacle(cause, "its process may be suspended; it is safe to kill")
    })
}

pub fn send(checkout: &Workspace, id: &RunId, text: &str) -> Result<(), Refusal> {
    if text.trim().is_empty() || text.len() > MAX_MESSAGE_BYTES {
        return Err(Refusal::Usage(format!("a message has from 1 to {MAX_MESSAGE_BYTES} bytes")));
    } else if store::report(checkout, id)?.status == Status::Passed {
        let cure = format!("to go on with its conversation: autopilot ask --session {id} \"…\"");
        return Err(Refusal::obstacle(format!("run `{id}` has passed, so no turn would hear it"), cure));
    }
    let text = store::secrets(checkout, id)?.redact(text.trim()).into_owned();
    leave(&checkout.run_dir(id), &Request::Send { id: uuid::Uuid::new_v4().to_string(), text })?;
    Ok(())
}

pub(super) fn check_labels(labels: &BTreeMap<String, String>) -> Result<(), Refusal> {
    if labels.len() > MAX_LABELS || labels.iter().any(|(_, value)| value.len() > MAX_LABEL_BYTES) {
        return Err(Refusal::Usage(format!(
            "give at most {MAX_LABELS} labels, of {MAX_LABEL_BYTES} bytes each"
        )));
    } else if let Some((key, _)) = labels.iter().find(|(key, _)| !is_name(key)) {
        return Err(Refusal::Usage(format!("`{}` can't be a key: {NAME_RULE}", text::one_line(key, 100))));
    }
    Ok(())
}

pub fn label(checkout: &Workspace, id: &RunId, labels: BTreeMap<String, String>) -> Result<(), Refusal> {
    check_labels(&labels)?;
    let secrets = store::secrets(checkout, id)?;
    for (key, value) in labels {
        leave(&checkout.run_dir(id), &Request::Label { key, value: secrets.redact(&value).into_owned() })?;
    }
    Ok(())
}
