//! Commits, branches and packs: reading what a ref holds, publishing a run, and moving its trees.

use std::collections::BTreeMap;
use std::path::Path;

use super::{Error, Workspace, git, is_evidence};
use crate::facts::{Commit, RunId, Tree};

pub fn branch_of(run: &RunId) -> String {
    format!("autopilot/{run}")
}

impl Workspace {
    /// `None` if `name` names no commit here.
    pub async fn commit_named(&self, name: &str) -> Option<Commit> {
        self.git
            .line(["rev-parse", "--verify", "--quiet", "--end-of-options", &format!("{name}^{{commit}}")])
            .await
            .ok()
            .map(Commit)
    }

    pub async fn merge_base(&self, commit: &Commit) -> Option<Commit> {
        self.git.line(["merge-base", &commit.0, "HEAD"]).await.ok().map(Commit)
    }

    /// Whether `commit` is the tip of a run's branch that HEAD does not hold.
    pub async fn is_unmerged_result(&self, commit: &Commit) -> bool {
        let question =
            ["for-each-ref", "--points-at", &commit.0, "--no-merged", "HEAD", "refs/heads/autopilot/"];
        self.git.run(question).await.is_ok_and(|found| !found.is_empty())
    }

    /// The commit's tree, without the evidence.
    pub async fn tree_of(&self, commit: &Commit) -> Result<Tree, Error> {
        let (_scratch, git) = self.scratch_index(None)?;
        git.run(["read-tree", &commit.0]).await?;
        let listed = git.run(["ls-files", "-z"]).await?;
        let evidence: Vec<&Path> =
            git::fields(&listed).map(git::path).filter(|path| is_evidence(path)).collect();
        git.on_paths(&["update-index", "--force-remove"], &evidence).await?;
        Ok(Tree(git.line(["write-tree"]).await?))
    }

    /// Writes the files of `tree` into the directory `to`.
    pub async fn write_out(&self, tree: &Tree, to: &Path) -> Result<(), Error> {
        let (_scratch, git) = self.scratch_index(None)?;
        git.run(["read-tree", &tree.0]).await?;
        git.with_work_tree(to, &self.git_dir).run(["checkout-index", "--all"]).await.map(drop)
    }

    /// The tip of the run's branch, if the run may add a commit to it: the tip is as the run made it, and the branch is
    /// not checked out.
    pub async fn tip_to_build_on(&self, run: &RunId) -> Result<Option<Commit>, Error> {
        let branch = branch_of(run);
        let Some(tip) = self.commit_named(&format!("refs/heads/{branch}")).await else { return Ok(None) };
        // A rebase or an amendment keeps the message, and not the tree that it names.
        let own_words = format!(" by autopilot run {run}, on tree {}.", self.tree_of(&tip).await?);
        if !self.git.line(["cat-file", "commit", &tip.0]).await?.contains(&own_words) {
            return Err(Error::ForeignCommits(branch));
        } else if let Some(dir) = self.user_of_branch(&branch).await?.filter(|_| !self.is_hollow) {
            let cause =
                format!("branch `{branch}` is checked out in {}, so the run can't add to it", dir.display());
            return Err(Error::InUse(format!("{cause}; switch to another branch there")));
        }
        Ok(Some(tip))
    }

