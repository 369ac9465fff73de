//! Finds the files that are the user's, and that no commit holds.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use walkdir::WalkDir;

use super::files::{Files, Kind};
use crate::facts::RunId;
use crate::workflow::EVIDENCE_DIR;
use crate::workspace::by_products::ByProducts;
use crate::workspace::writing::Stamp;
use crate::workspace::{Error, Head, Workspace, git, is_cache};

/// An ignored directory with more files than this is not looked through.
pub const MOST_FILES_IN_DIRECTORY: usize = 10_000;

/// Ignored directories of these names are build output, as is any with a `CACHEDIR.TAG`.
const BUILD_DIRS: &[&str] = &[
    ".angular",
    ".build",
    ".dart_tool",
    ".nuxt",
    ".parcel-cache",
    ".pnpm-store",
    ".svelte-kit",
    ".terraform",
    ".turbo",
    ".zig-cache",
    "_build",
    "build",
    "dist",
    "obj",
    "target",
];
const BUILD_EXTENSIONS: &[&str] = &["class", "o", "pyo", "tsbuildinfo"];

/// Tells the run's own files from the user's.
#[derive(Default)]
pub struct Origin {
    /// The paths that the run has changed, and nobody else since.
    pub runs_own: BTreeSet<PathBuf>,
    /// An ignored file that has not changed since this time is the run's, unless it is known to be the user's.
    pub ignored_since: Option<SystemTime>,
    /// Absolute paths that autopilot itself writes.
    pub autopilots_own: Vec<PathBuf>,
}

pub struct Found {
    pub files: BTreeMap<PathBuf, Kind>,
    /// Ignored directories with too many files.
    pub oversized_dirs: Vec<PathBuf>,
}

/// The two letters of `git status` for each path. An ignored directory or a nested repository is one entry.
pub type Status = BTreeMap<PathBuf, [u8; 2]>;

pub async fn status(workspace: &Workspace) -> Result<Status, Error> {
    status_of(&workspace.git, &[]).await
}

/// The same, for the paths that `pathspecs` match.
pub async fn status_of(git: &git::Git, pathspecs: &[String]) -> Result<Status, Error> {
    let question = [
        "status",
        "--porcelain",
        "-z",
        "--no-renames",
        "--untracked-files=all",
        "--ignored=matching",
        "--ignore-submodules=none",
        "--",
    ];
    let output = git.run(question.into_iter().chain(pathspecs.iter().map(String::as_str))).await?;
    let entry =
        |field: &[u8]| Some((git::path(field.get(3..)?).components().collect(), [field[0], field[1]]));
    Ok(git::fields(&output).filter_map(entry).collect())
}

pub async fn find(
    workspace: &Workspace,
    status: &Status,
    head: &Head,
    origin: &Origin,
    known: &Files,
) -> Found {
    let (root, by_products, left_out) = (&workspace.root, ByProducts::load(workspace), workspace.left_out());
    let mut found = Found { files: BTreeMap::new(), oversized_dirs: Vec::new() };
    for (path, letters) in status {
        match (letters, &head.commit) {
            _ if is_reproducible_evidence(workspace, path) => {}
            (b"!!", _) => found.add_ignored(root, path),
            (b"??", _) if is_cache(root, path) || by_products.contains(path) => {}
            (b"??", _)
                if root.join(path).join(".git").exists()
                    || left_out.contains(path)
                    || workspace.is_evidence(path) =>
            {
                found.add_ignored(root, path);
            }
            _ if root.join(path).join(".git").exists() => found.add_submodule(workspace, path).await,
            (b"??" | [b'A', _] | [_, b'A'], _) | (_, None) => {
                drop(found.files.insert(path.clone(), Kind::Untracked))
            }
            (_, Some(commit)) => {
                drop(found.files.insert(path.clone(), Kind::Edited { commit: commit.clone() }))
            }
        }
    }
    found.files.extend(assumed_unchanged(workspace, head).await);
    for name in ["hooks", "info/exclude", "config"] {
        found.add_ignored(root, &workspace.common_dir.join(name));
    }
    found.files.retain(|path, kind| {
        let is_theirs = match kind {
            Kind::Ignored => {
                let is_new = |time| Stamp::of(&root.join(path)).is_some_and(|stamp| stamp.is_after(time));
                path.is_absolute() || origin.ignored_since.is_none_or(is_new)
            }
            Kind::Untracked | Kind::Edited { .. } => !origin.runs_own.contains(path),
        };
        let is_gits_sample = root.join(path).starts_with(workspace.common_dir.join("hooks"))
            && path.extension().is_some_and(|it| it == "sample");
        (is_theirs || known.has(path)) && !is_gits_sample && !origin.autopilots_own.contains(&root.join(path))
    });
    found
}

