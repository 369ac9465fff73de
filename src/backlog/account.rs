//! What counts against a backlog's total budget.
//!
//! A kill must not grant the budget afresh, and the next night must. So an account stays open until none of its runs has
//! been at work for half a day. It only notes what each run had spent when it joined; the journals have the rest.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::PathBuf;

use chrono::{TimeDelta, Utc};
use serde::{Deserialize, Serialize};

use crate::disk::{self, At, DiskError};
use crate::facts::{RunId, Usd};
use crate::store;
use crate::workspace::Workspace;

const LAPSES_AFTER: TimeDelta = TimeDelta::hours(12);
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Account {
    format: u32,
    spent_before: BTreeMap<RunId, Usd>,
    #[serde(skip)]
    file: PathBuf,
}

impl Account {
    pub fn load(checkout: &Workspace, file: PathBuf) -> Result<Self, DiskError> {
        let mut spent_before = match std::fs::read(&file) {
            Err(error) if error.kind() == ErrorKind::NotFound => BTreeMap::new(),
            read => {
                read.and_then(|json| Ok(serde_json::from_slice::<Self>(&json)?))
                    .at("read", &file)?
                    .spent_before
            }
        };
        let is_recent =
            |id| store::listing(checkout, id).is_ok_and(|run| Utc::now() - run.updated_at < LAPSES_AFTER);
        if !spent_before.keys().any(is_recent) {
            spent_before.clear();
        }
        Ok(Self { format: FORMAT, spent_before, file })
    }

    pub fn spent(&self, checkout: &Workspace) -> Usd {
        let since_joining =
            |(id, &before): (&RunId, &Usd)| (f64::from(spent_by(checkout, id)) - f64::from(before)).max(0.0);
        self.spent_before.iter().map(since_joining).sum::<f64>().into()
    }

    /// To be called before the run can spend anything.
    pub fn add(&mut self, checkout: &Workspace, id: &RunId) -> Result<(), DiskError> {
        if self.spent_before.contains_key(id) {
            return Ok(());
        }
        self.spent_before.insert(id.clone(), spent_by(checkout, id));
        disk::replace_durably(&self.file, serde_json::json!(self).to_string())
    }
}

fn spent_by(checkout: &Workspace, id: &RunId) -> Usd {
    store::stored_report(checkout, id).map(|report| report.spend.counted_usd).unwrap_or_default()
}
