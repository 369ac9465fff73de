//! Making a worktree and merging it back. A kill may come at any point, so each step can be done again.

use super::checking::{unless_stopped, with_log};
use super::guarding::{MOST_TRIES, Watch};
use super::job::Desk;
use super::seat::Seat;
use super::sessions::Sessions;
use super::setting::Setting;
use super::{Refusal, Trouble, command, confinement};
use crate::engine::{Event, NodeId, Run, Worktree};
use crate::facts::{Commit, Tree};
use crate::workspace::{Change, Error, Workspace};
use crate::{journal, text};

type Outcome = Result<Option<Event>, Trouble>;

fn worktree_of(run: &Run, node: NodeId) -> Worktree {
    run.worktree(node).cloned().expect("the engine asks for worktrees only of nodes that have one")
}

/// `tenants` are the agents' processes that were started in it.
pub fn cut(
    desk: Desk,
    run: &Run,
    node: NodeId,
    seat: Seat,
    tenants: Sessions,
) -> impl Future<Output = Outcome> + use<> {
    let worktree = worktree_of(run, node);
    async move {
        tenants.close().await;
        let (setting, own) = (&desk.setting, &seat.workspace);
        let id = &setting.order.run_id;
        let tree = if own.is_made() && !worktree.is_new() {
            own.snapshot().await?
        } else {
            let tree = fill(&desk, own, &worktree).await?;
            if let Some(setup) = setting.setup(&seat, &seat.phase().setup) {
                desk.record(Event::CheckStarted { name: "setup".to_owned() }).await?;
                let ended = command::set_up(&setting.checker(&seat), &seat, setup, &tree).await;
                let Some(checked) = unless_stopped(ended)? else { return Ok(None) };
                setting.look_for_secrets_in(own).await?;
                if !checked.result.passed {
                    return Ok(Some(Event::Unready(Box::new(with_log(setting, checked)?))));
                }
            }
            own.mark_as_made()?;
            tree
        };
        own.link_evidence(id, &setting.evidence_dir())?;
        own.forget_saved(id).await?;
        Ok(Some(Event::WorktreeReady { tree }))
    }
}

/// Makes the directory afresh, since `setup` is written for a new one. The work lies on a commit of its base, so that
/// `git diff` shows it alone.
async fn fill(desk: &Desk, own: &Workspace, worktree: &Worktree) -> Result<Tree, Trouble> {
    let setting = &desk.setting;
    let (id, main) = (&setting.order.run_id, &setting.workspace);
    let saved = main.kept_as(id, &own.saved_as()).await?;
    let wanted = saved.clone().filter(|_| !worktree.is_new()).unwrap_or_else(|| worktree.tree.clone());
    main.keep(id, &format!("_base/{}", worktree.base), &worktree.base).await?;
    let parent = main.commit_named("HEAD").await;
    let head =
        main.commit_of(&worktree.base, parent.as_ref(), &format!("The work of run {id} so far")).await?;
    let last = if own.is_made() { Some(own.snapshot().await?) } else { saved };
    if let Some(last) = last.filter(|last| *last != wanted) {
        let is_known =
            main.kept(id).await?.into_iter().any(|(name, tree)| tree == last && name != own.saved_as());
        let paths = if is_known { Vec::new() } else { Change::names(&main.changes(&wanted, &last).await?) };
        warn_of_kept(desk, &last, "were in its last worktree, and are not in the new one", paths).await?;
    }
    own.make(&head).await?;
    own.overwrite(&worktree.base, &wanted).await?;
    own.link_evidence(id, &setting.evidence_dir())?;
    Ok(wanted)
}

struct Merging {
    worktree: Worktree,
    /// The outer tree, held to how it was last seen.
    outer: Watch,
    /// The trees between which an earlier try was cut off.
    in_progress: Option<(Tree, Tree)>,
    /// What the merged tree is kept as.
    name: String,
}

pub fn merge(
    desk: Desk,
    run: &Run,
    node: NodeId,
    tenants: Sessions,
) -> impl Future<Output = Outcome> + use<> {
    let (own, outer) = (desk.setting.workspace_of(run, Some(node)), run.outer(node));
    let (writes, into) = (run.instance(node).writes(), run.workspace_name(outer));
    let workspace = desk.setting.workspace_of(run, outer);
    let merging = Merging {
        worktree: worktree_of(run, node),
        outer: Watch { workspace, base: Some(run.tree_of(outer).clone()), frozen: None },
        in_progress: run.merge_in_progress(node).map(|(before, after)| (before.clone(), after.clone())),
        name: format!("{}/{}-merged", run.path(node).dir(), run.attempt_number(node)),
    };
    async move {
        tenants.close().await;
        let tree = match writes {
            true => match merging.carry_out(&desk, &own).await? {
                Ok(tree) => Some(tree),
                Err(failure) => return Ok(Some(failure)),
            },
            false => None,
        };
        if own.is_made() {
            keep_aside(&desk, &own, &merging.worktree.tree).await?;
        }
        desk.record(Event::Merged { into, tree }).await?;
        if let Err(error) = own.discard().await {
            desk.record(Event::Warned { text: format!("its worktree is left: {error}") }).await?;
        }
        Ok(None)
    }
}

