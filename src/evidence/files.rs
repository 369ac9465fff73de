//! A phase's own directory: saved after each attempt, and restored with the evidence.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use walkdir::WalkDir;

use crate::disk::{self, At, DiskError};
use crate::facts::Digest;
use crate::journal::Blobs;
use crate::secrets::Secrets;

const MAX_FILES: usize = 1000;
const MAX_BYTES: u64 = 64 << 20;

pub struct Saved {
    pub files: BTreeMap<String, Digest>,
    /// Files past the limits. They stay where they are, but can't be restored.
    pub left_out: Vec<String>,
}

/// A file that holds a secret is also redacted where it lies, since evidence gets published.
pub fn save(dir: &Path, blobs: &Blobs, secrets: &Secrets) -> Result<Saved, DiskError> {
    let mut saved = Saved { files: BTreeMap::new(), left_out: Vec::new() };
    let mut room = MAX_BYTES;
    let entries = WalkDir::new(dir).follow_root_links(false).sort_by_file_name().into_iter().flatten();
    for entry in entries.filter(|entry| entry.file_type().is_file()) {
        let path = entry.path();
        let name = path.strip_prefix(dir).unwrap_or(path).to_string_lossy().into_owned();
        let size = entry.metadata().map_or(0, |found| found.len());
        if size > room || saved.files.len() == MAX_FILES || secrets.appear_in(&name) {
            saved.left_out.push(name);
            continue;
        }
        room -= size;
        let bytes = fs::read(path).at("read", path)?;
        let digest = blobs.put(&bytes, secrets)?;
        if digest != Digest::of(&bytes) {
            disk::replace(path, blobs.get(&digest)?)?;
        }
        saved.files.insert(name, digest);
    }
    Ok(saved)
}

pub fn restore(dir: &Path, files: &BTreeMap<String, Digest>, blobs: &Blobs) -> Result<(), DiskError> {
    for (name, digest) in files {
        let path = dir.join(name);
        if disk::stays_inside(Path::new(name))
            && path.symlink_metadata().is_err()
            && let Ok(bytes) = blobs.get(digest)
        {
            disk::replace(&path, bytes)?;
        }
    }
    Ok(())
}

/// Takes out of finished evidence the secrets that became known only after they had been journaled.
pub fn redact(dir: &Path, secrets: &Secrets) -> Result<(), DiskError> {
    let files = WalkDir::new(dir).into_iter().flatten().filter(|entry| entry.file_type().is_file());
    for path in files.map(walkdir::DirEntry::into_path).filter(|path| !path.ends_with(super::SUMMARY)) {
        let bytes = fs::read(&path).at("read", &path)?;
        let clean = secrets.redact_long_ones(&bytes);
        if clean != bytes {
            disk::replace(&path, clean)?;
        }
    }
    Ok(())
}
