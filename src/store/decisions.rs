//! A person's decision on a phase or on a tool call, as a file in the run's inbox.
//!
//! Only the holder of the lock writes to the journal. It finds the file at once, or when the run is resumed.

use std::fs;
use std::path::{Path, PathBuf};

use tokio::time::sleep;

use super::inbox::POLL;
use crate::engine::{Ask, Decision};
use crate::evidence::Report;
use crate::workspace::Workspace;

/// Named for one asking, so that it answers no other.
pub fn inbox_file(run_dir: &Path, ask: &Ask) -> PathBuf {
    run_dir.join("inbox").join(format!("approval-{}.json", ask.number))
}

pub fn call_file(run_dir: &Path, number: u64) -> PathBuf {
    run_dir.join("inbox").join(format!("call-{number}.json"))
}

pub fn in_inbox(file: &Path) -> Option<Decision> {
    serde_json::from_slice(&fs::read(file).ok()?).ok()
}

/// The answer that the run has been given, and has yet to take in.
pub fn pending_decision(checkout: &Workspace, report: &Report) -> Option<Decision> {
    in_inbox(&inbox_file(&checkout.run_dir(&report.run_id), report.waiting_approval.as_ref()?))
}

pub async fn arrival(file: &Path) -> Decision {
    loop {
        match in_inbox(file) {
            Some(decision) => return decision,
            None => sleep(POLL).await,
        }
    }
}
