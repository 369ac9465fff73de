//! A rehearsal script: for each phase and attempt, what the model says and which tools it calls.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use toml::Spanned;

use super::PromptMarker;
use crate::document::{self, Diagnostic, Diagnostics, Document, Period};
use crate::facts::{ClaimStatus, NodePath};
use crate::text;

/// What a scripted model does in an autopilot rehearsal.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "autopilot rehearsal script")]
pub struct Script {
    #[schemars(with = "Vec<Turn>")]
    turn: Vec<Spanned<Turn>>,
}

/// What the model does with one prompt.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Turn {
    /// A path such as `fix`, `migrate[a]` or `migrate/qa`. Without its items, it is for each that has no turn of its own.
    #[schemars(with = "Option<String>")]
    phase: Option<Spanned<String>>,
    /// Default: every attempt that has no turn of its own.
    attempt: Option<NonZeroU32>,
    /// In place of `phase`: this is for a subagent whose prompt holds this text.
    subagent: Option<String>,
    /// One for each response. A response that calls no tool ends the turn.
    #[schemars(with = "Vec<Step>")]
    steps: Vec<Spanned<Step>>,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Step {
    /// What the model says.
    pub say: Option<String>,
    /// A command for the Bash tool.
    bash: Option<String>,
    /// A file for the Write tool.
    write: Option<Write>,
    /// Any tool by name, with `input`.
    tool: Option<String>,
    input: Option<Map<String, Value>>,
    /// A call of the verdict tool, with `say` as its summary.
    verdict: Option<ClaimStatus>,
    findings: Vec<String>,
    /// A call of the outputs tool.
    outputs: Option<Map<String, Value>>,
    /// The step before has ended the turn, and this one answers the reminder of an `observed` check.
    after_reminder: bool,
    pub usage: Tokens,
    /// HTTP headers for the response, such as those that tell of a subscription's limits.
    pub headers: BTreeMap<String, String>,
    /// A wait before the response.
    pub delay: Option<Period>,
    /// A fault in place of the response.
    pub error: Option<Error>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Write {
    path: String,
    content: String,
}

/// The tokens that the response is billed for.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Tokens {
    pub input: u64,
    pub output: u64,
    pub cache_read: u64,
    pub cache_write: u64,
}

