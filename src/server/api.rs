//! Routes are declared once, and both the router and the OpenAPI document are made from that.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::rejection::{BytesRejection, PathRejection};
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, MethodRouter, on};
use axum::{Json, Router};
use schemars::JsonSchema;
use schemars::generate::{SchemaGenerator, SchemaSettings};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::ServerState;
use crate::error::RequestError;
use crate::facts::{Obstacle, RunId};
use crate::store;
use crate::system::{Doing, block_on};

pub struct Problem {
    status: StatusCode,
    obstacles: Vec<Obstacle>,
}

impl Problem {
    pub fn new(status: StatusCode, why: &str) -> Self {
        Self { status, obstacles: vec![Obstacle::from_message(why)] }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let body = json!({ "error": Obstacle::all_in_words(&self.obstacles), "problems": self.obstacles });
        (self.status, Json(body)).into_response()
    }
}

impl<T: Into<RequestError>> From<T> for Problem {
    fn from(refusal: T) -> Self {
        let refusal = refusal.into();
        let status = match refusal {
            RequestError::Usage(_) | RequestError::WrongValues(_) | RequestError::InvalidFile(_) => {
                StatusCode::BAD_REQUEST
            }
            RequestError::Obstacles(_) | RequestError::Lock(_) => StatusCode::CONFLICT,
            RequestError::Harness(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self { status, obstacles: refusal.obstacles() }
    }
}

pub type Parameters = Result<Path<BTreeMap<String, String>>, PathRejection>;

/// A request, without its body.
pub struct Call {
    pub site: Arc<ServerState>,
    parameters: BTreeMap<String, String>,
}

impl Call {
    pub fn new(site: Arc<ServerState>, parameters: Parameters) -> Self {
        Self { site, parameters: parameters.map(|Path(found)| found).unwrap_or_default() }
    }

    pub fn parameter(&self, name: &str) -> &str {
        self.parameters.get(name).map_or("", String::as_str)
    }

    pub fn run(&self) -> Result<RunId, Problem> {
        let missing = |why: String| Problem::new(StatusCode::NOT_FOUND, &why);
        let id = RunId::try_from(self.parameter("id").to_owned())
            .map_err(|_| missing("there is no run with that id".into()))?;
        store::find(&self.site.checkout, Some(id)).map_err(|refusal| missing(refusal.to_string()))
    }
}

/// Does `work` on a thread and a runtime of its own, so that a long journal holds up no other request.
pub async fn run_blocking<T: Send + 'static>(
    work: impl AsyncFnOnce() -> Result<T, Problem> + Send + 'static,
) -> Result<T, Problem> {
    let done = tokio::task::spawn_blocking(|| block_on(async { Ok::<_, RequestError>(work().await) }));
    done.await.doing("answer the request")??
}

pub struct Api {
    pub router: Router<Arc<ServerState>>,
    paths: Value,
    schemas: SchemaGenerator,
}

/// The body of a request that needs none.
#[derive(serde::Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "EmptyRequest")]
pub struct Nothing {}

impl Api {
    pub fn new() -> Self {
        let settings =
            SchemaSettings::draft2020_12().with(|it| it.definitions_path = "/components/schemas".into());
        Self { router: Router::new(), paths: json!({}), schemas: settings.into_generator() }
    }

    /// `route` is a method and a path. A `GET` has [`Nothing`] for a body.
    pub fn json<Body, Reply>(
        &mut self,
        route: &str,
        summary: &str,
        handler: impl AsyncFnOnce(Call, Body) -> Result<Reply, Problem> + Copy + Send + Sync + 'static,
    ) where
        Body: DeserializeOwned + JsonSchema + Send + 'static,
        Reply: Serialize + JsonSchema + 'static,
    {
        let serve = async move |State(site), parameters: Parameters, bytes: Result<Bytes, BytesRejection>| {
            let bytes = bytes.map_err(|refused| Problem::new(refused.status(), &refused.body_text()))?;
            let (call, body) = (Call::new(site, parameters), body(&bytes)?);
            run_blocking(async move || Ok(Json(handler(call, body).await?).into_response())).await
        };
        let (reply, is_post) = (self.schemas.subschema_for::<Reply>(), route.starts_with("POST"));
        let body = is_post.then(|| self.schemas.subschema_for::<Body>());
        let router = on(if is_post { MethodFilter::POST } else { MethodFilter::GET }, serve);
        let operation = self.add(route, summary, json!({ "application/json": { "schema": reply } }), router);
        if let Some(body) = body {
            operation["requestBody"] = json!({ "content": { "application/json": { "schema": body } } });
        }
    }

    /// Gives the route's entry in the document. `content` is that of its answer.
    pub fn add(
        &mut self,
        route: &str,
        summary: &str,
        content: Value,
        router: MethodRouter<Arc<ServerState>>,
    ) -> &mut Value {
        let (method, path) = route.split_once(' ').expect("a method and a path");
        self.router = std::mem::take(&mut self.router).route(path, router);
        let path = path.replace('*', "");
        let names = path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
        let parameter =
            |name| json!({ "name": name, "in": "path", "required": true, "schema": { "type": "string" } });
        let operation = &mut self.paths[&path][method.to_lowercase()];
        *operation = json!({
            "summary": summary,
            "parameters": Value::from_iter(names.map(parameter)),
            "responses": {
                "200": { "description": "Done", "content": content },
                "default": { "$ref": "#/components/responses/Problem" },
            },
        });
        operation
    }

    pub fn document(mut self) -> Value {
        let properties = json!({ "error": { "type": "string" }, "problems": self.schemas.subschema_for::<Vec<Obstacle>>() });
        let error = json!({ "type": "object", "required": ["error"], "properties": properties });
        let codes = "400: the request is wrong. 401: the token is missing. 403: the Host or Origin is not allowed. \
             404: not found. 409: the run's state does not allow it. 413: the body is too large";
        json!({
            "openapi": "3.1.0",
            "info": { "title": "autopilot", "version": env!("CARGO_PKG_VERSION") },
            "security": [{ "token": [] }],
            "paths": self.paths,
            "components": {
                "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
                "responses": {
                    "Problem": { "description": codes, "content": { "application/json": { "schema": error } } },
                },
                "schemas": self.schemas.take_definitions(true),
            },
        })
    }
}

fn body<Body: DeserializeOwned>(bytes: &[u8]) -> Result<Body, RequestError> {
    let wrong = |why: &dyn std::fmt::Display| RequestError::Usage(format!("the body is wrong: {why}"));
    let text = crate::text::read_from(bytes).map_err(|error| wrong(&error))?;
    let json: Value = serde_json::from_str(if text.trim().is_empty() { "{}" } else { &text })
        .map_err(|error| wrong(&error))?;
    serde_path_to_error::deserialize(json).map_err(|error| match error.path().iter().next() {
        Some(_) => RequestError::wrong_value(
            &error.path().to_string(),
            &format!("`{}` is wrong: {}", error.path(), error.inner()),
        ),
        None => wrong(&error),
    })
}
