//! What has happened to a run's working tree while the run was stopped.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::refs::Refs;
use super::stashes::Stashes;
use super::{LAST_ACTIVITY_FILE, LAST_LOOK_FILE, TRACE_FILE, UserWork};
use crate::facts::{Commit, Tree};
use crate::workspace::writing::Stamp;
use crate::workspace::{Error, Head};

pub struct Downtime {
    /// What was checked out when the run stopped, and what is now.
    pub head_then: Head,
    pub head_now: Head,
    /// Whether the run itself has ever moved HEAD to another commit.
    pub has_run_moved_head: bool,
    /// The paths that commits from outside the run have changed.
    pub committed: BTreeSet<PathBuf>,
    /// When the run's last process ended, if that is known.
    pub since: Option<SystemTime>,
    final_verification_job: Option<SystemTime>,
}

impl UserWork {
    /// Looks at HEAD, and changes nothing. `start` is the commit that the run began on, which stands in if the run has
    /// no notes, as one from another machine has none.
    pub async fn downtime(&mut self, start: Option<&Commit>) -> Result<Downtime, Error> {
        let (workspace, head_now) = (&self.workspace, self.workspace.head().await);
        let time_of = |name| self.file(name).metadata().and_then(|found| found.modified()).ok();
        let (since, final_verification_job) = (time_of(LAST_ACTIVITY_FILE), time_of(LAST_LOOK_FILE));
        if self.state.tree.is_none() {
            let is_here = async |commit: &Commit| workspace.commit_named(&commit.0).await;
            let commit = match start {
                Some(start) => is_here(start).await.or(head_now.commit.clone()),
                None => head_now.commit.clone(),
            };
            self.state.head = Head { commit, ..head_now.clone() };
        }
        self.state.trace.read(&self.workspace.run_dir(&self.run).join(TRACE_FILE), workspace);
        let mut head_then = self.state.head.clone();
        if self.state.trace.commands().iter().any(|command| command.may_move_head_of(&workspace.root)) {
            // A command that was cut off may have moved HEAD. The reflog tells how far, to the second.
            let seconds = since.and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
            let name = format!("HEAD@{{{} +0000}}", seconds.unwrap_or_default().as_secs());
            let commit = workspace.commit_named(&name).await.or(head_now.commit.clone());
            self.state.has_moved_head |= commit != head_then.commit;
            head_then =
                if commit == head_now.commit { head_now.clone() } else { Head { commit, ..head_then } };
        }
        let mut committed = workspace.paths_between(&head_then, &head_now).await?;
        committed.extend(self.state.committed.iter().map(|path| path.0.clone()));
        let has_run_moved_head = self.state.has_moved_head;
        Ok(Downtime { head_then, head_now, has_run_moved_head, committed, since, final_verification_job })
    }

    /// For a worktree that has just been made again. Its HEAD and the times of its files say nothing about anybody.
    pub async fn note_new_worktree(&mut self) -> Result<(), Error> {
        (self.state.head, self.state.is_closed) = (self.workspace.head().await, true);
        (self.state.has_moved_head, self.state.committed, self.state.trace) = Default::default();
        let _ = std::fs::remove_file(self.file(TRACE_FILE));
        for name in &[LAST_LOOK_FILE, LAST_ACTIVITY_FILE] {
            super::touch(&self.file(name));
        }
        self.store()
    }

    /// Whether the run was killed, or otherwise ended without a last look.
    pub fn was_cut_off(&self) -> bool {
        self.state.tree.is_some() && !self.state.is_closed
    }

    /// Puts back what the last command of a killed run destroyed, and says what it did.
    ///
    /// Whether the run or the user has deleted a file can't be told once its directory has changed again. Such a file is
    /// put back only `if_unsure`. Otherwise its copy is kept.
    pub async fn recover(&mut self, downtime: &Downtime, if_unsure: bool) -> Result<Vec<String>, Error> {
        let Some(since) = downtime.since.filter(|_| self.was_cut_off()) else {
            return Ok(Vec::new());
        };
        let (commands, refs) = (self.state.trace.commands().to_vec(), Refs::read(&self.workspace).await?);
        let stashes = Stashes::read(&self.workspace, &refs).await?;
        let has_user_moved_head = downtime.head_then != downtime.head_now;
        self.state.head = downtime.head_then.clone();
        // What the user has done to the current branch since is not for autopilot to take back.
        let mut about_refs = commands.clone();
        about_refs.retain(|command| !(has_user_moved_head && command.may_move_head_of(&self.workspace.root)));
        let root = self.workspace.root.clone();
        let has_directory_changed = |path: &Path| {
            let nearest = root.join(path).ancestors().skip(1).find_map(|dir| dir.metadata().ok());
            nearest.is_some_and(|dir| Stamp::from(&dir).is_after(since))
        };
        let is_users_change = |path: &&Path| match Stamp::of(&root.join(path)) {
            Some(stamp) => stamp.is_after(since),
            None => downtime.committed.contains(*path) || (!if_unsure && has_directory_changed(path)),
        };
        let changed_by_user =
            self.state.files.changed(&root).filter(is_users_change).map(Path::to_owned).collect();
        // These may write files, so they come after the look at when each was written.
        let mut notices = self.restore_refs(refs, &about_refs).await?;
        notices.extend(self.restore_stashes(stashes, &commands).await?);
        self.restore_files(&changed_by_user, &mut notices).await?;
        notices.extend(self.restore_staged(&commands).await?);
        self.state.trace.forget_all();
        self.store()?;
        Ok(notices)
    }

    /// Notes [`Self::tree_left`] while the times of the files still tell it. They go with a worktree that is removed.
    pub async fn note_tree_left(&mut self, downtime: &Downtime, known: &Tree) -> Result<(), Error> {
        let left = self.tree_left(downtime, known, &self.workspace.snapshot().await?).await?;
        self.workspace.save_tree_ref(&self.run, &format!("_resume/{left}"), &left).await?;
        self.state.left = Some(left);
        self.store()
    }

    /// The tree as a killed run left it. `known` is its last tree, and the working tree is `now`.
    ///
    /// A file that was written after the run's last process ended is the user's. A deletion has no time, so it is the
    /// run's unless a commit explains it.
    pub async fn tree_left(&self, downtime: &Downtime, known: &Tree, now: &Tree) -> Result<Tree, Error> {
        if let Some(left) = &self.state.left {
            return Ok(left.clone());
        }
        let (Some(since), Some(final_verification_job)) = (downtime.since, downtime.final_verification_job)
        else {
            return Ok(now.clone());
        };
        let is_users = |path: &Path| {
            let stamp = Stamp::of(&self.workspace.root.join(path));
            if downtime.committed.contains(path) {
                stamp.is_none_or(|stamp| stamp.is_after(final_verification_job))
            } else {
                stamp.is_some_and(|stamp| stamp.is_after(since))
            }
        };
        self.workspace.with_paths_from(now, known, is_users).await
    }
}
