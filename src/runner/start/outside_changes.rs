//! A resume, or an undo, first looks at what has changed since the run stopped.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::UNIX_EPOCH;

use crate::engine::{Base, Outside, Run, Start};
use crate::error::RequestError;
use crate::facts::{ChangeKind, Commit, Tree};
use crate::runner::context::RunContext;
use crate::workspace::{Change, Downtime, Head, Origin, UserWork, Workspace};
use crate::{store, text};

/// The run's own working tree, as it is found.
pub struct OutsideChanges {
    pub now: Tree,
    /// As the run left it. What differs from `now` is the user's doing.
    pub left: Tree,
    pub downtime: Downtime,
    /// What the user should be told.
    pub notices: Vec<String>,
}

impl OutsideChanges {
    /// First puts back what the last command of a killed run destroyed.
    pub async fn of(
        workspace: &Workspace,
        run: &Run,
        user_work: &mut UserWork,
        downtime: Downtime,
    ) -> Result<Self, RequestError> {
        let mut notices = user_work.recover(&downtime, true).await?;
        let stopped = (run.tree(), downtime.since.unwrap_or(UNIX_EPOCH));
        notices.extend(workspace.leave_out_large_files(Some(stopped)).await?);
        let now = workspace.snapshot().await?;
        let left = if run.is_settled() || run.works_only_in_worktrees() {
            run.tree().clone()
        } else {
            user_work.tree_left(&downtime, run.tree(), &now).await?
        };
        Ok(Self { now, left, downtime, notices })
    }

    /// What the engine has to know of it, if anything has changed.
    pub async fn outside(
        &mut self,
        workspace: &Workspace,
        run: &Run,
    ) -> Result<Option<Outside>, RequestError> {
        let Self { now, left, downtime, .. } = &*self;
        let has_head_moved =
            downtime.head_then.commit != downtime.head_now.commit || !downtime.committed.is_empty();
        if now == left && !has_head_moved {
            return Ok(None);
        }
        let mut replaced = Vec::new();
        if !run.is_settled() {
            // What a person has committed is theirs, whoever wrote it.
            let uncommitted =
                BTreeSet::from_iter(workspace.uncommitted().await?.into_iter().map(PathBuf::from));
            let users = &workspace.changed_paths(left, now).await? | &(&downtime.committed - &uncommitted);
            for tree in run.guarded_trees() {
                let with_users = workspace.with_paths_from(&tree, now, |path| users.contains(path)).await?;
                replaced.extend((with_users != tree).then_some((tree, with_users)));
            }
        }
        let base = if has_head_moved { Some(self.moved_base(workspace, run).await?) } else { None };
        if base.as_ref().is_some_and(|base| base.tree != run.base().tree) {
            let (then, now) = (&self.downtime.head_then, &self.downtime.head_now);
            self.notices.push(format!(
                "the working tree has moved from {then} to {now}, and what those commits changed does not count as the run's work"
            ));
        }
        Ok(Some(Outside { left: self.left.clone(), replaced, base }))
    }

    /// The old base with the new commits in it. If those hold some of the run's work, that stays the run's.
    async fn moved_base(&self, workspace: &Workspace, run: &Run) -> Result<Base, RequestError> {
        let (Downtime { committed, head_now, has_run_moved_head, .. }, old) = (&self.downtime, run.base());
        let with_commits =
            workspace.with_paths_from(&self.left, &self.now, |path| committed.contains(path)).await?;
        let combined = workspace.combine(&self.left, &old.tree, &with_commits).await?;
        let mut tree = combined.tree;
        if let Some(commit) = head_now.commit.as_ref().filter(|_| !combined.conflicts.is_empty()) {
            // The run and the commits have changed the same lines. Whatever is still uncommitted there is the run's.
            let head_tree = workspace.tree_of(commit).await?;
            let settled = &combined.conflicts & &workspace.changed_paths(&head_tree, &self.now).await?;
            tree = workspace.with_paths_from(&tree, &head_tree, |path| settled.contains(path)).await?;
        }
        // None of the agent's own commits may come into the history of the run's branch.
        let head = if *has_run_moved_head { &old.head } else { &head_now.commit };
        Ok(Base { head: head.clone(), tree })
    }

    /// Keeps every tree and commit that the run goes on with from git's garbage collection, and takes on the
    /// user's new ignore rules.
    pub async fn save_trees(
        &self,
        workspace: &Workspace,
        run: &Run,
        outside: Option<&Outside>,
    ) -> Result<(), RequestError> {
        let id = &run.start().run_id;
        let base = outside.and_then(|it| it.base.as_ref());
        let replaced = outside.iter().flat_map(|it| &it.replaced).map(|(_, new)| new);
        let old_base = base.map(|_| &run.base().tree);
        for tree in BTreeSet::from_iter(replaced.chain(old_base).chain([&self.now, &self.left])) {
            workspace.save_tree_ref(id, &format!("_resume/{tree}"), tree).await?;
        }
        let Base { head, tree } = base.unwrap_or(run.base());
        if base.is_some() {
            workspace.save_tree_ref(id, "_start", tree).await?;
        }
        workspace.save_start_commit(id, head.as_ref()).await;
        let mut rules = store::ignore_rules(&workspace.run_dir(id));
        workspace.add_users_rules(&mut rules, (&self.left, &self.now), self.downtime.since).await?;
        Ok(store::save_ignore_rules(&workspace.run_dir(id), &rules)?)
    }

