//! Runs the final checks only to learn which tests there are: once before any agent has run, and again whenever the run's
//! base has moved.

use super::context::JobContext;
use super::results::unless_stopped;
use crate::checks::Checked;
use crate::engine::{BaselineResult, Event, RunEvent};
use crate::error::HarnessError;
use crate::facts::{MOST_LISTED, Tree};
use crate::verify;

pub async fn record(job: JobContext, moved_base: Option<Tree>) -> Result<Option<Event>, HarnessError> {
    let Some((all, tree)) = unless_stopped(run_checks(&job, moved_base).await)? else { return Ok(None) };
    let mut results = Vec::new();
    for checked in all {
        let tests = checked.tests.as_ref();
        results.push(BaselineResult {
            check: checked.result.name.clone(),
            command: checked.result.command.clone().unwrap_or_default(),
            summary: tests.map_or_else(|| "its output lists no tests".to_owned(), |tests| tests.summary()),
            failed: !checked.result.passed,
            failing_tests: tests
                .iter()
                .flat_map(|it| it.failing())
                .take(MOST_LISTED)
                .map(|it| it.name.clone())
                .collect(),
            gap: checked.why_losses_would_not_show(),
            tests: tests.map(|tests| job.context.store_tests(tests)).transpose()?,
        });
    }
    Ok(Some(Event::Run(RunEvent::BaselineEnded { results, tree })))
}

async fn run_checks(
    job: &JobContext,
    moved_base: Option<Tree>,
) -> Result<(Vec<Checked>, Tree), HarnessError> {
    let context = &job.context;
    let now = context.workspace.snapshot().await?;
    if let Some(base) = moved_base.filter(|base| *base != now) {
        return Ok((verify::record_baseline_in_copy(context, &now, &base, job).await?, base));
    }
    let verify::Recorded { checked, tree, cautions } = verify::record_baseline(context, &now, job).await?;
    if let Some((check, program)) =
        checked.iter().find_map(|it| Some((&it.result.name, it.missing_program()?)))
    {
        return Err(HarnessError::MissingProgram { check: check.clone(), program });
    }
    for caution in cautions {
        job.record(Event::warning(caution)).await?;
    }
    context.workspace.save_tree_ref(&context.parameters.run_id, "_baseline", &tree).await?;
    Ok((checked, tree))
}
