//! The way in over HTTP: a JSON API, streams of events, and a page. It holds no rule about runs.
//!
//! It reads journals, leaves requests in inboxes, and starts processes that outlive it. No run waits for it.

mod access;
mod api;
mod files;
mod page;
mod reconnect;
mod runs;
mod starting;
mod streams;
mod team;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::DefaultBodyLimit;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router, middleware};
use serde_json::Value;
use tokio::net::TcpListener;

use self::api::{Api, Problem};
use crate::system::block_on;
use crate::workspace::Workspace;
use crate::{cluster, text};

/// How often runs on a cluster are looked at.
const MIRROR_INTERVAL: Duration = Duration::from_secs(5);

/// What is served, and to whom.
pub struct ServerState {
    pub checkout: Workspace,
    /// More places for named agents.
    pub roots: Vec<PathBuf>,
    pub token: String,
    /// The user has chosen the token, so it stays the same over a restart.
    pub is_token_fixed: bool,
    /// Names that it may be reached by.
    pub hosts: Vec<String>,
    pub idle_after: Duration,
}

fn api() -> Api {
    let mut api = Api::new();
    for add in &[runs::routes, starting::routes, streams::routes, files::routes, team::routes] {
        add(&mut api);
    }
    api
}

pub fn openapi() -> Value {
    api().document()
}

pub async fn serve(listener: TcpListener, site: ServerState) -> io::Result<()> {
    let site = Arc::new(site);
    let checkout = site.checkout.clone();
    std::thread::spawn(move || {
        loop {
            let _ = block_on(cluster::refresh_all(&checkout)).inspect_err(|it| tracing::debug!("{it}"));
            std::thread::sleep(MIRROR_INTERVAL);
        }
    });
    let router: Router = api()
        .router
        .route("/api/openapi.json", get(async || Json(openapi())))
        .merge(page::router())
        .merge(reconnect::router(&site, listener.local_addr()?))
        .fallback(async || {
            Problem::new(StatusCode::NOT_FOUND, "there is no such route; see /api/openapi.json")
        })
        .method_not_allowed_fallback(async || {
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, "the route does not take this method")
        })
        .layer(DefaultBodyLimit::max(text::MAX_FILE_BYTES as usize))
        .layer(middleware::from_fn_with_state(Arc::clone(&site), access::guard))
        .with_state(site);
    axum::serve(listener, router).await
}