impl Default for Tokens {
    fn default() -> Self {
        Self { input: 100, output: 10, cache_read: 0, cache_write: 0 }
    }
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Error {
    /// An HTTP status. Default: 500.
    pub status: Option<u16>,
    pub message: Option<String>,
    /// For OpenAI's APIs, such as "insufficient_quota".
    pub code: Option<String>,
    /// More fields for the error's JSON object, such as `resets_at`.
    pub fields: Map<String, Value>,
    pub headers: BTreeMap<String, String>,
    /// In place of a status: what happens half way through the response.
    pub stream: Option<Break>,
    /// How many requests fail before the step goes on. Default: all.
    pub times: Option<u32>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Break {
    Drop,
    Stall,
    /// A safety classifier ends the response. Only the Messages API has this; the others drop the stream.
    Refusal,
}

impl Script {
    pub fn json_schema() -> Value {
        document::schema::<Self>()
    }

    /// `phases`, if known, are the paths of the workflow's prompt phases, without items.
    pub fn parse(document: &Document, phases: Option<&[String]>) -> Result<Self, Diagnostics> {
        let mut faults = Vec::new();
        let Some(reading) = document.read::<Self>(&mut faults) else { return Err(faults.into()) };
        if reading.whole {
            faults.extend(reading.value.faults(document, phases));
        }
        if faults.is_empty() { Ok(reading.value) } else { Err(faults.into()) }
    }

    fn faults(&self, document: &Document, phases: Option<&[String]>) -> Vec<Diagnostic> {
        let mut faults = Vec::new();
        let mut seen = std::collections::BTreeSet::new();
        for spanned in &self.turn {
            let Turn { phase, attempt, subagent, steps } = spanned.get_ref();
            if phase.is_some() == subagent.is_some() {
                faults.push(document.fault(spanned.span(), "a turn needs either `phase` or `subagent`", ""));
            } else if !seen.insert((phase, attempt, subagent)) {
                faults.push(document.fault(
                    spanned.span(),
                    "this turn is scripted twice",
                    "give it another `attempt`",
                ));
            }
            if let (Some(phase), Some(known)) = (phase, phases)
                && !known.contains(&NodePath(phase.get_ref().clone()).without_items())
            {
                let hint = text::suggest(phase.get_ref(), known.iter().map(String::as_str));
                faults.push(document.fault(
                    phase.span(),
                    format!("the workflow has no prompt phase `{phase}`"),
                    hint,
                ));
            }
            let ends_too_early = |pair: &&[Spanned<Step>]| {
                pair[0].get_ref().calls().is_empty() && !pair[1].get_ref().after_reminder
            };
            for step in steps.windows(2).filter(ends_too_early).map(|pair| &pair[0]) {
                let hint = "put its `say` into the next step";
                faults.push(document.fault(
                    step.span(),
                    "this step calls no tool, so it would end the turn",
                    hint,
                ));
            }
            for step in
                steps.iter().filter(|step| step.get_ref().input.is_some() && step.get_ref().tool.is_none())
            {
                faults.push(document.fault(step.span(), "this step has an `input` but no `tool`", ""));
            }
        }
        faults
    }

    fn turn_for(&self, prompt: &str) -> Option<&Turn> {
        self.turn.iter().map(Spanned::get_ref).find(|turn| {
            // What stands for a path or an id is not in the prompt as it is written here.
            let parts = turn.subagent.as_deref().map(|text| pattern!(r"\{\{ ?[a-z.]+ ?\}\}").split(text));
            parts.is_some_and(|mut parts| parts.all(|part| prompt.contains(part)))
        })
    }

    /// Whether it has a turn for a subagent with this prompt.
    pub(super) fn knows(&self, prompt: &str) -> bool {
        self.turn_for(prompt).is_some()
    }

    /// The step for response `number` to a prompt of autopilot's, or else to a subagent's `prompt`.
    pub(super) fn step(&self, cue: Option<&PromptMarker>, prompt: &str, number: usize) -> Step {
        let turns = || self.turn.iter().map(Spanned::get_ref);
        let turn = match cue {
            Some(cue) => {
                let (general, attempt) = (cue.phase.without_items(), NonZeroU32::new(cue.attempt));
                let wanted =
                    [(&cue.phase.0, attempt), (&cue.phase.0, None), (&general, attempt), (&general, None)];
                wanted.into_iter().find_map(|(phase, attempt)| {
                    turns().find(|turn| {
                        turn.phase.as_ref().map(Spanned::get_ref) == Some(phase) && turn.attempt == attempt
                    })
                })
            }
            None => self.turn_for(prompt),
        };
        match turn {
            Some(turn) => turn.steps.get(number).map(|step| step.get_ref().clone()).unwrap_or_default(),
            None => Step::saying("The rehearsal script has no turn for this prompt, so nothing was done."),
        }
    }
}

impl Step {
    pub fn saying(text: &str) -> Self {
        Self { say: Some(text.to_owned()), ..Self::default() }
    }

    /// Each tool's name and input. Several make one batch.
    pub fn calls(&self) -> Vec<(&str, Value)> {
        let verdict = |status| json!({ "status": status, "summary": self.say.as_deref().unwrap_or_default(), "findings": self.findings });
        let calls = [
            self.write
                .as_ref()
                .map(|file| ("Write", json!({ "file_path": file.path, "content": file.content }))),
            self.bash.as_ref().map(|command| ("Bash", json!({ "command": command }))),
            self.tool.as_deref().map(|name| (name, json!(self.input.clone().unwrap_or_default()))),
            self.outputs.as_ref().map(|values| ("mcp__autopilot__outputs", json!({ "values": values }))),
            self.verdict.map(|status| ("mcp__autopilot__verdict", verdict(status))),
        ];
        calls.into_iter().flatten().collect()
    }
}

/// Fills in `{{ name }}` for each of `fillings`. Any other braces are the script's own.
pub fn fill_in(value: &mut Value, fillings: &[(&str, String)]) {
    match value {
        Value::String(text) => {
            for (name, filling) in fillings {
                *text = text
                    .replace(&format!("{{{{ {name} }}}}"), filling)
                    .replace(&format!("{{{{{name}}}}}"), filling);
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| fill_in(item, fillings)),
        Value::Object(fields) => fields.values_mut().for_each(|field| fill_in(field, fillings)),
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}
