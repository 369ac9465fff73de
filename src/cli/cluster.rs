//! `worker`, and what the other commands do for a run that is on a cluster.

use chrono::Local;

use super::args::{self, ClusterArgs};
use super::out::{self, DIM, PLAIN, styled};
use super::progress::Progress;
use super::summary::Place;
use super::{Exit, here, run};
use crate::cluster::{self, Follower, Mirror, Worker};
use crate::engine::Record;
use crate::error::RequestError;
use crate::evidence::{Report, wording};
use crate::facts::RunId;
use crate::journal::Tail;
use crate::process::{Interrupt, Interrupts};
use crate::runner::Update;
use crate::system::Doing;
use crate::workspace::Workspace;
use crate::{background, store};

pub async fn worker(args: args::Worker) -> Result<Exit, RequestError> {
    let say =
        |text: &str| styled(DIM, Local::now().format("%F %T ").to_string()).and(PLAIN, text).to_stderr();
    let (cluster, args::Worker { origin, dir, slots, heartbeat_timeout, grace, .. }) = (args.cluster(), args);
    cluster::work(Worker { cluster, origin, dir, slots: slots.get(), heartbeat_timeout, grace, say }).await?;
    say("shut down");
    Ok(Exit::Success)
}

/// The run that `id` names or, without one, the latest. It may be only on the cluster that `cluster_args` names.
pub async fn find(id: Option<RunId>, cluster_args: &ClusterArgs) -> Result<(Workspace, RunId), RequestError> {
    let checkout = here().await?;
    match (cluster_args.cluster(), &id) {
        (Some(cluster), Some(id)) => Mirror::on(cluster, &checkout, id)?.refresh().await?,
        (Some(_), None) => return Err(RequestError::Usage("with --temporal, name the run".to_owned())),
        (None, _) => {}
    }
    let id = store::find(&checkout, id)?;
    Ok((checkout, id))
}

/// The same, as it stands now. A run that was last seen to be over can be read without its remote.
pub async fn find_fresh(
    id: Option<RunId>,
    cluster_args: &ClusterArgs,
) -> Result<(Workspace, RunId), RequestError> {
    let (checkout, id) = find(id, cluster_args).await?;
    if let Some(mirror) = Mirror::of(&checkout, &id)? {
        if cluster_args.cluster().is_none()
            && let Err(refusal) = mirror.refresh().await
        {
            if mirror.is_running() {
                return Err(refusal);
            }
            out::warning(&format!(
                "the run's remote can't be reached, so this is its last known state: {refusal}"
            ));
        }
        fetch_results(&checkout, &id).await?;
    }
    Ok((checkout, id))
}

pub async fn fetch_results(checkout: &Workspace, id: &RunId) -> Result<(), RequestError> {
    if let Some(mirror) = Mirror::of(checkout, id)?
        && let Some(text) = &mirror.fetch_results().await?
    {
        out::warning(text);
    }
    Ok(())
}

/// Shows what comes after the first `known` records, and exits as the run does.
pub async fn follow(mirror: Mirror, known: u64, json: bool, is_detached: bool) -> Result<Exit, RequestError> {
    let Mirror { checkout, id, cluster, .. } = &mirror;
    let mut interrupts = Interrupts::new().doing("listen for signals")?;
    let about = format!(" on task queue `{}`", cluster.task_queue);
    let report = store::report(checkout, id)?;
    let mut progress = Progress::new(&report, &about, &report.inputs, false);
    if is_detached {
        background::announce(&background::log_file(checkout, id), &id.0);
        return Ok(Exit::Success);
    }
    let was_going = mirror.is_running();
    if was_going {
        progress.print(&styled(DIM, format!("  {}", wording::assignment(report.worker.as_deref()))));
    }
    let following = async {
        let (mut tail, mut report) = (Tail::new(&checkout.run_dir(id)), None);
        let mut follower = Follower::new(mirror.clone()).await?;
        loop {
            // Asked first, so that its last words are still read.
            let is_running = mirror.is_running();
            let show = |record: Record| {
                Report::fold(&mut report, &record);
                let news = report.iter().filter(|_| record.seq > known);
                for report in news {
                    progress.show(Update::Record(&record, report));
                }
            };
            tail.read(u32::MAX.into(), show)?;
            if !is_running {
                return Ok::<_, RequestError>(());
            }
            if let Some(text) = &follower.wait().await? {
                progress.print(&out::notice(text));
            }
        }
    };
    let left = tokio::select! {
        followed = following => followed.map(|()| None),
        interrupt = interrupts.next() => Ok(Some(match interrupt {
            Interrupt::Sigint => Exit::Sigint,
            Interrupt::Sigterm => Exit::Sigterm,
        })),
    };
    progress.end();
    if let Some(exit) = left? {
        let advice = format!("to follow it again: autopilot resume {id}\n  to end it: autopilot stop {id}");
        styled(PLAIN, format!("run {id} is still running on the cluster\n  {advice}")).to_stderr();
        return Ok(exit);
    }
    fetch_results(checkout, id).await?;
    if was_going && let Err(refusal) = mirror.push_branch().await {
        out::warning(&format!("the run's branch is here, but not on the remote: {}", refusal.cause()));
    }
    let report = store::report(checkout, id)?;
    Ok(run::conclude(&report, &Place::of(checkout, &report), json))
}
