//! Rules for command lines: the workflow's own patterns, and a few defaults.

use std::path::PathBuf;

use super::Places;
use crate::shell::{self, Command, Pattern};
use crate::workflow::{DefaultDenial, Policy};

/// Programs that may name autopilot's state, since they only look. The goal's file lies there.
const READERS: &[&str] = &["cat", "echo", "find", "grep", "head", "ls", "rg", "tail", "wc"];

pub struct CommandRules {
    /// Each as it is written, and as it is matched.
    patterns: Vec<(String, Pattern)>,
    defaults: Vec<DefaultDenial>,
    home: String,
    /// How a path into autopilot's state reads from the repository's git directory on: `.git/autopilot`.
    state: String,
}

impl CommandRules {
    pub fn new(policy: &Policy, places: &Places) -> Self {
        // Whoever denies `git push` also means `git push origin`.
        let widened = |text: &String| {
            // Commands are known by their program's name, wherever it lies.
            let text_from =
                text.split(' ').next().and_then(|program| program.rfind('/')).map_or(0, |slash| slash + 1);
            (text.clone(), Pattern::new(&format!("{} *", text[text_from..].trim().trim_end_matches(" *"))))
        };
        Self {
            patterns: policy.deny_commands.iter().map(widened).collect(),
            defaults: policy.default_denials.clone(),
            state: places
                .state
                .iter()
                .rev()
                .take(2)
                .collect::<Vec<_>>()
                .into_iter()
                .rev()
                .collect::<PathBuf>()
                .display()
                .to_string(),
            home: places.home.as_ref().map_or_else(String::new, |home| home.display().to_string()),
        }
    }

    pub fn denial(&self, line: &str) -> Option<String> {
        let Some(commands) = shell::commands(line) else {
            return Some(
                "the command is too long or too deeply nested to be checked; write it more simply".to_owned(),
            );
        };
        commands.iter().find_map(|command| {
            let is_path_in_state =
                |word: &String| word.contains(&self.state) && !word.contains(char::is_whitespace);
            let only_looks = READERS.contains(&command.words[0].as_str())
                && !command.words.iter().any(|word| word == "-delete");
            if command.words.iter().filter(|_| !only_looks).chain(&command.writes).any(is_path_in_state) {
                return Some(format!("`{}` is autopilot's own state", self.state));
            }
            if command.words[0] == "autopilot"
                && command.words[1..]
                    .iter()
                    .find(|word| !word.starts_with('-'))
                    .is_some_and(|it| it == "approve")
            {
                return Some("only a person may approve".to_owned());
            }
            if let Some((text, _)) = self.patterns.iter().find(|(_, pattern)| pattern.matches(&command.words))
            {
                return Some(format!("the workflow denies `{text}`"));
            }
            let what = self.defaults.iter().find_map(|&rule| self.breach(rule, command))?;
            Some(format!("the workflow denies {what}"))
        })
    }

    fn breach(&self, rule: DefaultDenial, command: &Command) -> Option<&'static str> {
        let (program, arguments) = command.words.split_first()?;
        let has_flag = |letters: &[char], long: &str| {
            let is_short =
                |word: &str| word.starts_with('-') && !word.starts_with("--") && word.contains(letters);
            arguments.iter().any(|word| is_short(word) || word.starts_with(long))
        };
        match rule {
            DefaultDenial::Sudo => {
                ["sudo", "doas", "su"].contains(&program.as_str()).then_some("becoming another user")
            }
            DefaultDenial::RemoveRoot => {
                let hits = program == "rm" && has_flag(&['r', 'R'], "--recursive");
                (hits && arguments.iter().any(|path| self.is_root_or_home(path)))
                    .then_some("removing the root or home directory")
            }
            DefaultDenial::ForcePush => {
                let is_push = program == "git" && arguments.first().is_some_and(|verb| verb == "push");
                let is_forced =
                    has_flag(&['f'], "--force") || arguments.iter().any(|word| word.starts_with('+'));
                (is_push && is_forced).then_some("force pushes")
            }
            DefaultDenial::PipeToShell => {
                let downloads = ["curl", "wget"].iter().any(|&tool| command.runs_output_of.contains(tool));
                downloads.then_some("piping a download into a shell")
            }
        }
    }

    fn is_root_or_home(&self, path: &str) -> bool {
        let dir = path.trim_end_matches(['/', '*', '.']);
        (dir.is_empty() && path.starts_with('/'))
            || ["~", "$HOME", "${HOME}"].contains(&dir)
            || (!dir.is_empty() && dir == self.home)
    }
}
