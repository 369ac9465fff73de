//! The part of the gate that takes nobody's word: it runs the final checks itself.

use std::sync::Arc;

use super::found::Found;
use super::{Code, Request, Verdict};
use crate::checks::Checked;
use crate::disk::At;
use crate::environment::Environment;
use crate::error::HarnessError;
use crate::facts::Tree;
use crate::verify::{self, Comparing, NoObserver, OnChange, PlannedCheck};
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
    let mut checks = Vec::new();
    for planned in finals {
        if let Some(path) = uncommitted_note(&environment, &planned)? {
            let name = &planned.check().name;
            verdict.cautions.push(format!(
                "the gate does not run check `{name}`, because {path} is not committed with the summary"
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
        comparing: base.map_or(Comparing::WithRecorded(&[]), Comparing::WithTree),
        on_change: OnChange::Report,
        is_protected: &|_| false,
        is_shared: false,
        earlier_failures: &[],
        denials: &[],
    };
    let verified = verify::run_checks(&environment, &to_verify, &NoObserver).await;
    environment.stop_services(None).await;
    let verified = verified?;
    verdict.cautions.extend(verified.cautions);
    for (_, Checked { result, .. }) in verified.checks {
        if !result.passed {
            verdict.object(
                Code::CheckFailed,
                format!("check `{}` fails on this checkout: {}", result.name, result.summary),
            );
        }
        verdict.cautions.extend(result.cautions());
        verdict.checks.push(result);
    }
    if !verified.changed.is_empty() {
        let message = "the checks changed these files, so their results are not for the checkout as it was";
        verdict.object_to(Code::CheckFailed, message, Change::names(&verified.changed));
    }
    Ok(())
}

/// The path that a `file` check looks for, if that is one of a phase's notes and those have not been committed.
fn uncommitted_note(environment: &Environment, it: &PlannedCheck) -> Result<Option<String>, HarnessError> {
    let CheckKind::File { path, .. } = &it.check().kind else { return Ok(None) };
    let has_notes = environment.evidence_dir().join(crate::evidence::EVENTS).exists();
    Ok(Some(it.phase.render(path)?)
        .filter(|path| !has_notes && std::path::Path::new(path).starts_with(EVIDENCE_DIR)))
}
