//! Whether a failing test keeps the rest of a command from running.

use super::runners::{Project, package_script};

/// Whether `&&` joins another step to the first that runs tests, in `command` or in the package script that it calls.
pub fn has_steps_after_tests(command: &str, project: &Project) -> bool {
    let called = pattern!(r"\b(?:npm|pnpm|yarn)\s+(?:run\s+)?([\w:-]+)").captures(command);
    let script = called.and_then(|found| package_script(project, &found[1]));
    [command].into_iter().chain(script.as_deref()).any(goes_on_after_tests)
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
