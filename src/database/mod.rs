//! What is kept in SQLite: the pool, memory, and the index for searching. Any number of processes may use each at once.
//!
//! All of it blocks, so a run calls it on another thread.

mod knowledge;
mod memory;
pub mod pool;

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use rusqlite::{Connection, Transaction, TransactionBehavior};

pub use self::knowledge::Knowledge;
pub use self::memory::Memory;
use crate::text;

/// How long another process may keep a database to itself. The first indexing of a large folder is the longest.
const BUSY_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_QUERY_WORDS: usize = 32;

#[derive(Debug, thiserror::Error)]
#[error("cannot use {path}: {cause}")]
pub struct Error {
    path: PathBuf,
    cause: Cause,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it has format {0}, which only a newer autopilot can read")]
    TooNew(u32),
}

/// A database that is opened, and made if need be, at its first use.
struct Database {
    path: PathBuf,
    /// The steps from nothing to today's schema. Its version is how many of them it has had.
    migrations: &'static [&'static str],
    /// Whether a write must survive a power cut, and not only a crash.
    is_durable: bool,
    connection: Mutex<Option<Connection>>,
}

impl Database {
    fn new(path: PathBuf, migrations: &'static [&'static str], is_durable: bool) -> Self {
        Self { path, migrations, is_durable, connection: Mutex::new(None) }
    }

    fn read<T>(&self, work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>) -> Result<T, Error> {
        let mut slot = self.connection.lock().unwrap_or_else(PoisonError::into_inner);
        let connection = slot.take().map_or_else(|| self.open(), Ok);
        let outcome = connection.and_then(|connection| Ok(work(slot.insert(connection))?));
        outcome.map_err(|cause| Error { path: self.path.clone(), cause })
    }

    /// All of it or none, with no other writer meanwhile.
    fn write<T>(&self, work: impl FnOnce(&Transaction<'_>) -> rusqlite::Result<T>) -> Result<T, Error> {
        self.read(|connection| {
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let outcome = work(&transaction)?;
            transaction.commit().map(|()| outcome)
        })
    }

    fn open(&self) -> Result<Connection, Cause> {
        let dir = self.path.with_file_name("");
        // SQLite does not wait its turn to switch a new file to WAL.
        let turn = fs::create_dir_all(&dir).and_then(|()| File::open(&dir))?;
        fs2::FileExt::lock_exclusive(&turn)?;
        let connection = Connection::open(&self.path)?;
        connection.busy_timeout(BUSY_TIMEOUT)?;
        let version: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        let steps = self.migrations.get(version as usize..).ok_or(Cause::TooNew(version))?;
        connection.pragma_update(None, "journal_mode", "WAL")?;
        connection.pragma_update(None, "synchronous", if self.is_durable { "FULL" } else { "NORMAL" })?;
        connection.pragma_update(None, "foreign_keys", true)?;
        for (reached, step) in (version + 1..).zip(steps) {
            connection.execute_batch(&format!(
                "BEGIN IMMEDIATE; {step}; PRAGMA user_version = {reached}; COMMIT"
            ))?;
        }
        Ok(connection)
    }
}

/// The words of a query, each quoted so that FTS5 takes none for an operator.
fn quoted_words(query: &str) -> Vec<String> {
    let mut words = Vec::from_iter(text::keywords(query));
    if words.is_empty() {
        words.extend(
            query.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).map(Into::into),
        );
    }
    words.iter().take(MAX_QUERY_WORDS).map(|word| format!("\"{word}\"")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_older_database_is_migrated_and_a_newer_one_is_left_alone() {
        let dir = tempfile::tempdir().unwrap();
        const STEPS: &[&str] =
            &["CREATE TABLE t (a); INSERT INTO t VALUES (1)", "ALTER TABLE t ADD b DEFAULT 2"];
        let ask = |steps, query: &str| {
            let database = Database::new(dir.path().join("a.db"), steps, false);
            database
                .read(|it| it.query_row(query, [], |row| row.get::<_, u32>(0)))
                .map_err(|it| it.to_string())
        };
        assert_eq!(ask(&STEPS[..1], "SELECT a FROM t"), Ok(1));
        assert_eq!(ask(STEPS, "SELECT sum(a + b) FROM t"), Ok(3));
        assert!(ask(&STEPS[..1], "SELECT a FROM t").unwrap_err().contains("format 2, which only a newer"));
    }
}
