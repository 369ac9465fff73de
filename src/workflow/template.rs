//! Prompts and paths with `{{ names }}` in them. A template renders once, so a value stays text.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, UndefinedBehavior};
use serde_json::json;

use super::{EVIDENCE_DIR, phase_dir};
use crate::document::{Diagnostic, Document};
use crate::text;

/// Enough for any prompt, and too little for a runaway loop.
const FUEL: u64 = 100_000;

#[derive(Debug)]
pub struct Template {
    text: String,
    names: BTreeSet<String>,
}

/// What a template can name.
#[derive(Clone, Copy)]
pub struct Values<'a> {
    pub goal: &'a str,
    pub run_id: &'a str,
    pub phase: &'a str,
    pub inputs: &'a BTreeMap<String, String>,
}

const FIXED_NAMES: &[&str] = &["goal", "run.id", "run.dir", "phase.name", "phase.dir"];

fn environment() -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_fuel(Some(FUEL));
    environment
}

impl Template {
    /// Checks `text`, which stands at `span` of `document`. `inputs` holds a sample of each input.
    pub(super) fn compile(
        text: &str,
        (document, span): (&Document, Range<usize>),
        inputs: &BTreeMap<String, String>,
        faults: &mut Vec<Diagnostic>,
    ) -> Self {
        let mut template = Self { text: text.trim().to_owned(), names: BTreeSet::new() };
        // The value may be written with escapes, so a part of it is found by its text, not by its offset.
        let find = |part: &str| {
            let written = &document.text[span.clone()];
            let in_braces = |at: &usize| written[..*at].rfind('{') > written[..*at].rfind('}');
            let places = || written.match_indices(part).map(|(at, _)| at);
            let at = places().find(in_braces).or_else(|| places().next());
            at.map_or(span.clone(), |at| span.start + at..span.start + at + part.len())
        };
        let broken = |error: minijinja::Error| {
            let line =
                text.trim().lines().nth(error.line().unwrap_or(1).saturating_sub(1)).unwrap_or_default();
            let problem = error.detail().map_or_else(|| error.kind().to_string(), str::to_owned);
            let hint = "to keep braces as text, put them between {% raw %} and {% endraw %}";
            document.fault(find(line.trim()), format!("wrong template: {problem}"), hint)
        };
        let environment = environment();
        match environment.template_from_str(&template.text) {
            Ok(parsed) => template.names = parsed.undeclared_variables(true).into_iter().collect(),
            Err(error) => faults.push(broken(error)),
        }
        let mut known: Vec<String> = FIXED_NAMES.iter().map(|&name| name.to_owned()).collect();
        known.extend(inputs.keys().map(|name| format!("inputs.{name}")));
        let is_known = |name: &str| {
            known.iter().any(|known| known == name || known.split('.').next() == Some(name))
                || environment.globals().any(|(global, _)| global == name)
        };
        let before = faults.len();
        for name in template.names.iter().filter(|name| !is_known(name)) {
            let hint = text::suggest(name, known.iter().map(String::as_str));
            faults.push(document.fault(find(name), format!("unknown template name `{name}`"), hint));
        }
        if faults.len() == before {
            let sample = Values { goal: "goal", run_id: "run", phase: "phase", inputs };
            faults.extend(template.render(sample).err().map(broken));
        }
        template
    }

    pub fn uses(&self, name: &str) -> bool {
        self.names.contains(name)
    }

    /// The text before any value is filled in.
    pub fn as_written(&self) -> &str {
        &self.text
    }

    pub fn render(
        &self,
        Values { goal, run_id, phase, inputs }: Values<'_>,
    ) -> Result<String, minijinja::Error> {
        let values = json!({
            "goal": goal,
            "run": { "id": run_id, "dir": format!("{EVIDENCE_DIR}/{run_id}") },
            "phase": { "name": phase, "dir": phase_dir(run_id, phase) },
            "inputs": inputs,
        });
        environment().render_str(&self.text, Serde(values))
    }
}
