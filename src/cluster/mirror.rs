//! A run of a cluster, as the repository that it was sent from has it.
//!
//! Every view works on the mirror as on any run. A command that steers it does what it always does, and what that
//! has left in the inbox goes to the remote.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::replica::Replica;
use super::{Cluster, Server};
use crate::disk::{self, At};
use crate::engine::{Ending, Reason, Status};
use crate::evidence::Evidence;
use crate::facts::{Commit, RunId};
use crate::journal;
use crate::runner::{self, NewRun, Refusal, Resumption, away, inbox, store};
use crate::workspace::{self, Remote, Workspace};

/// A worker that has not ended its run by then is fenced off.
const STOP_PATIENCE: Duration = Duration::from_secs(20);
const STOP_POLL: Duration = Duration::from_millis(500);

#[derive(Clone, Serialize, Deserialize)]
struct Marker {
    cluster: Cluster,
    /// The state that the files match. There is none while they are being changed.
    state: Option<Commit>,
    /// The state whose branch and evidence have been brought home.
    brought: Option<Commit>,
}

#[derive(Clone)]
pub struct Mirror {
    pub checkout: Workspace,
    pub id: RunId,
    pub cluster: Cluster,
}

/// The mirror while no other process touches it.
struct Open {
    replica: Replica,
    marker: Marker,
    _lock: File,
}

impl Open {
    fn note(&mut self, state: Option<Commit>) -> Result<(), Refusal> {
        self.marker.state = state;
        let path = self.replica.checkout.run_dir(&self.replica.id).join(store::CLUSTER_FILE);
        Ok(disk::replace(&path, serde_json::json!(self.marker).to_string())?)
    }

    async fn catch_up(&mut self) -> Result<bool, Refusal> {
        let is_there = self.replica.catch_up().await?;
        is_there.then(|| self.note(self.replica.base.clone())).transpose().map(|_| is_there)
    }

    async fn pull(&mut self) -> Result<(), Refusal> {
        self.replica.remote.fetch(std::slice::from_ref(&self.replica.id)).await?;
        if self.catch_up().await? {
            return Ok(());
        }
        let id = &self.replica.id;
        Err(Refusal::obstacle(
            format!("run `{id}` is not on its remote"),
            format!(
                "see that --remote is the one that it was sent to; to forget it here: autopilot clean {id}"
            ),
        ))
    }

    /// Has `change` add to the journal, and pushes that. False if another has been quicker, and nothing was changed.
    async fn amend(&mut self, change: impl AsyncFnOnce() -> Result<(), Refusal>) -> Result<bool, Refusal> {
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
                return fs::remove_dir_all(checkout.run_dir(id)).map_err(Into::into).and(pushed);
            };
            self.replica.stand_on(before).await?;
        }
        self.note(self.replica.base.clone()).and(pushed)
    }
}

fn marker(checkout: &Workspace, id: &RunId) -> Result<Option<Marker>, Refusal> {
    let path = checkout.run_dir(id).join(store::CLUSTER_FILE);
    let read = || fs::read(&path).and_then(|json| Ok(serde_json::from_slice(&json)?)).at("read", &path);
    Ok(store::is_away(checkout, id).then(read).transpose()?)
}

impl Mirror {
    /// `None` for a run that is not on a cluster.
    pub fn of(checkout: &Workspace, id: &RunId) -> Result<Option<Self>, Refusal> {
        Ok(marker(checkout, id)?.map(|it| Self {
            checkout: checkout.clone(),
            id: id.clone(),
            cluster: it.cluster,
        }))
    }

    /// Of a run that need not be known here yet.
    pub fn on(cluster: Cluster, checkout: &Workspace, id: &RunId) -> Result<Self, Refusal> {
        if !store::is_away(checkout, id) && journal::last_written(&checkout.run_dir(id)).is_some() {
            return Err(Refusal::Usage(format!(
                "run `{id}` exists here, and not on a cluster\n  choose another id"
            )));
        }
        Ok(Self { checkout: checkout.clone(), id: id.clone(), cluster })
    }

    async fn open(&self) -> Result<Open, Refusal> {
        let path = self.checkout.lock_file(&format!("mirror.{}", self.id));
        let lock = workspace::wait_to_hold(&path).await?;
        let (state, brought) =
            marker(&self.checkout, &self.id)?.map(|it| (it.state, it.brought)).unwrap_or_default();
        let replica =
            Replica::new(self.checkout.clone(), self.id.clone(), &self.cluster.remote, state.clone());
        Ok(Open { replica, marker: Marker { cluster: self.cluster.clone(), state, brought }, _lock: lock })
    }

    pub async fn refresh(&self) -> Result<(), Refusal> {
        self.open().await?.pull().await
    }

