//! What differs between two trees, and between a tree and the listing of one that is not at hand.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::{Error, Workspace, git};
use crate::facts::{ChangeKind, Digest, Hunk, Tree};

/// A listing with more lines than this names directories in place of their files.
const MAX_LISTED: usize = 2000;
/// The same for the listing that is committed, which is left out if even the top entries take more bytes than this.
const MAX_LISTED_SHORTLY: usize = 40;
const MAX_SHORT_LISTING_BYTES: usize = 3000;

/// Each has a short id for each path, down to the depth that fits. A directory's name ends in a slash.
pub struct Listings {
    pub full: String,
    pub short: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Change {
    pub kind: ChangeKind,
    /// Relative to the top of the working tree.
    pub path: PathBuf,
}

impl Change {
    pub fn names(changes: &[Self]) -> Vec<String> {
        changes.iter().map(|change| change.path.display().to_string()).collect()
    }
}

impl Workspace {
    /// The path of each file of `tree`, for `git::fields`.
    pub(super) async fn files(&self, tree: &Tree) -> Result<Vec<u8>, Error> {
        self.git.run(["ls-tree", "-r", "-z", "--name-only", &tree.0]).await
    }

    /// The files of `tree` that lie in the project, relative to it.
    pub async fn project_files(&self, tree: &Tree) -> Result<Vec<String>, Error> {
        let output = self.files(tree).await?;
        let inside = git::fields(&output)
            .filter_map(|path| git::path(path).strip_prefix(self.relative_project()).ok());
        Ok(inside.map(|path| path.display().to_string()).collect())
    }

    pub async fn changes(&self, from: &Tree, to: &Tree) -> Result<Vec<Change>, Error> {
        let output = self.diff(from, to, &["-z", "--no-renames", "--name-status"]).await?;
        let mut fields = git::fields(&output);
        let change = || {
            let kind = match fields.next()? {
                b"A" => ChangeKind::Added,
                b"D" => ChangeKind::Deleted,
                _ => ChangeKind::Modified,
            };
            Some(Change { kind, path: git::path(fields.next()?).to_owned() })
        };
        Ok(std::iter::from_fn(change).collect())
    }

    /// `options` are those of `git diff-tree`.
    pub async fn diff(&self, from: &Tree, to: &Tree, options: &[&str]) -> Result<Vec<u8>, Error> {
        if from == to {
            return Ok(Vec::new());
        }
        // It would read all of the index, and has no use for it.
        let git = self.git.with_index(&self.own_dir().join("no-index"));
        // Away from the working tree, no `.gitattributes` can pass a file of text off as binary, and so hide its changes.
        let git = git.with_work_tree(&self.common_dir.join("objects"), &self.git_dir);
        git.run(["diff-tree", "-r"].iter().chain(options).chain(&[from.0.as_str(), to.0.as_str()])).await
    }

    /// The diff as people read it.
    pub async fn patch(&self, from: &Tree, to: &Tree) -> Result<Vec<u8>, Error> {
        self.diff(from, to, &["--patch", "--find-renames"]).await
    }

    pub async fn hunks(&self, from: &Tree, to: &Tree) -> Result<Vec<Hunk>, Error> {
        let patch = self.diff(from, to, &["--patch", "--unified=0", "--find-renames"]).await?;
        Ok(crate::patch::hunks(&String::from_utf8_lossy(&patch)))
    }

    /// It stays the same when the same lines are changed on another base.
    pub async fn digest_of_change(&self, from: &Tree, to: &Tree) -> Result<Digest, Error> {
        let patch = self.diff(from, to, &["--patch", "--binary", "--unified=0", "--no-renames"]).await?;
        let lines = patch.split_inclusive(|&byte| byte == b'\n');
        let is_place = |line: &&[u8]| line.starts_with(b"@@ ") || line.starts_with(b"index ");
        Ok(Digest::of(Vec::from_iter(lines.filter(|line| !is_place(line))).concat()))
    }

    pub async fn changed_submodules(&self, from: &Tree, to: &Tree) -> Result<Vec<String>, Error> {
        let listed = self.diff(from, to, &["--no-renames"]).await?;
        let lines = String::from_utf8_lossy(&listed);
        Ok(lines
            .lines()
            .filter(|line| line.starts_with(":160000"))
            .filter_map(|line| Some(line.split_once('\t')?.1.to_owned()))
            .collect())
    }

    pub async fn file_in(&self, tree: &Tree, path: &str) -> Result<String, Error> {
        Ok(String::from_utf8_lossy(&self.git.run(["cat-file", "blob", &format!("{tree}:{path}")]).await?)
            .into_owned())
    }

    pub async fn listings(&self, tree: &Tree) -> Result<Listings, Error> {
        let entries = self.entries(tree).await?;
        let listing = |most: usize| -> String {
            let fits = |depth: &usize| at_depth(&entries, *depth).count() <= most;
            let depth = (1..=32).take_while(fits).last().unwrap_or(1);
            at_depth(&entries, depth).map(|(path, id)| format!("{id} {path}\n")).collect()
        };
        let short = Some(listing(MAX_LISTED_SHORTLY)).filter(|text| text.len() <= MAX_SHORT_LISTING_BYTES);
        Ok(Listings { full: listing(MAX_LISTED), short })
    }

    /// The paths in which `tree` differs from the tree of `listing`.
    pub async fn differences(&self, listing: &str, tree: &Tree) -> Result<Vec<String>, Error> {
        let listed: BTreeMap<&str, &str> =
            listing.lines().filter_map(|line| line.split_once(' ')).map(|(id, path)| (path, id)).collect();
        let depth = listed
            .keys()
            .filter(|path| path.ends_with('/'))
            .map(|path| depth_of(path))
            .max()
            .unwrap_or(usize::MAX);
        let entries = self.entries(tree).await?;
        let found: BTreeMap<&str, &str> = at_depth(&entries, depth).collect();
        let paths: std::collections::BTreeSet<&str> = listed.keys().chain(found.keys()).copied().collect();
        Ok(paths.into_iter().filter(|path| listed.get(path) != found.get(path)).map(str::to_owned).collect())
    }

    async fn entries(&self, tree: &Tree) -> Result<Vec<(String, String)>, Error> {
        let output = self.git.run(["ls-tree", "-r", "-t", "-z", &tree.0]).await?;
        let entry = |field: &[u8]| {
            let line = String::from_utf8_lossy(field);
            let (about, path) = line.split_once('\t')?;
            let (mode, id) = (about.get(..6)?, about.rsplit(' ').next()?.get(..10)?);
            let path = path.replace('\n', "\\n") + if mode == "040000" { "/" } else { "" };
            Some((path, format!("{id}{}", if mode == "100755" { "x" } else { "" })))
        };
        Ok(git::fields(&output).filter_map(entry).collect())
    }
}

fn depth_of(path: &str) -> usize {
    Path::new(path).components().count()
}

/// The files down to `depth`, and the directories at it.
fn at_depth(entries: &[(String, String)], depth: usize) -> impl Iterator<Item = (&str, &str)> {
    let is_shown =
        move |path: &str| if path.ends_with('/') { depth_of(path) == depth } else { depth_of(path) <= depth };
    entries.iter().map(|(path, id)| (path.as_str(), id.as_str())).filter(move |(path, _)| is_shown(path))
}
