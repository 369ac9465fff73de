//! Whether a command would destroy something of the user's.

use std::path::{Component, Path, PathBuf};

use ignore::gitignore::GitignoreBuilder;

use super::UserWork;
use super::inventory::{Status, status_of};
use super::refs::short_name;
use crate::shell::{Destruction, Discard, Reach};
use crate::workspace::writing::Stamp;
use crate::workspace::{Error, Workspace};
use crate::{paths, text};

impl UserWork {
    /// Why an agent that works in `workspace` may not do these things, one after the other. In words for that agent.
    pub async fn denial(
        &self,
        workspace: &Workspace,
        steps: &[(PathBuf, Destruction)],
    ) -> Result<Option<String>, Error> {
        let mut stash_owners = self.state.stashes.owners();
        for (dir, step) in steps {
            let dir = paths::resolve(&workspace.project.join(dir));
            let is_in_repository = self.is_in_repository(workspace, &dir);
            let denial = match step {
                Destruction::Remove { operands } => self.deny_removal(&dir, operands),
                _ if !is_in_repository => None,
                Destruction::Discard(discard) => self.deny_discarding(workspace, &dir, discard).await,
                Destruction::Stash { discard, after_other_commands } => {
                    if *after_other_commands || !affected(workspace, &dir, discard).await.is_empty() {
                        stash_owners.insert(0, false);
                    }
                    self.deny_discarding(workspace, &dir, discard).await
                }
                Destruction::UseStash { .. } if self.instructions.asks_to_use_stash() => None,
                Destruction::UseStash { entry, drops } => {
                    let is_users =
                        entry.map_or(stash_owners.contains(&true), |it| stash_owners.get(it) == Some(&true));
                    if let Some(index) = entry.filter(|index| *drops && *index < stash_owners.len()) {
                        stash_owners.remove(index);
                    }
                    is_users.then(|| {
                        "that stash entry is the user's, and all working trees share one stash. A `git stash` that \
                         finds no change to a tracked file makes no entry"
                            .to_owned()
                    })
                }
                Destruction::Rewind { to } => self.deny_rewinding(workspace, to).await,
                Destruction::ChangeRef { name } => {
                    let short = short_name(name);
                    let is_users =
                        self.state.refs.users_tip(name).is_some() && !self.instructions.names_ref(short);
                    is_users.then(|| format!("`{short}` is the user's, and this would delete it or move it"))
                }
                Destruction::RemoveWorktree { path } => {
                    let is_meant =
                        |root: &Path| root == paths::resolve(&dir.join(path)) || root.ends_with(path);
                    let theirs = self.state.worktrees.iter().find(|root| is_meant(&root.0));
                    theirs.map(|root| format!("the worktree {} is the user's", root.0.display()))
                }
            };
            if denial.is_some() {
                return Ok(denial);
            }
        }
        Ok(None)
    }

    /// Whether git, run in `dir`, would find this repository and not one that is nested in it.
    fn is_in_repository(&self, workspace: &Workspace, dir: &Path) -> bool {
        let top = dir.ancestors().find(|dir| dir.join(".git").exists());
        top.is_some_and(|top| [&workspace.root, &workspace.checkout].iter().any(|root| *root == top))
    }

    fn deny_removal(&self, dir: &Path, operands: &[String]) -> Option<String> {
        let root = &self.workspace.root;
        let targets: Vec<PathBuf> = operands.iter().map(|operand| paths::tidy(&dir.join(operand))).collect();
        let targets: Vec<Target> = targets.iter().map(|path| Target::new(path)).collect();
        let is_hit = |path: &Path| targets.iter().any(|target| target.covers(path));
        if ["objects", "refs"].iter().any(|name| is_hit(&self.workspace.common_dir.join(name))) {
            return Some("this would delete the repository's history".to_owned());
        }
        let is_there = |path: &&Path| root.join(path).symlink_metadata().is_ok();
        let hit = self.state.files.paths().filter(|path| is_hit(&root.join(path))).filter(is_there);
        self.deny_losing(hit, is_explicit(operands))
    }

