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
use crate::cluster::segment::{self, News, Next, Post, Tether};
use crate::facts::RunId;
use crate::{runner, text};

pub struct Segments(pub Arc<Post>);

#[activities]
impl Segments {
    #[activity]
    pub async fn segment(self: Arc<Self>, ctx: ActivityContext, id: RunId) -> Result<Next, ActivityError> {
        let (post, name) = (Arc::clone(&self.0), id.clone());
        let ((renewal, lease), (news, heard)) =
            (watch::channel(Instant::now()), watch::channel(News::default()));
        let (cancelled, bell) = (CancellationToken::new(), Arc::new(Notify::new()));
        let mut tether = Tether { lease, cancelled: cancelled.clone(), bell: Arc::clone(&bell), news };
        let work = async {
            if timeout(limit(&ctx), tether.lease.changed()).await.is_err() {
                return Ok(Ok(Some(Next::Again)));
            }
            tokio::task::spawn_blocking(move || runner::block_on(segment::segment(&post, id, tether))).await
        };
        let outcome = tokio::select! {
            outcome = work => outcome?,
            never = beat(&ctx, renewal, heard, &cancelled) => match never {},
            never = listen(&ctx, &bell) => match never {},
        };
        let (why, is_final) = match outcome {
            Ok(Some(_)) if cancelled.is_cancelled() => return Err(ActivityError::cancelled()),
            Ok(Some(next)) => return Ok(next),
            Ok(None) => {
                ("its remote has no such run; give `run` and the workers the same --remote".to_owned(), true)
            }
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
    mut heard: watch::Receiver<News>,
    cancelled: &CancellationToken,
) -> std::convert::Infallible {
    let token = ActivityIdentifier::from_task_token(ctx.info().task_token.clone().into());
    let (handle, pause) = (ctx.client().get_async_activity_handle(token), limit(ctx) / 5);
    loop {
        let (sent, news) = (Instant::now(), heard.borrow_and_update().clone());
        let _ = ctx.record_heartbeat(news.clone()).await;
        match timeout(pause * 2, handle.heartbeat(Some(news), Default::default())).await {
            Ok(Ok(answer)) => {
                // The last fifth is for the agent to end in.
                lease.send_replace(sent + pause * 4);
                answer.cancel_requested.then(|| cancelled.cancel());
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
async fn listen(ctx: &ActivityContext, bell: &Notify) -> std::convert::Infallible {
    loop {
        if let Some(handle) = ctx.workflow_handle::<AutopilotRun>() {
            let mut history =
                handle.fetch_history(WorkflowFetchHistoryOptions::builder().wait_new_event(true).build());
            while let Some(Ok(event)) = history.next().await {
                (event.event_type() == EventType::WorkflowExecutionSignaled).then(|| bell.notify_one());
            }
        }
        sleep(Duration::from_secs(1)).await;
    }
}
