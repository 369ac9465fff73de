//! Who may work in a tree, and who may write to a journal. The kernel keeps both answers.
//!
//! A run's own lock is held by its process alone, so it is free the moment that process dies. The working
//! tree's lock is shared with the guardians, so it is free only once every descendant is gone too. What
//! the lock files say is for messages; no decision rests on a pid.

use std::fs::{self, File, OpenOptions};
use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fs2::FileExt;
use serde::{Deserialize, Serialize};

use super::Workspace;
use crate::disk::{At, DiskError};
use crate::facts::RunId;
use crate::process::{Spawner, guardian};

const FILE: &str = "lock";
const POLL: Duration = Duration::from_millis(10);
/// Longer than any reader holds a run's lock just to see whether it is free.
const READER_TIMEOUT: Duration = Duration::from_millis(300);

const LONGEST_WAIT: Duration = Duration::from_secs(600);

#[derive(Debug, Serialize, Deserialize)]
pub struct Holder {
    pub run_id: RunId,
    pub pid: u32,
}

#[derive(Debug, thiserror::Error)]
pub enum LockError {
    #[error("run `{id}` (pid {pid}) is working in this tree\n  wait for it to end, or stop it: autopilot stop {id}", id = .0.run_id, pid = .0.pid)]
    Held(Holder),
    #[error(
        "another program holds autopilot's lock on this working tree\n  find the program that has {0} open"
    )]
    Stuck(std::path::PathBuf),
    #[error(transparent)]
    Disk(#[from] DiskError),
}

/// The right to work in a tree as one run.
#[derive(Clone)]
pub struct Lock {
    tree: Arc<File>,
    _run: Arc<File>,
}

impl Lock {
    pub fn spawner(&self) -> Spawner {
        Spawner::holding(Arc::clone(&self.tree))
    }
}

fn open(path: &Path) -> Result<File, DiskError> {
    fs::create_dir_all(path.with_file_name("")).at("create", path)?;
    OpenOptions::new().create(true).truncate(false).write(true).open(path).at("open", path)
}

/// Locks the file for as long as it is open. It waits for others that hold it, which they do only for a moment.
pub fn lock_exclusively(file: &File) -> std::io::Result<()> {
    FileExt::lock_exclusive(file)
}

/// False if another has the lock.
fn try_lock(file: &File, path: &Path) -> Result<bool, DiskError> {
    match FileExt::try_lock_exclusive(file) {
        Err(error) if error.kind() == fs2::lock_contended_error().kind() => Ok(false),
        locked => locked.map(|()| true).at("lock", path),
    }
}

/// Takes the lock on `path`, unless another has it. It lasts while the file is open, in any process.
pub fn try_lock_file(path: &Path) -> Result<Option<File>, DiskError> {
    let file = open(path)?;
    // One who only looks whether it is free has it for a moment, and shares it.
    while !try_lock(&file, path)? {
        if is_locked(path) {
            return Ok(None);
        }
        std::thread::yield_now();
    }
    Ok(Some(file))
}

/// The same, for a lock that others have only for a while.
pub async fn wait_for_lock_file(path: &Path) -> Result<File, DiskError> {
    let (file, started) = (open(path)?, Instant::now());
    while !try_lock(&file, path)? {
        if started.elapsed() > LONGEST_WAIT {
            return Err(std::io::ErrorKind::TimedOut.into()).at("lock", path);
        }
        tokio::time::sleep(POLL).await;
    }
    Ok(file)
}

pub fn is_locked(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| FileExt::try_lock_shared(&file).is_err())
}

impl Workspace {
    /// Apart from the run's directory, so that a run that is refused leaves none.
    fn run_lock(&self, run: &RunId) -> std::path::PathBuf {
        self.lock_file(&run.0)
    }

    /// A name that is not a run's has a dot in it.
    pub fn lock_file(&self, name: &str) -> std::path::PathBuf {
        self.state_dir().join("locks").join(name)
    }

    pub fn is_live(&self, run: &RunId) -> bool {
        is_locked(&self.run_lock(run))
    }

    /// The live run that works in this tree, if there is one.
    pub fn holder(&self) -> Option<Holder> {
        self.holder_of(&self.own_dir().join(FILE))
    }

    fn holder_of(&self, path: &Path) -> Option<Holder> {
        let holder: Holder = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
        (is_locked(path) && self.is_live(&holder.run_id)).then_some(holder)
    }

    pub async fn lock(&self, run: &RunId) -> Result<Lock, LockError> {
        // The guardians of a run that has just died need a moment.
        let tree = self.take(&self.own_dir().join(FILE), run, Duration::ZERO).await?;
        let run = self.lock_run(run).await?;
        let _ = fs::remove_dir_all(self.own_dir().join("scratch"));
        Ok(Lock { tree: Arc::new(tree), _run: Arc::new(run) })
    }

    /// Keeps the run from going, whichever tree it works in.
    pub async fn lock_run(&self, run: &RunId) -> Result<File, LockError> {
        self.take(&self.run_lock(run), run, READER_TIMEOUT).await
    }

    /// The right to add or remove a worktree. Others have it only while they do.
    pub(super) async fn lock_worktrees(&self) -> Result<File, DiskError> {
        wait_for_lock_file(&self.state_dir().join("worktrees.lock")).await
    }

    /// Waits while the lock is held by anything but a live run, and in any case for `patience`.
    async fn take(&self, path: &Path, run: &RunId, patience: Duration) -> Result<File, LockError> {
        let me = serde_json::json!(Holder { run_id: run.clone(), pid: std::process::id() }).to_string();
        let (mut file, started) = (open(path)?, Instant::now());
        while !try_lock(&file, path)? {
            match self.holder_of(path) {
                Some(holder) if started.elapsed() >= patience => return Err(LockError::Held(holder)),
                None if started.elapsed() > 2 * guardian::LONGEST_END => {
                    return Err(LockError::Stuck(path.to_owned()));
                }
                _ => tokio::time::sleep(POLL).await,
            }
        }
        file.set_len(0).and_then(|()| file.write_all(me.as_bytes())).at("write", path)?;
        Ok(file)
    }
}
