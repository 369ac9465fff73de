//! Serves a script over HTTP.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use axum::body::Body;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::serve::ListenerExt;
use axum::{Json, Router};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use super::place::Place;
use super::script::{Break, Error, Script};
use super::{anthropic, chat, responses};

const MAX_REQUEST_BYTES: usize = 256 << 20;

type Events = fn(&Place, &Value) -> Vec<String>;

/// One of the APIs that agents speak.
#[derive(Clone, Copy)]
struct Api {
    place: fn(&Script, &Value) -> Place,
    events: Events,
    /// The response in one piece, where an agent falls back on that.
    whole: Option<fn(&Place, &Value) -> Value>,
    /// The events of a response that a safety classifier has ended.
    refused: Option<Events>,
    error: fn(u16, &Error) -> Value,
    /// How many events are sent before a stream breaks: it has begun, and no call is whole.
    before_a_break: usize,
}

const ANTHROPIC: Api = Api {
    place: anthropic::place,
    events: anthropic::events,
    whole: Some(anthropic::message),
    refused: Some(anthropic::refused),
    error: anthropic::error,
    before_a_break: 3,
};
const RESPONSES: Api = Api {
    place: responses::place,
    events: responses::events,
    whole: None,
    refused: None,
    error: chat::error,
    before_a_break: 1,
};
const CHAT: Api = Api {
    place: chat::place,
    events: chat::events,
    whole: None,
    refused: None,
    error: chat::error,
    before_a_break: 1,
};

/// A model that answers for as long as this lives.
pub struct Model {
    pub address: String,
    task: JoinHandle<()>,
}

struct Stage {
    script: Script,
    /// How often each step has been asked for.
    requests: Mutex<HashMap<String, u32>>,
    log: Option<File>,
}

impl Model {
    /// `log` gets a line of JSON for each request.
    pub async fn serve(script: Script, log: Option<File>) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = format!("http://{}", listener.local_addr()?);
        let serve = |api| post(move |stage, headers, request| respond(api, stage, headers, request));
        let routes = Router::new()
            .route("/v1/messages", serve(ANTHROPIC))
            .route("/v1/responses", serve(RESPONSES))
            .route("/v1/chat/completions", serve(CHAT))
            .route(
                "/v1/messages/count_tokens",
                post(async |body: String| Json(json!({ "input_tokens": body.len() / 4 }))),
            )
            .layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES))
            .with_state(Arc::new(Stage { script, requests: Mutex::default(), log }));
        let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
        Ok(Self { address, task: tokio::spawn(async { drop(axum::serve(listener, routes).await) }) })
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Stage {
    fn error_due<'a>(&self, place: &'a Place) -> Option<&'a Error> {
        let error = place.step.error.as_ref()?;
        let mut requests = self.requests.lock().unwrap_or_else(PoisonError::into_inner);
        let count = requests.entry(format!("{:?} {}", place.cue, place.number)).or_default();
        *count += 1;
        error.times.is_none_or(|times| *count <= times).then_some(error)
    }

    fn record(&self, headers: &HeaderMap, place: &Place, failing: bool, request: &Value) {
        let Some(mut log) = self.log.as_ref() else { return };
        let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
        let (phase, attempt) = place.cue.as_ref().map(|cue| (&cue.phase, cue.attempt)).unzip();
        let line = json!({
            "session": header("x-claude-code-session-id"), "credential": header("x-api-key").or(header("authorization")),
            "phase": phase, "attempt": attempt, "step": place.number, "failing": failing, "body": request,
        });
        let _ = log.write_all(format!("{line}\n").as_bytes());
    }
}

async fn respond(
    api: Api,
    State(stage): State<Arc<Stage>>,
    headers: HeaderMap,
    Json(request): Json<Value>,
) -> Response {
    let place = (api.place)(&stage.script, &request);
    let error = stage.error_due(&place);
    stage.record(&headers, &place, error.is_some(), &request);
    if let Some(delay) = place.step.delay {
        tokio::time::sleep(delay.0).await;
    }
    let response = match (error, error.and_then(|error| error.stream)) {
        (Some(error), None) => refusal(api, error),
        (None, _) if let Some(whole) = api.whole.filter(|_| request["stream"] != true) => {
            Json(whole(&place, &request)).into_response()
        }
        (None, _) => event_stream((api.events)(&place, &request).concat().into()),
        (Some(_), Some(Break::Refusal)) if let Some(events) = api.refused => {
            event_stream(events(&place, &request).concat().into())
        }
        (Some(_), Some(how)) => {
            let start = (api.events)(&place, &request).into_iter().take(api.before_a_break).map(Ok);
            let end = async move {
                match how {
                    Break::Stall => std::future::pending().await,
                    // Long enough for what came before to be sent.
                    Break::Drop | Break::Refusal => tokio::time::sleep(Duration::from_millis(20)).await,
                }
                Err(io::Error::from(io::ErrorKind::ConnectionReset))
            };
            event_stream(Body::from_stream(stream::iter(start).chain(stream::once(end))))
        }
    };
    (header_map(&place.step.headers), response).into_response()
}

fn header_map(headers: &BTreeMap<String, String>) -> HeaderMap {
    headers.iter().filter_map(|(name, value)| Some((name.parse().ok()?, value.parse().ok()?))).collect()
}

/// A server-sent event that is named for its type.
pub(super) fn named_event(event: &Value) -> String {
    format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap_or_default())
}

fn event_stream(body: Body) -> Response {
    ([(header::CONTENT_TYPE, "text/event-stream")], body).into_response()
}

fn refusal(api: Api, error: &Error) -> Response {
    let status = error
        .status
        .and_then(|status| StatusCode::from_u16(status).ok())
        .unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    let mut body = (api.error)(status.as_u16(), error);
    error.fields.iter().for_each(|(name, value)| body["error"][name] = value.clone());
    (status, header_map(&error.headers), Json(body)).into_response()
}
