//! Typed values that a phase hands to later ones.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use crate::text;

/// They reach commands as variables, and the kernel limits those.
const MAX_BYTES: usize = 64 << 10;
const FAULTS_NAMED: usize = 10;

pub type Outputs = Map<String, Value>;

/// The JSON Schema of each output, by its name. All must be given.
#[derive(Debug, Default)]
pub struct Declared(pub BTreeMap<String, Value>);

/// The variable through which commands get an output.
pub fn output_variable(phase: &str, name: &str) -> String {
    format!("AUTOPILOT_OUTPUT_{phase}_{name}").to_uppercase().replace('-', "_")
}

/// Text as it is, and any other value as JSON.
pub fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

impl Declared {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The error names what is wrong, for whoever gave the values to correct them by.
    pub fn accept(&self, given: Outputs) -> Result<Outputs, String> {
        if serde_json::json!(given).to_string().len() > MAX_BYTES {
            return Err(format!("the outputs are larger than {} KiB", MAX_BYTES >> 10));
        }
        let unknown = given.keys().filter(|name| !self.0.contains_key(*name)).map(|name| {
            let hint = text::suggest(name, self.0.keys().map(String::as_str));
            format!("there is no output `{}` ({hint})", text::one_line(name, 64))
        });
        let mut faults: Vec<String> = unknown.collect();
        for (name, schema) in &self.0 {
            match (given.get(name), jsonschema::validator_for(schema)) {
                (None, _) => faults.push(format!("`{name}` is missing")),
                (Some(Value::String(text)), _) if text.contains('\0') => {
                    faults.push(format!("`{name}` holds a NUL"))
                }
                (Some(value), Ok(validator)) => faults.extend(validator.iter_errors(value).map(|error| {
                    format!("`{name}{}`: {}", error.instance_path(), error.masked_with("the value"))
                })),
                (Some(_), Err(error)) => faults.push(format!("`{name}`: {error}")),
            }
        }
        if faults.is_empty() { Ok(given) } else { Err(text::some_of(&faults, FAULTS_NAMED)) }
    }

    /// Reads what a command wrote: one JSON object, or lines of `name=value`.
    pub fn read(&self, written: &str) -> Result<Outputs, String> {
        if written.trim_start().starts_with('{') {
            return self.accept(serde_json::from_str(written).map_err(|error| format!("not JSON: {error}"))?);
        }
        let mut given = Outputs::new();
        for line in written.lines().filter(|line| !line.trim().is_empty()) {
            let (name, value) = line
                .split_once('=')
                .ok_or_else(|| format!("`{}` is not of the form name=value", text::one_line(line, 80)))?;
            let (name, text) = (name.trim(), Value::from(value.trim()));
            // `n=1` is a number, unless the schema asks for text.
            let fits =
                |value: &Value| self.0.get(name).is_some_and(|schema| jsonschema::is_valid(schema, value));
            let parsed = serde_json::from_str(value).ok().filter(|_| !fits(&text));
            given.insert(name.to_owned(), parsed.unwrap_or(text));
        }
        self.accept(given)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn declared() -> Declared {
        let schemas = json!({ "n": { "type": "integer" }, "tag": { "type": "string" }, "all": { "type": "array", "items": { "type": "string" } } });
        Declared(serde_json::from_value(schemas).unwrap())
    }

    #[test]
    fn lines_and_json_give_the_same_values() {
        let expected = json!({ "n": 1, "tag": "2", "all": ["a=b"] });
        for written in ["n=0\n\nn = 1\ntag=2\nall=[\"a=b\"]\n", &format!("\n{expected:#}")] {
            assert_eq!(json!(declared().read(written).unwrap()), expected);
        }
    }

    #[test]
    fn every_fault_is_named() {
        assert_eq!(
            declared().read("n=one\ntga=x\nall=[1]").unwrap_err(),
            "there is no output `tga` (did you mean `tag`?), `all/0`: the value is not of type \"string\", \
             `n`: the value is not of type \"integer\", `tag` is missing"
        );
        assert!(declared().read(&format!("tag={}", "x".repeat(MAX_BYTES))).unwrap_err().contains("64 KiB"));
    }
}
