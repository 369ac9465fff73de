//! `status`, `list` and `report`: what the journals say.

use chrono::Local;

use super::args::Format;
use super::out::{self, BOLD, DIM, NOTABLE, PLAIN, Styled, styled};
use super::summary::{self, Place};
use super::{Exit, here};
use crate::evidence::{self, Evidence, Report};
use crate::facts::RunId;
use crate::runner::{Refusal, store};
use crate::text;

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
    Ok(Exit::Success)
}

pub async fn list(json: bool) -> Result<Exit, Refusal> {
    let workspace = here().await?;
    // One damaged journal must not hide the others.
    let read = |id: RunId| store::report(&workspace, &id).inspect_err(out::refusal).ok();
    let reports: Vec<Report> = store::run_ids(&workspace).into_iter().filter_map(read).collect();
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
        (PLAIN, latest.map(|(_, name)| name.clone()).unwrap_or_default()),
        (PLAIN, report.spend.to_string()),
        (DIM, report.started_at.with_timezone(&Local).format("%m-%d %H:%M").to_string()),
        (PLAIN, text::one_line(about, 40)),
    ]
}

pub async fn report(id: Option<RunId>, format: Format) -> Result<Exit, Refusal> {
    let workspace = here().await?;
    let id = store::find(&workspace, id)?;
    let report = store::report(&workspace, &id)?;
    if !workspace.is_live(&id) {
        Evidence::write(&Place::of(&workspace, &report).evidence, &workspace.run_dir(&id))?
            .write_reports(&report, |_| true)?;
    }
    match format {
        Format::Markdown => out::result(&evidence::markdown(&report)),
        Format::Json => out::json(&report),
    }
    Ok(Exit::Success)
}
