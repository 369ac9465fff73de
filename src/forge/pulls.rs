//! Pull requests: finding, opening and updating them.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::api::{self, encoded};
use super::{Error, Forge};
use crate::facts::{Commit, PullRequest, Timestamp};

/// autopilot's part of a description lies between these. What people write around them is left alone.
const START: &str = "<!-- autopilot: start -->";
const END: &str = "<!-- autopilot: end -->";
/// GitHub takes 65,536 characters.
const LONGEST_BODY: usize = 60_000;

const OPEN_PULLS: &str = "query($owner: String!, $name: String!, $after: String) {
  repository(owner: $owner, name: $name) {
    pullRequests(states: OPEN, first: 100, after: $after) {
      pageInfo { hasNextPage endCursor }
      nodes { url updatedAt headRefOid commits(last: 1) { nodes { commit { statusCheckRollup { contexts(first: 1) {
        checkRunCountsByState { state count } statusContextCountsByState { state count }
      } } } } } }
    }
  }
}";

#[derive(Clone, Debug, Deserialize)]
pub struct Pull {
    pub number: u64,
    pub html_url: String,
    pub head: Head,
    pub base: Base,
    #[serde(default)]
    draft: bool,
    state: String,
    merged_at: Option<Timestamp>,
    node_id: String,
    body: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Head {
    pub sha: Commit,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Base {
    #[serde(rename = "ref")]
    pub branch: String,
}

impl Pull {
    pub fn is_open(&self) -> bool {
        self.state == "open"
    }

    /// `draft` is what autopilot has last made of it.
    pub fn state(&self, draft: bool) -> PullRequest {
        let merged = self.merged_at.is_some();
        PullRequest { url: self.html_url.clone(), merged, closed: !(merged || self.is_open()), draft }
    }
}

fn marked(body: &str) -> String {
    // A test's text may hold anything.
    let body =
        crate::text::clip(body.trim(), LONGEST_BODY).replace("<!-- autopilot:", "<!--\u{2060} autopilot:");
    format!("{START}\n{body}\n{END}")
}

/// `None` if someone has removed autopilot's part.
fn with_own_part(whole: &str, body: &str) -> Option<String> {
    let (before, rest) = whole.split_once(START)?;
    Some(format!("{before}{}{}", marked(body), rest.split_once(END)?.1))
}

impl Forge {
    pub async fn pull(&self, number: u64) -> Result<Pull, Error> {
        self.api.get(&self.path(&format!("/pulls/{number}"))).await
    }

    /// For the address of each open pull request, a value that changes with its comments, its head and the results of its
    /// checks. That takes one request for each hundred.
    pub async fn open_pulls(&self) -> Result<BTreeMap<String, Value>, Error> {
        let (mut all, mut after) = (BTreeMap::new(), Value::Null);
        loop {
            let variables =
                json!({ "owner": self.repository.owner, "name": self.repository.name, "after": after });
            let page = &self.api.graphql(OPEN_PULLS, variables).await?["repository"]["pullRequests"];
            for pull in api::read::<Vec<Value>>("graphql", page["nodes"].clone())? {
                all.insert(pull["url"].as_str().unwrap_or_default().to_owned(), pull);
            }
            if page["pageInfo"]["hasNextPage"] != true {
                return Ok(all);
            }
            after = page["pageInfo"]["endCursor"].clone();
        }
    }

    /// The open one if there is one, and else the latest.
    pub async fn pull_of_branch(&self, branch: &str) -> Result<Option<Pull>, Error> {
        let head = encoded(&format!("{}:{branch}", self.head_owner));
        let all: Vec<Pull> =
            self.api.list(&self.path(&format!("/pulls?state=all&head={head}")), None).await?;
        Ok(all.into_iter().max_by_key(|pull| (pull.is_open(), pull.number)))
    }

    pub async fn open_pull(
        &self,
        [branch, base]: [&str; 2],
        [title, body]: [&str; 2],
        is_draft: bool,
    ) -> Result<Pull, Error> {
        let head = format!("{}:{branch}", self.head_owner);
        let pull =
            json!({ "head": head, "base": base, "title": title, "body": marked(body), "draft": is_draft });
        match self.api.send("POST", &self.path("/pulls"), pull).await {
            Ok(pull) => Ok(pull),
            // It may have been opened although the answer was lost.
            Err(error) => self.pull_of_branch(branch).await.ok().flatten().filter(Pull::is_open).ok_or(error),
        }
    }

    pub async fn update_description(&self, pull: &Pull, body: &str) -> Result<(), Error> {
        let old = pull.body.as_deref().unwrap_or_default();
        let Some(new) = with_own_part(old, body).filter(|new| new != old) else { return Ok(()) };
        let path = self.path(&format!("/pulls/{}", pull.number));
        self.api.send::<Value>("PATCH", &path, json!({ "body": new })).await.map(drop)
    }

    pub async fn set_draft(&self, pull: &Pull, is_draft: bool) -> Result<(), Error> {
        if pull.draft == is_draft {
            return Ok(());
        }
        let name = if is_draft { "convertPullRequestToDraft" } else { "markPullRequestReadyForReview" };
        let query = format!(
            "mutation($id: ID!) {{ {name}(input: {{pullRequestId: $id}}) {{ pullRequest {{ id }} }} }}"
        );
        self.api.graphql(&query, json!({ "id": pull.node_id })).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_people_add_to_a_description_is_kept() {
        let edited = format!("Before.\r\n{}\r\nAfter.", marked(&format!("Old {END} words")));
        assert_eq!(with_own_part(&edited, "New"), Some(format!("Before.\r\n{START}\nNew\n{END}\r\nAfter.")));
        assert_eq!(with_own_part("All my own words.", "New"), None);
    }
}
