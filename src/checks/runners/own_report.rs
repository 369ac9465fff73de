//! The report that the scripts in `support/` write: one line of JSON for each test.

use std::path::Path;

use serde::Deserialize;

use super::Project;
use crate::checks::results::{self, Outcome, Test};

#[derive(Deserialize)]
struct Line {
    #[serde(default)]
    file: String,
    /// Those of the groups that the test lies in, and then its own.
    titles: Vec<String>,
    outcome: Outcome,
    #[serde(default)]
    message: String,
    #[serde(default)]
    retried: bool,
}

pub fn read(path: &Path, project: &Project) -> Option<Vec<Test>> {
    let test = |Line { file, titles, outcome, message, retried }| {
        let file = (!file.is_empty()).then(|| project.relative(&file));
        let name = Vec::from_iter(file.into_iter().chain(titles)).join(" > ");
        Test { message, is_flaky: retried && outcome == Outcome::Passed, ..Test::new(name, outcome) }
    };
    let text = results::read_report(path).ok()?;
    // JavaScript writes half a surrogate pair where a title has one, which is no text.
    let read = |line: &str| {
        let repaired = || pattern!(r"\\ud[89a-f][0-9a-f]{2}").replace_all(line, "?");
        serde_json::from_str(line).or_else(|_| serde_json::from_str(&repaired())).ok()
    };
    Some(text.lines().filter_map(read).map(test).collect())
}
