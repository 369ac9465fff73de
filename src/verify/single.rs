//! Runs one check of whichever kind. A new kind of check gets its arm here.

use std::path::PathBuf;
use std::time::Duration;

use super::plan::PlannedCheck;
use super::{Error, Observer};
use crate::checks::{Checked, Checker, CommandCheck, Purpose, Test};
use crate::environment::{Environment, PhaseContext};
use crate::facts::CheckResult;
use crate::system::Doing;
use crate::workflow::{Check, CheckKind, RunCheck};

pub struct RunOptions<'a> {
    pub purpose: Purpose,
    /// If there are any, it need not run other tests.
    pub selected: &'a [Test],
    /// A shorter time than the check's own.
    pub limit: Option<Duration>,
    /// The agent's denied tool calls, which may explain a missing file.
    pub denials: &'a [String],
}

impl RunOptions<'_> {
    pub fn for_purpose(purpose: Purpose) -> Self {
        Self { purpose, selected: &[], limit: None, denials: &[] }
    }
}

/// Gives `None` for an `observed` check, which is judged by what the agent has run.
pub async fn run_check<O: Observer>(
    environment: &Environment,
    planned: &PlannedCheck,
    options: &RunOptions<'_>,
    observer: &O,
) -> Result<Option<Checked>, O::Error> {
    let planned = &planned.with_test_command();
    let (phase, check) = (&planned.phase, planned.check());
    let mut checker = environment.checker(phase);
    // What verifies a run must not be for its agent to choose, and the gate has no outputs to give.
    checker.variables.retain(|(name, _)| !(check.is_final && phase.outputs.contains_key(name)));
    let mut checked = match &check.kind {
        CheckKind::Observed { .. } => return Ok(None),
        CheckKind::File { path, expect } => {
            let path = phase.render(path).map_err(Error::from)?;
            let result = checker.file(&check.name, &path, expect.as_ref(), options.denials);
            Checked { result, ..Checked::default() }
        }
        CheckKind::Run(run)
            if planned.detected_input().is_some() && checker.as_typed(&run.command).is_empty() =>
        {
            let (name, summary) = (check.name.clone(), "the project has no test command".to_owned());
            Checked {
                result: CheckResult { name, passed: true, summary, ..CheckResult::default() },
                ..Checked::default()
            }
        }
        CheckKind::Run(run) => {
            observer.before_command(&check.name).await?;
            run_command(&checker, phase, check, run, options).await?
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
    options: &RunOptions<'_>,
) -> Result<Checked, Error> {
    let command = CommandCheck {
        name: &check.name,
        command: &run.command,
        timeout: options.limit.map_or(check.timeout, |limit| limit.min(check.timeout)),
        expect: run.expect.as_ref(),
        junit: run.junit.as_ref().map(|path| phase.render(path).map(PathBuf::from)).transpose()?,
        fails: run.fails,
        retries: if options.limit.is_some() { 0 } else { run.retries },
        read_tests: run.read_tests,
        purpose: options.purpose,
        selected: options.selected,
    };
    let checked = checker.command(&command).await.doing("run a check")?;
    if let Some(report) = &command.junit {
        phase.workspace.declare_by_product(&phase.workspace.project().join(report))?;
    }
    Ok(checked)
}
