//! Starts the workflow's services for a turn or a phase's command. The checks start them for themselves.

use super::context::JobContext;
use crate::engine::Event;
use crate::environment::{PhaseContext, ServiceFailure};
use crate::error::HarnessError;

/// A service that is down does not keep the phase from running, since its work may be to mend that.
pub async fn start(job: &JobContext, phase: &PhaseContext) -> Result<Option<ServiceFailure>, HarnessError> {
    if job.context.workflow.services.is_empty() {
        return Ok(None);
    }
    let tree = phase.workspace.snapshot().await?;
    job.context.start_services(phase, &tree).await?;
    phase.workspace.snapshot_after_checks(&tree, false, |_| false).await?;
    let failure = job.context.service_failure(&phase.workspace).await;
    if let Some(failure) = &failure {
        job.record(Event::warning(failure.summary.clone())).await?;
    }
    Ok(failure)
}
