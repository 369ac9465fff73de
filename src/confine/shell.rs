//! Confines each command of an agent CLI that is not confined itself, since it has to write its own settings and sessions.
//!
//! The CLI is made to start this program in place of its shell. This program applies the rules, has the line note any exit
//! codes that are asked for, and becomes that shell.

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use nix::unistd::{User, getuid};

use super::Confinement;
use crate::shell::noting_exit_codes;

/// Claude Code starts the program that this variable names, with the whole command line as its one argument.
pub const CLAUDE_PREFIX: &str = "CLAUDE_CODE_SHELL_PREFIX";
/// A prefix takes no arguments of its own, so the rules and the user's own prefix travel in these variables.
const RULES: &str = "AP_CONFINEMENT";
const EXIT_CODES: &str = "AP_EXIT_CODES";
const USERS_PREFIX: &str = "AP_USERS_SHELL_PREFIX";

const FLAG: &str = "--autopilot-confine";
/// Stands in place of the rules for a command that is not confined.
const NO_RULES: &str = "unconfined";

/// How the agent's commands are to be started.
pub struct Helper<'a> {
    /// This program.
    pub program: String,
    pub confinement: Option<&'a Confinement>,
    /// Where [exit codes](crate::shell::ExitCodes) are asked for.
    pub exit_codes: Option<&'a Path>,
}

impl Helper<'_> {
    /// The variables that have Claude Code run its commands through the helper.
    pub fn claude_variables(&self, users_prefix: Option<String>) -> [(&'static str, OsString); 4] {
        [
            (CLAUDE_PREFIX, self.program.clone().into()),
            (RULES, self.rules()),
            (EXIT_CODES, self.exit_codes.map(OsString::from).unwrap_or_default()),
            (USERS_PREFIX, users_prefix.unwrap_or_default().into()),
        ]
    }

    /// Whether it would do anything to `line`.
    pub fn is_needed_for(&self, line: &str) -> bool {
        self.confinement.is_some()
            || self.exit_codes.is_some_and(|dir| noting_exit_codes(line, dir).is_some())
    }

    /// A shell line that runs `line` through the helper.
    ///
    /// It ends with `line` itself, which is never reached, so that the agent's own rules about commands still see it.
    pub fn wrap(&self, line: &str) -> Option<String> {
        let rules = self.rules().into_string().ok()?;
        let words = ["exec", &self.program, FLAG, &rules, line]
            .into_iter()
            .chain(self.exit_codes.and_then(Path::to_str));
        Some(format!("{}\n{line}", shlex::try_join(words).ok()?))
    }

    fn rules(&self) -> OsString {
        self.confinement.map_or_else(|| NO_RULES.into(), Confinement::encode)
    }
}

/// The line that [`Helper::wrap`] was given. Any other line stays as it is.
pub fn original_line(line: &str) -> String {
    let words: Vec<String> = shlex::Shlex::new(line).take(5).collect();
    match words.as_slice() {
        [_, _, flag, _, original] if flag == FLAG => original.clone(),
        _ => line.to_owned(),
    }
}

/// Becomes the confined shell, if that is what this process was started for.
pub fn run_if_helper_process() {
    let arguments: Vec<OsString> = std::env::args_os().take(6).collect();
    let command = match (arguments.as_slice(), std::env::var_os(RULES)) {
        ([_, flag, rules, line, dir @ ..], _) if flag == FLAG => {
            shell(rules, &login_shell(), &noting(line, dir.first()))
        }
        ([name, line], Some(rules)) if std::env::var_os(CLAUDE_PREFIX).as_ref() == Some(name) => {
            for_claude(&rules, line)
        }
        _ => return,
    };
    let error = command.map_or_else(|error| error, |mut command| command.exec());
    let _ = writeln!(io::stderr(), "autopilot cannot confine this command, so it was not run: {error}");
    std::process::exit(126);
}

fn noting(line: &OsStr, dir: Option<&OsString>) -> OsString {
    let rewritten = line.to_str().zip(dir).and_then(|(line, dir)| noting_exit_codes(line, dir.as_ref()));
    rewritten.map_or_else(|| line.to_owned(), OsString::from)
}

fn shell(rules: &OsStr, shell: &OsStr, line: &OsStr) -> io::Result<Command> {
    let mut command =
        if rules == NO_RULES { Command::new(shell) } else { Confinement::decode(rules).command(shell)? };
    command.arg("-c").arg(line);
    Ok(command)
}

fn for_claude(rules: &OsStr, line: &OsStr) -> io::Result<Command> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    // The user's own hooks and MCP servers come this way too. They are not the agent's commands.
    let is_users_program = variable("CLAUDE_PROJECT_DIR").is_some()
        && variable("AI_AGENT").is_some_and(|name| name.ends_with("_harness"));
    let line = noting(line, std::env::var_os(EXIT_CODES).filter(|_| !is_users_program).as_ref());
    let line = match variable(USERS_PREFIX) {
        Some(prefix) => {
            format!("{prefix} {}", shlex::try_quote(&line.to_string_lossy()).map_err(io::Error::other)?)
                .into()
        }
        None => line,
    };
    let mut command = if is_users_program {
        shell(NO_RULES.as_ref(), "/bin/sh".as_ref(), &line)?
    } else {
        shell(rules, variable("SHELL").as_deref().unwrap_or("bash").as_ref(), &line)?
    };
    command.env_remove(RULES).env_remove(EXIT_CODES).env_remove(USERS_PREFIX).env_remove(CLAUDE_PREFIX);
    command.envs(variable(USERS_PREFIX).map(|prefix| (CLAUDE_PREFIX, prefix)));
    Ok(command)
}

/// The shell that Codex tells its model to write for.
fn login_shell() -> OsString {
    let is_zsh = |shell: &Path| shell.ends_with("zsh");
    let own = User::from_uid(getuid()).ok().flatten().map(|user| user.shell);
    own.filter(|shell| is_zsh(shell)).map_or_else(|| "bash".into(), OsString::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_original_line_can_be_read_back() {
        let confinement = Confinement::default().allow(["/a b".into()]);
        let helper = Helper {
            program: "/bin/x".into(),
            confinement: Some(&confinement),
            exit_codes: Some("/c".as_ref()),
        };
        for line in ["ls", "echo 'a\" $b\ncat <<EOF\n'\nEOF", ""] {
            assert_eq!(original_line(&helper.wrap(line).unwrap()), line);
            assert_eq!(original_line(line), line);
        }
    }
}
