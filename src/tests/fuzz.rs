//! Gives a parser real inputs that have been mangled, to see that it never panics. It is seeded, and quick unless
//! `FUZZ_CASES` asks for more.

use std::path::Path;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use walkdir::WalkDir;

/// What parsers tend to trip over.
const PIECES: &[&str] = &[
    "\n",
    "\r",
    "\t",
    " ",
    "\0",
    "\u{feff}",
    "\x1b[",
    "é",
    "🦜",
    "\u{2028}",
    "İ",
    "'",
    "\"",
    "`",
    "\\",
    "$(",
    "{{",
    "}}",
    "{%",
    "(",
    ")",
    "[",
    "]",
    "{",
    "}",
    "<",
    "<<",
    ">",
    "|",
    "&&",
    ";",
    ":",
    "=",
    ",",
    "#",
    "*",
    "/",
    "..",
    "---",
    "-1",
    "0",
    "4294967296",
    "99999999999999999999",
    "1e999",
];

/// The text of each file below a directory of the repository.
pub fn files_in(dir: &str) -> Vec<String> {
    let entries = WalkDir::new(Path::new(env!("CARGO_MANIFEST_DIR")).join(dir)).sort_by_file_name();
    entries.into_iter().filter_map(|entry| std::fs::read_to_string(entry.ok()?.path()).ok()).collect()
}

pub fn fuzz(samples: Vec<String>, parse: impl Fn(&str)) {
    let edit = (any::<Index>(), 0..12usize, select(PIECES), any::<Option<Index>>());
    let mangled = (select(samples), prop::collection::vec(edit, 1..8)).prop_map(|(mut text, edits)| {
        for (place, cut, piece, source) in edits {
            let span = |place: Index, length| {
                let start = text.floor_char_boundary(place.index(text.len() + 1));
                start..text.floor_char_boundary(start + length)
            };
            let copied = source.filter(|_| cut % 3 == 0).map(|source| text[span(source, 60)].to_owned());
            text.replace_range(span(place, cut), copied.as_deref().unwrap_or(piece));
        }
        text
    });
    let cases = std::env::var("FUZZ_CASES").map_or(100, |cases| cases.parse().unwrap());
    let config =
        Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let outcome = TestRunner::new(config).run(&mangled, |text| {
        parse(&text);
        Ok(())
    });
    assert_eq!(outcome, Ok(()));
}

#[test]
fn shell_lines() {
    use crate::shell::{Pattern, commands, moves, proof};
    let lines = include_str!("../../fixtures/ordinary-commands.txt").lines().map(str::to_owned);
    fuzz(lines.collect(), |line| {
        assert!(commands(line).iter().flatten().all(|command| !command.words.is_empty()));
        proof(line, &Pattern::new("cargo *"));
        proof("cargo test", &Pattern::new(line));
        moves(line, line);
    });
}

#[test]
fn workflows() {
    use crate::workflow::{Source, Workflow};
    fuzz(files_in("workflows"), |text| {
        let _ = Workflow::compile(Source::from_text("a.toml", text)).map_err(|faults| faults.to_string());
    });
}

#[test]
fn rehearsal_scripts() {
    use crate::{document::Document, rehearsal::Script};
    fuzz(files_in("fixtures/scripts"), |text| {
        let _ = Script::parse(&Document::new("a.toml", text), None).map_err(|faults| faults.to_string());
    });
}

#[test]
fn text_for_a_terminal() {
    let secrets = crate::secrets::Secrets::new(&["S".to_owned()], [("S".to_owned(), "passed".to_owned())]);
    fuzz(files_in("fixtures/runners/output"), |text| {
        assert!(!crate::text::printable(text).contains(crate::text::is_unprintable));
        assert!(!secrets.redact(text).contains("passed"));
        assert!(!secrets.take_settled(&mut text.to_owned()).contains("passed"));
    });
}
