//! Files that are on this machine and in no commit, and whether a text is in a commit.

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
        let mut name = std::ffi::OsString::from(format!("{tree}:"));
        name.push(path);
        Ok(self.git.line(["cat-file".into(), "-s".into(), name]).await?.parse().unwrap_or_default())
    }
}
