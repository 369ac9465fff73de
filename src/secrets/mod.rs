//! Which values are secret, and their removal from text.

mod assignments;
mod files;
mod hashes;
mod names;
mod structured;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use regex::{Regex, RegexBuilder};
use serde_json::Value;

pub use self::files::{is_for_credentials, is_private_by_name, may_hold_secrets, secrets_in_file};
pub use self::hashes::SecretHash;
use self::names::SHORTEST_SECRET;
pub use self::names::{is_ordinary_word, mentions_a_secret, url_passwords};
use crate::text::MASK;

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

/// A line of a longer secret is masked by itself if it has this many bytes.
const SHORTEST_LINE: usize = 16;

#[derive(Clone)]
pub struct Secret {
    /// The variable or the field that it was found under.
    pub name: String,
    pub value: String,
}

impl Secret {
    /// The values that sound secret by their names, and the passwords in URLs.
    pub fn guessed_from(variables: impl IntoIterator<Item = (String, String)>) -> Vec<Self> {
        let of_one = |(name, value): (String, String)| {
            names::secrets_in(&name, &value).into_iter().map(move |value| Self { name: name.clone(), value })
        };
        variables.into_iter().flat_map(of_one).collect()
    }
}

/// Whether the file has a name that people keep credentials under, and holds any.
pub fn holds_credentials(path: &Path) -> bool {
    let has_token =
        || crate::text::read(path).is_ok_and(|text| !Secrets::new(&[], []).find_in_work(&text).is_empty());
    is_for_credentials(path) && path.is_file() && (!secrets_in_file(path).is_empty() || has_token())
}

/// The secrets of one run. It learns more of them as it goes on, and never forgets one.
pub struct Secrets(RwLock<Known>);

struct Known {
    /// Each secret as it may be written, with its name.
    forms: BTreeMap<String, String>,
    /// Matches those forms, and the shapes of tokens.
    pattern: Regex,
    /// The model's credentials, each with the name of its variable.
    credentials: Vec<(String, String)>,
    /// Values that sound secret, and that the project has committed.
    public: BTreeSet<String>,
}

fn pattern_of<'a>(forms: impl Iterator<Item = &'a String>) -> Regex {
    let mut forms = Vec::from_iter(forms);
    forms.sort_by_key(|form| std::cmp::Reverse(form.len()));
    let literals = forms.into_iter().map(|form| regex::escape(form));
    let choices = Vec::from_iter(literals.chain(TOKEN_SHAPES.iter().map(|&shape| shape.to_owned())));
    let pattern = RegexBuilder::new(&choices.join("|")).size_limit(usize::MAX).build();
    pattern.expect("escaped literals and fixed shapes compile")
}

impl Secrets {
    /// Among `variables`: the values of the `declared` ones, the model's credentials, and what can only be a secret.
    pub fn new(declared: &[String], variables: impl IntoIterator<Item = (String, String)>) -> Self {
        let pattern = pattern!(&TOKEN_SHAPES.join("|")).clone();
        let known =
            Known { forms: BTreeMap::new(), pattern, credentials: Vec::new(), public: BTreeSet::new() };
        let secrets = Self(RwLock::new(known));
        secrets.learn_variables(declared, variables.into_iter().collect());
        secrets
    }

    /// Takes in the secrets among more `variables`.
    pub fn learn_variables(&self, declared: &[String], variables: Vec<(String, String)>) {
        let mut found = Secret::guessed_from(variables.clone());
        found.retain(|secret| !is_ordinary_word(&secret.value));
        for (name, value) in variables {
            let value = value.trim().to_owned();
            let is_credential = CREDENTIALS.contains(&name.as_str()) && value.len() >= SHORTEST_SECRET;
            if is_credential {
                self.known_mut().credentials.push((name.clone(), value.clone()));
            }
            if !value.is_empty() && (is_credential || declared.contains(&name)) {
                found.push(Secret { name, value });
            }
        }
        self.learn(found);
    }

