//! `pool`.

use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::args::{self, Delivery};
use super::out::{self, BOLD, DIM, NOTABLE, PLAIN, Styled, styled};
use super::{Exit, ask, here};
use crate::engine::Status;
use crate::error::RequestError;
use crate::evidence::Outcome;
use crate::facts::{RunId, Usd};
use crate::pool::{Pool, Receipt, State, TeammateOptions, View};
use crate::system::Doing;
use crate::text;

pub async fn pool(command: args::Pool) -> Result<Exit, RequestError> {
    let pool = Pool::new(here().await?);
    match command {
        args::Pool::List { json } => {
            list(&pool.list()?, json, "no teammates yet; add one: autopilot pool spawn tester \"…\"")
        }
        args::Pool::Find { text, json } => list(&pool.find(&text)?, json, "no teammate matches those words"),
        args::Pool::Check { name, json: true } => out::json(&pool.view(&name)?),
        args::Pool::Check { name, json: false } => check(&pool.view(&name)?),
        args::Pool::Spawn { name, task, how, notify, roots, delivery } => {
            let options = TeammateOptions { terms: (*how).into(), notify, roots: roots.agent_root };
            return deliver(&pool, pool.spawn(&name, options, &typed(task).await?).await?, delivery).await;
        }
        args::Pool::Message { name, text, delivery } => {
            return deliver(&pool, pool.send(&name, &typed(text).await?).await?, delivery).await;
        }
        args::Pool::Resume { name, delivery } => match pool.resume(&name).await? {
            Some(last) if delivery.wait => return wait(&pool, &name, &last.run_id, delivery.json).await,
            _ if delivery.json => out::json(&pool.view(&name)?),
            Some(_) => out::result(&format!("{name} has been resumed")),
            None => out::result(&format!("{name} has no open messages")),
        },
        args::Pool::Stop { name } => {
            out::result(&format!(
                "{name} is stopped, and {} dropped",
                text::count(pool.stop(&name).await?, "message")
            ));
        }
        args::Pool::Remove { name } => {
            pool.remove(&name).await.map(|()| out::result(&format!("removed {name}")))?
        }
        args::Pool::Work { name } => work(&pool, &name).await?,
    }
    Ok(Exit::Success)
}

async fn typed(text: String) -> Result<String, RequestError> {
    if text == "-" { ask::stdin().await } else { Ok(text) }
}

async fn work(pool: &Pool, name: &str) -> Result<(), RequestError> {
    let (stop, mut terminations) =
        (CancellationToken::new(), signal(SignalKind::terminate()).doing("listen for signals")?);
    let stopper = stop.clone();
    tokio::spawn(async move { terminations.recv().await.map(|()| stopper.cancel()) });
    pool.work(name, &stop).await
}

async fn deliver(pool: &Pool, receipt: Receipt, delivery: Delivery) -> Result<Exit, RequestError> {
    let Receipt { name, run_id, behind, .. } = &receipt;
    let how = match pool.view(name)?.waiting_for {
        _ if *behind > 0 => {
            format!("{name} will start on the message after {}", text::count(*behind, "earlier message"))
        }
        Some(holder) => {
            format!("{name} will start on the message once run {holder} has left the working tree")
        }
        None => format!("{name} has started on the message"),
    };
    if delivery.wait {
        styled(DIM, format!("{how}, as run {run_id}; Ctrl-C stops waiting, and the teammate goes on"))
            .to_stderr();
        return wait(pool, name, run_id, delivery.json).await;
    } else if delivery.json {
        out::json(&receipt);
    } else {
        out::result(&format!("{how}, as run {run_id}\n  next: autopilot pool check {name}"));
    }
    Ok(Exit::Success)
}

async fn wait(pool: &Pool, name: &str, run_id: &RunId, json: bool) -> Result<Exit, RequestError> {
    let outcome = pool.wait(name, run_id).await?;
    if json {
        out::json(&outcome);
    } else if !outcome.summary.is_empty() {
        out::result(&outcome.summary);
    }
    Styled::default().to_stderr();
    styled(
        out::style_of(outcome.status, outcome.verified).bold(),
        format!("run {run_id}: {}", headline(&outcome)),
    )
    .to_stderr();
    facts(&outcome).iter().for_each(Styled::to_stderr);
    Ok(outcome.status.into())
}

fn headline(Outcome { status, reason, verified, .. }: &Outcome) -> String {
    match (status, reason) {
        (Status::Passed, _) => format!("passed, {}", if *verified { "verified" } else { "not verified" }),
        (_, Some(reason)) => format!("{status} ({reason})"),
        (_, None) => status.to_string(),
    }
}

