//! Takes a run's changes out of its working tree, and keeps what the user has changed beside them.

use std::fs;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::engine::Run;
use crate::error::RequestError;
use crate::facts::{RunId, Tree};
use crate::runner::OutsideChanges;
use crate::workspace::{Change, UserWork, Workspace};
use crate::{disk, store, text};

/// In the run's directory.
const UNDO_FILE: &str = "undo.json";

pub enum Target {
    Start,
    /// The end of the phase with this name.
    Phase(String),
    /// The tree as it was before the last undo.
    Redo,
}

#[derive(Serialize, Deserialize)]
struct LastUndo {
    before: Tree,
    after: Tree,
    can_redo: bool,
    /// The tree as the run left it, and how many stretches the run had had. A resume makes these out of date.
    left: Tree,
    spans: usize,
}

pub struct Undone {
    pub dir: PathBuf,
    pub changes: Vec<Change>,
    /// Files that git ignores, and that have been exchanged for their saved versions.
    pub ignored: Vec<PathBuf>,
    pub can_redo: bool,
    pub notices: Vec<String>,
}

pub async fn undo(checkout: &Workspace, id: &RunId, target: &Target) -> Result<Undone, RequestError> {
    let start = store::start(checkout, id)?;
    let workspace = store::own_workspace(checkout, &start)?;
    let _lock = workspace.lock(id).await?;
    workspace.reclaim_moved_worktrees(id).await?;
    if start.worktree && !workspace.is_made() {
        let cause = format!("run `{id}` worked in a worktree that is gone, and never changed your checkout");
        return Err(RequestError::obstacle(
            cause,
            "if you have merged its branch, undo that with `git revert`",
        ));
    }
    let run = store::replay(checkout, start)?;
    let after = if let Target::Phase(name) = target { Some(store::find_phase(&run, name)?) } else { None };
    if let Some(node) = after.filter(|&node| !run.has_passed(node)) {
        return Err(RequestError::Usage(format!(
            "phase `{}` has not passed, so there is no state after it to go back to",
            run.path(node)
        )));
    }
    let file = checkout.run_dir(id).join(UNDO_FILE);
    let last = last_undo(checkout, id);
    let is_redo = matches!(target, Target::Redo);
    if is_redo && !last.as_ref().is_some_and(|last| last.can_redo) {
        return Err(RequestError::Usage(format!(
            "run `{id}` has not been undone, so there is nothing to redo"
        )));
    }
    workspace.require_idle().await?;

    let mut user_work = UserWork::load(&workspace, id, &run.start().goal);
    let downtime = user_work.downtime(run.base().head.as_ref()).await?;
    let OutsideChanges { now, left, downtime, mut notices } =
        OutsideChanges::of(&workspace, &run, &mut user_work, downtime).await?;
    let span_count = run.spans(&left, None).unwrap_or_default().len();
    let last = last.filter(|last| is_redo || last.spans == span_count);
    let last_spans = last.as_ref().map_or(span_count, |last| last.spans);
    // Each undo starts from the run's whole work, so that `--to` can also go forward.
    let (whole, left) = match last {
        Some(last) => (reverse(&workspace, &now, &last.before, &last.after, id).await?, last.left),
        None => (now.clone(), left),
    };
    let mut wanted = whole.clone();
    for (before, after) in run.spans(&left, after).into_iter().flatten().rev().filter(|_| !is_redo) {
        wanted = reverse(&workspace, &wanted, &before, &after, id).await?;
    }

    let changes = workspace.changes(&now, &wanted).await?;
    if !changes.is_empty() {
        workspace.save_permanent_tree_ref(id, &now).await?;
        workspace.save_tree_ref(id, "_undo/before", &whole).await?;
        workspace.save_tree_ref(id, "_undo/after", &wanted).await?;
        workspace.save_tree_ref(id, "_undo/left", &left).await?;
        workspace.update(&now, &wanted).await?;
    }
    let (ignored, left_alone) = user_work.exchange_ignored(!matches!(target, Target::Start))?;
    let can_redo = !is_redo && (wanted != whole || !ignored.is_empty());
    if !changes.is_empty() || !ignored.is_empty() {
        let record = LastUndo { before: whole, after: wanted, can_redo, left, spans: last_spans };
        disk::replace_durably(&file, serde_json::json!(record).to_string())?;
    }
    if let Some(dir) = user_work.dir_with_copies().filter(|_| !left_alone.is_empty()) {
        notices.push(format!(
            "these ignored files have changed since the run or are in use, so they stay as they are: {}; their \
             earlier versions are in {}",
            text::some_paths(&left_alone, 10),
            dir.display()
        ));
    }
    if downtime.has_run_moved_head && !is_redo {
        notices.push("the run made commits or switched branches, and undo changes only files".to_owned());
    }
    Ok(Undone { dir: workspace.root().to_owned(), changes, ignored, can_redo, notices })
}

fn last_undo(checkout: &Workspace, id: &RunId) -> Option<LastUndo> {
    serde_json::from_slice(&fs::read(checkout.run_dir(id).join(UNDO_FILE)).ok()?).ok()
}

/// Whether the run has been undone, and has not gone on since.
pub(super) fn is_undone(checkout: &Workspace, run: &Run) -> bool {
    let is_current = |last: &LastUndo| run.spans(&last.left, None).unwrap_or_default().len() == last.spans;
    last_undo(checkout, &run.start().run_id).is_some_and(|last| last.can_redo && is_current(&last))
}

/// `tree` without the change from `before` to `after`.
async fn reverse(
    workspace: &Workspace,
    tree: &Tree,
    before: &Tree,
    after: &Tree,
    id: &RunId,
) -> Result<Tree, RequestError> {
    let combined = workspace.combine(after, tree, before).await?;
    if combined.conflicts.is_empty() {
        return Ok(combined.tree);
    }
    let paths = text::some_paths(&Vec::from_iter(combined.conflicts), 20);
    Err(RequestError::obstacle(
        format!(
            "nothing was changed, because you have since edited the same lines as run `{id}` in: {paths}"
        ),
        format!(
            "set your edits of those files aside and try again; `git show {before:.12}:PATH` has the version that the undo would have written"
        ),
    ))
}
