//! A run in one file, to go on with on another machine: its state, its trees and its sessions.
//!
//! An archive is checked whole before anything of it is used, and each entry goes only where its name is allowed to.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::backend::Capability;
use crate::disk::{self, At};
use crate::error::RequestError;
use crate::evidence::Report;
use crate::facts::{Digest, RunId, SessionId, Tree};
use crate::secrets::Secrets;
use crate::store::{self, portable_files};
use crate::system::Doing;
use crate::workspace::Workspace;
use crate::{journal, text};

const FORMAT: u32 = 1;
const INDEX: &str = "autopilot-export.json";
const PACK: &str = "trees.pack";
const MAX_BYTES: u64 = 2 << 30;

#[derive(Serialize, Deserialize)]
struct Index {
    format: u32,
    run_id: RunId,
    /// The working directory when it was exported.
    tree: Tree,
    kept: BTreeMap<String, Tree>,
    files: BTreeMap<String, Digest>,
}

fn is_allowed(name: &str) -> bool {
    name == PACK || name.strip_prefix("run/").is_some_and(portable_files::is_portable)
}

/// Says which sessions could not be found, and so are not in it.
pub async fn export(checkout: &Workspace, id: &RunId, to: &Path) -> Result<Vec<SessionId>, RequestError> {
    let run_dir = checkout.run_dir(id);
    let start = store::start(checkout, id)?;
    let _lock = store::own_workspace(checkout, &start)?.lock(id).await?;
    let workspace = checkout.clone().in_project(&start.project);
    let run = store::replay(checkout, start)?;
    let secrets = store::all_secrets(checkout, id).await?;
    for worktree in workspace.worktrees_of(id).iter().filter(|worktree| worktree.is_made()) {
        worktree.save(id).await?;
    }

    let mut sessions = BTreeSet::new();
    journal::read(&run_dir, |record| sessions.extend(record.scope.session))?;
    let mut missing = portable_files::pack(checkout, &store::report(checkout, id)?, &sessions, &secrets)?;
    missing.retain(|_| run.workflow().prompts().any(|it| it.agent.driver.has(Capability::Conversation)));
    let scratch = tempfile::tempdir_in(workspace.state_dir()).doing("create a temporary directory")?;
    let mut files = redacted_files(&run_dir, scratch.path(), &secrets)?;
    let tree = if run.start().worktree { run.tree().clone() } else { workspace.snapshot().await? };
    let kept = workspace.saved_trees(id).await?;
    let pack = workspace.pack(kept.values().chain([&tree, run.tree()]), scratch.path()).await?;
    files.insert(PACK.to_owned(), pack);
    let mut index = Index { format: FORMAT, run_id: id.clone(), tree, kept, files: BTreeMap::new() };
    for (name, path) in &files {
        index.files.insert(name.clone(), File::open(path).and_then(Digest::of_stream).at("read", path)?);
    }
    let to = std::path::absolute(to).at("write", to)?;
    disk::replace_with(&to, |archive| write(archive, &index, &files))?;
    disk::sync_dir(&to.with_file_name(""))?;
    if !store::is_on_cluster(checkout, id) {
        portable_files::remove_session_copies(&run_dir, &sessions);
    }
    Ok(missing)
}

/// Where each file of the run is, by its name in the archive. Those that hold a secret are copied to `scratch` without it.
fn redacted_files(
    run_dir: &Path,
    scratch: &Path,
    secrets: &Arc<Secrets>,
) -> Result<BTreeMap<String, PathBuf>, RequestError> {
    let replaced = journal::copy_without(secrets, run_dir, scratch)?;
    let mut names = portable_files::names(run_dir);
    names.retain(|name| !replaced.0.iter().any(|(digest, _)| name.ends_with(&digest.0)));
    let is_redacted = |name: &str| ["journal.", "blobs/", "sessions/"].iter().any(|it| name.starts_with(it));
    for name in names.iter().filter(|name| !is_redacted(name)) {
        let text = fs::read_to_string(run_dir.join(name)).at("read", &run_dir.join(name))?;
        // Another command may have left a message in the inbox without knowing every secret.
        let bytes = match name.starts_with("inbox/") {
            true => secrets.redact_bytes(text.as_bytes()),
            false => secrets.redact_long_ones(replaced.rename_in(text).as_bytes()),
        };
        disk::replace(&scratch.join(name), bytes)?;
    }
    let places = [(run_dir, names), (scratch, portable_files::names(scratch))].into_iter();
    Ok(places
        .flat_map(|(dir, names)| names.into_iter().map(|name| (format!("run/{name}"), dir.join(name))))
        .collect())
}