fn dollars(cost: Option<f64>) -> String {
    cost.map_or("cost unknown".to_owned(), |cost| Usd::from(cost).to_string())
}

fn fact(label: &str, text: &str) -> Styled {
    styled(DIM, format!("  {label:<9}")).and(PLAIN, text::one_line(text, 600))
}

fn facts(outcome: &Outcome) -> Vec<Styled> {
    let time = text::duration(Duration::from_millis(outcome.duration_ms));
    let facts = [
        ("why", outcome.detail.clone().unwrap_or_default()),
        ("changed", text::some_of(&outcome.files_changed, 6)),
        ("branch", outcome.branch.clone().unwrap_or_default()),
        (
            "cost",
            format!(
                "{}, {}, {time}",
                dollars(outcome.cost_usd),
                outcome.tokens.in_words(outcome.cost_usd.is_some())
            ),
        ),
    ];
    let cautions = outcome.cautions.iter().take(10).map(|text| fact("review", text));
    facts
        .iter()
        .filter(|(_, text)| !text.is_empty())
        .map(|(label, text)| fact(label, text))
        .chain(cautions)
        .collect()
}

fn state(view: &View) -> (anstyle::Style, String) {
    let queued = if view.queued == 0 { String::new() } else { format!(", {} queued", view.queued) };
    (if view.status == State::Interrupted { NOTABLE } else { PLAIN }, format!("{}{queued}", view.status))
}

fn list(views: &[View], json: bool, if_none: &str) {
    if json {
        return out::json(&views);
    } else if views.is_empty() {
        return styled(PLAIN, if_none).to_stderr();
    }
    let row = |view: &View| {
        let task = view.latest().map(|(exchange, _)| exchange).or(view.messages.last());
        vec![
            (PLAIN, view.name.clone()),
            (PLAIN, view.terms.task.agent.clone().unwrap_or_default()),
            state(view),
            view.latest().map_or((PLAIN, String::new()), |(_, it)| {
                (out::style_of(it.status, it.verified), it.status.to_string())
            }),
            (PLAIN, dollars(view.cost_usd)),
            (DIM, task.map(|it| text::one_line(&it.text, 40)).unwrap_or_default()),
        ]
    };
    let heading =
        ["NAME", "AGENT", "STATUS", "LAST RUN", "COST", "TASK"].map(|title| (BOLD, title.to_owned()));
    out::table(&Vec::from_iter([heading.to_vec()].into_iter().chain(views.iter().map(row))))
        .iter()
        .for_each(Styled::to_stdout);
}

fn check(view: &View) {
    let View { name, messages, .. } = view;
    let mut lines = vec![styled(state(view).0.bold(), format!("{name}: {}", state(view).1))];
    lines.push(fact("agent", view.terms.task.agent.as_deref().unwrap_or_default()));
    lines.extend(
        view.waiting_for.iter().map(|id| fact("waiting", &format!("for run {id} to leave the working tree"))),
    );
    lines.extend(view.session_id.iter().map(|id| fact("session", id)));
    lines.push(fact(
        "so far",
        &format!("{}, {}", text::count(messages.len(), "message"), dollars(view.cost_usd)),
    ));
    lines.extend(
        view.subagents
            .iter()
            .rev()
            .take(5)
            .map(|it| fact("subagent", &format!("{} ({}): {}", it.id, it.agent, it.description))),
    );
    lines.extend(view.findings.iter().rev().take(10).map(|finding| fact("found", &finding.to_string())));
    lines.extend(view.detail.iter().map(|why| fact("why", why)));
    if view.status == State::Interrupted {
        lines.push(fact("next", &format!("autopilot pool resume {name}")));
    }
    if let Some((exchange, outcome)) = view.latest() {
        lines.push(styled(
            out::style_of(outcome.status, outcome.verified).bold(),
            format!("\nrun {}: {}", exchange.run_id, headline(outcome)),
        ));
        lines.push(fact("task", &text::clip(&exchange.text, 200)));
        lines.extend(facts(outcome));
        lines.extend(
            exchange.notify_failure.iter().map(|why| fact("notify", &format!("the command failed: {why}"))),
        );
        lines.extend((!outcome.summary.is_empty()).then(|| styled(PLAIN, format!("\n{}", outcome.summary))));
    }
    lines.iter().for_each(Styled::to_stdout);
}
