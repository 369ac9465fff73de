//! The user's stash, which all working trees of a repository share.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::UserWork;
use super::refs::{STASH, Tips};
use super::trace::GitCommand;
use crate::facts::Tree;
use crate::text;
use crate::workspace::{Error, Workspace};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Stash {
    commit: String,
    message: String,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Stashes {
    /// As they were last seen, the newest first.
    seen: Vec<Stash>,
    /// The commits of those that the run has made.
    runs_own: BTreeSet<String>,
}

impl Stashes {
    pub async fn read(workspace: &Workspace, refs: &Tips) -> Result<Vec<Stash>, Error> {
        if !refs.contains_key(STASH) {
            return Ok(Vec::new());
        }
        let question = ["log", "--walk-reflogs", "--no-show-signature", "--format=%H %gs", STASH, "--"];
        // It fails if the last entry has just been popped.
        let listed = workspace.git.line(question).await.unwrap_or_default();
        let entries = listed.lines().map(|line| line.split_once(' ').unwrap_or((line, "")));
        Ok(entries
            .map(|(commit, message)| Stash { commit: commit.to_owned(), message: message.to_owned() })
            .collect())
    }

    /// Takes every new entry for the user's.
    pub fn note(&mut self, now: Vec<Stash>) {
        self.seen = now;
    }

    pub fn commits(&self) -> impl Iterator<Item = &String> {
        self.seen.iter().map(|stash| &stash.commit)
    }

    /// For each entry, the newest first, whether it is the user's.
    pub fn owners(&self) -> Vec<bool> {
        self.seen.iter().map(|stash| !self.runs_own.contains(&stash.commit)).collect()
    }
}

impl Stash {
    /// The trees without and with its changes, untracked files included.
    async fn trees(&self, workspace: &Workspace) -> Result<(Tree, Tree), Error> {
        let tree_of =
            async |parent: &str| workspace.whole_tree_of(Some(&format!("{}{parent}", self.commit))).await;
        let empty = workspace.whole_tree_of(None).await?;
        let with = workspace.combine(&empty, &tree_of("").await?, &tree_of("^3").await?).await?.tree;
        Ok((tree_of("^1").await?, with))
    }
}

impl UserWork {
    /// Notes which files the entries of `now` hold that have not been seen before. Those entries are the user's.
    pub(super) async fn note_stashed_paths(&mut self, now: &[Stash]) -> Result<(), Error> {
        for stash in now.iter().rev().filter(|stash| !self.state.stashes.seen.contains(stash)) {
            let (without, with) = stash.trees(&self.workspace).await?;
            for path in self.workspace.changed_paths(&without, &with).await? {
                self.stashed_by_user.entry(path).or_insert(with.clone());
            }
        }
        Ok(())
    }

    /// Puts back the entries of the user's that `commands` have dropped, and takes what they held out of the run's work.
    pub(super) async fn restore_stashes(
        &mut self,
        mut now: Vec<Stash>,
        commands: &[GitCommand],
    ) -> Result<Vec<String>, Error> {
        if !commands.iter().any(GitCommand::may_add_stash) {
            self.note_stashed_paths(&now).await?;
        }
        let (mut notices, stashes) = (Vec::new(), &mut self.state.stashes);
        if commands.iter().any(GitCommand::may_add_stash) {
            let new = now.iter().filter(|stash| !stashes.seen.contains(stash));
            stashes.runs_own.extend(Vec::from_iter(new.map(|stash| stash.commit.clone())));
        }
        let mut users = stashes.seen.clone();
        users.retain(|stash| !stashes.runs_own.contains(&stash.commit));
        let may_use = self.instructions.asks_to_use_stash();
        if commands.iter().any(GitCommand::may_drop_stash) {
            let dropped: Vec<&Stash> = users.iter().rev().filter(|stash| !now.contains(stash)).collect();
            for stash in dropped {
                let Stash { commit, message } = stash;
                if may_use {
                    self.workspace.save_permanent_object_ref(&self.run, commit).await?;
                    notices.push(format!(
                        "the stash entry \"{message}\" was popped or dropped, as the goal allows; to get it back: git stash store {commit:.10}"
                    ));
                    continue;
                }
                let git = self.workspace.git.with_identity().await;
                git.run(["update-ref", "--create-reflog", "-m", message, STASH, commit]).await?;
                now.insert(0, stash.clone());
                notices.push(format!(
                    "your stash entry \"{message}\" was dropped during the run, and has been put back"
                ));
            }
        }
        let applied_in =
            BTreeSet::from_iter(commands.iter().filter(|it| it.applies_stash()).map(|it| &it.worktree));
        let mut workspaces = self.workspace.worktrees_of(&self.run);
        workspaces.retain(|it| it.root != self.workspace.root);
        for workspace in workspaces.iter().chain([&self.workspace]).filter(|it| applied_in.contains(&it.root))
        {
            for stash in users.iter().filter(|_| !may_use) {
                notices.extend(self.take_out(workspace, stash).await?);
            }
        }
        self.state.stashes.note(now);
        Ok(notices)
    }

    /// Undoes `stash` in `workspace`, if it has been applied there since the run began.
    async fn take_out(&self, workspace: &Workspace, stash: &Stash) -> Result<Option<String>, Error> {
        let Some(at_start) = &self.state.tree else { return Ok(None) };
        let ((without, with), now, message) =
            (stash.trees(workspace).await?, workspace.snapshot().await?, &stash.message);
        let was_in = workspace
            .changed_paths(at_start, &workspace.combine(&with, at_start, &without).await?.tree)
            .await?;
        let reverted = workspace.combine(&with, &now, &without).await?;
        let touched_by_run = workspace.changed_paths(at_start, &now).await?;
        let is_stashed = |path: &std::path::Path| !was_in.contains(path) && touched_by_run.contains(path);
        let wanted = workspace.with_paths_from(&now, &reverted.tree, is_stashed).await?;
        let entangled = reverted.conflicts.iter().filter(|path| is_stashed(path));
        let wanted = workspace.without_lines_of(&wanted, entangled, &with, [&without, at_start]).await?;
        if wanted == now {
            return Ok(None);
        }
        workspace.update(&now, &wanted).await?;
        let paths = text::some_paths(&Vec::from_iter(workspace.changed_paths(&now, &wanted).await?), 10);
        Ok(Some(format!(
            "the stash entry \"{message}\" was applied but is not part of this work, so its changes were taken out of {paths}"
        )))
    }
}
