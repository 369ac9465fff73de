//! Reads a TOML file that a person wrote, and finds all of its faults in one pass.
//!
//! Serde stops at the first fault. So unknown keys are found beforehand, against the type's own JSON
//! Schema, and a value of the wrong kind is reported, dropped, and the rest read again.

mod diagnostic;
mod duration;
mod tables;

use std::ops::Range;
use std::sync::Arc;

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::{DeserializeOwned, IntoDeserializer};
use serde_json::Value;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

pub use self::diagnostic::{Diagnostic, Diagnostics};
pub use self::duration::Period;
use self::tables::Tables;
use crate::text;

/// Reading starts over after each wrong value, so their number is capped.
const MAX_WRONG_VALUES: usize = 20;

/// A file's text, and the name under which messages point to it.
#[derive(Clone, Debug)]
pub struct Document {
    pub name: Arc<str>,
    pub text: Arc<str>,
}

/// What could be read of a document.
pub struct Reading<T> {
    pub value: T,
    /// Whether nothing had to be dropped. If something was, a missing key may be no fault of its own.
    pub whole: bool,
}

impl Document {
    pub fn new(name: &str, text: &str) -> Self {
        Self { name: name.into(), text: text.into() }
    }

    pub fn fault(
        &self,
        span: Range<usize>,
        message: impl Into<String>,
        hint: impl Into<String>,
    ) -> Diagnostic {
        Diagnostic { document: self.clone(), span, message: message.into(), hint: hint.into() }
    }

    /// Reads a `T`, adding to `faults`. `None` means that too little was left to check any further.
    pub fn read<T: DeserializeOwned + JsonSchema>(&self, faults: &mut Vec<Diagnostic>) -> Option<Reading<T>> {
        let (mut root, errors) = DeTable::parse_recoverable(&self.text);
        if !errors.is_empty() {
            faults.extend(self.syntax_faults(&errors));
            return None;
        }
        let schema = schema::<T>();
        let mut keys = Keys { document: self, tables: Tables(&schema), faults, dropped: false };
        keys.in_table(root.get_mut(), &schema);
        let mut whole = !keys.dropped;
        for _ in 0..MAX_WRONG_VALUES {
            let error = match T::deserialize(root.clone().into_deserializer()) {
                Ok(value) => return Some(Reading { value, whole }),
                Err(error) => error,
            };
            let span = error.span().unwrap_or_default();
            let key = drop_value(root.get_mut(), &span);
            faults.push(match &key {
                Some(key) => self.fault(
                    span,
                    format!("`{key}` has a wrong value"),
                    in_plain_words(key, error.message(), Tables(&schema)),
                ),
                None => self.fault(span, error.message(), ""),
            });
            key?;
            whole = false;
        }
        None
    }

    /// One slip can upset the parser several times in a line; the first complaint is the useful one.
    fn syntax_faults(&self, errors: &[toml::de::Error]) -> Vec<Diagnostic> {
        let mut faults: Vec<Diagnostic> = errors
            .iter()
            .map(|error| {
                self.fault(error.span().unwrap_or_default(), "this is not valid TOML", error.message())
            })
            .collect();
        faults.sort_by_key(|fault| fault.span.start);
        faults.dedup_by(|later, first| {
            self.text.get(first.span.start..later.span.start).is_some_and(|between| !between.contains('\n'))
        });
        faults
    }
}

/// Serde names what it found and what it expected by their types in Rust.
fn in_plain_words(key: &str, message: &str, tables: Tables<'_>) -> String {
    if message == "wanted string or table" {
        return "it must be one of the allowed words, in quotes".to_owned();
    }
    let Some((found, expected)) = message.rsplit_once(", expected ") else { return message.to_owned() };
    let is_whole_number = pattern!(r"^(a nonzero )?[ui](8|16|32|64|size)$").is_match(expected);
    let wanted = match expected {
        "f64" => "a number, without quotes",
        "a sequence" if let Some(header) = tables.header_of_list(key) => {
            return format!("it must be a list of tables: start each one with `[[{header}]]`");
        }
        "a sequence" => "a list, in [brackets]",
        "a boolean" => "true or false, without quotes",
        "a string" | "path string" => "text, in quotes",
        "a map" => "a table",
        _ if expected.starts_with("struct ") => "a table",
        _ if is_whole_number && expected.starts_with("a nonzero") => "a whole number from 1, without quotes",
        _ if is_whole_number => "a whole number from 0, without quotes",
        _ => expected,
    };
    match found.strip_prefix("unknown variant ") {
        Some(word) => format!("{word} is not allowed here; it must be {wanted}"),
        None => format!("it must be {wanted}"),
    }
}

