//! Gives a finished run more to do. New commits are merged between trees, that is journaled, and only then is it written.

use super::journaling::append;
use super::outside_changes::{Tolerance, refuse_changes_by_hand};
use super::setup::set_up_again;
use crate::engine::{Base, CommitEvent, Event, FollowUp, NextCommit, Run, Scope};
use crate::error::{HarnessError, RequestError};
use crate::evidence::Description;
use crate::facts::{Commit, PullRequestTarget, Tree};
use crate::forge::Forge;
use crate::process::Spawner;
use crate::runner::context::RunContext;
use crate::workspace::{UserWork, Workspace};
use crate::{store, text};

/// What has happened to a run's work since it was finished.
#[derive(Default)]
pub struct FollowUpRequest {
    pub incoming: Incoming,
    /// Beside new commits, each in a few words.
    pub causes: Vec<String>,
    /// The forge's ids of those.
    pub events: Vec<String>,
    /// What to tell the agent of them.
    pub tasks: Vec<String>,
}

/// The branches whose commits the work has to hold.
#[derive(Clone, Default)]
pub struct Incoming {
    pub base: Option<BaseBranch>,
    /// Where its pull request is, and the commit that the run's branch is on there.
    pub pull_request: Option<(PullRequestTarget, Option<Commit>)>,
}

/// The branch that the work is to be merged into.
#[derive(Clone)]
pub struct BaseBranch {
    pub name: String,
    /// `None` if it is a local branch.
    pub remote: Option<String>,
    pub tip: Commit,
}

impl BaseBranch {
    /// The commit of this branch that the run's work stands on, if that has since been taken off the branch.
    async fn removed_commit(&self, checkout: &Workspace, run: &Run) -> Option<Commit> {
        let place = self.remote.as_ref().map_or("heads".to_owned(), |remote| format!("remotes/{remote}"));
        let old = match run.base_tip() {
            Some(old) => old.clone(),
            None => {
                checkout.fork_point(&format!("refs/{place}/{}", self.name), run.base().head.as_ref()?).await?
            }
        };
        (old != self.tip && !checkout.is_ancestor(&old.0, &self.tip.0).await).then_some(old)
    }
}

/// A commit that the work lacks.
struct NewCommit {
    commit: Commit,
    cause: String,
    /// The commit that it has taken the place of, if it was pushed with force or amended.
    replaces: Option<Commit>,
    /// What to merge it from, if the history of the work would give a wrong answer to that.
    merge_base: Option<Commit>,
    is_base: bool,
}

impl Incoming {
    /// Fetches the run's own branch, and the branch `base` that its pull request merges into.
    pub async fn of_pull_request(
        checkout: &Workspace,
        forge: &Forge,
        target: PullRequestTarget,
        [branch, base]: [&str; 2],
    ) -> Result<Self, HarnessError> {
        let pushed = checkout.fetch_tip(&target.remote, branch).await?;
        let (name, remote) = (base.to_owned(), Some(forge.base_remote.clone()));
        let base =
            checkout.fetch_tip(&forge.base_remote, base).await?.map(|tip| BaseBranch { name, remote, tip });
        Ok(Self { base, pull_request: Some((target, pushed)) })
    }

    /// The same for a run that is simply resumed, if others have pushed to its branch. Its own push would be refused.
    pub(super) async fn if_others_have_pushed(checkout: &Workspace, run: &Run) -> Option<Self> {
        let (target, branch) = (run.pull_request_target()?, run.start().branch());
        let number = run.pull_request().filter(|it| it.is_open())?.number()?;
        let pushed = checkout.remote_tip(&target.remote, &branch).await.ok()??;
        if [run.pushed(), run.last_commit()].contains(&Some(&pushed)) {
            return None;
        }
        let forge = Forge::of(checkout, &target.remote, Spawner::default()).await.ok()?;
        let base = forge.pull(number).await.ok()?.base.branch;
        Self::of_pull_request(checkout, &forge, target, [&branch, &base]).await.ok()
    }

    /// Whether there is any commit that the run's work lacks.
    pub async fn has_news_for(&self, checkout: &Workspace, run: &Run) -> bool {
        !self.new_commits(checkout, run).await.is_empty()
    }