    async fn deny_discarding(&self, workspace: &Workspace, dir: &Path, discard: &Discard) -> Option<String> {
        // The worktree of an item stands on a commit that holds the user's edits.
        if !dir.starts_with(&self.workspace.root) {
            return None;
        }
        let affected = affected(workspace, dir, discard).await;
        let mut spared = GitignoreBuilder::new("");
        for pattern in &discard.spared {
            let _ = spared.add_line(None, pattern);
        }
        let spared = spared.build().ok()?;
        let is_affected = |path: &&Path| {
            path.ancestors().any(|it| affected.contains_key(it))
                && !spared.matched_path_or_any_parents(path, false).is_ignore()
        };
        let is_lost = |path: &&Path| {
            let full = self.workspace.root.join(path);
            // Git leaves a nested repository alone unless it is forced twice, and then the copies put it back.
            let is_nested = path
                .ancestors()
                .skip(1)
                .any(|it| affected.contains_key(it) && self.workspace.root.join(it).join(".git").exists());
            !is_nested && (Stamp::of(&full).is_some() || full.is_dir() || affected.contains_key(*path))
        };
        self.deny_losing(
            self.state.files.paths().filter(is_affected).filter(is_lost),
            is_explicit(&discard.pathspecs),
        )
    }

    /// A path that the goal names may go, but only by a command that names its paths too.
    fn deny_losing<'a>(&self, paths: impl Iterator<Item = &'a Path>, is_explicit: bool) -> Option<String> {
        let project = self.workspace.relative_project();
        let lost: Vec<&Path> =
            paths.filter(|path| !(is_explicit && self.instructions.names_path(path, project))).collect();
        (!lost.is_empty()).then(|| {
            format!(
                "this would discard the user's uncommitted work in {}. Name only your own files in the command, \
             or undo your own changes by editing",
                text::some_paths(&lost, 5)
            )
        })
    }

    async fn deny_rewinding(&self, workspace: &Workspace, to: &str) -> Option<String> {
        if self.instructions.asks_to_rewrite_commits() {
            return None;
        }
        let (tip, place) = match workspace.current_branch().await {
            Some(branch) => {
                (self.state.refs.users_tip(&format!("refs/heads/{branch}"))?, format!("branch `{branch}`"))
            }
            None if workspace.root == self.workspace.root => {
                (&*self.state.detached_tip.as_ref()?.0, "the detached HEAD".to_owned())
            }
            None => return None,
        };
        // What names no commit is a path, and a reset of a path moves no branch.
        let target = workspace.commit_named(to).await?;
        let drops_commits = !workspace.is_ancestor(tip, &target.0).await;
        drops_commits.then(|| format!("this would drop or rewrite the user's commits on {place}"))
    }
}

/// The entries of `git status` that `discard` would take away. A pathspec that git refuses takes none.
async fn affected(workspace: &Workspace, dir: &Path, discard: &Discard) -> Status {
    let git = workspace.git.within(dir).without_literal_paths();
    let mut status = status_of(&git, &discard.pathspecs).await.unwrap_or_default();
    status.retain(|_, letters| match &*letters {
        b"??" => discard.untracked,
        b"!!" => discard.ignored,
        [_, unstaged] => {
            discard.tracked == Reach::All || (discard.tracked == Reach::Unstaged && *unstaged != b' ')
        }
    });
    status
}

fn is_explicit(operands: &[String]) -> bool {
    let is_plain = |word: &String| !word.contains(['*', '?', ':']) && Path::new(word).file_name().is_some();
    !operands.is_empty() && operands.iter().all(is_plain)
}

/// An absolute path in which a shell would expand wildcards.
struct Target(Vec<(std::ffi::OsString, Option<globset::GlobMatcher>)>);

impl Target {
    fn new(path: &Path) -> Self {
        let part = |part: Component<'_>| {
            let pattern = part.as_os_str().to_str().filter(|text| text.contains(['*', '?', '[', '{']));
            let matcher =
                pattern.and_then(|it| globset::Glob::new(it).ok()).map(|glob| glob.compile_matcher());
            (part.as_os_str().to_owned(), matcher)
        };
        Self(path.components().map(part).collect())
    }

    /// Whether `path` is what it names, or lies in that.
    fn covers(&self, path: &Path) -> bool {
        let is_hidden = |name: &std::ffi::OsStr| name.as_encoded_bytes().starts_with(b".");
        let mut names = path.iter();
        self.0.iter().all(|(written, matcher)| {
            names.next().is_some_and(|name| {
                let is_visible = !is_hidden(name) || is_hidden(written);
                name == written || (is_visible && matcher.as_ref().is_some_and(|it| it.is_match(name)))
            })
        })
    }
}
