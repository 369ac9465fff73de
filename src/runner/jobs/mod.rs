//! The jobs that the engine asks for. Each acts, and reports what happened as events; none decides what comes next.

mod approval;
mod approval_preview;
mod baseline;
pub mod checks;
pub mod command;
mod commit;
pub mod context;
pub mod handover;
pub mod prompt;
mod pull_request;
pub mod read_only;
mod results;
mod services;
pub mod sessions;
pub mod turn;
mod user_work;
mod worktrees;

use std::rc::Rc;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use self::context::{JobContext, JobResult};
use self::read_only::ReadOnlyGuard;
use self::sessions::Sessions;
use crate::engine::{Event, Job, Run};
use crate::error::HarnessError;

/// It takes all that it needs of the run now, and borrows nothing.
pub fn begin(
    kind: Job,
    job: JobContext,
    run: &Run,
    sessions: &mut Sessions,
) -> Result<LocalBoxFuture<'static, JobResult>, minijinja::Error> {
    let context = Rc::clone(&job.context);
    let mut sessions_inside = |node| sessions.take_within(context.workspace_of(run, Some(node)).root());
    Ok(match kind {
        Job::Turn(node) => turn::take(job, run, node, sessions, false)?.boxed_local(),
        Job::Compact(node) => turn::take(job, run, node, sessions, true)?.boxed_local(),
        Job::Command(node) => plain(command::run(job, context.phase_context(run, node)?)),
        Job::List(node) => plain(command::list(job, run, node, context.phase_context(run, node)?)),
        Job::MakeWorktree(node) => {
            plain(worktrees::make(job, run, node, context.phase_context(run, node)?, sessions_inside(node)))
        }
        Job::Merge(node) => plain(worktrees::merge(job, run, node, sessions_inside(node))),
        Job::Checks(_) | Job::Recheck => plain(checks::run(job.clone(), checks::Plan::new(&job, run)?)),
        Job::Approval(node) => plain(approval::wait(job, run, node)),
        Job::Review => plain(approval::wait_for_review(job, run)),
        Job::Baseline => plain(baseline::record(job, run.outdated_baseline().cloned())),
        Job::Publish => plain(commit::publish(
            job,
            (run.base().clone(), run.next_commit().cloned()),
            run.tree().clone(),
            run.is_verified(),
        )),
        Job::PullRequest => plain(pull_request::deliver(job, run)),
        Job::CloseSessions => {
            let mut read_only = ReadOnlyGuard::of(&job, run, None);
            read_only.trees.base = sessions.has_had_any().then(|| run.tree().clone());
            plain(checks::close_sessions(job, std::mem::take(sessions), run.base().tree.clone(), read_only))
        }
    })
}

/// A job that has no session to give back.
pub fn plain(
    work: impl Future<Output = Result<Option<Event>, HarnessError>> + 'static,
) -> LocalBoxFuture<'static, JobResult> {
    work.map(JobResult::from).boxed_local()
}
