//! Trees that are put together from others, without touching a file.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{Error, Workspace, git};
use crate::facts::Tree;

impl Workspace {
    pub async fn paths_in(&self, tree: &Tree) -> Result<Vec<PathBuf>, Error> {
        Ok(git::fields(&self.files(tree).await?).map(|name| git::path(name).to_owned()).collect())
    }

    /// The text files of `tree` that have `word` as a whole word.
    pub async fn files_with_word(&self, tree: &Tree, word: &str) -> Result<Vec<String>, Error> {
        let question = [
            "grep",
            "-z",
            "-l",
            "-I",
            "-w",
            "-F",
            "--no-color",
            "--no-recurse-submodules",
            "-e",
            word,
            &tree.0,
            "--",
        ];
        let (found, _) = self.git.yes_or_no(question).await?;
        let path_of = |entry: &[u8]| Some(String::from_utf8_lossy(entry).split_once(':')?.1.to_owned());
        Ok(git::fields(&found).filter_map(path_of).collect())
    }

    /// `tree`, with the files `taken` as `other` has or lacks them, and with new `texts` for some of its own.
    pub async fn mixed_tree(
        &self,
        tree: &Tree,
        (other, taken): (&Tree, &[PathBuf]),
        texts: &[(PathBuf, String)],
    ) -> Result<Tree, Error> {
        if taken.is_empty() && texts.is_empty() {
            return Ok(tree.clone());
        }
        let (own, theirs) = (self.modes_and_ids(tree).await?, self.modes_and_ids(other).await?);
        let mut entries =
            Vec::from_iter(taken.iter().map(|path| (path.as_path(), theirs.get(path).cloned())));
        for (path, text) in texts {
            let id = self.git.feed(["hash-object", "-w", "--no-filters", "--stdin"], text.as_bytes()).await?;
            let mode = own.get(path).map_or("100644".to_owned(), |(mode, _)| mode.clone());
            match mode.as_str() {
                // A submodule has no text, and a link must lead somewhere.
                "160000" => {}
                "120000" if text.is_empty() => entries.push((path, None)),
                _ => entries.push((path, Some((mode, String::from_utf8_lossy(&id).trim().to_owned())))),
            }
        }
        self.with_paths_set(tree, entries).await
    }

    pub async fn tree_without(&self, tree: &Tree, paths: &[PathBuf]) -> Result<Tree, Error> {
        self.with_paths_set(tree, paths.iter().map(|path| (path.as_path(), None)).collect()).await
    }

    async fn modes_and_ids(&self, tree: &Tree) -> Result<BTreeMap<PathBuf, (String, String)>, Error> {
        let entry = |field: &[u8]| {
            let tab = field.iter().position(|&byte| byte == b'\t')?;
            let about = str::from_utf8(&field[..tab]).ok()?;
            Some((
                git::path(&field[tab + 1..]).to_owned(),
                (about.get(..6)?.to_owned(), about.rsplit(' ').next()?.to_owned()),
            ))
        };
        Ok(git::fields(&self.git.run(["ls-tree", "-r", "-z", &tree.0]).await?).filter_map(entry).collect())
    }

    /// A path without a mode and an id is removed.
    async fn with_paths_set(
        &self,
        tree: &Tree,
        entries: Vec<(&Path, Option<(String, String)>)>,
    ) -> Result<Tree, Error> {
        let (_scratch, git) = self.scratch_index(None)?;
        git.run(["read-tree", &tree.0]).await?;
        let mut lines = Vec::new();
        for (path, entry) in entries {
            let (mode, id) = entry.unwrap_or_else(|| ("0".to_owned(), "0".repeat(tree.0.len())));
            lines.extend([format!("{mode} {id}\t").as_bytes(), path.as_os_str().as_bytes(), b"\0"].concat());
        }
        git.feed(["update-index", "--add", "--replace", "-z", "--index-info"], &lines).await?;
        Ok(Tree(git.line(["write-tree"]).await?))
    }
}
