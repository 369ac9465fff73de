//! `go test`, through `-json`. Its plain output names only packages and the tests that fail, unless it has `-v`.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use serde::Deserialize;

use super::invocation::quoted;
use super::output::groups_of;
use super::{Invocation, OutputReader, Project, Syntax, TestRunner, any_of, commands_if};
use crate::checks::results::{BY_PACKAGE, Outcome, Tally, Test, Tests};
use crate::{paths, text};

/// How much of what a test has logged is kept for the case that it fails.
const LOG_LINES: usize = 30;

/// Turns the events back into the text that they hold, for whatever reads the command's output.
const AS_TEXT: &str = r#"sed -e '/^{"/!b' -e '/"Output":"/!d' -e 's/.*"Output":"//; s/\\n"[,}].*//; s/"}$//' \
    -e $'s/\\\\t/\t/g' -e 's/\\"/"/g; s/\\u003c/</g; s/\\u003e/>/g; s/\\u0026/\&/g; s/\\\\/\\/g'"#;

pub struct Runner;

impl TestRunner for Runner {
    fn name(&self) -> &'static str {
        "go test"
    }

    fn detect(&self, project: &Project) -> Vec<String> {
        commands_if([(project.has("go.mod"), "go test ./...")])
    }

    fn syntax(&self) -> Option<Syntax> {
        Some(Syntax {
            calls: &["go test"],
            narrowing: "-run -skip -short -list -c=true -count=0 -fuzz",
            widening: "./...",
            with_value: "-count -timeout -p -parallel -coverprofile -covermode -coverpkg -vet -shuffle",
            is_test_file: None,
        })
    }

    fn bypass_caches(&self, invocation: &mut Invocation<'_>) {
        if invocation.may_use("go.mod", "go") {
            // The variable takes the place of what `go env -w` has stored.
            let flags = invocation.variable("GOFLAGS").or_else(stored_flags).unwrap_or_default();
            invocation.set("GOFLAGS", format!("-count=1 {flags}").trim_end());
        }
    }

    fn ask_for_report(&self, invocation: &mut Invocation<'_>) {
        if !invocation.may_use("go.mod", "go") {
            return;
        }
        let (report, status) = (invocation.report_path(self, "-"), invocation.add_file(self, "status", ""));
        let [report, status] = [report, status].map(|path| quoted([path]));
        let tests = invocation.selected(self);
        let functions =
            any_of(tests.iter().filter_map(|test| test.name.split_once("::")?.1.split('/').next()));
        let selected = quoted((!functions.is_empty()).then(|| format!("-run=^({functions})$")));
        let script = format!(
            r#"if [ "$1" = test ] && ! has -c '-C*' '-list*' '-fuzz*' -h; then
                unwrap
                as_text() {{ {AS_TEXT}; }}
                if has -json --json; then show() {{ cat; }}
                elif has -v --v -v=true -test.v '-bench*'; then show() {{ as_text; }}
                else show() {{ grep -av '^{{".*,"Test":"' | as_text; }}
                fi
                for flag in -failfast -failfast=true --failfast; do replace $flag; done
                add_after test -json -count=1 -failfast=false {selected}
                {{ "$real" "${{args[@]}}"; echo $? >{status}$$; }} | tee {report}$$.jsonl | show
                finish "$(cat {status}$$)"
            fi"#
        );
        invocation.wrap("go", &script);
    }

    fn can_select(&self) -> bool {
        true
    }

    fn read_report(&self, path: &Path, _: &Project) -> Option<Vec<Test>> {
        let mut reader = Box::new(Reader::default());
        for line in BufReader::new(File::open(path).ok()?).split(b'\n').map_while(Result::ok) {
            reader.read_line(&String::from_utf8_lossy(&line));
        }
        Some(reader.finish()?.cases)
    }

    fn output_reader(&self) -> Option<Box<dyn OutputReader>> {
        Some(Box::new(Reader::default()))
    }

    fn noise(&self) -> Option<&'static str> {
        Some(r"^(?:\s*(?:--- )?PASS\b|=== (?:RUN|PAUSE|CONT) |ok\s)")
    }
}

