//! The only place that calls git: the working tree, its snapshots, and where autopilot keeps its state.
//!
//! A workspace is any working tree: the user's own, which is called the checkout, or a worktree of a run's.
//!
//! The user's index, HEAD, branches and stash are written only to put back what a command of the run has destroyed.

mod branches;
mod by_products;
mod combining;
mod compare;
mod copy;
mod evidence;
mod git;
mod head;
mod hidden;
mod history;
mod hooks;
mod included;
mod left_out;
mod local_files;
mod lock;
mod merge;
mod mixing;
mod publishing;
mod read_only_git;
#[cfg(feature = "temporal")]
mod remote;
mod saved_refs;
mod snapshot;
mod user_work;
mod worktrees;
mod writing;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use self::branches::RemoteSettings;
pub use self::by_products::is_cache;
pub use self::compare::Change;
use self::git::Git;
pub use self::head::Head;
pub use self::hidden::IgnoreRules;
pub use self::hooks::{AFTER_COMMIT, BEFORE_COMMIT, HookRepository};
#[cfg(feature = "temporal")]
pub use self::lock::wait_for_lock_file;
pub use self::lock::{Lock, LockError, is_locked, lock_exclusively, try_lock_file};
pub use self::publishing::Parents;
#[cfg(feature = "temporal")]
pub use self::remote::Remote;
pub use self::user_work::{Downtime, Origin, UserWork, touch};
use crate::disk::DiskError;
use crate::facts::{Digest, RunId};
use crate::process::Spawner;
use crate::text;
use crate::workflow::{EVIDENCE_DIR, WORKFLOW_FILE};

/// Every snapshot may need `git add --sparse`. Merges and hooks need a later one still, and say so.
const OLDEST_GIT: (u32, u32) = (2, 34);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{dir} is not in a git repository, which autopilot needs ({said})\n  create one: git init")]
    NoRepository { dir: PathBuf, said: String },
    #[error("`git` is not on PATH\n  install git")]
    NoGit,
    #[error("{0}\n  install a newer git")]
    OldGit(String),
    #[error(
        "branch `{0}` has commits that the run did not make, and the run's next commit would undo them\n  \
             `autopilot follow` and `autopilot land` merge them into the work; or rename the branch to keep them, and the run will create its own again: git branch -m {0} \
             NEW-NAME"
    )]
    ForeignCommits(String),
    #[error("these files changed just as autopilot was about to write them, so it has left them as they are: {}", text::some_of(.0, 10))]
    Changed(Vec<String>),
    #[error("these files would be overwritten, and git ignores them or does not track them: {}; move them away", text::some_of(.0, 10))]
    InTheWay(Vec<String>),
    #[error("`commit.gpgsign` is set, and git can't sign a commit: {0}")]
    Signing(String),
    /// Somebody else is at work in the working tree or on the branch.
    #[error("{0}")]
    InUse(String),
    #[error("`{command}` failed: {said}")]
    Command { command: String, said: String },
    #[error(
        "the remote {url} can't be used: {said}\n  check that `git ls-remote` and `git push` work with it"
    )]
    Remote { url: String, said: String },
    /// The remote answers, but does not take a push.
    #[cfg(feature = "temporal")]
    #[error(transparent)]
    Refused(Box<Self>),
    #[error(transparent)]
    Disk(#[from] DiskError),
}

impl Error {
    /// Whether autopilot has held back, so as not to overwrite what somebody else has done.
    pub fn is_interference(&self) -> bool {
        matches!(self, Self::ForeignCommits(_) | Self::Changed(_) | Self::InTheWay(_) | Self::InUse(_))
    }
}

#[derive(Clone)]
pub struct Workspace {
    /// The top of the working tree.
    root: PathBuf,
    project: PathBuf,
    git_dir: PathBuf,
    common_dir: PathBuf,
    /// The evidence directory, relative to `root`.
    evidence: PathBuf,
    git: Git,
    /// The top of the working tree that autopilot was started in, which is `root` unless this is a worktree of ours.
    checkout: PathBuf,
    /// The same, unless that is a copy: then what it is a copy of.
    original: PathBuf,
    /// Where the repository's worktrees go.
    worktrees: PathBuf,
    /// Takes all that would be written to a git directory that is read-only.
    stand_in: Option<Arc<tempfile::TempDir>>,
    /// The checkout has no files, as on a worker of a cluster.
    has_no_files: bool,
    /// Held while a tree is being kept. Two jobs may keep one tree under one name.
    keeping: Arc<tokio::sync::Mutex<()>>,
}

impl Workspace {
    /// Finds the repository and the project that `dir` lies in.
    pub async fn discover(dir: &Path) -> Result<Self, Error> {
        which::which("git").map_err(|_| Error::NoGit)?;
        let question = [
            "rev-parse",
            "--path-format=absolute",
            "--show-toplevel",
            "--git-dir",
            "--git-common-dir",
            "--show-prefix",
        ];
        let git = Git::new(dir, Spawner::default());
        let (answer, too_old) = tokio::join!(git.run(question), git.is_too_old("autopilot", OLDEST_GIT));
        too_old.map_or(Ok(()), |why| Err(Error::OldGit(why)))?;
        let answer = answer.map_err(|error| match error {
            // Where there is a repository, as one that another user owns, git's own words say what to do.
            Error::Command { said, .. } if !dir.ancestors().any(|dir| dir.join(".git").exists()) => {
                Error::NoRepository { dir: dir.to_owned(), said }
            }
            other => other,
        })?;
        let mut lines =
            answer.split(|&byte| byte == b'\n').map(|line| PathBuf::from(OsStr::from_bytes(line)));
        let [root, git_dir, common_dir, prefix] = std::array::from_fn(|_| lines.next().unwrap_or_default());
        let with_file = prefix.ancestors().find(|dir| root.join(dir).join(WORKFLOW_FILE).is_file());
        Ok(Self::at(root, git_dir, common_dir).in_project(with_file.unwrap_or(&prefix)))
    }

