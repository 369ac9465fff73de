//! The append-only record of a run. An event exists once [`Journal::append`] returns.
//!
//! Nothing reaches the disk through here without being redacted first.

mod blobs;
mod line;
mod redact;
mod rewrite;
#[cfg(test)]
mod tests;

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufRead, BufReader, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

pub use self::blobs::Blobs;
use self::line::Chain;
pub use self::rewrite::copy_without;
use crate::disk::{self, At, DiskError};
use crate::engine::{AgentEvent, Body, Event, Record, RunEvent, Scope, Start};
use crate::facts::Timestamp;
use crate::secrets::Secrets;

const FILE: &str = "journal.jsonl";
const RESERVE_FILE: &str = "reserve";
/// Room that is set aside, so that a run can still say how it ended once the disk is full.
const RESERVE_BYTES: usize = 256 << 10;
/// A longer message goes to a blob, so that reading the journal stays quick.
const MAX_INLINE_BYTES: usize = 32 << 10;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error("the journal {path} is damaged at line {line}; it has been left as it is")]
    Damaged { path: PathBuf, line: u64 },
    #[error("the journal {path} has format {format}, which only a newer autopilot can read")]
    TooNew { path: PathBuf, format: u64 },
}

pub struct Journal {
    dir: PathBuf,
    file: File,
    chain: Chain,
    blobs: Blobs,
    secrets: Arc<Secrets>,
}

/// Hands each whole record of the journal in `dir` to `each`. A journal that is not there has none.
pub fn read(dir: &Path, each: impl FnMut(Record)) -> Result<(), Error> {
    recover(dir, each).map(drop)
}

/// The same, without the secrets that have become known since a record was stored.
pub fn read_without(secrets: &Secrets, dir: &Path, mut each: impl FnMut(Record)) -> Result<(), Error> {
    read(dir, |record| each(Record { event: redact::event(record.event, secrets), ..record }))
}

/// How the run in `dir` was started, if it was.
pub fn start(dir: &Path) -> Result<Option<Start>, Error> {
    let (path, mut line, mut start) = (dir.join(FILE), Vec::new(), None);
    match File::open(&path).and_then(|file| BufReader::new(file).read_until(b'\n', &mut line)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        read => drop(read.at("read", &path)?),
    }
    let mut take = |record: Record| {
        if let Event::Run(RunEvent::Started(found)) = record.event {
            start = Some(*found);
        }
    };
    // Only the whole journal tells a first line that is torn from one that is damaged.
    if Chain::recover(line.as_slice(), &path, &mut take)?.records == 0 {
        read(dir, take)?;
    }
    Ok(start.filter(|start| disk::stays_inside(&start.project)))
}

/// When the journal in `dir` last grew. `None` if it has nothing in it.
pub fn last_written(dir: &Path) -> Option<SystemTime> {
    stamp(dir).map(|(time, _)| time)
}

/// The same, with its length.
pub fn stamp(dir: &Path) -> Option<(SystemTime, u64)> {
    let found = fs::metadata(dir.join(FILE)).ok().filter(|found| found.len() > 0)?;
    Some((found.modified().ok()?, found.len()))
}

/// Reads a journal that may still be growing, each record once.
pub struct Tail {
    path: PathBuf,
    chain: Chain,
}

impl Tail {
    pub fn new(dir: &Path) -> Self {
        Self { path: dir.join(FILE), chain: Chain::default() }
    }

    /// Says how many there were.
    pub fn read(&mut self, most: u64, each: impl FnMut(Record)) -> Result<u64, Error> {
        let mut file = File::open(&self.path).at("read", &self.path)?;
        file.seek(SeekFrom::Start(self.chain.bytes)).at("read", &self.path)?;
        let before = self.chain.records;
        self.chain = self.chain.clone().go_on(BufReader::new(file), &self.path, before + most, each)?;
        Ok(self.chain.records - before)
    }
}

fn recover(dir: &Path, each: impl FnMut(Record)) -> Result<Chain, Error> {
    let path = dir.join(FILE);
    match File::open(&path) {
        Ok(file) => Chain::recover(BufReader::new(file), &path, each),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Chain::default()),
        Err(error) => Err(error).at("read", &path)?,
    }
}

fn open_for_appending(path: &Path) -> Result<File, DiskError> {
    OpenOptions::new().create(true).read(true).append(true).open(path).at("open", path)
}

impl Journal {
    /// Opens the journal for appending, and drops a torn last record. The caller holds the run's lock.
    ///
    /// It has to read the records that are there, and hands them to `each`.
    pub fn open(dir: &Path, secrets: Arc<Secrets>, each: impl FnMut(Record)) -> Result<Self, Error> {
        let chain = recover(dir, each)?;
        let path = dir.join(FILE);
        let file = open_for_appending(&path)?;
        file.set_len(chain.bytes).at("write", &path)?;
        let reserve = dir.join(RESERVE_FILE);
        // Hash output, because a file system that compresses would store zeros in no space at all.
        let mut filler = vec![0; RESERVE_BYTES];
        blake3::Hasher::new().finalize_xof().fill(&mut filler);
        if let Err(error) = fs::write(&reserve, filler).at("write", &reserve) {
            let _ = fs::remove_file(&reserve);
            return Err(error.into());
        }
        disk::sync_dir(dir)?;
        Ok(Self { dir: dir.to_owned(), file, chain, blobs: Blobs::new(dir), secrets })
    }

    /// Returns the record as it was stored, which is what a replay will see.
    pub fn append(&mut self, at: Timestamp, scope: Scope, event: Event) -> Result<Record, DiskError> {
        let mut event = redact::event(event, &self.secrets);
        if let Event::Agent(AgentEvent::Message { body, .. }) = &mut event
            && let Body::Text(text) = body
            && text.len() > MAX_INLINE_BYTES
        {
            *body = Body::Blob(self.blobs.put(text.as_bytes(), &self.secrets)?);
        }
        let record = Record { seq: self.chain.records + 1, at, scope, event };
        let (line, chain) = self.chain.extended(&record);
        if let Err(error) = self.write(&line, record.event.must_be_durable()) {
            // Half a line would turn the next record into damage.
            let _ = self.file.set_len(self.chain.bytes);
            return Err(error).at("write", &self.dir.join(FILE));
        }
        self.chain = chain;
        Ok(record)
    }

    fn write(&mut self, line: &[u8], durable: bool) -> io::Result<()> {
        self.file.write_all(line)?;
        if durable {
            self.file.sync_data()?;
        }
        Ok(())
    }

    /// Puts the file back if something else has removed, replaced or added to it, and says whether it had to.
    pub fn repair(&mut self) -> Result<bool, DiskError> {
        let path = self.dir.join(FILE);
        let ours = self.file.metadata().at("read", &path)?;
        if fs::metadata(&path).is_ok_and(|found| (found.ino(), found.len()) == (ours.ino(), self.chain.bytes))
        {
            return Ok(false);
        }
        // The open file outlives its name.
        let mut bytes = vec![0; self.chain.bytes as usize];
        self.file.read_exact_at(&mut bytes, 0).at("recover", &path)?;
        disk::replace_durably(&path, bytes)?;
        self.file = open_for_appending(&path)?;
        Ok(true)
    }

    /// Gives back the room that was set aside.
    pub fn release_reserve(&self) {
        let _ = fs::remove_file(self.dir.join(RESERVE_FILE));
    }
}
