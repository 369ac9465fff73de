//! Evidence of another tree than the checkout's: how they differ, and the likeliest fix.

use std::path::Path;

use super::found::Found;
use super::{Code, Verdict};
use crate::evidence::{SUMMARY, Summary};
use crate::facts::Tree;
use crate::text;
use crate::workspace::{self, Change, Workspace};

pub async fn object(
    workspace: &Workspace,
    tree: &Tree,
    (found, summary): (&Found, &Summary),
    verdict: &mut Verdict,
) -> Result<(), workspace::Error> {
    let paths = differences(workspace, tree, found, summary).await?;
    if summary.verified {
        verdict.cautions.extend(advice_for(workspace, summary, &paths).await?);
    }
    let (proven, naming) = (&summary.tree, if paths.is_empty() { "" } else { ". They differ in" });
    let message =
        format!("the evidence is stale: it is for tree {proven:.12}, and the checkout is {tree:.12}{naming}");
    verdict.object_to(Code::Stale, message, paths);
    Ok(())
}

async fn differences(
    workspace: &Workspace,
    tree: &Tree,
    found: &Found,
    summary: &Summary,
) -> Result<Vec<String>, workspace::Error> {
    // A clone does not have the run's tree until it is made again from the commit that brought the evidence.
    if let Some(commit) = workspace.last_commit_of(&found.dir.join(SUMMARY)).await {
        workspace.tree_of(&commit).await?;
    }
    match (workspace.changes(&summary.tree, tree).await, &found.listing) {
        (Ok(changes), _) => Ok(Change::names(&changes)),
        (Err(_), Some(listing)) => workspace.differences(listing, tree).await,
        (Err(_), None) => Ok(Vec::new()),
    }
}

async fn advice_for(
    workspace: &Workspace,
    summary: &Summary,
    paths: &[String],
) -> Result<Vec<String>, workspace::Error> {
    let unmerged = match workspace.commit_named("HEAD^2").await {
        Some(merged) if workspace.tree_of(&merged).await? == summary.tree => Some(format!(
            "HEAD is a merge commit, and the evidence is for the branch that was merged. If CI made this \
             merge for a pull request, run the gate on the pull request's own commit: git checkout {:.12}",
            merged.0
        )),
        _ => None,
    };
    let caches =
        Vec::from_iter(paths.iter().filter(|path| workspace::is_cache(workspace.root(), Path::new(path))));
    let ignore = (!caches.is_empty()).then(|| {
        let caches = text::some_of(&caches, 3);
        format!(
            "every file that git does not ignore counts as part of the checkout, so first add these caches to \
             .gitignore: {caches}"
        )
    });
    let test = summary
        .rules
        .as_ref()
        .and_then(|rules| rules.inputs.get("test"))
        .and_then(|test| shlex::try_quote(test).ok());
    let set = test.map(|test| format!(" --set test={test}")).unwrap_or_default();
    let mut again = format!("to make evidence for this checkout: `autopilot run --workflow verify{set}`");
    // With a worktree, it is that which a resume would check.
    if !summary.worktree {
        again += &format!(", or `autopilot resume {}` on the machine that did the run", summary.run_id);
    }
    Ok(unmerged.into_iter().chain(ignore).chain([again]).collect())
}
