//! The journal's bytes: one JSON object a line, each starting with a hash of itself and of the line before.
//!
//! The hash covers the bytes on disk, never a value that was parsed and written again.

use std::io::BufRead;
use std::path::Path;

use super::Error;
use crate::disk::At;
use crate::engine::{FORMAT, Record};

const OPENING: &[u8] = br#"{"hash":""#;
const HASH_DIGITS: usize = 64;

/// The end of a sound journal.
#[derive(Clone, Default)]
pub struct Chain {
    hash: [u8; 32],
    pub records: u64,
    pub bytes: u64,
}

impl Chain {
    /// The chain with a line added whose text after the hash is `rest`, and that line's hash.
    fn link(&self, rest: &[u8]) -> (Self, blake3::Hash) {
        let hash = blake3::Hasher::new().update(&self.hash).update(rest).finalize();
        let bytes = self.bytes + (OPENING.len() + HASH_DIGITS + rest.len()) as u64;
        (Self { hash: hash.into(), records: self.records + 1, bytes }, hash)
    }

    pub fn extended(&self, record: &Record) -> (Vec<u8>, Self) {
        let json = serde_json::to_vec(record).expect("a record has only string keys");
        let rest = [b"\",", &json[1..], b"\n"].concat();
        let (chain, hash) = self.link(&rest);
        ([OPENING, hash.to_hex().as_bytes(), &rest].concat(), chain)
    }

    fn followed_by(&self, line: &[u8]) -> Option<Self> {
        let (claimed, rest) = line.strip_prefix(OPENING)?.split_at_checked(HASH_DIGITS)?;
        let (chain, hash) = self.link(rest);
        (hash.to_hex().as_bytes() == claimed).then_some(chain)
    }

    pub fn recover(source: impl BufRead, path: &Path, each: impl FnMut(Record)) -> Result<Self, Error> {
        Self::default().go_on(source, path, u64::MAX, each)
    }

    /// `source` starts where this chain ends. It is read up to the record numbered `until`.
    pub fn go_on(
        self,
        mut source: impl BufRead,
        path: &Path,
        until: u64,
        mut each: impl FnMut(Record),
    ) -> Result<Self, Error> {
        let (mut chain, mut line) = (self, Vec::new());
        while chain.records < until {
            line.clear();
            source.read_until(b'\n', &mut line).at("read", path)?;
            let damaged = || Error::Damaged { path: path.to_owned(), line: chain.records + 1 };
            let Some(longer) = chain.followed_by(&line) else {
                // Only the last line can be torn by a crash, or be still on its way. One before it is damage.
                let is_last = !line.ends_with(b"\n") || source.fill_buf().at("read", path)?.is_empty();
                return if is_last { Ok(chain) } else { Err(damaged()) };
            };
            if chain.records == 0
                && let Some(format) = format_of(&line).filter(|&format| format > FORMAT.into())
            {
                return Err(Error::TooNew { path: path.to_owned(), format });
            }
            each(serde_json::from_slice(&line).map_err(|_| damaged())?);
            chain = longer;
        }
        Ok(chain)
    }
}

fn format_of(first_line: &[u8]) -> Option<u64> {
    serde_json::from_slice::<serde_json::Value>(first_line).ok()?["data"]["format"].as_u64()
}