impl Merging {
    /// The outer tree with the work in it, or else the event that fails the attempt.
    async fn carry_out(&self, desk: &Desk, own: &Workspace) -> Result<Result<Tree, Event>, Trouble> {
        let (outer, id) = (&self.outer.workspace, &desk.setting.order.run_id);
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
            let before = self.look(desk, unfinished.is_none()).await?;
            let (base, work) = unfinished.unwrap_or((self.worktree.base.clone(), self.worktree.tree.clone()));
            let merge = outer.merge(&base, &before, &work).await?;
            outer.keep(id, &self.name, &merge.tree).await?;
            outer.keep(id, &format!("_base/{before}"), &before).await?;
            if !merge.conflicts.is_empty() {
                return Ok(Err(Event::Conflicted { paths: merge.conflicts, base: before, tree: merge.tree }));
            }
            let unseen = outer.in_the_way(&outer.changes(&before, &merge.tree).await?);
            if !unseen.is_empty() {
                return Ok(Err(unmergeable("would overwrite files that git ignores there", &unseen)));
            }
            desk.record(Event::MergeStarted { before: before.clone(), after: merge.tree.clone() }).await?;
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
        desk.restore_user_work().await?;
        Ok(Ok(outer.snapshot().await?))
    }

    async fn look(&self, desk: &Desk, is_first_look: bool) -> Result<Tree, Trouble> {
        let (now, _) = self.outer.enforce(desk, None).await?;
        let strays = self.outer.workspace.changes(self.outer.base.as_ref().unwrap_or(&now), &now).await?;
        if is_first_look && !strays.is_empty() {
            let paths = text::some_of(&Change::names(&strays), 10);
            let text = format!(
                "while it worked in its worktree, something changed the tree that it merges into: {paths}"
            );
            desk.record(Event::Warned { text }).await?;
            if self.outer.workspace.root() == desk.setting.workspace.root() {
                let paths = strays.into_iter().map(|change| change.path).collect();
                desk.user_work.lock().await.adopt(&paths).await?;
            }
        }
        Ok(now)
    }
}

fn unmergeable(harm: &str, paths: &[String]) -> Event {
    Event::unready("merge", &format!("it {harm}: {}", text::some_of(paths, 10)))
}

/// Only what was checked is merged. A person, or a process that the agent left, may have written more.
async fn keep_aside(desk: &Desk, own: &Workspace, checked: &Tree) -> Result<(), Trouble> {
    let now = own.snapshot().await?;
    let paths = Change::names(&own.changes(checked, &now).await?);
    warn_of_kept(desk, &now, "changed in its worktree after the checks, and are not merged", paths).await
}

async fn warn_of_kept(desk: &Desk, tree: &Tree, what: &str, paths: Vec<String>) -> Result<(), Trouble> {
    if !paths.is_empty() {
        desk.setting.workspace.keep_for_good(&desk.setting.order.run_id, tree).await?;
        let text =
            format!("these {what}: {}; `git show {tree:.12}:PATH` has them", text::some_of(&paths, 10));
        desk.record(Event::Warned { text }).await?;
    }
    Ok(())
}

/// Makes the worktree of a whole run, with `head` checked out and `tree`, if given, in place of its files.
pub async fn make_own(
    setting: &Setting,
    checkout: &Workspace,
    head: Option<Commit>,
    tree: Option<&Tree>,
) -> Result<(), Refusal> {
    let own = &setting.workspace;
    let head = match (head, tree) {
        (Some(head), _) => head,
        (None, Some(tree)) => checkout.commit_of(tree, None, "The start of the run").await?,
        (None, None) => unreachable!("a repository with no commit is taken as it is"),
    };
    own.make(&head).await?;
    if let Some(tree) = tree {
        own.overwrite(&own.snapshot().await?, tree).await?;
    }
    if let Some(seat) = setting.seats(None)?.first()
        && let Some(setup) = setting.setup(seat, &setting.workflow.setup)
    {
        // This comes before the preflight, which needs the worktree.
        if let Err(why) = setting.prepare_confinement().await {
            let is_new_run = journal::last_written(&setting.run_dir()).is_none();
            return Err(Refusal::Obstacles(vec![confinement::obstacle(&why, is_new_run)]));
        }
        let checked = command::set_up(&setting.checker(seat), seat, setup, &own.snapshot().await?).await?;
        if !checked.result.passed {
            own.discard().await?;
            let cause = format!("`setup` fails in the run's worktree: {}", checked.result.summary);
            let cure = match checked.refused.is_empty() {
                true => "make it succeed in a fresh checkout",
                false => "allow that write, or keep `setup` from making it",
            };
            return Err(Refusal::obstacle(cause, cure));
        }
    }
    Ok(own.mark_as_made()?)
}
