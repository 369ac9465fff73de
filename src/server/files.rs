//! A run's evidence, file by file. An agent can write there, so no link is followed out of it, and all is plain text.

use std::path::PathBuf;

use axum::body::Body;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use serde_json::json;
use tokio_util::io::ReaderStream;

use super::api::{self, Api, Call, Parameters, Problem};
use crate::system::Doing;
use crate::{disk, store};

pub fn routes(api: &mut Api) {
    let handler = async |State(site), parameters: Parameters| file(Call::new(site, parameters)).await;
    let content = json!({ "text/plain": { "schema": { "type": "string" } } });
    api.add("GET /api/runs/{id}/evidence/{*path}", "A file of the run's evidence", content, get(handler));
}

async fn file(call: Call) -> Result<Response, Problem> {
    let file = tokio::fs::File::open(api::run_blocking(async move || locate(&call)).await?)
        .await
        .doing("open the file")?;
    let kind = [(header::CONTENT_TYPE, "text/plain; charset=utf-8")];
    Ok((kind, Body::from_stream(ReaderStream::new(file))).into_response())
}

fn locate(call: &Call) -> Result<PathBuf, Problem> {
    let (id, checkout, wanted) = (call.run()?, &call.site.checkout, call.parameter("path"));
    let dir = store::evidence_dir(checkout, &store::report(checkout, &id)?);
    let found = disk::stays_inside(wanted.as_ref()).then(|| dir.join(wanted).canonicalize().ok()).flatten();
    let is_inside = |path: &PathBuf| path.starts_with(&dir) || path.starts_with(checkout.record_dir(&id));
    let found = found.filter(|path| is_inside(path) && path.is_file());
    found.ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, "the evidence has no such file"))
}
