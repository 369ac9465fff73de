//! The refs under `refs/autopilot/<run>/`, which keep a run's trees and commits from git's garbage collection.

use std::collections::BTreeMap;
use std::fs;

use super::{Error, Workspace};
use crate::facts::{Commit, RunId, Tree};

const PERMANENT: &str = "_put-back/";
/// Two commits are kept beside the trees of a run, under these names.
const START_COMMIT: &str = "_start-commit";
pub(super) const PINNED_COMMITS: &str = "_users-commits";

impl Workspace {
    /// Keeps `tree` from git's garbage collection, as `refs/autopilot/<run>/<name>`.
    pub async fn save_tree_ref(&self, run: &RunId, name: &str, tree: &Tree) -> Result<(), Error> {
        self.save_object_ref(run, name, &tree.0).await
    }

    /// Keeps the commit that the run's branch is to follow, if it is here.
    pub async fn save_start_commit(&self, run: &RunId, commit: Option<&Commit>) {
        if let Some(commit) = commit {
            let _ = self.save_object_ref(run, START_COMMIT, &commit.0).await;
        }
    }

    pub(super) async fn save_object_ref(&self, run: &RunId, name: &str, object: &str) -> Result<(), Error> {
        let reference = format!("refs/autopilot/{run}/{name}");
        // Only the run's own process writes these, so a lock on one was left by a crash.
        let _alone = self.keeping.lock().await;
        if fs::read_to_string(self.common_dir.join(&reference)).is_ok_and(|it| it.trim_end() == object) {
            return Ok(());
        }
        let _ = fs::remove_file(self.common_dir.join(format!("{reference}.lock")));
        // With reftable one lock is for all refs, and only a guardian lets git remove it when autopilot is stopped.
        let harmless: &[&str] = if self.common_dir.join("reftable").exists() { &[] } else { &["update-ref"] };
        self.git.unguarded(harmless).run(["update-ref", &reference, object]).await.map(drop)
    }

    /// Keeps a tree with changes that are about to be undone. They may be a person's, so it outlasts the run.
    pub async fn save_permanent_tree_ref(&self, run: &RunId, tree: &Tree) -> Result<(), Error> {
        self.save_permanent_object_ref(run, &tree.0).await
    }

    pub(super) async fn save_permanent_object_ref(&self, run: &RunId, object: &str) -> Result<(), Error> {
        self.save_object_ref(run, &format!("{PERMANENT}{object}"), object).await
    }

    /// Lets go of all else that is kept for the run.
    pub async fn release_all(&self, run: &RunId) -> Result<(), Error> {
        let names = self.saved_trees(run).await?.into_keys().filter(|name| !name.starts_with(PERMANENT));
        self.release(run, names.chain([START_COMMIT, PINNED_COMMITS].map(String::from))).await
    }

    /// The trees that are kept for the run, by the names that [`Self::save_tree_ref`] was given.
    pub async fn saved_trees(&self, run: &RunId) -> Result<BTreeMap<String, Tree>, Error> {
        let listed = self
            .git
            .line([
                "for-each-ref",
                "--format=%(objecttype) %(refname:lstrip=3) %(objectname)",
                &format!("refs/autopilot/{run}/"),
            ])
            .await?;
        Ok(listed
            .lines()
            .filter_map(|line| line.strip_prefix("tree ")?.split_once(' '))
            .map(|(name, tree)| (name.to_owned(), Tree(tree.to_owned())))
            .collect())
    }

    pub async fn saved_tree(&self, run: &RunId, name: &str) -> Result<Option<Tree>, Error> {
        let reference = format!("refs/autopilot/{run}/{name}");
        let (tree, is_there) = self.git.yes_or_no(["rev-parse", "--verify", "--quiet", &reference]).await?;
        Ok(is_there.then(|| Tree(String::from_utf8_lossy(&tree).trim().to_owned())))
    }

    /// Keeps the trees of these names no longer.
    pub async fn release(&self, run: &RunId, names: impl IntoIterator<Item = String>) -> Result<(), Error> {
        let orders: String =
            names.into_iter().map(|name| format!("delete refs/autopilot/{run}/{name}\n")).collect();
        self.git.feed(["update-ref", "--stdin"], orders.as_bytes()).await.map(drop)
    }
}
