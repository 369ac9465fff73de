//! Whether two commands run the same tests, however each is spelled.

use std::collections::BTreeSet;

use super::{ALL, Project, package_script};

/// How a runner is called. Each list has spaces between its words.
#[derive(Default)]
pub struct Syntax {
    /// The words that start a call, the longest first.
    pub calls: &'static [&'static str],
    /// Flags that leave tests out, or run none. So does any argument that is no flag.
    pub narrowing: &'static str,
    /// Arguments that bring more tests in. `a|b` are two spellings of one.
    pub widening: &'static str,
    /// Other flags, whose value may be the next word.
    pub with_value: &'static str,
    /// Whether a file is one of its test files, by its name. To name a directory that holds them all narrows nothing.
    pub is_test_file: Option<fn(&str) -> bool>,
}

#[derive(Debug, PartialEq)]
pub enum Coverage {
    Whole,
    /// It calls the same runner. The words say why it may run fewer tests.
    Part(String),
    Unrelated,
}

#[derive(Default)]
struct Selection {
    narrowing: BTreeSet<String>,
    widening: BTreeSet<&'static str>,
}

/// Words that start the rest of a command in some environment.
const LAUNCHERS: &[&str] = &[
    "uv run",
    "poetry run",
    "pdm run",
    "pipenv run",
    "hatch run",
    "coverage run -m",
    "python -m",
    "npx",
    "bunx",
    "npm exec",
    "pnpm exec",
    "yarn exec",
    "bundle exec",
    "cross-env",
    "c8",
    "nyc",
    "php",
    "sh",
    "bash",
];

/// The words from the program that does the work on, which goes by its bare name.
pub fn without_launchers(words: &[String]) -> Vec<String> {
    let mut words = words.to_vec();
    while let Some(first) = words.first_mut() {
        let bare = first.rsplit('/').next().unwrap_or_default();
        let is_assignment = pattern!(r"^\w+=").is_match(first);
        *first = if pattern!(r"^python[\d.]*$").is_match(bare) { "python" } else { bare }.to_owned();
        let Some(length) =
            is_assignment.then_some(1).or(LAUNCHERS.iter().find_map(|it| length_of(it, &words)))
        else {
            break;
        };
        let is_launchers_flag = |word: &&String| {
            ["--", "--frozen", "--locked", "--no-sync", "--quiet", "-q", "--yes", "--no"]
                .contains(&word.as_str())
        };
        words.drain(..length + words[length..].iter().take_while(is_launchers_flag).count());
    }
    words
}

/// How many words `start` has, if `words` begin with it.
fn length_of(start: &str, words: &[String]) -> Option<usize> {
    let length = start.split(' ').count();
    words.get(..length)?.iter().eq(start.split(' ')).then_some(length)
}

impl Syntax {
    /// What follows the call, if `words` are one.
    pub(super) fn arguments(&self, words: &[String]) -> Option<Vec<String>> {
        let words = without_launchers(words);
        Some(words[self.calls.iter().find_map(|call| length_of(call, &words))?..].to_vec())
    }

    fn selection(&self, arguments: &[String], project: &Project) -> Selection {
        let (mut selection, mut arguments) = (Selection::default(), arguments.iter());
        while let Some(word) = arguments.next() {
            let is_flag = |flag: &str| {
                let is_short = flag.len() == 2 && !word.starts_with("--");
                let is_in_cluster =
                    is_short && pattern!(r"^-[qsvx]+[a-zA-Z]$").is_match(word) && word.ends_with(&flag[1..]);
                is_in_cluster
                    || word
                        .strip_prefix(flag)
                        .is_some_and(|rest| rest.is_empty() || rest.starts_with('=') || is_short)
            };
            let mut narrowing = self.narrowing.split_whitespace().chain(["--help", "--version"]);
            if let Some(known) =
                self.widening.split_whitespace().find(|it| it.split('|').any(|it| it == word))
            {
                selection.widening.insert(known);
            } else if self.with_value.split_whitespace().any(|flag| flag == word) {
                arguments.next();
            } else if narrowing.any(is_flag)
                || !(word.starts_with('-') || self.holds_all_tests(word, project))
            {
                selection.narrowing.insert(word.trim_start_matches("./").trim_end_matches('/').to_owned());
            }
        }
        selection
    }

    fn holds_all_tests(&self, dir: &str, project: &Project) -> bool {
        let dir = project.relative(dir);
        self.is_test_file.is_some_and(|is_test_file| {
            ["", "."].contains(&&*dir)
                || (project.dir.join(&dir).is_dir()
                    && project.files_named(is_test_file).all(|it| it.starts_with(&dir)))
        })
    }
}

