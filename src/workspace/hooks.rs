//! A repository in which the project's git hooks see a commit that is about to be made.
//!
//! It has the user's objects, refs, settings and hooks, but its own HEAD and index. So a hook finds the work staged on
//! the run's branch, and whatever it does with git stays out of the user's repository.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::git::Git;
use super::publishing::Parents;
use super::{Error, Workspace};
use crate::disk::{self, At};
use crate::facts::{Commit, Tree};
use crate::text;

const HOOKS: [&str; 4] = ["pre-commit", "prepare-commit-msg", "commit-msg", "post-commit"];

/// The hooks that `git commit` runs before it commits, in its order and with its arguments.
pub const BEFORE_COMMIT: &str = r#"git hook run --ignore-missing pre-commit &&
git hook run --ignore-missing prepare-commit-msg -- "$GIT_DIR/COMMIT_EDITMSG" message &&
git hook run --ignore-missing commit-msg -- "$GIT_DIR/COMMIT_EDITMSG""#;
pub const AFTER_COMMIT: &str = "git hook run --ignore-missing post-commit";

pub struct HookRepository {
    dir: TempDir,
    git: Git,
}

impl Workspace {
    /// The directory of the hooks. One that a package's installation makes is in the checkout and not in a new worktree.
    async fn hooks_dir(&self) -> Result<PathBuf, Error> {
        let (set, is_set) = self.git.with_hooks().yes_or_no(["config", "--path", "core.hooksPath"]).await?;
        let set = Path::new(OsStr::from_bytes(set.trim_ascii_end()));
        Ok(match is_set {
            true if self.root.join(set).is_dir() => self.root.join(set),
            true => self.checkout.join(set),
            false => self.common_dir.join("hooks"),
        })
    }

    pub async fn has_commit_hooks(&self) -> Result<bool, Error> {
        let dir = self.hooks_dir().await?;
        // Newer versions of git also take hooks from their configuration.
        Ok(HOOKS.iter().any(|name| dir.join(name).is_file())
            || self.git.yes_or_no(["config", "--get-regexp", r"^hook\..*\.event$"]).await?.1)
    }

    /// Says why this git can't run the repository's hooks, if there are any and it can't.
    pub async fn cannot_run_hooks(&self) -> Option<String> {
        self.has_commit_hooks().await.ok().filter(|&has_any| has_any)?;
        self.git.is_too_old("running the repository's commit hooks", (2, 36)).await
    }

    /// The command that runs the `pre-push` hooks, if there are any. It takes their arguments, and their input on stdin.
    pub async fn pre_push_command(&self) -> Result<Option<String>, Error> {
        let (dir, quoted) =
            (self.hooks_dir().await?, |path: &Path| shlex::try_quote(path.to_str()?).ok().map(String::from));
        let is_configured =
            self.git.yes_or_no(["config", "--get-regexp", r"^hook\..*\.event$", "^pre-push$"]).await?.1;
        Ok(match is_configured {
            true => quoted(&dir).map(|dir| {
                format!("git -c core.hooksPath={dir} hook run --ignore-missing --to-stdin=<(cat) pre-push --")
            }),
            false => which::which(dir.join("pre-push")).ok().and_then(|hook| quoted(&hook)),
        })
    }

