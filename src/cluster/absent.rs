//! Stands in for the cluster in a build without the `temporal` feature. A run that has ended there can still be read.

use super::{Cluster, Worker};
use crate::error::RequestError;
use crate::facts::RunId;
use crate::runner::{NewRun, ResumeRequest};
use crate::workspace::Workspace;
use crate::{control, store};

fn absent<T>() -> Result<T, RequestError> {
    Err(RequestError::Usage(
        "this autopilot was built without Temporal\n  install it with --features temporal".to_owned(),
    ))
}

#[derive(Clone)]
enum Never {}

/// There are no values of this type.
#[derive(Clone)]
pub struct Mirror {
    pub checkout: Workspace,
    pub id: RunId,
    pub cluster: Cluster,
    never: Never,
}

impl Mirror {
    pub fn of(checkout: &Workspace, id: &RunId) -> Result<Option<Self>, RequestError> {
        if store::is_on_cluster(checkout, id) && store::is_running(checkout, id) {
            absent()
        } else {
            Ok(None)
        }
    }

    pub fn on(_: Cluster, _: &Workspace, _: &RunId) -> Result<Self, RequestError> {
        absent()
    }

    pub fn is_running(&self) -> bool {
        match self.never {}
    }

    pub async fn refresh(&self) -> Result<(), RequestError> {
        match self.never {}
    }

    pub async fn refresh_or_make_local(&self) -> Result<(), RequestError> {
        match self.never {}
    }

    pub async fn workflows_end(&self) -> Option<String> {
        match self.never {}
    }

    pub async fn push_branch(&self) -> Result<(), RequestError> {
        match self.never {}
    }

    pub async fn fetch_results(&self) -> Result<Option<String>, RequestError> {
        match self.never {}
    }

    pub async fn start(&self, _: &NewRun) -> Result<u64, RequestError> {
        match self.never {}
    }

    pub async fn resume(
        &self,
        _: impl Fn() -> Result<ResumeRequest, RequestError>,
    ) -> Result<u64, RequestError> {
        match self.never {}
    }
}

pub enum Follower {}

impl Follower {
    pub async fn new(mirror: Mirror) -> Result<Self, RequestError> {
        match mirror.never {}
    }

    pub async fn wait(&mut self) -> Result<Option<String>, RequestError> {
        match *self {}
    }
}

pub async fn work(_: Worker) -> Result<(), RequestError> {
    absent()
}

pub async fn adopt_all(_: &Workspace, _: &Cluster) -> Result<(), RequestError> {
    absent()
}

pub async fn refresh_all(_: &Workspace) -> Result<(), RequestError> {
    Ok(())
}

pub async fn steer<T>(
    checkout: &Workspace,
    id: &RunId,
    act: impl AsyncFnOnce() -> Result<T, RequestError>,
) -> Result<T, RequestError> {
    if store::is_on_cluster(checkout, id) { absent() } else { act().await }
}

pub async fn stop(checkout: &Workspace, id: &RunId) -> Result<bool, RequestError> {
    steer(checkout, id, async || control::stop(checkout, id).await).await
}
