//! The `observed` check: the agent itself ran a command, saw it succeed, and has changed nothing since.

use std::collections::BTreeMap;

use super::{failed, passed};
use crate::facts::{CheckResult, Observation, ObservedOutcome, Tree};
use crate::shell::Pattern;
use crate::text;

/// The simplest command that matches.
pub fn example(pattern: &Pattern) -> &str {
    pattern.as_str().trim_end_matches(" *")
}

/// `since` has, for each tree that was seen, the paths that have changed since. With `has_excused_failure`, some test is
/// known to fail for a reason that has been given, so a run that fails shows as much as one that passes.
pub fn judge(
    name: &str,
    pattern: &Pattern,
    seen: &[Observation],
    since: &BTreeMap<&Tree, Vec<String>>,
    has_excused_failure: bool,
) -> CheckResult {
    let ours = || seen.iter().rev().filter(|observation| text::is_masked_form(&observation.check, name));
    let proof = ours().find_map(|observation| match &observation.sighting {
        ObservedOutcome::Succeeded { tree, last_line } => since[tree].is_empty().then(|| {
            let summary =
                format!("the command passed when the agent ran it: {}", text::one_line(last_line, 200));
            (0, summary.trim_end_matches([':', ' ']).to_owned())
        }),
        ObservedOutcome::Failed { tree, exit_code } if has_excused_failure && *exit_code < 126 => {
            since[tree].is_empty().then(|| {
                (
                    *exit_code,
                    "the agent ran the command, in which some tests failed before the work too".to_owned(),
                )
            })
        }
        ObservedOutcome::Failed { .. } | ObservedOutcome::NoProof { .. } => None,
    });
    let ran =
        |observation: &Observation| format!("the agent ran `{}`", text::one_line(&observation.command, 80));
    let result = match (proof, ours().next()) {
        (Some((exit_code, summary)), _) => {
            CheckResult { exit_code: Some(exit_code), ..passed(name, summary) }
        }
        (None, None) => failed(name, format!("the agent did not run `{}`", example(pattern)), "not run"),
        (None, Some(last)) => {
            let why = match &last.sighting {
                ObservedOutcome::Failed { exit_code, .. } if !has_excused_failure || *exit_code >= 126 => {
                    &format!("it exited {exit_code}")
                }
                ObservedOutcome::Succeeded { tree, .. } | ObservedOutcome::Failed { tree, .. } => &format!(
                    "these files have changed since the command ran: {}",
                    text::some_of(&since[tree], 5)
                ),
                ObservedOutcome::NoProof { why } => why,
            };
            failed(name, format!("{}, but {why}", ran(last)), why)
        }
    };
    CheckResult { command: Some(example(pattern).to_owned()), ..result }
}
