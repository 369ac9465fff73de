//! Writing trees into a working tree.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use walkdir::{DirEntry, WalkDir};

use super::by_products::ByProducts;
use super::{Change, Error, Workspace};
use crate::disk::{self, At};
use crate::facts::{ChangeKind, Tree};

/// What `stat` says of a file. Every write changes it, since no program can set the time of the last change.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Stamp {
    pub inode: u64,
    pub size: u64,
    changed: (i64, i64),
}

impl Stamp {
    /// `None` if there is no file or link at `path`.
    pub fn of(path: &Path) -> Option<Self> {
        path.symlink_metadata().ok().filter(|found| !found.is_dir()).map(|found| Self::from(&found))
    }

    pub fn is_after(&self, time: std::time::SystemTime) -> bool {
        let since_epoch = time.duration_since(std::time::UNIX_EPOCH).unwrap_or_default();
        self.changed > (since_epoch.as_secs().cast_signed(), since_epoch.subsec_nanos().into())
    }
}

impl From<&fs::Metadata> for Stamp {
    fn from(found: &fs::Metadata) -> Self {
        Self { inode: found.ino(), size: found.len(), changed: (found.ctime(), found.ctime_nsec()) }
    }
}

impl Workspace {
    /// Takes the working tree from `seen` to `wanted`, unless that would overwrite something that `seen` does not hold.
    pub async fn update(&self, seen: &Tree, wanted: &Tree) -> Result<(), Error> {
        let changes = self.changes(seen, wanted).await?;
        if changes.is_empty() {
            return Ok(());
        }
        // The slow part comes before the last look, so that little time lies between that look and each write.
        let staged = self.stage(wanted, &changes).await?;
        self.require_idle().await?;
        let stamps: Vec<_> = changes.iter().map(|change| Stamp::of(&self.root.join(&change.path))).collect();
        let touched = BTreeSet::from_iter(changes.iter().map(|change| &change.path));
        let mut changed_since = self.changes(seen, &self.snapshot().await?).await?;
        changed_since.retain(|change| touched.contains(&change.path));
        if !changed_since.is_empty() {
            return Err(Error::Changed(Change::names(&changed_since)));
        }
        let unseen = self.in_the_way(&changes);
        if !unseen.is_empty() {
            return Err(Error::InTheWay(unseen));
        }
        self.place(staged.path(), &changes, |index, path| Stamp::of(path) == stamps[index])
    }

    /// Takes a worktree or a copy that was just made from `now` to `wanted`. Nothing in it is anybody's work.
    pub async fn overwrite(&self, now: &Tree, wanted: &Tree) -> Result<Vec<Change>, Error> {
        let changes = self.changes(now, wanted).await?;
        if !changes.is_empty() {
            self.place(self.stage(wanted, &changes).await?.path(), &changes, |_, _| true)?;
        }
        Ok(changes)
    }

    /// The files that are on disk and in no tree, and that `changes` would destroy.
    pub fn in_the_way(&self, changes: &[Change]) -> Vec<String> {
        let by_products = ByProducts::load(self);
        let of_kind = |kind| {
            changes.iter().filter(move |change| change.kind == kind).map(|change| change.path.as_path())
        };
        let going = BTreeSet::from_iter(of_kind(ChangeKind::Deleted));
        let mut found = BTreeSet::new();
        for path in of_kind(ChangeKind::Added) {
            let below = WalkDir::new(self.root.join(path)).follow_root_links(false).into_iter().flatten();
            let above = path.ancestors().map(|dir| self.root.join(dir));
            let all = below.map(DirEntry::into_path).chain(above);
            let files = all.filter(|it| Stamp::of(it).is_some());
            found.extend(files.filter_map(|file| Some(file.strip_prefix(&self.root).ok()?.to_owned())));
        }
        found.retain(|path| !path.ancestors().any(|it| going.contains(it)) && !by_products.contains(path));
        found.iter().map(|path| path.display().to_string()).collect()
    }

    /// Writes the new versions into a directory of their own.
    async fn stage(&self, wanted: &Tree, changes: &[Change]) -> Result<Staged, Error> {
        let (scratch, git) = self.scratch_index(None)?;
        let staged = Staged { files: scratch.path().join("files"), _scratch: scratch };
        let written = changes.iter().filter(|change| change.kind != ChangeKind::Deleted);
        let paths: Vec<&PathBuf> = written.map(|change| &change.path).collect();
        if !paths.is_empty() {
            git.run(["read-tree", &wanted.0]).await?;
            let prefix = format!("--prefix={}/", staged.files.display());
            git.on_paths(&["checkout-index", "--force", &prefix], &paths).await?;
        }
        Ok(staged)
    }

    /// Each file is replaced in one step, so a kill leaves the old version or the new.
    fn place(
        &self,
        staged: &Path,
        changes: &[Change],
        is_as_seen: impl Fn(usize, &Path) -> bool,
    ) -> Result<(), Error> {
        let (deleted, written): (Vec<_>, Vec<_>) =
            changes.iter().enumerate().partition(|(_, change)| change.kind == ChangeKind::Deleted);
        for (index, change) in deleted.into_iter().chain(written) {
            let target = self.root.join(&change.path);
            if !is_as_seen(index, &target)
                && (change.kind != ChangeKind::Added || Stamp::of(&target).is_some())
            {
                return Err(Error::Changed(vec![change.path.display().to_string()]));
            }
            match change.kind {
                // A directory here is a submodule, whose files no tree holds.
                ChangeKind::Deleted if Stamp::of(&target).is_none() => {}
                ChangeKind::Deleted => {
                    fs::remove_file(&target).at("remove", &target)?;
                    let parents = target.ancestors().skip(1).take_while(|dir| !self.project.starts_with(dir));
                    let _ = parents.into_iter().try_for_each(fs::remove_dir);
                }
                kind => {
                    self.move_into_place(&staged.join(&change.path), &target, kind).at("write", &target)?
                }
            }
        }
        Ok(())
    }

    fn move_into_place(&self, staged: &Path, target: &Path, kind: ChangeKind) -> io::Result<()> {
        // Whatever else is in the way has been found to be nobody's work.
        let parents = Vec::from_iter(target.ancestors().skip(1).take_while(|dir| *dir != self.root));
        parents.into_iter().rev().find(|dir| Stamp::of(dir).is_some()).map_or(Ok(()), fs::remove_file)?;
        let is_dir = |path: &Path| path.symlink_metadata().is_ok_and(|found| found.is_dir());
        if is_dir(staged) {
            Stamp::of(target).map_or(Ok(()), |_| fs::remove_file(target))?;
            return fs::create_dir_all(target);
        } else if kind == ChangeKind::Added && is_dir(target) {
            fs::remove_dir_all(target)?;
        }
        fs::create_dir_all(target.with_file_name(""))?;
        match fs::rename(staged, target) {
            Err(error) if error.kind() == ErrorKind::CrossesDevices => disk::copy_whole(staged, target),
            moved => moved,
        }
    }
}

struct Staged {
    files: PathBuf,
    _scratch: tempfile::TempDir,
}

impl Staged {
    fn path(&self) -> &Path {
        &self.files
    }
}
