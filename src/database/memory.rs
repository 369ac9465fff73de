//! Notes that agents keep for later runs in the same repository.

use std::path::Path;

use rusqlite::{Row, params};

use super::{Database, Error, quoted_words};

const MIGRATIONS: &[&str] = &["
    CREATE TABLE notes (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        key TEXT NOT NULL UNIQUE COLLATE NOCASE,
        content TEXT NOT NULL,
        run_id TEXT NOT NULL,
        stored_on TEXT NOT NULL DEFAULT CURRENT_DATE
    );
    CREATE VIRTUAL TABLE words USING fts5(key, content, content = notes, content_rowid = id, tokenize = porter);
    CREATE TRIGGER stored AFTER INSERT ON notes BEGIN
        INSERT INTO words (rowid, key, content) VALUES (new.id, new.key, new.content);
    END;
    CREATE TRIGGER forgotten AFTER DELETE ON notes BEGIN
        INSERT INTO words (words, rowid, key, content) VALUES ('delete', old.id, old.key, old.content);
    END"];

pub struct Memory(Database);

pub struct Note {
    pub key: String,
    pub content: String,
    pub run_id: String,
    pub stored_on: String,
}

fn note(row: &Row<'_>) -> rusqlite::Result<Note> {
    Ok(Note {
        key: row.get("key")?,
        content: row.get("content")?,
        run_id: row.get("run_id")?,
        stored_on: row.get("stored_on")?,
    })
}

impl Memory {
    pub fn new(dir: &Path) -> Self {
        Self(Database::new(dir.join("memory.db"), MIGRATIONS, false))
    }

    /// In place of any note with that key.
    pub fn store(&self, key: &str, content: &str, run_id: &str) -> Result<(), Error> {
        self.0.write(|db| {
            db.prepare_cached("DELETE FROM notes WHERE key = ?")?.execute([key])?;
            let insert = "INSERT INTO notes (key, content, run_id) VALUES (?, ?, ?)";
            db.prepare_cached(insert)?.execute([key, content, run_id]).map(drop)
        })
    }

    /// Says whether there was such a note.
    pub fn forget(&self, key: &str) -> Result<bool, Error> {
        self.0.write(|db| Ok(db.execute("DELETE FROM notes WHERE key = ?", [key])? > 0))
    }

    pub fn by_key(&self, key: &str) -> Result<Vec<Note>, Error> {
        self.0.read(|db| {
            db.prepare_cached("SELECT * FROM notes WHERE key = ?")?.query_map([key], note)?.collect()
        })
    }

    /// The notes that fit best or, for a query with no word in it, the latest.
    pub fn search(&self, query: &str, limit: u32) -> Result<Vec<Note>, Error> {
        let latest = "SELECT * FROM notes WHERE ? = '' ORDER BY id DESC LIMIT ?";
        let best = "SELECT notes.* FROM words JOIN notes ON id = words.rowid WHERE words MATCH ? ORDER BY rank LIMIT ?";
        let words = quoted_words(query).join(" OR ");
        let select = if words.is_empty() { latest } else { best };
        self.0.read(|db| db.prepare_cached(select)?.query_map(params![words, limit], note)?.collect())
    }
}
