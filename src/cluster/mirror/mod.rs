//! A run of a cluster, as the repository that it was sent from has it.
//!
//! Every view works on the mirror as on any run.

mod bulk;
mod open;
mod steering;

use std::fs;
use std::time::Duration;

pub use self::bulk::{adopt_all, refresh_all};
use self::open::{Open, marker};
pub use self::steering::{steer, stop};
use super::Cluster;
use super::temporal::Server;
use crate::disk::At;
use crate::engine::Status;
use crate::error::RequestError;
use crate::facts::RunId;
use crate::runner::{NewRun, ResumeRequest, without_process};
use crate::workspace::{Remote, Workspace};
use crate::{journal, store};

#[derive(Clone)]
pub struct Mirror {
    pub checkout: Workspace,
    pub id: RunId,
    pub cluster: Cluster,
}

impl Mirror {
    /// `None` for a run that is not on a cluster.
    pub fn of(checkout: &Workspace, id: &RunId) -> Result<Option<Self>, RequestError> {
        Ok(marker(checkout, id)?.map(|it| Self {
            checkout: checkout.clone(),
            id: id.clone(),
            cluster: it.cluster,
        }))
    }

    /// Of a run that need not be known here yet.
    pub fn on(cluster: Cluster, checkout: &Workspace, id: &RunId) -> Result<Self, RequestError> {
        if !store::is_on_cluster(checkout, id) && journal::last_written(&checkout.run_dir(id)).is_some() {
            return Err(RequestError::Usage(format!(
                "run `{id}` exists here, and not on a cluster\n  choose another id"
            )));
        }
        Ok(Self { checkout: checkout.clone(), id: id.clone(), cluster })
    }

    pub async fn refresh(&self) -> Result<(), RequestError> {
        self.open().await?.pull().await
    }

    /// Refreshes it. If the remote no longer has the run, what is here becomes a run like any other.
    pub async fn refresh_or_make_local(&self) -> Result<(), RequestError> {
        let mut open = self.open().await?;
        if open.try_pull().await? {
            return Ok(());
        }
        let marker = self.checkout.run_dir(&self.id).join(store::CLUSTER_FILE);
        Ok(fs::remove_file(&marker).at("remove", &marker)?)
    }

    /// How its workflow has ended, if Temporal says so at once.
    pub async fn workflows_end(&self) -> Option<String> {
        let progress = async { Server::connect(&self.cluster).await?.progress(&self.id).await };
        tokio::time::timeout(Duration::from_secs(2), progress).await.ok()?.ok()?.end
    }

    /// Its worker has tried that too, but could tell nobody if it failed.
    pub async fn push_branch(&self) -> Result<(), RequestError> {
        let report = store::stored_report(&self.checkout, &self.id)?;
        let Some((branch, commit)) = report.branch.zip(report.commit) else { return Ok(()) };
        Ok(Remote::new(&self.checkout, &self.cluster.remote).push_branch(&branch, &commit).await?)
    }

    pub fn is_running(&self) -> bool {
        store::is_running(&self.checkout, &self.id)
    }

    /// Starts the run or, if the remote has it, goes on with it. Gives how many records it had before.
    pub async fn start(&self, request: &NewRun) -> Result<u64, RequestError> {
        let (server, mut open) = (Server::connect(&self.cluster).await?, self.open().await?);
        let is_new = !open.try_pull().await?;
        if is_new && open.replica.base.is_none() {
            let sent =
                open.amend(async || without_process::start(&self.checkout, &self.id, request).await).await;
            let explained = |refusal: RequestError| match refusal {
                RequestError::Harness(_) if self.checkout.is_shallow() => refusal.with_advice(
                    "this clone is shallow; unless the remote has its history: git fetch --unshallow".into(),
                ),
                other => other,
            };
            if sent.map_err(explained)? {
                return self.signal_workflow(&server).await.map(|()| 0);
            }
        }
        if is_new {
            open.pull().await?;
        }
        // Its pass would say nothing of this checkout.
        let report = open.replica.report()?;
        if ![report.start_tree, report.tree].contains(&self.checkout.snapshot().await?) {
            return Err(store::taken(&self.id, "on another tree"));
        }
        self.go_on(&server, open, || without_process::continuing(&self.checkout, &self.id, request)).await
    }

    pub async fn resume(
        &self,
        resume_request: impl Fn() -> Result<ResumeRequest, RequestError>,
    ) -> Result<u64, RequestError> {
        let (server, mut open) = (Server::connect(&self.cluster).await?, self.open().await?);
        open.pull().await?;
        self.go_on(&server, open, resume_request).await
    }

    /// `open` has just been pulled.
    async fn go_on(
        &self,
        server: &Server,
        mut open: Open,
        resume_request: impl Fn() -> Result<ResumeRequest, RequestError>,
    ) -> Result<u64, RequestError> {
        loop {
            let (id, resume_request, mut records) = (&self.id, resume_request()?, 0);
            journal::read(&self.checkout.run_dir(id), |record| records = record.seq)?;
            let is_running = self.is_running();
            if is_running && resume_request.asks_for_changes() {
                let advice =
                    format!("send its agent a message with `autopilot send {id}`, or stop the run first");
                return Err(RequestError::obstacle(format!("run `{id}` is still running"), advice));
            } else if open.replica.report()?.status == Status::Passed && !resume_request.asks_for_changes() {
                return Ok(records);
            } else if is_running
                || open.amend(async || without_process::resume(&self.checkout, id, resume_request)).await?
            {
                return self.signal_workflow(server).await.map(|()| records);
            }
            open.pull().await?;
        }
    }

    async fn signal_workflow(&self, server: &Server) -> Result<(), RequestError> {
        let advice =
            format!("the run is safe on the remote; to hand it to a worker: autopilot resume {}", self.id);
        server.signal_workflow(&self.id).await.map_err(|refusal| refusal.with_advice(advice))
    }

    /// Brings the branch and the evidence of a run that has ended. Gives a warning if the branch could not be moved.
    pub async fn fetch_results(&self) -> Result<Option<String>, RequestError> {
        let mut open = self.open().await?;
        let (report, is_new) = (open.replica.report()?, open.marker.brought != open.marker.state);
        let (dir, mut warning) = (store::evidence_dir(&self.checkout, &report), None);
        if report.status == Status::Running {
            return Ok(None);
        }
        if let Some((branch, commit)) = report.branch.as_ref().zip(report.commit.as_ref()).filter(|_| is_new)
            && let Err(error) = self.checkout.advance_branch(branch, commit).await
        {
            warning = Some(format!(
                "branch {branch} was not moved, and the run's result is commit {commit}: {error}"
            ));
        }
        if (is_new || !dir.exists()) && !self.checkout.is_tracked(&dir).await? {
            store::write_evidence(&self.checkout, &report).await?;
        }
        open.marker.brought.clone_from(&open.replica.base);
        open.note(open.replica.base.clone()).map(|()| warning)
    }
}
