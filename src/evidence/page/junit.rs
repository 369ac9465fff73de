//! `junit.xml`: the run, each phase and each check as a test.

use serde_json::{Value, json};

use super::render;
use crate::evidence::{PhaseReport, PhaseStatus, Report};

pub fn junit(report: &Report) -> String {
    let mut suites = Vec::new();
    report.phases.iter().for_each(|phase| add_suites(phase, false, &mut suites));
    let values = json!({
        "id": report.run_id,
        "verified": report.verified,
        "duration_ms": report.duration_ms,
        "headline": report.headline(),
        "grounds": report.explanation(),
        "phases": suites,
    });
    render(include_str!("junit.xml"), values)
}

/// An item that a person has given up counts as skipped, and so does all that has failed within it.
fn add_suites(phase: &PhaseReport, is_in_given_up_item: bool, suites: &mut Vec<Value>) {
    let is_given_up = phase.given_up || is_in_given_up_item;
    let outcome = |has_passed: bool, has_failed: bool| match (has_passed, has_failed && !is_given_up) {
        (true, _) => "passed",
        (false, true) => "failed",
        (false, false) => "skipped",
    };
    let own = json!({
        "name": "phase",
        "outcome": outcome(phase.status == PhaseStatus::Passed, phase.has_failed()),
        "message": if is_given_up { "given up".to_owned() } else { phase.status.to_string() },
        "text": phase.why_it_failed(),
        "duration_ms": phase.duration_ms,
    });
    let checks = phase.checks.iter().map(|check| {
        let owner = check.carried_from.as_ref().map(|phase| format!(" of {phase}")).unwrap_or_default();
        json!({
            "name": format!("check {}{owner}", check.name),
            "outcome": outcome(check.passed, true),
            "message": check.summary,
            "text": ([&check.failing_tests[..], &check.lost_tests].concat().join("\n")),
            "duration_ms": check.duration_ms,
        })
    });
    let cases = Value::from_iter([own].into_iter().chain(checks));
    suites.push(json!({ "name": phase.name, "duration_ms": phase.duration_ms, "cases": cases }));
    phase.children.iter().for_each(|child| add_suites(child, is_given_up, suites));
}
