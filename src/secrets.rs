//! Which values are secret, and their removal from text.

use std::borrow::Cow;

use regex::{Captures, NoExpand, Regex, RegexBuilder};
use serde_json::Value;

pub const MASK: &str = "[redacted]";

/// Variables that hold a model provider's credentials.
const CREDENTIALS: &[&str] = &[
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "ANTHROPIC_AWS_API_KEY",
    "ANTHROPIC_FOUNDRY_API_KEY",
    "ANTHROPIC_FOUNDRY_AUTH_TOKEN",
    "AWS_BEARER_TOKEN_BEDROCK",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "CLAUDE_CODE_OAUTH_TOKEN",
    "OPENAI_API_KEY",
];

/// Anything shorter is a placeholder for a gateway that needs no key. Masking `x` would ruin every log.
const SHORTEST_CREDENTIAL: usize = 8;

/// Each must match inside a JSON string too, and without taking in its closing quote.
const TOKEN_SHAPES: &[&str] = &[
    r"sk-(?:ant|proj|svcacct)-[A-Za-z0-9_-]{16,}",
    r"gh[pousr]_[A-Za-z0-9]{30,}",
    r"github_pat_[A-Za-z0-9_]{22,}",
    r"glpat-[A-Za-z0-9_-]{20,}",
    r"(?:AKIA|ASIA)[A-Z0-9]{16}(?-u:\b)",
    r"AIza[A-Za-z0-9_-]{35}",
    r"xox[abeprs]-[A-Za-z0-9-]{10,}",
    r"[sr]k_live_[A-Za-z0-9]{20,}",
    r"npm_[A-Za-z0-9]{36}",
    // A whole key may have anything before its lines. One that is cut off is known only by its alphabet.
    r#"-----BEGIN [A-Z ]*PRIVATE KEY-----[^"]*?-----END [A-Z ]*PRIVATE KEY-----"#,
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----(?:[A-Za-z0-9+/=[:space:]]|\\+[rnt])+",
];

pub struct Secrets {
    values: Vec<String>,
    /// The model's, by their variables' names.
    pub credentials: Vec<(String, String)>,
    pattern: Regex,
}

impl Secrets {
    /// The values of the `declared` variables and of the model's credentials, among `variables`.
    pub fn new(declared: &[String], variables: impl IntoIterator<Item = (String, String)>) -> Self {
        let (mut values, mut credentials) = (Vec::new(), Vec::new());
        for (name, value) in variables {
            let value = value.trim();
            let is_credential = CREDENTIALS.contains(&name.as_str()) && value.len() >= SHORTEST_CREDENTIAL;
            if !value.is_empty() && (is_credential || declared.contains(&name)) {
                // A tool may print a value of several lines with a number before each.
                let lines = value.lines().map(str::trim).filter(|line| line.len() >= 16);
                values.extend(lines.chain([value]).map(str::to_owned));
            }
            credentials.extend(is_credential.then(|| (name, value.to_owned())));
        }
        let mut forms: Vec<String> =
            values.iter().flat_map(|value| [in_json(value), value.clone()]).collect();
        forms.sort_by(|a, b| b.len().cmp(&a.len()).then(a.cmp(b)));
        forms.dedup();
        let literals = forms.iter().map(|form| regex::escape(form));
        let choices: Vec<String> =
            literals.chain(TOKEN_SHAPES.iter().map(|&shape| shape.to_owned())).collect();
        let pattern = RegexBuilder::new(&choices.join("|")).size_limit(usize::MAX).build();
        Self { values, credentials, pattern: pattern.expect("escaped literals and fixed shapes compile") }
    }

    pub fn appear_in(&self, text: &str) -> bool {
        self.pattern.is_match(text) || self.uncoloured(text).is_some()
    }

    /// The variable whose credential for the model is in `bytes`.
    pub fn credential_in(&self, bytes: &[u8]) -> Option<&str> {
        let is_there = |value: &str| bytes.utf8_chunks().any(|chunk| chunk.valid().contains(value));
        self.credentials.iter().find(|(_, value)| is_there(value)).map(|(name, _)| name.as_str())
    }

