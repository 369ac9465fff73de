//! The part of the gate that takes nobody's word: it runs the final checks itself.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::found::Found;
use super::{Code, Request, Verdict};
use crate::disk::At;
use crate::environment::Environment;
use crate::error::HarnessError;
use crate::facts::{CheckResult, Proof, ProofResult, Tree, WorkClaim};
use crate::verify::{self, Comparing, Excuses, NoObserver, OnChange, PlannedCheck};
use crate::workflow::{CheckKind, EVIDENCE_DIR};
use crate::workspace::{Change, Workspace};

/// Runs the checks that the evidence was made with.
pub async fn own_checks(
    found: &Found,
    workspace: &Workspace,
    request: &Request,
    tree: &Tree,
    verdict: &mut Verdict,
) -> Result<(), HarnessError> {
    let whole_workflow = found.record.as_ref().and_then(|record| record.workflow.clone());
    let loaded = found.rules(workspace, request).and_then(|rules| match whole_workflow {
        _ if rules.checks.is_empty() && found.summary.as_ref().is_some_and(|summary| summary.verified) => {
            Err("the evidence names no checks to run; to take the checks from a branch, add --base"
                .to_owned())
        }
        _ if rules.checks.is_empty() => Ok(None),
        Some(workflow) => Ok(Some((workflow, rules))),
        None => Ok(Some((Arc::new(rules.as_workflow()?), rules))),
    });
    match loaded {
        Ok(None) => Ok(()),
        Ok(Some((workflow, rules))) => {
            let environment = found.environment_for(workflow, rules.inputs.clone(), workspace);
            let mut finals = verify::final_checks(&environment)?;
            for (check, rule) in finals.iter_mut().zip(&rules.checks) {
                check.phase.values.inputs = rule.all_inputs(&rules.inputs);
            }
            final_checks(environment, finals, request, tree, None, verdict).await
        }
        Err(why) => {
            verdict.object(Code::Error, why);
            Ok(())
        }
    }
}

/// With `base`, they are also held to the tests of that tree.
pub async fn final_checks(
    mut environment: Environment,
    finals: Vec<PlannedCheck>,
    request: &Request,
    tree: &Tree,
    base: Option<&Tree>,
    verdict: &mut Verdict,
) -> Result<(), HarnessError> {
    environment.usual_confinement.take_if(|_| request.no_confine);
    if let Err(why) = environment.prepare_confinement().await {
        let cause = format!(
            "the gate did not run the checks, because this machine can't keep them from writing outside the project: {why}"
        );
        verdict
            .object(Code::Error, format!("{cause}; to run them without that protection, add --no-confine"));
        return Ok(());
    }
    let Rerun { checks, cautions, changed } =
        run(&environment, finals, request, (tree, base), false, &NoObserver).await?;
    verdict.cautions.extend(cautions);
    for result in checks.iter().filter(|result| !result.passed) {
        let has_points = result.proof.as_ref().is_some_and(|proof| proof.result == ProofResult::NeedsReview);
        let advice = if has_points { "; if a person accepts that, add --accept" } else { "" };
        verdict.object(
            Code::CheckFailed,
            format!("check `{}` fails on this checkout: {}{advice}", result.name, result.summary),
        );
    }
    if !changed.is_empty() {
        let message = "the checks changed these files, so their results are not for the checkout as it was";
        verdict.object_to(Code::CheckFailed, message, changed);
    }
    let proof = proof_of(&checks, request, Vec::new());
    if proof.result == ProofResult::Unknown && (proof.has_no_tests || request.claim == WorkClaim::Change) {
        verdict.object(Code::NotProven, &proof.headline);
    }
    (verdict.proof, verdict.checks) = (base.map(|_| proof), checks);
    Ok(())
}

pub struct Rerun {
    pub checks: Vec<CheckResult>,
    pub cautions: Vec<String>,
    /// The files that the checks have changed.
    pub changed: Vec<String>,
}

/// Runs `finals` on `tree`, which the environment's working tree holds, and compares them with `base`.
pub async fn run(
    environment: &Environment,
    finals: Vec<PlannedCheck>,
    request: &Request,
    (tree, base): (&Tree, Option<&Tree>),
    is_scratch: bool,
    observer: &impl verify::Observer<Error = verify::Error>,
) -> Result<Rerun, HarnessError> {
    let (mut checks, mut cautions) = (Vec::new(), Vec::new());
    for planned in finals {
        if let Some(path) = uncommitted_note(environment, &planned)? {
            cautions.push(format!(
                "check `{}` is not run, because {path} is a note of a run, and is not committed",
                planned.check().name
            ));
            continue;
        }
        if planned.check().as_run().is_some_and(|run| run.command.contains("AUTOPILOT_PHASE_DIR")) {
            let dir = environment.phase_dir(&planned.phase.instance);
            std::fs::create_dir_all(&dir).at("create", &dir)?;
        }
        checks.push(planned);
    }
    let to_verify = verify::Request {
        checks: &checks,
        workspace: &environment.workspace,
        tree,
        base: base.unwrap_or(tree),
        comparing: if base.is_some() { Comparing::WithBase } else { Comparing::WithRecorded(&[]) },
        claim: Some(request.claim),
        excuses: Excuses { accepts_all: request.accept, ..Excuses::default() },
        proven_trees: &BTreeSet::new(),
        finds_unproven_hunks: true,
        memory: None,
        is_scratch,
        on_change: OnChange::Report,
        is_protected: &|_| false,
        is_shared: false,
        earlier_failures: &[],
        denials: &[],
    };
    let verified = verify::run_checks(environment, &to_verify, observer).await;
    environment.stop_services(None).await;
    let verified = verified?;
    let checks = Vec::from_iter(verified.checks.into_iter().map(|(_, checked)| checked.result));
    cautions.extend(verified.cautions.into_iter().chain(checks.iter().flat_map(CheckResult::cautions)));
    Ok(Rerun { checks, cautions, changed: Change::names(&verified.changed) })
}

/// The one proof of all `checks`, and of what else has been found.
pub fn proof_of(checks: &[CheckResult], request: &Request, more: Vec<Proof>) -> Proof {
    let proof =
        Proof::of_all(checks.iter().filter_map(CheckResult::own_proof).chain(more)).unwrap_or_else(|| {
            let why =
                "no final check is known to run tests; if one does, name its test files in its `tests` key";
            Proof { unknown_because: Some(why.to_owned()), ..Proof::default() }
        });
    Proof { claim: request.claim, ..proof }.concluded()
}

/// The path that a `file` check looks for, if that is one of a phase's notes and those have not been committed.
fn uncommitted_note(environment: &Environment, it: &PlannedCheck) -> Result<Option<String>, HarnessError> {
    let CheckKind::File { path, .. } = &it.check().kind else { return Ok(None) };
    let has_notes = environment.evidence_dir().join(crate::evidence::EVENTS).exists();
    Ok(Some(it.phase.render(path)?)
        .filter(|path| !has_notes && std::path::Path::new(path).starts_with(EVIDENCE_DIR)))
}
