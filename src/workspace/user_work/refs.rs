//! The user's branches and tags.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::UserWork;
use super::trace::GitCommand;
use crate::workspace::saved_refs::PINNED_COMMITS;
use crate::workspace::{Error, Workspace};

/// The object of each ref, by its full name.
pub type Tips = BTreeMap<String, String>;

pub const STASH: &str = "refs/stash";

/// `main` for `refs/heads/main`.
pub fn short_name(full: &str) -> &str {
    full.splitn(3, '/').last().unwrap_or(full)
}

#[derive(Default, Serialize, Deserialize)]
pub struct Refs {
    /// As they were last seen.
    seen: Tips,
    /// Where the user last left each. The run may add commits, and has its own refs beside these.
    users: Tips,
}

impl Refs {
    pub async fn read(workspace: &Workspace) -> Result<Tips, Error> {
        let question =
            ["for-each-ref", "--format=%(refname) %(objectname)", "refs/heads", "refs/tags", STASH];
        let listed = workspace.git.line(question).await?;
        let pairs = listed.lines().filter_map(|line| line.split_once(' '));
        Ok(pairs.map(|(name, object)| (name.to_owned(), object.to_owned())).collect())
    }

    /// Takes every change since the last look for the user's.
    pub fn note(&mut self, mut now: Tips) {
        now.remove(STASH);
        self.users.retain(|name, _| now.contains_key(name));
        let moved = now.iter().filter(|(name, tip)| self.seen.get(*name) != Some(tip));
        self.users.extend(moved.map(|(name, tip)| (name.clone(), tip.clone())));
        self.seen = now;
    }

    pub fn users_tip(&self, name: &str) -> Option<&str> {
        self.users.get(name).map(String::as_str)
    }
}

impl UserWork {
    /// Where the user last left their branches and tags, but for the branch that the run may have committed to.
    pub fn users_other_tips(&self) -> Vec<String> {
        let is_other = |name: &&String| {
            self.state.head.branch.as_deref() != name.strip_prefix("refs/heads/")
                || name.starts_with("refs/tags/")
        };
        self.state.refs.users.iter().filter(|(name, _)| is_other(name)).map(|(_, tip)| tip.clone()).collect()
    }

    /// While the run is open, one commit has the user's branches and stash entries as its parents. So what a command
    /// drops just before a kill is still there for the resume to put back.
    pub(super) async fn pin_commits(&mut self) -> Result<(), Error> {
        let (workspace, state) = (&self.workspace, &mut self.state);
        let branches =
            state.refs.users.iter().filter(|(name, _)| name.starts_with("refs/heads/")).map(|(_, tip)| tip);
        let mut commits: BTreeSet<String> = branches.chain(state.stashes.commits()).cloned().collect();
        // HEAD's own reflog is enough for a lone branch.
        if state.is_closed
            || commits.iter().all(|commit| state.head.commit.as_ref().is_some_and(|head| head.0 == *commit))
        {
            commits.clear();
        }
        if commits == state.pinned {
            return Ok(());
        } else if commits.is_empty() {
            workspace.release(&self.run, [PINNED_COMMITS.to_owned()]).await?;
        } else {
            let (tree, message) = (
                workspace.whole_tree_of(None).await?,
                format!("Kept while autopilot run {} is open", self.run),
            );
            let parents = commits.iter().flat_map(|commit| ["-p", commit]);
            let command =
                ["commit-tree", "--no-gpg-sign", "-m", &message, &tree.0].into_iter().chain(parents);
            let pin = workspace.git.as_autopilot().line(command).await?;
            workspace.save_object_ref(&self.run, PINNED_COMMITS, &pin).await?;
        }
        state.pinned = commits;
        Ok(())
    }

    /// Puts back each ref from which `commands` have dropped commits of the user's.
    pub(super) async fn restore_refs(
        &mut self,
        mut now: Tips,
        commands: &[GitCommand],
    ) -> Result<Vec<String>, Error> {
        let (mut notices, refs) = (Vec::new(), &self.state.refs);
        let mut changed: Vec<String> = now.keys().chain(refs.seen.keys()).cloned().collect();
        changed.retain(|name| name != STASH && now.get(name) != refs.seen.get(name));
        changed.sort_unstable();
        changed.dedup();
        for name in changed {
            let short = short_name(&name);
            let checked_out_in = match name.strip_prefix("refs/heads/") {
                Some(branch) => self.workspace.user_of_branch(branch).await?,
                None => None,
            };
            let moved_as_head =
                checked_out_in.as_ref().is_some_and(|dir| commands.iter().any(|it| it.may_move_head_of(dir)));
            if !moved_as_head && !commands.iter().any(|command| command.may_change_named_ref(&name)) {
                continue;
            }
            if let Some(tip) = self.state.refs.users.get(&name).cloned() {
                let is_here = checked_out_in.as_ref() == Some(&self.workspace.root);
                let is_asked_for = if is_here {
                    self.instructions.asks_to_rewrite_commits()
                } else {
                    self.instructions.names_ref(short)
                };
                let moved_to = now.get(&name).cloned();
                let has_only_grown = match &moved_to {
                    Some(new) => {
                        name.starts_with("refs/heads/") && self.workspace.is_ancestor(&tip, new).await
                    }
                    None => false,
                };
                if has_only_grown {
                } else if !is_asked_for
                    && self
                        .move_back(&name, &tip, moved_to.as_deref(), checked_out_in.is_some(), is_here)
                        .await
                {
                    notices.push(format!(
                        "`{short}` had been deleted or moved, and has been put back at {tip:.10}"
                    ));
                    now.insert(name.clone(), tip);
                } else {
                    self.workspace.save_permanent_object_ref(&self.run, &tip).await?;
                    notices.push(format!(
                        "`{short}` no longer holds the commits that it had; to get them back: git branch {short}-before {tip:.10}"
                    ));
                    self.state.refs.users.remove(&name);
                }
            }
            match now.get(&name) {
                Some(tip) => self.state.refs.seen.insert(name, tip.clone()),
                None => self.state.refs.seen.remove(&name),
            };
        }
        self.state.refs.note(now);
        Ok(notices)
    }

    /// Says whether the ref is at `tip` again. A branch that is checked out is moved only if that drops no commit.
    pub(super) async fn move_back(
        &mut self,
        name: &str,
        tip: &str,
        now: Option<&str>,
        is_in_use: bool,
        is_here: bool,
    ) -> bool {
        let workspace = &self.workspace;
        let Some(now) = now.filter(|_| is_in_use) else {
            return workspace
                .git
                .run(["update-ref", "-m", "put back by autopilot", name, tip, now.unwrap_or("")])
                .await
                .is_ok();
        };
        if !is_here || !workspace.is_ancestor(now, tip).await || workspace.require_idle().await.is_err() {
            return false;
        }
        // With `--keep`, git refuses to write over a changed file. Then the files stay as they are.
        let reset = async |mode| workspace.git.run(["reset", "--quiet", mode, tip, "--"]).await.is_ok();
        let is_back = reset("--keep").await || reset("--mixed").await;
        self.state.head = workspace.head().await;
        is_back
    }
}
