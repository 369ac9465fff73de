//! Takes the tree of a working directory.
//!
//! A tree is built in a scratch copy of the user's index. So it is what `git add -A` and a commit would
//! give, with the user's own stat cache to make that quick. Each file that differs from the index is read
//! every time, since a write through a memory map need not move any time that `stat` shows.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use tempfile::TempDir;

use super::by_products::{self, ByProducts};
use super::evidence::EvidenceDirs;
use super::git::{self, Git};
use super::{Change, Error, PathBuf, Workspace};
use crate::disk::At;
use crate::facts::{ChangeKind, Tree};

const START_ONLY_FILTERS: &[&str] = &["diff-files", "update-index", "write-tree"];

/// What `git ls-files` says of the working tree, sorted by what must be done about each path.
#[derive(Default)]
struct Listing<'a> {
    untracked: Vec<&'a Path>,
    repositories: Vec<&'a Path>,
    excluded: Vec<&'a Path>,
    /// Git has been told not to look at these.
    assumed: Vec<&'a Path>,
    skipped: Vec<&'a Path>,
}

impl Workspace {
    /// The tree as it is now.
    pub async fn snapshot(&self) -> Result<Tree, Error> {
        self.snapshot_without(&ByProducts::load(self)).await
    }

    /// The tree after checks have run on `before`, and the files of it that they changed.
    ///
    /// Files that they made are by-products and stay out, unless they are `protected`. With `again`, the checks
    /// have just run twice; what was a by-product before and has changed both times is one once more.
    pub async fn snapshot_after_checks(
        &self,
        before: &Tree,
        again: bool,
        protected: impl Fn(&Path) -> bool,
    ) -> Result<(Tree, Vec<Change>), Error> {
        let mut by_products = ByProducts::load(self);
        let tree = self.snapshot_without(&by_products).await?;
        let is_made = |Change { kind, path }: &Change| match kind {
            ChangeKind::Added => by_products::is_cache(&self.root, path) || !protected(&self.root.join(path)),
            ChangeKind::Modified => again && by_products.once_held(path),
            ChangeKind::Deleted => false,
        };
        let (made, changed): (Vec<_>, Vec<_>) =
            self.changes(before, &tree).await?.into_iter().partition(is_made);
        if made.is_empty() {
            return Ok((tree, changed));
        }
        by_products.add(made.into_iter().map(|change| change.path))?;
        // A file that git tracks is in the tree whoever writes it, so the trees have the last word.
        let tree = self.snapshot_without(&by_products).await?;
        Ok((tree.clone(), self.changes_of_substance(before, &tree).await?))
    }

    /// How `tree` differs from `seen`, apart from files that have since turned out to be by-products.
    pub async fn changes_of_substance(&self, seen: &Tree, tree: &Tree) -> Result<Vec<Change>, Error> {
        let (mut changes, by_products) = (self.changes(seen, tree).await?, ByProducts::load(self));
        changes.retain(|change| !(change.kind == ChangeKind::Deleted && by_products.contains(&change.path)));
        Ok(changes)
    }

    /// By-products that are on disk and not in `tree`, caches aside.
    pub async fn by_products(&self, tree: &Tree) -> Result<Vec<String>, Error> {
        let mut paths = ByProducts::load(self).notable();
        if !paths.is_empty() {
            let output = self.files(tree).await?;
            let in_tree = std::collections::BTreeSet::from_iter(git::fields(&output));
            paths.retain(|path| !in_tree.contains(path.as_bytes()));
        }
        Ok(paths)
    }

    /// Puts files into the tree that were taken for by-products.
    pub fn count_as_work(&self, paths: &[PathBuf]) -> Result<(), Error> {
        Ok(ByProducts::load(self).disown(paths)?)
    }

    /// Keeps a file that a check is declared to write out of the tree, even if something else made it first.
    pub fn declare_by_product(&self, path: &Path) -> Result<(), Error> {
        let inside =
            path.canonicalize().ok().and_then(|path| Some(path.strip_prefix(&self.root).ok()?.to_owned()));
        Ok(ByProducts::load(self).add(inside)?)
    }

