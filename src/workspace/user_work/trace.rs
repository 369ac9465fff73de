//! The git commands that the run's processes have run, from git's own trace of them (its "trace2" event format).
//!
//! A change to a ref that none of these explains is the user's.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::refs::short_name;
use crate::workspace::Workspace;

const MOVE_HEAD: &[&str] = &[
    "am",
    "bisect",
    "checkout",
    "cherry-pick",
    "commit",
    "filter-branch",
    "merge",
    "pull",
    "rebase",
    "reset",
    "revert",
    "switch",
];
/// These change the refs that their arguments name.
const CHANGE_NAMED_REFS: &[&str] = &[
    "branch",
    "checkout",
    "fetch",
    "push",
    "rebase",
    "switch",
    "symbolic-ref",
    "tag",
    "update-ref",
    "worktree",
];
const CHANGE_INDEX: &[&str] = &["add", "mv", "read-tree", "restore", "rm", "stash", "update-index"];

#[derive(Default, Serialize, Deserialize)]
pub struct Trace {
    /// How much of the file has been read.
    offset: u64,
    /// Those that have not been dealt with, oldest first.
    commands: Vec<GitCommand>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct GitCommand {
    pub id: String,
    name: String,
    arguments: Vec<String>,
    pub worktree: PathBuf,
    /// It is a checkout or a reset of single paths.
    is_about_paths: bool,
    /// `git stash` has started it. That resets the working tree, and leaves HEAD where it is.
    is_part_of_stash: bool,
    has_ended: bool,
    /// It made a commit that has been taken note of, so it explains no further change of a ref.
    is_followed: bool,
}

#[derive(Deserialize)]
struct Line {
    sid: String,
    #[serde(flatten)]
    event: Event,
}

#[derive(Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
enum Event {
    Start {
        argv: Vec<String>,
    },
    DefRepo {
        repo: u32,
        worktree: PathBuf,
    },
    CmdName {
        name: String,
        hierarchy: String,
    },
    CmdMode {
        name: String,
    },
    #[serde(alias = "signal")]
    Atexit,
}

impl Trace {
    pub fn variables(file: &Path) -> [(String, String); 3] {
        let file = file.display().to_string();
        [("GIT_TRACE2_EVENT", &*file), ("GIT_TRACE2_EVENT_BRIEF", "1"), ("GIT_TRACE2_EVENT_NESTING", "1")]
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
    }

    /// Takes in what has been added to `file`. It keeps the commands that could change the repository of `workspace`.
    pub fn read(&mut self, file: &Path, workspace: &Workspace) {
        let Ok(mut reader) = File::open(file).map(BufReader::new) else { return };
        let _ = reader.seek(SeekFrom::Start(self.offset));
        let mut bytes = Vec::new();
        while reader.read_until(b'\n', &mut bytes).is_ok() && bytes.ends_with(b"\n") {
            self.offset += bytes.len() as u64;
            if let Ok(line) = serde_json::from_str(&String::from_utf8_lossy(&bytes)) {
                self.add(line, workspace);
            }
            bytes.clear();
        }
    }

    fn add(&mut self, Line { sid, event }: Line, workspace: &Workspace) {
        if let Event::Start { argv } = event {
            return self.commands.push(GitCommand { id: sid, arguments: argv, ..GitCommand::default() });
        }
        let Some(index) = self.commands.iter().rposition(|command| command.id == sid) else { return };
        let command = &mut self.commands[index];
        match event {
            Event::DefRepo { repo: 1, worktree } => command.worktree = worktree,
            Event::Start { .. } | Event::DefRepo { .. } => {}
            Event::CmdName { name, hierarchy } => {
                (command.name, command.is_part_of_stash) = (name, hierarchy.contains("stash/"))
            }
            Event::CmdMode { name } => command.is_about_paths = name == "path",
            Event::Atexit => command.has_ended = true,
        }
        let is_here = [&workspace.root, &workspace.checkout].contains(&&command.worktree)
            || command.worktree.starts_with(&workspace.worktrees);
        let writes =
            [MOVE_HEAD, CHANGE_NAMED_REFS, CHANGE_INDEX, &["reflog"]].concat().contains(&&*command.name);
        if command.has_ended && !(is_here && writes) {
            self.commands.remove(index);
        }
    }

    pub fn commands(&self) -> &[GitCommand] {
        &self.commands
    }

    /// The ids of the commands that have ended.
    pub fn ended(&self) -> BTreeSet<String> {
        self.commands.iter().filter(|command| command.has_ended).map(|command| command.id.clone()).collect()
    }

    pub fn note_commits_followed(&mut self) {
        for it in self.commands.iter_mut().filter(|it| it.name == "commit") {
            it.is_followed = true;
        }
    }

    pub fn forget_all(&mut self) {
        self.commands.clear();
    }

    pub fn forget(&mut self, ids: &BTreeSet<String>) {
        self.commands.retain(|command| !ids.contains(&command.id));
    }
}

impl GitCommand {
    fn is_one_of(&self, names: &[&str]) -> bool {
        names.contains(&self.name.as_str())
    }

    fn has_argument(&self, words: &[&str]) -> bool {
        self.arguments.iter().any(|argument| words.contains(&argument.as_str()))
    }

    pub fn may_move_head_of(&self, root: &Path) -> bool {
        let renames_branch = self.name == "branch" && self.has_argument(&["-m", "-M", "--move"]);
        let moves = self.is_one_of(MOVE_HEAD) && !self.is_about_paths && !self.is_part_of_stash;
        self.worktree == root && !self.is_followed && (moves || renames_branch || self.name == "update-ref")
    }

    pub fn may_change_refs(&self) -> bool {
        (self.is_one_of(MOVE_HEAD) || self.is_one_of(CHANGE_NAMED_REFS))
            && !self.is_about_paths
            && !self.is_followed
    }

    pub fn is_plain_commit_in(&self, root: &Path) -> bool {
        self.worktree == root && self.name == "commit" && !self.has_argument(&["--amend"])
    }

    /// `name` is that of a ref, in full.
    pub fn may_change_named_ref(&self, name: &str) -> bool {
        let short = short_name(name);
        let names_it = |argument: &String| {
            [name, short, "--stdin"].contains(&argument.rsplit(':').next().unwrap_or_default())
        };
        // A fetch can prune or replace tags that it does not name.
        let fetches_tags = self.name == "fetch" && name.starts_with("refs/tags/");
        fetches_tags || (self.is_one_of(CHANGE_NAMED_REFS) && self.arguments.iter().any(names_it))
    }

    pub fn may_change_index_of(&self, root: &Path) -> bool {
        self.worktree == root && (self.is_one_of(CHANGE_INDEX) || self.is_one_of(MOVE_HEAD))
    }

    pub fn may_add_stash(&self) -> bool {
        self.name == "stash"
            && !self.has_argument(&["list", "show", "pop", "apply", "drop", "clear", "branch"])
    }

    pub fn may_drop_stash(&self) -> bool {
        (self.name == "stash" && self.has_argument(&["pop", "drop", "clear", "branch"]))
            || (self.name == "reflog" && self.has_argument(&["expire", "delete", "drop"]))
            || self.may_change_named_ref("refs/stash")
    }

    pub fn applies_stash(&self) -> bool {
        self.name == "stash" && self.has_argument(&["pop", "apply", "branch"])
    }
}
