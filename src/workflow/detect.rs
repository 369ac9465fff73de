//! Finds the command that runs a project's tests.

use std::path::Path;

use super::WORKFLOW_FILE;
use crate::text;

/// What the project's own workflow says, else the command of the first runner that the project is set up for.
pub fn test_command(project: &Path) -> Option<String> {
    declared(project).or_else(|| crate::checks::runners::detect_command(project))
}

/// All that [`test_command`] could give on one machine or another.
pub fn usual_test_commands(project: &Path) -> Vec<String> {
    declared(project)
        .map_or_else(|| crate::checks::runners::candidate_commands(project), |command| vec![command])
}

fn declared(project: &Path) -> Option<String> {
    let workflow: toml::Value = toml::from_str(&text::read(&project.join(WORKFLOW_FILE)).ok()?).ok()?;
    let command = workflow.get("inputs")?.get("test")?.get("default")?.as_str()?;
    (!command.trim().is_empty()).then(|| command.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_project_is_known_by_its_files() {
        let script = ("package.json", "\u{feff}{\"scripts\": {\"test\": \"jest\"}}");
        let placeholder =
            ("package.json", r#"{"scripts": {"test": "echo Error: no test specified && exit 1"}}"#);
        type Files<'a> = &'a [(&'a str, &'a str)];
        let cases: &[(Files<'_>, Option<&str>)] = &[
            (&[("Cargo.toml", "[package]"), script], Some("cargo test")),
            (&[("Cargo.toml", "[workspace] # all\r\n")], Some("cargo test --workspace")),
            (&[script, ("autopilot.toml", "inputs.test.default = 'just t'")], Some("just t")),
            (&[("tests/unit/test_a.py", "")], Some("python3 -m pytest")),
            (&[script], Some("npm test")),
            (&[script, ("pnpm-lock.yaml", "")], Some("pnpm test")),
            (&[placeholder, ("Makefile", "all test: build\r\n\ttrue\r\n")], Some("make test")),
            (&[("test_sum.py", "")], Some("python3 -m pytest")),
            (&[("pyproject.toml", "[tool.pytest.ini_options]"), ("uv.lock", "")], Some("uv run pytest")),
            (&[("go.mod", ""), ("test_e2e.py", "")], Some("go test ./...")),
            (&[("pom.xml", ""), ("mvnw", "")], Some("./mvnw -B test")),
            (&[("build.gradle.kts", "")], Some("gradle test")),
            (&[("bun.lock", ""), ("a.test.ts", "")], Some("bun test")),
            (&[("package.json", r#"{"devDependencies": {"mocha": "11"}}"#)], Some("npx --no mocha")),
            (
                &[("pnpm-lock.yaml", ""), ("pnpm-workspace.yaml", ""), ("a/package.json", script.1)],
                Some("pnpm -r --no-bail test"),
            ),
            (&[("spec/a_spec.rb", ""), ("Gemfile", "")], Some("bundle exec rspec")),
            (&[("phpunit.xml.dist", ""), ("composer.json", "")], Some("vendor/bin/phpunit")),
            (&[("App.sln", "")], Some("dotnet test")),
            (&[("t/basic.t", "")], Some("prove -lr t")),
            (&[("Makefile", "test := 1\n# test: no\nbuild:\n\techo test: no\n")], None),
            (&[("pyproject.toml", "[project]")], None),
        ];
        for (files, expected) in cases {
            let dir = tempfile::tempdir().unwrap();
            for (name, text) in files.iter() {
                crate::disk::replace(&dir.path().join(name), text).unwrap();
            }
            let best = declared(dir.path())
                .or(crate::checks::runners::candidate_commands(dir.path()).into_iter().next());
            assert_eq!(best.as_deref(), *expected, "{files:?}");
        }
    }
}
