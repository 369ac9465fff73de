//! A full-text index of some folders, by passage. It is a cache: only files that have changed are read again.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rusqlite::{Row, Transaction, params};

use super::{Database, Error, quoted_words};
use crate::facts::Digest;
use crate::secrets::Secrets;
use crate::text;

pub const MAX_FILES: usize = 100_000;
/// A passage ends at the first blank line, line's end or space after this many bytes.
const PASSAGE_BYTES: [usize; 3] = [400, 1200, 2000];
/// A passage's rowid is its file's id, and then its number in these many bits.
const PASSAGE_BITS: u32 = 22;

const MIGRATIONS: &[&str] = &["
    CREATE TABLE files (id INTEGER PRIMARY KEY, path TEXT NOT NULL UNIQUE, stamp TEXT NOT NULL);
    CREATE VIRTUAL TABLE passages USING fts5(path, text, line UNINDEXED, tokenize = porter)"];

pub struct Knowledge {
    database: Database,
    /// Each as results name it, and where it is.
    folders: Vec<(String, PathBuf)>,
}

pub struct Passage {
    pub path: String,
    /// Its first, counted from 1.
    pub line: u32,
    pub text: String,
}

impl Knowledge {
    /// Each set of folders has an index of its own in `dir`.
    pub fn new(dir: &Path, folders: Vec<(String, PathBuf)>) -> Self {
        let name = format!("knowledge-{:.16}.db", Digest::of(format!("{folders:?}")));
        Self { database: Database::new(dir.join(name), MIGRATIONS, false), folders }
    }

    /// What git would ignore, hidden files and links are left out, and so is whatever has the name `skipped`.
    fn files(&self, skipped: &'static str) -> Result<BTreeMap<String, (PathBuf, String)>, String> {
        let mut files = BTreeMap::new();
        for (name, dir) in &self.folders {
            let mut walk = ignore::WalkBuilder::new(dir);
            let entries =
                walk.ignore(false).filter_entry(move |entry| entry.file_name() != skipped).build().flatten();
            for entry in entries.filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file())) {
                let (Ok(found), Ok(below)) = (entry.metadata(), entry.path().strip_prefix(dir)) else {
                    continue;
                };
                let shown =
                    PathBuf::from_iter(Path::new(name).iter().filter(|part| *part != ".").chain(below));
                files.insert(shown.display().to_string(), (entry.into_path(), stamp(&found)));
                if files.len() > MAX_FILES {
                    return Err(format!("the folders hold more than {MAX_FILES} files"));
                }
            }
        }
        Ok(files)
    }

    /// Brings the index in step with the folders.
    pub fn refresh(&self, skipped: &'static str, secrets: &Secrets) -> Result<(), String> {
        let mut files = BTreeMap::from_iter(
            self.files(skipped)?.into_iter().map(|(name, file)| (secrets.redact(&name).into_owned(), file)),
        );
        let update = |db: &Transaction<'_>| {
            let mut known = db.prepare("SELECT id, path, stamp FROM files")?;
            let known = known.query_map([], |row| <(i64, String, String)>::try_from(row))?;
            for (id, path, stamp) in known.collect::<Result<Vec<_>, _>>()? {
                if files.get(&path).is_some_and(|(_, now)| *now == stamp) {
                    files.remove(&path);
                } else {
                    db.prepare_cached("DELETE FROM files WHERE id = ?")?.execute([id])?;
                    let rows = [id << PASSAGE_BITS, (id + 1) << PASSAGE_BITS];
                    db.prepare_cached("DELETE FROM passages WHERE rowid >= ? AND rowid < ?")?
                        .execute(rows)?;
                }
            }
            for (name, (path, stamp)) in &files {
                let id = db
                    .prepare_cached("INSERT INTO files (path, stamp) VALUES (?, ?)")?
                    .insert([name, stamp])?;
                // What is no text is listed all the same, so that it is not read again.
                let text = text::read(path).ok().filter(|text| !text.contains('\0')).unwrap_or_default();
                let text = secrets.redact_keeping_lines(&text);
                for (row, (line, passage)) in (id << PASSAGE_BITS..).zip(passages(&text)) {
                    let insert = "INSERT INTO passages (rowid, path, text, line) VALUES (?, ?, ?, ?)";
                    db.prepare_cached(insert)?.execute(params![row, name, passage, line])?;
                }
            }
            Ok(())
        };
        self.database.write(update).map_err(|error| error.to_string())
    }

    /// Passages with all the words come first, and then those with some, each lot by BM25.
    pub fn search(&self, query: &str, limit: u32) -> Result<Vec<Passage>, Error> {
        let select = "SELECT path, line, text FROM
            (SELECT rowid AS id, bm25(passages, 2) AS score FROM passages WHERE passages MATCH ? ORDER BY score LIMIT ?)
            CROSS JOIN passages ON passages.rowid = id ORDER BY score";
        let passage = |row: &Row<'_>| Ok(Passage { path: row.get(0)?, line: row.get(1)?, text: row.get(2)? });
        let words = quoted_words(query);
        self.database.read(|db| {
            let mut found: Vec<Passage> = Vec::new();
            for operator in [" AND ", " OR "].into_iter().take(words.len()) {
                let mut select = db.prepare_cached(select)?;
                for more in select.query_map(params![words.join(operator), limit], passage)? {
                    let more = more?;
                    if !found
                        .iter()
                        .any(|it| (&it.path, it.line, &it.text) == (&more.path, more.line, &more.text))
                    {
                        found.push(more);
                    }
                }
                if found.len() >= limit as usize {
                    break;
                }
            }
            found.truncate(limit as usize);
            Ok(found)
        })
    }
}

