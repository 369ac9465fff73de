//! `manifest.json`: the hash of every other file of a run's evidence.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;

use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::{TRANSCRIPT, pretty};
use crate::disk::{self, At, DiskError};
use crate::facts::Digest;

const FILE: &str = "manifest.json";
const SCHEMA: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Manifest {
    schema: u32,
    files: BTreeMap<String, Digest>,
}

fn hashes(dir: &Path) -> Result<BTreeMap<String, Digest>, DiskError> {
    let mut files = BTreeMap::new();
    for entry in WalkDir::new(dir)
        .into_iter()
        .flatten()
        .filter(|entry| entry.file_type().is_file() && entry.file_name() != ".DS_Store")
    {
        let path = entry.path();
        let hash = File::open(path)
            .and_then(|file| Ok(blake3::Hasher::new().update_reader(file)?.finalize()))
            .at("read", path)?;
        files.insert(
            path.strip_prefix(dir).unwrap_or(path).to_string_lossy().into_owned(),
            Digest(hash.to_string()),
        );
    }
    files.remove(FILE);
    Ok(files)
}

pub fn write(dir: &Path) -> Result<(), DiskError> {
    disk::replace(&dir.join(FILE), pretty(&Manifest { schema: SCHEMA, files: hashes(dir)? }))
}

/// Evidence without one is of a run that is going, or was killed.
pub fn remove(dir: &Path) {
    let _ = fs::remove_file(dir.join(FILE));
}

/// Each way in which the directory is not what its manifest says. Only the transcript may be left out, and
/// only what git has `ignored` may be added.
pub fn damage(dir: &Path, ignored: &[String]) -> Vec<String> {
    let read = fs::read(dir.join(FILE)).ok().map(|json| serde_json::from_slice::<Manifest>(&json));
    let (listed, found) = match (read, hashes(dir)) {
        (None, _) => return vec![format!("{FILE} is missing")],
        (Some(Err(error)), _) => return vec![format!("{FILE} can't be read: {error}")],
        (Some(Ok(manifest)), _) if manifest.schema > SCHEMA => {
            return vec![format!("{FILE} is from a newer autopilot")];
        }
        (_, Err(error)) => return vec![error.to_string()],
        (Some(Ok(manifest)), Ok(found)) => (manifest.files, found),
    };
    let wrong = listed.iter().filter_map(|(name, hash)| match found.get(name) {
        None => (name != TRANSCRIPT).then(|| format!("{name} is missing")),
        Some(other) => (other != hash).then(|| format!("{name} has been changed")),
    });
    wrong
        .chain(
            found
                .keys()
                .filter(|&name| !listed.contains_key(name) && !ignored.contains(name))
                .map(|name| format!("{name} is not in the manifest")),
        )
        .collect()
}
