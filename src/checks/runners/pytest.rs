//! pytest, through its JUnit report. Its output is read too: terse or verbose, and with xdist.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::invocation::quoted;
use super::output::groups_of;
use super::{Invocation, OutputReader, Project, Syntax, TestRunner, commands_if};
use crate::checks::results::{Outcome, Tally, Test, Tests, junit};

const SETTINGS: &[&str] =
    &["pytest.ini", "pytest.toml", ".pytest.ini", "pyproject.toml", "setup.cfg", "tox.ini"];

pub struct Runner;

impl TestRunner for Runner {
    fn name(&self) -> &'static str {
        "pytest"
    }

    fn detect(&self, project: &Project) -> Vec<String> {
        if !is_set_up(project) && test_files(project).next().is_none() {
            return Vec::new();
        }
        // `python -m` also puts the project itself on the module path, which a bare `pytest` does not.
        commands_if([
            (project.has("uv.lock"), "uv run pytest"),
            (project.has("poetry.lock"), "poetry run pytest"),
            (project.has(".venv/bin/python"), ".venv/bin/python -m pytest"),
            (is_installed_apart(project), "pytest"),
            (true, "python3 -m pytest"),
        ])
    }

    fn syntax(&self) -> Option<Syntax> {
        Some(Syntax {
            calls: &["pytest", "py.test"],
            narrowing: "-k -m -c -h --lf --last-failed --sw --stepwise --deselect --ignore --ignore-glob --co --collect-only \
                --fixtures --markers --setup-only --setup-plan --pyargs --testmon -V --cache-show",
            with_value: "-n -p -r -W -o --tb --maxfail --timeout --durations --color --cov --cov-report --cov-config \
                --cov-fail-under --junitxml --junit-xml --log-level --log-cli-level --capture --dist --basetemp \
                --import-mode --rootdir --reruns --asyncio-mode --show-capture",
            is_test_file: Some(is_test_file),
            ..Syntax::default()
        })
    }

    /// Python takes its compiled code for current if the source has the same size and the same time in whole seconds.
    fn bypass_caches(&self, invocation: &mut Invocation<'_>) {
        let project = invocation.project;
        let dirs =
            BTreeSet::from_iter(project.files_named(|name| name.ends_with(".py")).filter_map(Path::parent));
        for dir in dirs.into_iter().map(|dir| project.dir.join(dir)) {
            let cache = match invocation.variable("PYTHONPYCACHEPREFIX") {
                Some(prefix) => Path::new(&prefix).join(dir.strip_prefix("/").unwrap_or(&dir)),
                None => dir.join("__pycache__"),
            };
            for compiled in cache.read_dir().into_iter().flatten().flatten() {
                let name = compiled.file_name().to_string_lossy().into_owned();
                let source = dir.join(format!("{}.py", name.split('.').next().unwrap_or_default()));
                let times = source.metadata().ok().zip(compiled.metadata().ok());
                let is_stale = times.is_some_and(|(source, compiled)| {
                    (source.ctime(), source.ctime_nsec()) >= (compiled.mtime(), compiled.mtime_nsec())
                });
                if is_stale && name.ends_with(".pyc") {
                    let _ = fs::remove_file(compiled.path());
                }
            }
        }
    }

    fn ask_for_report(&self, invocation: &mut Invocation<'_>) {
        let mut options = Vec::from(
            ["-o", "verbosity_test_cases=1", "--continue-on-collection-errors", "--maxfail=0"]
                .map(String::from),
        );
        // pytest writes only one such report. If the project has its own, or has turned them off, the output is read.
        let has_own = ["junitxml", "junit-xml"].iter().any(|flag| {
            let inherited = invocation.variable("PYTEST_ADDOPTS").unwrap_or_default();
            let files = [SETTINGS, &["Makefile"]].concat();
            invocation.line.contains(flag)
                || inherited.contains(flag)
                || invocation.project.mentions(&files, flag)
        });
        if !has_own {
            let report = invocation.report_path(self, ".xml");
            options.extend([
                format!("--junitxml={report}"),
                "-o".to_owned(),
                "junit_family=xunit1".to_owned(),
            ]);
        }
        let selected = invocation.selected(self);
        let functions = selected.iter().filter_map(|test| test.name.split('[').next()?.rsplit("::").next());
        let expression = Vec::from_iter(BTreeSet::from_iter(functions)).join(" or ");
        if !expression.is_empty() {
            options.extend(["-k".to_owned(), expression]);
        }
        // Most of the time goes into collecting, so other files are not even looked at.
        let files = invocation.selected_files(self);
        if !files.is_empty() && files.iter().all(|file| pattern!(r"^[\w./-]+\.py$").is_match(file)) {
            options.extend(["-o".to_owned(), format!("python_files={}", Vec::from_iter(files).join(" "))]);
        }
        let options = quoted(options);
        invocation.prepend("PYTEST_ADDOPTS", &options, " ");
        if invocation.project.has_file_named(|name| name.ends_with(".py")) {
            invocation.set("_AUTOPILOT_PYTEST_OPTIONS", &options);
            invocation.add_to_python(self, "_pytest.config", include_str!("support/pytest_settings.py"));
        }
        // For a command that replaces `PYTHONPATH`, and so goes without that script.
        invocation.add_flags(self, "--maxfail=0");
    }

    fn can_select(&self) -> bool {
        true
    }

    fn read_report(&self, path: &Path, _: &Project) -> Option<Vec<Test>> {
        let mut tests = junit::read_naming(path, node_id)?;
        // A test that fails, and then fails in its teardown, is listed twice.
        tests.dedup_by(|second, first| second.name == first.name && first.outcome == Outcome::Failed);
        Some(tests)
    }

    fn output_reader(&self) -> Option<Box<dyn OutputReader>> {
        Some(Box::new(Reader::default()))
    }

    fn noise(&self) -> Option<&'static str> {
        Some(r"^\S+::.* PASSED|^-+ generated xml file: ")
    }

    fn setup_files(&self) -> &'static [&'static str] {
        &[
            "conftest.py",
            "noxfile.py",
            "pyproject.toml",
            "pytest.ini",
            "pytest.toml",
            "setup.cfg",
            "sitecustomize.py",
            "tox.ini",
        ]
    }
}

