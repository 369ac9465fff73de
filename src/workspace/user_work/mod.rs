//! What in a repository is the user's while a run lasts, and keeping it from harm.
//!
//! That is their uncommitted edits, their untracked and ignored files, what they have staged, their stash, and their
//! branches and tags. [`UserWork::denial`] denies a command that would plainly destroy any of it. Since a script can
//! do the same unseen, [`UserWork::restore_lost`] looks after each command, and puts back what is gone.
//!
//! The user may go on using git meanwhile. Git traces the run's own commands, and every other change is the user's.

mod copies;
mod denials;
mod downtime;
mod files;
mod head;
mod instructions;
mod inventory;
mod refs;
mod staged;
mod stashes;
mod trace;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

pub use self::downtime::Downtime;
use self::files::{Files, Kind};
use self::instructions::Instructions;
pub use self::inventory::Origin;
pub(super) use self::inventory::is_build_output;
use self::refs::Refs;
use self::staged::Staged;
use self::stashes::Stashes;
use self::trace::{GitCommand, Trace};
use super::writing::Stamp;
use super::{Error, Head, Workspace};
use crate::disk;
use crate::facts::{Commit, RunId, Tree};

// These lie in the run's directory, and are never exported.
const STATE_FILE: &str = "user-work.json";
const TRACE_FILE: &str = "git-trace.jsonl";
/// Only the times of these two count.
const LAST_LOOK_FILE: &str = "last-look";
const LAST_ACTIVITY_FILE: &str = "last-activity";

pub struct UserWork {
    workspace: Workspace,
    run: RunId,
    state: State,
    instructions: Instructions,
    /// Git's own files as they were at the last look. While they stay the same, git need not be asked.
    git_stamps: Vec<Option<Stamp>>,
    /// The same for [`Self::note_users_git_work`].
    noted_stamps: Vec<Option<Stamp>>,
    /// Each path of the stash entries that the user has made meanwhile, with the entry's tree.
    stashed_by_user: BTreeMap<PathBuf, Tree>,
    /// The files that a file tool is editing. That is no revert, even if it takes out all of the user's edit.
    being_edited: BTreeSet<PathBuf>,
    /// Where HEAD was, if a command of the run's has switched to a branch with other files since the last checks.
    switched_from: Option<Head>,
}

pub struct Rescued {
    pub dir: Option<PathBuf>,
    /// What is too large to save. If there is any, nothing has been saved.
    pub unsaved: Vec<PathBuf>,
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    /// False from the start of a run or a resume until it has ended in order.
    is_closed: bool,
    /// The working tree at that start.
    tree: Option<Tree>,
    /// The tree as a killed run left it, once `clean` has worked that out.
    left: Option<Tree>,
    /// As it was last seen.
    head: Head,
    /// Where the user last left HEAD, if that was on no branch.
    detached_tip: Option<Commit>,
    /// Whether a command of the run's has ever moved HEAD to another commit.
    has_moved_head: bool,
    /// The paths of the commits that the user has made while the run was going.
    committed: BTreeSet<StoredPath>,
    /// The user's other working trees.
    worktrees: Vec<StoredPath>,
    files: Files,
    staged: Staged,
    refs: Refs,
    stashes: Stashes,
    /// The commits that are kept from git's garbage collection for now.
    pinned: BTreeSet<String>,
    trace: Trace,
}

/// A path that JSON can hold even if it is not UTF-8. It is quoted as git would quote it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
struct StoredPath(PathBuf);

impl From<StoredPath> for String {
    fn from(StoredPath(path): StoredPath) -> Self {
        gix_quote::ansi_c::quote(path.as_os_str().as_encoded_bytes().into()).to_string()
    }
}

impl From<String> for StoredPath {
    fn from(quoted: String) -> Self {
        let bytes = gix_quote::ansi_c::undo(quoted.as_str().into()).map(|(bytes, _)| bytes.to_vec());
        Self(super::git::path(&bytes.unwrap_or_default()).to_owned())
    }
}

impl std::borrow::Borrow<Path> for StoredPath {
    fn borrow(&self) -> &Path {
        &self.0
    }
}

impl UserWork {
    /// Whether the user has made the file, and has not committed it.
    pub fn is_users_new_file(&self, path: &Path) -> bool {
        self.state.files.is_untracked(path)
    }

    /// What has been noted for `run`, whose own working tree is `workspace`. `instructions` are the user's words to the agent.
    pub fn load(workspace: &Workspace, run: &RunId, instructions: &str) -> Self {
        let json = fs::read(workspace.run_dir(run).join(STATE_FILE)).unwrap_or_default();
        Self {
            workspace: workspace.clone(),
            run: run.clone(),
            state: serde_json::from_slice(&json).unwrap_or_default(),
            instructions: Instructions::new(instructions),
            git_stamps: Vec::new(),
            noted_stamps: Vec::new(),
            stashed_by_user: BTreeMap::new(),
            being_edited: BTreeSet::new(),
            switched_from: None,
        }
    }

