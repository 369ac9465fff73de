//! The tables that a document may have, as its JSON Schema describes them.

use serde_json::Value;

/// How deep the right place of a misplaced key is looked for.
const DEEPEST_TABLE: usize = 4;

/// The schema of a whole document.
#[derive(Clone, Copy)]
pub struct Tables<'a>(pub &'a Value);

impl<'a> Tables<'a> {
    /// Says where the key `name` belongs, if it is one that only does not belong in a table of the kind `schema`.
    pub fn right_place_of(&self, name: &str, schema: &'a Value) -> Option<String> {
        // A key inside a list of tables can't be written with dots.
        let near = self.places_of(name, schema).into_iter().filter(|place| !place.contains('['));
        let dotted = Vec::from_iter(near.take(3).map(|place| format!("`{place}.{name}`")));
        if !dotted.is_empty() {
            return Some(format!("write it as {}", dotted.join(" or ")));
        }
        let tables =
            Vec::from_iter(self.places_of(name, self.0).into_iter().take(3).map(|place| match &*place {
                "" => "at the top of the file, before any table".to_owned(),
                _ if place.ends_with("[]") => format!("under `[[{}]]`", place.replace("[]", "")),
                _ => format!("under `[{}]`", place.replace("[]", "")),
            }));
        (!tables.is_empty()).then(|| format!("it belongs {}", tables.join(", or ")))
    }

    /// The header, such as `phase.check`, of the list of tables that is named `key`.
    pub fn header_of_list(&self, key: &str) -> Option<String> {
        let list = format!("{key}[]");
        let (path, _) =
            self.within(self.0).into_iter().find(|(path, _)| path.rsplit('.').next() == Some(&list))?;
        Some(path.replace("[]", ""))
    }

    /// The paths of the tables within `schema` that have the key `name`.
    fn places_of(&self, name: &str, schema: &'a Value) -> Vec<String> {
        self.within(schema)
            .into_iter()
            .filter(|(_, keys)| keys.contains_key(name))
            .map(|(path, _)| path)
            .collect()
    }

    /// The path and the keys of each table within `schema`, the nearest first. A list is marked with `[]`.
    fn within(&self, schema: &'a Value) -> Vec<(String, &'a serde_json::Map<String, Value>)> {
        let (mut found, mut tables) = (Vec::new(), vec![(String::new(), schema)]);
        for _ in 0..DEEPEST_TABLE {
            tables.sort_by(|(a, _), (b, _)| a.cmp(b));
            for (path, table) in std::mem::take(&mut tables) {
                let Some(keys) = self.keyword(table, "properties").and_then(Value::as_object) else {
                    let entry = self.keyword(table, "additionalProperties");
                    tables.extend(entry.map(|entry| (format!("{path}.NAME"), entry)));
                    continue;
                };
                found.push((path.trim_start_matches('.').to_owned(), keys));
                tables.extend(keys.iter().map(|(key, inner)| match self.keyword(inner, "items") {
                    Some(item) => (format!("{path}.{key}[]"), item),
                    None => (format!("{path}.{key}"), inner),
                }));
            }
        }
        found
    }

    /// Looks a keyword up through references and through the alternatives of an optional value.
    pub fn keyword(&self, schema: &'a Value, keyword: &str) -> Option<&'a Value> {
        if let Some(reference) = schema["$ref"].as_str() {
            return self.keyword(self.0.pointer(reference.trim_start_matches('#'))?, keyword);
        }
        let mut alternatives = ["allOf", "anyOf"].iter().filter_map(|list| schema[list].as_array()).flatten();
        schema.get(keyword).or_else(|| alternatives.find_map(|choice| self.keyword(choice, keyword)))
    }
}
