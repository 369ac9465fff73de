//! `manifest.json`: the hash of every other file of a run's evidence.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::BufReader;
use std::path::Path;

use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::summary::FORMAT;
use super::{TRANSCRIPT, Unreadable, hash_without_whitespace, pretty};
use crate::disk::{self, At, DiskError};
use crate::facts::Digest;

pub const FILE: &str = "manifest.json";

#[derive(Serialize, Deserialize)]
struct Manifest {
    schema: u32,
    files: BTreeMap<String, Digest>,
}

/// In format 1, whitespace counts too.
fn hashes(dir: &Path, format: u32) -> Result<BTreeMap<String, Digest>, DiskError> {
    let mut files = BTreeMap::new();
    for entry in WalkDir::new(dir)
        .into_iter()
        .flatten()
        .filter(|entry| entry.file_type().is_file() && entry.file_name() != ".DS_Store")
    {
        let path = entry.path();
        let source = BufReader::new(File::open(path).at("read", path)?);
        let hash = if format == 1 { Digest::of_stream(source) } else { hash_without_whitespace(source) };
        let hash = hash.at("read", path)?;
        files.insert(path.strip_prefix(dir).unwrap_or(path).to_string_lossy().into_owned(), hash);
    }
    files.remove(FILE);
    Ok(files)
}

pub fn write(dir: &Path) -> Result<(), DiskError> {
    disk::replace(&dir.join(FILE), pretty(&Manifest { schema: FORMAT, files: hashes(dir, FORMAT)? }))
}

/// Each way in which the directory is not what its manifest says. Only the transcript may be left out, and
/// only what git has `ignored` may be added.
pub fn damage(dir: &Path, ignored: &[String]) -> Result<Vec<String>, Unreadable> {
    let Ok(json) = fs::read(dir.join(FILE)) else { return Ok(vec![format!("{FILE} is missing")]) };
    let schema = serde_json::from_slice::<serde_json::Value>(&json).ok().and_then(|it| it["schema"].as_u64());
    if let Some(newer) = schema.filter(|&schema| schema > u64::from(FORMAT)) {
        return Err(Unreadable::Newer(format!("has format {newer}")));
    }
    let Manifest { schema, files: listed } = match serde_json::from_slice(&json) {
        Ok(manifest) => manifest,
        Err(error) => return Ok(vec![format!("{FILE} can't be read: {error}")]),
    };
    let found = hashes(dir, schema).map_err(|error| Unreadable::Damaged(error.to_string()))?;
    let wrong = listed.iter().filter_map(|(name, hash)| match found.get(name) {
        None => (name != TRANSCRIPT).then(|| format!("{name} is missing")),
        Some(other) => (other != hash && !has_gained_a_last_newline(&dir.join(name), hash))
            .then(|| format!("{name} has been changed")),
    });
    let extra = found.keys().filter(|&name| !listed.contains_key(name) && !ignored.contains(name));
    Ok(wrong.chain(extra.map(|name| format!("{name} is not in the manifest"))).collect())
}

/// Some files of format 1 end without a newline, which editors and hooks add.
fn has_gained_a_last_newline(path: &Path, hash: &Digest) -> bool {
    fs::read(path)
        .is_ok_and(|bytes| bytes.strip_suffix(b"\n").is_some_and(|bytes| Digest::of(bytes) == *hash))
}

/// The files that the manifest in `dir` lists, if there is one.
pub fn listed_files(dir: &Path) -> BTreeSet<String> {
    let manifest =
        fs::read(dir.join(FILE)).ok().and_then(|json| serde_json::from_slice::<Manifest>(&json).ok());
    manifest.into_iter().flat_map(|it| it.files.into_keys().chain([FILE.to_owned()])).collect()
}
