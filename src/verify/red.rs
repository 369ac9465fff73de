//! Red before green: a check with `fails = true` is met only by a failure that the work has brought about.

use std::collections::BTreeSet;

use super::Baseline;
use crate::checks::{Checked, Outcome, Test};
use crate::text;

/// `command` is the check's, as its baseline would have it.
pub(super) fn require_new_failure(checked: &mut Checked, command: &str, baselines: &[Baseline]) {
    let before_the_work = || baselines.iter().filter(|baseline| !baseline.is_pinned);
    let own = before_the_work().find(|baseline| text::is_masked_form(&baseline.command, command));
    let red =
        before_the_work().filter_map(|baseline| baseline.tests.as_ref()).flat_map(|tests| tests.failing());
    let red = BTreeSet::from_iter(red.map(|test| &test.name));
    let failing = Vec::from_iter(checked.tests.iter().flat_map(|tests| tests.failing()));
    let new = Vec::from_iter(failing.iter().filter(|test| !red.contains(&test.name)));

    let output = checked.output.as_deref().unwrap_or_default();
    // The output may also tell of tests that were red before.
    let messages = String::from_iter(new.iter().map(|test| format!("{}\n", test.message)));
    let cause = if messages.trim().is_empty() { output } else { &messages };
    // A test that imports a file only when it runs has failed like any other.
    let has_imported_bad_syntax = |test: &Test| {
        pattern!(r#"File ".*\.py", line \d+\n(?:.*\n){1,2}.*(?:Syntax|Indentation|Tab)Error"#)
            .is_match(&test.message)
    };
    // A test of something that does not exist yet can't load either, and is as red as it can be.
    let lacks_a_name = pattern!(
        r"ImportError|AttributeError: (?:module|type object) |ModuleNotFoundError|does not provide an export|Cannot find module|cannot find (?:function|symbol|value|type|struct)|unresolved import|no (?:method|function or associated item|variant) named|undefined: "
    );
    let does_not_parse =
        pattern!(r"(?i)syntax ?error|IndentationError|TabError|parse error|Unexpected token|Unterminated ")
            .is_match(output)
            || pattern!(
                r"(?m)^error: (?:expected|unexpected|this file contains an unclosed|mismatched closing)"
            )
            .is_match(output);
    let has_not_loaded = !new.is_empty() || own.is_some_and(|own| own.tests.is_some()) || does_not_parse;

    let has_run_and_failed = |test: &Test| {
        test.has_crashed() || (test.outcome == Outcome::Failed && !has_imported_bad_syntax(test))
    };

    let why = if new.iter().any(|test| has_run_and_failed(test)) {
        return;
    } else if new.is_empty() && !failing.is_empty() {
        let names = Vec::from_iter(failing.iter().map(|test| &test.name));
        format!(
            "the only tests that fail were red before the work: {}; add one that fails",
            text::some_of(&names, 5)
        )
    } else if has_not_loaded && !lacks_a_name.is_match(cause) {
        "the tests do not load or compile, and that is no failing test; mend that".to_owned()
    } else if checked.tests.is_none() && own.is_some_and(|own| own.has_failed && own.tests.is_none()) {
        "the command failed before the work too, and names no tests, so nothing shows a new failure"
            .to_owned()
    } else {
        return;
    };
    if checked.result.passed {
        checked.result.tail = text::tail(output, 20);
    }
    checked.result.fail_if_passed(&why);
}

/// Some changes can't be shown by a test. With a `reason` for that the run goes on, and its proof raises `no_test`.
pub(super) fn allow_for_no_test(checked: &mut Checked, reason: Option<&str>) {
    let result = &mut checked.result;
    if result.passed || !checked.has_only_test_failures {
        return;
    }
    match reason {
        Some(reason) => {
            (result.passed, result.fingerprint, result.tail) = (true, None, String::new());
            result.summary = format!("no test can show the change: {}", text::one_line(reason, 300));
            // There is no red test to hold as it is.
            checked.tests = None;
        }
        None => result.summary += "; if no test can show the change, explain `no_test`",
    }
}
