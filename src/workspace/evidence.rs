//! Where evidence lies, and which paths are evidence and so no part of a tree.
//!
//! That is the project's own `e2e-evidence/`, and the directory of each run in any other directory of that name. In a
//! repository of several projects, the evidence of each would otherwise make that of the others stale.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use super::{Error, Workspace, git};
use crate::disk::{self, At};
use crate::facts::{Commit, RunId, Tree};
use crate::workflow::EVIDENCE_DIR;

/// A directory is a run's if it has one of these files, and the start of that file has the words beside its name.
const SIGNS_OF_A_RUN: [(&str, &str); 2] =
    [("summary.txt", "# The evidence of an autopilot run."), ("events.jsonl", r#""event":"run.start""#)];

/// Directories of evidence, relative to the top of the working tree.
pub(super) struct EvidenceDirs(BTreeSet<PathBuf>);

impl EvidenceDirs {
    pub fn contain(&self, path: &Path) -> bool {
        path.ancestors().any(|dir| self.0.contains(dir))
    }
}

fn is_in_an_evidence_dir(dir: &Path) -> bool {
    dir.parent().is_some_and(|parent| parent.ends_with(EVIDENCE_DIR))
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

    /// The directories of evidence in `commit` or, without one, in the working tree. `files` are all the files there.
    pub(super) async fn evidence_among<'a>(
        &self,
        files: impl IntoIterator<Item = &'a Path>,
        commit: Option<&Commit>,
    ) -> Result<EvidenceDirs, Error> {
        let mut dirs = BTreeSet::from([self.evidence.clone()]);
        let signs =
            files.into_iter().filter(|path| SIGNS_OF_A_RUN.iter().any(|(name, _)| path.ends_with(name)));
        let mut candidates = BTreeSet::from_iter(signs.filter_map(Path::parent));
        candidates.retain(|dir| is_in_an_evidence_dir(dir) && !dir.starts_with(&self.evidence));
        if candidates.is_empty() {
            return Ok(EvidenceDirs(dirs));
        }
        if commit.is_none() {
            dirs.extend(candidates.into_iter().filter(|dir| self.is_run_on_disk(dir)).map(Path::to_owned));
        }
        // The index also knows the files that a sparse checkout leaves out.
        let (place, prefix) = commit.map_or(("--cached", 0), |commit| (&commit.0, commit.0.len() + 1));
        for (name, words) in SIGNS_OF_A_RUN {
            let paths = format!(":(glob)**/{EVIDENCE_DIR}/*/{name}");
            let search = ["grep", "-l", "-z", "--no-color", "-F", "-e", words, place, "--", &paths];
            let (found, _) = self.git.without_literal_paths().yes_or_no(search).await?;
            dirs.extend(
                git::fields(&found).filter_map(|it| git::path(&it[prefix..]).parent()).map(Path::to_owned),
            );
        }
        Ok(EvidenceDirs(dirs))
    }

    /// Whether `path` is evidence, going by the files on disk.
    pub(super) fn is_evidence(&self, path: &Path) -> bool {
        path.starts_with(&self.evidence)
            || path.ancestors().any(|dir| is_in_an_evidence_dir(dir) && self.is_run_on_disk(dir))
    }

    fn is_run_on_disk(&self, dir: &Path) -> bool {
        SIGNS_OF_A_RUN.iter().any(|(name, words)| {
            let (path, mut start) = (self.root.join(dir).join(name), Vec::new());
            path.is_file()
                && File::open(path).and_then(|file| file.take(200).read_to_end(&mut start)).is_ok()
                && String::from_utf8_lossy(&start).contains(words)
        })
    }

    /// The files of evidence in `commit`, each with its line of `git ls-tree`.
    pub(super) async fn evidence_in(&self, commit: &Commit) -> Result<BTreeMap<PathBuf, Vec<u8>>, Error> {
        let listed = self.git.run(["ls-tree", "-r", "-z", &commit.0]).await?;
        let entries = || {
            git::fields(&listed)
                .filter_map(|entry| Some((git::path(entry.splitn(2, |&byte| byte == b'\t').nth(1)?), entry)))
        };
        let evidence =
            self.evidence_among(Vec::from_iter(entries().map(|(path, _)| path)), Some(commit)).await?;
        let entries = entries().filter(|(path, _)| evidence.contain(path));
        Ok(entries.map(|(path, entry)| (path.to_owned(), entry.to_vec())).collect())
    }

    /// Whether some commit has the file `path`, although the one that is checked out does not.
    pub async fn is_only_on_another_branch(&self, path: &Path) -> bool {
        let question = ["rev-list", "-1", "--branches", "--not", "HEAD", "--"].map(std::ffi::OsStr::new);
        let found = self.git.run(question.into_iter().chain([path.as_os_str()])).await;
        found.is_ok_and(|found| !found.is_empty()) && !self.is_tracked(path).await.unwrap_or(true)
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
        let entries = walkdir::WalkDir::new(self.evidence_root()).follow_root_links(false).min_depth(2);
        for link in entries.into_iter().flatten().filter(walkdir::DirEntry::path_is_symlink) {
            let _ = fs::remove_file(link.path());
        }
    }
}