/// pipx and `uv tool` put pytest on PATH, but not into the Python that is there. Its script names the Python that it is in.
fn is_installed_apart(project: &Project) -> bool {
    let Some(pytest) = project.find_program("pytest") else { return false };
    let Some(python) = project.find_program("python3") else { return true };
    let script = project.read(&pytest).unwrap_or_default();
    let interpreter = pattern!(r"^#!(/\S+/python[\d.]*)\b").captures(&script).map(|it| PathBuf::from(&it[1]));
    let is_in_venv = |interpreter: &Path| interpreter.with_file_name("../pyvenv.cfg").exists();
    interpreter.is_some_and(|it| is_in_venv(&it) && it.parent() != python.parent())
}

fn is_test_file(name: &str) -> bool {
    name.strip_suffix(".py").is_some_and(|stem| stem.starts_with("test_") || stem.ends_with("_test"))
}

/// Those at the top of the project, or in its directory of tests.
pub(super) fn test_files(project: &Project) -> impl Iterator<Item = &Path> {
    let is_in_place = |path: &&Path| {
        path.components().count() == 1 || path.starts_with("tests") || path.starts_with("test")
    };
    project.files_named(|name| is_test_file(name) || name == "conftest.py").filter(is_in_place)
}

pub(super) fn is_set_up(project: &Project) -> bool {
    project.has("pytest.ini") || project.mentions(SETTINGS, "pytest")
}

/// The name by which pytest itself goes, such as `tests/test_calc.py::TestEdges::test_breaks`. The report has dots in place
/// of slashes and colons, and its `file` is where the function is defined, which for an inherited test is another one.
fn node_id(junit::Case { class, name, file, .. }: &junit::Case) -> String {
    if class.is_empty() {
        return if file.is_empty() { name } else { file }.clone();
    }
    let dotted = file.trim_end_matches(".py").replace('/', ".");
    let (file, classes) =
        match class.strip_prefix(&dotted).filter(|rest| rest.is_empty() || rest.starts_with('.')) {
            Some(classes) => (file.clone(), classes),
            None => {
                let end =
                    pattern!(r"(?:\.[A-Z]\w*)*$").find(class).map_or(class.len(), |classes| classes.start());
                (format!("{}.py", class[..end].replace('.', "/")), &class[end..])
            }
        };
    format!("{file}{}::{name}", classes.replace('.', "::"))
}

#[derive(Default)]
struct Reader {
    tally: Tally,
    /// Under `-s`, what a test prints comes between its name and its result.
    unfinished: Option<String>,
}

impl OutputReader for Reader {
    fn read_line(&mut self, line: &str) {
        let name_first =
            pattern!(r"^(\S+\.\w+::.+?) (?:<- \S+ )?(PASSED|FAILED|ERROR|SKIPPED|XFAIL|XPASS)\b");
        let word_first = pattern!(
            r"^(?:\[gw\d+\] (?:\[[^\]]*\] )?)?(PASSED|FAILED|ERROR|SKIPPED|XFAIL|XPASS) (\S+\.py(?:::[^\[ ]+(?:\[.*?\])?)?)(?: - .*| *)$"
        );
        let summary = pattern!(
            r"^(?:=+ )?((?:\d+ (?:passed|failed|skipped|deselected|xfailed|xpassed|errors?|warnings?|rerun|subtests \w+)(?:, )?)+|no tests ran) in \d+\.\d+s(?: \(.*\))?(?: =+)?$"
        );
        if let Some([name, word]) = groups_of(name_first, line) {
            return self.end_test(name, word);
        } else if let Some([word, name]) = groups_of(word_first, line) {
            return self.end_test(name, word);
        } else if let Some([summary]) = groups_of(summary, line) {
            return self.tally.add_summary(summary);
        } else if let Some([name]) = groups_of(pattern!(r"^(\S+\.py::[^\[ ]+(?:\[.*?\])?) "), line) {
            self.unfinished = Some(name.to_owned());
        }
        if let Some(name) = self.unfinished.clone()
            && let Some([word]) =
                groups_of(pattern!(r"(PASSED|FAILED|ERROR|SKIPPED|XFAIL|XPASS)(?: \(.*\))?$"), line)
        {
            self.end_test(&name, word);
        }
    }

    fn finish(self: Box<Self>) -> Option<Tests> {
        self.tally.summed(Runner.name())
    }
}

impl Reader {
    fn end_test(&mut self, name: &str, word: &str) {
        let outcome = match word {
            "PASSED" | "XPASS" => Outcome::Passed,
            "SKIPPED" | "XFAIL" => Outcome::Skipped,
            _ if name.contains("::") => Outcome::Failed,
            _ => Outcome::Broken,
        };
        // A test may be named as it runs, again for its teardown, and again in the summary.
        self.tally.set(name, outcome);
        self.unfinished = None;
    }
}
