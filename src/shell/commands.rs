//! Every command that a line would run: in lists, pipes, substitutions, wrappers and `sh -c`.

use std::collections::BTreeSet;

use tree_sitter::Node;

use super::{children, field, parse, past_options, program, salvage, unquoted, unwrapped, words};

/// How deep scripts may lie in scripts, substitutions in substitutions, and wrappers in wrappers.
const MAX_NESTING: usize = 16;
/// How many commands before one in its pipeline are looked at.
const MAX_UPSTREAM: usize = 64;

const SHELLS: &[&str] = &["sh", "bash", "zsh", "dash", "ksh"];

#[derive(Debug, Default)]
pub struct Command {
    /// Without quotes, and the program without its directory. Never empty.
    pub words: Vec<String>,
    /// The files that its output is redirected to.
    pub writes: Vec<String>,
    /// The programs whose output it would run as shell code.
    pub runs_output_of: BTreeSet<String>,
    /// What it is sure to print.
    prints: Option<String>,
}

/// `None` if the line is too long or too deeply nested to read.
pub fn commands(line: &str) -> Option<Vec<Command>> {
    let mut found = Vec::new();
    script(line, &Stdin::default(), 0, &mut found)?;
    Some(found)
}

impl Command {
    fn of(words: &[String]) -> Self {
        let words = [program(words).to_owned()].into_iter().chain(words.iter().skip(1).cloned()).collect();
        Self { words, ..Self::default() }
    }
}

#[derive(Clone, Default)]
struct Stdin {
    /// The programs before this one in its pipeline.
    piped_from: BTreeSet<String>,
    /// From a here-document, a here-string or an `echo`.
    text: Option<String>,
}

fn script(line: &str, stdin: &Stdin, depth: usize, found: &mut Vec<Command>) -> Option<()> {
    let mut line = line.replace("\\\n", "");
    let mut tree = parse(&line)?;
    if tree.root_node().has_error() {
        line = salvage::without_here_documents(&line);
        tree = parse(&line)?;
    }
    if tree.root_node().has_error() {
        for words in salvage::commands(&line) {
            command(&words, &Stdin::default(), depth + 1, found)?;
        }
    }
    walk(tree.root_node(), &line, stdin, depth, found)
}

fn walk(root: Node<'_>, line: &str, stdin: &Stdin, depth: usize, found: &mut Vec<Command>) -> Option<()> {
    // A pipeline's stages come off the stack in order, so that what was found since it began is what feeds one.
    let mut stack = vec![(root, None, Vec::new())];
    // The substitutions that the node lies in, each by the height of the stack below it. A word holds the text of
    // all that is nested in it, so without a bound the cost would be quadratic.
    let mut open = Vec::new();
    while let Some((node, pipeline_start, redirects)) = stack.pop() {
        open.retain(|&height| height <= stack.len());
        if matches!(node.kind(), "command_substitution" | "process_substitution" | "expansion") {
            open.push(stack.len());
        }
        if open.len() > MAX_NESTING {
            return None;
        }
        let mut parts = children(node);
        match node.kind() {
            "command" => {
                let redirects: Vec<Node<'_>> = field(node, "redirect").into_iter().chain(redirects).collect();
                let upstream = &found[pipeline_start.unwrap_or(found.len())..];
                let programs = upstream.iter().take(MAX_UPSTREAM).map(|stage| stage.words[0].clone());
                let here = redirects.iter().find_map(|&redirect| here_text(redirect, line));
                let text = here.or_else(|| upstream.last()?.prints.clone());
                let stdin = Stdin { piped_from: programs.chain(stdin.piped_from.clone()).collect(), text };
                redirected(node, &redirects, line, &stdin, depth, found)?;
            }
            "redirected_statement" => {
                let body = node.child_by_field_name("body");
                parts.retain(|&part| Some(part) != body);
                // The grammar puts the rest of a pipeline inside the here-document that starts it.
                let start = pipeline_start.or(Some(found.len()));
                stack.extend(parts.iter().rev().map(|&redirect| (redirect, start, Vec::new())));
                match body {
                    Some(body) => stack.push((body, pipeline_start, parts)),
                    None => found.push(Command { writes: targets(&parts, line), ..Command::of(&[]) }),
                }
                continue;
            }
            kind @ ("list" | "pipeline") => {
                // A redirection after a list or a pipeline belongs to its last command.
                let start =
                    if kind == "pipeline" { pipeline_start.or(Some(found.len())) } else { pipeline_start };
                let mut redirects = Some(redirects);
                stack.extend(
                    parts.into_iter().rev().map(|part| (part, start, redirects.take().unwrap_or_default())),
                );
                continue;
            }
            "heredoc_redirect" if !parts.iter().any(|&part| is_quoted_delimiter(part, line)) => {
                substitutions(&here_text(node, line).unwrap_or_default(), depth, found)?;
            }
            "expansion" if line[node.byte_range()].contains('`') => {
                substitutions(line[node.byte_range()].trim_start_matches("${"), depth, found)?;
            }
            _ => {}
        }
        stack.extend(parts.into_iter().rev().map(|part| (part, pipeline_start, Vec::new())));
    }
    Some(())
}

