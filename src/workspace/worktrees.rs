//! The worktrees that autopilot makes: for a whole run, and for its phases and items.
//!
//! They lie outside the repository. Inside it, a build tool would find the checkout's manifest above them, a
//! test runner would find their tests, and the agent would ask before each write under `.git`.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::by_products::ByProducts;
use super::writing::Stamp;
use super::{Error, Workspace};
use crate::disk::{self, At};
use crate::facts::{Commit, Digest, NodePath, RunId, Tree};
use crate::paths;

/// In a worktree's own git directory, once it is whole and has been set up.
const MADE: &str = "autopilot-made";

/// Where the worktrees of the repository at `common_dir` go.
pub(super) fn home(common_dir: &Path) -> PathBuf {
    let all =
        paths::from_variable("AUTOPILOT_WORKTREES").unwrap_or_else(|| paths::state_home().join("worktrees"));
    // Git and the agent report paths with their links resolved.
    let real =
        all.ancestors().find_map(|dir| Some(dir.canonicalize().ok()?.join(all.strip_prefix(dir).ok()?)));
    real.unwrap_or(all).join(format!("{:.12}", Digest::of(common_dir.as_os_str().as_bytes())))
}

/// Where git has noted the worktree to be whose own git directory is `git_dir`.
pub(super) fn recorded_root(git_dir: &Path) -> Option<PathBuf> {
    Some(path_in(&git_dir.join("gitdir"), "")?.parent()?.to_owned())
}

/// The git directory that the worktree at `root` says is its own.
fn claimed_git_dir(root: &Path) -> Option<PathBuf> {
    path_in(&root.join(".git"), "gitdir: ")
}

fn path_in(file: &Path, prefix: &str) -> Option<PathBuf> {
    let bytes = fs::read(file).ok()?;
    let written = super::git::path(bytes.strip_prefix(prefix.as_bytes())?.trim_ascii_end());
    Some(paths::resolve(&file.with_file_name("").join(written)))
}

fn names_in(dir: &Path) -> BTreeSet<String> {
    fs::read_dir(dir)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect()
}

fn remove_all(dir: &Path) -> Result<(), Error> {
    match fs::remove_dir_all(dir) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => Ok(removed.at("remove", dir)?),
    }
}

impl Workspace {
    /// The worktree of a node of the run or, without one, of the run itself. It need not be there.
    pub fn worktree(&self, run: &RunId, owner: Option<&NodePath>) -> Self {
        let label = owner.map_or_else(|| run.to_string(), NodePath::slug);
        // Git names the worktree's own directory after this, so no two of the repository may share it.
        let hash = Digest::of(format!("{run}/{}", owner.map_or("", |owner| &owner.0)));
        self.worktree_named(run, &format!("{label}-{hash:.12}"))
    }

    fn worktree_named(&self, run: &RunId, name: &str) -> Self {
        let root = self.worktrees.join(&run.0).join(name);
        let (git_dir, git) = (self.common_dir.join("worktrees").join(name), self.git.confined_to(&root));
        Self { project: root.clone(), root, git_dir, git, ..self.clone() }.in_project(self.relative_project())
    }

    /// The runs that have worktrees on disk.
    pub fn runs_with_worktrees(&self) -> Vec<RunId> {
        names_in(&self.worktrees).into_iter().filter_map(|name| RunId::try_from(name).ok()).collect()
    }

    /// The run's worktrees that are on disk.
    pub fn worktrees_of(&self, run: &RunId) -> Vec<Self> {
        names_in(&self.worktrees.join(&run.0)).iter().map(|name| self.worktree_named(run, name)).collect()
    }

