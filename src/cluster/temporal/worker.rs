//! `autopilot worker`.

use std::error::Error;
use std::sync::Arc;

use temporalio_sdk::runtime::worker_tuner::{FixedSizeSlotSupplier, TunerHolder};
use temporalio_sdk::{Runtime, WorkerOptions};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::activity::Segments;
use super::workflow::{AutopilotRun, HEARTBEAT_TIMEOUT};
use super::{Server, identity, root_cause};
use crate::cluster::Worker;
use crate::cluster::segment::{self, WorkerSettings};
use crate::disk::At;
use crate::error::RequestError;
use crate::process::{self, Interrupts};
use crate::system::Doing;
use crate::text;
use crate::workspace::{self, Remote, Workspace};

/// Returns once it has drained.
pub async fn work(
    Worker { cluster, origin, dir, slots, heartbeat_timeout, grace, say }: Worker,
) -> Result<(), RequestError> {
    let taken = || {
        RequestError::obstacle(
            format!("another worker is using {}", dir.display()),
            "give each worker a --dir of its own",
        )
    };
    let _only = workspace::try_lock_file(&dir.join("worker.lock"))?.ok_or_else(taken)?;
    let dir = dir.canonicalize().at("open", &dir)?;
    // With these, an agent could steer every run of the cluster.
    let own = std::env::vars_os()
        .map(|(name, _)| name)
        .filter(|name| name.as_encoded_bytes().starts_with(b"TEMPORAL_"));
    process::WITHHELD.get_or_init(|| own.collect());
    HEARTBEAT_TIMEOUT.get_or_init(|| heartbeat_timeout);

    let scratch = dir.join(segment::RUNS);
    segment::remove(&scratch).await;
    let trial = Workspace::without_files_checked_out(
        &scratch.join("_trial"),
        &dir.join(segment::CACHE),
        &cluster.remote,
    )
    .await?;
    Remote::new(&trial, &cluster.remote).states("_trial").await?;
    let server = Server::connect(&cluster).await?;
    let mut interrupts = Interrupts::new().doing("listen for signals")?;

    let drain = CancellationToken::new();
    let (remote, interval) = (cluster.remote.clone(), heartbeat_timeout / 6);
    let settings = Arc::new(WorkerSettings {
        name: identity(),
        dir,
        origin: origin.unwrap_or(remote.clone()),
        remote,
        interval,
        drain: drain.clone(),
        say,
    });
    let failed = |error: &(dyn Error + 'static)| {
        let cause =
            format!("the worker can't go on with Temporal at {}: {}", server.address, root_cause(error));
        RequestError::obstacle(cause, "check that the namespace exists, and that this worker may use it")
    };
    let few = || FixedSizeSlotSupplier::new(10);
    let tuner = TunerHolder::builder()
        .activity_task_slot_supplier(FixedSizeSlotSupplier::new(slots))
        .workflow_task_slot_supplier(few())
        .local_activity_task_slot_supplier(few())
        .nexus_task_slot_supplier(few());
    let options = WorkerOptions::new(cluster.task_queue.clone())
        .register_workflow::<AutopilotRun>()
        .map_err(|it| failed(&it))?
        .register_activities(Segments(Arc::clone(&settings)))
        .tuner(tuner.build())
        // A workflow that is cached on a worker that has died takes ten seconds to be found elsewhere.
        .max_cached_workflows(0)
        .build();
    let runtime = Runtime::from_current_tokio(Default::default()).map_err(|it| failed(&it))?;
    let mut worker =
        temporalio_sdk::Worker::new(&runtime, server.client.clone(), options).map_err(|it| failed(&it))?;
    let take_no_more = worker.shutdown_handle();
    say(&format!(
        "worker {} takes runs from task queue `{}`, with {}",
        settings.name,
        cluster.task_queue,
        text::count(slots, "slot")
    ));

    let drained = async {
        interrupts.next().await;
        take_no_more();
        say(&format!(
            "shutting down: runs that have not ended within {} are handed to other workers",
            text::duration(grace)
        ));
        tokio::select! { () = sleep(grace) => {}, _ = interrupts.next() => {} }
        drain.cancel();
        interrupts.next().await;
    };
    tokio::select! {
        ended = worker.run() => ended.map_err(|it| failed(&it)),
        () = drained => Ok(()),
    }
}
