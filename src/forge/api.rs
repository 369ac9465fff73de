//! Requests to GitHub's API, with its rules for pages, rate limits and errors.

use std::path::{Path, PathBuf};
use std::time::Duration;

use chrono::Utc;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Error, command};
use crate::process::Spawner;
use crate::text;

const TIME_LIMIT: Duration = Duration::from_secs(120);
const MOST_TRIES: u32 = 4;
const MOST_PAGES: usize = 100;
/// The primary rate limit starts afresh each hour.
const LONGEST_WAIT: Duration = Duration::from_secs(3660);
/// The exit code of `gh` if it has no login for the host.
const NO_LOGIN: i32 = 4;
/// Without this option, a newer `gh` withholds a text that has colour codes, as logs do. An older one does not know it.
const ALLOW_ESCAPES: &str = "--allow-escape-sequences";
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub fn encoded(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

pub struct Api {
    host: String,
    dir: PathBuf,
    spawner: Spawner,
}

struct Response {
    status: u16,
    head: String,
    body: String,
}

impl Response {
    /// What `gh api --include` prints.
    fn parse(output: &str) -> Option<Self> {
        let status = pattern!(r"\AHTTP/\S+ (\d{3})").captures(output)?[1].parse().ok()?;
        let (head, body) = output.split_once("\n\r\n").unwrap_or((output, ""));
        Some(Self { status, head: head.to_owned(), body: body.to_owned() })
    }

    fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.head.lines().filter_map(|line| line.split_once(':'));
        headers.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim())
    }

    fn next_page(&self) -> Option<String> {
        Some(pattern!(r#"<([^>]+)>; rel="next""#).captures(self.header("link")?)?[1].to_owned())
    }

    /// How long to wait, if this says that a rate limit has been reached.
    fn rate_limit(&self, tries: u32, now: i64) -> Option<Duration> {
        let number = |name| self.header(name)?.parse::<i64>().ok();
        // GraphQL says so with the status 200.
        let is_refused =
            matches!(self.status, 403 | 429) || self.errors().any(|error| error["type"] == "RATE_LIMITED");
        let until_reset = number("x-ratelimit-reset").filter(|_| number("x-ratelimit-remaining") == Some(0));
        let is_secondary = self.status == 429 || self.message().to_lowercase().contains("rate limit");
        let seconds = number("retry-after")
            .or(until_reset.map(|reset| reset - now + 1))
            .or(is_secondary.then(|| 30 << tries));
        seconds.filter(|_| is_refused).map(|seconds| Duration::from_secs(seconds.max(1).unsigned_abs()))
    }

    fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }

    fn errors(&self) -> impl Iterator<Item = Value> + use<> {
        self.json().get("errors").and_then(Value::as_array).cloned().unwrap_or_default().into_iter()
    }

    fn message(&self) -> String {
        let all = [self.json()].into_iter().chain(self.errors());
        let messages = all.filter_map(|it| it["message"].as_str().or(it.as_str()).map(str::to_owned));
        text::one_line(&Vec::from_iter(messages).join(": "), 400)
    }
}

impl Api {
    pub fn new(host: &str, dir: &Path, spawner: Spawner) -> Self {
        Self { host: host.to_owned(), dir: dir.to_owned(), spawner }
    }

    /// Asks nothing of the host, and nothing of the user's other accounts.
    pub async fn has_login(&self) -> bool {
        let launch = command(["auth", "token", "--hostname", &self.host], &self.dir)
            .unset(&["GH_TOKEN", "GITHUB_TOKEN"]);
        self.spawner.ask(&launch, &[], TIME_LIMIT).await.is_ok_and(|answer| answer.exit_code == 0)
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        read(path, self.request("GET", path, None, true).await?.json())
    }

    pub async fn text(&self, path: &str) -> Result<String, Error> {
        Ok(self.request("GET", path, None, true).await?.body)
    }

    /// The items of all pages. Each page is a list, or has one under `key`.
    pub async fn list<T: DeserializeOwned>(&self, path: &str, key: Option<&str>) -> Result<Vec<T>, Error> {
        let mut items = Vec::new();
        let mut next = Some(format!("{path}{}per_page=100", if path.contains('?') { '&' } else { '?' }));
        for _ in 0..MOST_PAGES {
            let Some(address) = next else { return Ok(items) };
            let response = self.request("GET", &address, None, true).await?;
            let page = response.json();
            items.extend(read::<Vec<T>>(path, key.map_or(&page, |key| &page[key]).clone())?);
            next = response.next_page();
        }
        next.map_or(Ok(items), |_| Err(unreadable(path, format!("it has over {MOST_PAGES} pages"))))
    }

    /// It is not sent twice, since GitHub may have carried out a request that it did not answer.
    pub async fn send<T: DeserializeOwned>(&self, method: &str, path: &str, body: Value) -> Result<T, Error> {
        read(path, self.request(method, path, Some(&body), false).await?.json())
    }

