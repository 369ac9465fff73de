//! Making one tree from others, path by path. Unlike a merge by git, it follows no renames and needs no recent git.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{Error, Workspace, git};
use crate::disk;
use crate::facts::Tree;

/// A path's mode and object, as git prints them. Both are all zeros where there is no such path.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub(super) struct Entry {
    pub mode: String,
    pub object: String,
}

impl Entry {
    pub fn is_file(&self) -> bool {
        self.mode.starts_with("100")
    }
}

/// For each path that differs, its entry before and after.
pub(super) type Differences = BTreeMap<PathBuf, (Entry, Entry)>;

/// Reads the output of a diff with `--raw -z --no-renames`.
pub(super) fn differences_in(output: &[u8]) -> Differences {
    let fields: Vec<&[u8]> = git::fields(output).collect();
    let difference = |pair: &[&[u8]]| {
        let about = String::from_utf8_lossy(pair[0]);
        let words: Vec<&str> = about.trim_start_matches(':').split(' ').collect();
        let [old_mode, new_mode, old, new, _] = words[..] else { return None };
        let entry = |mode: &str, object: &str| Entry { mode: mode.to_owned(), object: object.to_owned() };
        Some((git::path(pair[1]).to_owned(), (entry(old_mode, old), entry(new_mode, new))))
    };
    fields.chunks_exact(2).filter_map(difference).collect()
}

/// The input of `git update-index -z --index-info`.
pub(super) fn index_info<'a>(entries: impl IntoIterator<Item = (&'a PathBuf, &'a Entry)>) -> Vec<u8> {
    let line = |(path, Entry { mode, object }): (&PathBuf, &Entry)| {
        [format!("{mode} {object}\t").as_bytes(), path.as_os_str().as_bytes(), b"\0"].concat()
    };
    entries.into_iter().flat_map(line).collect()
}

/// The lines that are not blank, without the white space at their ends.
pub(super) fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii_end).filter(|line| !line.is_empty())
}

pub struct Combined {
    /// Where there is a conflict, it has the version of `ours`.
    pub tree: Tree,
    pub conflicts: BTreeSet<PathBuf>,
}

impl Workspace {
    pub async fn changed_paths(&self, from: &Tree, to: &Tree) -> Result<BTreeSet<PathBuf>, Error> {
        Ok(self.changes(from, to).await?.into_iter().map(|change| change.path).collect())
    }

    /// `tree`, with the chosen paths as `source` has them.
    pub async fn with_paths_from(
        &self,
        tree: &Tree,
        source: &Tree,
        is_chosen: impl Fn(&Path) -> bool,
    ) -> Result<Tree, Error> {
        let differences = self.differences_of(tree, source).await?.into_iter();
        let chosen = differences.filter(|(path, _)| is_chosen(path)).map(|(path, (_, new))| (path, new));
        self.with_entries(tree, &chosen.collect()).await
    }

    /// What has changed from `base` to `theirs`, on top of `ours`.
    pub async fn combine(&self, base: &Tree, ours: &Tree, theirs: &Tree) -> Result<Combined, Error> {
        let our_changes = self.differences_of(base, ours).await?;
        let (mut entries, mut conflicts) = (BTreeMap::new(), BTreeSet::new());
        for (path, (old, their_entry)) in self.differences_of(base, theirs).await? {
            match our_changes.get(&path) {
                None => drop(entries.insert(path, their_entry)),
                Some((_, our_entry)) if *our_entry == their_entry => {}
                Some((_, our_entry)) => match self.merge_entries(&old, our_entry, &their_entry).await? {
                    Some(merged) => drop(entries.insert(path, merged)),
                    None => drop(conflicts.insert(path)),
                },
            }
        }
        // Where one side has a file and the other a directory, git drops a side without a word.
        let tree = self.with_entries(ours, &entries).await?;
        let mut dropped = self.changed_paths(ours, &tree).await?;
        dropped.retain(|path| !entries.contains_key(path));
        if dropped.is_empty() {
            return Ok(Combined { tree, conflicts });
        }
        entries.retain(|path, _| !dropped.iter().any(|it| it.starts_with(path) || path.starts_with(it)));
        conflicts.extend(dropped);
        Ok(Combined { tree: self.with_entries(ours, &entries).await?, conflicts })
    }