    pub fn learn(&self, secrets: Vec<Secret>) {
        let mut known = self.known_mut();
        let count_before = known.forms.len();
        for Secret { name, value } in &secrets {
            // A tool may print a value of several lines with a number before each.
            let lines = value.lines().map(str::trim).filter(|line| line.len() >= SHORTEST_LINE);
            for form in lines.chain([value.as_str()]).flat_map(|text| [in_json(text), text.to_owned()]) {
                known.forms.entry(form).or_insert_with(|| name.clone());
            }
        }
        if known.forms.len() > count_before {
            known.pattern = pattern_of(known.forms.keys());
        }
    }

    /// Notes that `value` is no secret although it sounds like one, unless it is known to be one.
    pub fn note_public(&self, value: &str) {
        self.known_mut().public.insert(value.to_owned());
    }

    /// Whether `value` is known to be a secret, or known not to be.
    pub fn knows(&self, value: &str) -> bool {
        let known = self.known();
        known.forms.contains_key(value) || known.public.contains(value)
    }

    pub fn hashes(&self, salt: &str) -> BTreeSet<SecretHash> {
        hashes::of(self.known().forms.keys(), salt)
    }

    /// The model's credentials, each with the name of its variable.
    #[cfg(any(test, feature = "temporal"))]
    pub fn credentials(&self) -> Vec<(String, String)> {
        self.known().credentials.clone()
    }

    /// The variable whose credential for the model is in `bytes`.
    #[cfg(feature = "temporal")]
    pub fn credential_in(&self, bytes: &[u8]) -> Option<String> {
        let is_there = |value: &str| bytes.utf8_chunks().any(|chunk| chunk.valid().contains(value));
        self.credentials().into_iter().find(|(_, value)| is_there(value)).map(|(name, _)| name)
    }

    /// The secrets in a file of the work, each with words for it as its name. Source may well hold a short value by
    /// chance, or a token that is plainly made up.
    pub fn find_in_work(&self, text: &str) -> Vec<Secret> {
        let known = self.known();
        let found = BTreeSet::from_iter(known.pattern.find_iter(text).map(|found| found.as_str()));
        let in_words = |value: &str| match known.forms.get(value) {
            Some(_) if value.len() < SHORTEST_SECRET => None,
            Some(name) if name.is_empty() => Some("the password of a URL".to_owned()),
            Some(name) => Some(format!("the value of {name}")),
            None if is_made_up(value) => None,
            None if value.starts_with("-----") => Some("a private key".to_owned()),
            None => Some("what looks like an access token".to_owned()),
        };
        let described = found.into_iter().filter_map(|value| Some((in_words(value)?, value)));
        let is_real = |password: &&str| known.forms.contains_key(*password) || names::looks_random(password);
        let passwords = BTreeSet::from_iter(url_passwords(text).map(|span| &text[span]).filter(is_real));
        let passwords = passwords.into_iter().map(|password| ("the password of a URL".to_owned(), password));
        described.chain(passwords).map(|(name, value)| Secret { name, value: value.to_owned() }).collect()
    }

    fn known(&self) -> RwLockReadGuard<'_, Known> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn known_mut(&self) -> RwLockWriteGuard<'_, Known> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// Where the secrets in `text` are, in order and without overlaps.
    fn spans(&self, text: &str) -> Vec<Range<usize>> {
        let known = self.known();
        let passwords = url_passwords(text).filter(|span| !known.public.contains(&text[span.clone()]));
        let mut spans =
            Vec::from_iter(known.pattern.find_iter(text).map(|found| found.range()).chain(passwords));
        spans.sort_by_key(|span| span.start);
        spans.dedup_by(|next, last| {
            let overlaps = next.start < last.end;
            last.end = if overlaps { last.end.max(next.end) } else { last.end };
            overlaps
        });
        spans
    }

