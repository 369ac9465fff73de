//! The user's files, and the copies that are saved of them.

mod restoring;
mod undo;

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::StoredPath;
use super::copies::{Copies, Version};
use super::inventory::{Found, MOST_FILES_IN_DIRECTORY};
use crate::disk::At;
use crate::facts::{Commit, RunId};
use crate::text;
use crate::workspace::writing::Stamp;
use crate::workspace::{Error, Workspace};

const LARGEST_SAVED_BYTES: u64 = 100 << 20;
const MOST_SAVED_BYTES: u64 = 2 << 30;
const MOST_SAVED_FILES: usize = 20_000;

#[derive(Default, Serialize, Deserialize)]
pub struct Files {
    copies: Copies,
    /// How often the run has been started or resumed.
    starts: u32,
    all: BTreeMap<StoredPath, UserFile>,
    /// Ignored directories that have too many files to save.
    oversized_dirs: Vec<StoredPath>,
    /// The files of ignore rules that bear on the user's ignored files, as they were last seen.
    rules: Vec<(StoredPath, Option<Stamp>)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// It differs from `commit`, or the user has deleted it.
    Edited {
        commit: Commit,
    },
    Untracked,
    /// No tree holds it.
    Ignored,
}

#[derive(Clone, Serialize, Deserialize)]
struct UserFile {
    kind: Kind,
    /// `None` if it was not there.
    seen: Option<Stamp>,
    /// The copy from before the run touched it.
    original: Option<Version>,
    /// The copy that would be put back.
    latest: Option<Version>,
    state: FileState,
}

/// What has become of a file since its original was saved.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum FileState {
    #[default]
    Untouched,
    /// It has changed, and all the user's lines are still in it.
    Edited,
    /// An edit has changed or removed some of the user's lines. If it is lost, the original is what is put back.
    Overwritten,
    /// It is an ignored file that has changed, or it has gone and is to stay gone.
    Replaced,
    /// It lacks some of its lines, which may be the user's own doing. `undo` leaves it alone.
    ChangedByUser,
}

impl UserFile {
    /// Whether the original holds something that the file itself does not.
    fn needs_original(&self) -> bool {
        matches!(self.state, FileState::Overwritten | FileState::Replaced | FileState::ChangedByUser)
    }

    /// Removes the copies that hold nothing but what the file itself does.
    fn remove_needless_copies(&mut self, path: &Path, copies: &Copies) {
        let needed = self.original.filter(|_| self.needs_original());
        for version in [&mut self.latest, &mut self.original] {
            if let Some(version) = version.take_if(|version| Some(*version) != needed) {
                copies.remove(version, path);
            }
        }
    }
}

impl Files {
    pub fn is_untracked(&self, path: &Path) -> bool {
        self.all.get(path).is_some_and(|file| file.kind == Kind::Untracked)
    }

    pub fn has(&self, path: &Path) -> bool {
        self.all.contains_key(path)
    }

