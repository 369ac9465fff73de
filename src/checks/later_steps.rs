//! A test that fails may keep the rest of a command from running: more tests, a linter or a build.

use super::runners::{self, Project, package_script};
use crate::shell::{self, Effect};

/// How the steps of a command have fared that come after its tests.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum LaterSteps {
    /// A failing test may have stopped them.
    #[default]
    Unknown,
    Passed,
    Failed,
}

/// Whether `command` is one call of a test runner, directly or through a package script, so that it has no later steps.
pub fn only_runs_tests(command: &str, project: &Project) -> bool {
    let is_one_call = |line: &str| {
        let steps = shell::steps(line);
        let mut from_first_call = steps.iter().skip_while(|step| step.effect() == Effect::None);
        from_first_call.next().is_some_and(|step| runners::is_call_of_runner(&step.words))
            && from_first_call.next().is_none()
    };
    match script_called_by(command, project) {
        Some(script) => shell::steps(command).len() == 1 && is_one_call(&script),
        None => is_one_call(command),
    }
}

/// Whether `&&` joins another step to the first that runs tests, in `command` or in the package script that it calls.
pub fn has_steps_after_tests(command: &str, project: &Project) -> bool {
    [command].into_iter().chain(script_called_by(command, project).as_deref()).any(goes_on_after_tests)
}

fn script_called_by(command: &str, project: &Project) -> Option<String> {
    let called = pattern!(r"\b(?:npm|pnpm|yarn)\s+(?:run\s+)?([\w:-]+)").captures(command)?;
    package_script(project, &called[1])
}

fn goes_on_after_tests(line: &str) -> bool {
    let runs_tests = |step: &&str| {
        pattern!(r"(?i)test|jest|mocha|spec|\b(?:tape?|ava|prove|bats|phpunit)\b").is_match(step)
            && !pattern!(r"^\s*(?:cd|export|rm|mkdir|cp|tsc|eslint|prettier|ruff|mypy)\s").is_match(step)
    };
    let mut from_tests = line.split("&&").skip_while(|step| !runs_tests(step));
    from_tests.nth(1).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_step_after_the_tests_counts() {
        for line in ["pytest tests && pytest integration", "vitest run && eslint ."] {
            assert!(goes_on_after_tests(line), "{line}");
        }
        for line in ["pytest", "cd tests && pytest", "eslint src test && vitest run", "pytest; make lint"] {
            assert!(!goes_on_after_tests(line), "{line}");
        }
    }
}
