//! Comments on pull requests and issues, and autopilot's answers to them.

use std::collections::BTreeSet;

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
    /// What such people have said before it in its thread, each with its author.
    pub earlier: Vec<(String, String)>,
    /// The last that autopilot has replied.
    pub reply: Option<Reply>,
    url: String,
    /// The first comment of its thread, if it is on the code.
    thread: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reply {
    /// The run has stopped before it could push anything for the comment. An answer may follow.
    Delay,
    Answer,
}

impl Reply {
    fn key(self, comment: &str) -> String {
        if self == Self::Delay { format!("{comment}-for-now") } else { comment.to_owned() }
    }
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

    /// The first comment of its thread, if it is on the code.
    fn thread(&self) -> Option<u64> {
        self.path.as_ref().map(|_| self.in_reply_to_id.unwrap_or(self.id))
    }

    fn place(&self) -> Option<(String, String)> {
        let first = self.start_line.map(|line| format!("{line}-")).unwrap_or_default();
        let lines =
            self.line.or(self.original_line).map(|last| format!(":{first}{last}")).unwrap_or_default();
        Some((format!("{}{lines}", self.path.as_ref()?), self.diff_hunk.clone().unwrap_or_default()))
    }
}

/// Only the owners of a repository can install an app on it.
fn is_app(login: &str) -> bool {
    login.ends_with("[bot]")
}

/// Anyone can type autopilot's mark. It counts only from those whom autopilot may be logged in as.
fn answered_keys<'a>(
    all: impl Iterator<Item = &'a Written>,
    writers: &BTreeSet<String>,
) -> BTreeSet<&'a str> {
    let may_be_autopilot = |user: &User| writers.contains(&user.login) || is_app(&user.login);
    all.filter(|written| written.user.as_ref().is_some_and(may_be_autopilot))
        .filter_map(Written::answers)
        .collect()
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
        let writers = self.writers_among(all.iter().map(|(_, written)| written)).await?;
        let answered = answered_keys(all.iter().map(|(_, written)| written), &writers);
        let mut comments: Vec<Comment> = Vec::new();
        for (kind, written) in all.iter().filter(|(_, written)| written.asks_for_something()) {
            let Some(User { login }) = written.user.as_ref().filter(|user| writers.contains(&user.login))
            else {
                continue;
            };
            let (id, thread) = (format!("{kind}-{}", written.id), written.thread());
            let in_thread = comments.iter().filter(|earlier| thread.is_some() && earlier.thread == thread);
            comments.push(Comment {
                author: login.clone(),
                body: written.body.clone().unwrap_or_default(),
                place: written.place(),
                earlier: in_thread.map(|earlier| (earlier.author.clone(), earlier.body.clone())).collect(),
                reply: [Reply::Answer, Reply::Delay]
                    .into_iter()
                    .find(|reply| answered.contains(&*reply.key(&id))),
                url: written.html_url.clone(),
                id,
                thread,
            });
        }
        Ok(comments)
    }

    /// Those of the authors who have write access.
    async fn writers_among(&self, all: impl Iterator<Item = &Written>) -> Result<BTreeSet<String>, Error> {
        let mut writers = BTreeSet::new();
        for login in BTreeSet::from_iter(all.filter_map(|written| Some(&written.user.as_ref()?.login))) {
            if !is_app(login) && self.has_write_access(login).await? {
                writers.insert(login.clone());
            }
        }
        Ok(writers)
    }

    pub async fn reply(
        &self,
        pull: u64,
        comment: &Comment,
        kind: Reply,
        markdown: &str,
    ) -> Result<(), Error> {
        let (path, opening) = match comment.thread {
            Some(first) => (format!("/pulls/{pull}/comments/{first}/replies"), String::new()),
            None => (format!("/issues/{pull}/comments"), format!("In answer to {}:\n\n", comment.url)),
        };
        self.post(&path, &format!("{opening}{markdown}"), &kind.key(&comment.id)).await
    }

    /// Comments on an issue or a pull request, unless that has been done under the same `key`.
    pub async fn comment_once(&self, number: u64, key: &str, markdown: &str) -> Result<(), Error> {
        let path = format!("/issues/{number}/comments");
        let mut same: Vec<Written> = self.api.list(&self.path(&path), None).await?;
        same.retain(|written| written.answers() == Some(key));
        if !answered_keys(same.iter(), &self.writers_among(same.iter()).await?).is_empty() {
            return Ok(());
        }
        self.post(&path, markdown, key).await
    }

    async fn post(&self, path: &str, markdown: &str, key: &str) -> Result<(), Error> {
        let body = json!({ "body": format!("{markdown}\n\n{}", mark(key)) });
        self.api.send::<Value>("POST", &self.path(path), body).await.map(drop)
    }
}