    /// Commits `tree`, with the directory `evidence` as the run's, to the run's branch.
    ///
    /// The first commit follows `start`, so none of the agent's own commits is published, nor anything that they held.
    pub async fn publish(
        &self,
        run: &RunId,
        start: Option<&Commit>,
        tree: &Tree,
        evidence: &Path,
        (subject, verified): (&str, bool),
    ) -> Result<Commit, Error> {
        let how = if verified { "Verified" } else { "Made, and not verified," };
        let message = format!("{subject}\n\n{how} by autopilot run {run}, on tree {tree}.\n");
        let branch = format!("refs/heads/{}", branch_of(run));
        let tip = self.tip_to_build_on(run).await?;
        let parent = tip.as_ref().or(start);

        let (_inner, of_evidence) = self.scratch_index(None)?;
        of_evidence
            .with_work_tree(evidence, &self.git_dir)
            .run(["add", "--all", "--force", "--sparse"])
            .await?;
        let evidence = of_evidence.line(["write-tree"]).await?;
        let (_outer, git) = self.scratch_index(None)?;
        git.run(["read-tree", &tree.0]).await?;
        let own = self.evidence.join(&run.0);
        if let Some(parent) = parent {
            let others = git.run(["ls-tree", "-r", "-z", &parent.0]).await?;
            let is_kept = |entry: &&[u8]| {
                entry
                    .splitn(2, |&byte| byte == b'\t')
                    .nth(1)
                    .map(git::path)
                    .is_some_and(|path| is_evidence(path) && !path.starts_with(&own))
            };
            let kept: Vec<u8> =
                git::fields(&others).filter(is_kept).flat_map(|entry| [entry, b"\0"].concat()).collect();
            git.feed(["update-index", "-z", "--index-info"], &kept).await?;
        }
        git.run(["read-tree", &format!("--prefix={}/", own.display()), &evidence]).await?;

        let whole = git.line(["write-tree"]).await?;
        let parents = parent.into_iter().flat_map(|parent| ["-p", &parent.0]);
        // Nobody is there to unlock a signing key.
        let commit = self
            .git
            .with_identity()
            .await
            .feed(["commit-tree", "--no-gpg-sign", &whole].into_iter().chain(parents), message.as_bytes())
            .await?;
        let commit = Commit(String::from_utf8_lossy(&commit).trim().to_owned());
        self.git.run(["update-ref", &branch, &commit.0, tip.as_ref().map_or("", |tip| &tip.0)]).await?;
        Ok(commit)
    }

    /// The trees that are kept for the run, by the names that [`Self::keep`] was given.
    pub async fn kept(&self, run: &RunId) -> Result<BTreeMap<String, Tree>, Error> {
        let listed = self
            .git
            .line([
                "for-each-ref",
                "--format=%(objecttype) %(refname:lstrip=3) %(objectname)",
                &format!("refs/autopilot/{run}/"),
            ])
            .await?;
        Ok(listed
            .lines()
            .filter_map(|line| line.strip_prefix("tree ")?.split_once(' '))
            .map(|(name, tree)| (name.to_owned(), Tree(tree.to_owned())))
            .collect())
    }

    pub async fn kept_as(&self, run: &RunId, name: &str) -> Result<Option<Tree>, Error> {
        let reference = format!("refs/autopilot/{run}/{name}");
        let (tree, is_there) = self.git.yes_or_no(["rev-parse", "--verify", "--quiet", &reference]).await?;
        Ok(is_there.then(|| Tree(String::from_utf8_lossy(&tree).trim().to_owned())))
    }

    /// Keeps the trees of these names no longer.
    pub async fn release(&self, run: &RunId, names: impl IntoIterator<Item = String>) -> Result<(), Error> {
        let orders: String =
            names.into_iter().map(|name| format!("delete refs/autopilot/{run}/{name}\n")).collect();
        self.git.feed(["update-ref", "--stdin"], orders.as_bytes()).await.map(drop)
    }

    /// Makes a new branch with one commit of `tree`, after `start` if that is still here.
    pub async fn put_on_branch(
        &self,
        branch: &str,
        start: Option<&Commit>,
        tree: &Tree,
        run: &RunId,
    ) -> Result<(), Error> {
        let parent = self.commit_named(start.map_or("HEAD", |start| &start.0)).await;
        let commit =
            self.commit_of(tree, parent.as_ref(), &format!("Unfinished work of autopilot run {run}")).await?;
        self.create_branch(branch, &commit).await
    }

    pub async fn create_branch(&self, branch: &str, commit: &Commit) -> Result<(), Error> {
        self.git.run(["update-ref", &format!("refs/heads/{branch}"), &commit.0, ""]).await.map(drop)
    }

    pub async fn pack(&self, trees: impl Iterator<Item = &Tree>) -> Result<Vec<u8>, Error> {
        let wanted: String = trees.map(|tree| format!("{tree}\n")).collect();
        self.git.feed(["pack-objects", "--quiet", "--revs", "--stdout"], wanted.as_bytes()).await
    }

    /// Git refuses a pack that is damaged, or whose trees hold paths such as `..` and `.git`.
    pub async fn unpack(&self, pack: &[u8]) -> Result<(), Error> {
        self.git.feed(["index-pack", "--stdin", "--strict"], pack).await.map(drop)
    }
}