/// How much of what `declared` runs is run by `command`. Each is the words of one simple command.
pub fn coverage_of(command: &[String], declared: &[String], project: &Project) -> Coverage {
    let [command, declared] = [command, declared].map(|words| package_script::resolved(words, project));
    if !declared.is_empty() && command == declared {
        return Coverage::Whole;
    }
    let calls = |syntax: &Syntax| Some((syntax.arguments(&command)?, syntax.arguments(&declared)?));
    let mut syntaxes = ALL.iter().filter_map(|runner| runner.syntax());
    let Some((syntax, (given, wanted))) = syntaxes.find_map(|it| calls(&it).map(|both| (it, both))) else {
        return Coverage::Unrelated;
    };
    let [given, wanted] = [given, wanted].map(|arguments| syntax.selection(&arguments, project));
    let more = Vec::from_iter(given.narrowing.difference(&wanted.narrowing).cloned());
    let widening = wanted.widening.difference(&given.widening).filter_map(|it| it.split('|').next());
    let lacking =
        Vec::from_iter(wanted.narrowing.difference(&given.narrowing).map(String::as_str).chain(widening));
    match (more.is_empty(), lacking.is_empty()) {
        (true, true) => Coverage::Whole,
        (false, _) => Coverage::Part(format!("`{}` may leave out some of the tests", more.join(" "))),
        (true, false) => {
            Coverage::Part(format!("without `{}` it may leave out some of the tests", lacking.join(" ")))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn coverage(command: &str, declared: &str) -> Coverage {
        let dir = tempfile::tempdir().unwrap();
        let package = r#"{"scripts": {"test": "eslint . && vitest run", "unit": "vitest run unit", "all": "a && b", "both": "mocha && eslint ."}}"#;
        for (name, text) in [("tests/unit/test_a.py", ""), ("tests/test_b.py", ""), ("package.json", package)]
        {
            crate::disk::replace(&dir.path().join(name), text).unwrap();
        }
        let [command, declared] = [command, declared].map(|line| shlex::split(line).unwrap());
        coverage_of(&command, &declared, &Project::new(dir.path()))
    }

    #[test]
    fn the_whole_suite_has_many_spellings() {
        for (declared, commands) in [
            (
                "uv run pytest",
                &[
                    "pytest -q",
                    "python -m pytest tests/ -xvs --tb short",
                    ".venv/bin/python3.12 -m pytest . -n 4",
                ][..],
            ),
            (
                "pytest",
                &[
                    "uv run --frozen pytest --cov=src",
                    "CI=1 coverage run -m pytest",
                    "poetry run pytest -p no:x",
                ],
            ),
            (
                "cargo test --workspace",
                &["cargo test --all -q -- --nocapture", "cargo t --workspace --all-features -j 2"],
            ),
            ("go test ./...", &["go test -v -race -count 1 -timeout 5m ./..."]),
            (
                "npm test",
                &[
                    "npm run test",
                    "npm t -- --reporter dot",
                    "pnpm test",
                    "npx vitest run",
                    "npm test --silent",
                ],
            ),
            ("npm run all", &["yarn all", "npm run -s all"]),
            ("make test", &["make -s test", "make test -j 4"]),
            ("mvn -B test", &["./mvnw -q clean test"]),
            ("./gradlew test", &["gradle test --info"]),
            ("sh test.sh", &["./test.sh", "bash test.sh"]),
        ] {
            for command in commands {
                assert_eq!(coverage(command, declared), Coverage::Whole, "{command}");
            }
        }
    }

    #[test]
    fn a_part_of_the_suite_is_not_the_whole() {
        for (declared, commands) in [
            (
                "pytest",
                &[
                    "pytest tests/unit",
                    "pytest -kadds",
                    "pytest -vk adds",
                    "pytest --lf",
                    "pytest --co",
                    "pytest --help",
                    "pytest -qh",
                    "pytest -V",
                ][..],
            ),
            (
                "cargo test --workspace",
                &["cargo test", "cargo test --workspace --lib", "cargo test --all --no-run"],
            ),
            ("go test ./...", &["go test", "go test ./... -run=TestA", "go test ./calc"]),
            ("npm test", &["npm run unit", "npm test -- -t adds", "npx vitest run --changed"]),
            ("make test", &["make", "make -n test", "make test ARGS=x"]),
            ("mvn test", &["mvn test -DskipTests", "mvn test -Dtest=A", "mvn compile"]),
        ] {
            for command in commands {
                assert!(matches!(coverage(command, declared), Coverage::Part(_)), "{command}");
            }
        }
        assert_eq!(coverage("eslint .", "npm run both"), Coverage::Unrelated);
        assert_eq!(coverage("npx mocha -R dot", "npm run both"), Coverage::Whole);
        for command in ["echo pytest", "pip install pytest", "cargo test", "uv run", ""] {
            assert_eq!(coverage(command, "pytest"), Coverage::Unrelated, "{command}");
        }
    }
}
