//! What a new worktree gets from the user's checkout beside its commit: the ignored files that `.worktreeinclude` lists,
//! and the submodules that are checked out there.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::git::{self, Git};
use super::{Error, Workspace};
use crate::disk::{self, At};
use crate::paths;
use crate::process::Spawner;

/// Patterns as in `.gitignore`, at the top of the checkout.
const LIST: &str = ".worktreeinclude";

impl Workspace {
    /// For a worktree that has just been made.
    pub async fn bring_local_files(&self) -> Result<(), Error> {
        if self.has_no_files {
            return Ok(());
        }
        clone_submodules(&self.checkout, &self.root).await?;
        let mut paths = self.listed_in_checkout().await?;
        paths.retain(|path| !self.is_evidence(path) && self.root.join(path).symlink_metadata().is_err());
        if paths.is_empty() {
            return Ok(());
        }
        // First, so that no kill leaves a file that could be taken for work.
        let names = Vec::from_iter(paths.iter().map(|path| path.as_os_str().as_bytes()));
        disk::replace(&self.included_file(), names.join(&0))?;
        let (from, to) = (self.checkout.clone(), self.root.clone());
        let copy_all = move || {
            paths.iter().try_for_each(|path| copy(&from.join(path), &to, path).at("copy", &from.join(path)))
        };
        Ok(tokio::task::spawn_blocking(copy_all).await.unwrap_or(Ok(()))?)
    }

    /// The files that were copied in. They are in no tree, even if they are added to the index or are no longer ignored.
    pub(super) fn included(&self) -> BTreeSet<PathBuf> {
        git::fields(&fs::read(self.included_file()).unwrap_or_default())
            .map(|name| git::path(name).to_owned())
            .collect()
    }

    pub(super) fn included_file(&self) -> PathBuf {
        self.own_dir().join("included")
    }

    async fn listed_in_checkout(&self) -> Result<Vec<PathBuf>, Error> {
        if !self.checkout.join(LIST).is_file() {
            return Ok(Vec::new());
        }
        let git = Git::new(&self.checkout, Spawner::default());
        let listed =
            git.run(["ls-files", "-z", "--others", "--ignored", &format!("--exclude-from={LIST}")]).await?;
        let unignored = git.run(["ls-files", "-z", "--others", "--exclude-standard"]).await?;
        let unignored = BTreeSet::from_iter(git::fields(&unignored));
        // A name that ends in a slash is that of a nested repository.
        let is_ignored_file = |name: &&[u8]| !unignored.contains(name) && !name.ends_with(b"/");
        Ok(git::fields(&listed).filter(is_ignored_file).map(|name| git::path(name).to_owned()).collect())
    }
}

/// A link is copied as a link, and is never followed on the way to `path`.
fn copy(source: &Path, root: &Path, path: &Path) -> io::Result<()> {
    let target = root.join(path);
    if path.ancestors().skip(1).any(|dir| root.join(dir).is_symlink() && dir != Path::new("")) {
        return Ok(());
    }
    fs::create_dir_all(target.with_file_name(""))?;
    match fs::read_link(source) {
        // From the worktree, the same way up would lead somewhere else.
        Ok(destination) if !paths::tidy(&target.with_file_name("").join(&destination)).starts_with(root) => {
            std::os::unix::fs::symlink(source.with_file_name("").join(destination), target)
        }
        Ok(destination) => std::os::unix::fs::symlink(destination, target),
        Err(_) => fs::copy(source, target).map(drop),
    }
}

/// Each submodule of the repository at `to` is cloned from its place under `from`, which needs no network. One stays empty
/// if the checkout does not have its commit.
async fn clone_submodules(from: &Path, to: &Path) -> Result<(), Error> {
    if !to.join(".gitmodules").exists() {
        return Ok(());
    }
    let entries = Git::new(to, Spawner::default()).run(["ls-files", "-z", "--stage"]).await?;
    for entry in git::fields(&entries).filter_map(|entry| entry.strip_prefix(b"160000 ")) {
        let Some(tab) = entry.iter().position(|&byte| byte == b'\t') else { continue };
        let commit = String::from_utf8_lossy(&entry[..tab]).split(' ').next().unwrap_or_default().to_owned();
        let [source, target] = [from, to].map(|root| root.join(git::path(&entry[tab + 1..])));
        let [original, clone] = [&source, &target].map(|dir| Git::new(dir, Spawner::default()));
        if !source.join(".git").exists() || original.run(["cat-file", "-e", &commit]).await.is_err() {
            continue;
        }
        let options =
            ["clone", "--quiet", "--shared", "--no-checkout", "--origin=origin", "."].map(OsString::from);
        original.run(options.into_iter().chain([target.clone().into()])).await?;
        // A push from the clone must not reach the user's copy.
        match original.line(["remote", "get-url", "origin"]).await {
            Ok(url) => clone.run(["remote", "set-url", "--", "origin", &url]).await?,
            Err(_) => clone.run(["remote", "remove", "origin"]).await?,
        };
        clone.run(["checkout", "--quiet", "--detach", &commit]).await?;
        Box::pin(clone_submodules(&source, &target)).await?;
    }
    Ok(())
}
