//! All of a repository's runs, without reading the journals that have not changed.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use chrono::Utc;
use serde::{Deserialize, Serialize};

use crate::engine::Status;
use crate::evidence::{Listing, Report};
use crate::facts::RunId;
use crate::runner::inbox::{self, Request};
use crate::runner::{Refusal, store};
use crate::workspace::Workspace;
use crate::{disk, journal};

/// It can be deleted at any time.
const CACHE_FILE: &str = "listing.json";

#[derive(Serialize, Deserialize)]
struct Cached {
    /// The version of autopilot that made it, and the journal's time and length.
    key: (String, Option<(SystemTime, u64)>),
    listing: Listing,
}

/// Those that need a person first, and then the latest. One damaged journal does not hide the others.
pub fn listings(
    workspace: &Workspace,
    idle_after: Duration,
    mut damaged: impl FnMut(&Refusal),
) -> Vec<Listing> {
    let (now, ids) = (Utc::now(), store::run_ids(workspace));
    let found = ids.iter().filter_map(|id| listing(workspace, id).inspect_err(&mut damaged).ok());
    let mut listings = Vec::from_iter(found.map(|listing| listing.aged(now, idle_after)));
    listings.iter_mut().for_each(|it| labelled(&workspace.run_dir(&it.run_id), &mut it.labels));
    listings.sort_by_key(|listing| listing.activity);
    listings
}

fn listing(workspace: &Workspace, id: &RunId) -> Result<Listing, Refusal> {
    let dir = workspace.run_dir(id);
    // Taken before the reading, so that what is added meanwhile makes the cache stale.
    let (path, key) = (dir.join(CACHE_FILE), (env!("CARGO_PKG_VERSION").to_owned(), journal::stamp(&dir)));
    let cached = fs::read(&path).ok().and_then(|json| serde_json::from_slice::<Cached>(&json).ok());
    // A process can die without a word in the journal.
    let holds =
        |it: &Cached| it.key == key && (it.listing.status != Status::Running || workspace.is_live(id));
    if let Some(cached) = cached.filter(holds) {
        return Ok(cached.listing);
    }
    let cached = Cached { key, listing: Listing::of(&store::report(workspace, id)?) };
    let _ = disk::replace(&path, serde_json::json!(cached).to_string());
    Ok(cached.listing)
}

pub fn report(workspace: &Workspace, id: &RunId) -> Result<Report, Refusal> {
    let mut report = store::report(workspace, id)?;
    labelled(&workspace.run_dir(id), &mut report.labels);
    Ok(report)
}

/// Adds the labels that are still in the inbox, as they are for good if the run never goes on.
fn labelled(run_dir: &Path, labels: &mut BTreeMap<String, String>) {
    for (_, request) in inbox::requests(run_dir) {
        if let Request::Label { key, value } = request {
            crate::evidence::set_label(labels, &key, &value);
        }
    }
}
