//! The Test Anything Protocol, as tape, node-tap, Bats, Perl's `prove` and many scripts print it.

use super::output::{Groups, by_mark, groups_of};
use super::{Invocation, OutputReader, Project, Syntax, TestRunner, commands_if};
use crate::checks::results::{Outcome, Tally, Tests};

pub struct Runner;

impl TestRunner for Runner {
    fn name(&self) -> &'static str {
        "TAP"
    }

    fn detect(&self, project: &Project) -> Vec<String> {
        let has = |dir: &str, ending: &str| {
            project.files_named(|name| name.ends_with(ending)).any(|it| it.starts_with(dir))
        };
        commands_if([
            (has("t", ".t"), "prove -lr t"),
            (has("test", ".bats"), "bats test"),
            (has("tests", ".bats"), "bats tests"),
        ])
    }

    fn syntax(&self) -> Option<Syntax> {
        Some(Syntax {
            calls: &["prove", "bats"],
            narrowing: "--filter --filter-tags --count",
            ..Syntax::default()
        })
    }

    fn ask_for_report(&self, invocation: &mut Invocation<'_>) {
        if invocation.project.has_file_named(|name| name.ends_with(".t")) {
            invocation.set("HARNESS_VERBOSE", "1");
            invocation.wrap("prove", "unwrap; args=(--verbose \"${args[@]}\")");
        }
    }

    fn output_reader(&self) -> Option<Box<dyn OutputReader>> {
        Some(Box::new(Reader::default()))
    }
}

#[derive(Default)]
struct Reader {
    tally: Tally,
    groups: Groups,
    last_depth: usize,
    /// Whether there has been a plan or a version, without which a line that starts with `ok` means nothing.
    is_tap: bool,
    /// Node's own runner prints TAP, and has a reader of its own.
    is_node: bool,
    /// tape names each test in a comment, and `prove` each file before its lines.
    heading: Option<String>,
    has_version: bool,
    planned: usize,
    seen: usize,
}

impl OutputReader for Reader {
    fn read_line(&mut self, line: &str) {
        let result = pattern!(r"^( *)(ok|not ok)((?: \d+)?)(?:$| (?:- ?)?)(.*)");
        if let Some([indent, mark, number, rest]) = groups_of(result, line) {
            // `prove` ends each file with a bare `ok`.
            if !(number.is_empty() && rest.is_empty() && self.heading.is_some()) {
                self.add(indent, mark, rest);
            }
        } else if let Some([count]) = groups_of(pattern!(r"^1\.\.(\d{1,9})(?: *#.*)?$"), line) {
            (self.is_tap, self.planned) = (true, self.planned + count.parse::<usize>().unwrap_or_default());
        } else if line.starts_with("TAP version ") {
            (self.is_tap, self.has_version) = (true, true);
        } else if line.starts_with("# cancelled ") {
            self.is_node = true;
        } else if let Some([indent, group]) = groups_of(pattern!(r"^( *)# Subtest: (.*)"), line) {
            self.groups.open(indent, group);
        } else if let Some([file]) = groups_of(pattern!(r"^(\S+\.t) \.{2,} ?$"), line) {
            self.heading = Some(file.to_owned());
        } else if let Some(comment) = line.strip_prefix("# ").filter(|_| self.has_version) {
            self.heading = Some(comment.to_owned());
        } else if line.starts_with("Bail out!") {
            self.tally.add(line, Outcome::Broken);
        }
    }

    fn finish(mut self: Box<Self>) -> Option<Tests> {
        if self.seen < self.planned {
            self.tally.add("the rest of the planned tests", Outcome::Broken);
        }
        (self.is_tap && !self.is_node).then(|| Tests::counted(Runner.name(), self.tally.cases))
    }
}

impl Reader {
    fn add(&mut self, indent: &str, mark: &str, rest: &str) {
        self.seen += usize::from(indent.is_empty());
        let directive = pattern!(r"(?i)(?:^|\s)#\s*(?:(skip|todo)|time=).*").captures(rest);
        let is_skipped = directive.as_ref().is_some_and(|it| it.get(1).is_some());
        let description =
            rest.strip_suffix(directive.as_ref().map_or("", |it| &it[0])).unwrap_or(rest).trim();
        // Vitest prints a group before its tests, and all others after them.
        if let Some(group) = description.strip_suffix('{').or(rest.strip_suffix('{').map(|_| description)) {
            return self.groups.open(indent, group.trim());
        }
        let name =
            self.groups.name(indent, if description.is_empty() { "unnamed test" } else { description });
        let is_group = std::mem::replace(&mut self.last_depth, indent.len()) > indent.len();
        if !is_group {
            let name = Vec::from_iter(self.heading.iter().cloned().chain([name])).join(" > ");
            self.tally.add(name, if is_skipped { Outcome::Skipped } else { by_mark(mark) });
        }
    }
}
