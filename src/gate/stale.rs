//! Evidence of another tree than the checkout's: how they differ, and the likeliest cure.

use std::path::Path;

use super::sealed::Sealed;
use super::{Code, Verdict};
use crate::evidence::Report;
use crate::facts::Tree;
use crate::text;
use crate::workspace::{self, Change, Workspace};

pub async fn object(
    workspace: &Workspace,
    tree: &Tree,
    (sealed, report): (&Sealed, &Report),
    verdict: &mut Verdict,
) -> Result<(), workspace::Error> {
    let paths = match workspace.changes(&report.tree, tree).await {
        Ok(changes) => Change::names(&changes),
        // A shallow clone does not have that tree.
        Err(_) => workspace.differences(&sealed.listing, tree).await?,
    };
    if report.verified {
        verdict.cautions.extend(cures(workspace, report, &paths).await?);
    }
    let sealed = &report.tree;
    let message = format!(
        "the evidence is stale: it is for tree {sealed:.12}, and the checkout is {tree:.12}. They differ in"
    );
    verdict.object_to(Code::Stale, message, paths);
    Ok(())
}

async fn cures(
    workspace: &Workspace,
    report: &Report,
    paths: &[String],
) -> Result<Vec<String>, workspace::Error> {
    let unmerged = match workspace.commit_named("HEAD^2").await {
        Some(merged) if workspace.tree_of(&merged).await? == report.tree => Some(format!(
            "HEAD is a merge commit, and the evidence is for what it merges. If CI made it of a pull request, gate that: git checkout {:.12}",
            merged.0
        )),
        _ => None,
    };
    let caches =
        Vec::from_iter(paths.iter().filter(|path| workspace::is_cache(workspace.root(), Path::new(path))));
    let ignore = (!caches.is_empty()).then(|| {
        let caches = text::some_of(&caches, 3);
        format!(
            "a tree holds every file that git does not ignore, so first put caches in .gitignore: {caches}"
        )
    });
    let test = report.inputs.get("test").and_then(|test| shlex::try_quote(test).ok());
    let set = test.map(|test| format!(" --set test={test}")).unwrap_or_default();
    let mut again = format!("for evidence of this tree: `autopilot run --workflow verify{set}`");
    // With a worktree, it is that which a resume would check.
    if !report.worktree {
        again += &format!(", or `autopilot resume {}` where that ran", report.run_id);
    }
    Ok(unmerged.into_iter().chain(ignore).chain([again]).collect())
}
