//! Putting back the user's files that have been deleted or reverted to HEAD, and naming those that have changed.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::super::copies::Version;
use super::super::{StoredPath, UserWork, inventory};
use super::{FileState, Kind, LARGEST_SAVED_BYTES, UserFile};
use crate::workspace::Error;
use crate::workspace::combining::lines;
use crate::workspace::writing::Stamp;
use crate::{disk, text};

/// A file up to this size is saved again each time that it has changed, so that its latest version is what is put back.
const LARGEST_FOLLOWED_BYTES: u64 = 1 << 20;

/// What was done about a file that is not as it was last seen.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Outcome {
    PutBack,
    /// The goal names it.
    LeftGone,
    CannotPutBack,
    IgnoredChanged,
    Overwritten,
    Unremarkable,
}

/// How a file has been lost.
enum Loss {
    Whole,
    /// It was reverted and then edited. This is its text with both the user's edit and the new one.
    Edit(Vec<u8>),
}

impl UserWork {
    /// Deals with each file that is not as it was last seen, and says whether there was one. What has become of the
    /// files that are `changed_by_user` is left as it is.
    pub async fn restore_files(
        &mut self,
        changed_by_user: &BTreeSet<PathBuf>,
        notices: &mut Vec<String>,
    ) -> Result<bool, Error> {
        let root = self.workspace.root.clone();
        let paths = Vec::from_iter(self.state.files.changed(&root).map(Path::to_owned));
        notices.extend(self.follow_moves(&paths).await?);
        // A file that has been moved is no longer known by its old path.
        let changed = paths
            .iter()
            .filter_map(|path| Some((path.clone(), self.state.files.all.get(path.as_path())?.clone())));
        let changed: Vec<(PathBuf, UserFile)> = changed.collect();
        // Git deletes its own files all the time. They are put back only if a whole repository has gone.
        let repositories = BTreeSet::from_iter(changed.iter().filter_map(|(path, _)| nested_git_dir(path)));
        let living =
            BTreeSet::from_iter(repositories.into_iter().filter(|dir| root.join(dir).join("HEAD").exists()));

        let mut outcomes: BTreeMap<Outcome, Vec<(PathBuf, Option<PathBuf>)>> = BTreeMap::new();
        for (path, file) in &changed {
            let is_accounted_for = self.has_user_stashed(path, file).await
                || nested_git_dir(path).is_some_and(|dir| living.contains(dir));
            let is_left = is_accounted_for || changed_by_user.contains(path);
            let mut file = file.clone();
            let copy =
                file.original.or(file.latest).map(|version| self.state.files.copies.path(version, path));
            let mut outcome = self.deal_with(path, &mut file, is_left).await?;
            // The run may have destroyed the file before the user wrote to it.
            if is_left && !is_accounted_for && file.state == FileState::ChangedByUser {
                outcome = Outcome::Overwritten;
            }
            outcomes.entry(outcome).or_default().push((path.clone(), copy));
            self.state.files.all.insert(StoredPath(path.clone()), file);
        }
        notices.extend(outcomes.into_iter().filter_map(|(outcome, files)| notice(outcome, &files)));
        Ok(self.keep_ignored_out_of_trees(notices).await? || !paths.is_empty())
    }

