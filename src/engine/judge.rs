//! Whether an attempt passed and, if not, why and whether that has happened before.

use serde::{Deserialize, Serialize};

use super::{Attempt, BaselineResult, Ending, Reason};
use crate::backend::Backend;
use crate::facts::{CheckResult, Claim, ClaimStatus, Digest, Explanation, NodePath, Tree};
use crate::text;
use crate::workflow::{Check, CheckKind, Instance};

/// Of so many children that failed, the details are handed on.
const CHILDREN_TOLD_OF: usize = 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    /// One line.
    pub summary: String,
    pub fingerprint: Digest,
    /// The tree, if the attempt failed by verdict alone.
    pub vetoed_tree: Option<Tree>,
    pub blocked: bool,
    /// The work did not merge. That is for its own agent to fix, wherever `on_fail` points.
    pub is_conflict: bool,
    /// All that failed is an `observed` check. That too is for the phase's own agent to make up for.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_only_unobserved: bool,
    /// How the node ends, if another attempt would change nothing.
    pub ending: Option<Ending>,
    /// What went wrong apart from checks, a sentence each.
    pub problems: Vec<String>,
    pub findings: Vec<String>,
    /// The checks that failed.
    pub checks: Vec<CheckResult>,
}

/// The first problem of a failed attempt whose agent has only written words.
pub const NO_TOOL_CALL: &str = "the agent called no tool";

impl Failure {
    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        self.fingerprint == other.fingerprint
            || (self.vetoed_tree.is_some() && self.vetoed_tree == other.vetoed_tree)
    }

    pub(super) fn rejection(note: &str) -> Self {
        Self::new(Vec::new(), vec![format!("a person has rejected the work: {note}")], &[])
    }

    /// Nothing has failed, but there is more to do.
    pub(super) fn of_causes(causes: &[String]) -> Self {
        Self::new(Vec::new(), causes.to_vec(), &[])
    }

    pub(super) fn of_check(check: CheckResult) -> Self {
        Self::new(vec![check], Vec::new(), &[])
    }

    /// `base` is what the work, which is `own`, conflicts with.
    pub(super) fn conflict(paths: &[String], base: &Tree, own: &Tree) -> Self {
        let problem = format!(
            "the work conflicts with what has been merged since it began, in {}",
            text::some_of(paths, 20)
        );
        let findings = vec![format!(
            "`git show {own:.12}:PATH` shows a file as this work left it, and `git show {base:.12}:PATH` \
             shows the version that was merged first"
        )];
        Self {
            is_conflict: true,
            findings,
            ..Self::new(Vec::new(), vec![problem], &[paths.join("\n"), base.to_string()])
        }
    }

    /// `failures` are the last of each child that failed.
    pub(super) fn of_children<'a>(ending: Ending, failures: impl Iterator<Item = &'a Self>) -> Self {
        let failures = Vec::from_iter(failures);
        let facts = Vec::from_iter(failures.iter().map(|failure| failure.fingerprint.to_string()));
        let told = || failures.iter().take(CHILDREN_TOLD_OF);
        Self {
            checks: told().flat_map(|failure| failure.checks.clone()).collect(),
            findings: told().flat_map(|failure| failure.findings.clone()).collect(),
            blocked: ending.reason == Some(Reason::Blocked),
            ending: Some(ending.clone()),
            ..Self::new(Vec::new(), vec![ending.detail], &facts)
        }
    }

    /// `facts` are what, beside the checks, tells this failure from another.
    fn new(checks: Vec<CheckResult>, problems: Vec<String>, facts: &[String]) -> Self {
        let of_checks: Vec<_> = checks.iter().map(|check| (&check.name, &check.fingerprint)).collect();
        let in_words = checks.iter().map(|check| format!("check `{}`: {}", check.name, check.summary));
        Self {
            summary: text::one_line(
                &problems.iter().cloned().chain(in_words).collect::<Vec<_>>().join("; "),
                400,
            ),
            fingerprint: Digest::of(serde_json::json!([of_checks, facts]).to_string()),
            vetoed_tree: None,
            blocked: false,
            is_conflict: false,
            is_only_unobserved: false,
            ending: None,
            problems,
            findings: Vec::new(),
            checks,
        }
    }
}

impl Attempt {
    /// Whether the agent itself says that the work is not good.
    pub fn is_vetoed(&self) -> bool {
        self.claim.as_ref().is_some_and(|claim| claim.status != ClaimStatus::Pass)
    }
}

