//! Trees that are put together from others, without touching a file.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::combining::Entry;
use super::{Error, Workspace, git};
use crate::facts::Tree;

impl Workspace {
    pub async fn paths_in(&self, tree: &Tree) -> Result<Vec<PathBuf>, Error> {
        Ok(git::fields(&self.files(tree).await?).map(|name| git::path(name).to_owned()).collect())
    }

    /// The text files of `tree` that have `word` as a whole word.
    pub async fn files_with_word(&self, tree: &Tree, word: &str) -> Result<Vec<String>, Error> {
        self.files_with_any_word(tree, &[word.to_owned()]).await
    }

    pub async fn files_with_any_word(&self, tree: &Tree, words: &[String]) -> Result<Vec<String>, Error> {
        let mut question =
            Vec::from_iter("grep -z -l -I -w -F --no-color --no-recurse-submodules".split(' '));
        question.extend(words.iter().flat_map(|word| ["-e", word]).chain([&tree.0, "--"]));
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
        let (own, theirs) = (self.entries_of(tree).await?, self.entries_of(other).await?);
        let entry_in_other = |path: &PathBuf| theirs.get(path).cloned().unwrap_or_else(|| absent_from(tree));
        let mut entries = BTreeMap::from_iter(taken.iter().map(|path| (path.clone(), entry_in_other(path))));
        for (path, text) in texts {
            let id = self.git.feed(["hash-object", "-w", "--no-filters", "--stdin"], text.as_bytes()).await?;
            let mode = own.get(path).map_or("100644".to_owned(), |entry| entry.mode.clone());
            let entry = match mode.as_str() {
                // A submodule has no text, and a link must lead somewhere.
                "160000" => continue,
                "120000" if text.is_empty() => absent_from(tree),
                _ => Entry { mode, object: String::from_utf8_lossy(&id).trim().to_owned() },
            };
            entries.insert(path.clone(), entry);
        }
        self.with_entries(tree, &entries).await
    }

    pub async fn tree_without(&self, tree: &Tree, paths: &[PathBuf]) -> Result<Tree, Error> {
        self.with_entries(tree, &paths.iter().map(|path| (path.clone(), absent_from(tree))).collect()).await
    }

    async fn entries_of(&self, tree: &Tree) -> Result<BTreeMap<PathBuf, Entry>, Error> {
        let entry = |field: &[u8]| {
            let tab = field.iter().position(|&byte| byte == b'\t')?;
            let about = str::from_utf8(&field[..tab]).ok()?;
            let (mode, object) = (about.get(..6)?.to_owned(), about.rsplit(' ').next()?.to_owned());
            Some((git::path(&field[tab + 1..]).to_owned(), Entry { mode, object }))
        };
        Ok(git::fields(&self.git.run(["ls-tree", "-r", "-z", &tree.0]).await?).filter_map(entry).collect())
    }
}

/// The entry that removes a path.
fn absent_from(tree: &Tree) -> Entry {
    Entry { mode: "000000".to_owned(), object: "0".repeat(tree.0.len()) }
}
