//! The `---` block at the top of a Markdown file, as people write it.
//!
//! Most published blocks are not valid YAML: a description holds `: `, or examples that run on over unindented
//! lines. So the block is cut into fields by its lines, and each value is read as YAML only where it is YAML.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;

/// Keys that start a field even within an example, so that one left open can't swallow a restriction.
const SURE_KEYS: &[&str] = &["name", "tools", "allowedtools", "disallowedtools", "model"];
/// What looks like a key in a description, and is a line of its examples.
const SPEAKERS: &[&str] = &["user", "assistant", "context", "example", "examples", "commentary"];

pub struct Page<'a> {
    /// What follows each key's colon. Keys are in lower case, without `-` and `_`.
    fields: BTreeMap<String, String>,
    pub body: &'a str,
}

impl<'a> Page<'a> {
    pub fn parse(text: &'a str) -> Result<Self, String> {
        let Some(opening) = pattern!(r"(?s)\A\s*(?:<!--.*?-->\s*)*?---+[ \t]*\n").find(text) else {
            return Ok(Self { fields: BTreeMap::new(), body: text.trim() });
        };
        let rest = &text[opening.end()..];
        let closing =
            pattern!(r"(?m)^---+[ \t]*$").find(rest).ok_or("its front matter has no closing `---`")?;
        Ok(Self { fields: fields(&rest[..closing.start()])?, body: rest[closing.end()..].trim() })
    }

    fn raw(&self, key: &str) -> Option<&str> {
        self.fields.get(key).map(String::as_str).filter(|raw| !raw.trim().is_empty())
    }

    pub fn has(&self, key: &str) -> bool {
        self.raw(key).is_some()
    }

    pub fn word(&self, key: &str) -> Option<String> {
        let raw = self.raw(key)?;
        let word = yaml::<Option<String>>(raw).unwrap_or_else(|| Some(raw.trim().to_owned()));
        word.filter(|word| !word.is_empty())
    }

    /// Its `description`, or else the first lines of its text that are not a heading.
    pub fn description(&self) -> String {
        let written = self.raw("description").map(|raw| {
            let is_marked = raw.trim_start().starts_with(['"', '\'', '|', '>']);
            let plain = || {
                let lines = raw.lines().map(str::trim);
                lines
                    .skip_while(|line| pattern!(r"^[|>][+-]?$").is_match(line))
                    .collect::<Vec<_>>()
                    .join("\n")
            };
            is_marked.then(|| yaml(raw)).flatten().unwrap_or_else(plain).replace("\\n", "\n")
        });
        let opening = || {
            let lines =
                self.body.lines().map(str::trim).skip_while(|line| line.is_empty() || line.starts_with('#'));
            crate::text::one_line(
                &lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join(" "),
                200,
            )
        };
        written.filter(|text| !text.trim().is_empty()).unwrap_or_else(opening).trim().to_owned()
    }

    /// A YAML list, or names in one string.
    pub fn list(&self, key: &str) -> Result<Option<Vec<String>>, String> {
        let Some(raw) = self.raw(key) else { return Ok(None) };
        if pattern!(r"(?i)\b\w+:\s+(?:true|false)\b").is_match(raw) {
            return Err(format!("its `{key}` is a table, where a list of names is expected"));
        }
        // In a list between brackets, YAML would cut `Agent(a, b)` at its comma.
        let written = yaml::<Vec<String>>(raw).map(|items| items.join(",")).or_else(|| self.word(key));
        Ok(written.as_deref().map(super::tools::listed))
    }
}

fn yaml<T: DeserializeOwned>(raw: &str) -> Option<T> {
    serde_saphyr::from_str::<BTreeMap<String, T>>(&format!("value: {raw}\n")).ok()?.remove("value")
}

fn fields(block: &str) -> Result<BTreeMap<String, String>, String> {
    let indent =
        block.lines().find(|line| !line.trim().is_empty()).map_or(0, |it| it.len() - it.trim_start().len());
    let (mut fields, mut current, mut in_example) = (BTreeMap::<String, String>::new(), String::new(), false);
    for line in block.lines() {
        let line =
            line.split_at_checked(indent).filter(|(lead, _)| lead.trim().is_empty()).map_or(line, |it| it.1);
        let started = pattern!(r#"^["']?([A-Za-z][\w-]*)["']?[ \t]*:(.*)$"#).captures(line).map(|found| {
            let (_, [written, value]) = found.extract();
            (written.to_lowercase().replace(['-', '_'], ""), written, value)
        });
        let started = started.filter(|(key, written, _)| {
            let is_prose =
                in_example || SPEAKERS.contains(&key.as_str()) || written.starts_with(char::is_uppercase);
            let is_sure = SURE_KEYS.contains(&key.as_str()) && !(in_example && fields.contains_key(key));
            current != "description" || !is_prose || is_sure
        });
        match started {
            Some((key, written, _)) if SURE_KEYS.contains(&key.as_str()) && fields.contains_key(&key) => {
                return Err(format!("its front matter gives `{written}` twice"));
            }
            Some((key, _, value)) => {
                fields.insert(key.clone(), value.to_owned());
                (current, in_example) = (key, false);
            }
            None if line.starts_with('#') && !in_example => {}
            None => fields.get_mut(&current).into_iter().for_each(|value| value.extend(["\n", line])),
        }
        let (opened, closed) = (line.rfind("<example>"), line.rfind("</example>"));
        in_example = if opened == closed { in_example } else { opened > closed };
    }
    Ok(fields)
}