pub(super) fn attempt(
    instance: &Instance,
    attempt: &Attempt,
    results: &[CheckResult],
    tree: &Tree,
) -> Option<Failure> {
    let checks: Vec<CheckResult> =
        attempt.command.iter().chain(results).filter(|check| !check.passed).cloned().collect();
    let (mut problems, mut facts) = (Vec::new(), Vec::new());
    if let Some(why) = &attempt.cut_short {
        problems.push(format!("the turn was cut short: {why}"));
        // Running out of turns three times is no stall if the work moved on each time.
        facts.push(format!("cut short on {tree}"));
    }
    if !attempt.restored.is_empty() {
        let paths = text::some_of(&Vec::from_iter(&attempt.restored), 10);
        problems.push(if instance.writes() { format!("read-only paths were changed, and have been put back: {paths}") } else { format!(
            "this phase may not change files, but these changed while it ran, and have been put back: {paths}"
        ) });
        facts.push(paths);
    }
    problems.extend(attempt.abandoned.as_ref().map(|ending| ending.detail.clone()));
    let by_verdict_alone = checks.is_empty() && problems.is_empty();

    let veto = attempt.claim.as_ref().filter(|_| attempt.is_vetoed());
    let wants_verdict = instance.prompt().is_some_and(|prompt| prompt.verdict);
    let explanation = match veto {
        Some(Claim { status, summary, findings }) => {
            let word = if *status == ClaimStatus::Blocked { "BLOCKED" } else { "FAIL" };
            problems
                .push(format!("the agent says {word}: {summary}").trim_end_matches([':', ' ']).to_owned());
            // A bare FAIL gives nothing to compare but the tree.
            let said = if findings.is_empty() { summary.clone() } else { findings.join("\n") };
            Some(if said.is_empty() { tree.to_string() } else { said })
        }
        None if wants_verdict
            && attempt.claim.is_none()
            && attempt.cut_short.is_none()
            && !attempt.is_lost() =>
        {
            problems.push("the agent gave no verdict".to_owned());
            Some("no verdict".to_owned())
        }
        None => None,
    };
    // Prose varies from one telling to the next, so it counts only where there are no facts.
    facts.extend(explanation.filter(|_| by_verdict_alone));

    if checks.is_empty() && problems.is_empty() {
        let omission = omission(instance, attempt, results)?;
        facts.push(omission.clone());
        problems.push(omission);
    }
    let is_observed = |result: &CheckResult| {
        let mut observed =
            instance.checks().iter().filter(|check| matches!(check.kind, CheckKind::Observed { .. }));
        result.carried_from.is_none() && observed.any(|check| result.is_of(&check.name))
    };
    let is_only_unobserved = problems.is_empty() && checks.iter().all(is_observed);
    let reports_calls = instance.prompt().is_some_and(|it| it.agent.driver.backend != Backend::Command);
    let has_only_talked = attempt.turns > 0 && !attempt.has_called_tool && attempt.cut_short.is_none();
    if reports_calls && has_only_talked && veto.is_none() && !is_only_unobserved && !attempt.is_merged {
        problems.insert(0, NO_TOOL_CALL.to_owned());
    }
    Some(Failure {
        is_only_unobserved,
        vetoed_tree: by_verdict_alone.then(|| tree.clone()),
        ending: attempt.abandoned.clone(),
        blocked: veto.is_some_and(|claim| claim.status == ClaimStatus::Blocked),
        findings: veto.map(|claim| claim.findings.clone()).unwrap_or_default(),
        ..Failure::new(checks, problems, &facts)
    })
}

/// What an attempt with no failure of its own still owes.
fn omission(instance: &Instance, attempt: &Attempt, results: &[CheckResult]) -> Option<String> {
    if attempt.is_merged || instance.fans_out() {
        return None;
    }
    let held = |name: &str| results.iter().any(|it| it.passed && it.is_of(name) && it.carried_from.is_none());
    let unproven = instance.checks().iter().find(|check| !held(&check.name));
    let lacks_outputs = attempt.outputs.is_none() && !instance.phase().outputs.is_empty();
    unproven
        .map(|check| format!("check `{}` did not run", check.name))
        .or(lacks_outputs.then(|| "the phase gave none of the outputs that it declares".into()))
}

/// The tests of a check that had to fail, as a baseline for later runs of its command.
pub(super) fn pinned(instance: &Instance, result: &CheckResult) -> Option<BaselineResult> {
    let had_to_fail =
        |check: &Check| result.is_of(&check.name) && check.as_run().is_some_and(|run| run.fails);
    Some(BaselineResult {
        tests: result.pinned.clone(),
        command: result.command.clone()?,
        check: result.name.clone(),
        summary: result.summary.clone(),
        gap: None,
        failed: true,
        failing_tests: Vec::new(),
    })
    .filter(|_| result.passed && result.carried_from.is_none() && instance.checks().iter().any(had_to_fail))
}

