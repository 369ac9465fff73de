//! The pool's tables: teammates, what they have been sent, and what came of it.
//!
//! No status is stored. A message is open until it has an outcome, and the rest follows from locks and journals.

use std::marker::PhantomData;
use std::path::Path;

use rusqlite::types::Type;
use rusqlite::{OptionalExtension, Row, params};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::{Database, Error};
use crate::facts::{Finding, Subagent, Timestamp};

const MIGRATIONS: &[&str] = &["
    CREATE TABLE teammates (
        name TEXT PRIMARY KEY COLLATE NOCASE,
        spec TEXT NOT NULL,
        session_id TEXT
    );
    CREATE TABLE messages (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        teammate TEXT NOT NULL COLLATE NOCASE REFERENCES teammates ON DELETE CASCADE,
        text TEXT NOT NULL,
        sent_at TEXT NOT NULL,
        run_id TEXT NOT NULL UNIQUE,
        is_withdrawn INTEGER NOT NULL DEFAULT 0,
        outcome TEXT,
        is_notified INTEGER NOT NULL DEFAULT 0,
        notify_failure TEXT
    );
    CREATE INDEX messages_by_teammate ON messages (teammate, id);
    CREATE TABLE subagents (
        teammate TEXT NOT NULL COLLATE NOCASE REFERENCES teammates ON DELETE CASCADE,
        id TEXT NOT NULL,
        subagent TEXT NOT NULL,
        UNIQUE (teammate, id)
    );
    CREATE TABLE findings (
        teammate TEXT NOT NULL COLLATE NOCASE REFERENCES teammates ON DELETE CASCADE,
        finding TEXT NOT NULL,
        UNIQUE (teammate, finding)
    )"];

/// It keeps a teammate's spec and a message's outcome as JSON, and knows no more of them.
pub struct Tables<Spec, Outcome>(Database, PhantomData<(Spec, Outcome)>);

pub struct Teammate<Spec> {
    pub name: String,
    pub spec: Spec,
    pub session_id: Option<String>,
}

pub struct Message<Outcome> {
    pub text: String,
    pub sent_at: Timestamp,
    pub run_id: String,
    /// A person has asked for it not to be worked on any more.
    pub is_withdrawn: bool,
    pub outcome: Option<Outcome>,
    pub is_notified: bool,
    pub notify_failure: Option<String>,
}

/// What a run has added to what the pool holds of its teammate.
pub struct Learned<'a> {
    pub session_id: Option<&'a str>,
    pub subagents: &'a [Subagent],
    pub findings: Vec<&'a Finding>,
}

fn parsed<T: DeserializeOwned>(row: &Row<'_>, column: &str) -> rusqlite::Result<T> {
    let text: Option<String> = row.get(column)?;
    serde_json::from_str(text.as_deref().unwrap_or("null"))
        .map_err(|error| rusqlite::Error::FromSqlConversionFailure(0, Type::Text, error.into()))
}

fn teammate<Spec: DeserializeOwned>(row: &Row<'_>) -> rusqlite::Result<Teammate<Spec>> {
    Ok(Teammate { name: row.get("name")?, spec: parsed(row, "spec")?, session_id: row.get("session_id")? })
}

fn message<Outcome: DeserializeOwned>(row: &Row<'_>) -> rusqlite::Result<Message<Outcome>> {
    Ok(Message {
        text: row.get("text")?,
        sent_at: row.get("sent_at")?,
        run_id: row.get("run_id")?,
        is_withdrawn: row.get("is_withdrawn")?,
        outcome: parsed(row, "outcome")?,
        is_notified: row.get("is_notified")?,
        notify_failure: row.get("notify_failure")?,
    })
}

impl<Spec: Serialize + DeserializeOwned, Outcome: Serialize + DeserializeOwned> Tables<Spec, Outcome> {
    pub fn new(dir: &Path) -> Self {
        Self(Database::new(dir.join("pool.db"), MIGRATIONS, true), PhantomData)
    }