    /// `tree`, with each of `paths` rid of the lines that it has in `source` and in none of `others`. This takes a change
    /// out of a file that has been edited too close to it for a merge.
    pub(super) async fn without_lines_of(
        &self,
        tree: &Tree,
        paths: impl Iterator<Item = &PathBuf>,
        source: &Tree,
        others: [&Tree; 2],
    ) -> Result<Tree, Error> {
        let (changed, mut entries) = (self.differences_of(others[0], tree).await?, BTreeMap::new());
        for (path, (_, entry)) in Vec::from_iter(paths.filter_map(|path| changed.get_key_value(path))) {
            let read = async |tree: &Tree| {
                let mut name = OsString::from(format!("{tree}:"));
                name.push(path);
                self.git.run(["cat-file".into(), "blob".into(), name]).await.unwrap_or_default()
            };
            let (text, theirs) = (read(tree).await, read(source).await);
            let elsewhere = [read(others[0]).await, read(others[1]).await].join(&b'\n');
            let unwanted = &BTreeSet::from_iter(lines(&theirs)) - &BTreeSet::from_iter(lines(&elsewhere));
            let all = text.split_inclusive(|&byte| byte == b'\n');
            let kept = Vec::from_iter(all.filter(|line| !unwanted.contains(line.trim_ascii_end()))).concat();
            if entry.is_file() && kept != text {
                entries.insert(
                    path.clone(),
                    Entry { mode: entry.mode.clone(), object: self.store_blob(&kept).await? },
                );
            }
        }
        self.with_entries(tree, &entries).await
    }

    async fn store_blob(&self, bytes: &[u8]) -> Result<String, Error> {
        let object = self.git.feed(["hash-object", "-w", "--no-filters", "--stdin"], bytes).await?;
        Ok(String::from_utf8_lossy(&object).trim().to_owned())
    }

    async fn merge_entries(
        &self,
        base: &Entry,
        ours: &Entry,
        theirs: &Entry,
    ) -> Result<Option<Entry>, Error> {
        if ![base, ours, theirs].iter().all(|entry| entry.is_file()) {
            return Ok(None);
        }
        let read = async |entry: &Entry| self.git.run(["cat-file", "blob", &entry.object]).await;
        let Some(merged) =
            self.merge_texts(&read(base).await?, &read(ours).await?, &read(theirs).await?).await?
        else {
            return Ok(None);
        };
        let mode = if ours.mode == base.mode { &theirs.mode } else { &ours.mode };
        Ok(Some(Entry { mode: mode.clone(), object: self.store_blob(&merged).await? }))
    }

    /// `None` if the two changes conflict, or the files are not text.
    pub(super) async fn merge_texts(
        &self,
        base: &[u8],
        ours: &[u8],
        theirs: &[u8],
    ) -> Result<Option<Vec<u8>>, Error> {
        let (scratch, _) = self.scratch_index(None)?;
        let mut command: Vec<OsString> = vec!["merge-file".into(), "--stdout".into()];
        for (name, text) in [("ours", ours), ("base", base), ("theirs", theirs)] {
            disk::replace(&scratch.path().join(name), text)?;
            command.push(scratch.path().join(name).into());
        }
        Ok(self.git.run(command).await.ok())
    }

    async fn differences_of(&self, from: &Tree, to: &Tree) -> Result<Differences, Error> {
        Ok(differences_in(&self.diff(from, to, &["--raw", "-z", "--no-renames", "--no-abbrev"]).await?))
    }

    pub(super) async fn with_entries(
        &self,
        tree: &Tree,
        entries: &BTreeMap<PathBuf, Entry>,
    ) -> Result<Tree, Error> {
        if entries.is_empty() {
            return Ok(tree.clone());
        }
        let (_scratch, git) = self.scratch_index(None)?;
        git.run(["read-tree", &tree.0]).await?;
        git.feed(["update-index", "-z", "--index-info"], &index_info(entries)).await?;
        Ok(Tree(git.line(["write-tree"]).await?))
    }
}
