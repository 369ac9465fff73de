//! Where a run's evidence is, and writing it again from the journal.

use std::path::PathBuf;

use super::changes::whole_diff;
use super::places::{at_work, is_on_cluster};
use crate::evidence::{self, Evidence, InProject, Report};
use crate::journal;
use crate::workflow::EvidenceCommit;
use crate::workspace::Workspace;

/// The run's directory in the project or, once its worktree is gone, its record.
pub fn evidence_dir(checkout: &Workspace, report: &Report) -> PathBuf {
    dir_in_project(checkout, report).unwrap_or_else(|| checkout.record_dir(&report.run_id))
}

fn dir_in_project(checkout: &Workspace, report: &Report) -> Option<PathBuf> {
    let has_worktree = report.worktree && !is_on_cluster(checkout, &report.run_id);
    let workspace = at_work(checkout, &report.run_id, &report.project, has_worktree);
    (!has_worktree || workspace.is_made()).then(|| workspace.evidence_dir(&report.run_id))
}

/// Writes the evidence of a run that nobody is driving, afresh from its journal.
pub async fn write_evidence(checkout: &Workspace, report: &Report) -> Result<(), journal::Error> {
    let (id, record) = (&report.run_id, checkout.record_dir(&report.run_id));
    let diff = whole_diff(checkout, report).await;
    let Some(dir) = dir_in_project(checkout, report) else {
        return Evidence::write(&record, &checkout.run_dir(id))?.finish(report, &diff);
    };
    // What comes back from a cluster is only a copy of what is on the run's branch.
    let is_on_a_branch = (report.commit.is_some() && is_on_cluster(checkout, id))
        || checkout.is_only_on_another_branch(&dir.join(evidence::SUMMARY)).await;
    // A file that is put beside a finished summary is the user's, and no part of the record.
    let has_only_a_summary =
        record.join(evidence::SUMMARY).exists() && report.evidence_commit != EvidenceCommit::All;
    let in_project = InProject::new(dir, record.clone());
    if !has_only_a_summary {
        in_project.collect()?;
    }
    Evidence::write(&record, &checkout.run_dir(id))?.finish(report, &diff)?;
    Ok(in_project.finish(report.evidence_commit, is_on_a_branch)?)
}
