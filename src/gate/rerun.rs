//! The part of the gate that takes nobody's word: it runs the final checks itself.

use super::{Code, Request, Verdict};
use crate::facts::Tree;
use crate::runner::{Baseline, Setting, Trouble};

/// With `base`, they are also held to the tests of that tree.
pub async fn final_checks(
    mut setting: Setting,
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
    let (finals, mut all) = (setting.final_checks()?, Vec::new());
    for it in &finals {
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
