//! Lets an open page get the new token after the server has been restarted.
//!
//! Each server gives its pages a password and a ticket, and stores the password and the ticket's hash. The next server
//! on that address says the password, and gives its own token for the ticket. So no file holds anything that grants access,
//! and a page does not hand its ticket to a stranger who has taken the port in between.

use std::fs;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::ServerState;
use super::api::Problem;
use crate::facts::Digest;
use crate::paths;

/// It needs no token.
pub const PATH: &str = "/reconnect";

#[derive(Clone, Serialize, Deserialize)]
struct Stored {
    password: String,
    ticket_hash: Digest,
}

pub fn router(site: &ServerState, address: SocketAddr) -> Router<Arc<ServerState>> {
    let name = Digest::of(format!("{address} {}", site.checkout.project().display()));
    let file = paths::state_home().join("servers").join(format!("{name:.32}.json"));
    let earlier: Option<Stored> = fs::read(&file).ok().and_then(|json| serde_json::from_slice(&json).ok());
    let _ = fs::remove_file(&file);
    let [password, ticket] = [(); 2].map(|()| uuid::Uuid::new_v4().simple().to_string());
    if !site.is_token_fixed {
        let own = Stored { password: password.clone(), ticket_hash: Digest::of(&ticket) };
        let _ = store(&file, &own).inspect_err(|error| tracing::debug!("{error}"));
    }

    let (earlier, token) = (earlier.filter(|_| !site.is_token_fixed), site.token.clone());
    let earlier_password = json!({ "password": earlier.as_ref().map(|it| &it.password) });
    let redeem = async move |ticket: String| match earlier {
        Some(earlier) if earlier.ticket_hash == Digest::of(ticket) => Ok(Json(json!({ "token": token }))),
        _ => Err(Problem::new(StatusCode::UNAUTHORIZED, "that is no ticket of the last server")),
    };
    Router::new()
        .route("/ticket", get(async move || Json(json!({ "password": password, "ticket": ticket }))))
        .route(PATH, get(async move || Json(earlier_password)).post(redeem))
}

/// Only the user can read the file, as with any temporary one.
fn store(file: &Path, stored: &Stored) -> io::Result<()> {
    let dir = file.with_file_name("");
    fs::create_dir_all(&dir)?;
    let mut draft = tempfile::NamedTempFile::new_in(dir)?;
    draft.write_all(json!(stored).to_string().as_bytes())?;
    Ok(draft.persist(file).map(drop)?)
}
