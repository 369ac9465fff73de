//! `undo`.

use super::out::{self, DIM, PLAIN, styled};
use super::{Exit, args, here};
use crate::control::{self, Target, Undone};
use crate::error::RequestError;
use crate::facts::ChangeKind;
use crate::{store, text};

pub async fn undo(args::Undo { id, to, redo }: args::Undo) -> Result<Exit, RequestError> {
    let checkout = here().await?;
    let id = store::find(&checkout, id)?;
    let (target, place) = match (redo, to) {
        (true, _) => (Target::Redo, "before the undo".to_owned()),
        (false, Some(phase)) => {
            (Target::Phase(phase.clone()), format!("after phase `{phase}` of run `{id}`"))
        }
        (false, None) => (Target::Start, format!("before run `{id}`")),
    };
    let Undone { dir, changes, ignored, can_redo, notices } = control::undo(&checkout, &id, &target).await?;
    for notice in &notices {
        out::warning(notice);
    }
    let tree = if dir == checkout.root() {
        "your working tree".to_owned()
    } else {
        format!("the worktree {}", dir.display())
    };
    out::result(&if changes.is_empty() && ignored.is_empty() {
        format!("nothing to change: {tree} is already as it was {place}, apart from your own edits")
    } else {
        format!("{tree} is as it was {place}, apart from your own edits")
    });
    let (removed, restored): (Vec<_>, Vec<_>) =
        changes.iter().partition(|change| change.kind == ChangeKind::Deleted);
    let restored: Vec<_> = restored.iter().map(|change| &change.path).chain(&ignored).collect();
    let removed: Vec<_> = removed.iter().map(|change| &change.path).collect();
    for (label, paths) in
        [("restored", restored), ("removed ", removed)].iter().filter(|(_, paths)| !paths.is_empty())
    {
        styled(DIM, format!("  {label} ")).and(PLAIN, text::some_paths(paths, 20)).to_stdout();
    }
    if can_redo {
        styled(DIM, "  next     ")
            .and(PLAIN, format!("to take this back: autopilot undo {id} --redo"))
            .to_stdout();
    }
    Ok(Exit::Success)
}