/// The JSON Schema of a document type, in draft 7, which editors know best.
pub fn schema<T: JsonSchema>() -> Value {
    SchemaSettings::draft07().into_generator().into_root_schema_for::<T>().to_value()
}

/// Reports unknown keys. A near miss is read as the key that was meant, so that it causes no second fault.
struct Keys<'a> {
    document: &'a Document,
    tables: Tables<'a>,
    faults: &'a mut Vec<Diagnostic>,
    dropped: bool,
}

impl<'a> Keys<'a> {
    fn in_value(&mut self, value: &mut DeValue<'_>, schema: &'a Value) {
        match value {
            DeValue::Table(table) => self.in_table(table, schema),
            DeValue::Array(items) => {
                if let Some(item_schema) = self.tables.keyword(schema, "items") {
                    for item in items.iter_mut() {
                        self.in_value(item.get_mut(), item_schema);
                    }
                }
            }
            _ => {}
        }
    }

    fn in_table(&mut self, table: &mut DeTable<'_>, schema: &'a Value) {
        let Some(known) = self.tables.keyword(schema, "properties").and_then(Value::as_object) else {
            if let Some(entry_schema) = self.tables.keyword(schema, "additionalProperties") {
                for (_, value) in table.iter_mut() {
                    self.in_value(value.get_mut(), entry_schema);
                }
            }
            return;
        };
        let names = || known.keys().map(String::as_str);
        let present: Vec<&str> = names().filter(|&name| table.contains_key(name)).collect();
        for (mut key, mut value) in std::mem::take(table) {
            let name = key.get_ref().to_string();
            if !known.contains_key(&name) {
                let right_place = self.tables.right_place_of(&name, schema);
                // `write` is more likely `writes` misspelt than a key of another table. `model` is not `mode`.
                let is_typo = |meant: &&str| right_place.is_none() || meant.strip_suffix('s') == Some(&name);
                let meant =
                    text::nearest(&name, names()).filter(|meant| is_typo(meant) && !present.contains(meant));
                let hint = match right_place {
                    Some(place) if meant.is_none() => place,
                    _ => text::suggest(&name, names()),
                };
                self.faults.push(self.document.fault(key.span(), format!("unknown key `{name}`"), hint));
                let Some(meant) = meant else {
                    self.dropped = true;
                    continue;
                };
                key = Spanned::new(key.span(), meant.to_owned().into());
            }
            self.in_value(value.get_mut(), &known[key.get_ref().as_ref()]);
            table.insert(key, value);
        }
    }
}

/// Removes the innermost entry whose value holds `span`, and names its key.
fn drop_value(table: &mut DeTable<'_>, span: &Range<usize>) -> Option<String> {
    fn within(value: &mut DeValue<'_>, span: &Range<usize>) -> Option<String> {
        match value {
            DeValue::Table(table) => drop_value(table, span),
            DeValue::Array(items) => items.iter_mut().find_map(|item| within(item.get_mut(), span)),
            _ => None,
        }
    }
    if let Some(key) = table.iter_mut().find_map(|(_, value)| within(value.get_mut(), span)) {
        return Some(key);
    }
    let holds = |outer: Range<usize>| outer.start <= span.start && span.end <= outer.end;
    let key = table.iter().find(|(_, value)| holds(value.span()))?.0.get_ref().to_string();
    table.remove(key.as_str());
    Some(key)
}
