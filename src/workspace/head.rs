//! What is checked out, and git's own signs that a working tree or a branch is in use.

use std::collections::BTreeSet;
use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::{Error, Workspace};
use crate::facts::{Commit, Tree};

/// An editor's `git status` holds the index for much less than this.
const INDEX_LOCK_TIMEOUT: Duration = Duration::from_secs(3);

/// The files in a git directory that show an operation to be unfinished.
const OPERATIONS: &[(&str, &str)] = &[
    ("rebase-merge", "rebase"),
    ("rebase-apply", "rebase"),
    ("MERGE_HEAD", "merge"),
    ("CHERRY_PICK_HEAD", "cherry-pick"),
    ("REVERT_HEAD", "revert"),
    ("BISECT_START", "bisect"),
];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Head {
    /// `None` if HEAD is detached.
    pub branch: Option<String>,
    /// `None` before the first commit.
    pub commit: Option<Commit>,
    /// An unfinished rebase, merge or the like.
    pub operation: Option<String>,
}

impl fmt::Display for Head {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.branch, &self.commit) {
            (Some(branch), Some(commit)) => write!(out, "branch `{branch}` at {commit:.10}"),
            (Some(branch), None) => write!(out, "branch `{branch}`"),
            (None, commit) => write!(out, "commit {:.10}", commit.as_ref().map_or("?", |it| &it.0)),
        }
    }
}

impl Workspace {
    pub async fn head(&self) -> Head {
        let said =
            self.git.line(["rev-parse", "HEAD", "--symbolic-full-name", "HEAD"]).await.unwrap_or_default();
        let (commit, branch) = match said.split_once('\n') {
            Some((commit, name)) => {
                (Some(Commit(commit.to_owned())), name.strip_prefix("refs/heads/").map(str::to_owned))
            }
            None => (None, self.current_branch().await),
        };
        Head { branch, commit, operation: self.unfinished_operation().map(str::to_owned) }
    }

    pub fn unfinished_operation(&self) -> Option<&'static str> {
        OPERATIONS.iter().find(|(file, _)| self.git_dir.join(file).exists()).map(|(_, name)| *name)
    }

    pub(super) fn is_index_locked(&self) -> bool {
        self.git_dir.join("index.lock").exists()
    }

    /// Fails if git is at work in this working tree, or has left something unfinished there.
    pub async fn require_idle(&self) -> Result<(), Error> {
        let (lock, started) = (self.git_dir.join("index.lock"), Instant::now());
        while lock.exists() {
            if started.elapsed() > INDEX_LOCK_TIMEOUT {
                let cause = format!("another git command holds {}", lock.display());
                return Err(Error::InUse(format!(
                    "{cause}; wait for it or, if none is running, remove that file"
                )));
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        self.unfinished_operation().map_or(Ok(()), |operation| Err(self.busy_with(operation)))
    }

    pub(super) fn busy_with(&self, operation: &str) -> Error {
        Error::InUse(format!(
            "a git {operation} is in progress in {}; finish it or abort it",
            self.root.display()
        ))
    }

    /// The working tree in which `branch` is checked out, or is being rebased or bisected.
    pub async fn user_of_branch(&self, branch: &str) -> Result<Option<PathBuf>, Error> {
        let full_name = format!("refs/heads/{branch}");
        let dir = self.git.line(["for-each-ref", "--format=%(worktreepath)", &full_name]).await?;
        if !dir.is_empty() {
            return Ok(Some(dir.into()));
        }
        let names_it = |git_dir: &Path| {
            let files = ["rebase-merge/head-name", "rebase-apply/head-name", "BISECT_START"];
            let mut names = files.iter().filter_map(|file| fs::read_to_string(git_dir.join(file)).ok());
            names.any(|name| [&full_name, branch].contains(&name.trim()))
        };
        let main = (self.common_dir.clone(), self.common_dir.with_file_name(""));
        let mut all = self.linked_worktrees().into_iter().chain([main]);
        Ok(all.find(|(git_dir, _)| names_it(git_dir)).map(|(_, root)| root))
    }

    /// Each worktree that git has a record of: that record's directory, and the top of the worktree.
    pub(super) fn linked_worktrees(&self) -> Vec<(PathBuf, PathBuf)> {
        let records = fs::read_dir(self.common_dir.join("worktrees")).into_iter().flatten().flatten();
        records
            .filter_map(|record| Some((record.path(), super::worktrees::recorded_root(&record.path())?)))
            .collect()
    }

    pub async fn is_ancestor(&self, ancestor: &str, descendant: &str) -> bool {
        let question = ["merge-base", "--is-ancestor", "--end-of-options", ancestor, descendant];
        self.git.yes_or_no(question).await.is_ok_and(|(_, is_so)| is_so)
    }

    /// The tree of `commit` with its evidence, or the empty tree if there is no such commit here.
    pub(super) async fn whole_tree_of(&self, commit: Option<&str>) -> Result<Tree, Error> {
        let name = format!("{}^{{tree}}", commit.unwrap_or("-"));
        match self.git.line(["rev-parse", "--verify", "--quiet", "--end-of-options", &name]).await {
            Ok(tree) => Ok(Tree(tree)),
            Err(_) => Ok(Tree(self.git.line(["hash-object", "-w", "-t", "tree", "--stdin"]).await?)),
        }
    }

    /// The paths in which two commits differ.
    pub(super) async fn paths_between(&self, from: &Head, to: &Head) -> Result<BTreeSet<PathBuf>, Error> {
        if from.commit == to.commit {
            return Ok(BTreeSet::new());
        }
        let tree = async |head: &Head| self.whole_tree_of(head.commit.as_ref().map(|it| &*it.0)).await;
        self.changed_paths(&tree(from).await?, &tree(to).await?).await
    }

    /// Whether HEAD has come from `earlier` by commits alone, which write no file of the working tree.
    pub(super) async fn has_only_committed_since(&self, earlier: Option<&Commit>) -> bool {
        let question = [
            "log",
            "--walk-reflogs",
            "--no-show-signature",
            "--max-count=100",
            "--format=%H %gs",
            "HEAD",
            "--",
        ];
        let reflog = self.git.line(question).await.unwrap_or_default();
        for (commit, action) in reflog.lines().filter_map(|line| line.split_once(' ')) {
            if earlier.is_some_and(|earlier| earlier.0 == commit) {
                return true;
            } else if !action.starts_with("commit") {
                return false;
            }
        }
        earlier.is_none() && !reflog.is_empty()
    }
}