    /// `tree` is staged in it, and `message` is the one that is being written.
    pub async fn hook_repository(
        &self,
        branch: &str,
        parents: &Parents,
        tree: &Tree,
        message: &str,
    ) -> Result<HookRepository, Error> {
        let (dir, _) = self.scratch_index(Some(&self.git_dir.join("index")))?;
        let path = dir.path();
        let hash = format!("--object-format={}", self.git.line(["rev-parse", "--show-object-format"]).await?);
        let init = ["init", "--quiet", "--bare", "--template=", &hash, "--initial-branch", branch];
        self.git.within(path).run(init).await?;
        disk::replace(
            &path.join("objects/info/alternates"),
            self.common_dir.join("objects").as_os_str().as_bytes(),
        )?;
        for name in
            ["hooks", "info", "lfs", "modules"].into_iter().filter(|it| self.common_dir.join(it).is_dir())
        {
            symlink(self.common_dir.join(name), path.join(name)).at("create", &path.join(name))?;
        }
        let _ = std::fs::copy(self.common_dir.join("shallow"), path.join("shallow"));

        let git = self.git.with_work_tree(&self.root, path);
        let set = async |key: &str, value: &OsStr| {
            git.run(["config".as_ref(), "--add".as_ref(), key.as_ref(), value]).await
        };
        git.run(["config", "core.bare", "false"]).await?;
        // Without it, a hook that changes its directory would take that for the top of the working tree.
        set("core.worktree", self.root.as_os_str()).await?;
        let hooks_dir = self.hooks_dir().await?;
        // A later file overrides an earlier one, so these two keys go into one that is included last.
        let overrides = path.join("overrides");
        let mut keys = vec![("core.bare", OsStr::new("false"))];
        keys.extend(
            (hooks_dir != self.common_dir.join("hooks")).then_some(("core.hooksPath", hooks_dir.as_os_str())),
        );
        for (key, value) in keys {
            git.run(["config".as_ref(), "--file".as_ref(), overrides.as_os_str(), key.as_ref(), value])
                .await?;
        }
        for file in [self.common_dir.join("config"), self.git_dir.join("config.worktree"), overrides] {
            set("include.path", file.as_os_str()).await?;
        }

        let listing = [
            "for-each-ref",
            "--format=update %(refname) %(objectname)",
            "refs/heads",
            "refs/remotes",
            "refs/tags",
        ];
        git.feed(["update-ref", "--stdin"], &self.git.run(listing).await?).await?;
        if let Some((first, merged)) = parents.all.split_first() {
            git.run(["update-ref", "HEAD", &first.0]).await?;
            if !merged.is_empty() {
                disk::replace(
                    &path.join("MERGE_HEAD"),
                    String::from_iter(merged.iter().map(|it| format!("{it}\n"))),
                )?;
            }
        }
        // Unchanged files keep what the user's index knows of them, and need not be read again.
        git.run(["read-tree", "--reset", &tree.0]).await?;
        git.yes_or_no(["update-index", "-q", "--refresh"]).await?;
        disk::replace(&path.join("COMMIT_EDITMSG"), message)?;
        Ok(HookRepository { dir, git })
    }
}

impl HookRepository {
    /// What git gives a hook in a linked working tree.
    pub fn variables(&self) -> [(String, String); 3] {
        let [dir, index] =
            [self.dir.path().to_owned(), self.dir.path().join("index")].map(|it| it.display().to_string());
        [("GIT_DIR", dir), ("GIT_INDEX_FILE", index), ("GIT_EDITOR", ":".to_owned())]
            .map(|(name, value)| (name.to_owned(), value))
    }

    /// The paths at which the hooks have staged something other than `tree`.
    pub async fn restaged_paths(&self, tree: &Tree) -> Result<Vec<PathBuf>, Error> {
        let listed = self.git.run(["diff-index", "--cached", "-z", "--name-only", &tree.0]).await?;
        Ok(super::git::fields(&listed).map(|name| super::git::path(name).to_owned()).collect())
    }

    /// The message as the hooks have left it, tidied as `git commit` does.
    pub async fn message(&self) -> Result<String, Error> {
        let path = self.dir.path().join("COMMIT_EDITMSG");
        let written = text::read(&path).at("read", &path)?;
        Ok(String::from_utf8_lossy(&self.git.feed(["stripspace"], written.as_bytes()).await?).into_owned())
    }

    /// For the hook that runs after the commit.
    pub async fn move_to(&self, commit: &Commit) -> Result<(), Error> {
        let _ = std::fs::remove_file(self.dir.path().join("MERGE_HEAD"));
        self.git.run(["update-ref", "HEAD", &commit.0]).await?;
        self.git.run(["read-tree", "--reset", &commit.0]).await.map(drop)
    }
}
