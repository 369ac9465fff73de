//! What a run has to meet that will commit to its branch.

use super::{Diagnosis, Preflight};
use crate::error::{HarnessError, RequestError};
use crate::facts::{Obstacle, PullRequestTarget};
use crate::forge::Forge;
use crate::runner::context::RunContext;
use crate::text;

impl Preflight {
    /// What only a new run that will commit to its branch has to meet.
    pub async fn publishing(
        &mut self,
        context: &RunContext,
        has_worktree: bool,
        allow_dirty: bool,
    ) -> Result<(), RequestError> {
        let (workspace, branch) = (&context.workspace, &context.branch);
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
        if !workspace.is_branch_name(branch).await {
            let cause = format!("`{branch}` is not a valid name for a branch");
            self.add(Diagnosis::Obstacle(Obstacle::new(cause, "correct `commit.branch` in the workflow")));
        }
        // Git keeps no branch `a` beside a branch `a/b`.
        for taken in branch.match_indices('/').map(|(end, _)| &branch[..end]).chain([branch.as_str()]) {
            if workspace.branch_tip(taken).await.is_some() {
                let cause = format!("the run would publish to `{branch}`, and there is a branch `{taken}`");
                self.add(Diagnosis::Obstacle(Obstacle::new(
                    cause,
                    "rename that branch, or give the run another name",
                )));
            }
        }
        Ok(())
    }

    /// What a new run has to meet that will open a pull request: at `given`, or where its workflow says.
    pub async fn pull_request(
        &mut self,
        context: &RunContext,
        given: Option<&PullRequestTarget>,
        allow_dirty: bool,
    ) -> Result<(), RequestError> {
        let (id, inputs) = (&context.parameters.run_id, &context.parameters.inputs);
        let Some(target) = given.cloned().or(context.workflow.delivery.pull_request(id, inputs)?) else {
            return Ok(());
        };
        self.add(match find_base(context, &target, allow_dirty).await {
            Ok(found) => found,
            Err(error) => Diagnosis::Obstacle(Obstacle::from_message(&error.to_string())),
        });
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

async fn find_base(
    context: &RunContext,
    target: &PullRequestTarget,
    allow_dirty: bool,
) -> Result<Diagnosis, HarnessError> {
    let (workspace, remote, branch) = (&context.workspace, &target.remote, &context.branch);
    let obstacle = |cause: String, advice: &str| Ok(Diagnosis::Obstacle(Obstacle::new(cause, advice)));
    let forge = Forge::of(workspace, remote, context.spawner.clone()).await?;
    let base = forge.base_branch(target.base.as_deref()).await?;
    let Some(tip) = workspace.fetch_tip(&forge.base_remote, &base).await? else {
        let cause = format!(
            "the pull request would merge into `{base}`, and `{}` has no such branch",
            forge.base_remote
        );
        return obstacle(cause, "push that branch, or name another: --set base=BRANCH");
    };
    if workspace.remote_tip(remote, branch).await?.is_some() {
        let cause = format!("the run would push `{branch}`, and `{remote}` has a branch of that name");
        return obstacle(cause, "delete that branch, or give the run another name");
    }
    let unpushed = if allow_dirty {
        Vec::new()
    } else {
        workspace.unpushed_commits(&tip, [remote, &forge.base_remote]).await?
    };
    if !unpushed.is_empty() {
        let cause = format!(
            "the pull request would publish commits that you have not pushed: {}",
            text::some_of(&unpushed, 5)
        );
        return obstacle(
            cause,
            "push them, or start from a commit that is pushed; or publish them too: --allow-dirty",
        );
    }
    Ok(Diagnosis::Fine(format!("a pull request can be opened against `{base}` of {}", forge.name())))
}
