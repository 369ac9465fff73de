//! The simple commands of a line in the order in which they are written, each with its place in the text.

use std::ops::Range;

use tree_sitter::Node;

use super::{children, field, parse, program, unquoted, unwrapped, words};

/// How deep scripts may lie in scripts.
const MAX_NESTING: usize = 4;
/// Wrappers that pass their command's exit code on.
const TRANSPARENT: &[&str] = &["command", "env", "nice", "stdbuf", "time", "timeout"];
const READERS: &str = ": . [ awk cat cd cut date echo egrep export false grep head jq less ls more popd printf pushd pwd rg \
                       sed set sleep sort source tail tee test tr true uniq unset wc which";
const EDITORS: &str = "cp git mv patch perl rm sed";

#[derive(Debug)]
pub struct Step {
    /// Without quotes. Assignments come first.
    pub words: Vec<String>,
    assignments: usize,
    /// Whether its output is redirected to a file that may be in the project.
    writes_file: bool,
    pub is_in_background: bool,
    pub(super) start: usize,
    /// `None` if some of its words come after a redirection.
    pub(super) place: Option<Range<usize>>,
    /// The script that it gives to `eval` or to a shell, with the place of that word.
    pub(super) script: Option<(String, Range<usize>)>,
}

/// What a command does to the project's files, as far as its name tells.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Eq, Ord)]
pub enum Effect {
    None,
    Unknown,
    Edits,
}

impl Step {
    /// Its words as they are, without the assignments, and without each wrapper that passes the exit code on.
    pub fn layers(&self) -> Vec<&[String]> {
        let bare = &self.words[self.assignments..];
        let inner = |words: &&[String]| TRANSPARENT.contains(&program(words));
        let unwrapping =
            std::iter::successors(Some(bare), |&words| Some(words).filter(inner).and_then(unwrapped));
        [self.words.as_slice()].into_iter().chain(unwrapping.take(MAX_NESTING)).collect()
    }

    pub fn effect(&self) -> Effect {
        let words = self.layers().pop().unwrap_or_default();
        let is_among = |names: &str| names.split_whitespace().any(|name| name == program(words));
        let only_reads = match (program(words), words.get(1).map(String::as_str)) {
            ("git", Some("diff" | "log" | "show" | "status")) => true,
            ("sed", _) => !words.iter().any(|word| pattern!(r"^(?:-\w*i|--in-place)").is_match(word)),
            _ => is_among(READERS),
        };
        if self.writes_file || (!only_reads && is_among(EDITORS)) {
            Effect::Edits
        } else if only_reads {
            Effect::None
        } else {
            Effect::Unknown
        }
    }

    /// Whether [`super::ExitCodes`] can learn how it ends.
    pub fn can_be_followed(&self) -> bool {
        self.place.is_some() && !self.is_in_background
    }
}

/// The steps of a script that is given to `eval` or to a shell take the place of that command.
pub fn steps(line: &str) -> Vec<Step> {
    flattened(line, 0)
}

fn flattened(line: &str, depth: usize) -> Vec<Step> {
    let open = |step: Step| match step.script.as_ref().filter(|_| depth < MAX_NESTING) {
        Some((script, _)) => flattened(script, depth + 1)
            .into_iter()
            .map(|inner| Step { is_in_background: inner.is_in_background || step.is_in_background, ..inner })
            .collect(),
        None => vec![step],
    };
    outer_steps(line).into_iter().flat_map(open).collect()
}

pub(super) fn outer_steps(line: &str) -> Vec<Step> {
    let Some(tree) = parse(line) else { return Vec::new() };
    let (mut steps, mut stack) = (Vec::<Step>::new(), vec![(tree.root_node(), false, 0)]);
    while let Some((node, is_in_background, depth)) = stack.pop() {
        match (node.kind(), steps.last_mut()) {
            ("command", _) => steps.push(step(node, line, is_in_background)),
            // The grammar gives a redirection all the words that follow it.
            ("file_redirect", Some(last)) => {
                let mut targets = field(node, "destination").into_iter().map(|word| unquoted(word, line));
                let is_elsewhere =
                    |target: String| pattern!(r"^(?:\d+$|/dev/|/tmp/|\$\{?TMPDIR)").is_match(&target);
                last.writes_file |=
                    line[node.byte_range()].contains('>') && !targets.next().is_none_or(is_elsewhere);
                if field(node, "destination").len() > 1 {
                    last.words
                        .extend(field(node, "destination")[1..].iter().map(|&word| unquoted(word, line)));
                    last.place = None;
                }
            }
            _ => {}
        }
        // A word holds the text of all that is nested in it, so without a bound the cost would be quadratic.
        let depth = depth + usize::from(node.kind() == "command");
        let parts = if depth > MAX_NESTING { Vec::new() } else { children(node) };
        for (place, &part) in parts.iter().enumerate().rev() {
            let is_sent_off = parts.get(place + 1).is_some_and(|next| next.kind() == "&");
            stack.push((part, is_in_background || is_sent_off, depth));
        }
    }
    steps
}

fn step(command: Node<'_>, line: &str, is_in_background: bool) -> Step {
    let assignments = children(command).into_iter().filter(|part| part.kind() == "variable_assignment");
    let assignments = Vec::from_iter(assignments.map(|part| unquoted(part, line)));
    let (words, arguments) = (words(command, line), field(command, "argument"));
    let takes_script = match (program(&words), words.len()) {
        ("eval", 2) => true,
        ("bash" | "sh" | "zsh", 3) => pattern!(r"^-\w*c$").is_match(&words[1]),
        _ => false,
    };
    let script = arguments.last().filter(|&&word| takes_script && is_literal(word, line));
    Step {
        script: script.map(|&word| (unquoted(word, line), word.byte_range())),
        assignments: assignments.len(),
        words: [assignments, words].concat(),
        writes_file: false,
        is_in_background,
        start: command.start_byte(),
        place: Some(command.byte_range()),
    }
}

/// Whether the word is quoted, and the shell expands nothing in it.
fn is_literal(word: Node<'_>, line: &str) -> bool {
    pattern!(r#"(?s)^(?:'[^']*'|"(?:[^"\\$`]|\\.)*"|\\.|[\w./-])+$"#).is_match(&line[word.byte_range()])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_come_in_order_with_their_effects() {
        let line = "cd x && A=1 timeout 9 make 2>&1 test | tail -3; bash -c 'git stash; echo a >b' & git diff >/tmp/d";
        let found = steps(line)
            .into_iter()
            .map(|it| (it.layers().pop().unwrap().join(" "), it.effect(), it.can_be_followed()));
        let expected = [
            ("cd x", Effect::None, true),
            ("make test", Effect::Unknown, false),
            ("tail -3", Effect::None, true),
            ("git stash", Effect::Edits, false),
            ("echo a", Effect::Edits, false),
            ("git diff", Effect::None, true),
        ];
        assert_eq!(Vec::from_iter(found), expected.map(|(words, effect, is)| (words.to_owned(), effect, is)));
    }
}
