//! The page. Its files hold no data, so they need no token. What it shows of a run is `report.html`'s own parts.

use std::sync::Arc;

use axum::extract::State;
use axum::http::header;
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};

use super::ServerState;
use super::api::{self, Call, Parameters, Problem};
use crate::engine::Status;
use crate::evidence::{self, Listing, WaitingCall};
use crate::{control, store, text, watch};

const SCRIPT: &str = "text/javascript; charset=utf-8";
const STYLE: &str = "text/css; charset=utf-8";
const FILES: [(&str, &str, &str); 9] = [
    ("/", "text/html; charset=utf-8", include_str!("index.html")),
    ("/icon.svg", "image/svg+xml", include_str!("icon.svg")),
    ("/report.css", STYLE, evidence::STYLESHEET),
    ("/page.css", STYLE, include_str!("page.css")),
    ("/api.js", SCRIPT, include_str!("api.js")),
    ("/conversation.js", SCRIPT, include_str!("conversation.js")),
    ("/dom.js", SCRIPT, include_str!("dom.js")),
    ("/main.js", SCRIPT, include_str!("main.js")),
    ("/run.js", SCRIPT, include_str!("run.js")),
];
const REVIEWED_LINES: usize = 1500;

pub fn has(path: &str) -> bool {
    FILES.iter().any(|(own, ..)| *own == path)
}

pub fn router() -> Router<Arc<ServerState>> {
    let handler = async |State(site), parameters: Parameters| {
        api::run_blocking(async move || view(Call::new(site, parameters)).await.map(Json)).await
    };
    // Outside `/api`, since it is the page's alone, and may change with it.
    FILES.iter().fold(Router::new().route("/view/{id}", get(handler)), |router, &(path, kind, text)| {
        router.route(path, get(async move || ([(header::CONTENT_TYPE, kind)], text)))
    })
}

async fn view(call: Call) -> Result<Value, Problem> {
    let (checkout, id) = (&call.site.checkout, call.run()?);
    let mut report = watch::report(checkout, &id)?;
    let run = Listing::of(&report);
    report.count_up_to(chrono::Utc::now());
    let [outline, details] = evidence::html_parts(&report, &checkout.run_dir(&id))?;
    let decided = store::pending_decision(checkout, &report);
    let approval = match report.waiting_approval.as_ref().filter(|_| decided.is_none()) {
        Some(ask) => {
            let shown = control::under_review(checkout, &report, ask, REVIEWED_LINES).await?;
            json!({ "number": ask.number, "phase": ask.phase, "is_review": ask.is_review, "shown": text::printable(&shown) })
        }
        None => Value::Null,
    };
    let asking = |it: &WaitingCall| json!({ "number": it.number, "phase": it.phase, "tool": it.tool, "detail": text::unmasked(&it.detail) });
    Ok(json!({
        "run": run,
        "outline": outline,
        "details": details,
        "approval": approval,
        "calls": Value::from_iter(report.waiting_calls.iter().map(asking)),
        "is_going": report.status == Status::Running,
    }))
}