    async fn new_commits(&self, checkout: &Workspace, run: &Run) -> Vec<NewCommit> {
        let (branch, mut held, mut found) = (run.start().branch(), commits_held(run), Vec::new());
        let last_local = run.next_commit().and_then(|next| next.tip.as_ref()).or(run.last_commit());
        let pushed = self.pull_request.as_ref().and_then(|(_, pushed)| pushed.clone());
        let tips =
            [(checkout.branch_tip(&branch).await, last_local, "added"), (pushed, run.pushed(), "pushed")];
        for (tip, last_seen, verb) in tips {
            let Some(tip) = tip.filter(|tip| Some(tip) != last_seen && !held.contains(tip)) else { continue };
            let replaces = match last_seen {
                Some(old) if !checkout.is_ancestor(&old.0, &tip.0).await => Some(old.clone()),
                _ if is_held(checkout, &tip, &held).await => continue,
                _ => None,
            };
            held.push(tip.clone());
            let cause = format!("someone has {verb} commits to `{branch}`");
            found.push(NewCommit {
                commit: tip,
                cause,
                merge_base: replaces.clone(),
                replaces,
                is_base: false,
            });
        }
        if let Some(base @ BaseBranch { name, tip, .. }) = &self.base {
            let replaces = base.removed_commit(checkout, run).await;
            // A merge that someone else has made may have brought it already. The work is still proven against it.
            if replaces.is_some() || !is_held(checkout, tip, run.base().head.as_slice()).await {
                let cause = match &replaces {
                    Some(old) => {
                        let left_out = checkout.commits_only_in(old, &[&tip.0]).await.unwrap_or_default();
                        format!(
                            "`{name}` lacks commits that the work stood on, so those are left out ({})",
                            text::some_of(&left_out, 3)
                        )
                    }
                    None => format!("`{name}` has moved"),
                };
                // The history of a pull request keeps the commits that were left out, and the base may get them back.
                let merge_base =
                    replaces.clone().or(run.base_tip().filter(|_| run.has_left_out_commits()).cloned());
                found.push(NewCommit { commit: tip.clone(), cause, replaces, merge_base, is_base: true });
            }
        }
        found
    }
}

/// The newest commits whose changes the run's tree has.
fn commits_held(run: &Run) -> Vec<Commit> {
    let last = || Vec::from_iter(run.last_commit().or(run.base().head.as_ref()).cloned());
    run.next_commit().map_or_else(last, |next| next.parents.clone())
}

async fn is_held(workspace: &Workspace, commit: &Commit, by: &[Commit]) -> bool {
    !by.is_empty() && workspace.common_ancestor(commit, by).await.as_ref() == Some(commit)
}

/// The work with other commits in it.
struct Merged {
    tree: Tree,
    conflicts: Vec<String>,
    parents: Vec<Commit>,
}

impl Merged {
    async fn add(
        &mut self,
        workspace: &Workspace,
        new: &NewCommit,
        is_landing: bool,
    ) -> Result<(), RequestError> {
        let common = match &new.merge_base {
            Some(old) => Some(old.clone()),
            None => workspace.common_ancestor(&new.commit, &self.parents).await,
        };
        let no_history = || {
            RequestError::obstacle(
                format!("{}, and has no history in common with the run's work", new.cause),
                "if this is a shallow clone: git fetch --unshallow",
            )
        };
        let common = common.ok_or_else(no_history)?;
        if common == new.commit {
            return Ok(());
        }
        let (before, theirs) = (workspace.tree_of(&common).await?, workspace.tree_of(&new.commit).await?);
        let merge = workspace.merge(&before, &theirs, &self.tree).await?;
        self.tree = merge.tree;
        self.conflicts.extend(merge.conflicts);
        // Commits that someone has taken off a branch must not come back as parents. But a pull request's own branch has those
        // of its base already, and is never pushed with force.
        let mut parents = Vec::new();
        for parent in self.parents.drain(..) {
            let is_replaced = match new.replaces.as_ref().filter(|_| is_landing || !new.is_base) {
                Some(old) => workspace.is_ancestor(&old.0, &parent.0).await,
                None => false,
            };
            if !is_replaced && !workspace.is_ancestor(&parent.0, &new.commit.0).await {
                parents.push(parent);
            }
        }
        parents.insert(if new.is_base && is_landing { 0 } else { parents.len() }, new.commit.clone());
        self.parents = parents;
        Ok(())
    }
}

