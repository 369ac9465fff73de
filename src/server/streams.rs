//! Server-sent events. Each client reads the journal by itself, as fast as it takes what it is sent.

use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::sse::{Event, KeepAlive};
use axum::response::{IntoResponse, Response, Sse};
use axum::routing::get;
use futures_util::{StreamExt, stream};
use serde_json::json;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::ServerState;
use super::api::{Api, Call, Parameters, Problem};
use crate::engine::Record;
use crate::error::RequestError;
use crate::evidence::Listing;
use crate::facts::RunId;
use crate::store::live_text::LiveTextReader;
use crate::store::{self, inbox};
use crate::watch::{self, Feed, Next};

/// What a stream makes of a record, if anything.
type Shape = fn(&Record) -> Option<serde_json::Value>;

pub fn routes(api: &mut Api) {
    let conversation: Shape = |record| {
        let entries = Vec::from_iter(watch::entries(record));
        (!entries.is_empty()).then(|| json!(entries))
    };
    let streams: [(&str, &str, Shape); 2] = [
        ("events", "The journal's records, each with its `seq` as the id", |record| Some(json!(record))),
        ("conversation", "For each record that has any, an array of what `logs --json` prints", conversation),
    ];
    for (name, summary, shape) in streams {
        let handler = async move |State(site), parameters: Parameters, headers: HeaderMap| {
            open(Call::new(site, parameters), &headers, shape)
        };
        let content = json!({ "text/event-stream": { "schema": { "type": "string" } } });
        let operation = api.add(&format!("GET /api/runs/{{id}}/{name}"), summary, content, get(handler));
        operation["description"] = "Replays, and then follows. A `delta` event is a piece of what the model is \
            writing; it has no id, and is not replayed. The last event is `end`, with the run's entry of the list."
            .into();
        let resuming = json!({ "name": "Last-Event-ID", "in": "header", "schema": { "type": "integer" } });
        if let Some(all) = operation["parameters"].as_array_mut() {
            all.push(resuming.clone());
        }
    }
}

fn open(call: Call, headers: &HeaderMap, shape: Shape) -> Result<Response, Problem> {
    let id = call.run()?;
    let after = match headers.get("last-event-id").map(|value| value.to_str().unwrap_or("?").trim()) {
        None | Some("") => 0,
        Some(text) => {
            text.parse().map_err(|_| RequestError::Usage("Last-Event-ID is not an event's id".to_owned()))?
        }
    };
    let feed = Feed::new(call.site.checkout.clone(), id.clone(), after);
    let client = Client { site: call.site, id, feed, shape, tap: None, due: Instant::now() };
    let batches = stream::unfold(Some(client), async |client| Some(client?.next().await));
    let events = batches.flat_map(stream::iter).map(Ok::<_, Infallible>);
    Ok(Sse::new(events).keep_alive(KeepAlive::default()).into_response())
}

struct Client {
    site: Arc<ServerState>,
    id: RunId,
    feed: Feed,
    shape: Shape,
    /// Opened once it has caught up.
    tap: Option<LiveTextReader>,
    /// When the journal is next looked at.
    due: Instant,
}

impl Client {
    /// Some events, and itself unless they are the last.
    async fn next(mut self) -> (Vec<Event>, Option<Self>) {
        if let Some(piece) = self.piece().await {
            return (vec![Event::default().event("delta").data(piece)], Some(self));
        }
        let read = tokio::task::spawn_blocking(move || match self.read() {
            Ok((events, goes_on)) => (events, goes_on.then_some(self)),
            Err(refusal) => (vec![named("error", &json!({ "error": refusal.to_string() }))], None),
        });
        read.await.unwrap_or_default()
    }

    /// What the agent writes before the journal is due.
    async fn piece(&mut self) -> Option<String> {
        match &mut self.tap {
            Some(tap) if Instant::now() < self.due => timeout_at(self.due, tap.next()).await.ok(),
            Some(_) => None,
            None => {
                sleep_until(self.due).await;
                None
            }
        }
    }

    fn read(&mut self) -> Result<(Vec<Event>, bool), RequestError> {
        Ok(match self.feed.read()? {
            Next::Records(records) => {
                let event = |record: &Record| {
                    Some(Event::default().id(record.seq.to_string()).data((self.shape)(record)?.to_string()))
                };
                (records.iter().filter_map(event).collect(), true)
            }
            Next::NotYet => {
                self.tap = self
                    .tap
                    .take()
                    .or_else(|| LiveTextReader::open(&self.site.checkout.run_dir(&self.id)).ok());
                self.due = Instant::now() + inbox::POLL;
                (Vec::new(), true)
            }
            Next::Over => (
                vec![named("end", &json!(Listing::of(&store::report(&self.site.checkout, &self.id)?)))],
                false,
            ),
        })
    }
}

fn named(name: &str, data: &serde_json::Value) -> Event {
    Event::default().event(name).data(data.to_string())
}