    /// Refreshes it. If the remote no longer has the run, what is here becomes a run like any other.
    pub async fn refresh_or_let_go(&self) -> Result<(), Refusal> {
        let mut open = self.open().await?;
        if open.replica.pull().await? {
            return open.note(open.replica.base.clone());
        }
        let marker = self.checkout.run_dir(&self.id).join(store::CLUSTER_FILE);
        Ok(fs::remove_file(&marker).at("remove", &marker)?)
    }

    /// How its workflow has ended, if Temporal says so at once.
    pub async fn workflows_end(&self) -> Option<String> {
        let pulse = async { Server::connect(&self.cluster).await?.pulse(&self.id).await };
        tokio::time::timeout(Duration::from_secs(2), pulse).await.ok()?.ok()?.end
    }

    /// Its worker has tried that too, but could tell nobody if it failed.
    pub async fn push_branch(&self) -> Result<(), Refusal> {
        let Some(commit) = away::report(&self.checkout, &self.id)?.commit else { return Ok(()) };
        Ok(Remote::new(&self.checkout, &self.cluster.remote).push_branch(&self.id, &commit).await?)
    }

    pub fn is_going(&self) -> bool {
        runner::is_going(&self.checkout, &self.id)
    }

    /// Starts the run or, if the remote has it, goes on with it. Gives how many records it had before.
    pub async fn start(&self, request: &NewRun) -> Result<u64, Refusal> {
        let (server, mut open) = (Server::connect(&self.cluster).await?, self.open().await?);
        let is_new = !open.replica.pull().await?;
        if is_new && open.replica.base.is_none() {
            let sent = open.amend(async || away::start(&self.checkout, &self.id, request).await).await;
            let explained = |refusal: Refusal| match refusal {
                Refusal::Trouble(_) if self.checkout.is_shallow() => refusal.with_cure(
                    "this clone is shallow; unless the remote has its history: git fetch --unshallow".into(),
                ),
                other => other,
            };
            if sent.map_err(explained)? {
                return self.ring(&server).await.map(|()| 0);
            }
        }
        open.pull().await?;
        // Its pass would say nothing of this checkout.
        let (id, report) = (&self.id, open.replica.report()?);
        if ![report.start_tree, report.tree].contains(&self.checkout.snapshot().await?) {
            let cure = format!("go on with it as it was: autopilot resume {id}; or choose another --run-id");
            return Err(Refusal::Usage(format!(
                "run `{id}` exists, and was started on another tree\n  {cure}"
            )));
        }
        self.go_on(&server, open, || away::continuing(&self.checkout, &self.id, request)).await
    }

    pub async fn resume(&self, resumption: impl Fn() -> Result<Resumption, Refusal>) -> Result<u64, Refusal> {
        self.go_on(&Server::connect(&self.cluster).await?, self.open().await?, resumption).await
    }

    async fn go_on(
        &self,
        server: &Server,
        mut open: Open,
        resumption: impl Fn() -> Result<Resumption, Refusal>,
    ) -> Result<u64, Refusal> {
        loop {
            open.pull().await?;
            let (id, resumption, mut records) = (&self.id, resumption()?, 0);
            journal::read(&self.checkout.run_dir(id), |record| records = record.seq)?;
            let is_going = self.is_going();
            if is_going && resumption.has_orders() {
                let cure = format!("tell its agent with `autopilot send {id}`, or stop it first");
                return Err(Refusal::obstacle(format!("run `{id}` is going"), cure));
            } else if open.replica.report()?.status == Status::Passed && !resumption.has_orders() {
                return Ok(records);
            } else if is_going || open.amend(async || away::resume(&self.checkout, id, resumption)).await? {
                return self.ring(server).await.map(|()| records);
            }
        }
    }

    async fn ring(&self, server: &Server) -> Result<(), Refusal> {
        let cure = format!("the remote has it all; to send it on: autopilot resume {}", self.id);
        server.ring(&self.id).await.map_err(|refusal| refusal.with_cure(cure))
    }

    /// Does `act` on the run as it stands, and pushes the requests that it leaves.
    async fn deliver<T>(&self, act: impl AsyncFnOnce() -> Result<T, Refusal>) -> Result<T, Refusal> {
        let mut open = self.open().await?;
        open.pull().await?;
        let (before, outcome) = (open.replica.inbox(), act().await?);
        for (name, line) in open.replica.inbox().iter().filter(|&(name, line)| before.get(name) != Some(line))
        {
            let pushed = match before.contains_key(name) {
                true => Err(Refusal::obstacle(
                    "that has been answered already",
                    format!("to end the run: autopilot stop {}", self.id),
                )),
                false => open.replica.remote.push_request(&self.id, name, line).await.map_err(Into::into),
            };
            if let Err(refusal) = pushed {
                return open.catch_up().await.and(Err(refusal));
            }
        }
        Ok(outcome)
    }

