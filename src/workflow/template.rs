//! Prompts and paths with `{{ names }}` in them, and conditions. A template renders once, so a value stays text.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use minijinja::machinery::{Token, tokenize};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, ErrorKind, UndefinedBehavior};
use serde_json::{Value, json};

use super::{EVIDENCE_DIR, Input, Inputs, Outputs, phase_dir};
use crate::document::{Diagnostic, Document};
use crate::text;

/// Enough for a prompt that lists every item, and too little for a runaway loop.
const FUEL: u64 = 1_000_000;

/// Of one tag. Each operator, filter and `elif` of a chain takes a frame of the stack, and Jinja bounds only brackets.
const MAX_TOKENS: usize = 500;

const STATUSES: [&str; 4] = ["passed", "skipped", "failed", "pending"];

#[derive(Clone, Debug, PartialEq)]
pub struct Template {
    text: String,
    names: BTreeSet<String>,
}

/// An expression that decides whether a phase runs.
#[derive(Debug)]
pub struct Condition(Template);

/// What a template can name.
#[derive(Clone, Default)]
pub struct Values {
    pub goal: String,
    pub run_id: String,
    pub phase: String,
    /// The phase's directory within the run's evidence.
    pub dir: String,
    /// Where the phases of its workflow have theirs, if that is not the run's own. It starts with a slash.
    pub within: String,
    pub inputs: Inputs,
    pub item: Option<String>,
    /// Of earlier phases, by their names.
    pub outputs: Outputs,
    pub status: BTreeMap<String, &'static str>,
    /// No phase has run yet, so a template that needs the results of one is left as it is written.
    pub is_ahead: bool,
    /// An object with more names, which only one kind of template has.
    pub more: Value,
}

impl Values {
    fn json(&self) -> Value {
        let Self { goal, run_id, phase, dir, within, inputs, item, outputs, status, .. } = self;
        let mut values = json!({
            "goal": goal,
            "run": { "id": run_id, "dir": format!("{EVIDENCE_DIR}/{run_id}{within}") },
            "phase": { "name": phase, "dir": phase_dir(run_id, dir) },
            "inputs": inputs,
            "outputs": outputs,
            "status": status,
        });
        if let Some(item) = item {
            values["item"] = json!(item);
        }
        for (name, value) in self.more.as_object().into_iter().flatten() {
            values[name] = value.clone();
        }
        values
    }
}

fn environment() -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_fuel(Some(FUEL));
    environment
}

/// Refuses what is too long to parse safely. Any other fault is the parser's to name.
fn within_bounds(text: &str, is_expression: bool) -> Result<(), minijinja::Error> {
    let (mut in_tag, mut elifs) = (0, 0);
    for (token, _) in tokenize(text, is_expression, SyntaxConfig::default()).map_while(Result::ok) {
        match token {
            Token::VariableStart | Token::VariableEnd | Token::BlockStart | Token::BlockEnd => in_tag = 0,
            Token::TemplateData(_) => {}
            Token::Ident("elif") => elifs += 1,
            _ => in_tag += 1,
        }
        if in_tag + elifs > MAX_TOKENS {
            let problem = format!("an expression has more than {MAX_TOKENS} names and operators");
            return Err(minijinja::Error::new(ErrorKind::SyntaxError, problem));
        }
    }
    Ok(())
}

/// Where a template is written, and a sample of all that it may name there.
pub(super) struct Location<'a> {
    pub document: &'a Document,
    pub span: Range<usize>,
    pub sample: &'a Values,
    pub faults: &'a mut Vec<Diagnostic>,
}

