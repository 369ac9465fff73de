//! Reads tests from what a command prints, line by line as it comes, so that the size of the output makes no difference.

use std::collections::BTreeMap;

use super::ALL;
use crate::checks::results::{Outcome, Tests};
use crate::text;

/// The rest of a longer line is not read.
const LONGEST_LINE_BYTES: usize = 16 << 10;
const MOST_PACKAGES: usize = 2000;

pub trait OutputReader {
    fn read_line(&mut self, line: &str);

    /// `None` if its runner has printed nothing.
    fn finish(self: Box<Self>) -> Option<Tests>;
}

type Readers = Vec<(&'static str, Box<dyn OutputReader>)>;

/// A reader for each runner. A task runner that mixes the lines of several packages marks each with a prefix, and every
/// such prefix has its own readers.
#[derive(Default)]
pub struct OutputReaders {
    unfinished_line: Vec<u8>,
    by_prefix: BTreeMap<String, Readers>,
}

impl OutputReaders {
    pub fn push(&mut self, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            let room = LONGEST_LINE_BYTES - self.unfinished_line.len();
            self.unfinished_line.extend_from_slice(&piece[..piece.len().min(room)]);
            if piece.ends_with(b"\n") {
                self.end_line();
            }
        }
    }

    fn end_line(&mut self) {
        let line =
            text::printable(String::from_utf8_lossy(&self.unfinished_line).trim_end_matches(['\r', '\n']));
        self.unfinished_line.clear();
        let (prefix, rest) = self.split(&line);
        if !self.by_prefix.contains_key(prefix) {
            let readers = ALL.iter().filter_map(|runner| Some((runner.name(), runner.output_reader()?)));
            self.by_prefix.insert(prefix.to_owned(), readers.collect());
        }
        for (_, reader) in self.by_prefix.get_mut(prefix).into_iter().flatten() {
            reader.read_line(rest);
        }
    }

    /// The prefix of a line, which is empty if it has none, and the rest.
    fn split<'a>(&self, line: &'a str) -> (&'a str, &'a str) {
        let parts = line.split_once(": ").or_else(|| Some((line.strip_suffix(':')?, "")));
        if let Some(known) = parts.filter(|(prefix, _)| self.by_prefix.contains_key(*prefix)) {
            return known;
        }
        // pnpm and turbo announce a task of any name. Of other tools, only the script `test` and its like are known.
        let first = pattern!(
            r"^(?:([\w@./-]+ [\w:-]+)\$ |([\w@./-]+:[\w:-]+): cache (?:miss|hit|bypass)|([\w@./-]+[ :]test[\w:-]*|\[[\w@./-]+\]): )"
        );
        let found =
            (self.by_prefix.len() < MOST_PACKAGES && first.is_match(line)).then(|| first.captures(line));
        let Some(found) = found.flatten() else { return ("", line) };
        let prefix = found.iter().skip(1).flatten().next().map_or("", |prefix| prefix.as_str());
        (prefix, &line[found[0].len()..])
    }

    /// The tests of each runner, by its name.
    pub fn finish(mut self) -> BTreeMap<&'static str, Tests> {
        self.end_line();
        let mut all: BTreeMap<&'static str, Tests> = BTreeMap::new();
        for (prefix, readers) in self.by_prefix {
            let package = prefix.trim_matches(['[', ']']).split([' ', ':']).next().unwrap_or_default();
            for (runner, reader) in readers {
                let Some(mut tests) = reader.finish().map(|tests| tests.of_runner(runner)) else { continue };
                for test in tests.cases.iter_mut().filter(|_| !package.is_empty()) {
                    test.name = format!("{package} > {}", test.name);
                }
                let earlier = all.remove(runner).into_iter();
                all.extend(earlier.chain([tests]).reduce(Tests::join).map(|tests| (runner, tests)));
            }
        }
        all
    }
}

/// The groups that a line lies in, told by how far each is indented.
#[derive(Default)]
pub struct Groups(Vec<(usize, String)>);

impl Groups {
    pub fn name(&mut self, indent: &str, leaf: &str) -> String {
        self.0.retain(|(depth, _)| *depth < indent.len());
        self.0.iter().map(|(_, group)| group.as_str()).chain([leaf]).collect::<Vec<_>>().join(" > ")
    }

    pub fn open(&mut self, indent: &str, group: &str) {
        self.0.retain(|(depth, _)| *depth < indent.len());
        self.0.push((indent.len(), group.to_owned()));
    }
}

pub fn by_mark(mark: &str) -> Outcome {
    match mark {
        "✓" | "√" | "✔" | "ok" | "(pass)" => Outcome::Passed,
        "✕" | "×" | "✖" | "✗" | "not ok" | "(fail)" => Outcome::Failed,
        _ => Outcome::Skipped,
    }
}

/// The groups of the first match of `regex`. All of them must take part in it.
pub fn groups_of<'a, const N: usize>(regex: &regex::Regex, line: &'a str) -> Option<[&'a str; N]> {
    Some(regex.captures(line)?.extract().1)
}
