//! Making a worktree and merging it back. A kill may come at any point, so each step can be done again.

use super::command;
use super::context::JobContext;
use super::read_only::{MOST_TRIES, ReadOnlyGuard};
use super::results::{unless_stopped, with_log};
use super::sessions::Sessions;
use crate::engine::{AttemptEvent, CheckEvent, Event, NodeId, Run, Worktree, WorktreeEvent};
use crate::environment::PhaseContext;
use crate::error::HarnessError;
use crate::facts::{ReadOnlyTrees, Tree};
use crate::text;
use crate::workspace::{Change, Error, Workspace};

type Outcome = Result<Option<Event>, HarnessError>;

fn worktree_of(run: &Run, node: NodeId) -> Worktree {
    run.worktree(node).cloned().expect("the engine asks for worktrees only of nodes that have one")
}

/// `sessions_inside` are the agents' processes that were started in it.
pub fn make(
    job: JobContext,
    run: &Run,
    node: NodeId,
    phase: PhaseContext,
    sessions_inside: Sessions,
) -> impl Future<Output = Outcome> + use<> {
    let worktree = worktree_of(run, node);
    async move {
        sessions_inside.close().await;
        let (context, own) = (&job.context, &phase.workspace);
        context.stop_services(Some(own)).await;
        let id = &context.parameters.run_id;
        let tree = if own.is_made() && !worktree.is_new() {
            own.snapshot().await?
        } else {
            let tree = fill(&job, own, &worktree).await?;
            if let Some(setup) = context.setup(&phase, phase.definition().setup.as_deref()) {
                job.record(Event::Check(CheckEvent::Started { name: "setup".to_owned() })).await?;
                let ended = command::set_up(context, &phase, &setup, &tree).await;
                let Some(checked) = unless_stopped(ended)? else { return Ok(None) };
                context.look_for_secrets_in(own).await?;
                if !checked.result.passed {
                    return Ok(Some(Event::Attempt(AttemptEvent::StepFailed(Box::new(with_log(
                        context, checked,
                    )?)))));
                }
            }
            own.mark_as_made()?;
            tree
        };
        own.link_evidence(id, &context.evidence_dir())?;
        own.forget_saved(id).await?;
        Ok(Some(Event::Worktree(WorktreeEvent::Ready { tree })))
    }
}

/// Makes the directory afresh, since `setup` is written for a new one. The work lies on a commit of its base, so that
/// `git diff` shows it alone.
async fn fill(job: &JobContext, own: &Workspace, worktree: &Worktree) -> Result<Tree, HarnessError> {
    let context = &job.context;
    let (id, main) = (&context.parameters.run_id, &context.workspace);
    let saved = main.saved_tree(id, &own.saved_as()).await?;
    let wanted = saved.clone().filter(|_| !worktree.is_new()).unwrap_or_else(|| worktree.tree.clone());
    main.save_tree_ref(id, &format!("_base/{}", worktree.base), &worktree.base).await?;
    let parent = main.commit_named("HEAD").await;
    let head =
        main.commit_of(&worktree.base, parent.as_ref(), &format!("The work of run {id} so far")).await?;
    let last = if own.is_made() { Some(own.snapshot().await?) } else { saved };
    if let Some(last) = last.filter(|last| *last != wanted) {
        let is_known = main
            .saved_trees(id)
            .await?
            .into_iter()
            .any(|(name, tree)| tree == last && name != own.saved_as());
        let paths = if is_known { Vec::new() } else { Change::names(&main.changes(&wanted, &last).await?) };
        warn_of_kept(job, &last, "were in the phase's previous worktree, and are not in its new one", paths)
            .await?;
    }
    own.make(&head).await?;
    own.overwrite(&worktree.base, &wanted).await?;
    own.bring_local_files().await?;
    own.link_evidence(id, &context.evidence_dir())?;
    Ok(wanted)
}

struct PendingMerge {
    worktree: Worktree,
    /// The outer tree, held to how it was last seen.
    outer: ReadOnlyGuard,
    /// The trees between which an earlier try was cut off.
    in_progress: Option<(Tree, Tree)>,
    /// What the merged tree is kept as.
    name: String,
}

pub fn merge(
    job: JobContext,
    run: &Run,
    node: NodeId,
    sessions_inside: Sessions,
) -> impl Future<Output = Outcome> + use<> {
    let (own, outer) = (job.context.workspace_of(run, Some(node)), run.outer_worktree_owner(node));
    let (writes, into) = (run.instance(node).writes(), run.workspace_name(outer));
    let workspace = job.context.workspace_of(run, outer);
    let merging = PendingMerge {
        worktree: worktree_of(run, node),
        outer: ReadOnlyGuard {
            workspace,
            trees: ReadOnlyTrees { base: Some(run.tree_of(outer).clone()), frozen: None },
        },
        in_progress: run.merge_in_progress(node).map(|(before, after)| (before.clone(), after.clone())),
        name: format!("{}/{}-merged", run.path(node).dir(), run.attempt_number(node)),
    };
    async move {
        sessions_inside.close().await;
        job.context.stop_services(Some(&own)).await;
        let tree = if writes {
            match merging.carry_out(&job, &own).await? {
                Ok(tree) => Some(tree),
                Err(failure) => return Ok(Some(failure)),
            }
        } else {
            None
        };
        if own.is_made() {
            save_unmerged_changes(&job, &own, &merging.worktree.tree).await?;
        }
        job.record(Event::Worktree(WorktreeEvent::Merged { into, tree })).await?;
        if let Err(error) = own.discard().await {
            job.record(Event::warning(format!("the phase's worktree could not be removed: {error}"))).await?;
        }
        Ok(None)
    }
}

