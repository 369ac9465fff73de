//! Whether anybody is at work on a run.

use std::path::PathBuf;

use super::decisions::pending_decision;
use super::listing::listing;
use super::places::is_on_cluster;
use super::runs::stored_report;
use crate::engine::{Reason, Status};
use crate::evidence::Report;
use crate::facts::RunId;
use crate::workspace::{self, Workspace};

pub fn attach_lock_file(workspace: &Workspace, id: &RunId) -> PathBuf {
    workspace.lock_file(&format!("attached.{id}"))
}

pub fn is_attached(workspace: &Workspace, id: &RunId) -> bool {
    workspace::is_locked(&attach_lock_file(workspace, id))
}

/// Whether a process on this machine has the run, or a worker of a cluster has it or should take it.
pub fn is_running(checkout: &Workspace, id: &RunId) -> bool {
    if !is_on_cluster(checkout, id) {
        return checkout.is_live(id);
    }
    let is_decided = |report: Report| {
        report.reason.is_some_and(Reason::waits_for_person) && pending_decision(checkout, &report).is_some()
    };
    listing(checkout, id).is_ok_and(|listing| match listing.status {
        Status::Waiting => stored_report(checkout, id).is_ok_and(is_decided),
        status => status == Status::Running,
    })
}
