//! One machine's copy of a run, and the state on the remote that it stands on.
//!
//! A state is a commit with `state.json`, the run's directory under `run/`, and its trees under `trees/`.

use std::collections::BTreeMap;
use std::fs;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::disk::{self, At};
use crate::error::RequestError;
use crate::facts::{Commit, RunId, Tree};
use crate::store::{self, portable_files};
use crate::workspace::{Remote, Workspace};

const FORMAT: u32 = 1;
const INDEX: &str = "state.json";
const INBOX: &str = "inbox/";

#[derive(Serialize, Deserialize)]
struct Index {
    format: u32,
    trees: BTreeMap<String, Tree>,
    /// What the run has yet to take in, by the file's name.
    inbox: BTreeMap<String, String>,
}

pub struct Replica {
    pub checkout: Workspace,
    pub id: RunId,
    pub remote: Remote,
    /// The state that its files were last known to match.
    pub base: Option<Commit>,
    /// Each file's time and length then.
    file_stamps: BTreeMap<String, (SystemTime, u64)>,
    /// The remote's requests that have been put into the inbox, with whether a state holds them yet.
    taken: BTreeMap<String, bool>,
    /// The last commit of the project's that a state has carried.
    carried: Option<Commit>,
}

/// A state that has yet to be pushed.
#[derive(Clone)]
pub struct UnpushedState {
    pub state: Commit,
    /// The requests that it has taken in.
    pub taken: Vec<String>,
}

impl Replica {
    pub fn new(checkout: Workspace, id: RunId, url: &str, base: Option<Commit>) -> Self {
        let (remote, (file_stamps, taken, carried)) = (Remote::new(&checkout, url), Default::default());
        Self { checkout, id, remote, base, file_stamps, taken, carried }
    }

    /// False if the remote has no such run.
    pub async fn pull(&mut self) -> Result<bool, RequestError> {
        self.remote.fetch(std::slice::from_ref(&self.id)).await?;
        self.catch_up().await
    }

    /// The same, with what has been fetched already.
    pub async fn catch_up(&mut self) -> Result<bool, RequestError> {
        let (Some(state), requests) = self.checkout.fetched(&self.id).await? else { return Ok(false) };
        self.restore_from(state).await?;
        self.take(requests).map(|()| true)
    }

    /// Brings only the requests, for a run that is being driven here.
    pub fn take(&mut self, requests: BTreeMap<String, String>) -> Result<(), RequestError> {
        for (name, text) in requests {
            if !self.taken.contains_key(&name) {
                self.write(&format!("{INBOX}{name}"), Some(text.into()))?;
                self.taken.insert(name, false);
            }
        }
        Ok(())
    }

    /// Makes its files those of `state`. With no `base`, each is written, whatever has been done to it.
    pub async fn restore_from(&mut self, state: Commit) -> Result<(), RequestError> {
        let index = self.index(&state).await?;
        if self.base.as_ref() != Some(&state) {
            let mut files = self.checkout.files_since(self.base.as_ref(), &state, "run").await?;
            // Whoever reads the journal meanwhile finds all that it names.
            files.sort_by_key(|(path, _)| path.ends_with("/journal.jsonl"));
            self.checkout.replace_saved_trees(&self.id, &index.trees).await?;
            files
                .into_iter()
                .try_for_each(|(path, bytes)| self.write(path.trim_start_matches("run/"), bytes))?;
        }
        let _ = fs::remove_dir_all(self.checkout.run_dir(&self.id).join(INBOX));
        for (name, text) in index.inbox {
            self.write(&format!("{INBOX}{name}"), Some(text.into()))?;
        }
        (self.base, self.file_stamps, self.taken) = (Some(state), self.stamp(), BTreeMap::new());
        Ok(())
    }

    async fn index(&self, state: &Commit) -> Result<Index, RequestError> {
        let json = self.checkout.file_in(&Tree(state.0.clone()), INDEX).await?;
        serde_json::from_str(&json).ok().filter(|index: &Index| index.format <= FORMAT).ok_or_else(|| {
            let cause =
                format!("the state of run `{}` on the remote is in a format that is not known", self.id);
            RequestError::obstacle(cause, "use the version of autopilot that wrote it")
        })
    }

    fn write(&self, name: &str, bytes: Option<Vec<u8>>) -> Result<(), RequestError> {
        let path = self.checkout.run_dir(&self.id).join(name);
        match bytes {
            _ if !portable_files::is_portable(name) => {}
            Some(bytes) => disk::replace(&path, bytes)?,
            None => drop(fs::remove_file(path)),
        }
        Ok(())
    }

    fn stamp(&self) -> BTreeMap<String, (SystemTime, u64)> {
        let dir = self.checkout.run_dir(&self.id);
        let stamp = |name: String| {
            let found = dir.join(&name).metadata().ok()?;
            Some((name, (found.modified().ok()?, found.len())))
        };
        portable_files::names(&dir)
            .into_iter()
            .filter(|name| !name.starts_with(INBOX))
            .filter_map(stamp)
            .collect()
    }

    /// Whether its files have changed since `base`.
    pub fn is_ahead(&self) -> bool {
        self.stamp() != self.file_stamps
    }

    pub fn inbox(&self) -> BTreeMap<String, String> {
        let entries =
            fs::read_dir(self.checkout.run_dir(&self.id).join(INBOX)).into_iter().flatten().flatten();
        let read = |entry: fs::DirEntry| {
            Some((entry.file_name().into_string().ok()?, fs::read_to_string(entry.path()).ok()?))
        };
        entries
            .filter_map(read)
            .filter(|(name, _)| portable_files::is_portable(&format!("{INBOX}{name}")))
            .collect()
    }

    /// The run as it is now. The history of `carried` goes along.
    pub async fn unpushed_state(
        &mut self,
        trees: BTreeMap<String, Tree>,
        carried: Option<Commit>,
    ) -> Result<UnpushedState, RequestError> {
        let (dir, file_stamps) = (self.checkout.run_dir(&self.id), self.stamp());
        let index = Index { format: FORMAT, trees, inbox: self.inbox() };
        let mut changed = vec![(INDEX.to_owned(), Some(serde_json::json!(index).to_string().into()))];
        for (name, _) in file_stamps.iter().filter(|&(name, stamp)| self.file_stamps.get(name) != Some(stamp))
        {
            changed
                .push((format!("run/{name}"), Some(fs::read(dir.join(name)).at("read", &dir.join(name))?)));
        }
        let mark =
            |(name, is_held): (&String, &mut bool)| (!std::mem::replace(is_held, true)).then(|| name.clone());
        let taken = self.taken.iter_mut().filter_map(mark).collect();
        let parents = (self.base.as_ref(), carried.as_ref().filter(|_| carried != self.carried));
        let state =
            self.checkout.commit_state(&self.id, parents, changed, index.trees.values().collect()).await?;
        (self.base, self.file_stamps, self.carried) = (Some(state.clone()), file_stamps, carried);
        Ok(UnpushedState { state, taken })
    }

    /// Pushes what has been done to a run that nobody is driving. False if another has been quicker.
    pub async fn push(&mut self, carried: Option<Commit>) -> Result<bool, RequestError> {
        let (after, trees) = (self.base.clone(), self.checkout.trees_of(&self.id).await?);
        let UnpushedState { state, taken } = self.unpushed_state(trees, carried).await?;
        Ok(self.remote.push_state(&self.id, (after.as_ref(), &state), &taken).await?)
    }

    pub fn report(&self) -> Result<crate::evidence::Report, RequestError> {
        store::stored_report(&self.checkout, &self.id)
    }
}
