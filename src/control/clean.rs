//! Removing worktrees and old runs. Work that is nowhere else is first put where it will be found.

use std::collections::BTreeSet;
use std::fs;
use std::time::{Duration, SystemTime};

use crate::disk::At;
use crate::engine::{Run, Status};
use crate::error::RequestError;
use crate::evidence::Report;
use crate::facts::{BACKLOG_LABEL, RunId, Tree};
use crate::workspace::{LockError, UserWork, Workspace};
use crate::{journal, store, text};

pub struct CleanOptions {
    /// Runs that have been idle for this long are removed. Younger ones lose only their worktrees.
    pub older_than: Duration,
    /// The user has named the run, so it is removed even if `follow` or a backlog still needs it.
    pub is_named: bool,
    pub dry_run: bool,
}

impl CleanOptions {
    pub const ONLY_WORKTREES: Self = Self { older_than: Duration::MAX, is_named: false, dry_run: false };
}

/// One thing that is done to a run, or would be.
pub enum Step {
    Saved {
        branch: String,
    },
    RemovedWorktree(std::path::PathBuf),
    /// The record of a run that is on no branch, and whose worktree is removed.
    KeptEvidence(std::path::PathBuf),
    /// Versions of the user's own files that are nowhere else.
    KeptFiles(std::path::PathBuf),
    /// Something of the user's has been put back.
    Recovered(String),
    RemovedRun,
    /// It is old, but still needed.
    KeptRun {
        why: &'static str,
    },
    Left {
        why: String,
    },
}

pub async fn clean(checkout: &Workspace, id: &RunId, how: &CleanOptions) -> Result<Vec<Step>, RequestError> {
    let left = |why: String| Ok(vec![Step::Left { why }]);
    let _lock = match checkout.lock_run(id).await {
        Err(LockError::Held(_)) => return left("it is still running".to_owned()),
        lock => lock?,
    };
    if store::is_on_cluster(checkout, id) && store::is_running(checkout, id) {
        return left("it is still running".to_owned());
    }
    let run_dir = checkout.run_dir(id);
    let Some(start) = journal::start(&run_dir)? else { return clean_unstarted(checkout, id, how).await };
    let workspace = checkout.clone().in_project(&start.project);
    let (run, report) = (store::replay(&workspace, start)?, store::report(checkout, id)?);
    let mut steps = if how.dry_run { Vec::new() } else { recover(checkout, &run).await? };
    let idle = journal::last_written(&run_dir).and_then(|at| SystemTime::now().duration_since(at).ok());
    let mut is_old = idle.unwrap_or_default() >= how.older_than;
    if let Some(why) = reason_to_keep(&report).filter(|_| is_old && !how.is_named) {
        steps.push(Step::KeptRun { why });
        is_old = false;
    }

    if !how.dry_run {
        workspace.reclaim_moved_worktrees(id).await?;
    }
    let (worktrees, own) = (workspace.worktrees_of(id), workspace.worktree(id, None));
    let own_if_any = run.start().worktree.then_some(&own);
    if let Some(why) = worktrees.iter().chain(own_if_any).find_map(Workspace::reason_to_leave) {
        return left(why);
    }
    let mut on_disk = Vec::new();
    let stopped = [
        UserWork::activity_file(&run_dir).metadata().and_then(|it| it.modified()).ok(),
        journal::last_written(&run_dir),
    ];
    let stopped = stopped.into_iter().flatten().max().unwrap_or(SystemTime::UNIX_EPOCH);
    for worktree in worktrees.iter().filter(|worktree| worktree.is_made()) {
        if let Some(operation) = worktree.unfinished_operation() {
            return left(format!("a git {operation} is in progress in {}", worktree.root().display()));
        }
        // Its tree would not hold them.
        let nested = worktree.repositories_with_own_work().await?;
        if !nested.is_empty() {
            let (dir, nested) = (worktree.root().display(), text::some_of(&nested, 3));
            return left(format!("{dir} holds repositories with work of their own: {nested}"));
        }
        match save_by_hand_work(worktree, id, stopped, how).await? {
            Ok(saved) => steps.extend(saved),
            Err(why) => return left(why),
        }
        on_disk.push((
            worktree.name(),
            if how.dry_run { worktree.snapshot().await? } else { worktree.save(id).await? },
        ));
    }
    // A run that has not passed gets its worktrees back when it is resumed, for as long as it is kept.
    if is_old || report.status == Status::Passed {
        for (name, tree) in loose_work(&workspace, &run, on_disk).await? {
            let branch = format!("{}-saved/{name}-{tree:.8}", id.usual_branch());
            if workspace.commit_named(&format!("refs/heads/{branch}")).await.is_none() {
                if !how.dry_run {
                    workspace.put_on_branch(&branch, run.base().head.as_ref(), &tree, id).await?;
                }
                steps.push(Step::Saved { branch });
            }
        }
    }
    if own.is_made() {
        if !how.dry_run {
            store::write_evidence(checkout, &report).await?;
        }
        let is_on_a_branch = report.status == Status::Passed && report.commit.is_some();
        steps.extend((!is_on_a_branch).then(|| Step::KeptEvidence(checkout.record_dir(id))));
    }
    steps.extend(remove_worktrees(worktrees, how).await?);
    if is_old {
        if !how.dry_run {
            let user_work = UserWork::load(&store::workspace_of(checkout, run.start()), id, "");
            steps.extend(user_work.release().map(Step::KeptFiles));
            workspace.release_all(id).await?;
            fs::remove_dir_all(&run_dir).at("remove", &run_dir)?;
        }
        steps.push(Step::RemovedRun);
    }
    Ok(steps)
}