    pub fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match self.uncoloured(text) {
            Some(plain) => self.pattern.replace_all(&plain, NoExpand(MASK)).into_owned().into(),
            None => self.pattern.replace_all(text, NoExpand(MASK)),
        }
    }

    /// The text without its colours, if it then holds a secret: `grep --color` can split one in three.
    fn uncoloured(&self, text: &str) -> Option<String> {
        let colour = pattern!(r"(?:\x1b|\\+u001[bB])\[[0-9;]*[mK]");
        match colour.replace_all(text, "") {
            Cow::Owned(plain) if self.pattern.is_match(&plain) => Some(plain),
            _ => None,
        }
    }

    /// Every line keeps its number.
    pub fn redact_keeping_lines<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let mask = |found: &Captures<'_>| MASK.to_owned() + &"\n".repeat(found[0].matches('\n').count());
        self.pattern.replace_all(text, mask)
    }

    /// Redacts each string in `json`, but for the fields named in `own`. Says whether any was changed.
    pub fn redact_values(&self, json: &mut Value, own: &[&str]) -> bool {
        match json {
            Value::String(text) if self.appear_in(text) => {
                *text = self.redact(text).into_owned();
                true
            }
            Value::Array(items) => {
                items.iter_mut().fold(false, |changed, item| self.redact_values(item, own) | changed)
            }
            Value::Object(fields) => {
                let free = fields.iter_mut().filter(|(key, _)| !own.contains(&key.as_str()));
                free.fold(false, |changed, (key, value)| match (key.as_str(), value) {
                    // The user names the inputs, labels and outputs, and may well call one `name`.
                    ("inputs" | "labels" | "outputs", value) => self.redact_values(value, &[]) | changed,
                    (_, value) => self.redact_values(value, own) | changed,
                })
            }
            _ => false,
        }
    }

    /// Redacts bytes that need not be text, and leaves all others as they are.
    pub fn redact_bytes(&self, bytes: &[u8]) -> Vec<u8> {
        let mut clean = Vec::with_capacity(bytes.len());
        for chunk in bytes.utf8_chunks() {
            clean.extend_from_slice(self.redact(chunk.valid()).as_bytes());
            clean.extend_from_slice(chunk.invalid());
        }
        clean
    }

    /// Takes from a growing text the part that is safe to show. An end that may yet become a secret stays in it.
    pub fn take_settled(&self, growing: &mut String) -> String {
        let last_word = growing.trim_end_matches(|c: char| c.is_ascii_graphic() || c == '\x1b').len();
        let may_grow = |&start: &usize| self.values.iter().any(|value| value.starts_with(&growing[start..]));
        let starts = || growing.char_indices().map(|(start, _)| start).take_while(|&start| start < last_word);
        // A private key is known only once it is whole.
        let end = growing.find("-----BEGIN").unwrap_or(usize::MAX).min(last_word);
        let end = starts().take_while(|&start| start < end).find(may_grow).unwrap_or(end);
        let crossing = self.pattern.find_iter(growing).find(|found| found.range().contains(&end));
        let end = crossing.map_or(end, |found| found.start());
        self.redact(growing.drain(..end).as_str()).into_owned()
    }
}

fn in_json(value: &str) -> String {
    let quoted = Value::from(value).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn declared(value: &str) -> Secrets {
        Secrets::new(&["S".into()], [("S".into(), value.into()), ("OTHER".into(), "public".into())])
    }

    #[test]
    fn a_declared_value_is_masked_plain_and_inside_json() {
        let secrets = declared("p\"w$1");
        assert_eq!(secrets.redact("public p\"w$1"), "public [redacted]");
        assert_eq!(secrets.redact(r#"{"out":"p\"w$1"}"#), r#"{"out":"[redacted]"}"#);
        assert_eq!(secrets.redact_bytes(b"\xffp\"w$1\xfe"), b"\xff[redacted]\xfe");
    }

    #[test]
    fn credentials_need_no_declaration_but_placeholders_are_left() {
        let with = |key: &str| Secrets::new(&[], [("ANTHROPIC_API_KEY".into(), key.into())]);
        assert_eq!(with("long-enough").redact("key=long-enough"), "key=[redacted]");
        assert_eq!(with("x").redact("exit"), "exit");
    }

    #[test]
    fn token_shapes_are_masked() {
        let key = |newline: &str| ["-----BEGIN RSA ", "PRIVATE KEY-----", newline, "AAAA", newline].concat();
        for token in
            [format!("ghp_{}", "a".repeat(36)), format!("sk-ant-{}", "b".repeat(20)), key("\n"), key("\\n")]
        {
            assert_eq!(declared("").redact(&format!("\"{token}\"")), "\"[redacted]\"");
        }
    }

    #[test]
    fn neither_line_numbers_nor_colours_hide_a_secret() {
        let key =
            ["1\t-----BEGIN ", "PRIVATE KEY-----\n2→ AAAA\n3→ -----END ", "PRIVATE KEY-----\n4"].concat();
        assert_eq!(declared("").redact(&key), "1\t[redacted]\n4");
        assert_eq!(
            declared("hunter2").redact(r#""hun\u001b[01;31mter\u001b[m\u001b[K2""#),
            r#""[redacted]""#
        );
    }

    #[test]
    fn no_prefix_of_a_streamed_secret_is_shown() {
        let key = ["-----BEGIN ", "PRIVATE KEY-----\nAAAA\n-----END ", "PRIVATE KEY-----"].concat();
        let (secrets, text) =
            (declared("open sesame now"), format!("say open sesame now twice 你好 {key} end"));
        for size in 1..8 {
            let (mut shown, mut growing) = (String::new(), String::new());
            for piece in Vec::from_iter(text.chars()).chunks(size) {
                growing.extend(piece);
                shown += &secrets.take_settled(&mut growing);
            }
            assert_eq!(
                (&*shown, &*secrets.redact(&growing)),
                ("say [redacted] twice 你好 ", "[redacted] end")
            );
        }
    }
}