/// The reasons that an agent has given on lines of its last message.
pub fn written_explanations(message: &str) -> impl Iterator<Item = Explanation> {
    let read = |line: &str| {
        let object = pattern!(r"^[*_`\s]*EXPLAIN[*_]*:[*_`\s]*(\{.*\})").captures(line)?;
        serde_json::from_str(&object[1]).ok()
    };
    message.lines().filter_map(read)
}

/// The failure of final checks that ran outside any phase. `stale` are those that still don't hold.
pub(super) fn recheck<'a>(
    mut stale: impl Iterator<Item = &'a NodePath>,
    results: &[CheckResult],
) -> Option<Failure> {
    let failed: Vec<CheckResult> = results.iter().filter(|check| !check.passed).cloned().collect();
    let problems = if failed.is_empty() {
        vec![format!("a final check of phase `{}` did not run", stale.next()?)]
    } else {
        Vec::new()
    };
    Some(Failure::new(failed, problems, &[]))
}

/// The verdict of a turn, from the tool and from its last message. Where the two differ, the veto wins.
pub(super) fn last_word(by_tool: Option<Claim>, last_message: &str) -> Option<Claim> {
    match (by_tool, in_text(last_message)) {
        (Some(tool), Some(text)) if tool.status == ClaimStatus::Pass && text.status != ClaimStatus::Pass => {
            Some(text)
        }
        (tool, text) => tool.or(text),
    }
}

/// An `observed` check backs up a pass, so an agent that reports a failure owes none.
pub fn owes_observations(by_tool: Option<Claim>, last_message: &str) -> bool {
    last_word(by_tool, last_message).is_none_or(|claim| claim.status == ClaimStatus::Pass)
}

/// What an agent has ended with before and after a reminder, as one message that ends with its latest verdict.
pub fn joined_last_messages(first: &str, second: &str) -> String {
    let keeps_verdict = in_text(first).is_some() && in_text(second).is_none();
    if keeps_verdict { [second, first] } else { [first, second] }.join("\n\n")
}

fn in_text(message: &str) -> Option<Claim> {
    let form = pattern!(r"^[*_\s]*VERDICT[*_]*:[*_\s]*(PASS|FAIL|BLOCKED)[*_]*(?:$|[^\w/|](.*))");
    let (before, line) = message.trim().rsplit_once('\n').unwrap_or(("", message.trim()));
    let found = form.captures(line)?;
    let status = match &found[1] {
        "PASS" => ClaimStatus::Pass,
        "FAIL" => ClaimStatus::Fail,
        _ => ClaimStatus::Blocked,
    };
    let summary =
        found.get(2).map_or("", |rest| rest.as_str().trim_matches(['*', '_', '-', '–', '—', ':', ' ']));
    let findings =
        [text::tail(before.trim(), 40), summary.to_owned()].into_iter().filter(|text| !text.is_empty());
    Some(Claim { status, summary: summary.to_owned(), findings: findings.collect() })
}

#[cfg(test)]
mod tests {
    use super::*;
    use ClaimStatus::{Blocked, Fail, Pass};

    #[test]
    fn a_verdict_is_the_whole_word_on_the_last_line() {
        let cases = [
            ("VERDICT: PASS", Some(Pass)),
            ("All good.\r\n\r\n**VERDICT: PASS**\r\n", Some(Pass)),
            ("**VERDICT:** _FAIL_ - two criteria", Some(Fail)),
            ("__VERDICT__: BLOCKED.", Some(Blocked)),
            ("VERDICT: PASSED", None),
            ("VERDICT: PASS/FAIL unclear", None),
            ("VERDICT: PASS_IF_FIXED", None),
            ("VERDICT: PASS\nbut then again", None),
            ("I would say VERDICT: PASS", None),
            ("> VERDICT: PASS", None),
            ("", None),
        ];
        for (message, expected) in cases {
            assert_eq!(in_text(message).map(|claim| claim.status), expected, "{message:?}");
        }
    }

    #[test]
    fn a_veto_wins_whichever_way_it_comes() {
        let tool = |status| Some(Claim { status, summary: String::new(), findings: Vec::new() });
        assert_eq!(last_word(tool(Pass), "VERDICT: FAIL").unwrap().status, Fail);
        assert_eq!(last_word(tool(Fail), "VERDICT: PASS").unwrap().status, Fail);
    }
}