    /// For queries, and for mutations that can safely be repeated.
    pub async fn graphql(&self, query: &str, variables: Value) -> Result<Value, Error> {
        let body = json!({ "query": query, "variables": variables });
        let response = self.request("POST", "graphql", Some(&body), true).await?;
        if response.errors().next().is_some() {
            return Err(Error::Refused {
                request: "a GraphQL request".to_owned(),
                status: response.status,
                message: response.message(),
            });
        }
        Ok(response.json()["data"].clone())
    }

    async fn request(
        &self,
        method: &str,
        path: &str,
        body: Option<&Value>,
        may_repeat: bool,
    ) -> Result<Response, Error> {
        let mut tries = 0;
        loop {
            tries += 1;
            let (error, wait) = match self.request_once(method, path, body).await {
                Ok(response) if let Some(wait) = response.rate_limit(tries, Utc::now().timestamp()) => {
                    (Error::RateLimited(text::duration(wait)), Some(wait))
                }
                Ok(response) if response.status < 300 => return Ok(response),
                Ok(response) if response.status == 401 => (self.not_logged_in(response.message()), None),
                Ok(response) => {
                    let request = format!("{method} {}", path.split('?').next().unwrap_or_default());
                    let wait =
                        (may_repeat && response.status >= 500).then(|| Duration::from_millis(500 << tries));
                    (Error::Refused { request, status: response.status, message: response.message() }, wait)
                }
                Err(error @ Error::Unreachable(_)) => {
                    (error, may_repeat.then(|| Duration::from_millis(500 << tries)))
                }
                Err(error) => (error, None),
            };
            let Some(wait) = wait.filter(|wait| tries < MOST_TRIES && *wait <= LONGEST_WAIT) else {
                return Err(error);
            };
            if wait > Duration::from_secs(10) {
                tracing::warn!("GitHub's rate limit is used up; waiting for {}", text::duration(wait));
            }
            tokio::time::sleep(wait).await;
        }
    }

    async fn request_once(&self, method: &str, path: &str, body: Option<&Value>) -> Result<Response, Error> {
        let input = body.map(Value::to_string).unwrap_or_default();
        let ask = async |option: Option<&str>| {
            let mut words = vec!["api", "--include", "--hostname", &self.host, "--method", method];
            words.extend(
                option.into_iter().chain(body.iter().flat_map(|_| ["--input", "-"])).chain(["--", path]),
            );
            let answer = self.spawner.ask(&command(words, &self.dir), input.as_bytes(), TIME_LIMIT).await;
            answer.map_err(|error| Error::Unreachable(error.to_string()))
        };
        let mut answer = ask(None).await?;
        if method == "GET" && answer.stderr.contains(ALLOW_ESCAPES) {
            answer = ask(Some(ALLOW_ESCAPES)).await?;
        }
        // With a good status, `gh` fails for an error of GraphQL's, or for a body that it has not printed in full.
        let is_whole = |response: &Response| {
            answer.exit_code == 0 || response.status >= 300 || response.errors().next().is_some()
        };
        match Response::parse(&String::from_utf8_lossy(&answer.stdout)).filter(is_whole) {
            Some(response) => Ok(response),
            None if answer.exit_code == NO_LOGIN => Err(self.not_logged_in("it has no token".to_owned())),
            None => Err(Error::Unreachable(text::one_line(&answer.stderr, 300))),
        }
    }

    fn not_logged_in(&self, said: String) -> Error {
        Error::NotLoggedIn { host: self.host.clone(), said }
    }
}

pub fn read<T: DeserializeOwned>(path: &str, value: Value) -> Result<T, Error> {
    serde_json::from_value(value).map_err(|error| unreadable(path, error.to_string()))
}

fn unreadable(path: &str, why: String) -> Error {
    Error::Unreadable { request: path.split('?').next().unwrap_or_default().to_owned(), why }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_limit_is_waited_for_as_long_as_github_says() {
        let secondary = r#"{"message": "You have exceeded a secondary rate limit."}"#;
        let used_up = "X-Ratelimit-Remaining: 0\r\nX-Ratelimit-Reset: 1100";
        for (status, headers, body, seconds) in [
            (403, "Retry-After: 7", secondary, Some(7)),
            (403, used_up, "{}", Some(101)),
            (200, used_up, r#"{"errors": [{"type": "RATE_LIMITED"}]}"#, Some(101)),
            (403, "X-Ratelimit-Remaining: 9", secondary, Some(60)),
            (200, used_up, "{}", None),
            (
                403,
                "X-Ratelimit-Remaining: 9",
                r#"{"message": "Resource not accessible by integration"}"#,
                None,
            ),
        ] {
            let response =
                Response::parse(&format!("HTTP/2.0 {status} Words\n{headers}\r\n\r\n{body}")).unwrap();
            assert_eq!(
                response.rate_limit(1, 1000),
                seconds.map(Duration::from_secs),
                "{status} {headers} {body}"
            );
        }
    }
}
