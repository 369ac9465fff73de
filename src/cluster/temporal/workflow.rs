//! The Temporal workflow: a segment, a wait, a segment. It never reads the phase graph, so no change to the engine can
//! break its replay.

use std::sync::OnceLock;
use std::time::Duration;

use temporalio_client::RetryPolicy;
use temporalio_macros::{workflow, workflow_methods};
use temporalio_sdk::{
    ActivityCancellationType, ActivityOptions, SyncWorkflowContext, WorkflowContext, WorkflowResult,
};

use super::activity::Segments;
use crate::cluster::segment::Next;
use crate::engine::Status;
use crate::facts::RunId;

/// That of the worker which schedules a segment. Replay does not compare it.
pub static HEARTBEAT_TIMEOUT: OnceLock<Duration> = OnceLock::new();

/// The run's own `limits.timeout` is what bounds a segment.
const LONGEST_SEGMENT: Duration = Duration::from_secs(365 * 24 * 3600);
/// With a minute between the later ones, that outlasts an hour and a half of a remote's outage.
const MOST_TRIES: u32 = 100;

#[workflow]
#[derive(Default)]
pub struct AutopilotRun {
    rings: u64,
}

fn options() -> ActivityOptions {
    let retries =
        RetryPolicy::builder().maximum_interval(Duration::from_secs(60)).maximum_attempts(MOST_TRIES);
    ActivityOptions::with_start_to_close_timeout(LONGEST_SEGMENT)
        .maybe_heartbeat_timeout(HEARTBEAT_TIMEOUT.get().copied())
        .retry_policy(retries.build())
        .cancellation_type(ActivityCancellationType::WaitCancellationCompleted)
        .build()
}

#[workflow_methods]
impl AutopilotRun {
    #[run]
    pub async fn run(ctx: &mut WorkflowContext<Self>, id: RunId) -> WorkflowResult<Status> {
        loop {
            let heard = ctx.state(|it| it.rings);
            let has_rung = move |it: &Self| it.rings != heard;
            match ctx.execute_activity(Segments::segment, id.clone(), options()).await? {
                Next::End { status } if !ctx.state(has_rung) => return Ok(status),
                Next::End { .. } | Next::Again => {}
                Next::Park => ctx.wait_condition(has_rung).await?,
                Next::Sleep { seconds } => temporalio_sdk::workflows::select! {
                    _ = ctx.timer(Duration::from_secs(seconds)) => {}
                    rung = ctx.wait_condition(has_rung) => rung?,
                },
            }
            // Every execution begins with a segment, which reads the remote, so no signal is lost here. The patch marker
            // lets a history of format 1, which ignored the server's suggestion, replay.
            if ctx.continue_as_new_suggested() && ctx.patched("continue-as-new") {
                ctx.continue_as_new(id.clone(), Default::default())?;
            }
        }
    }

    /// Something has been pushed to the remote.
    #[signal]
    // Its name is the signal's, which Temporal has stored.
    pub fn ring(&mut self, _ctx: &mut SyncWorkflowContext<Self>, _nothing: ()) {
        self.rings += 1;
    }
}