    /// A file that has been renamed is not lost. It is the user's under its new name, and the notice says so.
    async fn follow_moves(&mut self, changed: &[PathBuf]) -> Result<Option<String>, Error> {
        let (workspace, files) = (&self.workspace, &mut self.state.files);
        let is_gone = |path: &&Path| {
            files.all[*path].kind != Kind::Ignored && Stamp::of(&workspace.root.join(path)).is_none()
        };
        let gone = changed.iter().map(PathBuf::as_path).filter(is_gone);
        let gone: HashMap<u64, PathBuf> =
            gone.filter_map(|path| Some((files.all[path].seen?.inode, path.to_owned()))).collect();
        if gone.is_empty() {
            return Ok(None);
        }
        let mut moves = Vec::new();
        for (new, _) in
            inventory::status(workspace).await?.into_iter().filter(|(_, letters)| letters != b"!!")
        {
            let (full, version) = (workspace.root.join(&new), Version::Before(files.starts));
            let seen = Stamp::of(&full).filter(|_| !files.has(&new) && !workspace.is_evidence(&new));
            let Some(old) = seen.and_then(|stamp| gone.get(&stamp.inode)) else { continue };
            let Some(file) = files.all.get(old.as_path()).filter(|file| !file.needs_original()) else {
                continue;
            };
            let copy = file.latest.map(|latest| files.copies.path(latest, old));
            if is_as_saved(&full, copy.as_deref()) && files.try_to_save(workspace, version, &new)? {
                moves.push(format!("{} to {}", old.display(), new.display()));
                files.forget(|path| path == old);
                let (original, latest) = (Some(version), Some(version));
                let file =
                    UserFile { kind: Kind::Untracked, seen, original, latest, state: FileState::Untouched };
                files.all.insert(StoredPath(new), file);
            }
        }
        let moves = (!moves.is_empty()).then(|| text::some_of(&moves, 10));
        Ok(moves
            .map(|moves| format!("files with uncommitted work from before the run have been moved: {moves}")))
    }

    async fn deal_with(&self, path: &Path, file: &mut UserFile, is_left: bool) -> Result<Outcome, Error> {
        let (full, copies) = (self.workspace.root.join(path), &self.state.files.copies);
        let now = Stamp::of(&full);
        if file.state == FileState::Overwritten {
            file.latest = file.original;
        }
        let loss = if is_left { None } else { self.loss(path, file).await? };
        let original = file.original.map(|version| copies.path(version, path));
        let is_only_branches = || {
            full == self.workspace.common_dir.join("config")
                && original.as_ref().is_some_and(|copy| git_settings(copy) == git_settings(&full))
        };
        let (outcome, state) = match (loss, file.state) {
            (Some(_), _) if self.instructions.names_path(path, self.workspace.relative_project()) => {
                (Outcome::LeftGone, FileState::Replaced)
            }
            (Some(loss), _) if !self.put_back(path, file, now, &loss) => {
                (Outcome::CannotPutBack, FileState::Replaced)
            }
            (Some(Loss::Whole), state) => {
                (file.seen, file.state) = (
                    Stamp::of(&full),
                    if state == FileState::Overwritten { FileState::Edited } else { state },
                );
                return Ok(Outcome::PutBack);
            }
            (Some(Loss::Edit(_)), _) => (Outcome::PutBack, FileState::Edited),
            (None, FileState::Untouched) if is_as_saved(&full, original.as_deref()) || is_only_branches() => {
                file.seen = now;
                return Ok(Outcome::Unremarkable);
            }
            (None, _) if is_left => {
                if self.lacks_users_lines(path, file).await {
                    (Outcome::Unremarkable, FileState::ChangedByUser)
                } else {
                    (Outcome::Unremarkable, FileState::Edited)
                }
            }
            (None, FileState::Untouched) if file.kind == Kind::Ignored => {
                (Outcome::IgnoredChanged, FileState::Replaced)
            }
            (None, FileState::Untouched | FileState::Edited | FileState::ChangedByUser) => {
                if self.lacks_users_lines(path, file).await {
                    (Outcome::Overwritten, FileState::Overwritten)
                } else {
                    (Outcome::Unremarkable, FileState::Edited)
                }
            }
            (None, state) => (Outcome::Unremarkable, state),
        };
        (file.seen, file.state) = (Stamp::of(&full), state);
        let version = Version::Latest(self.state.files.starts);
        let is_followed = file.seen.is_some_and(|stamp| stamp.size <= LARGEST_FOLLOWED_BYTES);
        if is_followed && self.state.files.try_to_save(&self.workspace, version, path)? {
            file.latest = Some(version);
        } else if file.seen.is_some() {
            file.latest = file.original;
        }
        Ok(outcome)
    }

    /// Whether a new stash entry of the user's holds their work in this file, which explains why it is gone.
    async fn has_user_stashed(&mut self, path: &Path, file: &UserFile) -> bool {
        let Some(tree) = self.stashed_by_user.remove(path) else { return false };
        match self.file_in(&tree.0, path).await {
            Some(stashed) => !self.is_lacking(path, file, file.latest, &stashed).await,
            None => file.seen.is_none(),
        }
    }

