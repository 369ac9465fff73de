//! Writing files whole, and errors that name the file.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {path}: {source}")]
pub struct DiskError {
    action: &'static str,
    path: PathBuf,
    source: io::Error,
}

impl DiskError {
    pub fn is_full(&self) -> bool {
        use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        matches!(self.source.kind(), StorageFull | QuotaExceeded | FileTooLarge)
    }
}

pub trait At<T> {
    fn at(self, action: &'static str, path: &Path) -> Result<T, DiskError>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, action: &'static str, path: &Path) -> Result<T, DiskError> {
        self.map_err(|source| DiskError { action, path: path.to_owned(), source })
    }
}

/// Readers see the old content or the new, and a link at `path` is replaced, not followed.
pub fn replace(path: &Path, bytes: impl AsRef<[u8]>) -> Result<(), DiskError> {
    replace_with(path, |file| file.write_all(bytes.as_ref()))
}

/// The same, for content that is too large to hold in memory.
pub fn replace_with(path: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> Result<(), DiskError> {
    write_beside(path, write).at("write", path)
}

/// Like [`replace`], and it survives a power cut.
pub fn replace_durably(path: &Path, bytes: impl AsRef<[u8]>) -> Result<(), DiskError> {
    replace_with(path, |file| file.write_all(bytes.as_ref()).and_then(|()| file.sync_all()))?;
    sync_dir(&path.with_file_name(""))
}

fn write_beside(path: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let dir = path.with_file_name("");
    fs::create_dir_all(&dir)?;
    let mut draft = tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(&dir)?;
    write(draft.as_file_mut())?;
    draft.persist(path)?;
    Ok(())
}

/// Copies a file with its permissions, or a link. Readers of `to` see the old content or the new.
pub fn copy_whole(from: &Path, to: &Path) -> io::Result<()> {
    let dir = to.with_file_name("");
    fs::create_dir_all(&dir)?;
    let draft = match from.read_link() {
        Ok(target) => tempfile::Builder::new().make_in(&dir, |path| symlink(&target, path))?.into_temp_path(),
        Err(_) if from.is_file() => {
            let draft = tempfile::NamedTempFile::new_in(&dir)?.into_temp_path();
            fs::copy(from, &draft)?;
            draft
        }
        // To open a named pipe would block.
        Err(_) => return Err(io::ErrorKind::NotFound.into()),
    };
    Ok(draft.persist(to)?)
}

pub fn sync_dir(dir: &Path) -> Result<(), DiskError> {
    File::open(dir).and_then(|dir| dir.sync_all()).at("sync", dir)
}

/// Whether so little room is left at `path` that any program's failure there is likely the disk's doing.
pub fn is_nearly_full(path: &Path) -> bool {
    nix::sys::statvfs::statvfs(path)
        .is_ok_and(|it| u128::from(it.blocks_available()) * u128::from(it.fragment_size()) < 128 << 10)
}

/// Whether `path`, joined to a directory, stays in it. For paths that come from a file.
pub fn stays_inside(path: &Path) -> bool {
    path.components().all(|part| matches!(part, std::path::Component::Normal(name) if name != ".git"))
}