    pub async fn origin(&self, context: &RunContext, run: &Run) -> Result<Origin, RequestError> {
        let workspace = &context.workspace;
        let runs_own = &self.paths_of_run(workspace, run).await?
            - &workspace.changed_paths(&self.left, &self.now).await?;
        Ok(Origin { runs_own, ignored_since: self.downtime.since, autopilots_own: context.host_files() })
    }

    async fn paths_of_run(
        &self,
        workspace: &Workspace,
        run: &Run,
    ) -> Result<BTreeSet<PathBuf>, RequestError> {
        let mut paths = BTreeSet::new();
        for (before, after) in run.spans(&self.left, None).unwrap_or_default() {
            paths.extend(workspace.changed_paths(&before, &after).await?);
        }
        Ok(paths)
    }

    /// A new run would refuse to publish these, so a resumed one does too.
    pub async fn refuse_unrelated_files(&self, workspace: &Workspace, run: &Run) -> Result<(), RequestError> {
        let (own, uncommitted) = (self.paths_of_run(workspace, run).await?, workspace.uncommitted().await?);
        let uncommitted = BTreeSet::from_iter(uncommitted.into_iter().map(PathBuf::from));
        let tree_of = async |commit: Option<&Commit>| match commit {
            Some(commit) => workspace.tree_of(commit).await.ok(),
            None => None,
        };
        let Start { head, tree: start, .. } = run.start();
        let committed_then = tree_of(head.as_ref()).await.unwrap_or(start.clone());
        let committed_now = tree_of(self.downtime.head_now.commit.as_ref()).await.unwrap_or(start.clone());
        // What was uncommitted at the start has been allowed, for as long as it stays the same.
        let allowed = &workspace.changed_paths(&committed_then, start).await?
            - &workspace.changed_paths(start, &self.now).await?;
        let own = &own | &allowed;
        let mut unrelated = workspace.changes(&committed_now, &self.now).await?;
        // Nobody edits a tracked file in a run's worktree but to change the run's work.
        let may_be_private = |kind| !run.start().worktree || kind == ChangeKind::Added;
        unrelated.retain(|it| {
            uncommitted.contains(&it.path) && !own.contains(&it.path) && may_be_private(it.kind)
        });
        if unrelated.is_empty() {
            return Ok(());
        }
        let paths = text::some_paths(&Vec::from_iter(unrelated.iter().map(|it| &it.path)), 20);
        Err(RequestError::obstacle(
            format!(
                "this workflow publishes every file in the working tree, and these are neither committed nor the \
             run's work: {paths}"
            ),
            format!(
                "commit, ignore or remove them; or publish them too: autopilot resume {} --allow-dirty",
                run.start().run_id
            ),
        ))
    }
}

/// Which of a person's changes to a run's worktree may be handed over with its work.
#[derive(Clone, Copy, PartialEq)]
pub enum Tolerance {
    /// Nobody has asked for this resume, so what is there may be half done.
    Nothing,
    /// Nobody edits a tracked file there but to change the run's work. A new file may be private.
    Edits,
    Everything,
}

/// `left` is the worktree as the run left it.
pub async fn refuse_changes_by_hand(
    worktree: &Workspace,
    run: &Run,
    [left, now]: [&Tree; 2],
    tolerance: Tolerance,
) -> Result<(), RequestError> {
    let mut changes = worktree.changes(left, now).await?;
    changes.retain(|change| match tolerance {
        Tolerance::Nothing => true,
        Tolerance::Edits => change.kind == ChangeKind::Added,
        Tolerance::Everything => false,
    });
    if changes.is_empty() {
        return Ok(());
    }
    let (id, paths) = (&run.start().run_id, text::some_of(&Change::names(&changes), 20));
    Err(RequestError::obstacle(
        format!(
            "run `{id}` would hand over everything in its worktree, and these changes are not its own: {paths}"
        ),
        format!(
            "take them out of {}, or make them part of the work: autopilot resume {id} --allow-dirty",
            worktree.root().display()
        ),
    ))
}

/// Refuses to go on where git has been left half way, or on a branch that the run's work does not belong to.
pub async fn require_same_place(
    workspace: &Workspace,
    run: &Run,
    downtime: &Downtime,
) -> Result<(), RequestError> {
    let (id, Downtime { head_then: then, head_now: now, .. }) = (&run.start().run_id, downtime);
    if let Some(operation) = now.operation.as_ref().filter(|_| now.operation != then.operation) {
        let cause = format!("a git {operation} is in progress in {}", workspace.root().display());
        return Err(RequestError::obstacle(
            cause,
            format!("finish it or abort it, then: autopilot resume {id}"),
        ));
    }
    let (Head { branch, commit: Some(old), .. }, Some(new)) = (then, &now.commit) else { return Ok(()) };
    let publishes = run.workflow().phases.iter().any(|phase| phase.publish);
    // A new branch for the work is no change of place, unless its commits would be published unasked.
    if *branch == now.branch || old == new || (!publishes && workspace.is_ancestor(&old.0, &new.0).await) {
        return Ok(());
    }
    let back = branch.clone().unwrap_or_else(|| format!("--detach {old:.10}"));
    Err(RequestError::obstacle(
        format!("run `{id}` worked on {then}, and {} is now on {now}", workspace.root().display()),
        format!("go back with `git switch {back}` and resume, or start a new run"),
    ))
}