    async fn lacks_users_lines(&self, path: &Path, file: &UserFile) -> bool {
        let now = content(&self.workspace.root.join(path)).unwrap_or_default();
        self.is_lacking(path, file, file.original, &now).await
    }

    /// Whether `text` lacks a line that the user had added in `version` of the file, or has one that they had removed.
    async fn is_lacking(&self, path: &Path, file: &UserFile, version: Option<Version>, text: &[u8]) -> bool {
        let Some(users) = version.and_then(|it| content(&self.state.files.copies.path(it, path))) else {
            return false;
        };
        let committed = self.committed(path, file).await.unwrap_or_default();
        let mut counts: HashMap<&[u8], [usize; 3]> = HashMap::new();
        for (index, text) in [&committed, &users, text].into_iter().enumerate() {
            for line in lines(text) {
                counts.entry(line).or_default()[index] += 1;
            }
        }
        counts.into_values().any(|[committed, users, now]| {
            (users > committed && now <= committed) || (users < committed && now >= committed)
        })
    }

    /// The file as a checkout of the commit that the user's edit lies on would give it.
    async fn committed(&self, path: &Path, file: &UserFile) -> Option<Vec<u8>> {
        let Kind::Edited { commit } = &file.kind else { return None };
        self.file_in(&commit.0, path).await
    }

    async fn file_in(&self, tree_or_commit: &str, path: &Path) -> Option<Vec<u8>> {
        let mut name = OsString::from(format!("{tree_or_commit}:"));
        name.push(path);
        self.workspace.git.run(["cat-file".into(), "--filters".into(), name]).await.ok()
    }

    async fn loss(&self, path: &Path, file: &UserFile) -> Result<Option<Loss>, Error> {
        let (workspace, full) = (&self.workspace, self.workspace.root.join(path));
        let Some(stamp) = Stamp::of(&full) else { return Ok(Some(Loss::Whole)) };
        if stamp.size > LARGEST_SAVED_BYTES || self.being_edited.contains(path) {
            return Ok(None);
        }
        let Some(committed) = self.committed(path, file).await else { return Ok(None) };
        let copy =
            file.latest.filter(|_| file.seen.is_some()).map(|it| self.state.files.copies.path(it, path));
        let (Some(now), theirs) = (content(&full), copy.as_deref().and_then(content)) else {
            return Ok(None);
        };
        if now == committed {
            let has_lost_mode = copy.is_some_and(|copy| is_executable(&copy) != is_executable(&full));
            return Ok((theirs.as_ref() != Some(&committed) || has_lost_mode).then_some(Loss::Whole));
        }
        let Some(theirs) = theirs.filter(|_| !full.is_symlink()) else { return Ok(None) };
        // The user's edit is gone if taking it out changes nothing, and putting it in does.
        if workspace.merge_texts(&theirs, &now, &committed).await?.as_ref() != Some(&now) {
            return Ok(None);
        }
        Ok(workspace
            .merge_texts(&committed, &now, &theirs)
            .await?
            .filter(|both| *both != now)
            .map(Loss::Edit))
    }

    /// Says whether it could. `now` is the file as it was when the loss was found.
    fn put_back(&self, path: &Path, file: &UserFile, now: Option<Stamp>, loss: &Loss) -> bool {
        let (root, full) = (&self.workspace.root, self.workspace.root.join(path));
        let is_diverted = path.ancestors().skip(1).any(|dir| Stamp::of(&root.join(dir)).is_some());
        if is_diverted || Stamp::of(&full) != now {
            return false;
        }
        match (loss, file.seen, file.latest) {
            (Loss::Edit(both), ..) => fs::write(&full, both).is_ok(),
            (Loss::Whole, None, _) => fs::remove_file(&full).is_ok(),
            (Loss::Whole, Some(_), None) => false,
            (Loss::Whole, Some(_), Some(version)) => {
                // Git does not know a repository without this directory, which may have held no file.
                nested_git_dir(path).map(|dir| fs::create_dir_all(root.join(dir).join("refs")));
                disk::copy_whole(&self.state.files.copies.path(version, path), &full).is_ok()
            }
        }
    }

