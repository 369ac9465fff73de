//! `backlog`: its progress, and the table that it ends with.

use std::cell::Cell;
use std::pin::pin;

use serde::Serialize;

use super::out::{self, BAD, BOLD, DIM, NOTABLE, PLAIN, styled};
use super::run::next_signal;
use super::{Exit, actions, args, here};
use crate::backlog::{Backlog, Goals, News, Request, Row, Standing};
use crate::engine::{Reason, Status};
use crate::error::RequestError;
use crate::evidence::wording::{self, View};
use crate::evidence::{self, Report};
use crate::facts::{Obstacle, Proof, PullRequest, RunId, Usd};
use crate::workflow::DEFAULT;
use crate::workspace::Workspace;
use crate::{background, runner, store, text};

const WORKFLOW_FOR_ISSUES: &str = "fix-issue";

pub async fn backlog(args: args::Backlog) -> Result<Exit, RequestError> {
    let (checkout, (is_detached, dry_run, json)) = (here().await?, (args.detach, args.dry_run, args.json));
    let backlog = Backlog::new(checkout.clone(), request(args, &checkout)?).await?;
    let mut signal = None;
    if dry_run {
        backlog.plan().await?;
    } else {
        let _lock = backlog.lock()?;
        // Whoever has started it waits for the first run, and so hears of what would refuse every goal.
        let is_starter_waiting = Cell::new(is_detached);
        let tell = |news: News<'_>| {
            if matches!(news, News::Record(..) | News::Idle) && is_starter_waiting.take() {
                announce(&backlog);
            }
            show(news);
        };
        let (mut running, mut stop) = (pin!(backlog.run(&tell)), pin!(next_signal()?));
        tokio::select! {
            ended = &mut running => ended?,
            reason = &mut stop => {
                backlog.stop(reason);
                running.await?;
                signal = Some(Exit::from(reason));
            }
        }
        if is_starter_waiting.get() && !backlog.refusals().is_empty() {
            return Err(RequestError::Obstacles(backlog.refusals()));
        }
    }

    let lines = Vec::from_iter(backlog.rows().into_iter().map(|row| Line::of(row, &checkout)));
    let exit = match signal {
        Some(exit) => exit,
        None if dry_run || lines.iter().all(|line| line.is_done) => Exit::Success,
        None if backlog.is_out_of_budget() => Exit::OverBudget,
        None => Exit::Failed,
    };
    let totals = totals(&backlog, &lines, dry_run);
    if json {
        let (name, spent, budget) = (backlog.name(), backlog.spent(), backlog.budget());
        out::json(
            &serde_json::json!({ "schema": 1, "backlog": name, "spent_usd": spent, "budget_usd": budget, "goals": lines }),
        );
    } else {
        show_table(&lines);
        styled(BOLD, &totals).to_stdout();
    }
    actions::summarise(&markdown(&lines, &totals));
    Ok(exit)
}

fn announce(backlog: &Backlog) {
    let (log, process) = (backlog.log_file(), std::process::id());
    let refusal = backlog
        .refusals()
        .first()
        .map(|it| format!("; a goal was refused: {}", text::one_line(&it.cause, 400)));
    let started = format!("the backlog has started, and prints to {}", out::near(&log));
    background::announce(
        &log,
        &format!("{started}{}; to stop it: kill {process}", refusal.unwrap_or_default()),
    );
}

fn request(args: args::Backlog, checkout: &Workspace) -> Result<Request, RequestError> {
    let (choice, project) = (args.choice, checkout.project());
    let driver = Option::from(choice.driving);
    let mut workflow = runner::load_changed(choice.workflow.as_deref(), project, None, driver.clone())?;
    if args.issues.is_some()
        && choice.workflow.is_none()
        && workflow.source.is_built_in
        && workflow.name == DEFAULT
    {
        workflow = runner::load_changed(Some(WORKFLOW_FOR_ISSUES), project, None, driver)?;
    }
    let goals = match args.goals {
        Some(dir) => {
            let dir = dir.canonicalize().map_err(|error| {
                RequestError::wrong_value("goals", &format!("cannot read {}: {error}", dir.display()))
            })?;
            Goals::Files {
                name: dir.strip_prefix(checkout.root()).unwrap_or(&dir).display().to_string(),
                dir,
            }
        }
        None => Goals::Issues(args.issues.unwrap_or_default()),
    };
    Ok(Request {
        goals,
        workflow: workflow.into(),
        inputs: choice.set.into_iter().collect(),
        agents: choice.roots.into(),
        model: args.model,
        jobs: args.jobs,
        total_budget: args.budget_usd,
        budget_of_each: args.each_usd,
        poll_interval: args.watch.then_some(args.polling.interval),
        comments: args.comment,
    })
}