    async fn snapshot_without(&self, by_products: &ByProducts) -> Result<Tree, Error> {
        let (_scratch, git) = self.scratch_index(Some(&self.git_dir.join("index")))?;
        // Otherwise each snapshot would walk the evidence, which grows with each item.
        let no_evidence = self.excluding_evidence();
        let list =
            git.run(["ls-files", "-z", "-v", "--cached", "--others", "--exclude-standard", &no_evidence]);
        let compare = async {
            let git = git.unguarded(if git.has_filters().await? { &[] } else { START_ONLY_FILTERS });
            let changed = git
                .run(["diff-files", "-z", "--name-status", "--no-renames", "--ignore-submodules=dirty"])
                .await?;
            Ok((git, changed))
        };
        let (output, (git, changed)) = tokio::try_join!(list, compare)?;
        let files = Vec::from_iter(git::fields(&output).filter_map(|entry| entry.get(2..)).map(git::path));
        let evidence = self.evidence_among(files, None).await?;
        let listing = self.sort_listing(&output, by_products, &evidence);
        Self::build(&git, listing, &Vec::from_iter(git::fields(&changed)), &evidence).await
    }

    /// `changed` is what `git diff-files` says: for each file a letter, and its path.
    async fn build<'a>(
        git: &Git,
        mut listing: Listing<'a>,
        changed: &[&'a [u8]],
        evidence: &EvidenceDirs,
    ) -> Result<Tree, Error> {
        git.on_paths(&["update-index", "--no-assume-unchanged"], &listing.assumed).await?;
        git.on_paths(&["update-index", "--no-skip-worktree"], &listing.skipped).await?;
        git.on_paths(&["update-index", "--force-remove"], &listing.excluded).await?;
        // `add` would look at every file once more, but it knows what to do about all that is no plain edit.
        if listing.assumed.is_empty()
            && listing.skipped.is_empty()
            && changed.chunks(2).all(|it| it[0] == b"M")
        {
            listing.untracked.extend(
                changed
                    .chunks_exact(2)
                    .map(|it| git::path(it[1]))
                    .filter(|it| !evidence.contain(it) && !listing.excluded.contains(it)),
            );
        } else {
            git.run(["add", "--update", "--sparse"]).await?;
        }
        git.on_paths(&["update-index", "--add", "--remove", "--replace"], &listing.untracked).await?;
        for repository in listing.repositories {
            // One with no commit has nothing that git could record.
            let _ = git.on_paths(&["update-index", "--add"], &[repository.components().as_path()]).await;
        }
        Ok(Tree(git.line(["write-tree"]).await?))
    }

    fn sort_listing<'a>(
        &self,
        output: &'a [u8],
        by_products: &ByProducts,
        evidence: &EvidenceDirs,
    ) -> Listing<'a> {
        let (mut listing, left_out, included) = (Listing::default(), self.left_out(), self.included());
        for (tag, name) in git::fields(output).filter_map(|entry| Some((entry[0], entry.get(2..)?))) {
            let path = git::path(name);
            match tag {
                b'?' if evidence.contain(path) || by_products.contains(path) || left_out.contains(path) => {}
                b'?' if included.contains(path) => {}
                b'?' if name.ends_with(b"/") => listing.repositories.push(path),
                b'?' => listing.untracked.push(path),
                _ if evidence.contain(path) || included.contains(path) => listing.excluded.push(path),
                _ => {
                    if tag.is_ascii_lowercase() {
                        listing.assumed.push(path);
                    }
                    // A skipped path that is not on disk lies outside a sparse checkout, and has not changed.
                    if tag.eq_ignore_ascii_case(&b's') && self.root.join(path).symlink_metadata().is_ok() {
                        listing.skipped.push(path);
                    }
                }
            }
        }
        listing
    }

    pub(super) fn scratch_index(&self, copy_of: Option<&Path>) -> Result<(TempDir, Git), Error> {
        let dir = self.own_dir().join("scratch");
        let scratch = fs::create_dir_all(&dir).and_then(|()| TempDir::new_in(&dir)).at("write", &dir)?;
        let index = scratch.path().join("index");
        if let Some(mut original) = copy_of.and_then(|path| File::open(path).ok()) {
            // Git tells by the index's own time which of its entries are too fresh to trust.
            let copy = |mut copy: File| {
                io::copy(&mut original, &mut copy)?;
                copy.set_modified(original.metadata()?.modified()?)
            };
            File::create(&index).and_then(copy).at("write", &index)?;
        }
        Ok((scratch, self.git.with_index(&index)))
    }
}
