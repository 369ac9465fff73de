//! A copy of a tree in a temporary directory, which is removed when the copy is dropped.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use tempfile::TempDir;

use super::{Error, SystemError};
use crate::checks::runners;
use crate::disk::At;
use crate::environment::{Environment, Services};
use crate::facts::{ChangeKind, Tree};
use crate::system::Doing;
use crate::workspace::Workspace;

const PREFIX: &str = "autopilot-copy-";
const LOCK: &str = "in-use.lock";

pub struct ScratchCopy {
    workspace: Workspace,
    _dir: LockedDir,
}

impl ScratchCopy {
    /// Copies ignored files too, since tests need their dependencies. Nothing that is done there reaches the original.
    pub async fn of_working_tree(original: &Workspace) -> Result<Self, Error> {
        let dir = temporary_dir()?;
        Ok(Self { workspace: original.copy(&dir.path().join("copy")).await?, _dir: dir })
    }

    /// Holds only the files of `tree`, and is no repository. That is enough to read a workflow from.
    pub async fn of_files(original: &Workspace, tree: &Tree) -> Result<Self, Error> {
        let dir = temporary_dir()?;
        let root = dir.path().join("files");
        fs::create_dir(&root).at("create", &root)?;
        original.write_out(tree, &root).await?;
        let workspace = Workspace::without_repository(&root).in_project(original.relative_project());
        Ok(Self { workspace, _dir: dir })
    }

    pub fn workspace(&self) -> &Workspace {
        &self.workspace
    }

    /// `original`, changed so that its commands run in this copy of `from`.
    pub async fn environment(&self, original: &Environment, from: &Workspace) -> Result<Environment, Error> {
        let mut environment = original.clone();
        (environment.workspace, environment.services) = (self.workspace.clone(), Services::default());
        // The copy's build must not be left where the user's next one would find it.
        let target = self.workspace.project().join("target").display().to_string();
        environment.overrides.extend(
            ["CARGO_TARGET_DIR", "CARGO_BUILD_BUILD_DIR"].map(|name| (name.to_owned(), target.clone())),
        );
        environment.borrow_python_packages(from).await?;
        Ok(environment)
    }
}

/// Takes a copy from one tree to another, and removes what a build has made of the files that go.
pub(super) async fn switch_tree(copy: &Workspace, from: &Tree, to: &Tree) -> Result<(), Error> {
    let changes = copy.overwrite(from, to).await?;
    let root = copy.root().canonicalize().at("open", copy.root())?;
    for removed in changes.iter().filter(|change| change.kind == ChangeKind::Deleted) {
        for dir in runners::stale_outputs(&root.join(&removed.path)) {
            // A link may lead out of the copy, to the user's own files.
            if dir.canonicalize().is_ok_and(|real| real.starts_with(&root)) {
                fs::remove_dir_all(&dir).at("remove", &dir)?;
            }
        }
    }
    Ok(())
}

/// A directory with a lock in it. One whose lock is free was left by a process that was killed.
struct LockedDir {
    dir: TempDir,
    _lock: File,
}

impl LockedDir {
    fn path(&self) -> &Path {
        self.dir.path()
    }
}

fn temporary_dir() -> Result<LockedDir, SystemError> {
    let entries = std::env::temp_dir().read_dir().into_iter().flatten().flatten();
    for left in entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX)) {
        let is_own = left
            .metadata()
            .is_ok_and(|found| found.is_dir() && found.uid() == nix::unistd::getuid().as_raw());
        if is_own && File::open(left.path().join(LOCK)).is_ok_and(|lock| lock.try_lock().is_ok()) {
            let _ = fs::remove_dir_all(left.path());
        }
    }
    let create = || {
        let dir = tempfile::Builder::new().prefix(PREFIX).tempdir()?;
        // It gets its name only once it is held.
        let lock = tempfile::NamedTempFile::new_in(dir.path())?;
        lock.as_file().lock()?;
        Ok::<_, io::Error>(LockedDir { _lock: lock.persist(dir.path().join(LOCK))?, dir })
    };
    create().doing("create a temporary directory")
}
