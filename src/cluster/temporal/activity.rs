//! The activity: a segment on a thread of its own, with the heartbeats that keep its lease.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use temporalio_client::errors::AsyncActivityError;
use temporalio_client::{ActivityIdentifier, WorkflowFetchHistoryOptions};
use temporalio_common::protos::temporal::api::enums::v1::EventType;
use temporalio_macros::activities;
use temporalio_sdk::ApplicationFailure;
use temporalio_sdk::activities::{ActivityContext, ActivityError};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::workflow::AutopilotRun;
use crate::cluster::segment::{self, ActivityLink, Heartbeat, Next, WorkerSettings};
use crate::facts::RunId;
use crate::system::block_on;
use crate::text;

pub struct Segments(pub Arc<WorkerSettings>);

#[activities]
impl Segments {
    #[activity]
    pub async fn segment(self: Arc<Self>, ctx: ActivityContext, id: RunId) -> Result<Next, ActivityError> {
        let (worker, name) = (Arc::clone(&self.0), id.clone());
        let ((renewal, lease), (heartbeat, heard)) =
            (watch::channel(Instant::now()), watch::channel(Heartbeat::default()));
        let (cancelled, new_requests) = (CancellationToken::new(), Arc::new(Notify::new()));
        let mut link = ActivityLink {
            lease,
            cancelled: cancelled.clone(),
            new_requests: Arc::clone(&new_requests),
            heartbeat,
        };
        let work = async {
            if timeout(limit(&ctx), link.lease.changed()).await.is_err() {
                return Ok(Ok(Some(Next::Again)));
            }
            tokio::task::spawn_blocking(move || block_on(segment::segment(&worker, id, link))).await
        };
        let outcome = tokio::select! {
            outcome = work => outcome?,
            never = beat(&ctx, renewal, heard, &cancelled) => match never {},
            never = listen(&ctx, &new_requests) => match never {},
        };
        let (why, is_final) = match outcome {
            Ok(Some(_)) if cancelled.is_cancelled() => return Err(ActivityError::cancelled()),
            Ok(Some(next)) => return Ok(next),
            Ok(None) => (
                "the worker's remote has no such run; give `run` and the workers the same --remote"
                    .to_owned(),
                true,
            ),
            Err(refusal) => (text::one_line(&refusal.to_string(), 600), false),
        };
        (self.0.say)(&format!("run {name}: {why}"));
        let why = format!("worker {}: {why}", self.0.name);
        Err(if is_final { ApplicationFailure::non_retryable(why) } else { ApplicationFailure::new(why) }
            .into())
    }
}

fn limit(ctx: &ActivityContext) -> Duration {
    ctx.info().heartbeat_timeout.unwrap_or(Duration::from_secs(60))
}

/// The SDK's own heartbeat succeeds while the server is away, so only one that the server has answered renews the lease.
async fn beat(
    ctx: &ActivityContext,
    lease: watch::Sender<Instant>,
    mut heard: watch::Receiver<Heartbeat>,
    cancelled: &CancellationToken,
) -> std::convert::Infallible {
    let token = ActivityIdentifier::from_task_token(ctx.info().task_token.clone().into());
    let (handle, pause) = (ctx.client().get_async_activity_handle(token), limit(ctx) / 5);
    loop {
        let (sent, heartbeat) = (Instant::now(), heard.borrow_and_update().clone());
        let _ = ctx.record_heartbeat(heartbeat.clone()).await;
        match timeout(pause * 2, handle.heartbeat(Some(heartbeat), Default::default())).await {
            Ok(Ok(answer)) => {
                // The last fifth is for the agent to end in.
                lease.send_replace(sent + pause * 4);
                if answer.cancel_requested {
                    cancelled.cancel();
                }
            }
            Ok(Err(AsyncActivityError::NotFound(_))) => drop(lease.send_replace(sent)),
            Ok(Err(_)) | Err(_) => {}
        }
        // Followers fetch when a heartbeat has news.
        tokio::select! {
            () = tokio::time::sleep_until(sent + pause) => {}
            Ok(()) = heard.changed() => {}
        }
    }
}

/// A signal does not reach an activity, but it shows in the workflow's history.
async fn listen(ctx: &ActivityContext, new_requests: &Notify) -> std::convert::Infallible {
    loop {
        if let Some(handle) = ctx.workflow_handle::<AutopilotRun>() {
            let mut history =
                handle.fetch_history(WorkflowFetchHistoryOptions::builder().wait_new_event(true).build());
            while let Some(Ok(event)) = history.next().await {
                if event.event_type() == EventType::WorkflowExecutionSignaled {
                    new_requests.notify_one();
                }
            }
        }
        sleep(Duration::from_secs(1)).await;
    }
}
