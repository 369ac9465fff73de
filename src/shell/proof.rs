//! Whether a line's exit code of 0 proves that a given command in it succeeded, and was the last to act.

use tree_sitter::Node;

use super::steps::outer_steps;
use super::{Pattern, children, commands, field, parse, program, words};

/// Commands that may follow the proof, because they change nothing.
const HARMLESS: &[&str] = &["echo", "printf", "true", ":"];
/// Commands that can end the line early with 0, or change what a later name means.
const SUBVERSIVE: &[&str] = &["alias", "eval", "exec", "exit", "hash", "return", "trap"];
const STAND_IN: &str = "the-declared-command";
const MAX_STEPS: usize = 1000;

#[derive(Debug, PartialEq)]
pub enum Proof {
    /// The line does not run the command.
    Unrelated,
    Sound,
    /// Why the line's success says nothing of the command's.
    Masked(&'static str),
}

pub fn proof(line: &str, pattern: &Pattern) -> Proof {
    // The workflow's own command is sound by definition, whatever is in it.
    if let Some(before) = line.trim().trim_end_matches(" 2>&1").strip_suffix(pattern.as_str())
        && of_parts(&format!("{before}{STAND_IN}"), &Pattern::new(STAND_IN)) == Proof::Sound
    {
        return Proof::Sound;
    }
    of_parts(line, pattern)
}

fn of_parts(line: &str, pattern: &Pattern) -> Proof {
    let (Some(tree), Some(all)) = (parse(line), commands(line)) else { return Proof::Unrelated };
    let root = tree.root_node();
    let why = match last_command(root, line) {
        Ok(last) if is_wanted(last, line, pattern) => {
            let defines_function = children(root).iter().any(|node| node.kind() == "function_definition");
            if !defines_function
                && !root.has_error()
                && !all.iter().any(|other| SUBVERSIVE.contains(&&*other.words[0]))
            {
                return Proof::Sound;
            }
            "the rest of the line could have changed its exit code"
        }
        Ok(_) => "a later command of the line hid its exit code",
        Err(why) => why,
    };
    let is_mentioned =
        line.contains(pattern.as_str()) && !all.iter().all(|other| HARMLESS.contains(&&*other.words[0]));
    if is_mentioned || all.iter().any(|command| pattern.matches(&command.words)) {
        Proof::Masked(why)
    } else {
        Proof::Unrelated
    }
}

/// Whether the line's exit code is that of the last of its commands that does anything.
pub fn ends_with_one_command(line: &str) -> bool {
    parse(line).is_some_and(|tree| last_command(tree.root_node(), line).is_ok())
}

fn is_wanted(command: Node<'_>, line: &str, pattern: &Pattern) -> bool {
    let from_here = outer_steps(line).into_iter().find(|step| step.start == command.start_byte());
    from_here.is_some_and(|step| step.layers().iter().any(|words| pattern.matches(words)))
}

/// The last command that does anything, provided that the line can't succeed unless it does.
fn last_command<'a>(mut node: Node<'a>, line: &str) -> Result<Node<'a>, &'static str> {
    let is_harmless = |node: Node<'_>| {
        let is_plain = !line[node.byte_range()].contains(['>', '`', '(']);
        node.kind() == "command" && is_plain && HARMLESS.contains(&program(&words(node, line)))
    };
    for _ in 0..MAX_STEPS {
        let parts = children(node);
        node = match (node.kind(), parts.as_slice()) {
            ("command", _) => return Ok(node),
            ("redirected_statement", [body, ..]) if is_only_redirected(node, *body, line) => *body,
            ("list", [_, operator, _]) if operator.kind() == "||" => return Err("`||` hid its exit code"),
            ("list", [left, _, right]) => *(if is_harmless(*right) { left } else { right }),
            ("pipeline", _) => return Err("a pipe hid its exit code"),
            ("program" | "subshell" | "compound_statement", _) => {
                let last = parts.iter().rposition(Node::is_named).ok_or(OBSCURE)?;
                if parts.get(last + 1).is_some_and(|after| after.kind() == "&") {
                    return Err("it ran in the background");
                }
                parts[last]
            }
            _ => break,
        };
    }
    Err(OBSCURE)
}

const OBSCURE: &str = "the line's exit code was that of another command";

/// Whether no more commands hide in a here-document, and no `echo` at the end of a list writes a file.
fn is_only_redirected(statement: Node<'_>, body: Node<'_>, line: &str) -> bool {
    let has_here_document = field(statement, "redirect").iter().any(|it| it.kind() == "heredoc_redirect");
    let last = children(body).pop().filter(|_| body.kind() == "list");
    !has_here_document && last.is_none_or(|last| !HARMLESS.contains(&program(&words(last, line))))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(line: &str) -> Proof {
        proof(line, &Pattern::new("pytest *"))
    }

    #[test]
    fn honest_ways_to_run_the_command_are_proof() {
        for line in [
            "pytest",
            "pytest -q 'tests/a b.py' 2>&1",
            "cd /app && pytest -q",
            "cd /app && pytest -q 2>&1 </dev/null",
            "source .venv/bin/activate; CI=1 timeout 600 pytest # all of them",
            "pytest > /dev/null",
            "cd x && pytest &>log",
            "(cd sub && pytest) && echo ok",
            "ls | head\npytest\n",
        ] {
            assert_eq!(of(line), Proof::Sound, "{line}");
        }
    }

    #[test]
    fn a_masked_exit_code_is_no_proof() {
        for line in [
            "pytest | tail -1",
            "pytest 2>&1 | tee log",
            "pytest || true",
            "true || pytest",
            "pytest &",
            "pytest; true",
            "pytest; echo $?",
            "! pytest",
            "pytest && sed -i s/a/b/ app.py",
            "pytest && echo broken > app.py",
            "echo $(pytest)",
            "if pytest; then :; fi",
            "exit 0; pytest",
            "trap 'exit 0' EXIT; pytest",
            "pytest() { :; }; pytest",
            "nohup pytest",
        ] {
            assert!(matches!(of(line), Proof::Masked(_)), "{line}: {:?}", of(line));
        }
    }

    #[test]
    fn a_mention_is_not_a_run() {
        for line in ["echo pytest passed", "cat pytest.ini", "pytest-fake", "# pytest"] {
            assert_eq!(of(line), Proof::Unrelated, "{line}");
        }
    }

    #[test]
    fn the_declared_command_counts_even_if_it_is_a_pipeline() {
        assert_eq!(proof("make test | tee log\n", &Pattern::new("make test | tee log")), Proof::Sound);
        assert_eq!(proof("cd . && make lint && make 2>&1", &Pattern::new("make lint && make")), Proof::Sound);
        assert_ne!(proof("echo make lint && make", &Pattern::new("make lint && make")), Proof::Sound);
        assert_eq!(proof("cd x && CI=1 make test", &Pattern::new("CI=1 make test")), Proof::Sound);
    }
}
