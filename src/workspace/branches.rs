//! Branches that are not the run's alone: those at a remote, and the one that its work lands on.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::{Error, Workspace, git};
use crate::facts::Commit;
use crate::text;

/// Whatever the user has configured, nothing but the named refs is moved.
pub(super) const FETCH: [&str; 6] =
    ["fetch", "--quiet", "--no-tags", "--no-prune-tags", "--no-write-fetch-head", "--no-recurse-submodules"];
pub(super) const PUSH: [&str; 5] =
    ["push", "--quiet", "--no-follow-tags", "--no-signed", "--recurse-submodules=no"];

/// The failure of a command that talks to a remote, without the password that its address may hold.
pub(super) fn of_remote(url: &str, error: Error) -> Error {
    let Error::Command { said, .. } = error else { return error };
    let hidden = |text| pattern!(r"://[^/@\s]*@").replace_all(text, "://").into_owned();
    Error::Remote { url: hidden(url), said: hidden(&said) }
}

/// A remote as the repository's settings have it.
pub struct RemoteSettings {
    pub name: String,
    /// As it is written, and as git's `insteadOf` rules make it.
    pub urls: [String; 2],
    /// Whether `gh repo set-default` has chosen it.
    pub is_default_of_gh: bool,
}

impl Workspace {
    pub async fn remotes(&self) -> Result<Vec<RemoteSettings>, Error> {
        let question = ["config", "--get-regexp", r"^remote\..*\.(url|gh-resolved)$"];
        let listed = String::from_utf8_lossy(&self.git.yes_or_no(question).await?.0).into_owned();
        let mut remotes = Vec::new();
        for found in pattern!(r"(?m)^remote\.(\S+)\.url (.*)$").captures_iter(&listed) {
            let (_, [name, url]) = found.extract();
            remotes.push(RemoteSettings {
                name: name.to_owned(),
                urls: [url.to_owned(), self.git.line(["remote", "get-url", "--", name]).await?],
                is_default_of_gh: listed
                    .lines()
                    .any(|line| line == format!("remote.{name}.gh-resolved base")),
            });
        }
        Ok(remotes)
    }

    /// From the checkout, since the address of a remote may be a relative path.
    async fn ask_remote(&self, command: &[&str], remote: &str, refspec: &str) -> Result<String, Error> {
        let words = [command, &["--", remote, refspec]].concat();
        self.git.within(&self.checkout).line(words).await.map_err(|error| of_remote(remote, error))
    }

    /// `None` if the remote has no such branch.
    pub async fn remote_tip(&self, remote: &str, branch: &str) -> Result<Option<Commit>, Error> {
        let name = format!("refs/heads/{branch}");
        let listed = self.ask_remote(&["ls-remote"], remote, &name).await?;
        let mut tips = listed.lines().filter_map(|line| line.split_once('\t'));
        Ok(tips.find(|(_, found)| *found == name).map(|(commit, _)| Commit(commit.to_owned())))
    }

    /// The same, with its history fetched. No ref is written, so that runs side by side do not get in each other's way.
    pub async fn fetch_tip(&self, remote: &str, branch: &str) -> Result<Option<Commit>, Error> {
        let Some(tip) = self.remote_tip(remote, branch).await? else { return Ok(None) };
        if self.commit_named(&tip.0).await.is_none() {
            let fetch = [&FETCH[..], &["--refmap="]].concat();
            self.ask_remote(&fetch, remote, &format!("refs/heads/{branch}")).await?;
        }
        Ok(Some(tip))
    }

    /// The commits of HEAD, each in a line, that neither `tip` nor any known branch of `remotes` has.
    pub async fn unpushed_commits(&self, tip: &Commit, remotes: [&str; 2]) -> Result<Vec<String>, Error> {
        let Some(head) = self.commit_named("HEAD").await else { return Ok(Vec::new()) };
        let [one, other] = remotes.map(|remote| format!("--remotes={remote}"));
        self.commits_only_in(&head, &[&tip.0, &one, &other]).await
    }

    /// The newest hundred commits of `tip` that `others` lack, each in a line. Those are as `git rev-list` takes them.
    pub async fn commits_only_in(&self, tip: &Commit, others: &[&str]) -> Result<Vec<String>, Error> {
        let question = [&["rev-list", "--oneline", "--max-count=100", &tip.0, "--not"], others].concat();
        let listed = self.git.run(question).await?;
        Ok(String::from_utf8_lossy(&listed).lines().map(|line| text::one_line(line, 60)).collect())
    }

