//! Review points: which have a reason, which a workflow or a person has accepted, and what the others mean for the check.

use std::collections::BTreeSet;

use crate::environment::Environment;
use crate::facts::{CheckResult, Digest, Explanation, MOST_LISTED, PointKind, Proof, ReviewPoint};
use crate::shell::Pattern;
use crate::text;
use crate::verify::{Error, PlannedCheck};
use crate::workflow::Check;

/// So many points keep their texts. Nobody reads more, and all of them are stored with each check.
const MOST_IN_FULL: usize = 50;

/// What has been said for review points so far.
#[derive(Clone, Default)]
pub struct Excuses {
    pub explanations: Vec<Explanation>,
    /// The ids of those that a person has accepted.
    pub accepted: BTreeSet<Digest>,
    /// A person has said yes to all there may be.
    pub accepts_all: bool,
}

impl Excuses {
    /// The latest reason for the test of this name or, without one, for `no_test`.
    pub fn reason_for(&self, test: Option<&str>) -> Option<&str> {
        let is_about_it = |explanation: &&Explanation| match test {
            None => explanation.about.trim().eq_ignore_ascii_case("no_test"),
            // An agent may leave out the file, the groups or the case.
            Some(test) => ["", "*::", "* > ", "*/"].iter().any(|start| {
                ["", "[*", "::*", " > *"]
                    .iter()
                    .any(|end| matches(&format!("{start}{}{end}", explanation.about.trim()), test))
            }),
        };
        let given = self.explanations.iter().filter(|explanation| !explanation.reason.trim().is_empty());
        given.rev().find(is_about_it).map(|explanation| explanation.reason.as_str())
    }
}

pub fn matches(pattern: &str, name: &str) -> bool {
    // Most patterns that are tried have no part in the name, and need not be compiled.
    pattern.split('*').all(|part| name.contains(part.trim()))
        && Pattern::literal(pattern).matches(&[name.to_owned()])
}

/// A test gets one point at most.
pub fn add(points: &mut Vec<ReviewPoint>, point: ReviewPoint) {
    match points.iter_mut().take(MOST_LISTED).find(|known| known.test == point.test) {
        Some(known) if known.kind == point.kind && point.failure.is_some() => *known = point,
        Some(_) => {}
        None => points.push(point),
    }
}

/// The workflow's patterns for points of `kind`, from all checks that have the same command as this one.
pub fn allowed(
    environment: &Environment,
    planned: &PlannedCheck,
    kind: PointKind,
) -> Result<Vec<String>, Error> {
    let own = &planned.phase;
    let command = planned.check().as_run().map(|run| environment.checker(own).with_values(&run.command));
    let mut phases = environment.phase_contexts(None)?;
    phases.retain(|phase| phase.instance.path != own.instance.path);
    let mut patterns = Vec::new();
    for phase in phases.iter().chain([own]) {
        let runs = phase
            .instance
            .checks()
            .iter()
            .filter_map(Check::as_run)
            .filter(|run| !run.allowed(kind).is_empty());
        // A test that may go on failing fails every check that runs it.
        let applies = |run: &&crate::workflow::RunCheck| {
            kind == PointKind::StillFailing
                || Some(environment.checker(phase).with_values(&run.command)) == command
        };
        for template in runs.filter(applies).flat_map(|run| run.allowed(kind)) {
            patterns.extend(
                phase
                    .render(template)?
                    .split([',', '\n'])
                    .map(str::trim)
                    .filter(|it| !it.is_empty())
                    .map(str::to_owned),
            );
        }
    }
    Ok(patterns)
}

/// Whether any of `red_tests` may go on failing.
pub fn may_fail(
    environment: &Environment,
    planned: &PlannedCheck,
    excuses: &Excuses,
    red_tests: &[String],
) -> Result<bool, Error> {
    let allowed = if red_tests.is_empty() {
        Vec::new()
    } else {
        allowed(environment, planned, PointKind::StillFailing)?
    };
    let may = |name: &String| {
        excuses.reason_for(Some(name)).is_some() || allowed.iter().any(|pattern| matches(pattern, name))
    };
    Ok(red_tests.iter().any(may))
}

/// Gives `result` its proof. It passes if nothing refutes that, and each review point has a reason or is accepted.
pub fn settle(
    environment: &Environment,
    planned: &PlannedCheck,
    excuses: &Excuses,
    mut proof: Proof,
    result: &mut CheckResult,
) -> Result<(), Error> {
    proof.review.sort_by_key(|point| point.kind);
    for of_kind in proof.review.chunk_by_mut(|one, other| one.kind == other.kind) {
        let patterns = allowed(environment, planned, of_kind[0].kind)?;
        for point in of_kind {
            let name = point.test.clone();
            let is_allowed =
                name.as_ref().is_some_and(|name| patterns.iter().any(|pattern| matches(pattern, name)));
            let by_workflow =
                is_allowed.then(|| format!("The workflow's `{}` allows it.", point.kind.allowing_key()));
            point.reason = excuses.reason_for(name.as_deref()).map(str::to_owned).or(by_workflow);
            point.accepted = is_allowed || excuses.accepts_all || excuses.accepted.contains(&point.id);
            if point.kind == PointKind::LostTest {
                let list = if is_allowed { &mut result.allowed_lost_tests } else { &mut result.lost_tests };
                list.extend(name.filter(|_| list.len() < MOST_IN_FULL));
            }
        }
    }
    for point in proof.review.iter_mut().skip(MOST_IN_FULL) {
        (point.before, point.after, point.failure) = (None, None, None);
    }
    let proof = proof.concluded();
    if proof.review.iter().any(|point| point.kind == PointKind::StillFailing) {
        result.summary += "; that was so before the work too";
    }
    let (own_summary, mut problems) = (result.summary.clone(), Vec::from_iter(proof.refuted_because.clone()));
    let unexcused = Vec::from_iter(proof.review.iter().filter(|point| !point.is_excused()));
    for of_kind in unexcused.chunk_by(|one, other| one.kind == other.kind) {
        let names = Vec::from_iter(of_kind.iter().filter_map(|point| point.test.as_ref()));
        problems.push(match of_kind[0].kind {
            PointKind::NoTest if proof.is_unchanged => {
                "a change is claimed, but nothing has changed".to_owned()
            }
            PointKind::NoTest => PointKind::NoTest.in_words(1),
            PointKind::StillFailing => own_summary.clone(),
            kind => format!("{}: {}", kind.in_words(names.len()), text::some_of(&names, 10)),
        });
    }
    let facts = format!("{problems:?}");
    let has_claimed_in_vain = proof.is_unchanged && proof.result == crate::facts::ProofResult::Refuted;
    *result = match problems.is_empty() {
        true if has_claimed_in_vain => std::mem::take(result).failing(proof.headline.clone(), &facts),
        true => {
            CheckResult { passed: true, fingerprint: None, tail: String::new(), ..std::mem::take(result) }
        }
        false => std::mem::take(result).failing(problems.join("; "), &facts),
    };
    result.proof = Some(Box::new(proof));
    Ok(())
}
