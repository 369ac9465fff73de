//! A run's state on a git remote: a chain of commits on one ref, and a ref for each request that it has yet to take in.
//!
//! Each push names the commit that it follows. So of two that would write the same run, one is refused.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::branches::{FETCH, PUSH, of_remote};
use super::git::{self, Git};
use super::{Error, Workspace};
use crate::disk;
use crate::facts::{Commit, RunId, Tree};
use crate::process::Spawner;

const RUNS: &str = "refs/autopilot/runs";
/// Among a run's own refs, those that start so are no trees.
const FETCHED: &str = "_remote";

/// Files by their paths. `None` is one that is gone.
pub type Contents = Vec<(String, Option<Vec<u8>>)>;

#[derive(Clone)]
pub struct Remote {
    git: Git,
    url: String,
}

impl Remote {
    pub fn new(workspace: &Workspace, url: &str) -> Self {
        Self { git: workspace.git.clone(), url: url.to_owned() }
    }

    async fn ask(&self, command: &[&str], refs: &[String], input: &str) -> Result<String, Error> {
        let words = command.iter().copied().chain(["--", &self.url]).chain(refs.iter().map(String::as_str));
        let said = self.git.feed(Vec::from_iter(words), input.as_bytes()).await;
        Ok(String::from_utf8_lossy(&said.map_err(|error| of_remote(&self.url, error))?).into_owned())
    }

    /// Each run's state. `pattern` is an id, or `*`.
    pub async fn states(&self, pattern: &str) -> Result<BTreeMap<RunId, Commit>, Error> {
        let listed = self.ask(&["ls-remote"], &[format!("{RUNS}/{pattern}/state")], "").await?;
        let entry = |line: &str| {
            let (commit, name) = line.split_once(&format!("\t{RUNS}/"))?;
            Some((name.strip_suffix("/state")?.to_owned().try_into().ok()?, Commit(commit.to_owned())))
        };
        Ok(listed.lines().filter_map(entry).collect())
    }

    pub async fn fetch(&self, runs: &[RunId]) -> Result<(), Error> {
        let refspec = |run| format!("+{RUNS}/{run}/*:refs/autopilot/{run}/{FETCHED}/*\n");
        let command = [&FETCH[..], &["--prune", "--stdin"]].concat();
        self.ask(&command, &[], &String::from_iter(runs.iter().map(refspec))).await.map(drop)
    }

    /// Also removes the requests that are `taken`. False if the state is no longer `after`, and nothing was done.
    pub async fn push_state(
        &self,
        run: &RunId,
        (after, state): (Option<&Commit>, &Commit),
        taken: &[String],
    ) -> Result<bool, Error> {
        let lease = format!("--force-with-lease={RUNS}/{run}/state:{}", after.map_or("", |it| &it.0));
        let mut refs = vec![format!("{state}:{RUNS}/{run}/state")];
        refs.extend(taken.iter().map(|name| format!(":{RUNS}/{run}/inbox/{name}")));
        let pushed = self.ask(&[&PUSH[..], &["--atomic", &lease]].concat(), &refs, "").await;
        let Err(error) = pushed else { return Ok(true) };
        // Git says why only in words, and a push may have landed though its answer was lost.
        match self.states(&run.0).await.as_ref().map(|found| found.get(run)) {
            Ok(found) if found != after => Ok(found == Some(state)),
            Ok(_) => Err(Error::Refused(Box::new(error))),
            Err(_) => Err(error),
        }
    }

    /// A request is one line, which is the message of a commit. Not every host takes a ref to a blob.
    pub async fn push_request(&self, run: &RunId, name: &str, line: &str) -> Result<(), Error> {
        let empty = self.git.line(["mktree"]).await?;
        let git = self.git.as_autopilot();
        let commit = git.feed(["commit-tree", "--no-gpg-sign", &empty], line.as_bytes()).await?;
        // It shares no history with one of the same name, so git refuses the second.
        let refspec = format!("{}:{RUNS}/{run}/inbox/{name}", String::from_utf8_lossy(&commit).trim());
        self.ask(&PUSH, &[refspec], "").await.map(drop)
    }

    pub async fn push_branch(&self, branch: &str, commit: &Commit) -> Result<(), Error> {
        self.ask(&PUSH, &[format!("{commit}:refs/heads/{branch}")], "").await.map(drop)
    }
}

