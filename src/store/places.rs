//! Where a run works: in the checkout, in a worktree of its own, or on a cluster.

use std::fs;
use std::path::Path;

use crate::disk::{self, DiskError};
use crate::engine::Start;
use crate::error::RequestError;
use crate::evidence::Report;
use crate::facts::RunId;
use crate::workspace::Workspace;

/// Names the working tree that the run belongs to. It is not in the journal, since an import changes it.
const OWNER_FILE: &str = "working-tree";

/// Only a run that is on a cluster has it. What is here of such a run is a mirror.
pub const CLUSTER_FILE: &str = "cluster.json";

pub fn is_on_cluster(checkout: &Workspace, id: &RunId) -> bool {
    checkout.run_dir(id).join(CLUSTER_FILE).exists()
}

pub fn claim(workspace: &Workspace, run_dir: &Path) -> Result<(), DiskError> {
    disk::replace_durably(&run_dir.join(OWNER_FILE), workspace.id())
}

/// Where the run works: in its own worktree, or else in the checkout.
pub fn workspace_of(checkout: &Workspace, start: &Start) -> Workspace {
    at_work(checkout, &start.run_id, &start.project, start.worktree)
}

pub fn workspace_for(checkout: &Workspace, report: &Report) -> Workspace {
    at_work(checkout, &report.run_id, &report.project, report.worktree)
}

pub fn at_work(checkout: &Workspace, id: &RunId, project: &Path, has_worktree: bool) -> Workspace {
    let checkout = checkout.clone().in_project(project);
    if has_worktree { checkout.worktree(id, None) } else { checkout }
}

/// The same, if the run may go on from this checkout.
pub fn own_workspace(checkout: &Workspace, start: &Start) -> Result<Workspace, RequestError> {
    let (workspace, id) = (workspace_of(checkout, start), &start.run_id);
    if is_on_cluster(checkout, id) {
        let advice =
            format!("resume it there, with a build that has the `temporal` feature: autopilot resume {id}");
        return Err(RequestError::obstacle(format!("run `{id}` is on a cluster"), advice));
    } else if fs::read_to_string(workspace.run_dir(&start.run_id).join(OWNER_FILE))
        .is_ok_and(|owner| owner != workspace.id())
    {
        let cause = format!("run `{}` belongs to another working tree of this repository", start.run_id);
        return Err(RequestError::obstacle(
            cause,
            "resume it from that working tree; see `git worktree list`",
        ));
    }
    Ok(workspace)
}