fn write(to: &mut File, index: &Index, files: &BTreeMap<String, PathBuf>) -> io::Result<()> {
    let mut archive = tar::Builder::new(to);
    let mut append = |name: &str, size: u64, content: &mut dyn Read| {
        let mut header = tar::Header::new_ustar();
        header.set_size(size);
        header.set_mode(0o644);
        archive.append_data(&mut header, name, content.take(size))
    };
    let index = serde_json::to_vec(index)?;
    append(INDEX, index.len() as u64, &mut index.as_slice())?;
    for (name, path) in files {
        let mut file = File::open(path)?;
        append(name, file.metadata()?.len(), &mut file)?;
    }
    archive.into_inner()?.sync_all()
}

/// Unpacks the archive at `path` into the empty directory `dir`, and checks all of it against its index.
fn read(path: &Path, dir: &Path) -> io::Result<Index> {
    let file = File::open(path)?;
    if file.metadata()?.len() > MAX_BYTES {
        return Err(io::Error::other(format!("it is larger than {} GiB", MAX_BYTES >> 30)));
    }
    let mut digests = BTreeMap::new();
    for entry in tar::Archive::new(file.take(MAX_BYTES)).entries()? {
        let mut entry = entry?;
        let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        if !entry.header().entry_type().is_file() || !(name == INDEX || is_allowed(&name)) {
            return Err(io::Error::other(format!(
                "it holds the unexpected file `{}`",
                text::one_line(&name, 100)
            )));
        }
        let place = dir.join(&name);
        disk::replace_with(&place, |file| io::copy(&mut entry, file).map(drop)).map_err(io::Error::other)?;
        digests.insert(name, Digest::of_stream(File::open(place)?)?);
    }
    digests.remove(INDEX).ok_or(io::Error::other("it has no index"))?;
    let index: Index = serde_json::from_slice(&fs::read(dir.join(INDEX))?)?;
    if index.format > FORMAT {
        return Err(io::Error::other("only a newer autopilot can read it"));
    }
    match index.files.keys().chain(digests.keys()).find(|&name| index.files.get(name) != digests.get(name)) {
        Some(name) => Err(io::Error::other(format!("`{name}` is missing or damaged"))),
        None => Ok(index),
    }
}

/// Brings the run here, and makes the working directory what it was when the run was exported.
pub async fn import(workspace: Workspace, from: &Path) -> Result<RunId, RequestError> {
    let unfit = |why: &dyn std::fmt::Display| {
        RequestError::obstacle(
            format!("{} is not a valid export: {why}", from.display()),
            "nothing was imported; export the run again",
        )
    };
    let state_dir = workspace.state_dir();
    let unpacked = fs::create_dir_all(&state_dir)
        .and_then(|()| tempfile::tempdir_in(&state_dir))
        .at("write", &state_dir)?;
    let (staged, pack) = (unpacked.path().join("run"), unpacked.path().join(PACK));
    let Index { run_id: id, tree, kept, .. } = read(from, unpacked.path()).map_err(|error| unfit(&error))?;
    let _lock = workspace.lock(&id).await?;
    let run_dir = workspace.run_dir(&id);
    if journal::start(&run_dir)?.is_some() {
        return Err(RequestError::obstacle(
            format!("run `{id}` is already here"),
            format!("go on with it: autopilot resume {id}"),
        ));
    }
    let start = journal::start(&staged).map_err(|error| unfit(&error))?;
    let start =
        start.filter(|start| start.run_id == id).ok_or_else(|| unfit(&"it has no journal of the run"))?;
    let workspace = workspace.in_project(&start.project);
    // A run with a worktree of its own gets that back when it is resumed, and leaves the checkout alone.
    let now = if start.worktree { tree.clone() } else { workspace.snapshot().await? };
    let base = Report::read(&staged).map_err(|error| unfit(&error))?.map(|report| report.start_tree);
    if now != start.tree && now != tree && Some(&now) != base.as_ref() {
        let cause =
            format!("this checkout is not what run `{id}` started from, and importing would overwrite it");
        return Err(RequestError::obstacle(
            cause,
            start.head.map_or("check out the files that the run started on".into(), |head| {
                format!("start from a clean checkout of {head}")
            }),
        ));
    }
    workspace.unpack(&fs::read(pack).unwrap_or_default()).await.map_err(|error| unfit(&error))?;
    workspace.update(&now, &tree).await?;
    workspace.save_start_commit(&id, start.head.as_ref()).await;
    for (name, tree) in kept.iter().filter(|(name, _)| disk::stays_inside(Path::new(name))) {
        workspace.save_tree_ref(&id, name, tree).await?;
    }
    store::claim(&store::workspace_of(&workspace, &start), &staged)?;
    let _ = fs::remove_dir_all(&run_dir);
    fs::create_dir_all(workspace.runs_dir())
        .and_then(|()| fs::rename(&staged, &run_dir))
        .at("write", &run_dir)?;
    portable_files::unpack(&workspace, &store::report(&workspace, &id)?, false)?;
    Ok(id)
}
