//! One thing that an agent can be given.

use std::fmt;

use serde::Serialize;

use crate::catalog::{Agent, Place};
use crate::text;

/// What a server's tools are taken to cost. They are not known without starting it.
const SERVER_TOKENS: usize = 1000;
const TOOL_TOKENS: usize = 150;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Agent,
    Skill,
    Command,
    Server,
    Tool,
}

impl fmt::Display for Kind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(out)
    }
}

#[derive(Clone, Debug)]
pub struct Part {
    pub kind: Kind,
    pub name: String,
    pub source: Place,
    pub description: String,
    pub text: String,
}

/// An estimate: four bytes to a token.
pub fn tokens(text: &str) -> usize {
    text.len().div_ceil(4)
}

impl Part {
    /// `skill:release-notes`.
    pub fn id(&self) -> String {
        format!("{}:{}", self.kind, self.name)
    }

    pub fn of_agent(agent: &Agent) -> Self {
        let Agent { name, source, description, prompt, .. } = agent.clone();
        Self { kind: Kind::Agent, name, source, description, text: prompt }
    }

    /// `words` are those of its command line or its URL. They may hold a secret, so they are ranked and never shown.
    pub fn of_server<'a>(name: String, source: Place, words: impl Iterator<Item = &'a str>) -> Self {
        let text = words.collect::<Vec<_>>().join(" ");
        Self { kind: Kind::Server, name, source, description: String::new(), text }
    }

    pub fn of_tool(name: &str, source: Place, description: &str) -> Self {
        Self {
            kind: Kind::Tool,
            name: name.into(),
            source,
            description: description.into(),
            text: String::new(),
        }
    }

    /// Claude Code's tools that work on code does not always take.
    pub fn optional_tools() -> [Self; 3] {
        [
            ("WebFetch", "Fetch a URL, link or website and read the page."),
            ("WebSearch", "Search the internet to research something online."),
            ("NotebookEdit", "Edit the cells of a Jupyter notebook (ipynb)."),
        ]
        .map(|(name, description)| Self::of_tool(name, Place::BuiltIn, description))
    }

    /// What it adds to each request, or once it is used.
    pub fn tokens(&self) -> usize {
        match self.kind {
            Kind::Agent => tokens(&self.text),
            Kind::Skill | Kind::Command => tokens(&self.line()) + tokens(&self.text),
            Kind::Server => SERVER_TOKENS,
            Kind::Tool => TOOL_TOKENS,
        }
    }

    /// How the prompt tells of it.
    pub(super) fn line(&self) -> String {
        let (name, about) = (&self.name, text::one_line(&self.description, 240));
        match self.kind {
            Kind::Skill | Kind::Command => format!("- The skill `{name}`: {about}"),
            Kind::Server => format!("- The tools of the MCP server `{name}`."),
            Kind::Agent | Kind::Tool => format!("- `{name}`: {about}"),
        }
    }
}
