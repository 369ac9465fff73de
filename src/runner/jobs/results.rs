//! Turns what came of a command into what the journal holds.

use crate::checks::Checked;
use crate::disk;
use crate::error::HarnessError;
use crate::facts::CheckResult;
use crate::runner::context::RunContext;

/// `None` if the command was cut off because the run is stopping.
pub fn unless_stopped<T>(outcome: Result<T, HarnessError>) -> Result<Option<T>, HarnessError> {
    match outcome {
        Err(HarnessError::System(error)) if error.is_interruption() => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// It would be a lie to blame the work for a full disk, and it would cost an attempt.
pub fn refuse_if_full(context: &RunContext, result: &CheckResult) -> Result<(), HarnessError> {
    if !result.passed && disk::is_nearly_full(context.workspace.project()) {
        Err(HarnessError::DiskFull)
    } else {
        Ok(())
    }
}

pub fn with_log(
    context: &RunContext,
    Checked { result, output, .. }: Checked,
) -> Result<CheckResult, HarnessError> {
    refuse_if_full(context, &result)?;
    Ok(CheckResult { output: output.map(|text| context.store(text.as_bytes())).transpose()?, ..result })
}