/// The time of its last change can't be set back, as `cp -p` sets that of its last write.
fn stamp(file: &Metadata) -> String {
    format!("{} {} {}.{}", file.ino(), file.len(), file.ctime(), file.ctime_nsec())
}

/// Each with the number of its first line. A heading starts a new one.
fn passages(text: &str) -> Vec<(u32, &str)> {
    let (mut all, mut open, mut at, mut line) = (Vec::new(), None::<(u32, usize)>, 0, 1);
    for word in text.split_inclusive(char::is_whitespace) {
        let (before, is_word) = (&text[..at], !word.trim().is_empty());
        let breaks = [before.ends_with("\n\n"), before.ends_with('\n'), true];
        let is_due = |&mut (_, start): &mut (u32, usize)| {
            let is_long =
                breaks.into_iter().zip(PASSAGE_BYTES).any(|(is_break, size)| is_break && at - start >= size);
            is_long || (breaks[0] && word.starts_with('#'))
        };
        all.extend(open.take_if(is_due).map(|(first, start)| (first, text[start..at].trim_end())));
        open = open.or(is_word.then_some((line, at)));
        (at, line) = (at + word.len(), line + u32::from(word.ends_with('\n')));
    }
    all.extend(open.map(|(first, start)| (first, text[start..].trim_end())));
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passages_know_their_lines_and_lose_no_word() {
        assert_eq!(passages("\n# A\n\none\n\n## B\ntwo\n"), [(2, "# A\n\none"), (6, "## B\ntwo")]);
        let long = "word ".repeat(1000);
        let pieces = passages(&long);
        assert_eq!(
            Vec::from_iter(pieces.iter().map(|(line, text)| (*line, text.len()))),
            [(1, 1999), (1, 1999), (1, 999)]
        );
    }

    #[test]
    fn the_index_follows_its_folder_and_a_query_is_only_words() {
        let dir = tempfile::tempdir().unwrap();
        let write =
            |name: &str, text: &str| crate::disk::replace(&dir.path().join("docs").join(name), text).unwrap();
        let knowledge = Knowledge::new(dir.path(), vec![("./docs/".into(), dir.path().join("docs"))]);
        let found = |query: &str| {
            knowledge.refresh("out", &Secrets::new(&[], [])).unwrap();
            Vec::from_iter(
                knowledge.search(query, 5).unwrap().iter().map(|it| format!("{}:{}", it.path, it.line)),
            )
        };
        write("a.md", "retries");
        write("b.md", "\u{feff}# Title\r\n\r\n# Retrying payments\r\n");
        for name in [".env", "out/c.md"].iter() {
            write(name, "retry payment");
        }
        assert_eq!(found("how is a \"payment NEAR( retried* OR"), ["docs/b.md:3", "docs/a.md:1"]);
        write("a.md", "refunds");
        std::fs::remove_file(dir.path().join("docs/b.md")).unwrap();
        assert_eq!((found("retry").len(), found("refund").len(), found("\"*").len()), (0, 1, 0));
    }
}
