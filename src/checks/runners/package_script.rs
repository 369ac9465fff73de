//! The `test` script of a `package.json`, which starts some other runner.

use super::project::Project;
use super::{ALL, Command, TestRunner};

pub struct Runner;

impl TestRunner for Runner {
    fn detect(&self, project: Project<'_>) -> Option<&'static str> {
        // What `npm init` writes always fails.
        script(project).filter(|script| !script.contains("no test specified"))?;
        let by_lock_file = [("pnpm-lock.yaml", "pnpm test"), ("yarn.lock", "yarn test")];
        Some(
            by_lock_file
                .iter()
                .find(|(file, _)| project.has(file))
                .map_or("npm test", |(_, command)| command),
        )
    }

    fn with_all_tests_named(&self, command: &Command<'_>, project: Project<'_>) -> Option<String> {
        let ([manager @ ("npm" | "pnpm" | "yarn"), "test"]
        | [manager @ ("npm" | "pnpm" | "yarn"), "run", "test"]) = command.words[..]
        else {
            return None;
        };
        // Arguments go to the last command of the script, so only flags that its runner takes at the end can be passed on.
        let script = script(project)?;
        let last = Command::new(script.rsplit("&&").next()?);
        last.javascript_program().filter(|program| !["test", "run", "npm"].contains(program))?;
        let changed = ALL.iter().find_map(|runner| runner.with_all_tests_named(&last, project))?;
        let flags = changed.strip_prefix(last.line)?.trim();
        Some(command.with_last_flag(&format!("{}{flags}", if manager == "npm" { "-- " } else { "" })))
    }

    fn setup_files(&self) -> &'static [&'static str] {
        &["package.json"]
    }
}

fn script(project: Project<'_>) -> Option<String> {
    let package: serde_json::Value = serde_json::from_str(&project.read("package.json")?).ok()?;
    Some(package["scripts"]["test"].as_str()?.to_owned())
}
