//! `list`: which run needs a person.

use anstyle::Style;
use chrono::Local;

use super::out::{self, BOLD, DIM, NOTABLE, PLAIN, Styled, styled};
use super::{Exit, args, here};
use crate::error::RequestError;
use crate::evidence::{Activity, Listing};
use crate::{cluster, text, watch};

const HEADINGS: [&str; 7] = ["RUN", "STATUS", "ACTIVITY", "PHASE", "COST", "PROOF", "SUMMARY"];

pub async fn list(args: args::List) -> Result<Exit, RequestError> {
    let checkout = here().await?;
    if let Some(cluster) = args.cluster_args.cluster() {
        cluster::adopt_all(&checkout, &cluster).await?;
    }
    if let Err(refusal) = cluster::refresh_all(&checkout).await {
        out::warning(&format!(
            "a remote can't be reached, so runs on a cluster are shown in their last known state: {refusal}"
        ));
    }
    let mut runs = watch::listings(&checkout, args.patience.idle_after, out::refusal);
    runs.retain(|run| args.label.iter().all(|(key, value)| run.labels.get(key) == Some(value)));
    if args.json {
        out::json(&runs);
    } else if runs.is_empty() && args.label.is_empty() {
        styled(PLAIN, "no runs yet; start one: autopilot run \"a goal\"").to_stderr();
    } else if runs.is_empty() {
        styled(PLAIN, "no run has those labels").to_stderr();
    } else if args.verbose {
        for line in runs.iter().flat_map(in_full) {
            line.to_stdout();
        }
    } else {
        out::screen_table(&HEADINGS, runs.iter().map(row));
    }
    Ok(Exit::Success)
}

fn row(run: &Listing) -> Vec<(Style, String)> {
    let status = out::style_of(run.status, run.verified);
    let activity = match run.activity {
        Activity::WaitingInput | Activity::Blocked => NOTABLE.bold(),
        Activity::Idle | Activity::Active | Activity::Ready => PLAIN,
        Activity::Exited => DIM,
    };
    let mark = |holds, word| if holds { word } else { "" };
    vec![
        (PLAIN, run.run_id.to_string()),
        (status, run.status.to_string()),
        (activity, if run.landed_on.is_some() { "landed".to_owned() } else { run.activity.to_string() }),
        (PLAIN, run.phase.as_ref().map(|phase| text::one_line(&phase.0, 20)).unwrap_or_default()),
        (
            PLAIN,
            run.cost_usd
                .map_or("unknown".to_owned(), |cost| format!("{}{cost}", mark(run.cost_is_estimate, "~"))),
        ),
        (
            PLAIN,
            run.proof
                .as_deref()
                .and_then(|headline| headline.split(':').next())
                .unwrap_or_default()
                .to_owned(),
        ),
        (
            PLAIN,
            format!("{}{}{}", mark(run.rehearsal, "(rehearsal) "), mark(run.pilot, "(pilot) "), run.summary),
        ),
    ]
}

fn in_full(run: &Listing) -> Vec<Styled> {
    let cells = row(run);
    let head = cells[1..3]
        .iter()
        .fold(styled(BOLD, &cells[0].1), |line, (style, text)| line.and(*style, format!("  {text}")));
    let labels = Vec::from_iter(run.labels.iter().map(|(key, value)| format!("{key}={value}")));
    let pull_request = run.pull_request.as_ref().map(ToString::to_string);
    let fields = [
        ("summary", cells[6].1.clone()),
        ("proof", run.proof.clone().unwrap_or_default()),
        ("phase", run.phase.as_ref().map(ToString::to_string).unwrap_or_default()),
        ("why", run.cause.clone().unwrap_or_default()),
        ("cost", format!("{}, {}", cells[4].1, run.tokens.in_words(run.cost_usd.is_some()))),
        ("started", run.started_at.with_timezone(&Local).format("%Y-%m-%d %H:%M").to_string()),
        ("labels", labels.join(" ")),
        ("branch", run.branch.clone().unwrap_or_default()),
        ("pull", pull_request.unwrap_or_default()),
    ];
    let fields = fields.into_iter().filter(|(_, text)| !text.is_empty());
    let lines =
        fields.map(|(name, text)| styled(DIM, format!("  {name:9}")).and(PLAIN, text::one_line(&text, 500)));
    [head].into_iter().chain(lines).chain([Styled::default()]).collect()
}