    /// It needs neither a worker nor Temporal. Says whether the run was going.
    async fn stop(&self) -> Result<bool, Refusal> {
        let Self { checkout, id, cluster } = self;
        let has_worker = || away::report(checkout, id).map(|report| report.worker.is_some());
        let ask =
            async || Ok(has_worker()?.then(|| inbox::ask_to_stop(&checkout.run_dir(id))).transpose()?);
        let request = self.deliver(ask).await?;
        if !self.is_going() {
            return Ok(false);
        }
        let server = Server::connect(cluster).await.ok();
        let ring = async || match &server {
            Some(server) => server.ring(id).await.is_ok(),
            None => false,
        };
        let (deadline, is_heard) = (Instant::now() + STOP_PATIENCE, request.is_some() && ring().await);
        while is_heard && has_worker()? && Instant::now() < deadline {
            sleep(STOP_POLL).await;
            self.refresh().await?;
        }
        let mut open = self.open().await?;
        loop {
            open.pull().await?;
            // Left there, it would stop the next resume.
            let is_unread = request.as_ref().is_some_and(|path| fs::remove_file(path).is_ok());
            let is_going = self.is_going();
            let end = async || match is_going {
                true => away::end(checkout, id, Ending::new(Reason::Stopped, "it was asked to stop")).await,
                false => Ok(()),
            };
            if !(is_going || is_unread) || open.amend(end).await? {
                // A workflow that is asleep ends now.
                ring().await;
                return Ok(true);
            }
        }
    }

    /// Brings the branch and the evidence of a run that has ended. Gives a warning if the branch could not be moved.
    pub async fn bring_home(&self) -> Result<Option<String>, Refusal> {
        let mut open = self.open().await?;
        let (report, is_new) = (open.replica.report()?, open.marker.brought != open.marker.state);
        let (dir, mut warning) = (store::evidence_dir(&self.checkout, &report), None);
        if report.status == Status::Running {
            return Ok(None);
        }
        if let Some(commit) = report.commit.as_ref().filter(|_| is_new)
            && let Err(error) = self.checkout.advance_branch(&self.id, commit).await
        {
            warning = Some(format!(
                "{} is left as it is, and the result is {commit}: {error}",
                workspace::branch_of(&self.id)
            ));
        }
        if (is_new || !dir.exists()) && !self.checkout.is_tracked(&dir).await? {
            let evidence = Evidence::write(&dir, &self.checkout.run_dir(&self.id))?;
            match report.commit {
                Some(_) => evidence.finish_as_published(&report)?,
                None => evidence.finish(&report)?,
            }
        }
        open.marker.brought.clone_from(&open.replica.base);
        open.note(open.replica.base.clone()).map(|()| warning)
    }
}

/// Does `act`, which leaves requests in the run's inbox, wherever the run is.
pub async fn steer<T>(
    checkout: &Workspace,
    id: &RunId,
    act: impl AsyncFnOnce() -> Result<T, Refusal>,
) -> Result<T, Refusal> {
    let Some(mirror) = Mirror::of(checkout, id)? else { return act().await };
    let server = Server::connect(&mirror.cluster).await?;
    let outcome = mirror.deliver(act).await?;
    if mirror.is_going() {
        mirror.ring(&server).await?;
    }
    Ok(outcome)
}

/// Returns once the run has ended, wherever it is, and says whether it was going.
pub async fn stop(checkout: &Workspace, id: &RunId) -> Result<bool, Refusal> {
    match Mirror::of(checkout, id)? {
        Some(mirror) => mirror.stop().await,
        None => inbox::stop(checkout, id).await,
    }
}

/// Refreshes the mirrors of all runs that have not passed, with one question to each remote and one fetch.
pub async fn refresh_all(checkout: &Workspace) -> Result<(), Refusal> {
    let mut by_remote = BTreeMap::<String, Vec<Mirror>>::new();
    for id in store::run_ids(checkout) {
        let is_open = |_: &Mirror| runner::listing(checkout, &id).is_ok_and(|it| it.status != Status::Passed);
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
pub async fn adopt_all(checkout: &Workspace, cluster: &Cluster) -> Result<(), Refusal> {
    let remote = Remote::new(checkout, &cluster.remote);
    let states = remote.states("*").await?;
    let mirrors = states.keys().filter_map(|id| Mirror::on(cluster.clone(), checkout, id).ok()).collect();
    catch_up(&remote, &states, mirrors).await
}

async fn catch_up(
    remote: &Remote,
    states: &BTreeMap<RunId, Commit>,
    mut mirrors: Vec<Mirror>,
) -> Result<(), Refusal> {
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