    /// A change of the ignore rules must not bring the user's `.env` into a tree. Says whether the rules had changed.
    async fn keep_ignored_out_of_trees(&mut self, notices: &mut Vec<String>) -> Result<bool, Error> {
        let (workspace, files) = (&self.workspace, &mut self.state.files);
        if files.rules.iter().all(|(path, stamp)| Stamp::of(&path.0) == *stamp) {
            return Ok(false);
        }
        for (path, stamp) in &mut files.rules {
            *stamp = Stamp::of(&path.0);
        }
        let (mut left_out, mut exposed) = (workspace.left_out(), workspace.untracked().await?);
        exposed.retain(|path| {
            let was_ignored = files.all.get(path.as_path()).is_some_and(|file| file.kind == Kind::Ignored)
                || files.oversized_dirs.iter().any(|dir| path.starts_with(&dir.0));
            was_ignored
                && !left_out.contains(path)
                && !self.instructions.names_path(path, workspace.relative_project())
        });
        if !exposed.is_empty() {
            notices.push(format!(
                "git no longer ignores these files, which were there before the run; they are still left out of \
             the run's work: {}",
                text::some_paths(&exposed, 10)
            ));
            left_out.extend(exposed);
            workspace.set_left_out(&left_out)?;
        }
        Ok(true)
    }
}

/// The git directory of a repository within the working tree, if `path` lies in one.
fn nested_git_dir(path: &Path) -> Option<&Path> {
    path.ancestors()
        .skip(1)
        .find(|dir| dir.ends_with(".git") && dir.is_relative() && *dir != Path::new(".git"))
}

/// What git would store for the file or the link.
fn content(path: &Path) -> Option<Vec<u8>> {
    match path.read_link() {
        Ok(target) => Some(target.into_os_string().into_vec()),
        Err(_) => fs::read(path).ok().filter(|_| path.is_file()),
    }
}

/// Git's configuration without the sections that every push of a new branch adds to.
fn git_settings(file: &Path) -> Vec<Vec<u8>> {
    let (text, mut is_about_branch) = (content(file).unwrap_or_default(), false);
    let is_setting = |line: &&[u8]| {
        if line.starts_with(b"[") {
            is_about_branch = line.starts_with(b"[branch ");
        }
        !is_about_branch
    };
    lines(&text).filter(is_setting).map(<[u8]>::to_vec).collect()
}

fn is_executable(file: &Path) -> bool {
    file.symlink_metadata().is_ok_and(|found| found.permissions().mode() & 0o100 != 0)
}

fn is_as_saved(file: &Path, copy: Option<&Path>) -> bool {
    let size = |path: &Path| Stamp::of(path).map(|stamp| stamp.size);
    copy.is_some_and(|copy| {
        size(copy).is_some() && size(copy) == size(file) && content(copy) == content(file)
    })
}

/// `files` are each path with its copy.
fn notice(outcome: Outcome, files: &[(PathBuf, Option<PathBuf>)]) -> Option<String> {
    let names = text::some_paths(&Vec::from_iter(files.iter().map(|(path, _)| path)), 10);
    let dirs = files.iter().filter_map(|(path, copy)| {
        copy.as_ref()?.ancestors().nth(path.strip_prefix("/").unwrap_or(path).iter().count())
    });
    let kept = match Vec::from_iter(BTreeSet::from_iter(dirs)).as_slice() {
        [] => "no copy was saved".to_owned(),
        dirs => format!("the old versions are in {}", text::some_paths(dirs, 3)),
    };
    Some(match outcome {
        Outcome::PutBack => format!(
            "these files from before the run were deleted or reverted, and have been put back: {names}; to \
             allow deleting one, the user can name it in the goal"
        ),
        Outcome::LeftGone => format!(
            "these files were deleted or reverted, and have not been put back, because the goal names them: {names}; {kept}"
        ),
        Outcome::CannotPutBack => {
            format!("these files were deleted or reverted, and could not be put back: {names}; {kept}")
        }
        Outcome::IgnoredChanged => {
            format!(
                "these files, which git does not track, have changed during the run and stay as they are: {names}; {kept}"
            )
        }
        Outcome::Overwritten => {
            format!(
                "lines that were uncommitted before the run have been changed or removed in: {names}; {kept}"
            )
        }
        Outcome::Unremarkable => return None,
    })
}
