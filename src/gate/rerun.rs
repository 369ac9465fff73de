//! The part of the gate that takes nobody's word: it runs the final checks itself.

use super::{Code, Verdict};
use crate::facts::Tree;
use crate::runner::{Baseline, Setting, Trouble};

pub async fn final_checks(
    setting: &Setting,
    tree: &Tree,
    baselines: &[Baseline],
    verdict: &mut Verdict,
) -> Result<(), Trouble> {
    for phase in &setting.workflow.phases {
        for check in phase.final_checks() {
            let Some(checked) = setting.check(phase, check, tree, baselines, &[]).await? else { continue };
            if !checked.result.passed {
                verdict.object(
                    Code::CheckFailed,
                    format!("check `{}` fails here: {}", check.name, checked.result.summary),
                );
            }
            verdict.notes.extend(checked.result.cautions());
            verdict.checks.push(checked.result);
        }
    }
    let (_, changed) = setting.workspace.snapshot_after_checks(tree, false, |_| false).await?;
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
pub async fn baselines(
    setting: &Setting,
    tree: &Tree,
    base: &Tree,
    verdict: &mut Verdict,
) -> Result<Vec<Baseline>, Trouble> {
    let scratch = tempfile::Builder::new().prefix("autopilot-base-").tempdir()?;
    let mut there = setting.clone();
    there.workspace = setting.workspace.copy(&scratch.path().join("base")).await?;
    there.workspace.switch(tree, base).await?;
    let mut baselines = Vec::new();
    for (phase, check, run) in setting.workflow.baseline_checks() {
        match there.check(phase, check, base, &[], &[]).await?.and_then(|checked| checked.tests) {
            Some(tests) => {
                baselines.push(Baseline { command: run.command.clone(), tests, tree: base.clone() })
            }
            None => verdict.notes.push(format!(
                "check `{}` names no tests at the merge base, so a lost test would not show",
                check.name
            )),
        }
    }
    Ok(baselines)
}
