//! Many mirrors at once, with one question to each remote and one fetch.

use std::collections::BTreeMap;

use super::{Mirror, marker};
use crate::cluster::Cluster;
use crate::engine::Status;
use crate::error::RequestError;
use crate::facts::{Commit, RunId};
use crate::store;
use crate::workspace::{Remote, Workspace};

/// Refreshes the mirrors of all runs that have not passed.
pub async fn refresh_all(checkout: &Workspace) -> Result<(), RequestError> {
    let mut by_remote = BTreeMap::<String, Vec<Mirror>>::new();
    for id in store::run_ids(checkout) {
        let is_open = |_: &Mirror| store::listing(checkout, &id).is_ok_and(|it| it.status != Status::Passed);
        if let Some(mirror) = Mirror::of(checkout, &id)?.filter(is_open) {
            by_remote.entry(mirror.cluster.remote.clone()).or_default().push(mirror);
        }
    }
    for (url, mirrors) in by_remote {
        let remote = Remote::new(checkout, &url);
        catch_up(&remote, &remote.states("*").await?, mirrors).await?;
    }
    Ok(())
}

/// Mirrors every run of the cluster, whoever has sent it.
pub async fn adopt_all(checkout: &Workspace, cluster: &Cluster) -> Result<(), RequestError> {
    let remote = Remote::new(checkout, &cluster.remote);
    let states = remote.states("*").await?;
    let mirrors = states.keys().filter_map(|id| Mirror::on(cluster.clone(), checkout, id).ok()).collect();
    catch_up(&remote, &states, mirrors).await
}

async fn catch_up(
    remote: &Remote,
    states: &BTreeMap<RunId, Commit>,
    mut mirrors: Vec<Mirror>,
) -> Result<(), RequestError> {
    let known = |it: &Mirror| marker(&it.checkout, &it.id).ok().flatten().and_then(|marker| marker.state);
    mirrors.retain(|it| states.get(&it.id).is_some_and(|state| known(it).as_ref() != Some(state)));
    // Another process that fetched meanwhile could make this one take an older state for the latest.
    for batch in mirrors.chunks(100) {
        let mut opened = Vec::new();
        for mirror in BTreeMap::from_iter(batch.iter().map(|it| (&it.id, it))).values() {
            opened.push(mirror.open().await?);
        }
        remote.fetch(&Vec::from_iter(batch.iter().map(|it| it.id.clone()))).await?;
        for mut open in opened {
            open.catch_up().await?;
        }
    }
    Ok(())
}