/// Once a pull request has been merged or closed, the forge tells a backlog that the goal is done.
fn reason_to_keep(report: &Report) -> Option<&'static str> {
    match &report.pull_request {
        Some(pull_request) => {
            pull_request.is_open().then_some("its pull request was open when it was last seen")
        }
        None => report.labels.contains_key(BACKLOG_LABEL).then_some("its backlog would start its goal again"),
    }
}

/// Puts back what the last command of a killed run destroyed, unless another run has the working tree now.
async fn recover(checkout: &Workspace, run: &Run) -> Result<Vec<Step>, RequestError> {
    let Ok(workspace) = store::own_workspace(checkout, run.start()) else { return Ok(Vec::new()) };
    let mut user_work = UserWork::load(&workspace, &run.start().run_id, &run.start().goal);
    let is_unsettled_worktree = run.start().worktree && !run.is_settled();
    if !(user_work.was_cut_off() || is_unsettled_worktree)
        || workspace.holder().is_some()
        || (run.start().worktree && !workspace.is_made())
    {
        return Ok(Vec::new());
    }
    let downtime = user_work.downtime(run.base().head.as_ref()).await?;
    let notices = user_work.recover(&downtime, false).await?;
    if is_unsettled_worktree {
        user_work.note_tree_left(&downtime, run.tree()).await?;
    }
    Ok(notices.into_iter().map(Step::Recovered).collect())
}

/// Saves what a person has done in `worktree` after `stopped`, and that its tree does not hold: commits, and ignored
/// files. The inner error says why the worktree has to stay.
async fn save_by_hand_work(
    worktree: &Workspace,
    id: &RunId,
    stopped: SystemTime,
    how: &CleanOptions,
) -> Result<Result<Vec<Step>, String>, RequestError> {
    let mut steps = Vec::new();
    if let Some(commit) = worktree.stranded_commit(stopped).await? {
        let branch = format!("{}-saved/{}-{commit:.8}", id.usual_branch(), worktree.name());
        if !how.dry_run {
            worktree.create_branch(&branch, &commit).await?;
        }
        steps.push(Step::Saved { branch });
    }
    if !how.dry_run {
        let rescued = UserWork::rescue_ignored(worktree, id, stopped).await?;
        if !rescued.unsaved.is_empty() {
            let (dir, paths) = (worktree.root().display(), text::some_paths(&rescued.unsaved, 3));
            return Ok(Err(format!(
                "{dir} holds ignored files of yours that are too large to save: {paths}"
            )));
        }
        steps.extend(rescued.dir.map(Step::KeptFiles));
    }
    Ok(Ok(steps))
}

/// A run that was killed while its worktree was being set up has done no work.
async fn clean_unstarted(
    checkout: &Workspace,
    id: &RunId,
    how: &CleanOptions,
) -> Result<Vec<Step>, RequestError> {
    if let Some(why) = checkout.worktrees_of(id).iter().find_map(Workspace::reason_to_leave) {
        return Ok(vec![Step::Left { why }]);
    }
    match checkout.saved_tree(id, "_start").await? {
        Some(_) => Ok(vec![Step::Left { why: "it still has worktrees, and its journal is gone".to_owned() }]),
        None => remove_worktrees(checkout.worktrees_of(id), how).await,
    }
}

async fn remove_worktrees(worktrees: Vec<Workspace>, how: &CleanOptions) -> Result<Vec<Step>, RequestError> {
    let mut steps = Vec::new();
    for worktree in worktrees {
        if !how.dry_run {
            worktree.discard().await?;
        }
        steps.push(Step::RemovedWorktree(worktree.root().to_owned()));
    }
    Ok(steps)
}

/// The trees of the run's worktrees that have been neither merged nor published, by the worktree's name.
async fn loose_work(
    workspace: &Workspace,
    run: &Run,
    on_disk: Vec<(String, Tree)>,
) -> Result<Vec<(String, Tree)>, RequestError> {
    let (id, start) = (&run.start().run_id, run.start());
    let open = run.worktrees().filter_map(|node| Some((Some(run.path(node)), &run.worktree(node)?.tree)));
    let mut all = on_disk;
    for (owner, seen) in open.chain(start.worktree.then(|| (None, run.tree()))) {
        let worktree = workspace.worktree(id, owner);
        if !worktree.is_made() {
            let saved = workspace.saved_tree(id, &worktree.saved_as()).await?;
            all.push((worktree.name(), saved.unwrap_or_else(|| seen.clone())));
        }
    }
    let bases = run.worktrees().filter_map(|node| Some(run.worktree(node)?.base.clone()));
    let mut safe = BTreeSet::from_iter(
        bases.filter(|_| !start.worktree).chain([start.tree.clone(), run.base().tree.clone()]),
    );
    // Once the work has reached its branch, what becomes of that is the user's business.
    safe.extend(run.published().cloned());
    all.retain(|(_, tree)| safe.insert(tree.clone()));
    Ok(all)
}
