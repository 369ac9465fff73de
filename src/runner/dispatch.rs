//! Which piece of the runner does each job that the engine asks for.

use std::rc::Rc;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use super::guarding::Watch;
use super::job::{Desk, Done};
use super::sessions::Sessions;
use super::{Trouble, approval, checking, command, committing, handover, turn, worktrees};
use crate::engine::{Event, Job, Run};

/// It takes all that it needs of the run now, and borrows nothing.
pub fn work(
    job: Job,
    desk: Desk,
    run: &Run,
    sessions: &mut Sessions,
) -> Result<LocalBoxFuture<'static, Done>, minijinja::Error> {
    let setting = Rc::clone(&desk.setting);
    let mut tenants = |node| sessions.take_within(setting.workspace_of(run, Some(node)).root());
    Ok(match job {
        Job::Turn(node) => turn::take(desk, run, node, sessions, false)?.boxed_local(),
        Job::Compact(node) => turn::take(desk, run, node, sessions, true)?.boxed_local(),
        Job::Command(node) => plain(command::run(desk, setting.seat(run, node)?)),
        Job::List(node) => plain(command::list(desk, run, node, setting.seat(run, node)?)),
        Job::Cut(node) => plain(worktrees::cut(desk, run, node, setting.seat(run, node)?, tenants(node))),
        Job::Merge(node) => plain(worktrees::merge(desk, run, node, tenants(node))),
        Job::Checks(_) | Job::Recheck => {
            plain(checking::checks(desk.clone(), checking::Plan::new(&desk, run)?))
        }
        Job::Approval(node) => plain(approval::wait(desk, run, node)),
        Job::Baseline => plain(handover::baseline(desk, run.outdated_baseline().cloned())),
        Job::Publish => {
            plain(committing::publish(desk, run.base().clone(), run.tree().clone(), run.doubts().is_empty()))
        }
        Job::Settle => {
            let watch = Watch {
                base: sessions.has_had_any().then(|| run.tree().clone()),
                ..Watch::of(&desk, run, None)
            };
            plain(checking::settle(desk, std::mem::take(sessions), run.base().tree.clone(), watch))
        }
    })
}

/// A job that has no session to give back.
pub fn plain(
    work: impl Future<Output = Result<Option<Event>, Trouble>> + 'static,
) -> LocalBoxFuture<'static, Done> {
    work.map(Done::from).boxed_local()
}
