//! A reviewer asks for changes: how that is put to the agent, and by which way it gets there.

use schemars::JsonSchema;
use serde::Deserialize;

use super::steering::MAX_MESSAGE_BYTES;
use crate::engine::{Run, Status};
use crate::error::RequestError;
use crate::evidence::Report;
use crate::text;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ChangeRequest {
    /// What is to change in the work as a whole.
    #[serde(default)]
    note: String,
    #[serde(default)]
    comments: Vec<LineComment>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct LineComment {
    /// From the top of the working tree.
    path: String,
    /// Counted from 1.
    line: std::num::NonZeroUsize,
    /// The change has removed the line, so `line` is its number from before the change.
    #[serde(default)]
    removed: bool,
    /// The line's own text, by which the agent still finds it after it has moved.
    #[serde(default)]
    quote: String,
    text: String,
}

pub enum WayToAgent {
    /// The run waits for an approval, and a rejection sends its work back.
    Rejection { approval: u32 },
    /// With a note, and perhaps from a phase that has passed.
    Resume { from: Option<String> },
}

impl ChangeRequest {
    pub fn in_words(&self) -> Result<String, RequestError> {
        let comments =
            self.comments.iter().filter(|it| !it.text.trim().is_empty()).map(LineComment::in_words);
        let note = Some(self.note.trim().to_owned()).filter(|note| !note.is_empty());
        let words = text::printable(&Vec::from_iter(note.into_iter().chain(comments)).join("\n\n"));
        if words.is_empty() {
            return Err(RequestError::wrong_value(
                "note",
                "say what is to change, in a note or in comments on lines",
            ));
        }
        let words = format!("A reviewer asks for these changes.\n\n{words}");
        if words.len() > MAX_MESSAGE_BYTES {
            let cause =
                format!("the note and the comments may have at most {MAX_MESSAGE_BYTES} bytes together");
            return Err(RequestError::wrong_value("note", &cause));
        }
        Ok(words)
    }
}

impl LineComment {
    fn in_words(&self) -> String {
        let aside = if self.removed { " (a line that you have removed, by its old number)" } else { "" };
        let quote = match self.quote.trim() {
            "" => String::new(),
            quote => format!("> {}\n", text::one_line(quote, 200)),
        };
        format!("On {}:{}{aside}\n{quote}{}", self.path, self.line, self.text.trim())
    }
}

pub fn way_to_agent(run: &Run, report: &Report) -> Result<WayToAgent, RequestError> {
    let (id, ask) = (&report.run_id, report.open_approval());
    let is_mid_work = report.status != Status::Passed && ask.is_none();
    let from = run.phase_for_changes(is_mid_work).map(|node| run.path(node).0.clone());
    if report.is_closed() {
        let cause = format!("the work of run `{id}` has landed, or its pull request is merged or closed");
        return Err(RequestError::obstacle(cause, "start a new run for further changes"));
    } else if from.is_none() && !(is_mid_work && run.has_turns_left()) {
        return Err(RequestError::obstacle(
            format!("run `{id}` has no agent to ask"),
            "make the changes yourself",
        ));
    }
    let goes_back = |phase| report.phase(phase).is_some_and(|phase| phase.on_fail.is_some());
    Ok(match ask {
        Some(ask) if ask.is_review && run.can_take_task() || !ask.is_review && goes_back(&ask.phase) => {
            WayToAgent::Rejection { approval: ask.number }
        }
        _ => WayToAgent::Resume { from },
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn words(request: serde_json::Value) -> Result<String, RequestError> {
        serde_json::from_value::<ChangeRequest>(request).unwrap().in_words()
    }

    #[test]
    fn each_comment_has_its_file_and_line() {
        let comments = json!([
            { "path": "src/a.py", "line": 3, "quote": "  return 1", "text": "Return 2." },
            { "path": "b.py", "line": 9, "removed": true, "text": "Keep this." },
        ]);
        let said = words(json!({ "note": "Nearly.", "comments": comments })).unwrap();
        for part in ["Nearly.", "src/a.py:3\n> return 1\nReturn 2.", "b.py:9 (a line that you have removed"] {
            assert!(said.contains(part), "{said}");
        }
    }

    #[test]
    fn a_request_that_is_empty_or_too_long_is_refused() {
        assert!(words(json!({ "note": " ", "comments": [{ "path": "a", "line": 1, "text": "" }] })).is_err());
        assert!(words(json!({ "note": "x".repeat(MAX_MESSAGE_BYTES) })).is_err());
    }
}
