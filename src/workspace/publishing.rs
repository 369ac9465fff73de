//! The commit that a run makes on its branch: its parents, its tree and its signature.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use super::git::{self, Git};
use super::{Error, Workspace};
use crate::facts::{Commit, RunId, Tree};

/// What a commit on the run's branch follows.
pub struct Parents {
    /// Where the branch is now, if it is there.
    pub tip: Option<Commit>,
    pub all: Vec<Commit>,
    /// The newest commit of the base that the work has taken in since the run began, if it has taken in any.
    pub newer_base: Option<Commit>,
}

/// The newest commits of other people's that HEAD has gained since the run began.
#[derive(Default)]
pub struct TakenIn {
    pub commits: Vec<Commit>,
    by_a_merge: bool,
}

impl Workspace {
    /// The tip of the run's branch, if the run may add a commit to it: the tip is as the run made it or is `merged` into
    /// the work, and the branch is not checked out.
    pub async fn tip_to_build_on(
        &self,
        branch: &str,
        merged: Option<&Commit>,
    ) -> Result<Option<Commit>, Error> {
        let Some(tip) = self.branch_tip(branch).await else { return Ok(None) };
        // A rebase or an amendment keeps the message, and not the tree that it names.
        let commit = self.git.line(["cat-file", "commit", &tip.0]).await?;
        let message = commit.split_once("\n\n").unwrap_or_default().1;
        if merged != Some(&tip) && !message.contains(&self.tree_of(&tip).await?.0) {
            return Err(Error::ForeignCommits(branch.to_owned()));
        } else if let Some(dir) = self.user_of_branch(branch).await?.filter(|_| !self.has_no_files) {
            let cause =
                format!("branch `{branch}` is checked out in {}, so the run can't add to it", dir.display());
            return Err(Error::InUse(format!("{cause}; switch to another branch there")));
        }
        Ok(Some(tip))
    }

    /// The first commit follows `start`, and any commit that the agent has merged from a remote or from `users_tips`.
    /// None of the agent's own commits is a parent, so nothing that only they held is published.
    pub async fn parents(
        &self,
        tip: Option<Commit>,
        start: Option<&Commit>,
        users_tips: &[String],
    ) -> Result<Parents, Error> {
        let mut parents =
            Parents { all: Vec::from_iter(tip.clone().or(start.cloned())), tip, newer_base: None };
        let Some((start, first)) = start.zip(parents.all.first().cloned()) else { return Ok(parents) };
        let taken_in = self.commits_taken_in(start, users_tips).await?;
        for commit in taken_in.commits {
            let follows_start = self.is_ancestor(&start.0, &commit.0).await;
            if follows_start {
                parents.newer_base = Some(commit.clone());
            }
            if self.is_ancestor(&commit.0, &first.0).await {
                continue;
            } else if taken_in.by_a_merge || (follows_start && parents.tip.is_some()) {
                parents.all.push(commit);
            } else if follows_start {
                parents.all = vec![commit];
            }
        }
        Ok(parents)
    }

    pub async fn commits_taken_in(&self, start: &Commit, users_tips: &[String]) -> Result<TakenIn, Error> {
        let unfinished_merge = fs::read_to_string(self.git_dir.join("MERGE_HEAD")).unwrap_or_default();
        let head = self.commit_named("HEAD").await;
        let heads = Vec::from_iter(head.iter().map(|it| it.0.as_str()).chain(unfinished_merge.lines()));
        if heads == [start.0.as_str()] {
            return Ok(TakenIn::default());
        }
        // The agent can't have committed to a branch that the user has checked out elsewhere.
        let branches =
            self.git.line(["for-each-ref", "--format=%(objectname) %(worktreepath)", "refs/heads"]).await?;
        let is_users =
            |dir: &Path| dir.is_absolute() && dir != self.root && !dir.starts_with(&self.worktrees);
        let in_use = branches
            .lines()
            .filter_map(|line| line.split_once(' '))
            .filter(|(_, dir)| is_users(dir.as_ref()));
        let not_the_agents =
            users_tips.iter().map(String::as_str).chain(in_use.map(|(tip, _)| tip)).chain([&*start.0]);
        let exclusions = not_the_agents.map(|tip| format!("^{tip}\n"));
        let revisions: String = heads.iter().map(|head| format!("{head}\n")).chain(exclusions).collect();
        let question = ["rev-list", "--parents", "--ignore-missing", "--stdin", "--not", "--remotes"];
        // Each line has a commit of the agent's, and then its parents.
        let history =
            String::from_utf8_lossy(&self.git.feed(question, revisions.as_bytes()).await?).into_owned();
        let agents_own = BTreeSet::from_iter(history.lines().filter_map(|line| line.split(' ').next()));
        let by_a_merge =
            !unfinished_merge.is_empty() || history.lines().any(|line| line.split(' ').count() > 2);
        let others = history.split_whitespace().chain(heads).filter(|commit| !agents_own.contains(commit));
        let which_are_newest =
            ["merge-base", "--independent", &start.0].into_iter().chain(BTreeSet::from_iter(others));
        let newest = self.git.line(which_are_newest).await?;
        let commits =
            newest.lines().filter(|commit| *commit != start.0).map(|commit| Commit(commit.to_owned()));
        Ok(TakenIn { commits: commits.collect(), by_a_merge })
    }

