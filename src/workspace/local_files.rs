//! Files that are on this machine and in no commit, and whether a text is in a commit.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::user_work::is_build_output;
use super::{Error, Workspace, git};
use crate::facts::Tree;

/// How far an ignored directory is searched. Settings lie near its top, and a build's output can be of any size.
const DEEPEST: usize = 3;
const MOST_ENTRIES_IN_A_DIRECTORY: usize = 300;
const LARGEST_BYTES: u64 = 256 << 10;

impl Workspace {
    /// The small files that are kept out of trees and whose names are `wanted`, apart from what builds and runs leave.
    pub async fn local_files(&self, wanted: impl Fn(&Path) -> bool) -> Result<Vec<PathBuf>, Error> {
        let question = ["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"];
        let listed = self.git.run(question).await?;
        let is_searched = |entry: &walkdir::DirEntry| {
            let path = entry.path().strip_prefix(&self.root).unwrap_or(entry.path());
            !is_build_output(&self.root, path, entry.depth() == 0)
                && !self.is_evidence(path)
                && !path.ends_with(".git")
        };
        let mut files = Vec::new();
        for path in git::fields(&listed).map(git::path).map(Path::to_owned).chain(self.left_out()) {
            let entries = WalkDir::new(self.root.join(path)).max_depth(DEEPEST).into_iter();
            let entries = entries.filter_entry(is_searched).take(MOST_ENTRIES_IN_A_DIRECTORY);
            files.extend(entries.flatten().map(walkdir::DirEntry::into_path).filter(|path| wanted(path)));
        }
        files.retain(|path| {
            path.metadata().is_ok_and(|found| found.is_file() && found.len() <= LARGEST_BYTES)
        });
        Ok(files)
    }

    /// The files whose names are `wanted` among the untracked ones, and near the top of each submodule.
    pub async fn untracked_or_in_submodules(
        &self,
        wanted: impl Fn(&Path) -> bool,
    ) -> Result<Vec<PathBuf>, Error> {
        let mut files = Vec::from_iter(self.untracked().await?.iter().map(|path| self.root.join(path)));
        let modules = crate::text::read(&self.root.join(".gitmodules")).unwrap_or_default();
        for (_, [dir]) in
            pattern!(r"(?m)^\s*path\s*=\s*(.+?)\s*$").captures_iter(&modules).map(|it| it.extract())
        {
            let entries = WalkDir::new(self.root.join(dir)).max_depth(2).into_iter().flatten();
            files.extend(entries.map(walkdir::DirEntry::into_path));
        }
        files.retain(|path| wanted(path));
        Ok(files)
    }

    /// Those of `values` that HEAD holds in one of `files`, in a `.env` of any kind, or in a Compose file.
    pub async fn committed_as_settings(&self, values: &[&str], files: &[PathBuf]) -> Vec<String> {
        let one_line = Vec::from_iter(values.iter().copied().filter(|value| !value.contains('\n')));
        if one_line.is_empty() {
            return Vec::new();
        }
        let own = files.iter().filter_map(|file| file.strip_prefix(&self.root).ok());
        let places = own
            .map(|path| format!(":(literal){}", path.display()))
            .chain(["*.env*", "*compose*.y*ml"].map(String::from));
        let question =
            ["grep", "-h", "--only-matching", "--no-color", "--fixed-strings", "-f", "-", "HEAD", "--"];
        let question = question.map(String::from).into_iter().chain(places);
        let found = self.git.without_literal_paths().feed(question, one_line.join("\n").as_bytes()).await;
        String::from_utf8_lossy(&found.unwrap_or_default()).lines().map(str::to_owned).collect()
    }

    /// Whether `base` has, under any name, the content that `path` has in `tree`.
    pub async fn is_copy_from(&self, base: &Tree, tree: &Tree, path: &Path) -> Result<bool, Error> {
        let id = self.git.line(["rev-parse".into(), name_in(tree, path)]).await?;
        Ok(self.git.line(["ls-tree", "-r", &base.0]).await?.contains(&id))
    }

    /// Whether a file of the commit or the tree `name` holds each line of `text`.
    pub async fn has_committed(&self, name: &str, text: &str) -> bool {
        for line in text.lines().map(str::trim).filter(|line| !line.is_empty()) {
            // On stdin, since other users can see a command's arguments.
            let question =
                ["grep", "--quiet", "--fixed-strings", "--no-recurse-submodules", "-f", "-", name, "--"];
            if !self
                .git
                .feed_for_yes_or_no(question, line.as_bytes())
                .await
                .is_ok_and(|(_, is_found)| is_found)
            {
                return false;
            }
        }
        true
    }

    pub async fn size_in(&self, tree: &Tree, path: &Path) -> Result<u64, Error> {
        Ok(self
            .git
            .line(["cat-file".into(), "-s".into(), name_in(tree, path)])
            .await?
            .parse()
            .unwrap_or_default())
    }
}

fn name_in(tree: &Tree, path: &Path) -> OsString {
    OsString::from_iter([format!("{tree}:").as_ref(), path.as_os_str()])
}
