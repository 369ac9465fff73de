//! What a reviewer reads: what has failed, the goal, the author's words and notes, the whole diff, and the tests.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::attachments::Attachments;
use super::{Page, WholeDiff, checks, diff, markdown, notes, render};
use crate::evidence::{Description, PhaseReport, PhaseStatus, Report};
use crate::facts::{Bearing, ClaimStatus, Digest, PointKind, ReviewPoint};

impl Page<'_> {
    pub fn review(&self, whole: &WholeDiff) -> String {
        let (report, mut attachments) = (self.report, Attachments::new(self.run_dir));
        let failed = report.all_phases().filter(|phase| is_failure_to_show(report, phase));
        let failures = Vec::from_iter(failed.map(|phase| failure(phase, &mut attachments)));
        let with_files = report.all_phases().filter(|phase| !phase.files.is_empty());
        let notes = Vec::from_iter(with_files.map(|phase| notes::of(phase, &self.links, &mut attachments)));
        let fan_outs = report.all_phases().filter(|it| it.fans_out() && it.name.first_item().is_none());

        let (goal, summary) = (Description::of_goal(&report.goal), Description::by_author(report));
        let proof_of_diff = report.proof.as_ref().filter(|_| whole.tree == report.tree);
        let files =
            whole.patch.as_ref().map(|patch| diff::files(&String::from_utf8_lossy(patch), proof_of_diff));
        let paths_bearing_on = |bearing| {
            let changes = report.changes.iter().filter(|change| change.bears_on == Some(bearing));
            Vec::from_iter(changes.map(|change| &change.path))
        };
        let values = json!({
            "links": self.links,
            "failures": failures,
            "fan_outs": Value::from_iter(fan_outs.filter(|it| !it.children.is_empty()).map(items)),
            "goal": { "title": goal.subject, "text": goal.body, "issue": goal.issue },
            "summary": {
                "subject": summary.subject,
                "digest": Digest::of(&summary.body),
                "html": (!summary.body.is_empty()).then(|| markdown::html(&summary.body, 3, |_| None)),
            },
            "cautions": ([report.cautions(), report.warnings.clone(), report.unheard_messages()].concat()),
            "findings": report.findings,
            "notes": notes,
            "files": files,
            "changes": report.changes,
            "old_test_files": paths_bearing_on(Bearing::Test),
            "test_setup_files": paths_bearing_on(Bearing::TestSetup),
            "is_unchecked": whole.tree != report.tree && report.open_approval().is_none(),
            "proof": report.proof,
            "test_lists": test_lists(report),
            "points": Value::from_iter(report.proof.iter().flat_map(|proof| &proof.review).map(point)),
        });
        render(include_str!("review.html"), values)
    }
}

/// A phase that has failed only through its items or its own phases leaves the telling to them.
fn is_failure_to_show(report: &Report, phase: &PhaseReport) -> bool {
    let has_stopped_here = report.stopped_in.as_ref() == Some(&phase.name)
        && phase.history.last().is_some_and(|attempt| attempt.failure.is_some());
    (phase.has_failed() || has_stopped_here) && !phase.children.iter().any(PhaseReport::has_failed)
}

fn failure(phase: &PhaseReport, attachments: &mut Attachments) -> Value {
    let verdict = phase.history.last().and_then(|attempt| attempt.verdict.as_ref());
    let failed_checks = Vec::from_iter(phase.checks.iter().filter(|check| !check.passed));
    json!({
        "phase": phase.name,
        "is_given_up": phase.given_up,
        "why": phase.why_it_failed().filter(|_| failed_checks.is_empty()),
        "verdict": verdict.filter(|claim| claim.status != ClaimStatus::Pass),
        "checks": checks::html(failed_checks, attachments),
    })
}

fn items(fan_out: &PhaseReport) -> Value {
    let mut items = Vec::from_iter(&fan_out.children);
    items.sort_by_key(|item| (!item.has_failed(), item.status != PhaseStatus::Running));
    let item =
        |it: &&PhaseReport| json!({ "item": it.item, "status": it.status, "is_given_up": it.given_up });
    let passed = items.iter().filter(|item| item.status == PhaseStatus::Passed).count();
    json!({ "phase": fan_out.name, "passed": passed, "tally": fan_out.tally(), "items": Value::from_iter(items.iter().map(item)) })
}

/// Each list that has any test, with its heading and how many tests it would have if it were whole.
fn test_lists(report: &Report) -> Value {
    let proof = report.proof.clone().unwrap_or_default();
    let with_point = |kind| {
        proof.review.iter().filter(move |point| point.kind == kind).filter_map(|point| point.test.clone())
    };
    let flaky_checks = report.all_phases().flat_map(|phase| &phase.checks).filter(|check| check.flaky);
    let flaky = flaky_checks.flat_map(|check| &check.failing_tests).chain(&proof.flaky).cloned();
    let failing_before = report.baseline.iter().flat_map(|baseline| baseline.failing_tests.clone());
    let lists: [(&str, BTreeSet<String>, u64); 7] = [
        (
            "Prove the change: they fail without it",
            proof.fail_to_pass.iter().cloned().collect(),
            proof.fail_to_pass_count,
        ),
        ("Added", proof.added_tests.iter().cloned().collect(), 0),
        ("Changed in what they check", with_point(PointKind::ChangedTest).collect(), 0),
        (
            "Edited, and pass both as they were and as they are",
            proof.edited_tests.iter().cloned().collect(),
            0,
        ),
        ("Gone or newly skipped", with_point(PointKind::LostTest).collect(), 0),
        ("Flaky: they both passed and failed on one tree", flaky.collect(), 0),
        (
            "Already failing before the work",
            failing_before.chain(with_point(PointKind::StillFailing)).collect(),
            0,
        ),
    ];
    let lists = lists.into_iter().filter(|(_, tests, _)| !tests.is_empty());
    lists.map(|(heading, tests, count)| json!({ "heading": heading, "count": count.max(tests.len() as u64), "tests": tests })).collect()
}

fn point(point: &ReviewPoint) -> Value {
    let title = match point.kind {
        PointKind::ChangedTest => "Changed test",
        PointKind::LostTest => "Lost test",
        PointKind::StillFailing => "Still failing",
        PointKind::NoTest => "No test fails without this change",
    };
    let [before, after] = [&point.before, &point.after].map(|text| text.as_deref().map(textwrap::dedent));
    let language = diff::language_of(point.path.as_deref().unwrap_or_default());
    json!({ "title": title, "point": point, "versions": [["Before", before], ["After", after]], "language": language })
}
