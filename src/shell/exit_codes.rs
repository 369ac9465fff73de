//! Learns the exit code of one command within a line, where a pipe or a later command would hide it.
//!
//! Before the agent's line runs, a file is made for each command of interest, with its words on the first line. The helper
//! that starts the agent's shell finds these files, and rewrites the line so that each such command adds its code to its file.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::steps::{Effect, Step, outer_steps};
use super::{parse, steps};

/// The exit codes of one command, for as long as this value lives.
pub struct ExitCodes(NamedTempFile);

impl ExitCodes {
    pub fn ask_for(words: &[String], dir: &Path) -> io::Result<Self> {
        fs::create_dir_all(dir)?;
        let mut file = NamedTempFile::new_in(dir)?;
        writeln!(file, "{}", serde_json::json!(words))?;
        Ok(Self(file))
    }

    /// One for each time that the command has ended.
    pub fn read(&self) -> Vec<i32> {
        let text = fs::read_to_string(self.0.path()).unwrap_or_default();
        text.lines().skip(1).filter_map(|line| line.parse().ok()).collect()
    }
}

struct Request {
    words: Vec<String>,
    file: PathBuf,
    /// Whether the line has the command as it was asked for. If not, a hook of the user's may have added words to it.
    is_exact: bool,
}

impl Request {
    fn is_for(&self, step: &Step) -> bool {
        let holds_it = || step.words.windows(self.words.len().max(1)).any(|part| part == self.words);
        if self.is_exact { step.words == self.words } else { step.effect() == Effect::Unknown && holds_it() }
    }
}

/// `line` with the same effect and exit code, but noting the codes that have been asked for in `dir`. `None` if it has no
/// such command.
pub fn noting_exit_codes(line: &str, dir: &Path) -> Option<String> {
    let read = |entry: fs::DirEntry| {
        let words: Vec<String> =
            serde_json::from_str(fs::read_to_string(entry.path()).ok()?.lines().next()?).ok()?;
        Some(Request {
            is_exact: steps(line).iter().any(|step| step.words == words),
            words,
            file: entry.path(),
        })
    };
    let requests = Vec::from_iter(dir.read_dir().ok()?.flatten().filter_map(read));
    if requests.is_empty() { None } else { rewritten(line, &requests) }
}

fn rewritten(line: &str, requests: &[Request]) -> Option<String> {
    let is_readable = |text: &str| parse(text).is_some_and(|tree| !tree.root_node().has_error());
    let (mut new, mut copied) = (String::new(), 0);
    for step in outer_steps(line).iter().filter(|step| !step.is_in_background) {
        let replacement = match (&step.script, &step.place) {
            (Some((script, place)), _) => rewritten(script, requests).map(|script| (quoted(&script), place)),
            (None, Some(place)) => noted(&line[place.clone()], step, requests).map(|text| (text, place)),
            (None, None) => None,
        };
        if let Some((text, place)) = replacement.filter(|(_, place)| place.start >= copied) {
            new += &line[copied..place.start];
            new += &text;
            copied = place.end;
        }
    }
    (copied > 0).then(|| new + &line[copied..]).filter(|new| is_readable(line) && is_readable(new))
}

fn noted(command: &str, step: &Step, requests: &[Request]) -> Option<String> {
    let files =
        requests.iter().filter(|request| request.is_for(step)).filter_map(|request| request.file.to_str());
    let notes =
        String::from_iter(files.map(|file| format!("echo $_exit_code 2>/dev/null >>{}; ", quoted(file))));
    (!notes.is_empty()).then(|| format!("{{ {command}; _exit_code=$?; {notes}(exit $_exit_code); }}"))
}

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    /// The codes that are noted for `suite 3`, which exits 3.
    fn codes(line: &str) -> Vec<i32> {
        let dir = tempfile::Builder::new().prefix("it's ").tempdir().unwrap();
        let asked = ExitCodes::ask_for(&["suite".into(), "3".into()], dir.path()).unwrap();
        let run = |line: &str| {
            let setup = "suite() { echo out; echo err >&2; return $1; }; export -f suite; hook() { \"$@\"; }";
            Command::new("bash").arg("-c").arg(format!("{setup}\n{line}")).output().unwrap()
        };
        let new = noting_exit_codes(line, dir.path()).unwrap_or(line.to_owned());
        assert_eq!(run(&new), run(line), "{new}");
        asked.read()
    }

    #[test]
    fn the_true_code_is_noted_and_the_line_does_what_it_did() {
        for line in [
            "suite 3",
            "suite 3 2>&1 | tail -1 # note",
            "cd / && suite 3 >/dev/null || true; echo $?",
            "suite 3 | cat; echo ${PIPESTATUS[0]}",
            "! suite '3'",
            "if suite 3; then :; fi",
            "echo \"$(suite 3)\"",
            "suite 3 <<EOF\nx\nEOF",
            r#"true && eval 'echo '"'"'a b'"'"'; suite 3 | head' < /dev/null && pwd"#,
            r#"bash -c "suite 3 | tail -1; echo \$?""#,
            "hook suite 3 | tail -1",
            "echo suite 3; suite 0; suite 3",
        ] {
            assert_eq!(codes(line), [3], "{line}");
        }
    }

    #[test]
    fn a_command_that_does_not_run_in_the_foreground_has_no_code() {
        for line in ["false && suite 3", "suite 3 & wait", "echo suite 3", "suite 2>&1 3", "suite 4"] {
            assert_eq!(codes(line), [0; 0], "{line}");
        }
    }
}
