//! Files of the user's that git does not ignore, and that are kept out of every tree all the same: large untracked
//! files, untracked credentials, and files that git ignored when the run began.
//!
//! A tree is stored in `.git`, exported and published, and these must not be. `git add` puts one back in.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::by_products::ByProducts;
use super::writing::Stamp;
use super::{Error, Workspace, git, is_cache};
use crate::facts::Tree;
use crate::{disk, text};

/// An untracked file of the user's that is larger than this is treated as if git ignored it.
const LARGE_BYTES: u64 = 10 << 20;

impl Workspace {
    fn left_out_file(&self) -> PathBuf {
        self.own_dir().join("left-out")
    }

    pub(super) fn left_out(&self) -> BTreeSet<PathBuf> {
        let listed = fs::read(self.left_out_file()).unwrap_or_default();
        git::fields(&listed).map(|name| git::path(name).to_owned()).collect()
    }

    pub(super) fn set_left_out(&self, paths: &BTreeSet<PathBuf>) -> Result<(), Error> {
        if paths.is_empty() {
            let _ = fs::remove_file(self.left_out_file());
            return Ok(());
        }
        let names: Vec<&[u8]> = paths.iter().map(|path| path.as_os_str().as_bytes()).collect();
        Ok(disk::replace(&self.left_out_file(), names.join(&0))?)
    }

    /// For a copy of `original`, so that it holds the same tree.
    pub fn leave_out_like(&self, original: &Self) -> Result<(), Error> {
        let by_products = ByProducts::load(original).paths();
        ByProducts::load(self).add(by_products)?;
        self.set_left_out(&original.left_out())
    }

    /// The files that git neither tracks nor ignores.
    pub async fn untracked(&self) -> Result<Vec<PathBuf>, Error> {
        let no_evidence = self.excluding_evidence();
        let listed = self.git.run(["ls-files", "-z", "--others", "--exclude-standard", &no_evidence]).await?;
        Ok(git::fields(&listed)
            .map(git::path)
            .filter(|path| !self.is_evidence(path))
            .map(Into::into)
            .collect())
    }

    /// Leaves out what tools have built or installed, such as a `.venv` that the project forgot to ignore.
    pub async fn leave_out_caches(&self) -> Result<(), Error> {
        let caches = self.untracked().await?.into_iter().filter(|path| is_cache(&self.root, path));
        Ok(ByProducts::load(self).add(caches)?)
    }

    /// Leaves out the untracked files that hold credentials, and says so. Only a run that commits its tree needs that.
    pub async fn leave_out_credentials(
        &self,
        holds_credentials: impl Fn(&Path) -> bool,
    ) -> Result<Option<String>, Error> {
        let (mut found, mut all) = (self.untracked().await?, self.left_out());
        found.retain(|path| holds_credentials(&self.root.join(path)) && all.insert(path.clone()));
        self.set_left_out(&all)?;
        Ok((!found.is_empty()).then(|| {
            format!(
                "these untracked files hold credentials, so the run leaves them out of its worktree and its \
             commit: {}; to include one, `git add` it",
                text::some_paths(&found, 10)
            )
        }))
    }

    /// Leaves the user's large untracked files out, and says so. A run that is `resumed` gives its last tree and when
    /// it stopped, since a file that it made itself is work.
    pub async fn leave_out_large_files(
        &self,
        resumed: Option<(&Tree, std::time::SystemTime)>,
    ) -> Result<Option<String>, Error> {
        let is_large =
            |stamp: Stamp| stamp.size > LARGE_BYTES && resumed.is_none_or(|(_, time)| stamp.is_after(time));
        let mut large = self.untracked().await?;
        large.retain(|path| {
            Stamp::of(&self.root.join(path)).is_some_and(is_large) && !is_cache(&self.root, path)
        });
        let mut all = BTreeSet::new();
        if let Some((tree, _)) = resumed {
            all = self.left_out();
            if !large.is_empty() {
                let files = self.files(tree).await?;
                large.retain(|path| {
                    !all.contains(path) && !git::fields(&files).any(|name| git::path(name) == path)
                });
            }
        }
        all.extend(large.iter().cloned());
        self.set_left_out(&all)?;
        Ok((!large.is_empty()).then(|| {
            format!(
                "these untracked files are over {} MiB, so the run leaves them out of its worktree and its \
             commit: {}; to include one, `git add` it",
                LARGE_BYTES >> 20,
                text::some_paths(&large, 10)
            )
        }))
    }
}
