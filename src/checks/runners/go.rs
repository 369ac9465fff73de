//! `go test`. Without `-v` it names only packages, and the tests that fail.

use super::project::Project;
use super::{Command, TestRunner};
use crate::checks::results::{BY_PACKAGE, Outcome, Test, Tests};

pub struct Runner;

impl TestRunner for Runner {
    fn detect(&self, project: Project<'_>) -> Option<&'static str> {
        project.has("go.mod").then_some("go test ./...")
    }

    fn with_all_tests_named(&self, command: &Command<'_>, _: Project<'_>) -> Option<String> {
        let is_terse = command.words.starts_with(&["go", "test"]) && command.lacks(&["-v", "-json", "-C"]);
        is_terse.then(|| command.with_flag_after("test", "-v"))
    }

    fn read(&self, output: &str) -> Option<Tests> {
        let (mut cases, mut pending, mut packages) = (Vec::new(), Vec::new(), None::<Vec<Test>>);
        for line in output.lines() {
            if let Some(found) = pattern!(r"--- (PASS|FAIL|SKIP): (\S+) \(").captures(line) {
                let outcome = match &found[1] {
                    "PASS" => Outcome::Passed,
                    "FAIL" => Outcome::Failed,
                    _ => Outcome::Skipped,
                };
                pending.push(Test::new(&found[2], outcome));
            } else if let Some(found) = pattern!(r"^(ok  |FAIL|\?   )\t(\S+)(.*)").captures(line) {
                let (package, has_failed) = (&found[2], &found[1] == "FAIL");
                let has_tests = !found[3].contains("[no test");
                packages.get_or_insert_default().extend(
                    has_tests.then(|| {
                        Test::new(package, if has_failed { Outcome::Failed } else { Outcome::Passed })
                    }),
                );
                if has_failed && !pending.iter().any(|test| test.outcome == Outcome::Failed) {
                    cases.push(Test::new(package, Outcome::Broken));
                }
                cases.extend(
                    pending
                        .drain(..)
                        .map(|test| Test::new(format!("{package}::{}", test.name), test.outcome)),
                );
            }
        }
        let packages = packages?;
        if output.contains("=== RUN ")
            || packages.iter().all(|package| package.outcome == Outcome::Failed)
                && cases.iter().all(|test| test.outcome == Outcome::Broken)
        {
            return Some(Tests::counted("go test", cases));
        }
        let mut tests = Tests::counted(BY_PACKAGE, packages);
        tests.cases.extend(
            cases
                .into_iter()
                .filter(|test| test.outcome == Outcome::Failed)
                .map(|test| Test::new(test.name, Outcome::Broken)),
        );
        Some(tests)
    }

    fn noise(&self) -> Option<&'static str> {
        Some(r"^(?:\s*(?:--- )?PASS\b|=== (?:RUN|PAUSE|CONT) |ok\s)")
    }
}
