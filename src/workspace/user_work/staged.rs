//! What the user has staged. A staged version may be in no file and no commit.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::trace::GitCommand;
use super::{StoredPath, UserWork};
use crate::facts::Commit;
use crate::text;
use crate::workspace::combining::{Differences, Entry, differences_in, index_info};
use crate::workspace::{Error, Head, Workspace};

#[derive(Default, Serialize, Deserialize)]
pub struct Staged {
    /// What the entries were staged on top of.
    commit: Option<Commit>,
    entries: BTreeMap<StoredPath, Entry>,
}

impl Staged {
    pub async fn of(
        workspace: &Workspace,
        head: &Head,
        is_users: impl Fn(&Path) -> bool,
    ) -> Result<Self, Error> {
        let staged =
            read(workspace, head.commit.as_ref()).await?.into_iter().filter(|(path, _)| is_users(path));
        Ok(Self {
            commit: head.commit.clone(),
            entries: staged.map(|(path, (_, new))| (StoredPath(path), new)).collect(),
        })
    }
}

/// How the index differs from `commit`, apart from conflicts and from paths that are only announced with `git add -N`.
async fn read(workspace: &Workspace, commit: Option<&Commit>) -> Result<Differences, Error> {
    let base = match commit {
        Some(commit) => commit.0.clone(),
        None => workspace.whole_tree_of(None).await?.0,
    };
    let options = ["--cached", "--raw", "-z", "--no-renames", "--diff-filter=u", "--ita-invisible-in-index"];
    Ok(differences_in(
        &workspace.git.run(["diff-index"].into_iter().chain(options).chain([&*base, "--"])).await?,
    ))
}

impl UserWork {
    /// Stages again what `commands` have unstaged, and keeps a staged version that they have replaced.
    pub(super) async fn restore_staged(&mut self, commands: &[GitCommand]) -> Result<Vec<String>, Error> {
        let (workspace, staged) = (&self.workspace, &mut self.state.staged);
        if staged.entries.is_empty() {
            return Ok(Vec::new());
        }
        let now = read(workspace, staged.commit.as_ref()).await?;
        let is_runs_doing = commands.iter().any(|command| command.may_change_index_of(&workspace.root));
        let is_on_same_commit = self.state.head.commit == staged.commit;
        let (mut unstaged, mut notices) = (BTreeMap::<PathBuf, Entry>::new(), Vec::new());
        let changed =
            staged.entries.extract_if(.., |path, entry| now.get(&path.0).map(|it| &it.1) != Some(entry));
        for (StoredPath(path), entry) in Vec::from_iter(changed.filter(|_| is_runs_doing)) {
            let is_named = self.instructions.names_path(&path, workspace.relative_project());
            if !now.contains_key(&path) && is_on_same_commit && !is_named {
                unstaged.insert(path, entry);
            } else if entry.is_file() {
                workspace.save_permanent_object_ref(&self.run, &entry.object).await?;
                let (path, object) = (path.display(), &entry.object);
                notices.push(format!(
                    "the staged version of {path} was replaced; `git show {object:.12}` has it"
                ));
            }
        }
        if !unstaged.is_empty() {
            workspace.require_idle().await?;
            workspace.git.feed(["update-index", "-z", "--index-info"], &index_info(&unstaged)).await?;
            let paths = text::some_paths(&Vec::from_iter(unstaged.keys()), 10);
            notices.push(format!("these were staged before the run, and have been staged again: {paths}"));
            staged.entries.extend(unstaged.into_iter().map(|(path, entry)| (StoredPath(path), entry)));
        }
        Ok(notices)
    }
}
