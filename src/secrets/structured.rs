//! Takes secrets out of a structure, whichever of its fields they are in.
//!
//! Types say what is free text. Every string is, but for the name of a variant, a time, the string in a newtype such as
//! [`crate::facts::Tree`], and a field that is marked with [`crate::facts::verbatim`]. A short secret may occur in those
//! by chance, and the structure could not be read again without them.

use serde::Serialize;
use serde_content::{Data, Serializer, Value};

use super::Secrets;
use super::names::SHORTEST_SECRET;
use crate::facts::{Timestamp, VERBATIM};

impl Secrets {
    /// `structure` as JSON without its secrets, or `None` if it holds none.
    pub fn redact_structure(&self, structure: &impl Serialize) -> Option<serde_json::Value> {
        let mut value =
            Serializer::new().human_readable().serialize(structure).expect("any structure has a content");
        self.redact_value(&mut value).then(|| serde_json::json!(value))
    }

    /// Says whether anything was changed.
    fn redact_value(&self, value: &mut Value<'_>) -> bool {
        match value {
            Value::String(text) if self.appear_in(text) && text.parse::<Timestamp>().is_err() => {
                *text = self.redact(text).into_owned().into();
                true
            }
            Value::Seq(values) | Value::Tuple(values) => self.redact_each(values),
            Value::Option(value) => self.redact_each(value.as_deref_mut()),
            Value::Map(entries) => {
                // A key may be the name of a field, which a short secret must not change.
                let holds_long_secret = |key: &Value<'_>| matches!(key, Value::String(key) if self.spans(key).iter().any(|it| it.len() >= SHORTEST_SECRET));
                let free = entries
                    .iter_mut()
                    .flat_map(|(key, value)| [holds_long_secret(key).then_some(key), Some(value)]);
                self.redact_each(free.flatten())
            }
            Value::Struct(it)
                if it.name == VERBATIM || matches!(it.data, Data::NewType { value: Value::String(_) }) =>
            {
                false
            }
            Value::Struct(it) => self.redact_data(&mut it.data),
            Value::Enum(it) => self.redact_data(&mut it.data),
            Value::String(_)
            | Value::Unit
            | Value::Bool(_)
            | Value::Number(_)
            | Value::Char(_)
            | Value::Bytes(_) => false,
        }
    }

    fn redact_data(&self, data: &mut Data<'_>) -> bool {
        match data {
            Data::Unit => false,
            Data::NewType { value } => self.redact_value(value),
            Data::Tuple { values } => self.redact_each(values),
            Data::Struct { fields } => self.redact_each(fields.iter_mut().map(|(_, value)| value)),
        }
    }

    fn redact_each<'a, 'b: 'a>(&self, values: impl IntoIterator<Item = &'a mut Value<'b>>) -> bool {
        values.into_iter().fold(false, |changed, value| self.redact_value(value) | changed)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::facts::{self, ClaimStatus, Tree};

    #[test]
    fn types_and_not_the_names_of_fields_say_what_is_redacted() {
        #[derive(Serialize)]
        struct Sample {
            tree: Tree,
            status: ClaimStatus,
            at: Timestamp,
            #[serde(serialize_with = "facts::verbatim")]
            id: String,
            name: String,
            free: serde_json::Value,
        }
        let names = ["A", "B", "C"].map(String::from);
        let secrets =
            Secrets::new(&names, names.clone().into_iter().zip(["a", "1", "Tr0ub4dor"].map(String::from)));
        let free = json!({ "tree": ["a"], "Tr0ub4dor": 1 });
        let (tree, at) = (Tree("a1".into()), Timestamp::UNIX_EPOCH);
        let sample = Sample { tree, status: ClaimStatus::Pass, at, id: "a".into(), name: "a".into(), free };
        assert_eq!(
            secrets.redact_structure(&sample).unwrap(),
            json!({ "tree": "a1", "status": "pass", "at": "1970-01-01T00:00:00Z", "id": "a", "name": "[redacted]",
                    "free": { "tree": ["[redacted]"], "[redacted]": 1 } })
        );
    }
}