    /// The variables that have git trace the run's commands.
    pub fn trace_variables(run_dir: &Path) -> [(String, String); 3] {
        Trace::variables(&run_dir.join(TRACE_FILE))
    }

    /// The file whose time says when a process of the run was last alive.
    pub fn activity_file(run_dir: &Path) -> PathBuf {
        run_dir.join(LAST_ACTIVITY_FILE)
    }

    /// Takes in more of the user's words, which may name more things that are to go.
    pub fn add_instructions(&mut self, words: &str) {
        self.instructions.add(words);
    }

    /// Notes that a file tool starts, or has ceased, to edit `paths`, which are absolute.
    pub fn note_editing(&mut self, paths: &[PathBuf], is_editing: bool) {
        for path in paths.iter().filter_map(|path| path.strip_prefix(&self.workspace.root).ok()) {
            if is_editing {
                self.being_edited.insert(path.to_owned())
            } else {
                self.being_edited.remove(path)
            };
        }
    }

    /// Notes and saves what is the user's now, when the working tree is `tree`. Says what could not be saved.
    pub async fn begin(&mut self, tree: &Tree, origin: &Origin) -> Result<Vec<String>, Error> {
        let (workspace, state) = (&self.workspace, &mut self.state);
        let run_dir = workspace.run_dir(&self.run);
        let _ = fs::remove_file(run_dir.join(TRACE_FILE));
        let (head, refs, status) =
            tokio::join!(workspace.head(), Refs::read(workspace), inventory::status(workspace));
        let (refs, status) = (refs?, status?);
        state.stashes.note(Stashes::read(workspace, &refs).await?);
        state.refs.note(refs);
        let found = inventory::find(workspace, &status, &head, origin, &state.files).await;
        state.staged = Staged::of(workspace, &head, |path| found.files.contains_key(path)).await?;
        let unsaved = state.files.save(workspace, &self.run, found)?;
        let theirs = workspace.linked_worktrees().into_iter().map(|(_, root)| root);
        state.worktrees =
            theirs.filter(|root| !root.starts_with(&workspace.worktrees)).map(StoredPath).collect();
        state.detached_tip = head::detached_tip(workspace, &head);
        (state.is_closed, state.tree, state.head) = (false, Some(tree.clone()), head);
        (state.committed, state.trace, state.left) = Default::default();
        self.pin_commits().await?;
        self.store()?;
        for name in &[LAST_LOOK_FILE, LAST_ACTIVITY_FILE] {
            touch(&run_dir.join(name));
        }
        Ok(Vec::from_iter(files::notice_of_unsaved(&unsaved)))
    }

    /// Takes what is uncommitted in `paths` for the user's, because it was written while the run worked elsewhere.
    pub async fn adopt(&mut self, paths: &BTreeSet<PathBuf>) -> Result<(), Error> {
        let (workspace, State { head, files, .. }) = (&self.workspace, &mut self.state);
        let mut status = inventory::status(workspace).await?;
        status.retain(|path, _| paths.contains(path));
        let mut found = inventory::find(workspace, &status, head, &Origin::default(), files).await.files;
        found.retain(|path, _| paths.contains(path) && !files.has(path));
        files.add(workspace, &self.run, found)?;
        self.store()
    }

    /// Puts back what has been destroyed since the last look, and says what it did. It fails if the user has taken the
    /// working tree elsewhere, since nothing may be written there then.
    pub async fn restore_lost(&mut self) -> Result<Vec<String>, Error> {
        if self.state.tree.is_none() {
            return Ok(Vec::new());
        }
        if self.workspace.is_index_locked() && self.state.files.changed(&self.workspace.root).next().is_some()
        {
            // Git may be half way through a switch of the user's.
            let _ = self.workspace.require_idle().await;
        }
        let mut notices = Vec::new();
        let (stamps, trace_file) = (self.git_stamps(), self.file(TRACE_FILE));
        self.state.trace.read(&trace_file, &self.workspace);
        let has_git_changed = stamps != self.git_stamps || !self.state.trace.commands().is_empty();
        if has_git_changed {
            // A command that was still running when git was asked may yet change something, so it counts next time too.
            let ended = self.state.trace.ended();
            let (head, refs) = tokio::join!(self.workspace.head(), Refs::read(&self.workspace));
            let refs = refs?;
            let stashes = Stashes::read(&self.workspace, &refs).await?;
            self.state.trace.read(&trace_file, &self.workspace);
            let commands = self.state.trace.commands().to_vec();
            notices.extend(self.follow_head(head, &commands).await?);
            notices.extend(self.restore_refs(refs, &commands).await?);
            notices.extend(self.restore_stashes(stashes, &commands).await?);
            notices.extend(self.restore_staged(&commands).await?);
            self.pin_commits().await?;
            self.state.trace.forget(&ended);
            self.git_stamps = stamps;
        }
        let has_files_changed = self.restore_files(&BTreeSet::new(), &mut notices).await?;
        if has_git_changed || has_files_changed {
            self.store()?;
        }
        touch(&self.file(LAST_LOOK_FILE));
        Ok(notices)
    }