fn show(news: News<'_>) {
    let say = |id: &RunId, style, words: &str| {
        styled(BOLD, format!("{id}  ")).and(style, text::one_line(words, 400)).to_stderr()
    };
    match news {
        News::Began(id) => say(id, DIM, "at work"),
        News::Record(record, report) => {
            let phase = record.scope.node.as_ref().map(|phase| format!("{phase}: ")).unwrap_or_default();
            wording::lines(record, View::Progress)
                .for_each(|line| say(&report.run_id, PLAIN, &format!("{phase}{}", line.text)));
        }
        News::Ended(report) => {
            say(&report.run_id, out::style_of(report.status, report.verified), &report.headline())
        }
        News::Idle => {}
        News::Problem(Some(id), cause) => say(id, BAD, cause),
        News::Problem(None, cause) => out::warning(cause),
    }
}

/// One goal in the table.
#[derive(Default, Serialize)]
struct Line {
    run_id: String,
    title: String,
    issue: Option<u64>,
    /// That of its run, or else `would_start`, `would_resume`, `not_started`, `ignored`, `done_elsewhere` or `refused`.
    status: String,
    reason: Option<Reason>,
    verified: bool,
    proof: Option<Proof>,
    /// The proof's headline, or the cause of its failure.
    outcome: String,
    cost_usd: Option<Usd>,
    branch: Option<String>,
    pull_request: Option<PullRequest>,
    next: Option<String>,
    #[serde(skip)]
    has_run: bool,
    #[serde(skip)]
    is_done: bool,
    #[serde(skip)]
    style: anstyle::Style,
}

impl Line {
    fn of(Row { id, title, issue, standing }: Row, checkout: &Workspace) -> Self {
        let report = store::report(checkout, &id).ok();
        let line =
            Self { run_id: id.0, title, issue, ..report.as_ref().map(Self::of_run).unwrap_or_default() };
        let without_run = |status: &str, outcome: String, is_done, line| Self {
            status: status.to_owned(),
            outcome,
            is_done,
            style: if is_done { DIM } else { NOTABLE },
            ..line
        };
        match standing {
            Standing::Due if report.is_some() => {
                Self { status: "would_resume".to_owned(), next: None, ..line }
            }
            Standing::Due => without_run("would_start", String::new(), false, line),
            Standing::Ignored { why } => without_run("ignored", why, true, line),
            Standing::DoneElsewhere(pull_request) => {
                let line = Self { pull_request: Some(pull_request), ..line };
                without_run("done_elsewhere", "it has a pull request already".to_owned(), true, line)
            }
            Standing::Refused(Obstacle { cause, advice, .. }) => {
                let next = Some(advice).filter(|advice| !advice.is_empty());
                Self { style: BAD, next, ..without_run("refused", cause, false, line) }
            }
            Standing::NotStarted { why } if report.is_none() => without_run("not_started", why, false, line),
            Standing::NotStarted { .. } | Standing::HasRun => line,
        }
    }

