//! `autopilot verify`: the proof of any change, by any person or agent. It needs no run and no evidence.

use std::sync::Arc;

use serde::Serialize;

use super::{Request, base, rerun};
use crate::environment::{Environment, RunParameters};
use crate::error::RequestError;
use crate::facts::{CheckResult, Commit, Proof, RunId, Tree};
use crate::process::Spawner;
use crate::text;
use crate::verify::{self, ScratchCopy};
use crate::workspace::Workspace;

/// The branch that is taken for the base if none is given, in this order.
const USUAL_BASES: [&str; 5] = ["origin/HEAD", "origin/main", "origin/master", "main", "master"];

#[derive(Serialize)]
pub struct Verified {
    pub schema: u32,
    /// The ref whose rules apply.
    pub base: String,
    /// The commit that the change is compared with.
    pub merge_base: Commit,
    /// The working tree's.
    pub tree: Tree,
    pub proof: Proof,
    pub checks: Vec<CheckResult>,
    /// What a reviewer should look at. None of it changes the result.
    pub cautions: Vec<String>,
}

/// Everything is run in a scratch copy, and new objects go to a temporary directory.
pub async fn verify_change(
    checkout: Workspace,
    request: &Request,
    observer: &impl verify::Observer<Error = verify::Error>,
) -> Result<Verified, RequestError> {
    let checkout = checkout.with_temporary_state()?;
    let (name, commit) = find_base(&checkout, request.base.as_deref()).await?;
    let Some(merge_base) = checkout.merge_base(&commit).await else {
        let cause = format!("the checkout has no merge base with `{name}`");
        return Err(RequestError::obstacle(cause, "fetch more history: git fetch --unshallow"));
    };
    checkout.leave_out_caches().await?;
    let (tree, fork) = (checkout.snapshot().await?, checkout.tree_of(&merge_base).await?);
    let rules = base::files_of(&checkout, &commit).await?;
    let (mut workflow, inputs) = base::load(rules.workspace().project(), request).map_err(|why| {
        RequestError::Usage(format!("the base `{name}` has no final checks that can be used: {why}"))
    })?;
    workflow.limits.hunk_timeout = request.hunk_timeout.unwrap_or(workflow.limits.hunk_timeout);
    let parameters = RunParameters {
        run_id: RunId("verify".to_owned()),
        goal: String::new(),
        inputs,
        labels: [].into(),
        model: None,
    };
    let mut environment =
        Environment::new(parameters, Arc::new(workflow), checkout.clone(), Spawner::default());
    environment.usual_confinement.take_if(|_| request.no_confine);
    if let Err(why) = environment.prepare_confinement().await {
        let cause = format!("this machine can't keep the checks from writing outside the project: {why}");
        return Err(RequestError::obstacle(cause, "to run them without that protection, add --no-confine"));
    }

    let copy = ScratchCopy::of_working_tree(&checkout).await?;
    copy.workspace().leave_out_like(&checkout)?;
    let in_copy = copy.environment(&environment, &checkout).await?;
    let finals = verify::final_checks(&in_copy)?;
    let rerun::Rerun { checks, mut cautions, changed } =
        rerun::run(&in_copy, finals, request, (&tree, Some(&fork)), true, observer).await?;

    let changes = verify::describe_changes(&environment, &fork, &tree).await?;
    let mut objections = Vec::new();
    for (paths, what) in [
        (
            base::read_only_among(&environment, &changes),
            format!("these paths are read-only according to `{name}`, and have changed"),
        ),
        (
            changed,
            "the checks changed these files, so their results are not for the change as it is".to_owned(),
        ),
    ] {
        objections.extend(
            (!paths.is_empty()).then(|| Proof::refuted(format!("{what}: {}", text::some_of(&paths, 10)))),
        );
    }
    cautions.extend(crate::evidence::cautions_of(&changes, true));
    cautions.extend(checkout.hidden(None, &tree).await?);
    let proof = rerun::proof_of(&checks, request, objections);
    if proof.is_unchanged || tree == fork {
        cautions.push(format!("nothing differs from `{name}`; to judge the last commit, add --base HEAD^"));
    }
    Ok(Verified { schema: 1, base: name, merge_base, tree, proof, checks, cautions })
}

async fn find_base(checkout: &Workspace, given: Option<&str>) -> Result<(String, Commit), RequestError> {
    for name in given.map_or(USUAL_BASES.to_vec(), |name| vec![name]) {
        if let Some(commit) = checkout.commit_named(name).await {
            return Ok((name.to_owned(), commit));
        }
    }
    Err(match given {
        Some(name) => RequestError::obstacle(
            format!("the base `{name}` is not a commit in this repository"),
            base::how_to_fetch(name),
        ),
        None => RequestError::obstacle(
            "this repository has no `main` or `master` to compare with",
            "name the base: --base REF",
        ),
    })
}
