//! Issues, and which text of each someone with write access has vouched for.

use serde::Deserialize;
use serde_json::json;

use super::api::{self, encoded};
use super::{Error, Forge, User};
use crate::facts::Timestamp;

const HISTORY: &str = "query($owner: String!, $name: String!, $number: Int!) {
  repository(owner: $owner, name: $name) {
    issue(number: $number) { title body lastEditedAt userContentEdits(first: 100) { nodes { editedAt deletedAt diff } } }
  }
}";

/// An issue as a search finds it. Anyone may have written its text.
#[derive(Clone, Deserialize)]
pub struct Issue {
    pub number: u64,
    pub updated_at: Timestamp,
    state: String,
    title: String,
    body: Option<String>,
    user: Option<User>,
    labels: Vec<Label>,
    repository_url: String,
}

#[derive(Clone, Deserialize)]
struct Label {
    name: String,
}

#[derive(Deserialize)]
struct IssueEvent {
    event: String,
    created_at: Timestamp,
    actor: Option<User>,
    label: Option<Label>,
    rename: Option<Rename>,
}

#[derive(Deserialize)]
struct Rename {
    from: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct History {
    title: String,
    body: String,
    last_edited_at: Option<Timestamp>,
    user_content_edits: Revisions,
}

#[derive(Deserialize)]
struct Revisions {
    nodes: Vec<Revision>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Revision {
    edited_at: Timestamp,
    deleted_at: Option<Timestamp>,
    /// Despite its name, this is the whole body after the edit.
    diff: Option<String>,
}

impl History {
    /// `None` if that revision has been deleted. Times are in whole seconds, so an edit in the same one counts as later.
    fn body_at(&self, time: Timestamp) -> Option<&str> {
        if self.last_edited_at.is_none_or(|edited| edited < time) {
            return Some(&self.body);
        }
        let earlier = self.user_content_edits.nodes.iter().filter(|revision| revision.edited_at < time);
        earlier
            .max_by_key(|revision| revision.edited_at)
            .filter(|it| it.deleted_at.is_none())?
            .diff
            .as_deref()
    }
}

impl Issue {
    /// `found` is the same issue, as the search for `query` has found it.
    fn why_no_longer_wanted(&self, found: &Self, query: &str) -> Option<String> {
        if found.state == "open" && self.state != "open" {
            return Some("it has been closed".to_owned());
        }
        let wanted = labels_in(query);
        let is_gone = |label: &&Label| {
            wanted.contains(&label.name.to_lowercase())
                && self.labels.iter().all(|own| own.name != label.name)
        };
        found.labels.iter().find(is_gone).map(|label| format!("its label `{}` has been removed", label.name))
    }
}

/// The labels that a search asks for, in lower case.
fn labels_in(query: &str) -> Vec<String> {
    let lists = pattern!(r#"(?i)(?:^|[\s(])label:((?:"[^"]*"|[^\s")])+)"#).captures_iter(query);
    let names = |list: &str| {
        let found = pattern!(r#""([^"]*)"|([^,"]+)"#).captures_iter(list);
        Vec::from_iter(found.map(|name| name.extract::<1>().1[0].to_lowercase()))
    };
    lists.flat_map(|list| names(&list[1])).collect()
}

impl Forge {
    /// The oldest first. Unless the query says otherwise, only open ones are found. GitHub gives at most 1,000.
    pub async fn search_issues(&self, query: &str) -> Result<Vec<Issue>, Error> {
        let has_state = pattern!(r"(?i)(?:^|[\s(])(?:is|state):(?:open|closed)\b").is_match(query);
        let whole =
            format!("repo:{} is:issue {}{query}", self.name(), if has_state { "" } else { "is:open " });
        let order = if query.contains("sort:") { "" } else { "&sort=created&order=asc" };
        let path = format!("search/issues?q={}{order}", encoded(whole.trim()));
        let mut found: Vec<Issue> = self.api.list(&path, Some("items")).await?;
        // The query may name other repositories too.
        let own = format!("/repos/{}", self.name()).to_lowercase();
        found.retain(|issue| issue.repository_url.to_lowercase().ends_with(&own));
        Ok(found)
    }

    /// Its title and body, if someone with write access has opened it, or as they were when such a person labelled it. If
    /// `query` asks for labels, only those count. The inner error says why there is no such text.
    pub async fn vouched_text(
        &self,
        found: &Issue,
        query: &str,
    ) -> Result<Result<[String; 2], String>, Error> {
        // The search may have been hours ago.
        let issue: &Issue = &self.api.get(&self.path(&format!("/issues/{}", found.number))).await?;
        if let Some(why) = issue.why_no_longer_wanted(found, query) {
            return Ok(Err(why));
        }
        if let Some(author) = &issue.user
            && self.has_write_access(&author.login).await?
        {
            return Ok(Ok([issue.title.clone(), issue.body.clone().unwrap_or_default()]));
        }
        // The text is read before the events, so that no edit can slip in between.
        let variables =
            json!({ "owner": self.repository.owner, "name": self.repository.name, "number": issue.number });
        let history: History =
            api::read("graphql", self.api.graphql(HISTORY, variables).await?["repository"]["issue"].clone())?;
        let mut events: Vec<IssueEvent> =
            self.api.list(&self.path(&format!("/issues/{}/events", issue.number)), None).await?;
        events.sort_by_key(|event| event.created_at);
        let Some(labelled_at) = self.labelled_at(issue, &events, &labels_in(query)).await? else {
            return Ok(Err("nobody with write access has opened or labelled it".to_owned()));
        };
        let later_rename = events
            .iter()
            .filter(|event| event.created_at >= labelled_at)
            .find_map(|event| event.rename.as_ref());
        let title = later_rename.map_or(&history.title, |rename| &rename.from);
        let why = "it was edited after it was labelled, and the earlier text is gone";
        Ok(history
            .body_at(labelled_at)
            .map(|body| [title.clone(), body.to_owned()])
            .ok_or_else(|| why.to_owned()))
    }

    /// When someone with write access last set one of the labels that it has now.
    async fn labelled_at(
        &self,
        issue: &Issue,
        events: &[IssueEvent],
        wanted: &[String],
    ) -> Result<Option<Timestamp>, Error> {
        let counts = |label: &Label| {
            issue.labels.iter().any(|own| own.name == label.name)
                && (wanted.is_empty() || wanted.contains(&label.name.to_lowercase()))
        };
        for event in
            events.iter().rev().filter(|it| it.event == "labeled" && it.label.as_ref().is_some_and(counts))
        {
            if let Some(actor) = &event.actor
                && self.has_write_access(&actor.login).await?
            {
                return Ok(Some(event.created_at));
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_labels_of_a_query_are_found_however_they_are_written() {
        let query = r#"label:Bug,"good first issue" -label:wontfix (LABEL:"a, b") crash"#;
        assert_eq!(labels_in(query), ["bug", "good first issue", "a, b"]);
    }

    #[test]
    fn the_body_is_the_one_from_before_the_label() {
        let at = |second: i64| Timestamp::from_timestamp(second, 0).unwrap();
        let revision = |second, text: &str, is_deleted: bool| json!({ "editedAt": at(second), "deletedAt": is_deleted.then(|| at(99)), "diff": text });
        let nodes =
            [revision(30, "third", false), revision(20, "deleted", true), revision(10, "first", false)];
        let history = json!({ "title": "", "body": "third", "lastEditedAt": at(30), "userContentEdits": { "nodes": nodes } });
        let history: History = serde_json::from_value(history).unwrap();
        assert_eq!(
            [15, 25, 30, 31].map(|second| history.body_at(at(second))),
            [Some("first"), None, None, Some("third")]
        );
    }
}
