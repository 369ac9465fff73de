//! A run's pull request, and where it goes.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The label by which a run is known to be a backlog's.
pub const BACKLOG_LABEL: &str = "backlog";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PullRequest {
    pub url: String,
    pub merged: bool,
    /// Whether it was closed without being merged.
    #[serde(default)]
    pub closed: bool,
    /// Whether autopilot has left it as a draft, because the work is not verified.
    #[serde(default)]
    pub draft: bool,
}

impl PullRequest {
    pub fn is_open(&self) -> bool {
        !(self.merged || self.closed)
    }

    pub fn number(&self) -> Option<u64> {
        self.url.rsplit('/').next()?.parse().ok()
    }
}

impl fmt::Display for PullRequest {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let states = [(self.merged, " (merged)"), (self.closed, " (closed)"), (self.draft, " (draft)")];
        write!(out, "{}{}", self.url, states.iter().find(|(is_so, _)| *is_so).map_or("", |(_, word)| word))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PullRequestTarget {
    /// The git remote that the run's branch is pushed to.
    pub remote: String,
    /// The branch to merge into, if it is not the repository's default one.
    pub base: Option<String>,
    /// Whether work that waits for review, or is not verified, is pushed too, as a draft.
    pub allows_draft: bool,
}