    pub fn name(&self) -> String {
        self.root.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// The working trees that are not this one's to change: the user's checkout, and all that autopilot makes.
    pub fn other_trees(&self) -> Vec<PathBuf> {
        [&self.checkout, &self.worktrees].into_iter().filter(|dir| **dir != self.root).cloned().collect()
    }

    /// The project directory in the user's checkout, where there is one.
    pub fn checkout_project(&self) -> PathBuf {
        if self.has_no_files { self.project.clone() } else { self.checkout.join(self.relative_project()) }
    }

    pub fn is_made(&self) -> bool {
        self.git_dir.join(MADE).exists() && self.root.join(".git").exists()
    }

    pub fn mark_as_made(&self) -> Result<(), Error> {
        Ok(disk::replace(&self.git_dir.join(MADE), [])?)
    }

    /// Why autopilot may not remove or replace what is at this worktree's place, if it may not.
    pub fn reason_to_leave(&self) -> Option<String> {
        let (root, recorded) = (self.root.display(), recorded_root(&self.git_dir));
        let moved_to = recorded
            .clone()
            .filter(|dir| *dir != self.root && claimed_git_dir(dir).as_ref() == Some(&self.git_dir));
        if let Some(dir) = moved_to {
            let dir = dir.display();
            Some(format!(
                "the run's worktree is now at {dir}; to bring it back: git worktree move {dir} {root}"
            ))
        } else if recorded.as_ref() != Some(&self.root) && !names_in(&self.root).is_empty() {
            Some(format!(
                "{root} is not a worktree of this repository, and may belong to another clone that was at this path"
            ))
        } else if self.is_made() && self.git_dir.join("locked").exists() {
            Some(format!("{root} is locked; to unlock it: git worktree unlock {root}"))
        } else {
            None
        }
    }

    /// Brings along the run's worktrees that were left behind when the repository was moved.
    pub async fn reclaim_moved_worktrees(&self, run: &RunId) -> Result<(), Error> {
        for (git_dir, old) in self.linked_worktrees() {
            let worktree =
                self.worktree_named(run, &git_dir.file_name().unwrap_or_default().to_string_lossy());
            let is_of_run =
                git_dir.join(MADE).exists() && old.ends_with(Path::new(&run.0).join(worktree.name()));
            let is_orphan = claimed_git_dir(&old).is_some_and(|dir| !dir.exists());
            if is_of_run && is_orphan && (old == worktree.root || !worktree.root.exists()) {
                let moved = fs::create_dir_all(worktree.root.with_file_name(""))
                    .and_then(|()| fs::rename(&old, &worktree.root));
                moved.at("move", &old)?;
                let repair = [OsString::from("worktree"), "repair".into(), worktree.root.into()];
                self.git.within(&self.common_dir).run(repair).await?;
            }
        }
        Ok(())
    }

    /// The commit that a person has made in this worktree after `time`, if no branch holds it.
    pub async fn stranded_commit(&self, time: SystemTime) -> Result<Option<Commit>, Error> {
        let has_moved = ["HEAD", "logs/HEAD"]
            .iter()
            .filter_map(|it| Stamp::of(&self.git_dir.join(it)))
            .any(|it| it.is_after(time));
        let Some(commit) = self.commit_named("HEAD").await.filter(|_| has_moved) else { return Ok(None) };
        let holders = self
            .git
            .run(["for-each-ref", "--count=1", "--contains", &commit.0, "refs/heads", "refs/remotes"])
            .await?;
        Ok(holders.is_empty().then_some(commit))
    }

    /// Makes the worktree afresh, with `head` checked out.
    pub async fn make(&self, head: &Commit) -> Result<(), Error> {
        self.empty().await?;
        let git = self.git.within(&self.common_dir);
        // Git reads the entries of all worktrees to add one, and fails on one that is half written.
        let turn = self.lock_worktrees().await?;
        self.remove()?;
        let add = ["worktree", "add", "--quiet", "--detach", "--no-checkout"].map(OsString::from);
        git.run(add.into_iter().chain([self.root.clone().into(), head.0.clone().into()])).await?;
        drop(turn);
        self.git.run(["reset", "--quiet", "--hard", "--no-recurse-submodules"]).await?;
        Ok(fs::create_dir_all(&self.project).at("create", &self.project)?)
    }

    /// Removes the worktree with all that is in it. Whoever asks has saved what counts.
    pub async fn discard(&self) -> Result<(), Error> {
        self.empty().await?;
        let _turn = self.lock_worktrees().await?;
        self.remove()?;
        // Each of these goes only if it is empty.
        let _ = fs::remove_dir(self.root.with_file_name("")).and_then(|()| fs::remove_dir(&self.worktrees));
        Ok(())
    }

    async fn empty(&self) -> Result<(), Error> {
        self.reason_to_leave().map_or(Ok(()), |reason| Err(Error::InUse(reason)))?;
        // First, so that a kill half way leaves nothing that passes for the work.
        let _ = fs::remove_file(self.git_dir.join(MADE));
        let root = self.root.clone();
        // Its dependencies may be a hundred thousand files, and other turns wait for this thread.
        tokio::task::spawn_blocking(move || remove_all(&root)).await.unwrap_or(Ok(()))
    }

    fn remove(&self) -> Result<(), Error> {
        [&self.git_dir, &self.root, &self.own_dir().join("scratch"), &self.cache_dir()]
            .into_iter()
            .try_for_each(|dir| remove_all(dir))?;
        ByProducts::load(self).forget();
        self.set_left_out(&BTreeSet::new())?;
        let _ = fs::remove_file(self.included_file());
        let _ = fs::remove_dir(self.own_dir());
        Ok(())
    }

    /// Keeps the tree as it is now, for when the worktree is gone.
    pub async fn save(&self, run: &RunId) -> Result<Tree, Error> {
        let tree = self.snapshot().await?;
        self.save_tree_ref(run, &self.saved_as(), &tree).await?;
        Ok(tree)
    }

    /// For when work goes on, which makes what was saved out of date.
    pub async fn forget_saved(&self, run: &RunId) -> Result<(), Error> {
        match self.saved_tree(run, &self.saved_as()).await? {
            Some(_) => self.release(run, [self.saved_as()]).await,
            None => Ok(()),
        }
    }

    pub fn saved_as(&self) -> String {
        format!("_left/{}", self.name())
    }
}