    fn at(root: PathBuf, git_dir: PathBuf, common_dir: PathBuf) -> Self {
        let (git, worktrees) = (Git::new(&root, Spawner::default()), worktrees::home(&common_dir));
        let (project, checkout, original) = (root.clone(), root.clone(), root.clone());
        Self {
            project,
            checkout,
            original,
            evidence: EVIDENCE_DIR.into(),
            stand_in: None,
            root,
            git_dir,
            common_dir,
            git,
            worktrees,
            has_no_files: false,
            keeping: Arc::default(),
        }
    }

    /// Stands in where `dir` is in no repository, so that `doctor` can still look at everything else.
    pub fn without_repository(dir: &Path) -> Self {
        Self::at(dir.to_owned(), dir.join(".git"), dir.join(".git"))
    }

    /// The same working tree, with the project at `relative` to its top.
    pub fn in_project(self, relative: &Path) -> Self {
        let evidence = relative.join(EVIDENCE_DIR);
        Self { project: self.root.join(relative).components().collect(), evidence, ..self }
    }

    /// From now on, git runs under guardians that hold the run's lock.
    pub fn using(self, spawner: Spawner) -> Self {
        Self { git: self.git.using(spawner), ..self }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn checkout(&self) -> &Path {
        &self.checkout
    }

    /// The git directory that all working trees of the repository share.
    pub fn common_dir(&self) -> &Path {
        &self.common_dir
    }

    pub fn original(&self) -> &Path {
        &self.original
    }

    /// Where the worktrees of the repository's runs lie.
    pub fn worktrees_dir(&self) -> &Path {
        &self.worktrees
    }

    pub fn project(&self) -> &Path {
        &self.project
    }

    pub fn relative_project(&self) -> &Path {
        self.project.strip_prefix(&self.root).unwrap_or(&self.project)
    }

    /// Out of reach of `git clean`, `git stash` and a tidy agent.
    pub fn state_dir(&self) -> PathBuf {
        self.common_dir.join("autopilot")
    }

    pub fn runs_dir(&self) -> PathBuf {
        self.state_dir().join("runs")
    }

    pub fn run_dir(&self, id: &RunId) -> PathBuf {
        self.runs_dir().join(&id.0)
    }

    /// Tells this working tree from the repository's others, wherever either is moved to.
    pub fn id(&self) -> String {
        match self.git_dir.strip_prefix(&self.common_dir).ok().filter(|rest| rest.components().count() > 0) {
            Some(linked) => Digest::of(linked.as_os_str().as_bytes()).0[..16].to_owned(),
            None => "main".to_owned(),
        }
    }

    /// Whether it was made by `git worktree add`.
    pub fn is_linked(&self) -> bool {
        self.git_dir != self.common_dir
    }

    pub async fn current_branch(&self) -> Option<String> {
        self.git.line(["symbolic-ref", "--quiet", "--short", "HEAD"]).await.ok()
    }

    /// The files below `dir` that git ignores, relative to it.
    pub async fn ignored_in(&self, dir: &Path) -> Vec<String> {
        let question = ["ls-files", "-z", "--others", "--ignored", "--exclude-standard"];
        let listed = self.git.within(dir).run(question).await.unwrap_or_default();
        git::fields(&listed).map(|path| String::from_utf8_lossy(path).into_owned()).collect()
    }

    /// State that belongs to this working tree, whichever run uses it.
    fn own_dir(&self) -> PathBuf {
        self.writable_state_dir().join("trees").join(self.id())
    }

    /// For what can be made again from this working tree's files.
    pub fn cache_dir(&self) -> PathBuf {
        self.own_dir().join("cache")
    }

    /// Paths that differ from HEAD or are untracked, evidence and by-products aside.
    pub async fn uncommitted(&self) -> Result<Vec<String>, Error> {
        let status =
            self.git.run(["status", "--porcelain", "-z", "--no-renames", "--untracked-files=all"]).await?;
        let by_products = by_products::ByProducts::load(self);
        let paths = git::fields(&status).filter_map(|entry| entry.get(3..)).map(git::path);
        Ok(paths
            .filter(|path| !self.is_evidence(path) && !by_products.contains(path))
            .map(|path| path.display().to_string())
            .collect())
    }

    pub async fn is_tracked(&self, path: &Path) -> Result<bool, Error> {
        Ok(!self.git.run([OsStr::new("ls-files"), "--".as_ref(), path.as_ref()]).await?.is_empty())
    }

    /// Makes `dir` a repository with one commit of all that is in it.
    pub async fn create(dir: &Path, message: &str) -> Result<(), Error> {
        which::which("git").map_err(|_| Error::NoGit)?;
        let git = Git::new(dir, Spawner::default());
        git.run(["init", "--quiet"]).await?;
        git.run(["add", "--all"]).await?;
        git.with_identity().await.run(["commit", "--quiet", "--no-gpg-sign", "--message", message]).await?;
        Ok(())
    }
}
