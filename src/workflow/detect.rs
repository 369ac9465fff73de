//! Finds the command that runs a project's tests.

use std::path::Path;

use walkdir::WalkDir;

use super::WORKFLOW_FILE;
use crate::text;

/// What the project's own workflow says, else the first of Cargo, npm, Go, pytest and Make that the project is set up for.
pub fn test_command(project: &Path) -> Option<String> {
    let project = Project(project);
    let cargo = || {
        let is_workspace = project
            .read("Cargo.toml")?
            .parse::<toml::Table>()
            .is_ok_and(|manifest| manifest.contains_key("workspace"));
        Some(if is_workspace { "cargo test --workspace" } else { "cargo test" })
    };
    let go = || project.has("go.mod").then_some("go test ./...");
    let found =
        cargo().or_else(|| project.npm()).or_else(go).or_else(|| project.pytest()).or_else(|| project.make());
    project.declared().or(found.map(Into::into))
}

#[derive(Clone, Copy)]
struct Project<'a>(&'a Path);

impl Project<'_> {
    fn has(self, name: &str) -> bool {
        self.0.join(name).exists()
    }

    fn read(self, name: &str) -> Option<String> {
        text::read(&self.0.join(name)).ok()
    }

    fn declared(self) -> Option<String> {
        let workflow: toml::Value = toml::from_str(&self.read(WORKFLOW_FILE)?).ok()?;
        Some(workflow.get("inputs")?.get("test")?.get("default")?.as_str()?.to_owned())
    }

    fn npm(self) -> Option<&'static str> {
        let package: serde_json::Value = serde_json::from_str(&self.read("package.json")?).ok()?;
        // What `npm init` writes always fails.
        package["scripts"]["test"].as_str().filter(|script| !script.contains("no test specified"))?;
        let by_lock_file = [("pnpm-lock.yaml", "pnpm test"), ("yarn.lock", "yarn test")];
        Some(by_lock_file.iter().find(|(file, _)| self.has(file)).map_or("npm test", |(_, command)| command))
    }

    fn pytest(self) -> Option<&'static str> {
        let names_pytest = |name| self.read(name).is_some_and(|text| text.contains("pytest"));
        let has_tests = |dir| {
            let tree = WalkDir::new(self.0.join(dir)).max_depth(if dir == "." { 1 } else { 3 });
            let mut names = tree.into_iter().flatten().map(|entry| entry.file_name().to_owned());
            names.any(|name| {
                let stem = name.to_str().and_then(|name| name.strip_suffix(".py"));
                stem.is_some_and(|stem| {
                    stem.starts_with("test_") || stem.ends_with("_test") || stem == "conftest"
                })
            })
        };
        let found = self.has("pytest.ini")
            || ["pyproject.toml", "setup.cfg", "tox.ini"].into_iter().any(names_pytest)
            || [".", "tests", "test"].into_iter().any(has_tests);
        // `python -m` also puts the project itself on the module path, which a bare `pytest` does not.
        found.then(|| match () {
            () if self.has("uv.lock") => "uv run pytest",
            () if self.has("poetry.lock") => "poetry run pytest",
            () if self.has(".venv/bin/python") => ".venv/bin/python -m pytest",
            () => "python3 -m pytest",
        })
    }

    fn make(self) -> Option<&'static str> {
        let makefile =
            ["GNUmakefile", "makefile", "Makefile"].into_iter().find_map(|name| self.read(name))?;
        let has_target = |target: &str| {
            let rules = makefile
                .lines()
                .filter(|line| !line.starts_with(['\t', '#']))
                .filter_map(|l| l.split_once(':'));
            let mut targets =
                rules.filter(|(_, rest)| !rest.starts_with('=')).flat_map(|(left, _)| left.split(' '));
            targets.any(|name| name == target)
        };
        [("test", "make test"), ("check", "make check")]
            .into_iter()
            .find(|(name, _)| has_target(name))
            .map(|(_, c)| c)
    }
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
            (&[("Makefile", "test := 1\n# test: no\nbuild:\n\techo test: no\n")], None),
            (&[("pyproject.toml", "[project]")], None),
        ];
        for (files, expected) in cases {
            let dir = tempfile::tempdir().unwrap();
            files.iter().for_each(|(name, text)| crate::disk::replace(&dir.path().join(name), text).unwrap());
            assert_eq!(test_command(dir.path()).as_deref(), *expected, "{files:?}");
        }
    }
}
