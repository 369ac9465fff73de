//! A run's entry of the list, kept beside its journal so that `list` need not read that. It can be deleted at any time.

use std::fs;
use std::path::Path;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::places::is_on_cluster;
use super::runs::report;
use crate::engine::Status;
use crate::error::RequestError;
use crate::evidence::{Listing, Report};
use crate::facts::RunId;
use crate::workspace::Workspace;
use crate::{disk, journal};

const FILE: &str = "listing.json";
/// It has the time of the run's last event, so it lapses when the run goes on.
const DISMISSED_FILE: &str = "dismissed";

/// The version of autopilot that made it, and the journal's time and length.
type Key = (String, Option<(SystemTime, u64)>);

#[derive(Serialize, Deserialize)]
struct Cached {
    key: Key,
    listing: Listing,
}

fn key(run_dir: &Path) -> Key {
    (env!("CARGO_PKG_VERSION").to_owned(), journal::stamp(run_dir))
}

fn write(run_dir: &Path, key: Key, report: &Report) -> Listing {
    let cached = Cached { key, listing: Listing::of(report) };
    let _ = disk::replace(&run_dir.join(FILE), serde_json::json!(cached).to_string());
    cached.listing
}

/// For the holder of the run's lock.
pub fn save_listing(run_dir: &Path, report: &Report) {
    write(run_dir, key(run_dir), report);
}

pub fn listing(checkout: &Workspace, id: &RunId) -> Result<Listing, RequestError> {
    let dir = checkout.run_dir(id);
    // Taken before the reading, so that what is added meanwhile makes the cache stale.
    let key = key(&dir);
    let cached = fs::read(dir.join(FILE)).ok().and_then(|json| serde_json::from_slice::<Cached>(&json).ok());
    // A process can die without a word in the journal.
    let is_alive = || checkout.is_live(id) || is_on_cluster(checkout, id);
    let holds = |it: &Cached| it.key == key && (it.listing.status != Status::Running || is_alive());
    match cached.filter(holds) {
        Some(cached) => Ok(cached.listing),
        None => Ok(write(&dir, key, &report(checkout, id)?)),
    }
}

/// Takes the run out of those that need a person, as it stands now.
pub fn dismiss(checkout: &Workspace, id: &RunId) -> Result<(), RequestError> {
    Ok(disk::replace(
        &checkout.run_dir(id).join(DISMISSED_FILE),
        listing(checkout, id)?.updated_at.to_rfc3339(),
    )?)
}

pub fn is_dismissed(checkout: &Workspace, listing: &Listing) -> bool {
    let noted = fs::read_to_string(checkout.run_dir(&listing.run_id).join(DISMISSED_FILE));
    noted.is_ok_and(|time| time == listing.updated_at.to_rfc3339())
}
