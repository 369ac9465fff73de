//! The outputs in `fixtures/runners/output` are those of the real runners. `scripts/record-runners` makes them.

use std::fs;
use std::path::Path;

use super::{Outcome, coverage, junit};
use crate::checks::Tests;
use crate::checks::runners::{OutputReaders, without_passes};
use crate::text;

pub fn read_tests(output: &str) -> Option<Tests> {
    let mut readers = OutputReaders::default();
    output.as_bytes().chunks(100).for_each(|chunk| readers.push(chunk));
    readers.finish().into_values().reduce(Tests::join)
}

fn recorded(name: &str) -> String {
    let dir = std::env::var_os("RUNNER_OUTPUT")
        .map_or(Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/runners/output"), Into::into);
    text::printable(&fs::read_to_string(dir.join(format!("{name}.txt"))).unwrap())
}

/// The summary, and then each case by its outcome's mark and its name.
fn gist(name: &str) -> String {
    let tests = read_tests(&recorded(name)).unwrap_or_else(|| panic!("{name} is not known"));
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
        let tests = read_tests(output).unwrap();
        assert_eq!(
            (tests.ran(), tests.cases[0].name.as_str(), tests.cases[0].outcome),
            (1, name, Outcome::Passed)
        );
    }
}

fn names(output: &str) -> Vec<String> {
    let tests = read_tests(output).unwrap().cases.into_iter();
    tests.map(|test| format!("{:?} {}", test.outcome, test.name)).collect()
}

#[test]
fn the_mixed_lines_of_two_packages_are_read_apart() {
    let output = recorded("jest");
    for (announcement, prefix) in
        [("P unit$ jest", "P unit: "), ("P:unit: cache miss", "P:unit: "), ("", "P test: "), ("", "[P]: ")]
    {
        let of_both = |line: String| ["a", "b"].map(|package| line.replacen('P', package, 1) + "\n").concat();
        let lines = output.lines().map(|line| of_both(format!("{prefix}{line}")));
        let found = names(&String::from_iter([of_both(announcement.to_owned())].into_iter().chain(lines)));
        assert_eq!(found.len(), 2 * names(&output).len(), "{prefix}");
        assert!(found.contains(&"Failed b > calc.test.js > calc > breaks".to_owned()), "{found:?}");
    }
}

#[test]
fn no_test_is_lost_in_the_middle_of_an_output_that_is_too_long_to_keep() {
    let log = format!("    {}\n", "x".repeat(100_000));
    let tests = (0..300).map(|number| format!("=== RUN   T{number}\n{log}--- PASS: T{number} (0.00s)\n"));
    let mut readers = OutputReaders::default();
    tests.chain(["ok  \tm\t1s".to_owned()]).for_each(|text| readers.push(text.as_bytes()));
    assert_eq!(readers.finish()["go test"].cases.len(), 300);
}

#[test]
fn tap_needs_a_plan_and_all_the_tests_of_its_plan() {
    let output = "1..5\nok 1 - adds\nnot ok 2 breaks\nok 3 later # SKIP no db\nnot ok 4 - soon # TODO\n";
    let expected = [
        "Passed adds",
        "Failed breaks",
        "Skipped later",
        "Skipped soon",
        "Broken the rest of the planned tests",
    ];
    assert_eq!(names(output), expected);
    assert!(read_tests("ok 1 - adds").is_none());
}

#[test]
fn verbose_unittest_is_read_by_name() {
    let output = "test_a (t.T.test_a) ... ok\ntest_b (t.T)\nIts docstring ... skipped 'no db'\ntest_c (t.T.test_c) ... FAIL\n\
                  FAIL: test_c (t.T.test_c)\nRan 3 tests in 0.001s\n\nFAILED (failures=1, skipped=1)";
    assert_eq!(names(output), ["Passed t.T::test_a", "Skipped t.T::test_b", "Failed t.T::test_c"]);
    assert_eq!(read_tests(output).unwrap().summary(), "2 tests run: 1 passed, 1 failed, 1 skipped");
}

#[test]
fn other_output_is_not_taken_for_a_runners() {
    assert!(
        read_tests("3 passed, 0 failed\nok\nFAIL something\n Finished in 0.3s\n12 files in 0.20s").is_none()
    );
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
        let cases = junit::read(format!("{dir}/junit-{name}.xml").as_ref()).unwrap();
        assert_eq!(Tests::counted("JUnit", cases).summary(), expected, "{name}");
    }
}

#[test]
fn fuzzed_output_and_junit() {
    crate::tests::fuzz::fuzz(crate::tests::fuzz::files_in("fixtures/runners/output"), |text| {
        read_tests(text).map(|tests| (tests.summary(), tests.has_broken()));
        let _ = (without_passes(text), coverage::coverage(text), junit::parse(text));
        crate::checks::mask::stable(text, Path::new("/project"));
    });
}

#[test]
fn cargos_binaries_of_one_name_are_told_apart_and_one_that_crashes_is_one_failure() {
    let binary = |file: &str, name: &str, ending: &str| {
        format!("     Running {file} (target/debug/deps/{name}-0a1b)\ntest works ... ok\n{ending}\n")
    };
    let passed = "test result: ok. 1 passed; 0 failed";
    let crashed =
        "  process didn't exit successfully: `/x/deps/c-0a1b` (signal: 6, SIGABRT: process abort signal)";
    let output = [
        binary("unittests src/lib.rs", "a", passed),
        binary("tests/api.rs", "api", passed),
        binary("unittests src/lib.rs", "b", passed),
        binary("unittests src/main.rs", "b", passed),
        binary("tests/api.rs", "api", passed),
        binary("unittests src/lib.rs", "c", crashed),
    ];
    let tests = read_tests(&output.concat()).unwrap();
    let names = Vec::from_iter(tests.cases.iter().map(|test| test.name.as_str()));
    assert_eq!(names, ["a::works", "api::works", "b::works", "b::main::works", "b::api::works", "c"]);
    assert_eq!(tests.summary(), "6 tests run: 5 passed, 1 failed");
    assert!(tests.cases[5].has_crashed());
}
