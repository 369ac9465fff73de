//! A run in one file, to go on with on another machine: its state, its trees and its sessions.
//!
//! An archive is checked whole before anything of it is used, and each entry goes only where its name is allowed to.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::disk::{self, At};
use crate::error::RequestError;
use crate::evidence::Report;
use crate::facts::{Digest, RunId, SessionId, Tree};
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

    let (mut sessions, mut files) = (BTreeSet::new(), BTreeMap::new());
    journal::read(&run_dir, |record| sessions.extend(record.scope.session))?;
    let missing = portable_files::pack(checkout, &store::report(checkout, id)?, &sessions, &secrets)?;
    for name in portable_files::names(&run_dir) {
        let path = run_dir.join(&name);
        let bytes = fs::read(&path).at("read", &path)?;
        // Another command may have left a message there without knowing every secret.
        let bytes = if name.starts_with("inbox/") { secrets.redact_bytes(&bytes) } else { bytes };
        files.insert(format!("run/{name}"), bytes);
    }
    let tree = if run.start().worktree { run.tree().clone() } else { workspace.snapshot().await? };
    let kept = workspace.saved_trees(id).await?;
    files.insert(PACK.to_owned(), workspace.pack(kept.values().chain([&tree, run.tree()])).await?);
    let digests = files.iter().map(|(name, bytes)| (name.clone(), Digest::of(bytes))).collect();
    let index = serde_json::json!(Index { format: FORMAT, run_id: id.clone(), tree, kept, files: digests })
        .to_string()
        .into_bytes();
    disk::replace_durably(
        &std::path::absolute(to).at("write", to)?,
        tar([(INDEX.to_owned(), index)].into_iter().chain(files)).doing("build the archive")?,
    )?;
    Ok(missing)
}

fn tar(files: impl Iterator<Item = (String, Vec<u8>)>) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, bytes) in files {
        let mut header = tar::Header::new_ustar();
        header.set_size(bytes.len() as u64);
        header.set_mode(0o644);
        archive.append_data(&mut header, name, bytes.as_slice())?;
    }
    archive.into_inner()
}

fn read(path: &Path) -> io::Result<(Index, BTreeMap<String, Vec<u8>>)> {
    let file = File::open(path)?;
    if file.metadata()?.len() > MAX_BYTES {
        return Err(io::Error::other(format!("it is larger than {} GiB", MAX_BYTES >> 30)));
    }
    let mut files = BTreeMap::new();
    for entry in tar::Archive::new(file.take(MAX_BYTES)).entries()? {
        let (mut entry, mut bytes) = (entry?, Vec::new());
        let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        if !entry.header().entry_type().is_file() || !(name == INDEX || is_allowed(&name)) {
            return Err(io::Error::other(format!(
                "it holds the unexpected file `{}`",
                text::one_line(&name, 100)
            )));
        }
        entry.read_to_end(&mut bytes)?;
        files.insert(name, bytes);
    }
    let index: Index =
        serde_json::from_slice(&files.remove(INDEX).ok_or(io::Error::other("it has no index"))?)?;
    if index.format > FORMAT {
        return Err(io::Error::other("only a newer autopilot can read it"));
    }
    match index
        .files
        .keys()
        .chain(files.keys())
        .find(|&name| index.files.get(name) != files.get(name).map(Digest::of).as_ref())
    {
        Some(name) => Err(io::Error::other(format!("`{name}` is missing or damaged"))),
        None => Ok((index, files)),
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
    let (Index { run_id: id, tree, kept, .. }, files) = read(from).map_err(|error| unfit(&error))?;
    let _lock = workspace.lock(&id).await?;
    let run_dir = workspace.run_dir(&id);
    if journal::start(&run_dir)?.is_some() {
        return Err(RequestError::obstacle(
            format!("run `{id}` is already here"),
            format!("go on with it: autopilot resume {id}"),
        ));
    }
    let staged = tempfile::tempdir_in(workspace.state_dir()).doing("create a temporary directory")?;
    for (name, bytes) in files.iter().filter_map(|(name, bytes)| Some((name.strip_prefix("run/")?, bytes))) {
        disk::replace(&staged.path().join(name), bytes)?;
    }
    let start = journal::start(staged.path()).map_err(|error| unfit(&error))?;
    let start =
        start.filter(|start| start.run_id == id).ok_or_else(|| unfit(&"it has no journal of the run"))?;
    let workspace = workspace.in_project(&start.project);
    // A run with a worktree of its own gets that back when it is resumed, and leaves the checkout alone.
    let now = if start.worktree { tree.clone() } else { workspace.snapshot().await? };
    let base = Report::read(staged.path()).map_err(|error| unfit(&error))?.map(|report| report.start_tree);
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
    workspace.unpack(files.get(PACK).map_or(&[], Vec::as_slice)).await.map_err(|error| unfit(&error))?;
    workspace.update(&now, &tree).await?;
    workspace.save_start_commit(&id, start.head.as_ref()).await;
    for (name, tree) in kept.iter().filter(|(name, _)| disk::stays_inside(Path::new(name))) {
        workspace.save_tree_ref(&id, name, tree).await?;
    }
    store::claim(&store::workspace_of(&workspace, &start), staged.path())?;
    let _ = fs::remove_dir_all(&run_dir);
    fs::create_dir_all(workspace.runs_dir())
        .and_then(|()| fs::rename(staged.path(), &run_dir))
        .at("write", &run_dir)?;
    portable_files::unpack(&workspace, &store::report(&workspace, &id)?, false)?;
    Ok(id)
}
