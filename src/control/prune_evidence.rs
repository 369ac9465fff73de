//! Removing old evidence, from the project and from the repository's state.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use chrono::Utc;

use super::clean::CleanOptions;
use crate::disk::At;
use crate::error::RequestError;
use crate::facts::RunId;
use crate::workspace::Workspace;
use crate::{evidence, store};

pub struct Pruned {
    pub name: String,
    /// Whether git tracks any of it, so that its removal has yet to be committed.
    pub was_committed: bool,
}

/// Removes the evidence of the `named` runs or, without any, all that is old and does not prove the checkout as it is.
pub async fn prune_evidence(
    checkout: &Workspace,
    named: &[RunId],
    how: &CleanOptions,
) -> Result<Vec<Pruned>, RequestError> {
    let (places, tree) = ([checkout.evidence_root(), checkout.records_dir()], checkout.snapshot().await?);
    let entries = places.iter().flat_map(|place| fs::read_dir(place).into_iter().flatten().flatten());
    let mut pruned = Vec::new();
    for name in BTreeSet::from_iter(entries.filter_map(|entry| entry.file_name().into_string().ok())) {
        let (id, dirs): (_, [PathBuf; 2]) =
            (RunId(name.clone()), places.clone().map(|place| place.join(&name)));
        // Only what can be read as the evidence of a run that has stopped is taken for evidence.
        let Some(claim) = dirs.iter().find_map(|dir| evidence::claim(dir)) else { continue };
        let is_old = (Utc::now() - claim.ended_at).to_std().unwrap_or_default() >= how.older_than;
        let is_wanted = if named.is_empty() { claim.tree != tree } else { named.contains(&id) };
        if !is_old || !is_wanted || store::is_running(checkout, &id) {
            continue;
        }
        pruned.push(Pruned { name, was_committed: checkout.is_tracked(&dirs[0]).await? });
        let [in_project, record] = dirs;
        if !how.dry_run {
            evidence::InProject::new(in_project, record.clone()).remove()?;
            if record.is_dir() {
                fs::remove_dir_all(&record).at("remove", &record)?;
            }
        }
    }
    Ok(pruned)
}
