//! The part of the gate that takes nobody's word: it runs the final checks itself.

use std::sync::Arc;

use super::found::Found;
use super::{Code, Request, Verdict};
use crate::facts::Tree;
use crate::runner::{Baseline, FinalCheck, Setting, Trouble};
use crate::workflow::{CheckKind, EVIDENCE_DIR};
use crate::workspace::Workspace;

/// Runs the checks that the evidence was made with.
pub async fn own_checks(
    found: &Found,
    workspace: &Workspace,
    request: &Request,
    tree: &Tree,
    verdict: &mut Verdict,
) -> Result<(), Trouble> {
    let whole_workflow = found.record.as_ref().and_then(|record| record.workflow.clone());
    let loaded = found.rules(workspace, request).and_then(|rules| match whole_workflow {
        _ if rules.checks.is_empty() && found.summary.as_ref().is_some_and(|summary| summary.verified) => {
            Err("the evidence names no checks to run; --base takes them from a branch".to_owned())
        }
        _ if rules.checks.is_empty() => Ok(None),
        Some(workflow) => Ok(Some((workflow, rules))),
        None => Ok(Some((Arc::new(rules.as_workflow()?), rules))),
    });
    match loaded {
        Ok(None) => Ok(()),
        Ok(Some((workflow, rules))) => {
            let setting = found.setting_for(workflow, rules.inputs.clone(), workspace);
            let mut finals = setting.final_checks()?;
            for (check, rule) in finals.iter_mut().zip(&rules.checks) {
                check.seat.values.inputs = rule.all_inputs(&rules.inputs);
            }
            final_checks(setting, finals, request, tree, None, verdict).await
        }
        Err(why) => {
            verdict.object(Code::Error, why);
            Ok(())
        }
    }
}

/// With `base`, they are also held to the tests of that tree.
pub async fn final_checks(
    mut setting: Setting,
    finals: Vec<FinalCheck>,
    request: &Request,
    tree: &Tree,
    base: Option<&Tree>,
    verdict: &mut Verdict,
) -> Result<(), Trouble> {
    setting.usual_confinement.take_if(|_| request.no_confine);
    if let Err(why) = setting.prepare_confinement().await {
        let cause =
            format!("the checks can't be kept from writing outside the project on this machine: {why}");
        verdict
            .object(Code::Error, format!("{cause}; to run them without that protection, add --no-confine"));
        return Ok(());
    }
    let setting = &setting;
    // The checkout goes first. A build cache that the base had just filled would take its sources for older, and skip them.
    let mut all = Vec::new();
    for it in &finals {
        if let Some(path) = uncommitted_note(setting, it)? {
            let name = &it.check().name;
            verdict
                .cautions
                .push(format!("check `{name}` is not run here, because a summary leaves out {path}"));
            continue;
        }
        if it.check().as_run().is_some_and(|run| run.command.contains("AUTOPILOT_PHASE_DIR")) {
            std::fs::create_dir_all(setting.phase_dir(&it.seat.instance))?;
        }
        all.extend(
            setting
                .check(&it.seat, it.check(), tree, &[], &[])
                .await?
                .map(|checked| (&it.seat, it.check(), checked)),
        );
    }
    let (_, changed) = setting.workspace.snapshot_after_checks(tree, false, |_| false).await?;
    let baselines = match base {
        Some(base) => baselines(setting, tree, base, verdict).await?,
        None => Vec::new(),
    };
    for (seat, check, mut checked) in all {
        if let Some(run) = check.as_run() {
            setting.hold_to_baseline(seat, run, &mut checked, tree, &baselines).await?;
        }
        if !checked.result.passed {
            verdict.object(
                Code::CheckFailed,
                format!("check `{}` fails here: {}", check.name, checked.result.summary),
            );
        }
        verdict.cautions.extend(checked.result.cautions());
        verdict.checks.push(checked.result);
    }
    if !changed.is_empty() {
        let paths = changed.iter().map(|change| change.path.display().to_string()).collect();
        verdict.object_to(
            Code::CheckFailed,
            "the checks changed the tree, so it is not the one that they hold on",
            paths,
        );
    }
    Ok(())
}

/// The path that a `file` check looks for, if that is one of a phase's notes and those have not been committed.
fn uncommitted_note(setting: &Setting, it: &FinalCheck) -> Result<Option<String>, Trouble> {
    let CheckKind::File { path, .. } = &it.check().kind else { return Ok(None) };
    let has_notes = setting.evidence_dir().join(crate::evidence::EVENTS).exists();
    Ok(Some(it.seat.render(path)?)
        .filter(|path| !has_notes && std::path::Path::new(path).starts_with(EVIDENCE_DIR)))
}

/// The tests of `base`, from a run of the checks in a copy that keeps the checkout's dependencies.
async fn baselines(
    setting: &Setting,
    tree: &Tree,
    base: &Tree,
    verdict: &mut Verdict,
) -> Result<Vec<Baseline>, Trouble> {
    let (_scratch, there) = setting.scratch_copy(tree, base).await?;
    for path in setting.workspace.changed_submodules(base, tree).await? {
        verdict.cautions.push(format!("submodule {path} has changed, and the baseline has it as it is now, so a test lost in it would not show"));
    }
    let mut baselines = Vec::new();
    for it in there.baseline_checks()? {
        let Some(checked) = there.check(&it.seat, it.check(), base, &[], &[]).await? else { continue };
        verdict.cautions.extend(checked.gap_as_baseline());
        baselines.extend(checked.tests.map(|tests| Baseline {
            command: checked.result.command.unwrap_or_default(),
            tests,
            tree: base.clone(),
        }));
    }
    Ok(baselines)
}
