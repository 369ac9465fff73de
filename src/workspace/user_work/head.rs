//! Following HEAD, which both the run and the user may move.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::refs::Tips;
use super::trace::GitCommand;
use super::{StoredPath, UserWork, inventory};
use crate::facts::Commit;
use crate::text;
use crate::workspace::{Error, Head, Workspace};

/// The commit that `head` is at, if that is in the user's own checkout and on no branch.
pub fn detached_tip(workspace: &Workspace, head: &Head) -> Option<Commit> {
    head.commit.clone().filter(|_| head.branch.is_none() && workspace.root == workspace.checkout)
}

impl UserWork {
    /// Settles who has made the new commits while a command is still going, so that those that come later are not
    /// taken for the same party's. It does nothing if more has happened than commits. `ended` are the git commands that
    /// had ended before `head` and `refs` were read.
    pub(super) async fn follow_plain_commits(
        &mut self,
        head: Head,
        refs: &Tips,
        ended: &BTreeSet<String>,
    ) -> Result<(), Error> {
        let (known, mut commands) = (&self.state.head, self.state.trace.commands().to_vec());
        commands.retain(GitCommand::may_change_refs);
        let is_plain =
            |it: &GitCommand| it.is_plain_commit_in(&self.workspace.root) && ended.contains(&it.id);
        if head.commit == known.commit
            || (&head.branch, &head.operation) != (&known.branch, &known.operation)
            || !commands.iter().all(is_plain)
            || !self.workspace.has_only_committed_since(known.commit.as_ref()).await
        {
            return Ok(());
        }
        let (Some(old), Some(new)) = (&known.commit, &head.commit) else { return Ok(()) };
        if self.workspace.is_ancestor(&old.0, &new.0).await {
            self.follow_head(head, &commands).await?;
            self.restore_refs(refs.clone(), &commands).await?;
            self.state.trace.note_commits_followed();
        }
        Ok(())
    }

    /// Says what a command of the run's has done to the user's commits or their unfinished merge, if anything.
    pub(super) async fn follow_head(
        &mut self,
        head: Head,
        commands: &[GitCommand],
    ) -> Result<Option<String>, Error> {
        let (workspace, known) = (&self.workspace, &self.state.head);
        if head == *known {
            return Ok(None);
        } else if commands.iter().any(|command| command.may_move_head_of(&workspace.root)) {
            self.state.has_moved_head |= head.commit != known.commit;
            if head.branch != known.branch && !workspace.has_only_committed_since(known.commit.as_ref()).await
            {
                self.switched_from.get_or_insert(known.clone());
            }
            self.switched_from.take_if(|earlier| earlier.branch == head.branch);
            let aborted =
                known.operation.as_ref().filter(|_| head.operation.is_none() && head.commit == known.commit);
            let aborted = aborted
                .map(|it| format!("the run has ended the git {it} that was in progress, without a commit"));
            self.state.head = head;
            return Ok(self.restore_detached_tip().await?.or(aborted));
        } else if let Some(operation) = head.operation.as_ref().filter(|_| head.operation != known.operation)
        {
            return Err(workspace.busy_with(operation));
        } else {
            let paths = workspace.paths_between(known, &head).await?;
            if !paths.is_empty() && !workspace.has_only_committed_since(known.commit.as_ref()).await {
                return Err(Error::InUse(format!(
                    "something outside the run switched {} from {known} to {head} while the run was working there",
                    workspace.root.display()
                )));
            }
            let still_uncommitted = inventory::status(workspace).await?;
            self.state.files.forget(|path| paths.contains(path) && !still_uncommitted.contains_key(path));
            self.state.committed.extend(paths.into_iter().map(StoredPath));
        }
        (self.state.detached_tip, self.state.head) = (detached_tip(workspace, &head), head);
        Ok(None)
    }

    /// Fails if it would undo a commit or a switch of branches to put `paths` back to how a phase found them.
    pub async fn require_no_commit_explains(&mut self, paths: &BTreeSet<PathBuf>) -> Result<(), Error> {
        let switched_from = self.switched_from.take();
        let committed =
            Vec::from_iter(paths.iter().filter(|path| self.state.committed.contains(path.as_path())));
        if !committed.is_empty() {
            let paths = text::some_paths(&committed, 10);
            return Err(Error::InUse(format!(
                "a commit from outside the run has changed files that this phase may not change: {paths}"
            )));
        }
        let Some(earlier) = switched_from else { return Ok(()) };
        if self.workspace.paths_between(&earlier, &self.state.head).await?.is_disjoint(paths) {
            return Ok(());
        }
        // A resume then asks for the branch that the work belongs to.
        let later = std::mem::replace(&mut self.state.head, earlier.clone());
        self.git_stamps.clear();
        self.store()?;
        Err(Error::InUse(format!(
            "the run switched from {earlier} to {later}, which changed files that this phase may not change"
        )))
    }

    /// Puts HEAD back, or else keeps its old commit, if the run has left commits of the user's that no branch holds.
    async fn restore_detached_tip(&mut self) -> Result<Option<String>, Error> {
        let (Some(Commit(tip)), Head { branch, commit: Some(Commit(now)), .. }) =
            (self.state.detached_tip.clone(), self.state.head.clone())
        else {
            return Ok(None);
        };
        let unreachable = ["rev-list", "-1", &tip, "--not", &now, "--branches", "--tags", "--remotes", "--"];
        if self.workspace.git.line(unreachable).await?.is_empty() {
            return Ok(None);
        }
        let may_move = branch.is_none() && !self.instructions.asks_to_rewrite_commits();
        if may_move && self.move_back("HEAD", &tip, Some(&now), true, true).await {
            return Ok(Some(format!("HEAD had been moved, and has been put back at {tip:.10}")));
        }
        self.workspace.save_permanent_object_ref(&self.run, &tip).await?;
        self.state.detached_tip = None;
        Ok(Some(format!(
            "HEAD no longer holds the commits that it had; to get them back: git branch before {tip:.10}"
        )))
    }
}
