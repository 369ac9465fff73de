//! Comments on pull requests and issues, and autopilot's answers to them.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Error, Forge, User};

/// What someone with write access has said on a pull request.
#[derive(Clone, Debug)]
pub struct Comment {
    /// Such as `line-comment-17`.
    pub id: String,
    pub author: String,
    pub body: String,
    /// For a comment on the code: its file and lines, and the lines of the diff that lead up to them.
    pub place: Option<(String, String)>,
    pub is_answered: bool,
    url: String,
    /// The first comment of its thread, if it is on the code.
    thread: Option<u64>,
}

/// A comment on a line, a comment on the whole, or a review.
#[derive(Deserialize)]
struct Written {
    id: u64,
    user: Option<User>,
    body: Option<String>,
    #[serde(default)]
    html_url: String,
    /// Of a review.
    state: Option<String>,
    path: Option<String>,
    line: Option<u64>,
    start_line: Option<u64>,
    /// A comment on a line that has changed since has only this.
    original_line: Option<u64>,
    diff_hunk: Option<String>,
    in_reply_to_id: Option<u64>,
}

/// It ends each comment that autopilot writes, and names what that answers. GitHub does not show it.
fn mark(key: &str) -> String {
    format!("<!-- autopilot: answers {key} -->")
}

impl Written {
    fn answers(&self) -> Option<&str> {
        let found =
            pattern!(r"(?m)^<!-- autopilot: answers (\S+) -->\s*\z").captures(self.body.as_deref()?)?;
        Some(found.get(1)?.as_str())
    }

    /// An approval asks for nothing, and a pending review has not been sent.
    fn asks_for_something(&self) -> bool {
        self.state.as_deref().is_none_or(|state| ["CHANGES_REQUESTED", "COMMENTED"].contains(&state))
            && self.body.as_ref().is_some_and(|body| !body.trim().is_empty())
            && self.answers().is_none()
    }

    fn place(&self) -> Option<(String, String)> {
        let first = self.start_line.map(|line| format!("{line}-")).unwrap_or_default();
        let lines =
            self.line.or(self.original_line).map(|last| format!(":{first}{last}")).unwrap_or_default();
        Some((format!("{}{lines}", self.path.as_ref()?), self.diff_hunk.clone().unwrap_or_default()))
    }
}

impl Forge {
    /// Those of people with write access. What anyone else writes never leaves this module.
    pub async fn comments_on_pull(&self, number: u64) -> Result<Vec<Comment>, Error> {
        let mut all = Vec::new();
        for (kind, path) in [
            ("review", format!("/pulls/{number}/reviews")),
            ("line-comment", format!("/pulls/{number}/comments")),
            ("comment", format!("/issues/{number}/comments")),
        ] {
            all.extend(
                self.api.list::<Written>(&self.path(&path), None).await?.into_iter().map(|it| (kind, it)),
            );
        }
        let answered = BTreeSet::from_iter(all.iter().filter_map(|(_, written)| written.answers()));
        let (mut comments, mut has_access) = (Vec::new(), BTreeMap::new());
        for (kind, written) in all.iter().filter(|(_, written)| written.asks_for_something()) {
            let (id, Some(User { login })) = (format!("{kind}-{}", written.id), &written.user) else {
                continue;
            };
            let is_answered = answered.contains(id.as_str());
            if !has_access.contains_key(login) {
                has_access.insert(login, self.has_write_access(login).await?);
            }
            comments.extend(has_access[login].then(|| Comment {
                id,
                author: login.clone(),
                body: written.body.clone().unwrap_or_default(),
                place: written.place(),
                is_answered,
                url: written.html_url.clone(),
                thread: written.path.as_ref().map(|_| written.in_reply_to_id.unwrap_or(written.id)),
            }));
        }
        Ok(comments)
    }

    pub async fn answer(&self, pull: u64, comment: &Comment, markdown: &str) -> Result<(), Error> {
        let (path, opening) = match comment.thread {
            Some(first) => (format!("/pulls/{pull}/comments/{first}/replies"), String::new()),
            None => (format!("/issues/{pull}/comments"), format!("In answer to {}:\n\n", comment.url)),
        };
        self.post(&path, &format!("{opening}{markdown}"), &comment.id).await
    }

    /// Comments on an issue or a pull request, unless that has been done under the same `key`.
    pub async fn comment_once(&self, number: u64, key: &str, markdown: &str) -> Result<(), Error> {
        let path = format!("/issues/{number}/comments");
        let all: Vec<Written> = self.api.list(&self.path(&path), None).await?;
        if all.iter().any(|written| written.answers() == Some(key)) {
            return Ok(());
        }
        self.post(&path, markdown, key).await
    }

    async fn post(&self, path: &str, markdown: &str, key: &str) -> Result<(), Error> {
        let body = json!({ "body": format!("{markdown}\n\n{}", mark(key)) });
        self.api.send::<Value>("POST", &self.path(path), body).await.map(drop)
    }
}
