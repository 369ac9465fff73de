//! Files that checks left behind, such as caches and reports. They stay on disk, and out of the tree.
//!
//! A file is a by-product only while it is as the check left it. Once anything else changes it, it is work.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Workspace;
use crate::disk::{self, DiskError};
use crate::facts::Digest;

/// A larger file is known by its stamp alone.
const MAX_HASHED_BYTES: u64 = 64 << 10;

/// Where tools keep what they build, fetch and measure. Nobody's work lies there.
const CACHES: &[&str] = &[
    ".DS_Store",
    ".cache",
    ".coverage",
    ".eslintcache",
    ".gradle",
    ".hypothesis",
    ".mypy_cache",
    ".next",
    ".nox",
    ".nyc_output",
    ".pytest_cache",
    ".ruff_cache",
    ".tox",
    ".venv",
    "__pycache__",
    "htmlcov",
    "node_modules",
];

/// Names that source may have too, each with files of which one shows that a tool has made the directory.
const CACHES_BY_MARK: &[(&str, &[&str])] = &[
    ("coverage", &["lcov.info", "clover.xml", "coverage-final.json", "cobertura-coverage.xml"]),
    ("target", &["CACHEDIR.TAG", "maven-status"]),
    ("venv", &["pyvenv.cfg"]),
];

/// `path` is relative to `root`.
pub fn is_cache(root: &Path, path: &Path) -> bool {
    path.ancestors().any(|part| {
        let name = part.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        let is_marked = |(known, marks): &(&str, &[&str])| {
            *known == name && marks.iter().any(|mark| root.join(part).join(mark).exists())
        };
        CACHES.contains(&name)
            || name.ends_with(".egg-info")
            || name.ends_with(".pyc")
            || CACHES_BY_MARK.iter().any(is_marked)
    })
}

#[derive(Serialize, Deserialize)]
struct Left {
    /// Size, and the time of the last change, which no program can set.
    stamp: (u64, i64, i64),
    content: Option<Digest>,
}

pub struct ByProducts {
    root: PathBuf,
    file: PathBuf,
    left: BTreeMap<String, Left>,
}

impl ByProducts {
    /// If the list is lost, its files count as work, which is the safe side.
    pub fn load(workspace: &Workspace) -> Self {
        let file = workspace.own_dir().join("by-products.json");
        Self { root: workspace.root.clone(), left: Self::read(&file), file }
    }

    fn read(file: &Path) -> BTreeMap<String, Left> {
        fs::read(file).ok().and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default()
    }

    pub fn forget(self) {
        let _ = fs::remove_file(self.file);
    }

    fn stamp(&self, path: &Path) -> Option<(u64, i64, i64)> {
        let found = self.root.join(path).symlink_metadata().ok()?;
        Some((found.len(), found.ctime(), found.ctime_nsec()))
    }

    fn content(&self, path: &Path) -> Option<Digest> {
        let file = self.root.join(path);
        file.metadata().ok().filter(|found| {
            found.is_file() && found.len() <= MAX_HASHED_BYTES && !is_cache(&self.root, path)
        })?;
        fs::read(file).ok().map(Digest::of)
    }

    /// The agent's own test run rewrites the same files, with the same content or in the same caches.
    pub fn contains(&self, path: &Path) -> bool {
        self.left.get(&*path.to_string_lossy()).is_some_and(|left| {
            is_cache(&self.root, path)
                || self.stamp(path) == Some(left.stamp)
                || (left.content.is_some() && self.content(path) == left.content)
        })
    }

    /// Whether the file at `path`, or every file below it, is a by-product.
    pub fn covers(&self, path: &Path) -> bool {
        let mut inside = walkdir::WalkDir::new(self.root.join(path))
            .into_iter()
            .flatten()
            .filter(|entry| !entry.file_type().is_dir());
        inside.all(|entry| entry.path().strip_prefix(&self.root).is_ok_and(|file| self.contains(file)))
    }

    pub fn paths(&self) -> Vec<PathBuf> {
        self.left.keys().map(PathBuf::from).filter(|path| self.contains(path)).collect()
    }

    pub fn once_held(&self, path: &Path) -> bool {
        self.left.contains_key(&*path.to_string_lossy())
    }

    /// Those that are there now, and are not in a cache.
    pub fn notable(&self) -> Vec<String> {
        self.left
            .keys()
            .filter(|path| !is_cache(&self.root, path.as_ref()) && self.contains(path.as_ref()))
            .cloned()
            .collect()
    }

    /// They count as work from now on, unless checks are seen to write them again.
    pub fn disown(&mut self, paths: &[PathBuf]) -> Result<(), DiskError> {
        for path in paths {
            self.left.insert(
                path.to_string_lossy().into_owned(),
                Left { stamp: Default::default(), content: None },
            );
        }
        disk::replace(&self.file, serde_json::json!(self.left).to_string())
    }

    pub fn add(&mut self, paths: impl IntoIterator<Item = PathBuf>) -> Result<(), DiskError> {
        // The checks of another phase in this tree may have added theirs since.
        self.left = Self::read(&self.file);
        for path in paths {
            let left = self.stamp(&path).map(|stamp| Left { stamp, content: self.content(&path) });
            self.left.extend(left.map(|left| (path.to_string_lossy().into_owned(), left)));
        }
        self.left.retain(|path, _| self.root.join(path).symlink_metadata().is_ok());
        disk::replace(&self.file, serde_json::json!(self.left).to_string())
    }
}
