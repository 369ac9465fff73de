//! Merging trees, without touching a file.

use super::{Error, Workspace, git};
use crate::facts::{Commit, Tree};

/// `git merge-tree --write-tree` came with it.
const OLDEST_GIT: (u32, u32) = (2, 38);

pub struct Merge {
    /// With markers in the files that conflict.
    pub tree: Tree,
    pub conflicts: Vec<String>,
}

impl Workspace {
    /// A commit that is only a means: to merge by, or for a worktree to stand on.
    pub async fn commit_of(
        &self,
        tree: &Tree,
        parent: Option<&Commit>,
        message: &str,
    ) -> Result<Commit, Error> {
        let parents = parent.into_iter().flat_map(|parent| ["-p", &parent.0]);
        let command = ["commit-tree", "--no-gpg-sign", "-m", message, &tree.0].into_iter().chain(parents);
        self.git.as_autopilot().unguarded(&["commit-tree"]).line(command).await.map(Commit)
    }

    /// What `theirs` has changed since `base`, on top of `ours`.
    pub async fn merge(&self, base: &Tree, ours: &Tree, theirs: &Tree) -> Result<Merge, Error> {
        if base == ours || base == theirs {
            return Ok(Merge {
                tree: if base == ours { theirs } else { ours }.clone(),
                conflicts: Vec::new(),
            });
        }
        let base = self.commit_of(base, None, "base").await?;
        let ours = self.commit_of(ours, Some(&base), "ours").await?;
        let theirs = self.commit_of(theirs, Some(&base), "theirs").await?;
        let command =
            ["merge-tree", "--write-tree", "-z", "--name-only", "--no-messages", &ours.0, &theirs.0];
        let (output, is_clean) = self.git.yes_or_no(command).await?;
        let mut fields = git::fields(&output).map(|field| String::from_utf8_lossy(field).into_owned());
        let tree = Tree::try_from(fields.next().unwrap_or_default())
            .map_err(|said| Error::Command { command: "git merge-tree".to_owned(), said: said.to_owned() })?;
        let mut conflicts: Vec<String> = fields.collect();
        // A directory that was renamed two ways conflicts in no one file.
        conflicts.extend((!is_clean && conflicts.is_empty()).then(|| ".".to_owned()));
        Ok(Merge { tree, conflicts })
    }

    /// Says why this git can't merge trees, if it can't.
    pub async fn cannot_merge(&self) -> Option<String> {
        self.git.is_too_old("merging worktrees", OLDEST_GIT).await
    }
}
