//! A rehearsal on a copy of the project, of which only the evidence is kept.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use tempfile::TempDir;

use super::{NewRun, Refusal, Runner, open};
use crate::disk::At;
use crate::evidence::Report;
use crate::workspace::Workspace;

pub struct Throwaway {
    scratch: TempDir,
    copy: Workspace,
}

fn scratch() -> std::io::Result<TempDir> {
    tempfile::Builder::new().prefix("autopilot-rehearsal-").tempdir()
}

impl Throwaway {
    pub async fn start(checkout: &Workspace, mut request: NewRun) -> Result<(Self, Runner), Refusal> {
        if request.continues {
            let cause = "a rehearsal would add its scripted turns to the real conversation";
            return Err(Refusal::Usage(format!("{cause}\n  leave out --continue")));
        }
        request.check(checkout.project())?;
        let scratch = scratch()?;
        let copy = checkout.copy(&scratch.path().join("copy")).await?;
        let workflow = Arc::get_mut(&mut request.workflow).expect("no run has it yet");
        // What happens in the copy is not for the machine's log, nor for anybody to be told of.
        (workflow.host.hook_log, workflow.notify) = Default::default();
        workflow.source.relocate(checkout.root(), copy.root());
        let runner = open::start(copy.clone(), request).await?;
        Ok((Self { scratch, copy }, runner))
    }

    /// Says where the evidence is now.
    pub fn end(self, report: &Report) -> Result<PathBuf, Refusal> {
        let (made, kept) = (self.copy.record_dir(&report.run_id), scratch()?.keep().join(&report.run_id.0));
        fs::rename(&made, &kept).at("move", &made)?;
        drop(self.scratch);
        Ok(kept)
    }
}
