//! A rehearsal on a copy of the project, of which only the evidence is kept.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use super::new_run;
use super::request::NewRun;
use crate::disk::At;
use crate::error::RequestError;
use crate::evidence::Report;
use crate::runner::dispatcher::Runner;
use crate::system::Doing;
use crate::verify::ScratchCopy;
use crate::workspace::Workspace;

pub struct RehearsalCopy(ScratchCopy);

impl RehearsalCopy {
    pub async fn start(checkout: &Workspace, mut request: NewRun) -> Result<(Self, Runner), RequestError> {
        if request.continues {
            let cause = "a rehearsal would add its scripted turns to the real conversation";
            return Err(RequestError::Usage(format!("{cause}\n  leave out --continue")));
        }
        request.check(checkout.project())?;
        let scratch = ScratchCopy::of_working_tree(checkout).await?;
        let copy = scratch.workspace();
        let workflow = Arc::get_mut(&mut request.workflow).expect("no run has it yet");
        // What happens in the copy is not for the machine's log, nor for anybody to be told of.
        (workflow.host.hook_log, workflow.notify) = Default::default();
        workflow.source.relocate(checkout.root(), copy.root());
        let runner = new_run::start(copy.clone(), request).await?;
        Ok((Self(scratch), runner))
    }

    /// Says where the evidence is now.
    pub fn end(self, report: &Report) -> Result<PathBuf, RequestError> {
        let dir = tempfile::Builder::new().prefix("autopilot-rehearsal-").tempdir();
        let kept = dir.doing("create a temporary directory")?.keep().join(&report.run_id.0);
        let made = self.0.workspace().record_dir(&report.run_id);
        fs::rename(&made, &kept).at("move", &made)?;
        Ok(kept)
    }
}
