//! A call to the operating system that has failed, and is about no file of the user's.

use std::io;

#[derive(Debug, thiserror::Error)]
#[error("cannot {action}: {source}")]
pub struct SystemError {
    action: &'static str,
    source: io::Error,
}

impl SystemError {
    /// Whether a program was ended, or never started, because the run is stopping.
    pub fn is_interruption(&self) -> bool {
        self.source.kind() == io::ErrorKind::Interrupted
    }
}

pub trait Doing<T> {
    /// `action` completes the sentence "cannot …", as in "create a temporary directory".
    fn doing(self, action: &'static str) -> Result<T, SystemError>;
}

impl<T, E: Into<io::Error>> Doing<T> for Result<T, E> {
    fn doing(self, action: &'static str) -> Result<T, SystemError> {
        self.map_err(|source| SystemError { action, source: source.into() })
    }
}

/// That of a program's main thread. A run can be done on any thread, and a debug build needs more for it than Rust's 2 MiB.
const STACK_SIZE: usize = 8 << 20;

/// A thread on which a run can be done.
pub fn thread() -> std::thread::Builder {
    std::thread::Builder::new().stack_size(STACK_SIZE)
}

/// Does `work` on this thread, as every run is done.
pub fn block_on<T, E: From<SystemError>>(work: impl Future<Output = Result<T, E>>) -> Result<T, E> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_all().thread_stack_size(STACK_SIZE).build().doing("start a runtime")?;
    let outcome = runtime.block_on(Box::pin(work));
    // A thread may still be waiting for an answer at the terminal, or for a hook that never returns.
    runtime.shutdown_background();
    outcome
}

pub fn current_dir() -> Result<std::path::PathBuf, SystemError> {
    std::env::current_dir().doing("find the current directory")
}
