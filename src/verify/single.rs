//! Runs one check of whichever kind. A new kind of check gets its arm here.

use std::path::PathBuf;

use super::plan::PlannedCheck;
use super::{Error, Observer};
use crate::checks::{Checked, Checker, CommandCheck, Purpose};
use crate::environment::{Environment, PhaseContext};
use crate::system::Doing;
use crate::workflow::{Check, CheckKind, RunCheck};

/// Gives `None` for an `observed` check, which is judged by what the agent has run. `denials` are the agent's denied tool
/// calls, which may explain a missing file.
pub async fn run_check<O: Observer>(
    environment: &Environment,
    planned: &PlannedCheck,
    purpose: Purpose,
    denials: &[String],
    observer: &O,
) -> Result<Option<Checked>, O::Error> {
    let (phase, check) = (&planned.phase, planned.check());
    let mut checker = environment.checker(phase);
    // What verifies a run must not be for its agent to choose, and the gate has no outputs to give.
    checker.variables.retain(|(name, _)| !(check.is_final && phase.outputs.contains_key(name)));
    let mut checked = match &check.kind {
        CheckKind::Observed { .. } => return Ok(None),
        CheckKind::File { path, expect } => {
            let path = phase.render(path).map_err(Error::from)?;
            let result = checker.file(&check.name, &path, expect.as_ref(), denials);
            Checked { result, output: None, tests: None, refused: Vec::new() }
        }
        CheckKind::Run(run) => {
            observer.before_command(&check.name).await?;
            run_command(&checker, phase, check, run, purpose).await?
        }
    };
    checked.result.carried_from = planned.is_carried.then(|| phase.instance.path.clone());
    observer.after_check(&checked).await?;
    Ok(Some(checked))
}

async fn run_command(
    checker: &Checker,
    phase: &PhaseContext,
    check: &Check,
    run: &RunCheck,
    purpose: Purpose,
) -> Result<Checked, Error> {
    let command = CommandCheck {
        name: &check.name,
        command: &run.command,
        timeout: check.timeout,
        expect: run.expect.as_ref(),
        junit: run.junit.as_ref().map(|path| phase.render(path).map(PathBuf::from)).transpose()?,
        fails: run.fails,
        retries: run.retries,
        read_tests: run.read_tests,
        purpose,
    };
    let checked = checker.command(&command).await.doing("run a check")?;
    if let Some(report) = &command.junit {
        phase.workspace.declare_by_product(&phase.workspace.project().join(report))?;
    }
    Ok(checked)
}
