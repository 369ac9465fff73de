//! The page. Its files hold no data, so they need no token. What it shows of a run is `report.html`'s own parts.

use std::sync::Arc;

use axum::extract::State;
use axum::http::header;
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};

use super::ServerState;
use super::api::{self, Call, Parameters, Problem};
use crate::control::Choices;
use crate::evidence::{self, Page, Report};
use crate::{store, text, watch};

const SCRIPT: &str = "text/javascript; charset=utf-8";
const STYLE: &str = "text/css; charset=utf-8";
const FILES: &[(&str, &str, &str)] = &[
    ("/", "text/html; charset=utf-8", include_str!("index.html")),
    ("/icon.svg", "image/svg+xml", include_str!("icon.svg")),
    ("/report.css", STYLE, evidence::STYLESHEET),
    ("/report.js", SCRIPT, evidence::SCRIPT),
    ("/highlight.js", SCRIPT, evidence::HIGHLIGHTER),
    ("/idiomorph.js", SCRIPT, include_str!("vendor/idiomorph.min.js")),
    ("/page.css", STYLE, include_str!("page.css")),
    ("/api.js", SCRIPT, include_str!("api.js")),
    ("/comments.js", SCRIPT, include_str!("comments.js")),
    ("/conversation.js", SCRIPT, include_str!("conversation.js")),
    ("/decision.js", SCRIPT, include_str!("decision.js")),
    ("/dom.js", SCRIPT, include_str!("dom.js")),
    ("/list.js", SCRIPT, include_str!("list.js")),
    ("/main.js", SCRIPT, include_str!("main.js")),
    ("/run.js", SCRIPT, include_str!("run.js")),
    ("/start.js", SCRIPT, include_str!("start.js")),
];

pub fn has(path: &str) -> bool {
    FILES.iter().any(|(own, ..)| *own == path)
}

pub fn router() -> Router<Arc<ServerState>> {
    let handler = async |State(site), parameters: Parameters| {
        api::run_blocking(async move || view(Call::new(site, parameters)).await.map(Json)).await
    };
    // Outside `/api`, since it is the page's alone, and may change with it.
    FILES.iter().fold(Router::new().route("/view/{id}/{tab}", get(handler)), |router, &(path, kind, text)| {
        router.route(path, get(async move || ([(header::CONTENT_TYPE, kind)], text)))
    })
}

/// The HTML of each part that shows with the tab, by the id of the element that holds it.
async fn view(call: Call) -> Result<Value, Problem> {
    let (checkout, id) = (&call.site.checkout, call.run()?);
    let mut report = watch::report(checkout, &id).await?;
    report.count_up_to(chrono::Utc::now());
    let run_dir = checkout.run_dir(&id);
    let page = Page::new(&report, &run_dir).with_links_from(&format!("run={id}&at="));
    let choices = Choices::of(checkout, &report).await?;
    let header = page.header(choices.can_redo);
    let state = state_for_deciding(&report, choices);
    let mut parts = json!({
        "header": header,
        "questions": evidence::render(include_str!("questions.html"), state.clone()),
        "actions": evidence::render(include_str!("actions.html"), state),
    });
    match call.parameter("tab") {
        "review" => parts["review-parts"] = page.review(&store::whole_diff(checkout, &report).await).into(),
        _ => parts["activity-parts"] = page.activity()?.into(),
    }
    Ok(parts)
}

fn state_for_deciding(report: &Report, choices: Choices) -> Value {
    let calls = report.waiting_calls.iter().map(|call| {
        let [detail, content] = [&call.detail, &call.content].map(|text| text::unmasked(text));
        json!({ "number": call.number, "phase": call.phase, "tool": call.tool, "detail": detail, "content": content })
    });
    json!({
        "choices": choices,
        "calls": Value::from_iter(calls),
        "id": report.run_id,
        "tree": report.tree,
        "inputs": report.inputs,
        "spent": report.spend.cost_usd,
        "open_points": report.proof.as_ref().map_or(0, |proof| proof.open_points().count()),
        "next": evidence::next_step(report),
    })
}
