//! Where in the script a request stands, whichever API it is in.

use serde_json::Value;

use super::script::{self, Script, Step};
use super::{PromptMarker, REMINDER};
use crate::workflow;

/// How Claude Code's and Codex's requests for a summary begin.
const COMPACTIONS: [&str; 2] =
    ["CRITICAL: Respond with TEXT ONLY", "You are performing a CONTEXT CHECKPOINT COMPACTION"];

/// What counts of a conversation.
pub enum Entry {
    Prompt(String),
    /// A response that called tools.
    Calls,
}

pub struct Place {
    pub cue: Option<PromptMarker>,
    /// How many of the turn's steps have been taken.
    pub number: usize,
    pub step: Step,
    /// The directory that the agent works in, which its CLI tells the model.
    pub project: Option<String>,
}

impl Place {
    pub fn find(script: &Script, entries: &[Entry], has_tools: bool, request: &Value) -> Self {
        let prompts = entries.iter().enumerate().filter_map(|(index, entry)| match entry {
            Entry::Prompt(text) if !text.is_empty() => Some((index, text.as_str())),
            Entry::Prompt(_) | Entry::Calls => None,
        });
        let prompts = Vec::from_iter(prompts);
        let cues = Vec::from_iter(
            prompts.iter().filter_map(|(index, text)| Some((*index, PromptMarker::last_in(text)?))),
        );
        let cue = cues.last().map(|(_, cue)| cue.clone());
        // A turn that was cut off is prompted again with the same cue, and goes on from the step it had reached.
        let start = cues.iter().find(|(_, earlier)| Some(earlier) == cue.as_ref()).map(|(index, _)| *index);
        // With no cue it is a subagent's or a worker's, whose latest prompt that the script knows counts.
        let known = prompts.iter().rev().find(|(_, text)| cue.is_none() && script.knows(text));
        let start = start.or(known.map(|(index, _)| *index)).unwrap_or(0);
        // A reminder follows a step that has only said something.
        let follows_step = |entry: &&Entry| match entry {
            Entry::Calls => true,
            Entry::Prompt(text) => text.contains(REMINDER),
        };
        let number = entries[start..].iter().filter(follows_step).count();

        let step = if prompts.last().is_some_and(|(_, text)| COMPACTIONS.iter().any(|it| text.contains(it))) {
            Step::saying(&format!(
                "<summary>Earlier work. {}</summary>",
                cue.as_ref().map(PromptMarker::to_string).unwrap_or_default()
            ))
        } else if has_tools {
            script.step(cue.as_ref(), known.map_or("", |(_, text)| text), number)
        } else {
            Step::default()
        };
        let whole = format!("{}{}{}", request["system"], request["messages"], request["input"]);
        let form =
            pattern!(r#"(?:[Ww]orking directory: |<cwd>)(/(?:[^"\\]|\\[^n])*?)(?: \(was |</cwd>|\\n|")"#);
        let project = form
            .captures_iter(&whole)
            .last()
            .and_then(|found| serde_json::from_str(&format!("\"{}\"", &found[1])).ok());
        Self { cue, number, step, project }
    }

    /// What the model says, and its calls as Claude Code's tools would take them.
    pub fn reply(&self) -> (Option<String>, Vec<(String, Value)>) {
        let calls = self.step.calls();
        let mut reply =
            serde_json::json!([self.step.say.as_deref().or(calls.is_empty().then_some("Done.")), calls]);
        let mut fillings = Vec::from_iter(self.project.clone().map(|dir| ("project", dir)));
        if let Some(PromptMarker { run_id, phase, .. }) = &self.cue {
            fillings.extend([
                ("phase.dir", workflow::phase_dir(run_id, &phase.dir())),
                ("run.id", run_id.clone()),
            ]);
            fillings.extend(phase.last_item().map(|item| ("item", item.to_owned())));
        }
        script::fill_in(&mut reply, &fillings);
        serde_json::from_value(reply).unwrap_or_default()
    }
}

pub fn new_id(prefix: &str) -> String {
    format!("{prefix}_{}", uuid::Uuid::new_v4().simple())
}

/// The text of a user's message, or nothing if it is another's.
pub fn prompt_text(message: &Value) -> String {
    let blocks =
        message["content"].as_array().into_iter().flatten().filter_map(|block| block["text"].as_str());
    let texts = message["content"].as_str().into_iter().chain(blocks);
    if message["role"] == "user" { texts.collect::<Vec<_>>().join("\n") } else { String::new() }
}
