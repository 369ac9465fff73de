//! Finds an agent's program, and sees that it is new enough.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::backend::{Backend, Driver};
use crate::facts::Obstacle;
use crate::process::{Launch, Spawner};
use crate::text;

pub struct Installed {
    pub program: PathBuf,
    /// Its name and, where it is known, its version.
    pub title: String,
}

/// A CLI that autopilot knows by name.
struct Known {
    program: &'static str,
    variable: &'static str,
    package: &'static str,
    /// The oldest release whose protocol autopilot is tested against.
    oldest: [u32; 3],
}

fn known(backend: Backend) -> Option<Known> {
    let (program, variable, package, oldest) = match backend {
        Backend::Claude => ("claude", "AUTOPILOT_CLAUDE", "@anthropic-ai/claude-code", [2, 1, 358]),
        Backend::Codex => ("codex", "AUTOPILOT_CODEX", "@openai/codex", [0, 177, 3]),
        Backend::Acp | Backend::Command => return None,
    };
    Some(Known { program, variable, package, oldest })
}

impl Known {
    fn chosen(&self) -> Option<OsString> {
        std::env::var_os(self.variable).filter(|name| !name.is_empty())
    }
}

/// Its name or path. For a command, its first word after any variables, which may be secret.
pub fn program(driver: &Driver) -> OsString {
    match known(driver.backend) {
        Some(known) => known.chosen().unwrap_or(known.program.into()),
        None => {
            let is_setting = |word: &String| pattern!(r"^\w+=").is_match(word);
            driver
                .words()
                .into_iter()
                .find(|word| driver.backend == Backend::Acp || !is_setting(word))
                .unwrap_or_default()
                .into()
        }
    }
}

pub async fn locate(
    spawner: &Spawner,
    driver: &Driver,
    dir: &Path,
    limit: Duration,
) -> Result<Installed, Obstacle> {
    let (name, kind) = (program(driver), driver.profile());
    let Some(known) = known(driver.backend) else {
        let found = which::which_in(&name, std::env::var_os("PATH"), dir).ok();
        // A line for bash may begin with anything that bash knows.
        let is_known = driver.backend == Backend::Command && {
            let mut asking = Launch::shell("[[ $1 = *[=\\$\\(]* ]] || type -- \"$1\"", dir);
            asking.args.extend(["bash".into(), name.clone()]);
            name.is_empty()
                || driver.words().iter().any(|word| word.starts_with("PATH="))
                || spawner.run(&asking, limit).await.is_ok_and(|ended| ended.exit_code == Some(0))
        };
        let program = found.or(is_known.then(|| name.clone().into())).ok_or_else(|| {
            Obstacle::new(
                format!("the agent's program `{}` is not on PATH", name.display()),
                "install it, or correct `agent.command`",
            )
        })?;
        let title = if driver.backend == Backend::Command {
            format!("`{}`", name.display())
        } else {
            kind.to_string()
        };
        return Ok(Installed { program, title });
    };
    let Known { program: usual, variable, package, oldest } = known;
    let install = format!("npm install -g {package}");
    let found = which::which(&name).ok().and_then(|path| std::path::absolute(path).ok());
    let program = found.ok_or_else(|| match known.chosen() {
        Some(name) => Obstacle::new(
            format!("{variable} names `{}`, which is not a program", name.display()),
            format!("correct that variable, or unset it to use the `{usual}` on PATH"),
        ),
        None => Obstacle::new(
            format!("`{usual}` is not on PATH"),
            format!("install it: {install}; or set {variable} to its path"),
        ),
    })?;
    let answer = spawner.run(&Launch::new(&program, ["--version"], dir), limit).await;
    let said = answer.map_or_else(|error| error.to_string(), |answer| answer.output);
    let numbers = |word: &str| {
        word.split(['.', '-']).take(3).map(|part| part.parse().ok()).collect::<Option<Vec<u32>>>()
    };
    let found = said
        .split_whitespace()
        .find_map(|word| Some((word, numbers(word).filter(|parts| parts.len() == 3)?)));
    let shown = program.display();
    match found {
        Some((version, parts)) if parts >= oldest.to_vec() => {
            Ok(Installed { title: format!("{kind} {version}"), program })
        }
        Some((version, _)) => Err(Obstacle::new(
            format!(
                "{shown} is {kind} {version}, which is too old; autopilot needs {} or later",
                oldest.map(|n| n.to_string()).join(".")
            ),
            format!("update it: {install}"),
        )),
        None => Err(Obstacle::new(
            format!("`{shown} --version` gave no version: {}", text::one_line(&said, 200)),
            format!("install it again: {install}"),
        )),
    }
}
