//! A repository's runs as they stand, with what is still in their inboxes.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use chrono::Utc;

use crate::engine::Status;
use crate::error::RequestError;
use crate::evidence::{Activity, Listing, Report};
use crate::facts::RunId;
use crate::store;
use crate::store::inbox::{self, Request};
use crate::workspace::Workspace;

/// Those that need a person first, and then the latest. One damaged journal does not hide the others.
pub fn listings(
    checkout: &Workspace,
    idle_after: Duration,
    mut damaged: impl FnMut(&RequestError),
) -> Vec<Listing> {
    let (now, ids) = (Utc::now(), store::run_ids(checkout));
    let found = ids.iter().filter_map(|id| store::listing(checkout, id).inspect_err(&mut damaged).ok());
    let mut listings = Vec::from_iter(found.map(|listing| listing.aged(now, idle_after)));
    for it in &mut listings {
        labelled(&checkout.run_dir(&it.run_id), &mut it.labels);
        it.needs_person = it.needs_person && !store::is_dismissed(checkout, it);
    }
    let stopped = listings.iter_mut().filter(|it| it.status != Status::Passed);
    for it in stopped.filter(|it| store::is_attached(checkout, &it.run_id)) {
        (it.activity, it.needs_person) = (Activity::Active, false);
    }
    listings.sort_by_key(|listing| (!listing.needs_person, listing.activity));
    listings
}

pub async fn report(checkout: &Workspace, id: &RunId) -> Result<Report, RequestError> {
    let mut report = store::with_changes_so_far(checkout, store::report(checkout, id)?).await;
    labelled(&checkout.run_dir(id), &mut report.labels);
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
