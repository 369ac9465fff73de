//! `status` and `list`: what the journals say.

use chrono::Local;

use super::out::{self, BOLD, DIM, NOTABLE, PLAIN, Styled, styled};
use super::summary::{self, Place};
use super::{Exit, here};
use crate::evidence::Report;
use crate::facts::RunId;
use crate::runner::{self, Refusal, store};
use crate::text;
use crate::workspace::Workspace;

pub async fn status(id: Option<RunId>, json: bool) -> Result<Exit, Refusal> {
    let workspace = here().await?;
    let report = store::report(&workspace, &store::find(&workspace, id)?)?;
    if json {
        out::json(&report);
        return Ok(Exit::Success);
    }
    let warnings =
        report.warnings.iter().map(|warning| styled(NOTABLE, "! ").and(PLAIN, text::one_line(warning, 500)));
    let closing = summary::closing(&report, &Place::of(&workspace, &report));
    summary::phases(&report)
        .into_iter()
        .chain(warnings)
        .chain([Styled::default()])
        .chain(closing)
        .for_each(|line| line.to_stdout());
    if let Some(decision) = runner::pending_decision(&workspace, &report) {
        let text =
            format!("it has been {} since; to go on: autopilot resume {}", decision.as_done(), report.run_id);
        styled(NOTABLE, "! ").and(PLAIN, text).to_stdout();
    }
    if report.verified
        && store::workspace_for(&workspace, &report).snapshot().await.is_ok_and(|tree| tree != report.tree)
    {
        let text =
            format!("the tree has changed since; to check it again: autopilot resume {}", report.run_id);
        styled(NOTABLE, "! ").and(PLAIN, text).to_stdout();
    }
    Ok(Exit::Success)
}

/// One damaged journal must not hide the others.
pub fn all_reports(workspace: &Workspace) -> Vec<Report> {
    store::run_ids(workspace)
        .into_iter()
        .filter_map(|id| store::report(workspace, &id).inspect_err(out::refusal).ok())
        .collect()
}

pub async fn list(json: bool) -> Result<Exit, Refusal> {
    let reports = all_reports(&here().await?);
    if json {
        out::json(&reports);
    } else if reports.is_empty() {
        styled(PLAIN, "no runs yet; start one: autopilot run \"a goal\"").to_stderr();
    } else {
        let heading = ["RUN", "STATUS", "PHASE", "COST", "STARTED", "GOAL"]
            .map(|title| (BOLD, title.to_owned()))
            .to_vec();
        let rows: Vec<_> = [heading].into_iter().chain(reports.iter().map(row)).collect();
        out::table(&rows).iter().for_each(Styled::to_stdout);
    }
    Ok(Exit::Success)
}

fn row(report: &Report) -> Vec<(anstyle::Style, String)> {
    let latest = report
        .phases
        .iter()
        .filter_map(|phase| Some((phase.history.last()?.started_at, &phase.name.0)))
        .max();
    let about = if report.goal.is_empty() { &report.workflow } else { &report.goal };
    vec![
        (PLAIN, report.run_id.to_string()),
        (
            summary::style_of(report),
            format!("{}{}", report.status, if report.rehearsal { " (rehearsal)" } else { "" }),
        ),
        (
            PLAIN,
            report
                .awaiting
                .as_ref()
                .map(|ask| &ask.phase.0)
                .or(latest.map(|(_, name)| name))
                .cloned()
                .unwrap_or_default(),
        ),
        (PLAIN, report.spend.to_string()),
        (DIM, report.started_at.with_timezone(&Local).format("%m-%d %H:%M").to_string()),
        (PLAIN, text::one_line(about, 40)),
    ]
}
