//! Who is answered. Every request passes here, whether or not it has a route.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::api::Problem;
use super::{ServerState, page, reconnect};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub async fn guard(State(site): State<Arc<ServerState>>, request: Request, next: Next) -> Response {
    let mut response = match refusal(&site, &request) {
        Some(problem) => problem.into_response(),
        None => next.run(request).await,
    };
    let challenge =
        (response.status() == StatusCode::UNAUTHORIZED).then_some((header::WWW_AUTHENTICATE, "Bearer"));
    let always = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    let added =
        always.into_iter().chain(challenge).map(|(name, value)| (name, HeaderValue::from_static(value)));
    response.headers_mut().extend(added);
    response
}

fn refusal(site: &ServerState, request: &Request) -> Option<Problem> {
    let said = |name: HeaderName| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
    let host = said(header::HOST).unwrap_or_default();
    let is_own =
        |origin: &str| origin.split_once("://").is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(host));
    let bearer = said(header::AUTHORIZATION).and_then(|value| value.split_once(' '));
    // Hashes are compared in constant time.
    let has_token = bearer.is_some_and(|(scheme, token)| {
        scheme.eq_ignore_ascii_case("bearer")
            && blake3::hash(token.trim().as_bytes()) == blake3::hash(site.token.as_bytes())
    });
    let (status, why) = if !is_known(host, &site.hosts) {
        (
            StatusCode::FORBIDDEN,
            "the server does not answer to that host name; start it with --allow-host NAME",
        )
    } else if !said(header::ORIGIN).is_none_or(is_own) {
        (StatusCode::FORBIDDEN, "requests from the pages of other origins are not answered")
    } else if !has_token && !page::has(request.uri().path()) && request.uri().path() != reconnect::PATH {
        (StatusCode::UNAUTHORIZED, "this needs the server's token, as `Authorization: Bearer TOKEN`")
    } else if request.uri().query().is_some() && request.uri().path().starts_with("/api/") {
        (StatusCode::BAD_REQUEST, "no route takes a query string")
    } else {
        return None;
    };
    Some(Problem::new(status, why))
}

/// Another's page can point a name of its own at this machine, but it can't be served from a bare address of it.
fn is_known(host: &str, allowed: &[String]) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host();
        let mut names = allowed.iter().map(String::as_str).chain(["localhost"]);
        let is_address = name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
        !host.contains('@') && (is_address || names.any(|known| known.eq_ignore_ascii_case(name)))
    })
}
