//! Compiles what passes between phases: outputs, conditions and the lists that phases fan out over.

use serde_json::{Value, json};
use toml::Spanned;

use super::{Compiler, is_word};
use crate::text;
use crate::workflow::{self, Declared, ForEach, List, Phase, PhaseId, Tolerance, Work, syntax};

impl Compiler<'_> {
    pub(super) fn outputs(&mut self, phase: &syntax::Phase) -> Declared {
        let mut declared = Declared::default();
        for (name, schema) in &phase.outputs {
            let schema = if schema.is_string() { json!({ "type": schema }) } else { schema.clone() };
            if !is_word(name.get_ref()) {
                self.fault(
                    name.span(),
                    format!("`{name}` is not a valid name for an output"),
                    super::WORD_RULE,
                );
            } else if name.get_ref() == "item" && phase.for_each.is_some() {
                self.fault(
                    name.span(),
                    "the name `item` is taken: the outputs of each item have that field already",
                    "choose another name",
                );
            } else if declared.0.keys().any(|known| known.eq_ignore_ascii_case(name.get_ref())) {
                self.fault(name.span(), format!("there are two outputs named `{name}`"), "rename one");
            } else if !schema.is_object() || jsonschema::validator_for(&schema).is_err() {
                let hint = "give a JSON Schema, or one of \"string\", \"integer\", \"number\", \"boolean\", \"array\", \"object\"";
                self.fault(name.span(), format!("output `{name}` has no valid type"), hint);
            } else if let Some(keyword) = unknown_keyword(&schema) {
                let hint = text::suggest(keyword, KEYWORDS.split(' '));
                self.fault(name.span(), format!("output `{name}` has the unknown keyword `{keyword}`"), hint);
            }
            declared.0.insert(name.get_ref().clone(), schema);
        }
        if phase.prompt.is_none() && phase.prompt_file.is_none() && phase.run.is_none() {
            let first = phase.outputs.keys().next().map(Spanned::span);
            self.refuse_keys("a phase without a prompt or a command", [("outputs", first)]);
        }
        declared
    }

    /// `earlier` are the phases that this one comes after.
    pub(super) fn for_each(
        &mut self,
        phase: &syntax::Phase,
        earlier: &[(PhaseId, &Phase)],
    ) -> Option<ForEach> {
        let Some(written) = &phase.for_each else {
            let tolerance = phase.max_failures.as_ref().map(Spanned::span);
            self.refuse_keys("a phase without `for_each`", [("max_failures", tolerance)]);
            return None;
        };
        let list = self.list(written, earlier).unwrap_or_else(|hint| {
            self.fault(written.span(), "`for_each` has a wrong value", hint);
            List::Given(Vec::new())
        });
        let tolerance = phase.max_failures.as_ref().and_then(|written| {
            let percent = || written.get_ref().as_str()?.trim().strip_suffix('%')?.trim().parse().ok();
            let count = written.get_ref().as_u64().map(|count| Tolerance::Items(count as usize));
            count.or_else(|| percent().filter(|&percent| percent <= 100).map(Tolerance::Percent)).or_else(
                || {
                    self.fault(
                        written.span(),
                        "`max_failures` has a wrong value",
                        "expected a number, or \"10%\"",
                    );
                    None
                },
            )
        });
        Some(ForEach { list, tolerance: tolerance.unwrap_or(Tolerance::Items(0)) })
    }

    fn list(&mut self, written: &Spanned<Value>, earlier: &[(PhaseId, &Phase)]) -> Result<List, String> {
        const FORMS: &str =
            "expected a list, { glob = \"…\" }, { output = \"phase.name\" } or { run = \"…\" }";
        let (kind, text) = match written.get_ref() {
            Value::Array(given) if given.iter().any(|item| item.is_array() || item.is_object()) => {
                return Err("an item is text or a number".to_owned());
            }
            Value::Array(given) => {
                return workflow::items(given.iter().map(workflow::as_text)).map(List::Given);
            }
            Value::String(text) if text.trim_start_matches(['{', ' ']).starts_with("outputs.") => {
                ("output", text)
            }
            Value::String(text) => ("glob", text),
            Value::Object(table) => match Vec::from_iter(table).as_slice() {
                [(kind, Value::String(text))] => (kind.as_str(), text),
                _ => return Err(FORMS.to_owned()),
            },
            Value::Null | Value::Bool(_) | Value::Number(_) => return Err(FORMS.to_owned()),
        };
        let spanned = Spanned::new(written.span(), text.clone());
        match kind {
            "glob" => {
                let template = self.template(&spanned);
                template.render(&self.sample).map_or(Ok(()), |sample| workflow::glob(&sample).map(drop))?;
                Ok(List::Glob(template))
            }
            "output" => output(text.trim_matches(['{', ' ', '}']), earlier),
            "run" => Ok(List::Run(self.command(&spanned))),
            _ => Err(FORMS.to_owned()),
        }
    }
}

fn output(named: &str, earlier: &[(PhaseId, &Phase)]) -> Result<List, String> {
    let mut lists = Vec::new();
    for &(id, phase) in earlier.iter().filter(|(_, phase)| phase.for_each.is_none()) {
        let arrays = phase.outputs.0.iter().filter(|(_, schema)| schema["type"] == "array");
        lists.extend(arrays.map(|(name, _)| (format!("{}.{name}", phase.name), id, name)));
    }
    let named = named.strip_prefix("outputs.").filter(|rest| rest.contains('.')).unwrap_or(named);
    match lists.iter().find(|(known, ..)| known == named) {
        Some(&(_, phase, name)) => Ok(List::Output { phase, name: name.clone() }),
        None => Err(format!(
            "no earlier phase has an output `{named}` that is an array: {}",
            text::suggest(named, lists.iter().map(|(known, ..)| known.as_str()))
        )),
    }
}

/// The shape of what a phase hands on, with null for each value.
pub(super) fn sample_outputs(phase: &Phase) -> Value {
    match &phase.work {
        _ if phase.for_each.is_some() => Value::Null,
        Work::Workflow(call) => {
            call.workflow.phases.iter().map(|it| (&it.name, sample_outputs(it))).collect()
        }
        Work::Prompt(_) | Work::Command(_) | Work::OnlyChecks => {
            phase.outputs.0.keys().map(|name| (name, Value::Null)).collect()
        }
    }
}

const KEYWORDS: &str = "type enum const description title default examples format items prefixItems minItems \
    maxItems uniqueItems contains minContains maxContains properties patternProperties additionalProperties \
    propertyNames required dependentRequired dependentSchemas minProperties maxProperties unevaluatedItems \
    unevaluatedProperties pattern minLength maxLength minimum maximum exclusiveMinimum exclusiveMaximum multipleOf \
    allOf anyOf oneOf not if then else $ref $defs $schema $comment";

/// JSON Schema ignores a keyword that it doesn't know, so a slip in one would check nothing.
fn unknown_keyword(schema: &Value) -> Option<&str> {
    let own = schema.as_object()?.keys().find(|key| !KEYWORDS.split(' ').any(|known| known == *key));
    let properties = schema["properties"].as_object().into_iter().flat_map(|all| all.values());
    own.map(String::as_str).or_else(|| properties.chain([&schema["items"]]).find_map(unknown_keyword))
}