/// Tracked files whose edits the user has told git to overlook, as people do with local settings.
async fn assumed_unchanged(workspace: &Workspace, head: &Head) -> Vec<(PathBuf, Kind)> {
    let Some(commit) = &head.commit else { return Vec::new() };
    let listed = workspace.git.run(["ls-files", "-z", "-v"]).await.unwrap_or_default();
    let hidden = git::fields(&listed).filter(|entry| entry[0].is_ascii_lowercase() || entry[0] == b'S');
    let paths = hidden.filter_map(|entry| entry.get(2..)).map(git::path);
    let present = paths.filter(|path| Stamp::of(&workspace.root.join(path)).is_some());
    present.map(|path| (path.to_owned(), Kind::Edited { commit: commit.clone() })).collect()
}

/// Evidence that `autopilot report` can write again from a journal.
fn is_reproducible_evidence(workspace: &Workspace, path: &Path) -> bool {
    let mut parts = path.iter().skip_while(|part| *part != EVIDENCE_DIR);
    match (parts.next(), parts.next().and_then(|run| run.to_str())) {
        (Some(_), Some(run)) => workspace.run_dir(&RunId(run.to_owned())).exists(),
        _ => false,
    }
}

/// A directory's name counts only if it `is_ignored_itself`, since `data/target` or a nested repository's `src/build` is
/// no build's.
pub fn is_build_output(root: &Path, path: &Path, is_ignored_itself: bool) -> bool {
    let is_in = |names: &[&str], part: Option<&std::ffi::OsStr>| {
        part.is_some_and(|it| names.iter().any(|name| *name == it))
    };
    let full = root.join(path);
    let is_build_dir = || {
        (is_ignored_itself && is_in(BUILD_DIRS, path.file_name()) && !full.join(".git").exists())
            || ["CACHEDIR.TAG", "pyvenv.cfg"].iter().any(|mark| full.join(mark).exists())
    };
    is_cache(root, path) || is_in(BUILD_EXTENSIONS, path.extension()) || (full.is_dir() && is_build_dir())
}

impl Found {
    /// `path` is a file or a directory that no tree holds.
    fn add_ignored(&mut self, root: &Path, path: &Path) {
        let relative =
            |entry: &walkdir::DirEntry| entry.path().strip_prefix(root).unwrap_or(entry.path()).to_owned();
        let entries = WalkDir::new(root.join(path)).follow_root_links(false).into_iter();
        let is_wanted = |entry: &walkdir::DirEntry| {
            let path = relative(entry);
            path.is_absolute() || !is_build_output(root, &path, entry.depth() == 0)
        };
        let entries = entries.filter_entry(is_wanted).flatten();
        let files = entries.filter(|entry| entry.file_type().is_file() || entry.file_type().is_symlink());
        let files: Vec<PathBuf> =
            files.map(|entry| relative(&entry)).take(MOST_FILES_IN_DIRECTORY + 1).collect();
        if files.len() > MOST_FILES_IN_DIRECTORY {
            self.oversized_dirs.push(path.to_owned());
        } else {
            self.files.extend(files.into_iter().map(|file| (file, Kind::Ignored)));
        }
    }

    /// The run's trees hold only a submodule's commit, so its uncommitted files are like ignored ones.
    async fn add_submodule(&mut self, workspace: &Workspace, path: &Path) {
        let inside = status_of(&workspace.git.within(&workspace.root.join(path)), &[]).await;
        for file in inside.unwrap_or_default().into_keys() {
            self.add_ignored(&workspace.root, &path.join(file));
        }
    }
}
