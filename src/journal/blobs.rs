//! Large values, stored beside the journal under their hash.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::disk::{self, At, DiskError};
use crate::facts::Digest;
use crate::secrets::Secrets;

#[derive(Clone)]
pub struct Blobs(PathBuf);

impl Blobs {
    pub fn new(run_dir: &Path) -> Self {
        Self(run_dir.join("blobs"))
    }

    pub fn put(&self, bytes: &[u8], secrets: &Secrets) -> Result<Digest, DiskError> {
        let bytes = secrets.redact_bytes(bytes);
        let digest = Digest::of(&bytes);
        // A blob is not synced, so after a power cut one may be there and yet be empty.
        if self.get(&digest).is_err() {
            disk::replace(&self.0.join(&digest.0), &bytes)?;
        }
        Ok(digest)
    }

    /// For a blob that a later decision rests on.
    pub fn put_durably(&self, bytes: &[u8], secrets: &Secrets) -> Result<Digest, DiskError> {
        let bytes = secrets.redact_bytes(bytes);
        let digest = Digest::of(&bytes);
        disk::replace_durably(&self.0.join(&digest.0), &bytes).map(|()| digest)
    }

    pub(super) fn digests(&self) -> impl Iterator<Item = Digest> {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        entries.filter_map(|entry| Digest::try_from(entry.file_name().into_string().ok()?).ok())
    }

    pub fn get(&self, digest: &Digest) -> Result<Vec<u8>, DiskError> {
        let path = self.0.join(&digest.0);
        let bytes = fs::read(&path).at("read", &path)?;
        if Digest::of(&bytes) != *digest {
            return Err(io::Error::other("it is damaged")).at("read", &path);
        }
        Ok(bytes)
    }
}
