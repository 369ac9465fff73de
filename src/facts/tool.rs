//! Tool calls, in terms that hold for any agent.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Tree;

/// What a tool call would do, as far as policy cares.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Command(String),
    /// Paths are absolute, and not yet resolved.
    Read(PathBuf),
    /// A patch may touch several files.
    Write(Vec<PathBuf>),
    /// Starts a subagent, which spends money.
    Delegate,
    /// Waits for a person's answer.
    Question,
    /// Reaches out of the sandbox.
    LeaveSandbox,
    /// One of autopilot's own tools, by its short name.
    Harness(String),
    Other,
}

/// Which call, of which tool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub tool: String,
    pub tool_use_id: String,
    /// The kind of subagent that made it, if one did.
    pub subagent: Option<String>,
}

/// A run of a command that an `observed` check asks for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Observation {
    pub check: String,
    pub command: String,
    pub sighting: ObservedOutcome,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ObservedOutcome {
    Succeeded {
        tree: Tree,
        last_line: String,
    },
    /// It ran to its end, and some tests failed.
    Failed {
        tree: Tree,
        exit_code: i32,
    },
    NoProof {
        why: String,
    },
}

/// How the name of a tool begins that autopilot itself serves.
pub const SERVED: &str = "mcp__autopilot__";

/// As people are shown it.
pub fn short_tool_name(tool: &str) -> &str {
    tool.strip_prefix(SERVED).unwrap_or(tool)
}