    /// The newest ancestor of `commit` that the ref `name` has ever been on, as far as its reflog tells.
    pub async fn fork_point(&self, name: &str, commit: &Commit) -> Option<Commit> {
        self.git.line(["merge-base", "--fork-point", name, &commit.0]).await.ok().map(Commit)
    }

    /// Never with force.
    pub async fn push(&self, remote: &str, branch: &str, commit: &Commit) -> Result<(), Error> {
        self.ask_remote(&PUSH, remote, &format!("{commit}:refs/heads/{branch}")).await.map(drop)
    }

    pub async fn branch_of_checkout(&self) -> Option<String> {
        let name = self.git.within(&self.checkout).line(["symbolic-ref", "--quiet", "HEAD"]).await.ok()?;
        name.strip_prefix("refs/heads/").map(str::to_owned)
    }

    pub async fn is_branch_name(&self, name: &str) -> bool {
        let is_plain = !name.starts_with('-') && name != "HEAD";
        is_plain && self.git.run(["check-ref-format", &format!("refs/heads/{name}")]).await.is_ok()
    }

    pub async fn branch_tip(&self, branch: &str) -> Option<Commit> {
        self.commit_named(&format!("refs/heads/{branch}")).await
    }

    /// The newest commit that `commit` shares with a merge of all `others`.
    pub async fn common_ancestor(&self, commit: &Commit, others: &[Commit]) -> Option<Commit> {
        let question = ["merge-base", &commit.0].into_iter().chain(others.iter().map(|it| it.0.as_str()));
        self.git.line(question).await.ok().map(Commit)
    }

    /// Takes HEAD and the index of a run's worktree to `commit`, and leaves the files of the work as they are.
    pub async fn move_head(&self, commit: &Commit) -> Result<(), Error> {
        self.git.run(["update-ref", "--no-deref", "HEAD", &commit.0]).await?;
        self.git.run(["reset", "--quiet", "--mixed", "--no-recurse-submodules"]).await?;
        // No tree holds the evidence of other runs, which would now seem to have been deleted.
        let evidence = Vec::from_iter(self.evidence_in(commit).await?.into_keys());
        let missing = Vec::from_iter(evidence.iter().filter(|path| !self.root.join(path).exists()));
        self.git.on_paths(&["checkout-index"], &missing).await.map(drop)
    }

    /// Fails if moving `branch` would write to `paths`, and someone has work there that is not committed.
    pub async fn require_room_on(&self, branch: &str, paths: &BTreeSet<PathBuf>) -> Result<(), Error> {
        let Some(dir) = self.user_of_branch(branch).await? else { return Ok(()) };
        let users = Self::discover(&dir).await?;
        users.require_idle().await?;
        if let Some(holder) = users.holder() {
            let cause = format!("run `{}` is at work in {}", holder.run_id, dir.display());
            return Err(Error::InUse(format!("{cause}; wait for it to end")));
        }
        let status =
            users.git.run(["status", "--porcelain", "-z", "--no-renames", "--untracked-files=all"]).await?;
        let dirty = git::fields(&status).filter_map(|entry| entry.get(3..)).map(git::path);
        match &Vec::from_iter(dirty.filter(|path| paths.contains(*path)))[..] {
            [] => Ok(()),
            both => Err(Error::InUse(format!(
                "the run has changed files in which you have uncommitted work: {}; commit or stash that work",
                text::some_paths(both, 10)
            ))),
        }
    }

    /// Moves `branch` on from one commit to a later one, with the working tree that has it checked out. Git refuses if the
    /// branch has moved meanwhile, or if any file of the user's would be overwritten.
    pub async fn fast_forward(&self, branch: &str, from: &Commit, to: &Commit) -> Result<(), Error> {
        let Some(dir) = self.user_of_branch(branch).await? else {
            let name = format!("refs/heads/{branch}");
            return self
                .git
                .run(["update-ref", "-m", "autopilot land", &name, &to.0, &from.0])
                .await
                .map(drop);
        };
        // The branch's own merge options could ask for a squash, or for a stash of the user's work.
        let options = format!("branch.{branch}.mergeOptions=");
        let merge = ["merge", "--quiet", "--ff-only", "--no-autostash", "--no-overwrite-ignore", &to.0];
        Self::discover(&dir).await?.git.with_setting(&options).run(merge).await.map(drop)
    }
}
