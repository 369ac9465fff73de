//! The outputs in `fixtures/runners/output` are those of the real runners. `scripts/record-runners` makes them.

use std::fs;
use std::path::Path;

use super::{Outcome, coverage, junit};
use crate::checks::Tests;
use crate::checks::runners::{self, without_passes};
use crate::text;

fn recorded(name: &str) -> String {
    let dir = std::env::var_os("RUNNER_OUTPUT")
        .map_or(Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/runners/output"), Into::into);
    text::printable(&fs::read_to_string(dir.join(format!("{name}.txt"))).unwrap())
}

/// The summary, and then each case by its outcome's mark and its name.
fn gist(name: &str) -> String {
    let tests = runners::read_tests(&recorded(name)).unwrap_or_else(|| panic!("{name} is not known"));
    let mark = |outcome| match outcome {
        Outcome::Passed => '+',
        Outcome::Failed => '-',
        Outcome::Skipped => '~',
        Outcome::Broken => '!',
    };
    let mut cases: Vec<String> =
        tests.cases.iter().map(|test| format!("{}{}", mark(test.outcome), test.name)).collect();
    cases.sort();
    format!("{} | {}", tests.summary(), cases.join(" | "))
}

#[test]
fn each_runners_tests_are_read_by_name() {
    let pytest = "3 tests run: 2 passed, 1 failed, 1 skipped | +test_calc.py::test_adds[1 + 2] | +test_calc.py::test_adds[3] \
                  | -test_calc.py::TestEdges::test_breaks | ~test_calc.py::TestEdges::test_later";
    let node = "3 tests run: 2 passed, 1 failed, 1 skipped | +calc > adds | +stands alone | -calc > breaks | ~calc > later";
    for (name, expected) in [
        (
            "cargo",
            "4 tests run: 3 passed, 1 failed, 1 skipped | +calc::tests::adds | +edges::overflows | +src/lib.rs - add | -calc::tests::breaks | ~calc::tests::later",
        ),
        (
            "nextest",
            "3 tests run: 2 passed, 1 failed, 1 skipped | +calc::edges::overflows | +calc::tests::adds | -calc::tests::breaks",
        ),
        ("pytest", pytest),
        ("pytest-xdist", pytest),
        (
            "jest",
            "4 tests run: 3 passed, 1 failed, 1 skipped | +calc.test.js > calc > adds | +calc.test.js > stands alone | +other.test.js > is elsewhere | -calc.test.js > calc > breaks | ~calc.test.js > calc > later",
        ),
        (
            "vitest",
            "3 tests run: 2 passed, 1 failed, 1 skipped | +calc.test.mjs > calc > adds | +calc.test.mjs > stands alone | -calc.test.mjs > calc > breaks | ~calc.test.mjs > calc > later",
        ),
        ("node-tap", node),
        ("node-spec", node),
        (
            "go",
            "3 tests run: 2 passed, 1 failed, 1 skipped | +example.com/m/calc::TestAdds | +example.com/m/calc::TestAdds/small_numbers | -example.com/m/calc::TestBreaks | ~example.com/m/calc::TestLater",
        ),
    ] {
        assert_eq!(gist(name), expected, "{name}");
    }
}

#[test]
fn terse_output_gives_counts_and_the_failing_names() {
    for (name, expected) in [
        ("cargo-terse", "2 tests run: 1 passed, 1 failed, 1 skipped | -tests::breaks"),
        (
            "pytest-terse",
            "3 tests run: 2 passed, 1 failed, 1 skipped | -test_calc.py::TestEdges::test_breaks",
        ),
        ("jest-terse", "4 tests run: 3 passed, 1 failed, 1 skipped | -calc.test.js > calc > breaks"),
        ("vitest-terse", "3 tests run: 2 passed, 1 failed, 1 skipped | -calc.test.mjs > calc > breaks"),
        (
            "go-terse",
            "1 package run: 0 passed, 1 failed | !example.com/m/calc::TestBreaks | -example.com/m/calc",
        ),
    ] {
        assert_eq!(gist(name), expected, "{name}");
    }
}

#[test]
fn a_filter_that_matches_nothing_reads_as_no_test() {
    for runner in ["cargo", "nextest", "pytest", "jest", "vitest", "node", "go"] {
        assert!(gist(&format!("{runner}-none")).starts_with("0 tests run"), "{runner}");
    }
}

#[test]
fn a_failure_has_the_same_fingerprint_in_a_second_run_and_its_reason_in_the_tail() {
    for (name, reason) in [
        ("cargo", "left: 4"),
        ("nextest", "left: 4"),
        ("pytest", "(2 + 2) == 5"),
        ("jest", "Received: 4"),
        ("vitest", "expected 4 to be 5"),
        ("node-tap", "4 !== 5"),
        ("go", "got 4, want 5"),
    ] {
        let [first, again] = [name, &format!("{name}-again")].map(|name| without_passes(&recorded(name)));
        let stable = |output: &str| crate::checks::mask::stable(output, Path::new("/project"));
        assert_eq!(stable(&first), stable(&again), "{name}");
        assert!(text::tail(&first, crate::checks::command::TAIL_LINES).contains(reason), "{name}");
    }
}

#[test]
fn coverage_is_read_where_it_is_stated() {
    for (output, percent) in [
        (recorded("pytest-coverage").as_str(), Some(90.0)),
        ("All files |   85.7 |    50 |   100 |   83.33 |", Some(83.33)),
        ("TOTAL   10   2  80.00%   3   0  100.00%   20   1  95.00%   0   0  -", Some(95.0)),
        ("ok  \ta\t0.1s\tcoverage: 50.0% of statements", Some(50.0)),
        ("ok  \ta\t0.1s\tcoverage: 50.0% of statements\nok  \tb\t0.1s\tcoverage: 9.0% of statements", None),
    ] {
        assert_eq!(coverage(output), percent, "{output}");
    }
}

#[test]
fn a_test_that_prints_keeps_its_name() {
    for (output, name) in [
        ("=== RUN   TestA\nhi--- PASS: TestA (0.00s)\nok  \tm\t0.1s", "m::TestA"),
        ("t.py::test_a hi\nthere\nPASSED\n1 passed in 0.1s", "t.py::test_a"),
        ("ok 1 - /abs/test/plain.js\n# pass 1\n# fail 0\n# cancelled 0\n# skipped 0\n# todo 0", "plain.js"),
    ] {
        let tests = runners::read_tests(output).unwrap();
        assert_eq!(
            (tests.ran(), tests.cases[0].name.as_str(), tests.cases[0].outcome),
            (1, name, Outcome::Passed)
        );
    }
}

#[test]
fn other_output_is_not_taken_for_a_runners() {
    assert!(
        runners::read_tests("3 passed, 0 failed\nok\nFAIL something\n Finished in 0.3s\n12 files in 0.20s")
            .is_none()
    );
}

#[test]
fn only_a_plain_call_of_a_runner_is_made_verbose() {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/runners");
    for (line, project, expected) in [
        ("cargo test -p a -- x", "", Some("cargo test --no-fail-fast -p a -- x")),
        ("go test ./...", "", Some("go test -v ./...")),
        ("python3 -m pytest -x", "", Some("python3 -m pytest -x --maxfail=0")),
        ("npm test", "jest", Some("npm test -- --verbose")),
        ("pnpm test", "vitest", Some("pnpm test --reporter=verbose")),
        ("CI=1 npx jest src", "", Some("CI=1 npx jest src --verbose")),
        ("go test ./... | tee log", "", None),
        ("npm test", "node", None),
        ("echo jest", "", None),
    ] {
        assert_eq!(runners::with_all_tests_named(line, &fixtures.join(project)).as_deref(), expected);
    }
}

/// `JUNIT_SAMPLES` names a directory of other projects' reports. `.ci/run` runs this where there is one.
#[test]
#[ignore = "it needs reports that are not part of this project"]
fn real_junit_reports_are_counted_by_case() {
    let dir = std::env::var("JUNIT_SAMPLES").unwrap();
    for (name, expected) in [
        ("pytest", "8 tests run: 6 passed, 2 failed, 2 skipped"),
        ("jest-errors", "2 tests run: 0 passed, 2 failed"),
        ("jest-empty", "0 tests run: 0 passed"),
        ("nextest", "3 tests run: 2 passed, 1 failed"),
        ("go", "55 tests run: 42 passed, 13 failed, 5 skipped"),
    ] {
        let cases = junit::parse(&fs::read(format!("{dir}/junit-{name}.xml")).unwrap()).unwrap();
        assert_eq!(Tests::counted("JUnit", cases).summary(), expected, "{name}");
    }
}

#[test]
fn fuzzed_output_and_junit() {
    crate::tests::fuzz::fuzz(crate::tests::fuzz::files_in("fixtures/runners/output"), |text| {
        runners::read_tests(text).map(|tests| (tests.summary(), tests.has_broken()));
        let _ = (without_passes(text), coverage::coverage(text), junit::parse(text.as_bytes()));
        crate::checks::mask::stable(text, Path::new("/project"));
    });
}