/// Journals the follow-up and applies it to `run`, unless there is nothing new in it.
pub(super) async fn record(
    checkout: &Workspace,
    run: &mut Run,
    request: FollowUpRequest,
    tolerance: Tolerance,
) -> Result<(), RequestError> {
    let FollowUpRequest { incoming, causes: other_causes, events, mut tasks } = request;
    let (id, own) = (run.start().run_id.clone(), store::own_workspace(checkout, run.start())?);
    let (project, branch) = (checkout.clone().in_project(&run.start().project), run.start().branch());
    let new_commits = incoming.new_commits(checkout, run).await;
    if new_commits.is_empty() && tasks.is_empty() {
        return Ok(());
    } else if let Some(cause) = checkout.cannot_merge().await {
        return Err(RequestError::obstacle(cause, "install a newer git"));
    }
    let tip = checkout.tip_to_build_on(&branch, checkout.branch_tip(&branch).await.as_ref()).await?;
    let before = match own.is_made() {
        true => own.snapshot().await?,
        false => checkout.saved_tree(&id, &own.saved_as()).await?.unwrap_or_else(|| run.tree().clone()),
    };
    refuse_changes_by_hand(&own, run, [run.tree(), &before], tolerance).await?;
    let mut merged = Merged { tree: before.clone(), conflicts: Vec::new(), parents: commits_held(run) };
    for new in &new_commits {
        merged.add(&project, new, incoming.pull_request.is_none()).await?;
    }
    let Merged { tree, mut conflicts, parents } = merged;
    conflicts.sort();
    conflicts.dedup();

    let mut causes = Vec::from_iter(new_commits.iter().map(|new| new.cause.clone()));
    if !(causes.is_empty() || (tasks.is_empty() && conflicts.is_empty())) {
        tasks.insert(0, merge_in_words(&causes, &conflicts, &before));
    }
    causes.extend(
        (!conflicts.is_empty()).then(|| format!("there are conflicts in {}", text::some_of(&conflicts, 5))),
    );
    if !tasks.is_empty() && !run.can_take_task() {
        let cause = format!(
            "run `{id}` has no agent that could deal with this: {}",
            [causes, other_causes].concat().join("; ")
        );
        return Err(RequestError::obstacle(cause, format!("go on by hand, on the branch `{branch}`")));
    }
    let new_base = incoming.base.filter(|_| new_commits.iter().any(|new| new.is_base));
    let subject = match (&new_base, other_causes.is_empty()) {
        // Its commit takes the place of all that the run has made.
        (Some(_), true) if incoming.pull_request.is_none() && parents.len() == 1 => {
            let Description { subject, body, .. } = Description::of(&store::stored_report(checkout, &id)?);
            format!("{subject}\n\n{body}")
        }
        (Some(BaseBranch { name, .. }), true) if incoming.pull_request.is_none() => {
            format!("Merge branch '{branch}' into {name}")
        }
        (Some(BaseBranch { name, .. }), true) => format!("Merge branch '{name}' into {branch}"),
        (None, true) => "Check the commits that others have added".to_owned(),
        (_, false) => format!(
            "Follow up on the pull request\n\n{}",
            String::from_iter(other_causes.iter().map(|it| format!("- {it}\n")))
        ),
    };
    let base = match new_base {
        Some(BaseBranch { tip, .. }) => Some(Base { tree: project.tree_of(&tip).await?, head: Some(tip) }),
        None => None,
    };
    for tree in [&before, &tree, &run.base().tree].into_iter().chain(base.as_ref().map(|base| &base.tree)) {
        checkout.save_tree_ref(&id, &format!("_resume/{tree}"), tree).await?;
    }
    let follow_up = FollowUp {
        causes: [causes, other_causes].concat(),
        events,
        task: (!tasks.is_empty()).then(|| tasks.join("\n\n")),
        subject,
        before,
        tree,
        conflicts,
        base,
        leaves_out_commits: new_commits.iter().any(|new| new.is_base && new.replaces.is_some()),
        next_commit: (!new_commits.is_empty()).then_some(NextCommit { tip, parents }),
        pull_request: incoming.pull_request,
    };
    let context = RunContext::of(run, own, Spawner::default());
    store::gather_secrets(&context, checkout).await?;
    let event = Event::Commit(CommitEvent::FollowUpDue(Box::new(follow_up)));
    append(&context, vec![(Scope::default(), event)])?.iter().for_each(|record| run.apply(record));
    Ok(())
}

fn merge_in_words(causes: &[String], conflicts: &[String], before: &Tree) -> String {
    let news =
        format!("New commits have been merged into your working tree, because {}.", causes.join(" and "));
    if conflicts.is_empty() {
        return news;
    }
    format!(
        "{news} They conflict with your work in {}. Between markers, the first side is theirs, and the second is yours. A binary or \
         deleted file has no markers, and only one side. Make the files serve both. `git show {before:.12}:PATH` shows a file as you left it.",
        text::some_of(conflicts, 30)
    )
}

/// Brings the run's worktree up to date with a follow-up. If that was cut off, half of the merge is no conflict with itself.
pub(super) async fn write(
    context: &RunContext,
    run: &Run,
    user_work: &mut UserWork,
) -> Result<Option<String>, RequestError> {
    let Some(before) = run.tree_before_follow_up() else { return Ok(None) };
    let (own, id, base) = (&context.workspace, &context.parameters.run_id, run.base());
    let now = own.snapshot().await?;
    own.update(&now, &own.merge(before, run.tree(), &now).await?.tree).await?;
    if let Some(head) = &base.head {
        own.move_head(head).await?;
    }
    own.save_tree_ref(id, "_start", &base.tree).await?;
    user_work.note_new_worktree().await?;
    let names_dependencies = pattern!(
        r"(?:^|/)(?:[\w.-]+\.lockb?|package(?:-lock)?\.json|pnpm-lock\.yaml|pyproject\.toml|requirements[\w.-]*\.txt|go\.mod|Gemfile|\.gitmodules)$"
    );
    let changed = own.changed_paths(before, run.tree()).await?;
    if changed.iter().any(|path| names_dependencies.is_match(&path.to_string_lossy())) {
        return set_up_again(context).await;
    }
    Ok(None)
}