    fn replace<'a>(&self, text: &'a str, mask: impl Fn(&str) -> String) -> Cow<'a, str> {
        let (mut clean, mut done) = (String::new(), 0);
        for span in self.spans(text) {
            clean.extend([&text[done..span.start], &mask(&text[span.clone()])]);
            done = span.end;
        }
        if done == 0 { text.into() } else { (clean + &text[done..]).into() }
    }

    pub fn appear_in(&self, text: &str) -> bool {
        !self.spans(text).is_empty() || self.uncoloured(text).is_some()
    }

    pub fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match self.uncoloured(text) {
            Some(plain) => self.replace(&plain, |_| MASK.to_owned()).into_owned().into(),
            None => self.replace(text, |_| MASK.to_owned()),
        }
    }

    /// The text without its colours, if it then holds a secret: `grep --color` can split one in three.
    fn uncoloured(&self, text: &str) -> Option<String> {
        let colour = pattern!(r"(?:\x1b|\\+u001[bB])\[[0-9;]*[mK]");
        match colour.replace_all(text, "") {
            Cow::Owned(plain) if !self.spans(&plain).is_empty() => Some(plain),
            _ => None,
        }
    }

    /// Every line keeps its number.
    pub fn redact_keeping_lines<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.replace(text, |secret| MASK.to_owned() + &"\n".repeat(secret.matches('\n').count()))
    }

    /// Redacts bytes that need not be text, and leaves all others as they are.
    pub fn redact_bytes(&self, bytes: &[u8]) -> Vec<u8> {
        in_each_text(bytes, |text| self.redact(text))
    }

    /// The same for a file of autopilot's own, whose ids and words may hold a short secret by chance.
    pub fn redact_long_ones(&self, bytes: &[u8]) -> Vec<u8> {
        let mask = |secret: &str| if secret.len() < SHORTEST_SECRET { secret } else { MASK }.to_owned();
        in_each_text(bytes, |text| self.replace(text, mask))
    }

    /// Takes from a growing text the part that is safe to show. An end that may yet become a secret stays in it.
    pub fn take_settled(&self, growing: &mut String) -> String {
        let last_word = growing.trim_end_matches(|c: char| c.is_ascii_graphic() || c == '\x1b').len();
        let may_grow =
            |&start: &usize| self.known().forms.keys().any(|form| form.starts_with(&growing[start..]));
        let starts = || growing.char_indices().map(|(start, _)| start).take_while(|&start| start < last_word);
        // A private key is known only once it is whole.
        let end = growing.find("-----BEGIN").unwrap_or(usize::MAX).min(last_word);
        let end = starts().take_while(|&start| start < end).find(may_grow).unwrap_or(end);
        let crossing = self.spans(growing).into_iter().find(|span| span.contains(&end));
        let end = crossing.map_or(end, |span| span.start);
        self.redact(growing.drain(..end).as_str()).into_owned()
    }
}

/// Whether what has the shape of a token is plainly a sample: it says so, repeats itself, or is too short for a key.
fn is_made_up(token: &str) -> bool {
    let tail = BTreeSet::from_iter(token.chars().rev().take(16));
    if token.starts_with("-----") {
        token.len() < 110
    } else {
        tail.len() < 6 || pattern!("(?i)example|dummy|fake|placeholder").is_match(token)
    }
}

fn in_each_text(bytes: &[u8], change: impl Fn(&str) -> Cow<'_, str>) -> Vec<u8> {
    let mut changed = Vec::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        changed.extend_from_slice(change(chunk.valid()).as_bytes());
        changed.extend_from_slice(chunk.invalid());
    }
    changed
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
    fn a_password_in_any_url_is_masked_unless_it_stands_for_none() {
        let secrets = Secrets::new(&[], []);
        secrets.note_public("committed1");
        assert_eq!(
            secrets.redact("git://me:h4x@host/a, redis://:p@ss@[::1]"),
            "git://me:[redacted]@host/a, redis://:[redacted]@[::1]"
        );
        for kept in
            ["me:$PASSWORD", "me:${PW}", "me:<password>", "app:app", "me:password", "me:committed1", "me"]
        {
            assert!(!secrets.appear_in(&format!("postgres://{kept}@db:5432/app")), "{kept}");
        }
    }

    #[test]
    fn the_work_may_hold_a_made_up_token_and_not_a_likely_one() {
        let secrets = Secrets::new(&[], [("DB_PASSWORD".into(), "Tr0ub4dor".into())]);
        let found = |text: String| Vec::from_iter(secrets.find_in_work(&text).into_iter().map(|it| it.name));
        assert_eq!(found(format!("ghp_{} AKIA{}EXAMPLE", "x".repeat(36), "IOSFODNN7")), [""; 0]);
        assert_eq!(
            found(format!("'Tr0ub4dor' ghp_{}", "aB3dE6gH9".repeat(4))),
            ["the value of DB_PASSWORD", "what looks like an access token"]
        );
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
