//! `status`: what a journal says.

use super::args::ClusterArgs;
use super::out::{self, PLAIN, Styled, styled};
use super::summary::{self, Place};
use super::{Exit, cluster};
use crate::cluster::Mirror;
use crate::error::RequestError;
use crate::evidence::{Report, wording};
use crate::facts::RunId;
use crate::workspace::Workspace;
use crate::{background, store, text, watch};

pub async fn status(id: Option<RunId>, json: bool, cluster_args: &ClusterArgs) -> Result<Exit, RequestError> {
    let (checkout, id) = cluster::find_fresh(id, cluster_args).await?;
    let report = watch::report(&checkout, &id).await?;
    if json {
        out::json(&report);
        return Ok(Exit::Success);
    }
    let warnings = report.warnings.iter().map(|warning| out::notice(text::one_line(warning, 500)));
    let closing = summary::closing(&report, &Place::of(&checkout, &report));
    for line in summary::phases(&report).into_iter().chain(warnings).chain([Styled::default()]).chain(closing)
    {
        line.to_stdout();
    }
    if let Some(mirror) = Mirror::of(&checkout, &id)? {
        if mirror.is_running() {
            let stranded =
                |end| format!("Temporal has stopped running it ({end}); to go on: autopilot resume {id}");
            let place = mirror
                .workflows_end()
                .await
                .map_or_else(|| wording::assignment(report.worker.as_deref()), stranded);
            styled(out::DIM, "  cluster  ").and(PLAIN, place).to_stdout();
        }
        return Ok(Exit::Success);
    }
    let log = background::log_file(&checkout, &id);
    if log.exists() {
        styled(out::DIM, "  output   ").and(PLAIN, out::near(&log)).to_stdout();
    }
    if store::is_attached(&checkout, &id) {
        out::warning("a person is attached to the run, so it can't be resumed yet");
    }
    if let Some(decision) = store::pending_decision(&checkout, &report) {
        let text = format!(
            "the phase has now been {}; to go on: autopilot resume {}",
            decision.in_past_tense(),
            report.run_id
        );
        out::notice(text).to_stdout();
    }
    if report.verified
        && store::workspace_for(&checkout, &report).snapshot().await.is_ok_and(|tree| tree != report.tree)
    {
        let text = format!(
            "the files have changed since the run ended; to check them again: autopilot resume {}",
            report.run_id
        );
        out::notice(text).to_stdout();
    }
    Ok(Exit::Success)
}

/// One damaged journal must not hide the others.
pub fn all_reports(checkout: &Workspace) -> Vec<Report> {
    store::run_ids(checkout)
        .into_iter()
        .filter_map(|id| store::report(checkout, &id).inspect_err(out::refusal).ok())
        .collect()
}