    /// The files, and the directories that stand for theirs.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.all.keys().chain(&self.oversized_dirs).map(|path| path.0.as_path())
    }

    /// Takes `found` for the user's files, and copies those that need it. Says which could not be saved.
    pub fn save(&mut self, workspace: &Workspace, run: &RunId, found: Found) -> Result<Vec<PathBuf>, Error> {
        self.remove_needless_copies(workspace);
        self.starts += 1;
        let mut earlier = std::mem::take(&mut self.all);
        let mut files: Vec<_> = found
            .files
            .into_iter()
            .map(|(path, kind)| (Stamp::of(&workspace.root.join(&path)), path, kind))
            .collect();
        files.sort_by_key(|(stamp, _, kind)| (*kind == Kind::Ignored, stamp.map(|it| it.size)));
        if !files.is_empty() {
            self.copies.prepare(workspace, run)?;
        }
        let (mut bytes, mut unsaved) = (0, Vec::new());
        for (number, (seen, path, kind)) in files.into_iter().enumerate() {
            // A file that the run has changed, and nobody else since, keeps the copy from before that.
            let changed_by_run = earlier.remove(&*path).filter(|it| {
                matches!(it.state, FileState::Overwritten | FileState::Replaced) && it.seen == seen
            });
            let version = if changed_by_run.is_some() {
                Version::Latest(self.starts)
            } else {
                Version::Before(self.starts)
            };
            let size = seen.map_or(0, |stamp| stamp.size);
            let fits =
                size <= LARGEST_SAVED_BYTES && bytes + size <= MOST_SAVED_BYTES && number < MOST_SAVED_FILES;
            let is_saved = seen.is_some() && fits && self.try_to_save(workspace, version, &path)?;
            bytes += if is_saved { size } else { 0 };
            unsaved.extend((seen.is_some() && !is_saved).then(|| path.clone()));
            let latest = is_saved.then_some(version);
            let (original, state) =
                changed_by_run.map_or((latest, FileState::Untouched), |it| (it.original, it.state));
            self.all.insert(StoredPath(path), UserFile { kind, seen, original, latest, state });
        }
        self.note_rules(workspace);
        unsaved.reverse();
        unsaved.splice(0..0, found.oversized_dirs.iter().map(|dir| dir.join("")));
        self.oversized_dirs = found.oversized_dirs.into_iter().map(StoredPath).collect();
        Ok(unsaved)
    }

    /// Adds files that have become the user's since the start.
    pub fn add(
        &mut self,
        workspace: &Workspace,
        run: &RunId,
        files: BTreeMap<PathBuf, Kind>,
    ) -> Result<(), Error> {
        for (path, kind) in files {
            self.copies.prepare(workspace, run)?;
            let (seen, version) = (Stamp::of(&workspace.root.join(&path)), Version::Before(self.starts));
            let fits = seen.is_some_and(|stamp| stamp.size <= LARGEST_SAVED_BYTES);
            let copy = (fits && self.try_to_save(workspace, version, &path)?).then_some(version);
            let file = UserFile { kind, seen, original: copy, latest: copy, state: FileState::Untouched };
            self.all.insert(StoredPath(path), file);
        }
        Ok(())
    }

    /// False if the file can't be read, as one of another user's can't, or has just gone.
    fn try_to_save(&self, workspace: &Workspace, version: Version, path: &Path) -> Result<bool, Error> {
        match self.copies.save(workspace, version, path) {
            Err(error) if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::NotFound) => {
                Ok(false)
            }
            saved => Ok(saved.map(|()| true).at("save a copy of", &workspace.root.join(path))?),
        }
    }

    fn note_rules(&mut self, workspace: &Workspace) {
        let ignored = self.all.iter().filter(|(_, file)| file.kind == Kind::Ignored).map(|(path, _)| path);
        let dirs = BTreeSet::from_iter(
            ignored.chain(&self.oversized_dirs).flat_map(|path| path.0.ancestors().skip(1)),
        );
        let files = dirs.into_iter().map(|dir| workspace.root.join(dir).join(".gitignore"));
        let files = files.filter(|file| file.exists()).chain([workspace.common_dir.join("info/exclude")]);
        self.rules = files.map(|file| (StoredPath(file.clone()), Stamp::of(&file))).collect();
    }

    /// For files that are safe in a commit now.
    pub fn forget(&mut self, is_safe: impl Fn(&Path) -> bool) {
        for (path, mut file) in self.all.extract_if(.., |path, _| is_safe(&path.0)) {
            file.remove_needless_copies(&path.0, &self.copies);
        }
    }

    /// Removes each copy that holds nothing but what the file in the working tree does.
    pub fn remove_needless_copies(&mut self, workspace: &Workspace) {
        for (StoredPath(path), file) in &mut self.all {
            if file.seen.is_some() && Stamp::of(&workspace.root.join(path)) == file.seen {
                file.remove_needless_copies(path, &self.copies);
            }
        }
        self.copies.dir_unless_empty();
    }

    pub fn changed<'a>(&'a self, root: &'a Path) -> impl Iterator<Item = &'a Path> {
        let changed = self.all.iter().filter(|(path, file)| Stamp::of(&root.join(&path.0)) != file.seen);
        changed.map(|(path, _)| path.0.as_path())
    }

    pub fn dir_with_copies(&self) -> Option<PathBuf> {
        self.copies.dir_unless_empty()
    }
}

pub fn notice_of_unsaved(unsaved: &[PathBuf]) -> Option<String> {
    (!unsaved.is_empty()).then(|| {
        format!(
            "no copy is saved of these files, so they can't be put back if a script deletes them: {}; the limits are {} MiB \
             a file, {MOST_FILES_IN_DIRECTORY} files a directory, and {} GiB or {MOST_SAVED_FILES} files in all",
            text::some_paths(unsaved, 10),
            LARGEST_SAVED_BYTES >> 20,
            MOST_SAVED_BYTES >> 30
        )
    })
}
