//! What a run has to meet that will commit to its branch.

use super::{Diagnosis, Preflight};
use crate::error::RequestError;
use crate::facts::Obstacle;
use crate::runner::context::RunContext;
use crate::{text, workspace};

impl Preflight {
    /// What only a new run that will commit to its branch has to meet.
    pub async fn publishing(
        &mut self,
        context: &RunContext,
        has_worktree: bool,
        allow_dirty: bool,
    ) -> Result<(), RequestError> {
        let (workspace, branch) = (&context.workspace, workspace::branch_of(&context.parameters.run_id));
        if !has_worktree && !context.workflow.phases.iter().any(|phase| phase.publish) {
            return Ok(());
        }
        let paths = if allow_dirty || has_worktree { Vec::new() } else { workspace.uncommitted().await? };
        let cause = format!(
            "this workflow publishes every file in the working tree, and these are not committed: {}",
            text::some_of(&paths, 20)
        );
        let advice = "commit, ignore or remove them; or publish them too: --allow-dirty".into();
        self.require(paths.is_empty(), ["no uncommitted file would be published".into(), cause, advice]);
        self.committing(context).await;
        for taken in [branch.as_str(), "autopilot"] {
            if workspace.commit_named(&format!("refs/heads/{taken}")).await.is_some() {
                let cause = format!("the run would publish to `{branch}`, and there is a branch `{taken}`");
                self.add(Diagnosis::Obstacle(Obstacle::new(
                    cause,
                    "rename that branch, or choose another --run-id",
                )));
            }
        }
        Ok(())
    }

    async fn committing(&mut self, context: &RunContext) {
        if let Err(error) = context.workspace.try_signing().await {
            let advice = "unlock the key so that `git commit` asks for no passphrase, or turn signing off for this repository";
            self.add(Diagnosis::Obstacle(Obstacle::new(error.to_string(), advice)));
        }
        if let Some(cause) = context.workspace.cannot_run_hooks().await {
            self.add(Diagnosis::Obstacle(Obstacle::new(cause, "install a newer git")));
        }
    }
}