fn stored_flags() -> Option<String> {
    let usual = if cfg!(target_os = "macos") { "Library/Application Support" } else { ".config" };
    let file = paths::from_variable("GOENV")
        .or_else(|| Some(paths::from_variable_or_home(Some("XDG_CONFIG_HOME"), usual)?.join("go/env")))?;
    text::read(&file).ok()?.lines().find_map(|line| Some(line.strip_prefix("GOFLAGS=")?.to_owned()))
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Event {
    action: String,
    package: String,
    test: Option<String>,
    output: String,
}

#[derive(Default)]
struct Reader {
    tally: Tally,
    names_all: bool,
    /// The tests that have begun, by package and name, each with the end of its log.
    running: BTreeMap<(String, String), VecDeque<String>>,
    /// The tests that have ended, by package. Plain output names the package only after its tests, so there it is empty.
    ended: BTreeMap<String, Vec<Test>>,
    /// The packages that have ended and have tests, each as a test.
    packages: Option<Vec<Test>>,
}

impl OutputReader for Reader {
    fn read_line(&mut self, line: &str) {
        if line.starts_with("{\"")
            && let Ok(event) = serde_json::from_str(line)
        {
            self.read_event(event);
        } else if line.starts_with("=== RUN ") {
            self.names_all = true;
        } else if let Some([word, name]) = groups_of(pattern!(r"--- (PASS|FAIL|SKIP): (\S+) \("), line) {
            self.ended.entry(String::new()).or_default().push(Test::new(name, outcome_of(word)));
        } else if let Some([word, package, rest]) =
            groups_of(pattern!(r"^(ok  |FAIL|\?   )\t(\S+)(.*)"), line)
        {
            let tests = self.ended.remove("").unwrap_or_default();
            self.end_package(package, word == "FAIL", !rest.contains("[no test"), tests);
        }
    }

    fn finish(mut self: Box<Self>) -> Option<Tests> {
        let (packages, mut named) = (self.packages.take()?, self.tally.cases);
        let is_failure = |test: &Test| test.outcome == Outcome::Failed;
        if self.names_all || (packages.iter().all(is_failure) && !named.iter().any(is_failure)) {
            return Some(Tests::counted(Runner.name(), named));
        }
        let mut tests = Tests::counted(BY_PACKAGE, packages);
        named.retain(is_failure);
        tests.cases.extend(named.into_iter().map(|test| Test::new(test.name, Outcome::Broken)));
        Some(tests)
    }
}

impl Reader {
    fn read_event(&mut self, Event { action, package, test, output }: Event) {
        match (action.as_str(), test) {
            ("run", Some(test)) => drop(self.running.insert((package, test), VecDeque::new())),
            ("output", Some(test))
                if let Some(log) = self.running.get_mut(&(package.clone(), test.clone())) =>
            {
                log.drain(..(log.len() + 1).saturating_sub(LOG_LINES));
                log.push_back(output);
            }
            ("pass" | "fail" | "skip", Some(test)) => {
                let log = self.running.remove(&(package.clone(), test.clone())).filter(|_| action == "fail");
                let message = log.into_iter().flatten().collect();
                self.ended
                    .entry(package)
                    .or_default()
                    .push(Test { message, ..Test::new(test, outcome_of(&action)) });
            }
            ("pass" | "fail" | "skip", None) if !package.is_empty() => {
                self.names_all = true;
                let mut tests = self.ended.remove(&package).unwrap_or_default();
                // A test that has run out of time, or has ended the process, never gets a result. Before Go 1.20, nor does
                // one whose output has no line break at its end.
                let cut_off = self.running.extract_if(.., |(owner, _), _| *owner == package);
                let ended = |((_, name), log): ((_, String), _)| {
                    let message = String::from_iter(log);
                    let printed = ["PASS", "SKIP"]
                        .into_iter()
                        .find(|word| message.contains(&format!("--- {word}: {name} (")));
                    Test { message, ..Test::new(name, outcome_of(printed.unwrap_or(&action))) }
                };
                tests.extend(cut_off.filter(|((_, name), _)| !name.starts_with("Benchmark")).map(ended));
                self.end_package(&package, action == "fail", true, tests);
            }
            _ => {}
        }
    }

    fn end_package(&mut self, package: &str, has_failed: bool, has_tests: bool, tests: Vec<Test>) {
        let outcome = if has_failed { Outcome::Failed } else { Outcome::Passed };
        self.packages.get_or_insert_default().extend(has_tests.then(|| Test::new(package, outcome)));
        if has_failed && !tests.iter().any(|test| test.outcome == Outcome::Failed) {
            self.tally.add(package, Outcome::Broken);
        }
        for test in tests {
            self.tally.push(Test { name: format!("{package}::{}", test.name), ..test });
        }
    }
}

fn outcome_of(word: &str) -> Outcome {
    match word {
        "PASS" | "pass" => Outcome::Passed,
        "FAIL" | "fail" => Outcome::Failed,
        _ => Outcome::Skipped,
    }
}