    /// Notes the commits and stash entries that the user makes during a long command, so that they are known as the
    /// user's should that command go on to destroy them. It writes nothing.
    pub async fn note_users_git_work(&mut self) -> Result<(), Error> {
        let stamps = self.git_stamps();
        if self.state.tree.is_none() || stamps == self.git_stamps || stamps == self.noted_stamps {
            return Ok(());
        }
        self.state.trace.read(&self.file(TRACE_FILE), &self.workspace);
        let ended = self.state.trace.ended();
        let (head, refs) = tokio::join!(self.workspace.head(), Refs::read(&self.workspace));
        let refs = refs?;
        let stashes = Stashes::read(&self.workspace, &refs).await?;
        self.state.trace.read(&self.file(TRACE_FILE), &self.workspace);
        self.follow_plain_commits(head, &refs, &ended).await?;
        let commands = self.state.trace.commands().to_vec();
        if !commands.iter().any(|command| command.may_add_stash() || command.may_drop_stash()) {
            self.note_stashed_paths(&stashes).await?;
            self.state.stashes.note(stashes);
        }
        if !commands.iter().any(GitCommand::may_change_refs) {
            self.state.refs.note(refs);
        }
        self.pin_commits().await?;
        self.noted_stamps = stamps;
        self.store()
    }

    /// Saves the ignored files that have been written in `worktree` after `time`, before it is removed. Says where.
    pub async fn rescue_ignored(
        worktree: &Workspace,
        run: &RunId,
        time: SystemTime,
    ) -> Result<Rescued, Error> {
        let (origin, mut files) =
            (Origin { ignored_since: Some(time), ..Origin::default() }, Files::default());
        let (status, head) = (inventory::status(worktree).await?, worktree.head().await);
        let mut found = inventory::find(worktree, &status, &head, &origin, &files).await;
        found.files.retain(|path, kind| *kind == Kind::Ignored && path.is_relative());
        found
            .oversized_dirs
            .retain(|dir| worktree.root.join(dir).metadata().is_ok_and(|it| Stamp::from(&it).is_after(time)));
        let unsaved = files.save(worktree, run, found)?;
        if !unsaved.is_empty() {
            files.remove_needless_copies(worktree);
        }
        Ok(Rescued { dir: files.dir_with_copies(), unsaved })
    }

    /// For a run that ends in order, just after a last look. Removes the copies of the files that are as they were.
    pub async fn close(&mut self) -> Result<(), Error> {
        if self.state.tree.is_none() {
            return Ok(());
        }
        self.state.files.remove_needless_copies(&self.workspace);
        self.state.is_closed = true;
        self.pin_commits().await?;
        touch(&self.file(LAST_ACTIVITY_FILE));
        self.state.trace = Trace::default();
        let _ = fs::remove_file(self.file(TRACE_FILE));
        self.store()
    }

    /// For a run that is being removed. Says where the copies are that hold what is nowhere else, if any do.
    pub fn release(mut self) -> Option<PathBuf> {
        self.state.files.remove_needless_copies(&self.workspace);
        self.state.files.dir_with_copies()
    }

    fn file(&self, name: &str) -> PathBuf {
        self.workspace.run_dir(&self.run).join(name)
    }

    fn store(&self) -> Result<(), Error> {
        Ok(disk::replace(&self.file(STATE_FILE), serde_json::json!(self.state).to_string())?)
    }

    /// A ref is written by a rename, so its directory shows the change.
    fn git_stamps(&self) -> Vec<Option<Stamp>> {
        let Workspace { git_dir, common_dir, .. } = &self.workspace;
        let own = ["HEAD", "index", "reftable", "MERGE_HEAD", "BISECT_START"].map(|name| git_dir.join(name));
        let shared = ["packed-refs", "reftable", "logs/refs/stash"].map(|name| common_dir.join(name));
        let below =
            |name| WalkDir::new(common_dir.join(name)).into_iter().filter_entry(|it| it.file_type().is_dir());
        let ref_dirs =
            ["refs/heads", "refs/tags"].into_iter().flat_map(below).flatten().map(|it| it.into_path());
        let paths = own.into_iter().chain(shared).chain(ref_dirs);
        paths.map(|path| path.metadata().ok().as_ref().map(Stamp::from)).collect()
    }
}

/// Sets the time of `path` to now. If that fails, a later change only counts as the user's a little too early.
pub fn touch(path: &Path) {
    let _ = File::options()
        .create(true)
        .append(true)
        .open(path)
        .and_then(|it| it.set_modified(SystemTime::now()));
}
