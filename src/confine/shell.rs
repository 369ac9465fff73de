//! Confines each command of an agent CLI that is not confined itself, since it has to write its own settings and sessions.
//!
//! The CLI is made to start this program in place of its shell. This program applies the rules, and becomes that shell.

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use nix::unistd::{User, getuid};

use super::Confinement;

/// Claude Code starts the program that this variable names, with the whole command line as its one argument.
pub const CLAUDE_PREFIX: &str = "CLAUDE_CODE_SHELL_PREFIX";
/// A prefix takes no arguments of its own, so the rules and the user's own prefix travel in these variables.
const RULES: &str = "AP_CONFINEMENT";
const USERS_PREFIX: &str = "AP_USERS_SHELL_PREFIX";

const FLAG: &str = "--autopilot-confine";

/// The variables that have Claude Code run its commands through `this_program`.
pub fn claude_variables(
    confinement: &Confinement,
    this_program: &str,
    users_prefix: Option<String>,
) -> [(&'static str, OsString); 3] {
    [
        (CLAUDE_PREFIX, this_program.into()),
        (RULES, confinement.encode()),
        (USERS_PREFIX, users_prefix.unwrap_or_default().into()),
    ]
}

/// A shell line that runs `line` confined.
///
/// It ends with `line` itself, which is never reached, so that the agent's own rules about commands still see it.
pub fn confined_line(confinement: &Confinement, this_program: &str, line: &str) -> Option<String> {
    let rules = confinement.encode().into_string().ok()?;
    let words = shlex::try_join(["exec", this_program, FLAG, &rules, line]).ok()?;
    Some(format!("{words}\n{line}"))
}

/// The line that [`confined_line`] was given. Any other line stays as it is.
pub fn original_line(line: &str) -> String {
    let words: Vec<String> = shlex::Shlex::new(line).take(5).collect();
    match words.as_slice() {
        [_, _, flag, _, original] if flag == FLAG => original.clone(),
        _ => line.to_owned(),
    }
}

/// Becomes the confined shell, if that is what this process was started for.
pub fn run_if_helper_process() {
    let arguments: Vec<OsString> = std::env::args_os().take(5).collect();
    let command = match (arguments.as_slice(), std::env::var_os(RULES)) {
        ([_, flag, rules, line], _) if flag == FLAG => shell(Some(rules), &login_shell(), line),
        ([name, line], Some(rules)) if std::env::var_os(CLAUDE_PREFIX).as_ref() == Some(name) => {
            for_claude(&rules, line)
        }
        _ => return,
    };
    let error = command.map_or_else(|error| error, |mut command| command.exec());
    let _ = writeln!(io::stderr(), "autopilot cannot confine this command, so it was not run: {error}");
    std::process::exit(126);
}

fn shell(rules: Option<&OsStr>, shell: &OsStr, line: &OsStr) -> io::Result<Command> {
    let mut command = match rules {
        Some(rules) => Confinement::decode(rules).command(shell)?,
        None => Command::new(shell),
    };
    command.arg("-c").arg(line);
    Ok(command)
}

fn for_claude(rules: &OsStr, line: &OsStr) -> io::Result<Command> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    // The user's own hooks and MCP servers come this way too. They are not the agent's commands.
    let is_users_program = variable("CLAUDE_PROJECT_DIR").is_some()
        && variable("AI_AGENT").is_some_and(|name| name.ends_with("_harness"));
    let line = match variable(USERS_PREFIX) {
        Some(prefix) => {
            format!("{prefix} {}", shlex::try_quote(&line.to_string_lossy()).map_err(io::Error::other)?)
                .into()
        }
        None => line.to_owned(),
    };
    let mut command = if is_users_program {
        shell(None, "/bin/sh".as_ref(), &line)?
    } else {
        shell(Some(rules), variable("SHELL").as_deref().unwrap_or("bash").as_ref(), &line)?
    };
    command.env_remove(RULES).env_remove(USERS_PREFIX).env_remove(CLAUDE_PREFIX);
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
        for line in ["ls", "echo 'a\" $b\ncat <<EOF\n'\nEOF", ""] {
            assert_eq!(original_line(&confined_line(&confinement, "/bin/x", line).unwrap()), line);
            assert_eq!(original_line(line), line);
        }
    }
}