impl Location<'_> {
    /// The value may be written with escapes, so a part of it is found by its text, not by its offset.
    fn fault(&mut self, part: &str, message: String, hint: impl Into<String>) {
        let (start, written) = (self.span.start, &self.document.text[self.span.clone()]);
        let in_braces = |at: &usize| written[..*at].rfind('{') > written[..*at].rfind('}');
        let places = || written.match_indices(part).map(|(at, _)| at);
        let at = places().find(in_braces).or_else(|| places().next());
        let span = at.map_or(self.span.clone(), |at| start + at..start + at + part.len());
        self.faults.push(self.document.fault(span, message, hint));
    }

    /// `names` are those that the text uses, if it parses. `try_out` runs it on the sample.
    fn check(
        &mut self,
        (text, kind, hint): (&str, &str, &str),
        names: Result<BTreeSet<String>, minijinja::Error>,
        try_out: impl Fn(&Template, &Values) -> Option<minijinja::Error>,
    ) -> Template {
        let (names, error) = names.map_or_else(|error| (BTreeSet::new(), Some(error)), |names| (names, None));
        let (template, before) = (Template { text: text.to_owned(), names }, self.faults.len());
        let (sample, environment) = (self.sample.json(), environment());
        for name in template.names.iter().filter(|name| !environment.globals().any(|(it, _)| it == *name)) {
            if let Some(hint) = unknown(name, &sample) {
                self.fault(name, format!("unknown template name `{name}`"), hint);
            }
        }
        // The parser does not follow a name through brackets.
        for found in pattern!(r#"\b(?:outputs|status|inputs)(?:\.[[:word:]]+|\[\s*['"][^'".]+['"]\s*\])+"#)
            .find_iter(text)
        {
            let name = pattern!(r#"\[\s*['"]([^'".]+)['"]\s*\]"#).replace_all(found.as_str(), ".$1");
            let is_code =
                template.names.contains(name.split('.').next().unwrap_or_default()) || template.uses(&name);
            if let Some(hint) = unknown(&name, &sample).filter(|_| is_code && name != found.as_str()) {
                self.fault(found.as_str(), format!("unknown template name `{name}`"), hint);
            }
        }
        let compared = pattern!(r#"\bstatus(?:\.[[:word:]]+|\[[^\]]+\])\s*[!=]=\s*['"]([^'"]*)['"]"#)
            .captures_iter(text);
        for (_, [word]) in compared
            .map(|it| it.extract())
            .filter(|(_, [word])| template.uses("status") && !STATUSES.contains(word))
        {
            self.fault(word, format!("no phase has the status `{word}`"), text::suggest(word, STATUSES));
        }
        // No output has a value yet, so only a fault that no value would fix counts against its use.
        let counts = |error: &minijinja::Error| {
            use ErrorKind::{OutOfFuel, UnknownFilter, UnknownFunction, UnknownTest};
            !template.uses("outputs")
                || matches!(error.kind(), OutOfFuel | UnknownFilter | UnknownFunction | UnknownTest)
        };
        let tried =
            || try_out(&template, self.sample).filter(|error| self.faults.len() == before && counts(error));
        if let Some(error) = error.or_else(tried) {
            let line = text.lines().nth(error.line().unwrap_or(1).saturating_sub(1)).unwrap_or_default();
            let problem = error.detail().map_or_else(|| error.kind().to_string(), str::to_owned);
            self.fault(line.trim(), format!("wrong {kind}: {problem}"), hint);
        }
        template
    }
}

/// A hint, if the dotted `name` leads nowhere in `sample`. Anything may lie below a value that is not known yet.
fn unknown(name: &str, sample: &Value) -> Option<String> {
    let (mut at, mut way) = (sample, String::new());
    for part in name.split('.') {
        if at.is_null() {
            return None;
        }
        let Some(next) = at.get(part) else {
            let known: Vec<String> =
                at.as_object().into_iter().flatten().map(|(key, _)| way.clone() + key).collect();
            let known = known.iter().map(String::as_str);
            return Some(match (way.as_str(), part, text::nearest(&(way.clone() + part), known.clone())) {
                ("", "item", _) => "only a phase with `for_each` has an item".to_owned(),
                ("outputs." | "status.", _, None) => "no phase of that name runs before this one".to_owned(),
                _ => text::suggest(&(way.clone() + part), known),
            });
        };
        (at, way) = (next, format!("{way}{part}."));
    }
    None
}

impl Template {
    pub(super) fn compile(text: &str, mut location: Location<'_>) -> Self {
        let (text, environment) = (text.trim(), environment());
        let names = within_bounds(text, false)
            .and_then(|()| environment.template_from_str(text))
            .map(|it| it.undeclared_variables(true).into_iter().collect());
        let hint = "to keep braces as text, put them between {% raw %} and {% endraw %}";
        location.check((text, "template", hint), names, |template, sample| template.render(sample).err())
    }

    /// The template that is just this input.
    pub(super) fn of_input(name: &str) -> Self {
        Self { text: format!("{{{{ inputs.{name} }}}}"), names: [format!("inputs.{name}")].into() }
    }

    /// Whether it may use the dotted `name`: that, something in it, or what it lies in.
    pub fn uses(&self, name: &str) -> bool {
        self.names.iter().any(|used| used.split('.').zip(name.split('.')).all(|(a, b)| a == b))
    }

    /// Whether it may use what an earlier phase has given, or how that ended.
    pub fn uses_results(&self) -> bool {
        self.uses("outputs") || self.uses("status")
    }

    /// The text before any value is filled in.
    pub fn as_written(&self) -> &str {
        &self.text
    }

    pub fn render(&self, values: &Values) -> Result<String, minijinja::Error> {
        if values.is_ahead && self.uses_results() {
            return Ok(self.text.clone());
        }
        environment().render_str(&self.text, Serde(values.json()))
    }
}

impl Condition {
    pub(super) fn compile(text: &str, inputs: &BTreeMap<String, Input>, mut location: Location<'_>) -> Self {
        let text = text.trim();
        let text = text.strip_prefix("{{").and_then(|rest| rest.strip_suffix("}}")).unwrap_or(text).trim();
        let environment = environment();
        let names = within_bounds(text, true)
            .and_then(|()| environment.compile_expression(text))
            .map(|it| it.undeclared_variables(true).into_iter().collect());
        let hint = "write an expression, such as `outputs.plan.risky and inputs.mode != 'quick'`";
        Self(
            location.check((text, "condition", hint), names, |it, sample| {
                evaluate(&it.text, sample, inputs).err()
            }),
        )
    }

    pub fn template(&self) -> &Template {
        &self.0
    }

    /// `inputs` are those that the workflow declares.
    pub fn holds(&self, values: &Values, inputs: &BTreeMap<String, Input>) -> Result<bool, minijinja::Error> {
        evaluate(&self.0.text, values, inputs)
    }
}

fn evaluate(text: &str, values: &Values, inputs: &BTreeMap<String, Input>) -> Result<bool, minijinja::Error> {
    let mut json = values.json();
    // As text, "false" and "0" would be true.
    for (name, value) in &values.inputs {
        json["inputs"][name] =
            inputs.get(name).and_then(|input| input.typed(value)).unwrap_or_else(|| json!(value));
    }
    let value = environment().compile_expression(text)?.eval(Serde(json))?;
    if value.is_undefined() { Err(ErrorKind::UndefinedError.into()) } else { Ok(value.is_true()) }
}
