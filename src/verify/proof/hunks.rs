//! Which parts does no test need? Undoes one hunk of source at a time. This is advice, and never fails a check.

use std::time::{Duration, Instant};

use super::bench::{Bench, Trial};
use super::change::SplitChange;
use crate::checks::{Checked, Outcome};
use crate::facts::{Hunk, Lines, MOST_LISTED, Proof};
use crate::verify::{Error, Observer, PlannedCheck};

pub async fn find_unproven<O: Observer>(
    bench: &mut Bench<'_, O>,
    planned: &PlannedCheck,
    checked: &Checked,
    change: &SplitChange,
    limit: Duration,
    proof: &mut Proof,
) -> Result<(), O::Error> {
    // Each of these leads from the new source back to the old.
    let mut hunks =
        bench.workspace().hunks(&change.tree, &change.with_old_source).await.map_err(Error::from)?;
    hunks.retain(|hunk| {
        change.code_files.contains(&hunk.path) && is_code(hunk) && (hunk.line > 0 || !hunk.removed.is_empty())
    });
    hunks.truncate(MOST_LISTED);
    if proof.fail_to_pass_count == 0 {
        proof.unproven = hunks.iter().map(lines_of).collect();
        return Ok(());
    } else if hunks.len() < 2 {
        return Ok(());
    }
    bench.announce(planned, "looking for changes that no test needs").await?;
    let cases = || checked.tests.iter().flat_map(|tests| &tests.cases);
    let evidence = Vec::from_iter(cases().filter(|test| proof.fail_to_pass.contains(&test.name)).cloned());
    let already_failing = Trial::from(checked.clone());
    let already_failing = already_failing.names_with(Outcome::Failed);
    let is_as_before = |trial: &Trial| {
        trial.passed
            || (trial.tests.is_some()
                && !trial.is_incomplete()
                && trial.names_with(Outcome::Failed).is_subset(&already_failing))
    };

    // The tests that prove the change are quick, and need most hunks. Only the others are worth a run of the whole suite.
    let (deadline, mut open) = (Instant::now() + limit, hunks);
    for selected in [&evidence[..], &[]].into_iter().skip(usize::from(evidence.is_empty())) {
        for hunk in std::mem::take(&mut open) {
            let left = deadline.saturating_duration_since(Instant::now());
            let is_in_reach =
                !selected.is_empty() || left >= Duration::from_millis(checked.result.duration_ms);
            if left.is_zero() || !is_in_reach {
                proof.not_tried.push(lines_of(&hunk));
                continue;
            }
            let workspace = bench.workspace();
            let text =
                undone(&workspace.file_in(&change.tree, &hunk.path).await.map_err(Error::from)?, &hunk);
            let tree = workspace
                .mixed_tree(&change.tree, (&change.tree, &[]), &[(hunk.path.clone().into(), text)])
                .await;
            let trial = Trial::from(
                bench.run_check(planned, &tree.map_err(Error::from)?, selected, Some(left)).await?,
            );
            if trial.has_timed_out {
                proof.not_tried.push(lines_of(&hunk));
            } else if is_as_before(&trial) {
                open.push(hunk);
            }
        }
    }
    proof.unproven = open.iter().map(lines_of).collect();
    Ok(())
}

/// Whether it changes more than comments and white space.
fn is_code(hunk: &Hunk) -> bool {
    let code_of = |lines: &[String]| {
        let code = lines
            .iter()
            .filter(|line| !pattern!(r"^\s*(?://|/\*|\*(?:\s|/|$)|#(?:\s|$)|--\s)").is_match(line));
        String::from_iter(code.flat_map(|line| line.split_whitespace()))
    };
    code_of(&hunk.removed) != code_of(&hunk.added)
}

/// Lines that the change has only deleted are named by the one before them.
fn lines_of(hunk: &Hunk) -> Lines {
    let start = hunk.line.max(1);
    Lines { path: hunk.path.clone(), start, end: start + hunk.removed.len().saturating_sub(1) }
}

fn undone(text: &str, hunk: &Hunk) -> String {
    let ending = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let mut lines = Vec::from_iter(text.lines());
    let start = (hunk.line - usize::from(!hunk.removed.is_empty())).min(lines.len());
    lines.splice(start..(start + hunk.removed.len()).min(lines.len()), hunk.added.iter().map(String::as_str));
    lines.into_iter().flat_map(|line| [line, ending]).collect()
}
