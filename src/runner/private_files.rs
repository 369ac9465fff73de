//! The check that the work holds no credential and no large new file.

use std::path::PathBuf;

use super::Trouble;
use super::job::Desk;
use super::setting::Setting;
use crate::facts::{ChangeKind, CheckResult, Commit, Tree};
use crate::workspace::{Change, Workspace};
use crate::{secrets, text};

const NAME: &str = "files";
const LARGE_BYTES: u64 = 5 << 20;
const FILES_NAMED: usize = 20;

/// A failed check, if `tree` holds such a file and `base` does not. The files in `workspace` are those of `tree`.
/// `start` is the commit that the run's work follows.
pub async fn check(
    desk: &Desk,
    workspace: &Workspace,
    start: Option<&Commit>,
    base: &Tree,
    tree: &Tree,
) -> Result<Option<CheckResult>, Trouble> {
    let setting = &desk.setting;
    let mut faults: Vec<(PathBuf, String)> = Vec::new();
    for change in workspace.changes(base, tree).await?.into_iter().filter(|it| it.kind != ChangeKind::Deleted)
    {
        let full_path = workspace.root().join(&change.path);
        let in_project = full_path.strip_prefix(workspace.project()).unwrap_or(&change.path);
        if !setting.workflow.policy.allows_file(in_project)
            && let Some(fault) = fault_of(setting, workspace, base, tree, &change).await?
        {
            faults.push((change.path, fault));
        }
    }
    if faults.is_empty() {
        return Ok(None);
    }
    // Neither the user's own files nor those that came with a merge are the agent's to remove.
    let users_tips = {
        let user_work = desk.user_work.lock().await;
        faults.retain(|(path, _)| {
            workspace.root() != setting.workspace.root() || !user_work.is_users_new_file(path)
        });
        user_work.users_other_tips()
    };
    let merged = match start {
        Some(start) => workspace.commits_taken_in(start, &users_tips).await?.0,
        None => Vec::new(),
    };
    for commit in merged {
        let differing = workspace.changed_paths(&workspace.tree_of(&commit).await?, tree).await?;
        faults.retain(|(path, _)| differing.contains(path));
    }
    let named = Vec::from_iter(faults.iter().map(|(path, fault)| format!("{} {fault}", path.display())));
    let cure =
        "remove that from the work; only the user can allow it, by adding the path to `policy.allow_files`";
    let summary = format!("{}; {cure}", text::some_of(&named, FILES_NAMED));
    let result = CheckResult { name: NAME.to_owned(), ..CheckResult::default() };
    Ok((!named.is_empty()).then(|| result.failing(summary, &named.join("\n"))))
}

/// What is wrong with a file that the work has added or changed, in words that follow its path.
async fn fault_of(
    setting: &Setting,
    workspace: &Workspace,
    base: &Tree,
    tree: &Tree,
    Change { kind, path }: &Change,
) -> Result<Option<String>, Trouble> {
    let (full_path, is_new) = (workspace.root().join(path), *kind == ChangeKind::Added);
    let Some(size) = full_path.symlink_metadata().ok().filter(|it| it.is_file()).map(|it| it.len()) else {
        return Ok(None);
    };
    // Of a file in Git LFS, the tree holds only a pointer.
    if is_new && size > LARGE_BYTES && workspace.size_in(tree, path).await? > LARGE_BYTES {
        return Ok(Some(format!("is a new file of {} MiB", size.div_ceil(1 << 20))));
    } else if is_new
        && size > 0
        && (secrets::is_private_by_name(path) || secrets::holds_credentials(&full_path))
    {
        return Ok(Some("is a new file that looks like credentials".to_owned()));
    }
    let bytes = std::fs::read(&full_path).unwrap_or_default();
    for found in setting.secrets.find_in_work(&String::from_utf8_lossy(&bytes)) {
        if !workspace.has_committed(&base.0, &found.value).await {
            return Ok(Some(format!("holds {}", found.name)));
        }
    }
    Ok(None)
}