impl Workspace {
    /// Makes a repository in `dir` whose checkout stays empty. It borrows the objects of `cache`, which is made too.
    pub async fn without_files_checked_out(dir: &Path, cache: &Path, origin: &str) -> Result<Self, Error> {
        let (root, git) = (dir.join("repository"), Git::new("/".as_ref(), Spawner::default()));
        let init = ["init", "--quiet", "--template="].map(OsStr::new);
        if !cache.join("objects").exists() {
            git.run(init.into_iter().chain(["--bare".as_ref(), cache.as_ref()])).await?;
        }
        git.run(init.into_iter().chain([root.as_ref()])).await?;
        let git_dir = root.join(".git");
        disk::replace(
            &git_dir.join("objects/info/alternates"),
            cache.join("objects").as_os_str().as_bytes(),
        )?;
        let workspace = Self::at(root, git_dir.clone(), git_dir);
        workspace.git.run(["remote", "add", "--", "origin", origin]).await?;
        Ok(Self { worktrees: dir.join("worktrees"), has_no_files: true, ..workspace })
    }

    /// All branches but those of runs.
    pub async fn fetch_origin(&self) -> Result<(), Error> {
        let refs = ["origin", "+refs/heads/*:refs/remotes/origin/*", "^refs/heads/autopilot/*"];
        self.git.run([&FETCH[..], &refs].concat()).await.map(drop)
    }

    pub fn is_shallow(&self) -> bool {
        self.common_dir.join("shallow").exists()
    }

    /// The paths of the files of `tree` that hold `text`.
    pub async fn files_with(&self, tree: &Tree, text: &str) -> Result<Vec<String>, Error> {
        let question =
            ["grep", "-z", "--files-with-matches", "--fixed-strings", "--no-color", "-f", "-", &tree.0];
        let (listed, _) = self.git.feed_for_yes_or_no(question, text.as_bytes()).await?;
        let paths = git::fields(&listed).filter_map(|found| found.get(tree.0.len() + 1..));
        Ok(paths.map(|path| String::from_utf8_lossy(path).into_owned()).collect())
    }

    /// So that the next run does not fetch the same history. Nothing is ever removed there, since others borrow it.
    pub async fn add_to_cache(&self, cache: &Path, commit: &Commit) -> Result<(), Error> {
        let (receiver, refspec) =
            ("--receive-pack=git -c receive.autoGc=false receive-pack", format!("+{commit}:refs/heads/last"));
        let words = PUSH.iter().chain([&receiver]).map(OsStr::new);
        self.git.run(Vec::from_iter(words.chain([cache.as_ref(), refspec.as_ref()]))).await.map(drop)
    }

    /// The run's state and its requests, as they were last fetched.
    pub async fn fetched(&self, run: &RunId) -> Result<(Option<Commit>, BTreeMap<String, String>), Error> {
        let format = "--format=%(refname:lstrip=4) %(objectname) %(contents:subject)";
        let listed =
            self.git.line(["for-each-ref", format, &format!("refs/autopilot/{run}/{FETCHED}/")]).await?;
        let (mut state, mut requests) = (None, BTreeMap::new());
        for line in listed.lines() {
            match Vec::from_iter(line.splitn(3, ' '))[..] {
                ["state", commit, _] => state = Some(Commit(commit.to_owned())),
                [name, _, text] => {
                    requests.extend(name.strip_prefix("inbox/").map(|it| (it.into(), text.into())))
                }
                _ => {}
            }
        }
        Ok((state, requests))
    }

    /// The run's trees, by the names that they are kept under.
    pub async fn trees_of(&self, run: &RunId) -> Result<BTreeMap<String, Tree>, Error> {
        Ok(self.saved_trees(run).await?.into_iter().filter(|(name, _)| !name.starts_with(FETCHED)).collect())
    }

    /// Keeps these, and no others.
    pub async fn replace_saved_trees(
        &self,
        run: &RunId,
        trees: &BTreeMap<String, Tree>,
    ) -> Result<(), Error> {
        let kept = self.trees_of(run).await?;
        let gone = kept.keys().filter(|&name| !trees.contains_key(name));
        let new = trees.iter().filter(|&(name, tree)| kept.get(name) != Some(tree));
        let orders = gone.map(|name| format!("delete refs/autopilot/{run}/{name}\0\0"));
        let orders =
            orders.chain(new.map(|(name, tree)| format!("update refs/autopilot/{run}/{name}\0{tree}\0\0")));
        self.git.feed(["update-ref", "-z", "--stdin"], String::from_iter(orders).as_bytes()).await.map(drop)
    }

