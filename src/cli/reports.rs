//! `report` and `diff`.

use std::io::{self, IsTerminal, Write};

use super::args::{self, ClusterArgs, Format};
use super::out::{self, BAD, BOLD, DIM, GOOD, PLAIN, Styled, styled};
use super::summary::Place;
use super::{Exit, cluster, here, inspect};
use crate::error::RequestError;
use crate::evidence::{self, Overview, Page};
use crate::facts::{Spend, Tree};
use crate::{control, store, text};

pub async fn report(args::Report { id, format, all }: args::Report) -> Result<Exit, RequestError> {
    if all {
        let overview = Overview::of(&inspect::all_reports(&here().await?));
        match format {
            Format::Json => out::json(&overview),
            Format::Markdown => print_overview(&overview),
            Format::Html | Format::Junit | Format::Rehearsal => {
                return Err(RequestError::Usage(
                    "--all can be printed only as text, or with --format json".to_owned(),
                ));
            }
        }
        return Ok(Exit::Success);
    }
    let (checkout, id) = cluster::find_fresh(id, &ClusterArgs::default()).await?;
    let report = store::with_changes_so_far(&checkout, store::report(&checkout, &id)?).await;
    let run_dir = checkout.run_dir(&id);
    if !checkout.is_live(&id) {
        store::write_evidence(&checkout, &report).await?;
    }
    match format {
        Format::Markdown => out::result(&evidence::markdown(&report)),
        Format::Json => out::json(&report),
        Format::Html => {
            out::result(&Page::new(&report, &run_dir).as_file(&store::whole_diff(&checkout, &report).await)?)
        }
        Format::Rehearsal => out::result(&control::rehearsal_of(&run_dir, &id)?),
        Format::Junit => out::result(&evidence::junit(&report)),
    }
    Ok(Exit::Success)
}

fn print_overview(overview: &Overview) {
    let rate = overview
        .pass_rate
        .map(|rate| format!(": {:.0}% passed, {} verified", rate * 100.0, overview.verified))
        .unwrap_or_default();
    let aside = if overview.rehearsals == 0 {
        String::new()
    } else {
        format!(" ({} left out)", text::count(overview.rehearsals, "rehearsal"))
    };
    styled(BOLD, format!("{}{rate}, {}", text::count(overview.runs, "run"), overview.spend))
        .and(DIM, aside)
        .to_stdout();
    let section = |title: &str, rows: Vec<Vec<String>>| {
        let rows: Vec<Vec<_>> = rows
            .into_iter()
            .map(|row| [String::new()].into_iter().chain(row).map(|cell| (PLAIN, cell)).collect())
            .collect();
        if !rows.is_empty() {
            styled(BOLD, format!("\n{title}")).to_stdout();
        }
        out::table(&rows).iter().for_each(Styled::to_stdout);
    };
    section(
        "By status",
        overview.statuses.iter().map(|(status, runs)| vec![status.clone(), runs.to_string()]).collect(),
    );
    section(
        "By phase",
        overview
            .phases
            .iter()
            .map(|(name, it)| vec![name.clone(), it.spend.to_string(), text::count(it.attempts, "attempt")])
            .collect(),
    );
    for (title, usage) in [("By model", &overview.models), ("By agent", &overview.agents)] {
        let row = |(name, it): (&String, &Spend)| {
            vec![name.clone(), it.to_string(), text::count(it.tokens.total(), "token")]
        };
        section(title, usage.0.iter().map(row).collect());
    }
    let blockers = overview.blockers.iter().map(|it| {
        vec![format!("{}×", it.failures), text::count(it.runs.len(), "run"), text::clip(&it.summary, 100)]
    });
    section("Commonest blockers", blockers.collect());
    let mut tools = Vec::from_iter(&overview.tools);
    tools.sort_by_key(|(_, calls)| std::cmp::Reverse(**calls));
    section(
        "Tool calls",
        tools.into_iter().map(|(tool, calls)| vec![tool.clone(), calls.to_string()]).collect(),
    );
}

pub async fn diff(args::Diff { id, phase, stat }: args::Diff) -> Result<Exit, RequestError> {
    let (checkout, id) = cluster::find_fresh(id, &ClusterArgs::default()).await?;
    let report = store::report(&checkout, &id)?;
    if report.may_have_unseen_changes() && (phase.is_some() || report.is_on_cluster) {
        let place =
            Place::of(&checkout, &report).worktree.map_or("the checkout".to_owned(), |dir| out::near(&dir));
        out::warning(&format!("this is the work as it was last checked; later changes are in {place}"));
    }
    let latest = match report.waiting_approval {
        Some(_) => report.tree.clone(),
        None => store::latest_tree(&checkout, &report).await,
    };
    let mut spans: Vec<(&Tree, &Tree)> = Vec::new();
    match phase {
        None => spans.push((&report.start_tree, &latest)),
        Some(name) => {
            let phase = report.all_phases().find(|phase| phase.name.0 == name).ok_or_else(|| {
                RequestError::Usage(format!(
                    "run `{id}` has no phase `{name}`: {}",
                    text::suggest(&name, report.all_phases().map(|phase| &*phase.name.0))
                ))
            })?;
            // Attempts that follow each other make one diff. What other phases did between two is left out.
            for (from, to) in
                phase.history.iter().filter_map(|attempt| Some((&attempt.start_tree, attempt.tree.as_ref()?)))
            {
                match spans.last_mut() {
                    Some((_, end)) if *end == from => *end = to,
                    _ => spans.push((from, to)),
                }
            }
        }
    }
    let is_watched = io::stdout().is_terminal();
    let options: &[&str] = match (stat, is_watched) {
        (true, _) => &["--find-renames", "--stat"],
        (false, true) => &["--find-renames", "--patch"],
        (false, false) => &["--find-renames", "--binary"],
    };
    let mut diff = Vec::new();
    for (from, to) in spans {
        diff.extend(checkout.diff(from, to, options).await?);
    }
    if !is_watched {
        // Byte for byte, secrets and all, so that it can be applied.
        out::is_written(io::stdout().write_all(&diff));
        return Ok(Exit::Success);
    }
    for line in String::from_utf8_lossy(&store::redacted_diff(&checkout, &id, &diff).await?).lines() {
        let style = [("diff ", BOLD), ("+", GOOD), ("-", BAD), ("@@", DIM)]
            .into_iter()
            .find(|(start, _)| line.starts_with(start));
        styled(style.map_or(PLAIN, |(_, style)| style), line).to_stdout();
    }
    Ok(Exit::Success)
}