impl PendingMerge {
    /// The outer tree with the work in it, or else the event that fails the attempt.
    async fn carry_out(
        &self,
        job: &JobContext,
        own: &Workspace,
    ) -> Result<Result<Tree, Event>, HarnessError> {
        let (outer, id) = (&self.outer.workspace, &job.context.parameters.run_id);
        let is_unmerged = self.in_progress.is_none() && own.is_made();
        let nested = if is_unmerged { own.repositories_with_own_work().await? } else { Vec::new() };
        if !nested.is_empty() {
            return Ok(Err(unmergeable(
                "would lose the work in these submodules or nested repositories",
                &nested,
            )));
        }
        // A merge that was cut off, or overtaken by an edit, is merged in its turn into what is there now.
        let (mut unfinished, mut tries) = (self.in_progress.clone(), 0);
        loop {
            let before = self.look(job, unfinished.is_none()).await?;
            let (base, work) = unfinished.unwrap_or((self.worktree.base.clone(), self.worktree.tree.clone()));
            let merge = outer.merge(&base, &before, &work).await?;
            outer.save_tree_ref(id, &self.name, &merge.tree).await?;
            outer.save_tree_ref(id, &format!("_base/{before}"), &before).await?;
            if !merge.conflicts.is_empty() {
                return Ok(Err(Event::Worktree(WorktreeEvent::Conflicted {
                    paths: merge.conflicts,
                    base: before,
                    tree: merge.tree,
                })));
            }
            let unseen = outer.in_the_way(&outer.changes(&before, &merge.tree).await?);
            if !unseen.is_empty() {
                return Ok(Err(unmergeable("would overwrite files that git ignores there", &unseen)));
            }
            job.record(Event::Worktree(WorktreeEvent::MergeStarted {
                before: before.clone(),
                after: merge.tree.clone(),
            }))
            .await?;
            tries += 1;
            match outer.update(&before, &merge.tree).await {
                Ok(()) if before == merge.tree => return Ok(Ok(before)),
                Ok(()) => break,
                Err(Error::Changed(_) | Error::InTheWay(_)) if tries < MOST_TRIES => {
                    unfinished = Some((before, merge.tree))
                }
                Err(error) => return Err(error.into()),
            }
        }
        job.restore_user_work().await?;
        Ok(Ok(outer.snapshot().await?))
    }

    async fn look(&self, job: &JobContext, is_first_look: bool) -> Result<Tree, HarnessError> {
        let (now, _) = self.outer.restore_forbidden_changes(job, None).await?;
        let strays =
            self.outer.workspace.changes(self.outer.trees.base.as_ref().unwrap_or(&now), &now).await?;
        if is_first_look && !strays.is_empty() {
            let paths = text::some_of(&Change::names(&strays), 10);
            let text = format!(
                "while this phase worked in its worktree, something changed the working tree that it merges into: {paths}"
            );
            job.record(Event::warning(text)).await?;
            if self.outer.workspace.root() == job.context.workspace.root() {
                let paths = strays.into_iter().map(|change| change.path).collect();
                job.user_work.lock().await.adopt(&paths).await?;
            }
        }
        Ok(now)
    }
}

fn unmergeable(harm: &str, paths: &[String]) -> Event {
    Event::step_failed("merge", &format!("it {harm}: {}", text::some_of(paths, 10)))
}

/// Only what was checked is merged. A person, or a process that the agent left, may have written more.
async fn save_unmerged_changes(
    job: &JobContext,
    own: &Workspace,
    checked: &Tree,
) -> Result<(), HarnessError> {
    let now = own.snapshot().await?;
    let paths = Change::names(&own.changes(checked, &now).await?);
    warn_of_kept(job, &now, "changed in the phase's worktree after its checks, and were not merged", paths)
        .await
}

async fn warn_of_kept(
    job: &JobContext,
    tree: &Tree,
    what: &str,
    paths: Vec<String>,
) -> Result<(), HarnessError> {
    if !paths.is_empty() {
        job.context.workspace.save_permanent_tree_ref(&job.context.parameters.run_id, tree).await?;
        let text = format!(
            "these files {what}: {}; `git show {tree:.12}:PATH` shows them",
            text::some_of(&paths, 10)
        );
        job.record(Event::warning(text)).await?;
    }
    Ok(())
}
