//! The check that the work holds no credential and no large new file.

use std::fs;
use std::path::{Path, PathBuf};

use super::Error;
use crate::environment::Environment;
use crate::facts::{ChangeKind, CheckResult, Commit, Tree};
use crate::workspace::{Change, Workspace};
use crate::{secrets, text};

const NAME: &str = "files";
const LARGE_BYTES: u64 = 5 << 20;
const FILES_NAMED: usize = 20;

/// Tells the user's files and commits from the agent's. The agent does not answer for those.
pub trait UsersOwn {
    async fn is_users_new_file(&self, path: &Path) -> bool;

    /// The commits that the user's branches point to.
    async fn branch_tips(&self) -> Vec<String>;
}

/// A failed check, if `tree` holds such a file and `base` does not. The files in `workspace` are those of `tree`.
/// `start` is the commit that the run's work follows.
pub async fn check_new_files(
    environment: &Environment,
    workspace: &Workspace,
    start: Option<&Commit>,
    base: &Tree,
    tree: &Tree,
    users_own: &impl UsersOwn,
) -> Result<Option<CheckResult>, Error> {
    let mut faults: Vec<(PathBuf, String)> = Vec::new();
    for change in changes_to_judge(environment, workspace, base, tree).await? {
        let mut fault = fault_of_file(workspace, base, tree, &change).await?;
        // A file that the user has made is not the agent's to remove.
        if fault.is_some()
            && workspace.root() == environment.workspace.root()
            && users_own.is_users_new_file(&change.path).await
        {
            fault = None;
        }
        if fault.is_none() {
            // The base may hold the user's uncommitted `.env`, and what is only there is still a secret.
            let file_before = format!("{base}:{}", change.path.display());
            let known = [start.map_or(&base.0, |start| &start.0), &file_before];
            fault = new_secret_in(environment, workspace, &known.map(String::as_str), &change.path).await;
        }
        faults.extend(fault.map(|fault| (change.path, fault)));
    }
    // Nor is one that came with a merge.
    if let Some(start) = start.filter(|_| !faults.is_empty()) {
        let users_tips = users_own.branch_tips().await;
        for commit in workspace.commits_taken_in(start, &users_tips).await?.commits {
            let differing = workspace.changed_paths(&workspace.tree_of(&commit).await?, tree).await?;
            faults.retain(|(path, _)| differing.contains(path));
        }
    }
    let named = in_words(environment, &faults);
    let advice = "delete each new file that is named here, and remove each secret from its file; only the user can \
             allow such a file, by adding its path to `policy.allow_files`";
    let result = CheckResult { name: NAME.to_owned(), ..CheckResult::default() };
    Ok((!faults.is_empty()).then(|| result.failing(format!("{named}; {advice}"), &named)))
}

/// Says in which files the changes from `head` to `tree` hold a secret, if any do.
pub async fn uncommitted_secrets(
    environment: &Environment,
    head: &Commit,
    tree: &Tree,
) -> Result<Option<String>, Error> {
    let (workspace, mut faults) = (&environment.workspace, Vec::new());
    let committed = workspace.tree_of(head).await?;
    for Change { path, .. } in changes_to_judge(environment, workspace, &committed, tree).await? {
        faults.extend(
            new_secret_in(environment, workspace, &[&head.0], &path).await.map(|fault| (path, fault)),
        );
    }
    Ok((!faults.is_empty()).then(|| in_words(environment, &faults)))
}

fn in_words(environment: &Environment, faults: &[(PathBuf, String)]) -> String {
    let named = Vec::from_iter(faults.iter().map(|(path, fault)| format!("{} {fault}", path.display())));
    environment.secrets.redact(&text::some_of(&named, FILES_NAMED)).into_owned()
}

async fn changes_to_judge(
    environment: &Environment,
    workspace: &Workspace,
    base: &Tree,
    tree: &Tree,
) -> Result<Vec<Change>, Error> {
    let is_allowed = |path: &Path| {
        environment
            .workflow
            .policy
            .allows_file(path.strip_prefix(workspace.relative_project()).unwrap_or(path))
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
) -> Result<Option<String>, Error> {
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
    environment: &Environment,
    workspace: &Workspace,
    known: &[&str],
    path: &Path,
) -> Option<String> {
    let full_path = workspace.root().join(path);
    let bytes = match full_path.read_link() {
        Ok(target) => target.into_os_string().into_encoded_bytes(),
        Err(_) => fs::read(&full_path).unwrap_or_default(),
    };
    let in_name = environment.secrets.find_in_work(&path.to_string_lossy());
    for found in
        environment.secrets.find_in_work(&encoding_rs::UTF_8.decode(&bytes).0).into_iter().chain(in_name)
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
