//! Commits, branches and packs: reading what a ref holds, and moving a run's trees.

use std::path::{Path, PathBuf};

use super::{Error, Workspace};
use crate::facts::{Commit, RunId, Tree};

impl Workspace {
    /// `None` if `name` names no commit here.
    pub async fn commit_named(&self, name: &str) -> Option<Commit> {
        self.git
            .line(["rev-parse", "--verify", "--quiet", "--end-of-options", &format!("{name}^{{commit}}")])
            .await
            .ok()
            .map(Commit)
    }

    pub async fn merge_base(&self, commit: &Commit) -> Option<Commit> {
        self.git.line(["merge-base", &commit.0, "HEAD"]).await.ok().map(Commit)
    }

    /// Whether `commit` is the tip of a branch that HEAD does not hold.
    pub async fn is_unmerged_result(&self, commit: &Commit) -> bool {
        let question = ["for-each-ref", "--points-at", &commit.0, "--no-merged", "HEAD", "refs/heads/"];
        self.git.run(question).await.is_ok_and(|found| !found.is_empty())
    }

    /// The commit's tree, without the evidence.
    pub async fn tree_of(&self, commit: &Commit) -> Result<Tree, Error> {
        let evidence = self.evidence_in(commit).await?;
        self.without_files(&commit.0, &Vec::from_iter(evidence.keys().map(|path| path.as_path()))).await
    }

    /// `tree` is the id of a tree or of a commit.
    pub(super) async fn without_files(&self, tree: &str, files: &[&Path]) -> Result<Tree, Error> {
        let (_scratch, git) = self.scratch_index(None)?;
        git.run(["read-tree", tree]).await?;
        git.on_paths(&["update-index", "--force-remove"], files).await?;
        Ok(Tree(git.line(["write-tree"]).await?))
    }

    /// The last commit that changed `path`.
    pub async fn last_commit_of(&self, path: &Path) -> Option<Commit> {
        let question = ["rev-list", "-1", "HEAD", "--"].map(std::ffi::OsStr::new);
        let found = self.git.line(question.into_iter().chain([path.as_os_str()])).await;
        found.ok().filter(|id| !id.is_empty()).map(Commit)
    }

    /// Writes the files of `tree` into the directory `to`.
    pub async fn write_out(&self, tree: &Tree, to: &Path) -> Result<(), Error> {
        let (_scratch, git) = self.scratch_index(None)?;
        git.run(["read-tree", &tree.0]).await?;
        git.with_work_tree(to, &self.git_dir).run(["checkout-index", "--all"]).await.map(drop)
    }

    /// Makes a new branch with one commit of `tree`, after `start` if that is still here.
    pub async fn put_on_branch(
        &self,
        branch: &str,
        start: Option<&Commit>,
        tree: &Tree,
        run: &RunId,
    ) -> Result<(), Error> {
        let parent = self.commit_named(start.map_or("HEAD", |start| &start.0)).await;
        let commit =
            self.commit_of(tree, parent.as_ref(), &format!("Unfinished work of autopilot run {run}")).await?;
        self.create_branch(branch, &commit).await
    }

    pub async fn create_branch(&self, branch: &str, commit: &Commit) -> Result<(), Error> {
        self.git.run(["update-ref", &format!("refs/heads/{branch}"), &commit.0, ""]).await.map(drop)
    }

    /// Writes a pack of `trees` into `dir`, and gives its path.
    pub async fn pack(&self, trees: impl Iterator<Item = &Tree>, dir: &Path) -> Result<PathBuf, Error> {
        let wanted: String = trees.map(|tree| format!("{tree}\n")).collect();
        let command = ["pack-objects".into(), "--quiet".into(), "--revs".into(), dir.join("trees")];
        let name =
            self.git.with_setting("pack.packSizeLimit=0").feed::<PathBuf>(command, wanted.as_bytes()).await?;
        Ok(dir.join(format!("trees-{}.pack", String::from_utf8_lossy(&name).trim())))
    }

    /// Git refuses a pack that is damaged, or whose trees hold paths such as `..` and `.git`.
    pub async fn unpack(&self, pack: &[u8]) -> Result<(), Error> {
        self.git.feed(["index-pack", "--stdin", "--strict"], pack).await.map(drop)
    }
}
