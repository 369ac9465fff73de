//! Reads bash command lines: which commands they run, and which of those their exit code speaks for.
//!
//! This sees what is written, not what happens. A script, a variable or an alias can hide anything.

mod commands;
mod destructive;
mod exit_codes;
mod forge;
mod proof;
mod salvage;
mod steps;

use std::cell::RefCell;

use regex::Regex;
use tree_sitter::{Node, Parser};

pub use self::commands::{Command, commands};
pub use self::destructive::{Destruction, Discard, Reach, destructions};
pub use self::exit_codes::{ExitCodes, noting_exit_codes};
pub use self::forge::{GitActions, moves};
pub use self::proof::{Proof, ends_with_one_command, proof};
pub use self::steps::{Effect, Step, steps};

/// A longer command line is not read.
pub const MAX_BYTES: usize = 1 << 20;

// The grammar is quadratic in two ways: it keeps every prefix of a pipeline that it may have to recover from, and on
// some lines it scans the text again for each word. The first is bounded by counting `|`, the second
// by how often the text may be read over, in pieces.
const MAX_BARS: usize = 2000;
const MAX_READINGS: usize = 32;
const PIECE_BYTES: usize = 64;

/// A command's words, where `*` stands for any text. A closing ` *` also matches no arguments at all.
#[derive(Clone, Debug)]
pub struct Pattern {
    text: String,
    regex: Option<Regex>,
}

impl Pattern {
    pub fn new(text: &str) -> Self {
        let words = shlex::split(text).map_or_else(|| text.trim().to_owned(), |words| words.join(" "));
        Self { text: text.trim().to_owned(), ..Self::literal(&words) }
    }

    /// For text that is no command, and in which quotes mean nothing.
    pub fn literal(text: &str) -> Self {
        let words = text.trim();
        let (fixed, rest) = words.strip_suffix(" *").map_or((words, ""), |fixed| (fixed, "(?: .*)?"));
        let parts: Vec<String> = fixed.split('*').map(regex::escape).collect();
        Self {
            text: text.trim().to_owned(),
            regex: Regex::new(&format!("(?s)^{}{rest}$", parts.join(".*"))).ok(),
        }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn matches(&self, words: &[String]) -> bool {
        self.regex.as_ref().is_some_and(|regex| regex.is_match(&words.join(" ")))
    }
}

fn parse(line: &str) -> Option<tree_sitter::Tree> {
    thread_local! {
        static PARSER: RefCell<Parser> = RefCell::new({
            let mut parser = Parser::new();
            parser.set_language(&tree_sitter_bash::LANGUAGE.into()).expect("the grammar fits the library");
            parser
        });
    }
    if line.len() > MAX_BYTES || most_bars(line) > MAX_BARS {
        return None;
    }
    // Once its pieces are used up, the parser meets the end of the line wherever it looks.
    let mut pieces = (MAX_READINGS * line.len()).max(MAX_BYTES * 8) / PIECE_BYTES;
    let mut read = |at: usize, _| {
        pieces = pieces.saturating_sub(1);
        let end = if pieces == 0 { at } else { line.ceil_char_boundary(at + PIECE_BYTES) };
        line.as_bytes().get(at..end).unwrap_or_default()
    };
    PARSER.with_borrow_mut(|parser| parser.parse_with_options(&mut read, None, None)).filter(|_| pieces > 0)
}

/// The most `|` in one line of text. One that ends in `|` goes on in the next, unless they are rows of a table.
fn most_bars(text: &str) -> usize {
    let (mut most, mut carried) = (0, 0);
    for line in text.lines().map(str::trim) {
        let bars = line.matches('|').count() + if line.starts_with('|') { 0 } else { carried };
        (most, carried) = (most.max(bars), if line.ends_with('|') { bars } else { 0 });
    }
    most
}

fn children(node: Node<'_>) -> Vec<Node<'_>> {
    node.children(&mut node.walk()).filter(|child| child.kind() != "comment").collect()
}

fn field<'a>(node: Node<'a>, name: &str) -> Vec<Node<'a>> {
    node.children_by_field_name(name, &mut node.walk()).collect()
}

/// A word without its quotes. Expansions stay as they are written.
fn unquoted(node: Node<'_>, line: &str) -> String {
    let written = &line[node.byte_range()];
    let written = written.strip_prefix('$').filter(|rest| rest.starts_with(['\'', '"'])).unwrap_or(written);
    shlex::split(written).map_or_else(|| written.to_owned(), |parts| parts.join(" "))
}

/// The name and arguments of a `command` node.
fn words(command: Node<'_>, line: &str) -> Vec<String> {
    field(command, "name")
        .into_iter()
        .chain(field(command, "argument"))
        .map(|word| unquoted(word, line))
        .collect()
}

fn program(words: &[String]) -> &str {
    words.first().and_then(|path| path.rsplit('/').next()).unwrap_or_default()
}

/// Programs that run the rest of their arguments: those of their options that take a value, and how many
/// operands come before the command.
const WRAPPERS: &[(&str, &[&str], usize)] = &[
    ("builtin", &[], 0),
    ("command", &[], 0),
    ("doas", &["-u", "-C"], 0),
    ("env", &["-u", "-C", "--unset", "--chdir"], 0),
    ("exec", &["-a"], 0),
    ("flock", &["-w", "-E"], 1),
    ("nice", &["-n"], 0),
    ("nohup", &[], 0),
    ("setsid", &[], 0),
    ("stdbuf", &["-i", "-o", "-e"], 0),
    ("sudo", &["-u", "-g", "-C", "-D", "-h", "-p"], 0),
    ("time", &["-f", "-o"], 0),
    ("timeout", &["-k", "-s", "--kill-after", "--signal"], 1),
    ("xargs", &["-I", "-L", "-n", "-P", "-s", "-d", "-a", "-E"], 0),
];

/// What is left of `arguments` after the options at their start.
fn past_options<'a>(mut arguments: &'a [String], with_value: &[&str]) -> &'a [String] {
    while let Some(option) = arguments.first().filter(|word| word.starts_with(['-', '+'])) {
        // In a cluster such as `-euo`, it is the last letter that may take a value.
        let is_it = |known: &&str| {
            if known.len() == 2 {
                !option.starts_with("--") && option.ends_with(&known[1..])
            } else {
                known == option
            }
        };
        arguments = arguments.get(1 + usize::from(with_value.iter().any(is_it))..).unwrap_or_default();
    }
    arguments
}

/// The command that a wrapper such as `env` or `timeout` runs.
fn unwrapped(words: &[String]) -> Option<&[String]> {
    let (name, with_value, operands) = WRAPPERS.iter().find(|(name, ..)| *name == program(words))?;
    if *name == "command" && words.get(1).is_some_and(|option| option.eq_ignore_ascii_case("-v")) {
        return None;
    }
    let rest = past_options(&words[1..], with_value).get(*operands..)?;
    let is_assignment =
        |word: &String| word.split_once('=').is_some_and(|(name, _)| !name.contains([' ', '/']));
    Some(&rest[rest.iter().position(|word| !is_assignment(word))?..])
}
