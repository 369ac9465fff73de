//! The `---` block at the top of a Markdown file, as people write it.
//!
//! Most published blocks are not valid YAML: a description holds `: `, or examples that run on over unindented
//! lines. So the block is cut into fields by its lines, and each value is read as YAML only where it is YAML.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;

/// Keys that are no prose in any letter case, and that may be given only once.
const SURE_KEYS: &[&str] = &["name", "tools", "allowedtools", "disallowedtools", "model"];
/// What looks like a key in a description, and is a line of its examples.
const SPEAKERS: &[&str] = &["user", "assistant", "context", "example", "examples", "commentary"];

/// How far into a file a front matter that has gone wrong is looked for.
const STRAY_LINES: usize = 60;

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
        let raw = self.raw(key)?.trim().lines().next()?;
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
        let Some(raw) =
            self.raw(key).filter(|raw| raw.lines().any(|it| !pattern!(r"^\s*(#|$)").is_match(it)))
        else {
            return Ok(None);
        };
        // Prose below it means that the block has run on into the prompt.
        let stray = raw.lines().skip(1).find(|line| line.starts_with(char::is_alphanumeric));
        let names =
            stray.map_or_else(|| super::tools::listed(raw), |line| Err(crate::text::one_line(line, 40)));
        names.map(Some).map_err(|rest| format!("its `{key}` is not a plain list of names, at `{rest}`"))
    }

    /// `None` if it is not valid YAML.
    pub fn value(&self, key: &str) -> Option<serde_json::Value> {
        yaml(self.raw(key)?)
    }

    /// Whether a line that limits the tools lies where it is not read as a field.
    pub fn has_stray_limit(&self) -> bool {
        let limit = pattern!(r"(?m)^[ \t]*(?:tools|(?:dis)?allowed-?[tT]ools)[ \t]*:");

        let start = self.body.split(['\n', '\r']).take(STRAY_LINES).collect::<Vec<_>>().join("\n");
        let is_read =
            ["tools", "allowedtools", "disallowedtools"].iter().any(|&key| self.fields.contains_key(key));
        let in_fields = ["name", "description", "model"].into_iter().filter_map(|key| self.raw(key));
        // In a prompt that follows a block, such a line may be an example, unless another fence comes after it.
        let in_body =
            if self.fields.is_empty() { Some(&*start) } else { start.split_once("\n---").map(|it| it.0) };
        !is_read && in_fields.chain(in_body).any(|text| limit.is_match(text))
    }
}

fn yaml<T: DeserializeOwned>(raw: &str) -> Option<T> {
    serde_saphyr::from_str::<BTreeMap<String, T>>(&format!("value: {raw}\n")).ok()?.remove("value")
}

fn fields(block: &str) -> Result<BTreeMap<String, String>, String> {
    let indent =
        block.lines().find(|line| !line.trim().is_empty()).map_or(0, |it| it.len() - it.trim_start().len());
    let (mut fields, mut current, mut in_example) = (BTreeMap::<String, String>::new(), String::new(), false);
    // An example that is never closed must not swallow the fields after it.
    let last_closing = block.rfind("</example>").map_or(0, |at| block[..at].matches('\n').count());
    for (number, line) in block.lines().enumerate() {
        let line =
            line.split_at_checked(indent).filter(|(lead, _)| lead.trim().is_empty()).map_or(line, |it| it.1);
        let started = pattern!(r#"^["']?([A-Za-z][\w-]*)["']?[ \t]*:(.*)$"#).captures(line).map(|found| {
            let (_, [written, value]) = found.extract();
            (written.to_lowercase().replace(['-', '_'], ""), written, value)
        });
        let started = started.filter(|(key, written, _)| {
            let is_prose = SPEAKERS.contains(&key.as_str()) || written.starts_with(char::is_uppercase);
            current != "description" || (!in_example && (!is_prose || SURE_KEYS.contains(&key.as_str())))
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
        in_example = number < last_closing && if opened == closed { in_example } else { opened > closed };
    }
    Ok(fields)
}
