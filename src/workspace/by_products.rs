//! Files that checks left behind, such as caches and reports. They stay on disk, and out of the tree.
//!
//! A file is a by-product only while it is as the check left it. Once anything else writes to it, it is work.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::Workspace;
use crate::disk::{self, DiskError};

/// Size, and the time of the last change, which no program can set.
type Stamp = (u64, i64, i64);

pub struct ByProducts {
    root: PathBuf,
    file: PathBuf,
    stamps: BTreeMap<String, Stamp>,
}

impl ByProducts {
    /// If the list is lost, its files count as work, which is the safe side.
    pub fn load(workspace: &Workspace) -> Self {
        let file = workspace.own_dir().join("by-products.json");
        let stamps =
            fs::read(&file).ok().and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default();
        Self { root: workspace.root.clone(), file, stamps }
    }

    fn stamp(&self, path: &Path) -> Option<Stamp> {
        let found = self.root.join(path).symlink_metadata().ok()?;
        Some((found.len(), found.ctime(), found.ctime_nsec()))
    }

    pub fn holds(&self, path: &Path) -> bool {
        self.stamps.get(&*path.to_string_lossy()).is_some_and(|&left| self.stamp(path) == Some(left))
    }

    pub fn once_held(&self, path: &Path) -> bool {
        self.stamps.contains_key(&*path.to_string_lossy())
    }

    pub fn add(&mut self, paths: impl IntoIterator<Item = PathBuf>) -> Result<(), DiskError> {
        for path in paths {
            self.stamps.extend(self.stamp(&path).map(|stamp| (path.to_string_lossy().into_owned(), stamp)));
        }
        disk::replace(&self.file, serde_json::json!(self.stamps).to_string())
    }
}
