//! How two trees differ.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FileChange {
    pub kind: ChangeKind,
    /// Relative to the top of the working tree.
    pub path: String,
    pub bears_on: Option<Bearing>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    Added,
    Modified,
    Deleted,
}

/// How a changed file bears on what the tests prove.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Bearing {
    /// It held tests before.
    Test,
    /// It says which tests run, or how.
    TestSetup,
}

/// Lines that were replaced, with no context around them.
pub struct Hunk {
    /// The file's path before the change, and the first of the lines in it, counted from 1.
    pub path: String,
    pub line: usize,
    pub removed: Vec<String>,
    pub added: Vec<String>,
}

/// The trees that say what may not change.
#[derive(Clone, Default)]
pub struct ReadOnlyTrees {
    /// The paths that the policy protects must be as they are in this tree.
    pub base: Option<super::Tree>,
    /// For a phase that may not write, all other paths must be as they are in this tree.
    pub frozen: Option<super::Tree>,
}