    fn of_run(report: &Report) -> Self {
        let has_proof_to_show = report.verified || report.reason == Some(Reason::Review);
        let headline =
            report.proof.as_ref().filter(|_| has_proof_to_show).map(|proof| proof.headline.clone());
        let is_over = report.is_closed();
        Self {
            status: report.status.to_string(),
            reason: report.reason,
            verified: report.verified,
            proof: report.proof.clone(),
            outcome: report.reason_for_no_work().or(headline).or(report.explanation()).unwrap_or_default(),
            cost_usd: report.spend.cost_usd,
            branch: report.branch.clone(),
            pull_request: report.pull_request.clone(),
            next: (!is_over).then(|| evidence::next_step(report)),
            has_run: true,
            is_done: report.status == Status::Passed || is_over,
            style: out::style_of(report.status, report.verified),
            ..Self::default()
        }
    }

    fn cost(&self) -> String {
        self.cost_usd.map_or(if self.has_run { "unknown" } else { "" }.to_owned(), |cost| cost.to_string())
    }

    /// Its pull request, or else its branch.
    fn place(&self) -> String {
        self.pull_request.as_ref().map(ToString::to_string).or(self.branch.clone()).unwrap_or_default()
    }

    fn next_steps(&self) -> impl Iterator<Item = &str> {
        self.next.iter().flat_map(|next| next.lines()).map(str::trim)
    }
}

/// Each goal has one row of columns, and under it the sentences that no column could hold.
fn show_table(lines: &[Line]) {
    let heading = Vec::from(
        ["GOAL", "STATUS", "COST", "PULL REQUEST OR BRANCH", "TITLE"].map(|title| (BOLD, title.to_owned())),
    );
    let row = |line: &Line| {
        let title = (PLAIN, text::one_line(&line.title, 60));
        vec![
            (BOLD, line.run_id.clone()),
            (line.style, line.status.replace('_', " ")),
            (PLAIN, line.cost()),
            (PLAIN, line.place()),
            title,
        ]
    };
    let table = out::table(&Vec::from_iter([heading].into_iter().chain(lines.iter().map(row))));
    table.first().filter(|_| !lines.is_empty()).into_iter().for_each(out::Styled::to_stdout);
    for (line, row) in lines.iter().zip(&table[1..]) {
        row.to_stdout();
        if !line.outcome.is_empty() {
            out::result(&format!("    {}", text::one_line(&line.outcome, 600)));
        }
        line.next_steps().for_each(|step| styled(DIM, format!("    next: {step}")).to_stdout());
    }
}

fn totals(backlog: &Backlog, lines: &[Line], dry_run: bool) -> String {
    let mut counts: Vec<(&str, usize)> = Vec::new();
    for line in lines {
        match counts.iter_mut().find(|(status, _)| *status == line.status) {
            Some((_, count)) => *count += 1,
            None => counts.push((&line.status, 1)),
        }
    }
    let counts = String::from_iter(
        counts.iter().map(|(status, count)| format!(", {count} {}", status.replace('_', " "))),
    );
    let budget = backlog.budget().map(|budget| format!(" of {budget}")).unwrap_or_default();
    let is_held_up = backlog.is_out_of_budget() && lines.iter().any(|line| !line.is_done) && !dry_run;
    let advice = if is_held_up { "; to go on, run it again with a higher --budget-usd" } else { "" };
    let spent = match lines.iter().any(|line| line.has_run && line.cost_usd.is_none()) {
        true if backlog.budget().is_none() => "the cost is not known".to_owned(),
        true => format!("the cost is not known, and is counted as {}", backlog.spent()),
        false => format!("spent {}", backlog.spent()),
    };
    format!("{}{counts}; {spent}{budget}{advice}", text::count(lines.len(), "goal"))
}

fn markdown(lines: &[Line], totals: &str) -> String {
    let row = |line: &Line| {
        let next = Vec::from_iter(line.next_steps()).join("; ");
        let cells =
            [&line.run_id, &line.title, &line.status, &line.outcome, &line.cost(), &line.place(), &next];
        format!("| {} |\n", cells.map(|cell| evidence::plain(cell)).join(" | "))
    };
    let heading = "| Goal | Title | Status | Outcome | Cost | Pull request or branch | Next |\n|---|---|---|---|---|---|---|";
    format!(
        "# Backlog: {}\n\n{heading}\n{}",
        evidence::plain(totals),
        String::from_iter(lines.iter().map(row))
    )
}