    fn all<T>(
        &self,
        select: &str,
        key: &str,
        each: impl Fn(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>, Error> {
        self.0.read(|db| db.prepare_cached(select)?.query_map([key], each)?.collect())
    }

    fn change(&self, statement: &str, values: impl rusqlite::Params) -> Result<usize, Error> {
        self.0.write(|db| db.execute(statement, values))
    }

    pub fn names(&self) -> Result<Vec<String>, Error> {
        self.0.read(|db| {
            db.prepare("SELECT name FROM teammates ORDER BY name")?.query_map([], |row| row.get(0))?.collect()
        })
    }

    pub fn teammate(&self, name: &str) -> Result<Option<Teammate<Spec>>, Error> {
        Ok(self.all("SELECT * FROM teammates WHERE name = ?", name, teammate)?.pop())
    }

    /// One that is there already stays as it is.
    pub fn add(&self, name: &str, spec: &Spec) -> Result<(), Error> {
        self.change(
            "INSERT OR IGNORE INTO teammates (name, spec) VALUES (?, ?)",
            [name, &json!(spec).to_string()],
        )
        .map(drop)
    }

    pub fn remove(&self, name: &str) -> Result<(), Error> {
        self.change("DELETE FROM teammates WHERE name = ?", [name]).map(drop)
    }

    pub fn send(&self, name: &str, text: &str, at: Timestamp, run_id: &str) -> Result<(), Error> {
        let insert = "INSERT INTO messages (teammate, text, sent_at, run_id) VALUES (?, ?, ?, ?)";
        self.change(insert, params![name, text, at, run_id]).map(drop)
    }

    /// The oldest first.
    pub fn messages(&self, name: &str) -> Result<Vec<Message<Outcome>>, Error> {
        self.all("SELECT * FROM messages WHERE teammate = ? ORDER BY id", name, message)
    }

    pub fn message(&self, run_id: &str) -> Result<Option<Message<Outcome>>, Error> {
        Ok(self.all("SELECT * FROM messages WHERE run_id = ?", run_id, message)?.pop())
    }

    /// The oldest message that is not done with. If there is none, `retire` is called before another can be sent.
    pub fn next(&self, name: &str, retire: impl FnOnce()) -> Result<Option<Message<Outcome>>, Error> {
        self.0.write(|db| {
            let select = "SELECT * FROM messages WHERE teammate = ? AND NOT is_notified ORDER BY id LIMIT 1";
            let next = db.query_row(select, [name], message).optional()?;
            next.is_none().then(retire);
            Ok(next)
        })
    }

    /// Says how many were open.
    pub fn withdraw(&self, name: &str) -> Result<usize, Error> {
        self.change("UPDATE messages SET is_withdrawn = 1 WHERE teammate = ? AND outcome IS NULL", [name])
    }

    pub fn learn(
        &self,
        name: &str,
        Learned { session_id, subagents, findings }: &Learned<'_>,
    ) -> Result<(), Error> {
        self.0.write(|db| {
            let update = "UPDATE teammates SET session_id = coalesce(?, session_id) WHERE name = ?";
            db.execute(update, params![session_id, name])?;
            for subagent in *subagents {
                let row = [name, &subagent.id, &json!(subagent).to_string()];
                db.execute("INSERT OR IGNORE INTO subagents VALUES (?, ?, ?)", row)?;
            }
            let insert = |it| {
                db.execute("INSERT OR IGNORE INTO findings VALUES (?, ?)", [name, &json!(it).to_string()])
            };
            findings.iter().try_for_each(|finding| insert(finding).map(drop))
        })
    }

    pub fn close(&self, run_id: &str, outcome: &Outcome) -> Result<(), Error> {
        self.change("UPDATE messages SET outcome = ? WHERE run_id = ?", [&json!(outcome).to_string(), run_id])
            .map(drop)
    }

    pub fn mark_as_notified(&self, run_id: &str, failure: Option<&str>) -> Result<(), Error> {
        self.change(
            "UPDATE messages SET is_notified = 1, notify_failure = ? WHERE run_id = ?",
            params![failure, run_id],
        )
        .map(drop)
    }

    pub fn subagents(&self, name: &str) -> Result<Vec<Subagent>, Error> {
        self.all("SELECT * FROM subagents WHERE teammate = ? ORDER BY rowid", name, |row| {
            parsed(row, "subagent")
        })
    }

    pub fn findings(&self, name: &str) -> Result<Vec<Finding>, Error> {
        self.all("SELECT * FROM findings WHERE teammate = ? ORDER BY rowid", name, |row| {
            parsed(row, "finding")
        })
    }
}
