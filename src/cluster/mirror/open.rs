//! A mirror's files, and the marker that says which state on the remote they match.

use std::fs::{self, File};

use serde::{Deserialize, Serialize};

use super::Mirror;
use crate::cluster::Cluster;
use crate::cluster::replica::Replica;
use crate::disk::{self, At};
use crate::error::RequestError;
use crate::facts::{Commit, RunId};
use crate::workspace::{self, Workspace};
use crate::{journal, store};

#[derive(Clone, Serialize, Deserialize)]
pub struct Marker {
    pub cluster: Cluster,
    /// The state that the files match. There is none while they are being changed.
    pub state: Option<Commit>,
    /// The state whose branch and evidence have been brought home.
    pub brought: Option<Commit>,
}

/// The mirror while no other process touches it.
pub struct Open {
    pub replica: Replica,
    pub marker: Marker,
    _lock: File,
}

impl Open {
    pub fn note(&mut self, state: Option<Commit>) -> Result<(), RequestError> {
        self.marker.state = state;
        let path = self.replica.checkout.run_dir(&self.replica.id).join(store::CLUSTER_FILE);
        Ok(disk::replace(&path, serde_json::json!(self.marker).to_string())?)
    }

    pub async fn catch_up(&mut self) -> Result<bool, RequestError> {
        let is_there = self.replica.catch_up().await?;
        is_there.then(|| self.note(self.replica.base.clone())).transpose().map(|_| is_there)
    }

    /// False if the remote has no such run.
    pub async fn try_pull(&mut self) -> Result<bool, RequestError> {
        self.replica.remote.fetch(std::slice::from_ref(&self.replica.id)).await?;
        self.catch_up().await
    }

    pub async fn pull(&mut self) -> Result<(), RequestError> {
        if self.try_pull().await? {
            return Ok(());
        }
        let id = &self.replica.id;
        Err(RequestError::obstacle(
            format!("run `{id}` is not on its remote"),
            format!(
                "check that --remote is the one that the run was sent to; to remove the local copy: autopilot clean {id}"
            ),
        ))
    }

    /// Has `change` add to the journal, and pushes that. False if another has been quicker, and nothing was changed.
    pub async fn amend(
        &mut self,
        change: impl AsyncFnOnce() -> Result<(), RequestError>,
    ) -> Result<bool, RequestError> {
        let before = self.replica.base.clone();
        self.note(None)?;
        let pushed = async {
            change().await?;
            let start = journal::start(&self.replica.checkout.run_dir(&self.replica.id))?;
            self.replica.push(start.and_then(|start| start.head).filter(|_| before.is_none())).await
        };
        let pushed = pushed.await;
        if !matches!(pushed, Ok(true)) {
            self.replica.base = None;
            let Replica { checkout, id, .. } = &self.replica;
            let Some(before) = before else {
                checkout.release_all(id).await?;
                let dir = checkout.run_dir(id);
                fs::remove_dir_all(&dir).at("remove", &dir)?;
                return pushed;
            };
            self.replica.restore_from(before).await?;
        }
        self.note(self.replica.base.clone()).and(pushed)
    }
}

pub fn marker(checkout: &Workspace, id: &RunId) -> Result<Option<Marker>, RequestError> {
    let path = checkout.run_dir(id).join(store::CLUSTER_FILE);
    let read = || fs::read(&path).and_then(|json| Ok(serde_json::from_slice(&json)?)).at("read", &path);
    Ok(store::is_on_cluster(checkout, id).then(read).transpose()?)
}

impl Mirror {
    pub(super) async fn open(&self) -> Result<Open, RequestError> {
        let path = self.checkout.lock_file(&format!("mirror.{}", self.id));
        let lock = workspace::wait_for_lock_file(&path).await?;
        let (state, brought) =
            marker(&self.checkout, &self.id)?.map(|it| (it.state, it.brought)).unwrap_or_default();
        let replica =
            Replica::new(self.checkout.clone(), self.id.clone(), &self.cluster.remote, state.clone());
        Ok(Open { replica, marker: Marker { cluster: self.cluster.clone(), state, brought }, _lock: lock })
    }
}
