//! Every command that a line would run: in lists, pipes, substitutions, wrappers and `sh -c`.

use std::collections::BTreeSet;

use tree_sitter::Node;

use super::{children, field, parse, past_options, program, unquoted, unwrapped, words};

/// How deep scripts may lie in scripts, and wrappers in wrappers.
const MAX_NESTING: usize = 16;
/// How many words of a line that can't be parsed are taken as one command.
const GUESSED_WORDS: usize = 24;

const SHELLS: &[&str] = &["sh", "bash", "zsh", "dash", "ksh"];

#[derive(Debug)]
pub struct Command {
    /// Without quotes, and the program without its directory.
    pub words: Vec<String>,
    /// The programs whose output it would run as shell code.
    pub runs_output_of: BTreeSet<String>,
}

/// `None` if the line is too long or too deeply nested to read.
pub fn commands(line: &str) -> Option<Vec<Command>> {
    let mut found = Vec::new();
    script(line, &Stdin::default(), 0, &mut found)?;
    Some(found)
}

#[derive(Clone, Default)]
struct Stdin {
    /// The programs before this one in its pipeline.
    piped_from: BTreeSet<String>,
    /// A here-document or here-string.
    text: Option<String>,
}

fn script(line: &str, stdin: &Stdin, depth: usize, found: &mut Vec<Command>) -> Option<()> {
    let tree = parse(line)?;
    if tree.root_node().has_error() {
        guess(line, found);
    }
    // A pipeline's stages come off the stack in order, so that what was found since it began is what feeds one.
    let mut stack = vec![(tree.root_node(), None, Vec::new())];
    while let Some((node, pipeline_start, redirects)) = stack.pop() {
        let kind = node.kind();
        if kind == "command" {
            let redirects: Vec<Node<'_>> = field(node, "redirect").into_iter().chain(redirects).collect();
            let mut words = words(node, line);
            // The grammar gives a redirection all the words that follow it.
            let strays =
                redirects.iter().flat_map(|&redirect| field(redirect, "destination").into_iter().skip(1));
            words.extend(strays.map(|word| unquoted(word, line)));
            let upstream = found[pipeline_start.unwrap_or(found.len())..].iter().take(MAX_NESTING * 4);
            let piped_from =
                upstream.map(|stage| stage.words[0].clone()).chain(stdin.piped_from.clone()).collect();
            let text = redirects.iter().find_map(|&redirect| here_text(redirect, line));
            command(&words, &Stdin { piped_from, text }, depth, found)?;
        } else if kind == "redirected_statement" {
            let (body, rest) = (node.child_by_field_name("body"), children(node));
            let redirects: Vec<Node<'_>> = rest.into_iter().filter(|&child| Some(child) != body).collect();
            stack.extend(redirects.iter().rev().map(|&redirect| (redirect, None, Vec::new())));
            stack.extend(body.map(|body| (body, pipeline_start, redirects)));
            continue;
        } else if matches!(kind, "list" | "pipeline") {
            // A redirection after a list or a pipeline belongs to its last command.
            let start =
                if kind == "pipeline" { pipeline_start.or(Some(found.len())) } else { pipeline_start };
            let mut redirects = Some(redirects);
            stack.extend(
                children(node)
                    .into_iter()
                    .rev()
                    .map(|part| (part, start, redirects.take().unwrap_or_default())),
            );
            continue;
        }
        stack.extend(children(node).into_iter().rev().map(|child| (child, pipeline_start, Vec::new())));
    }
    Some(())
}

fn here_text(redirect: Node<'_>, line: &str) -> Option<String> {
    let parts = children(redirect);
    match redirect.kind() {
        "heredoc_redirect" => {
            Some(line[parts.iter().find(|part| part.kind() == "heredoc_body")?.byte_range()].to_owned())
        }
        "herestring_redirect" => Some(unquoted(*parts.last()?, line)),
        _ => None,
    }
}

fn command(words: &[String], stdin: &Stdin, depth: usize, found: &mut Vec<Command>) -> Option<()> {
    if depth > MAX_NESTING {
        return None;
    }
    let Some((_, arguments)) = words.split_first() else { return Some(()) };
    let name = program(words);
    let named =
        |arguments: &[String]| [name.to_owned()].into_iter().chain(arguments.iter().cloned()).collect();
    let here = found.len();
    found.push(Command { words: named(arguments), runs_output_of: BTreeSet::new() });

    let code = match name {
        "git" => {
            let plain = past_options(arguments, &["-C", "-c", "--git-dir", "--work-tree", "--namespace"]);
            found.extend(
                (plain.len() < arguments.len())
                    .then(|| Command { words: named(plain), runs_output_of: BTreeSet::new() }),
            );
            None
        }
        "find" => {
            for action in
                arguments.split(|word| ["-exec", "-execdir", "-ok"].contains(&word.as_str())).skip(1)
            {
                command(action, &Stdin::default(), depth + 1, found)?;
            }
            None
        }
        "eval" | "source" | "." => {
            Some(arguments.join(" ")).filter(|code| name == "eval" || code.starts_with("<("))
        }
        "env" if arguments.first().is_some_and(|option| option == "-S") => Some(arguments[1..].join(" ")),
        _ if SHELLS.contains(&name) => {
            let operands = past_options(arguments, &["-o", "-O", "-eo", "-euo", "-euxo"]);
            let options = &arguments[..arguments.len() - operands.len()];
            let has =
                |letter| options.iter().any(|option| !option.starts_with("--") && option.contains(letter));
            if !has('c') && (has('s') || operands.is_empty()) {
                found[here].runs_output_of.clone_from(&stdin.piped_from);
                stdin.text.clone()
            } else {
                operands.first().filter(|operand| has('c') || operand.starts_with("<(")).cloned()
            }
        }
        _ => return unwrapped(words).map_or(Some(()), |inner| command(inner, stdin, depth + 1, found)),
    };
    if let Some(code) = code {
        // Code that is one substitution is whatever the commands in it print.
        let substituted = ["$(", "<(", "`"].iter().find_map(|opening| code.trim().strip_prefix(opening));
        let as_statement = substituted.map(|_| format!(": {code}"));
        script(
            as_statement.as_deref().unwrap_or(&code),
            &Stdin { text: None, ..stdin.clone() },
            depth + 1,
            found,
        )?;
        if substituted.is_some() {
            let sources: Vec<String> = found[here + 1..].iter().map(|inner| inner.words[0].clone()).collect();
            found[here].runs_output_of.extend(sources);
        }
    }
    Some(())
}

/// Where the grammar gives up, quotes count for nothing, and a command may start after any operator.
fn guess(line: &str, found: &mut Vec<Command>) {
    for part in line.split(['\n', ';', '&', '|', '(', ')', '`', '{', '}']) {
        let is_keyword =
            |word: &&str| ["!", "do", "elif", "else", "if", "then", "until", "while"].contains(word);
        let words = part.split_whitespace().skip_while(|word| is_keyword(word) || word.contains('='));
        let words: Vec<String> =
            words.take(GUESSED_WORDS).map(|word| word.replace(['\'', '"', '\\'], "")).collect();
        let mut words = words.as_slice();
        while let Some((_, arguments)) = words.split_first() {
            let named = [program(words).to_owned()].into_iter().chain(arguments.iter().cloned()).collect();
            found.push(Command { words: named, runs_output_of: BTreeSet::new() });
            words = unwrapped(words).unwrap_or_default();
        }
    }
}
