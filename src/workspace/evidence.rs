//! Where evidence lies, and which paths are evidence and so no part of a tree.
//!
//! That is the project's own `e2e-evidence/`, and any other directory of that name that holds a run. In a repository of
//! several projects, the evidence of each would otherwise make that of the others stale.

use std::fs;
use std::path::{Path, PathBuf};

use super::{Error, Workspace, git};
use crate::disk::{self, At};
use crate::facts::{RunId, Tree};
use crate::workflow::EVIDENCE_DIR;

/// The evidence of a run has one of these at its top.
const MARKS_OF_A_RUN: [&str; 2] = ["summary.txt", "events.jsonl"];

/// Directories of evidence, relative to the top of the working tree.
pub(super) struct EvidenceDirs(Vec<PathBuf>);

impl EvidenceDirs {
    pub fn hold(&self, path: &Path) -> bool {
        self.0.iter().any(|dir| path.starts_with(dir))
    }
}

impl Workspace {
    pub fn evidence_root(&self) -> PathBuf {
        self.root.join(&self.evidence)
    }

    /// The run's directory in the project.
    pub fn evidence_dir(&self, run: &RunId) -> PathBuf {
        self.evidence_root().join(&run.0)
    }

    pub fn records_dir(&self) -> PathBuf {
        self.state_dir().join("evidence")
    }

    /// The full record of the run, which its directory in the project links to.
    pub fn record_dir(&self, run: &RunId) -> PathBuf {
        self.records_dir().join(&run.0)
    }

    /// The directories of evidence in a tree that has these files.
    pub(super) fn evidence_among<'a>(&self, files: impl Iterator<Item = &'a Path>) -> EvidenceDirs {
        let marks = files.filter(|path| MARKS_OF_A_RUN.iter().any(|name| path.ends_with(name)));
        let others =
            marks.filter_map(|mark| mark.ancestors().nth(2)).filter(|dir| dir.ends_with(EVIDENCE_DIR));
        let mut dirs =
            Vec::from_iter([self.evidence.as_path()].into_iter().chain(others).map(Path::to_owned));
        dirs.dedup();
        EvidenceDirs(dirs)
    }

    /// Whether `path` is evidence, going by the files on disk.
    pub(super) fn is_evidence(&self, path: &Path) -> bool {
        let holds_a_run = |dir: &Path| {
            let mut runs = fs::read_dir(self.root.join(dir)).into_iter().flatten().flatten();
            runs.any(|run| MARKS_OF_A_RUN.iter().any(|name| run.path().join(name).symlink_metadata().is_ok()))
        };
        path.starts_with(&self.evidence)
            || path.ancestors().any(|dir| dir.ends_with(EVIDENCE_DIR) && holds_a_run(dir))
    }

    pub fn without_evidence(&self, mut paths: Vec<PathBuf>) -> Vec<PathBuf> {
        paths.retain(|path| !self.is_evidence(path));
        paths
    }

    /// The option that keeps `git ls-files` from walking the project's evidence.
    pub(super) fn excluding_evidence(&self) -> String {
        let path = self.evidence.to_string_lossy();
        format!("--exclude=/{}", pattern!(r"[\\*?\[ ]").replace_all(&path, r"\$0"))
    }

    /// The tree as evidence of format 1 names it: without any directory that is called `e2e-evidence`.
    pub async fn tree_of_format_1(&self, tree: &Tree) -> Result<Tree, Error> {
        let files = self.files(tree).await?;
        let is_left_out = |path: &&Path| path.iter().any(|part| part == EVIDENCE_DIR);
        self.without_files(&tree.0, &Vec::from_iter(git::fields(&files).map(git::path).filter(is_left_out)))
            .await
    }

    /// Has the run's evidence show in this worktree too, so that `phase.dir` is the same path everywhere.
    pub fn link_evidence(&self, run: &RunId, real: &Path) -> Result<(), Error> {
        let link = self.evidence_dir(run);
        if link == real || link.read_link().is_ok_and(|target| target == real) {
            return Ok(());
        }
        // The agent has cleaned the link away, and written its files to a directory in its place.
        let strays = walkdir::WalkDir::new(&link).follow_root_links(false).min_depth(1).into_iter().flatten();
        for file in strays.filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path) {
            let name = file.strip_prefix(&link).unwrap_or(&file);
            disk::replace(&real.join(name), fs::read(&file).at("read", &file)?)?;
        }
        let _ = fs::remove_file(&link).or_else(|_| fs::remove_dir_all(&link));
        let linked =
            fs::create_dir_all(self.evidence_root()).and_then(|()| std::os::unix::fs::symlink(real, &link));
        Ok(linked.at("create", &link)?)
    }

    /// For a copy of a working tree, whose links to the records of runs lead nowhere.
    pub(super) fn unlink_records(&self) {
        let entries =
            walkdir::WalkDir::new(self.evidence_root()).follow_root_links(false).min_depth(2).max_depth(2);
        for link in entries.into_iter().flatten().filter(walkdir::DirEntry::path_is_symlink) {
            let _ = fs::remove_file(link.path());
        }
    }
}