fn is_quoted_delimiter(node: Node<'_>, line: &str) -> bool {
    node.kind() == "heredoc_start" && line[node.byte_range()].contains(['\'', '"', '\\'])
}

/// The grammar misses some substitutions outside double quotes, and none inside them.
fn substitutions(text: &str, depth: usize, found: &mut Vec<Command>) -> Option<()> {
    if text.contains('`') || text.contains("$(") {
        let quoted = format!(": \"{}\"", text.replace('"', ""));
        let tree = parse(&quoted).filter(|_| depth < MAX_NESTING)?;
        walk(tree.root_node(), &quoted, &Stdin::default(), depth + 1, found)?;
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

fn targets(redirects: &[Node<'_>], line: &str) -> Vec<String> {
    let all =
        redirects.iter().flat_map(|&redirect| field(redirect, "redirect").into_iter().chain([redirect]));
    let is_to_file = |text: &str| text.contains('>') && !pattern!(r"^[0-9]*>&[0-9-]+$").is_match(text);
    let outward =
        all.filter(|redirect| redirect.kind() == "file_redirect" && is_to_file(&line[redirect.byte_range()]));
    outward
        .filter_map(|redirect| Some(unquoted(redirect.child_by_field_name("destination")?, line)))
        .collect()
}

fn redirected(
    node: Node<'_>,
    redirects: &[Node<'_>],
    line: &str,
    stdin: &Stdin,
    depth: usize,
    found: &mut Vec<Command>,
) -> Option<()> {
    let mut words = words(node, line);
    // The grammar gives a redirection all the words that follow it.
    let strays = redirects.iter().flat_map(|&redirect| field(redirect, "destination").into_iter().skip(1));
    words.extend(strays.map(|word| unquoted(word, line)));
    let here = found.len();
    command(&words, stdin, depth, found)?;
    if let Some(command) = found.get_mut(here) {
        command.writes = targets(redirects, line);
    }
    Some(())
}

fn command(words: &[String], stdin: &Stdin, depth: usize, found: &mut Vec<Command>) -> Option<()> {
    if depth > MAX_NESTING {
        return None;
    }
    let Some((_, arguments)) = words.split_first() else { return Some(()) };
    let (name, here) = (program(words), found.len());
    found.push(Command::of(words));
    let code = match name {
        "echo" | "printf" | "cat" => {
            let said = || past_options(arguments, &[]).join(" ").replace("\\n", "\n");
            found[here].prints = if name == "cat" { stdin.text.clone() } else { Some(said()) };
            None
        }
        "git" => {
            let plain = past_options(arguments, &["-C", "-c", "--git-dir", "--work-tree", "--namespace"]);
            found
                .extend((plain.len() < arguments.len()).then(|| Command::of(&[&words[..1], plain].concat())));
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
        "env" if arguments.first().is_some_and(|option| option.starts_with("-S")) => {
            Some(arguments.join(" ").split_off(2))
        }
        _ if SHELLS.contains(&name) => {
            let operands = past_options(arguments, &["-o", "-O", "--rcfile"]);
            let options = &arguments[..arguments.len() - operands.len()];
            let has = |letter| {
                options.iter().any(|option| {
                    option.starts_with('-') && !option.starts_with("--") && option.contains(letter)
                })
            };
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
        let is_substituted = ["$(", "<(", "`"].iter().any(|opening| code.trim().starts_with(opening));
        let statement = if is_substituted { format!(": {code}") } else { code };
        script(&statement, &Stdin { text: None, ..stdin.clone() }, depth + 1, found)?;
        if is_substituted {
            let sources: Vec<String> = found[here + 1..].iter().map(|inner| inner.words[0].clone()).collect();
            found[here].runs_output_of.extend(sources);
        }
    }
    Some(())
}
