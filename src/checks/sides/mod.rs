//! Tells a project's tests from its source: by their paths, and within the files that hold both.
//!
//! The tests are the test files, their data and snapshots, the runners' set-up, and whatever defines the test command.

mod inline;
mod manifests;

use globset::GlobMatcher;

pub use self::inline::{test_functions, test_modules, tests_use_new_source};
pub use self::manifests::{is_build_file, only_adds_to_build};
use super::runners;
use crate::shell;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Tests,
    /// A file that says which tests run, and how.
    Setup,
    Source,
    /// [`Sides::combine`] can take its tests from one version, and its source from another.
    Both,
    /// A lock file, which goes with its manifest.
    Lock,
    /// It stays as it is in every mixed tree.
    Neither,
}

pub struct Sides {
    /// The check's `tests`.
    declared: Vec<GlobMatcher>,
    /// The scripts that the test command starts.
    scripts: Vec<String>,
    /// The words that may be the targets of its `make`.
    targets: Vec<String>,
    /// Files that are source, although their directories are named as those of tests are.
    known_source: Vec<String>,
}

impl Sides {
    pub fn new(command: &str, declared: Vec<GlobMatcher>) -> Self {
        let (mut scripts, mut targets) = (Vec::new(), vec!["test".to_owned(), "check".to_owned()]);
        for step in shell::steps(command) {
            let words = runners::without_launchers(step.layers().pop().unwrap_or_default());
            let is_interpreter =
                |word: &str| pattern!(r"^(?:python|node|ruby|perl|zsh|deno|tsx|lua)$").is_match(word);
            match words.as_slice() {
                [make, rest @ ..] if make == "make" => targets.extend(rest.iter().cloned()),
                [program, script, ..] if is_interpreter(program) => {
                    scripts.push(script.trim_start_matches("./").to_owned())
                }
                [script, ..] => scripts.push(script.clone()),
                [] => {}
            }
        }
        Self { declared, scripts, targets, known_source: Vec::new() }
    }

    /// `path` is relative to the project, or to the top of the working tree if it lies outside that.
    pub fn of(&self, path: &str) -> Side {
        let is_named = |name: &str| format!("/{path}").ends_with(&format!("/{name}"));
        let stem = path.rsplit_once('.').map_or(path, |(stem, _)| stem);
        let is_setup = |name: &str| is_named(name) || format!("/{stem}").ends_with(&format!("/{name}"));
        let is_lock =
            pattern!(r"(?:^|/)(?:[\w-]+\.lockb?|package-lock\.json|pnpm-lock\.yaml|go\.sum)$").is_match(path);
        if [".gitignore", ".gitattributes", ".gitmodules", "autopilot.toml"].into_iter().any(is_named) {
            Side::Neither
        } else if self.is_declared(path)
            || (is_test_path(path) && !self.known_source.iter().any(|it| it == path))
        {
            Side::Tests
        } else if manifests::is_manifest(path) {
            Side::Both
        } else if is_lock {
            Side::Lock
        } else if manifests::is_build_file(path) {
            Side::Source
        } else if runners::setup_files().any(is_setup) || self.scripts.iter().any(|script| is_named(script)) {
            Side::Setup
        } else if inline::may_hold_tests(path) {
            Side::Both
        } else {
            Side::Source
        }
    }

    fn is_declared(&self, path: &str) -> bool {
        self.declared.iter().any(|glob| glob.is_match(path))
    }

    /// Whether it is taken for tests only because of a directory within the source, such as `app/fixtures/`.
    pub fn is_in_doubt(&self, path: &str) -> bool {
        let is_surely_tests =
            pattern!(r"(?:^|/)(?:tests|testdata|__\w+__)/|^(?:t|test|spec|e2e|testing)/").is_match(path);
        is_test_path(path) && !is_surely_tests && !is_named_as_test(path) && !self.is_declared(path)
    }

    pub fn take_for_source(&mut self, path: &str) {
        self.known_source.push(path.to_owned());
    }

    /// The file with the source of the first version and the tests of the second. One that can't be read is all source.
    pub fn combine(&self, path: &str, source: &str, tests: &str) -> String {
        let is_text = ![source, tests].iter().any(|text| text.contains('\u{fffd}'));
        let combined = match is_text {
            true if manifests::is_manifest(path) => manifests::combine(path, source, tests, &self.targets),
            true => inline::combine(path, source, tests),
            false => None,
        };
        combined.unwrap_or_else(|| source.to_owned())
    }
}

pub fn is_manifest(path: &str) -> bool {
    manifests::is_manifest(path)
}

/// Whether convention makes it a test, or data for one.
pub fn is_test_path(path: &str) -> bool {
    let in_test_dir = pattern!(
        r"(?x)(?:^|/)(?:tests?|specs?|e2e|testdata|test[_-]data|fixtures|snapshots|goldens?|expected|[\w.]+\.Tests?
        |__(?:tests|snapshots|mocks|fixtures)__)/|^t/|^testing/|(?:^|/)src/\w+Test/"
    );
    !pattern!(r"(?:^|/)src/main/").is_match(path) && (in_test_dir.is_match(path) || is_named_as_test(path))
}

/// Whether the file's own name says that it holds tests.
pub fn is_named_as_test(path: &str) -> bool {
    let name = pattern!(
        r"(?x)(?:^|/)(?:test(?:s|utils?|helpers?)?\.\w+|test[_-][^/]*)$|[._-](?:tests?|spec|test-d)\.\w+$|Tests?\.(?:java|kt|php|cs|fs|swift|scala)$
        |\.(?:snap|golden|bats)$"
    );
    name.is_match(path) && !path.starts_with(".github/")
}

/// Whether a change to it says something about what the program does. Prose, pictures and CI settings don't.
pub fn is_code(path: &str) -> bool {
    let other = pattern!(
        r"(?xi)\.(?:md|mdx|rst|txt|adoc|png|jpe?g|gif|svg|ico|pdf)$|^(?:docs?|examples?|benches|\.[\w-]+)/|(?:^|/)\.[^/]*$
        |(?:^|/)(?:license|licence|copying|authors|changelog|changes|notice|readme)$"
    );
    !other.is_match(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_release_of_a_dependency_of_the_tests_goes_with_the_tests() {
        let [old, new] = ["0.6", "0.9"].map(|release| format!("[dev-dependencies]\nrand = \"{release}\"\n"));
        assert_eq!(Sides::new("cargo test", Vec::new()).combine("Cargo.toml", &new, &old), old);
    }

    #[test]
    fn each_path_has_its_side() {
        let declared = vec![globset::Glob::new("checks/**").unwrap().compile_matcher()];
        let sides = Sides::new("cd . && sh ./scripts/run.sh && pytest --cov src/calc.c", declared);
        for (side, paths) in [
            (
                Side::Tests,
                "tests/api.rs web/a.spec.ts calc_test.go src/a/tests.rs a/__snapshots__/x.snap checks/a.py tests/conftest.py",
            ),
            (Side::Setup, "conftest.py jest.config.mjs scripts/run.sh .cargo/config.toml tox.ini"),
            (Side::Both, "src/latest.rs src/click/testing.py Cargo.toml web/package.json Makefile"),
            (Side::Source, "src/calc.c src/main/java/ABTest.java README.md pom.xml src/contest.js"),
            (Side::Lock, "Cargo.lock uv.lock"),
            (Side::Neither, ".gitignore autopilot.toml"),
        ] {
            for path in paths.split(' ') {
                assert_eq!(sides.of(path), side, "{path}");
            }
        }
    }
}
