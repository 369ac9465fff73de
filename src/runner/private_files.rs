//! The check that the work holds no credential and no large new file.

use std::fs;
use std::path::{Path, PathBuf};

use super::job::Desk;
use super::setting::Setting;
use super::{Refusal, Trouble};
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
    for change in changes_to_judge(setting, workspace, base, tree).await? {
        let mut fault = fault_of_file(workspace, base, tree, &change).await?;
        // A file that the user has made is not the agent's to remove.
        if fault.is_some()
            && workspace.root() == setting.workspace.root()
            && desk.user_work.lock().await.is_users_new_file(&change.path)
        {
            fault = None;
        }
        if fault.is_none() {
            // The base may hold the user's uncommitted `.env`, and what is only there is still a secret.
            let file_before = format!("{base}:{}", change.path.display());
            let known = [start.map_or(&base.0, |start| &start.0), &file_before];
            fault = new_secret_in(setting, workspace, &known.map(String::as_str), &change.path).await;
        }
        faults.extend(fault.map(|fault| (change.path, fault)));
    }
    // Nor is one that came with a merge.
    if let Some(start) = start.filter(|_| !faults.is_empty()) {
        let users_tips = desk.user_work.lock().await.users_other_tips();
        for commit in workspace.commits_taken_in(start, &users_tips).await?.commits {
            let differing = workspace.changed_paths(&workspace.tree_of(&commit).await?, tree).await?;
            faults.retain(|(path, _)| differing.contains(path));
        }
    }
    let named = in_words(setting, &faults);
    let cure = "delete a new file that is named here, and take a secret out of its file; only the user can allow one, by \
                adding the path to `policy.allow_files`";
    let result = CheckResult { name: NAME.to_owned(), ..CheckResult::default() };
    Ok((!faults.is_empty()).then(|| result.failing(format!("{named}; {cure}"), &named)))
}

/// Refuses to start a run that would commit `tree`, if the user's own changes since `head` hold a secret.
pub async fn refuse_uncommitted_secrets(
    setting: &Setting,
    head: &Commit,
    tree: &Tree,
) -> Result<(), Refusal> {
    let (workspace, mut faults) = (&setting.workspace, Vec::new());
    let committed = workspace.tree_of(head).await?;
    for Change { path, .. } in changes_to_judge(setting, workspace, &committed, tree).await? {
        faults.extend(new_secret_in(setting, workspace, &[&head.0], &path).await.map(|fault| (path, fault)));
    }
    if faults.is_empty() {
        return Ok(());
    }
    let cause = format!(
        "your uncommitted changes would go onto the run's branch, and {}",
        in_words(setting, &faults)
    );
    Err(Refusal::obstacle(
        cause,
        "take the secret out, leave out --allow-dirty, or name the file in `policy.allow_files`",
    ))
}

fn in_words(setting: &Setting, faults: &[(PathBuf, String)]) -> String {
    let named = Vec::from_iter(faults.iter().map(|(path, fault)| format!("{} {fault}", path.display())));
    setting.secrets.redact(&text::some_of(&named, FILES_NAMED)).into_owned()
}

async fn changes_to_judge(
    setting: &Setting,
    workspace: &Workspace,
    base: &Tree,
    tree: &Tree,
) -> Result<Vec<Change>, Trouble> {
    let is_allowed = |path: &Path| {
        setting.workflow.policy.allows_file(path.strip_prefix(workspace.relative_project()).unwrap_or(path))
    };
    let mut changes = workspace.changes(base, tree).await?;
    changes.retain(|change| change.kind != ChangeKind::Deleted && !is_allowed(&change.path));
    Ok(changes)
}

/// Why the file itself does not belong in the work, in words that follow its path.
async fn fault_of_file(
    workspace: &Workspace,
    base: &Tree,
    tree: &Tree,
    Change { kind, path }: &Change,
) -> Result<Option<String>, Trouble> {
    let (full_path, is_new) = (workspace.root().join(path), *kind == ChangeKind::Added);
    let size = full_path.symlink_metadata().ok().filter(fs::Metadata::is_file).map_or(0, |found| found.len());
    let mebibytes = size.div_ceil(1 << 20);
    // Of a file in Git LFS, the tree holds only a pointer.
    let is_large = size > LARGE_BYTES && workspace.size_in(tree, path).await? > LARGE_BYTES;
    let fault = if is_large && is_new {
        format!("is a new file of {mebibytes} MiB")
    } else if is_large && workspace.size_in(base, path).await? < size / 10 {
        format!("has grown to {mebibytes} MiB")
    } else if is_new
        && size > 0
        && (secrets::is_private_by_name(path) || secrets::holds_credentials(&full_path))
    {
        "is a new file that looks like credentials".to_owned()
    } else {
        return Ok(None);
    };
    Ok((!workspace.is_copy_from(base, tree, path).await?).then_some(fault))
}

/// Says what secret the file, its name or its target holds that none of the git objects `known` does, in words that follow its path.
async fn new_secret_in(
    setting: &Setting,
    workspace: &Workspace,
    known: &[&str],
    path: &Path,
) -> Option<String> {
    let full_path = workspace.root().join(path);
    let bytes = match full_path.read_link() {
        Ok(target) => target.into_os_string().into_encoded_bytes(),
        Err(_) => fs::read(&full_path).unwrap_or_default(),
    };
    let in_name = setting.secrets.find_in_work(&path.to_string_lossy());
    for found in setting.secrets.find_in_work(&encoding_rs::UTF_8.decode(&bytes).0).into_iter().chain(in_name)
    {
        let mut is_known = false;
        for object in known {
            is_known = is_known || workspace.has_committed(object, &found.value).await;
        }
        if !is_known {
            return Some(format!("holds {}", found.name));
        }
    }
    None
}