    /// `tree` with the evidence that its parents hold. As in a merge, what one of them has removed stays removed.
    pub async fn with_evidence_of(&self, tree: &Tree, parents: &Parents) -> Result<Tree, Error> {
        let Some((first, merged)) = parents.all.split_first() else { return Ok(tree.clone()) };
        let mut kept = self.evidence_in(first).await?;
        for parent in merged {
            let mut theirs = self.evidence_in(parent).await?;
            if let Ok(common) = self.git.line(["merge-base", &first.0, &parent.0]).await {
                for path in self.evidence_in(&Commit(common)).await?.into_keys() {
                    if !kept.contains_key(&path) || !theirs.contains_key(&path) {
                        kept.remove(&path);
                        theirs.remove(&path);
                    }
                }
            }
            kept.extend(theirs);
        }
        let (_scratch, git) = self.scratch_index(None)?;
        git.run(["read-tree", &tree.0]).await?;
        let entries = Vec::from_iter(kept.into_values().flat_map(|entry| entry.into_iter().chain([0])));
        git.feed(["update-index", "-z", "--index-info"], &entries).await?;
        Ok(Tree(git.line(["write-tree"]).await?))
    }

    /// Commits `tree` to the run's branch, with the files in the directory `evidence` as the run's evidence.
    pub async fn publish(
        &self,
        (run, branch): (&RunId, &str),
        parents: &Parents,
        tree: &Tree,
        evidence: &Path,
        message: &str,
    ) -> Result<Commit, Error> {
        let (_inner, of_evidence) = self.scratch_index(None)?;
        let add = ["add", "--all", "--force", "--sparse"];
        of_evidence.with_work_tree(evidence, &self.git_dir).run(add).await?;
        let evidence = of_evidence.line(["write-tree"]).await?;

        let (_outer, git) = self.scratch_index(None)?;
        let own = self.evidence.join(&run.0);
        git.run(["read-tree", &tree.0]).await?;
        let earlier = git.run(["ls-files".as_ref(), "-z".as_ref(), "--".as_ref(), own.as_os_str()]).await?;
        git.on_paths(
            &["update-index", "--force-remove"],
            &Vec::from_iter(git::fields(&earlier).map(git::path)),
        )
        .await?;
        git.run(["read-tree", &format!("--prefix={}/", own.display()), &evidence]).await?;

        let commit = self.commit_as_user(&git.line(["write-tree"]).await?, &parents.all, message).await?;
        let (branch, tip) = (format!("refs/heads/{branch}"), parents.tip.as_ref());
        self.git.run(["update-ref", &branch, &commit.0, tip.map_or("", |tip| &tip.0)]).await?;
        Ok(commit)
    }

    /// Signs a commit that nothing refers to, if commits are to be signed. That fails if the key can't be used.
    pub async fn try_signing(&self) -> Result<(), Error> {
        if signs_commits(&self.git).await? {
            self.commit_as_user(&self.whole_tree_of(None).await?.0, &[], "A trial of signing").await?;
        }
        Ok(())
    }

    async fn commit_as_user(&self, tree: &str, parents: &[Commit], message: &str) -> Result<Commit, Error> {
        let signs = signs_commits(&self.git).await?;
        let command = ["commit-tree", if signs { "--gpg-sign" } else { "--no-gpg-sign" }, tree];
        let command = command.into_iter().chain(parents.iter().flat_map(|parent| ["-p", &parent.0]));
        match self.git.with_identity().await.feed(command, message.as_bytes()).await {
            Ok(id) => Ok(Commit(String::from_utf8_lossy(&id).trim().to_owned())),
            Err(Error::Command { said, .. }) if signs => Err(Error::Signing(said)),
            Err(error) => Err(error),
        }
    }
}

async fn signs_commits(git: &Git) -> Result<bool, Error> {
    Ok(git.line(["config", "--type=bool", "--default=false", "commit.gpgsign"]).await? == "true")
}