    /// The state that follows `after`. It holds `trees` and the history of `carried`, so that they travel with it.
    pub async fn commit_state(
        &self,
        run: &RunId,
        (after, carried): (Option<&Commit>, Option<&Commit>),
        changed: Contents,
        trees: BTreeSet<&Tree>,
    ) -> Result<Commit, Error> {
        let (draft, message) =
            (format!("refs/autopilot/{run}/{FETCHED}-draft"), format!("State of run {run}\n"));
        let who = "autopilot <autopilot@localhost> now";
        let mut head = format!("commit {draft}\nmark :1\ncommitter {who}\ndata {}\n{message}", message.len());
        head.extend(after.map(|it| format!("from {it}\n")));
        head.extend(carried.map(|it| format!("merge {it}\n")));
        head += "D trees\n";
        head.extend(trees.iter().map(|tree| format!("M 040000 {tree} trees/{tree}\n")));
        let mut stream = head.into_bytes();
        for (path, bytes) in changed {
            let _ = match bytes {
                Some(bytes) => writeln!(stream, "M 100644 inline {path}\ndata {}", bytes.len())
                    .and_then(|()| stream.write_all(&bytes)),
                None => writeln!(stream, "D {path}"),
            };
        }
        stream.extend(b"\nget-mark :1\n");
        let commit =
            self.git.feed(["fast-import", "--quiet", "--force", "--date-format=now"], &stream).await?;
        Ok(Commit(String::from_utf8_lossy(&commit).trim().to_owned()))
    }

    /// The files of `state` below `dir` that differ from those of `before`.
    pub async fn files_since(
        &self,
        before: Option<&Commit>,
        state: &Commit,
        dir: &str,
    ) -> Result<Contents, Error> {
        let listing = match before {
            Some(before) => vec!["diff-tree", "--no-renames", "-r", "-z", "--name-only", &before.0],
            None => vec!["ls-tree", "-r", "-z", "--name-only"],
        };
        let listed = self.git.run([listing, vec![&state.0, "--", dir]].concat()).await?;
        let paths = git::fields(&listed).map(|path| String::from_utf8_lossy(path).into_owned());
        let paths = Vec::from_iter(paths.filter(|path| !path.contains('\n')));
        let objects = self.objects(paths.iter().map(|path| format!("{state}:{path}\n")).collect()).await?;
        Ok(paths.into_iter().zip(objects).collect())
    }

    /// The files that a push of `state` would send, each under one of its paths.
    pub async fn files_new_in(&self, state: &Commit, after: &Commit) -> Result<Contents, Error> {
        let question = ["rev-list", "--objects", "--filter=object:type=blob", &state.0, "--not", &after.0];
        let listed = self.git.line(question).await?;
        let (ids, paths): (Vec<_>, Vec<_>) = listed.lines().filter_map(|line| line.split_once(' ')).unzip();
        let objects = self.objects(ids.iter().map(|id| format!("{id}\n")).collect()).await?;
        Ok(paths.into_iter().map(str::to_owned).zip(objects).collect())
    }

    /// One for each line of `names`.
    async fn objects(&self, names: String) -> Result<Vec<Option<Vec<u8>>>, Error> {
        let output = self.git.feed(["cat-file", "--batch=%(objectsize)"], names.as_bytes()).await?;
        let mut rest = output.as_slice();
        let object = || {
            let head = rest.split_off(..=rest.iter().position(|&byte| byte == b'\n')?)?;
            let size = String::from_utf8_lossy(head).trim().parse::<usize>().ok();
            Some(size.and_then(|size| Some(rest.split_off(..=size)?[..size].to_vec())))
        };
        Ok(std::iter::from_fn(object).collect())
    }

    /// Git refuses if the branch is checked out, or has commits that this would lose.
    pub async fn advance_branch(&self, branch: &str, commit: &Commit) -> Result<(), Error> {
        let branch = format!("refs/heads/{branch}");
        if self.git.run(["merge-base", "--is-ancestor", &commit.0, &branch]).await.is_ok() {
            return Ok(());
        }
        let refspec = format!("{commit}:{branch}");
        self.git.run([&FETCH[..1], &FETCH[2..], &[".", &refspec]].concat()).await.map(drop)
    }
}
