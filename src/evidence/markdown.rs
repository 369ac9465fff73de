//! The report as Markdown. Whatever came from a user, an agent or a command is escaped or fenced.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{PhaseReport, Report, Summary, some_children};
use crate::facts::{ChangeKind, ClaimStatus};
use crate::text;

// A pull request's body holds 65,536 characters.
const CHANGES_SHOWN: usize = 100;
const NEW_FILES_CHARACTERS: usize = 25_000;
const ITEMS_SHOWN: usize = 50;
const FAILURES_SHOWN: usize = 30;

pub fn markdown(report: &Report) -> String {
    let mut blocks = vec![format!("# Run {}: {}", plain(&report.run_id.0), plain(&report.headline()))];
    if report.rehearsal {
        blocks.push("> **Rehearsal.** The model was scripted, and nothing was paid.".to_owned());
    }
    blocks.extend(
        report.explanation().map(|explanation| format!("Why: {}.", plain(explanation.trim_end_matches('.')))),
    );
    let proof = report.proof.as_ref().map(super::proof_markdown).unwrap_or_default();
    let (headline, details) = proof.split_once("\n\n").unwrap_or((&proof, ""));
    blocks.insert(1, headline.to_owned());
    let (workflow, time, tokens) =
        (plain(&report.workflow), text::duration(report.duration()), report.spend.tokens_in_words());
    let (cost, remark) = (plain(&report.spend.to_string()), report.remark_on_cost());
    blocks.push(format!("Workflow {workflow}, {time}, {cost}{remark}, {tokens}."));
    blocks.extend(
        report
            .pull_request
            .iter()
            .map(|pull_request| format!("Pull request: {}", plain(&pull_request.to_string()))),
    );
    blocks.extend(report.landed_on.iter().map(|branch| format!("Landed on {}.", plain(branch))));
    blocks.push(details.to_owned());
    if !report.goal.is_empty() {
        blocks.push(format!("## Goal\n\n{}", fenced(&text::clip(&report.goal, 4000))));
    }
    blocks.push(section(
        "Look at these first",
        report.cautions().iter().map(|caution| format!("- {}", plain(caution))),
    ));
    let rows = report.phases.iter().flat_map(rows);
    blocks.push(section(
        "Phases",
        ["| Phase | Status | Attempts | Time | Cost | Checks |", "|---|---|---|---|---|---|"]
            .map(String::from)
            .into_iter()
            .chain(rows),
    ));
    blocks.push(follow_ups(report));
    let agents = report
        .named_agents()
        .map(|(name, spend)| format!("- {}: {}", plain(name), plain(&spend.to_string())));
    blocks.push(section("Cost by agent", agents));
    let findings = report.findings.iter().map(|it| {
        format!("- **{}** {}", plain(&it.finding.to_string()), plain(&it.finding.detail))
            .trim_end()
            .to_owned()
    });
    blocks.push(section("The agent's findings", at_most(FAILURES_SHOWN, findings)));
    let jobs = report.codex_jobs.iter().map(|job| {
        let (access, time) = (
            if job.writes { "writing" } else { "reading" },
            text::duration(Duration::from_millis(job.duration_ms)),
        );
        let (prompt, end) =
            (text::clip(&job.prompt, 200), job.failure.as_ref().unwrap_or(&job.final_message));
        format!(
            "- **{}** ({access} in {}, {time}, {} tokens): {}",
            plain(&prompt),
            plain(&job.root),
            job.tokens.total(),
            plain(end)
        )
    });
    blocks.push(section("Jobs of the Codex worker", at_most(FAILURES_SHOWN, jobs)));
    let messages = report.messages.iter().map(|message| {
        let fate = message
            .heard_in
            .as_ref()
            .map_or("the agent never got it".to_owned(), |it| format!("heard in {}", plain(&it.0)));
        format!("- {} ({fate})", plain(&text::one_line(&message.text, 500)))
    });
    blocks.push(section("Messages to the agent", at_most(FAILURES_SHOWN, messages)));
    blocks.push(section("Outputs", at_most(ITEMS_SHOWN, report.all_phases().flat_map(outputs))));
    blocks.push(section("Failed attempts", at_most(FAILURES_SHOWN, report.all_phases().flat_map(failures))));
    blocks.push(section(
        "Warnings",
        at_most(ITEMS_SHOWN, report.warnings.iter().map(|warning| format!("- {}", plain(warning)))),
    ));
    blocks.push(section("Changes", changes(report)));
    let last_word = report
        .all_phases()
        .flat_map(|phase| &phase.history)
        .max_by_key(|attempt| (attempt.said.is_some(), attempt.started_at));
    blocks.push(section(
        "The agent's last message",
        last_word.and_then(|attempt| attempt.said.as_deref()).filter(|said| !said.is_empty()).map(fenced),
    ));
    let before = report
        .baseline
        .iter()
        .map(|it| format!("Before the work, check {}: {}.", plain(&it.check), plain(&it.summary)));
    let footer =
        [format!("Tree `{}`. Left out of the evidence: {}.", report.tree, report.left_out.join("; "))];
    blocks.push(format!("---\n\n{}", before.chain(footer).collect::<Vec<_>>().join(" ")));
    blocks.retain(|block| !block.is_empty());
    blocks.join("\n\n") + "\n"
}

/// For a job's page, where the commit holds no more than the summary.
pub fn summary_markdown(summary: &Summary) -> String {
    let heading = format!("# Run {}: {}", plain(&summary.run_id.0), plain(&summary.headline()));
    let outcomes =
        summary.outcomes.iter().map(|(check, outcome)| format!("- {}: {}", plain(check), plain(outcome)));
    let proof =
        summary.proof.as_ref().map(|headline| format!("**{}**\n\n", plain(headline))).unwrap_or_default();
    format!("{heading}\n\n{proof}{}\n", section("Final checks in the run", outcomes))
}

/// Nothing, if there are no lines.
pub(super) fn section(title: &str, lines: impl IntoIterator<Item = String>) -> String {
    let lines: Vec<String> = lines.into_iter().collect();
    if lines.is_empty() { String::new() } else { format!("## {title}\n\n{}", lines.join("\n")) }
}

pub(super) fn at_most(most: usize, mut lines: impl Iterator<Item = String>) -> Vec<String> {
    let mut shown: Vec<String> = lines.by_ref().take(most).collect();
    shown.extend(Some(lines.count()).filter(|&more| more > 0).map(|more| format!("- and {more} more")));
    shown
}

fn outputs(phase: &PhaseReport) -> impl Iterator<Item = String> {
    let line = |(name, value)| {
        format!(
            "- **{}**, {}: {}",
            plain(&phase.name.0),
            plain(name),
            plain(&crate::workflow::as_text(value))
        )
    };
    phase.outputs.iter().map(move |(name, value)| line((name.as_str(), value)))
}

fn rows(phase: &PhaseReport) -> Vec<String> {
    let shown = some_children(phase, ITEMS_SHOWN);
    let more = (shown.len() < phase.children.len()).then(|| {
        format!("| and {} more of {} | | | | | |", phase.children.len() - shown.len(), plain(&phase.name.0))
    });
    [row(phase)].into_iter().chain(shown.into_iter().flat_map(rows)).chain(more).collect()
}

fn row(phase: &PhaseReport) -> String {
    let PhaseReport { name, status, attempts, spend, duration_ms, checks, .. } = phase;
    let checks = checks.iter().map(|check| {
        let mark = if check.passed { '✓' } else { '✗' };
        let coverage = check.coverage.map(|percent| format!(", coverage {percent}%")).unwrap_or_default();
        let basis = if check.by_exit_code { " (judged by its exit code)" } else { "" };
        format!("{mark} {}: {}{coverage}{basis}", plain(&check.name), plain(&text::clip(&check.summary, 120)))
    });
    let about = if phase.fans_out() {
        Some(phase.tally())
    } else {
        phase.detail.as_deref().filter(|_| phase.attempts == 0).map(plain)
    };
    let approval = phase.approved_tree.as_ref().map(|tree| format!("approved on tree `{tree:.12}`"));
    let checks = approval.into_iter().chain(about).filter(|about| !about.is_empty()).chain(checks.take(10));
    let (time, checks) =
        (text::duration(Duration::from_millis(*duration_ms)), checks.collect::<Vec<_>>().join("<br>"));
    format!(
        "| {} | {status} | {attempts} | {time} | {} | {checks} |",
        plain(&name.0),
        plain(&spend.to_string())
    )
}

fn failures(phase: &PhaseReport) -> impl Iterator<Item = String> {
    phase.history.iter().filter(|_| !phase.fans_out() || phase.children.is_empty()).filter_map(|attempt| {
        let mut lines = vec![format!(
            "- **{}, attempt {}**: {}",
            plain(&phase.name.0),
            attempt.attempt,
            plain(attempt.failure.as_ref()?)
        )];
        let findings = attempt
            .verdict
            .iter()
            .filter(|claim| claim.status != ClaimStatus::Pass)
            .flat_map(|claim| &claim.findings);
        lines.extend(findings.take(10).map(|finding| format!("  - the agent found: {}", plain(finding))));
        for check in attempt.checks.iter().filter(|check| !check.passed) {
            lines.extend(
                check.failing_tests.iter().take(10).map(|test| format!("  - failing: {}", plain(test))),
            );
            lines.extend(
                check.log.iter().map(|log| format!("  - the log of {} is `{log}`", plain(&check.name))),
            );
        }
        Some(lines.join("\n"))
    })
}

fn changes(report: &Report) -> Vec<String> {
    let others = report.changes.iter().filter_map(|change| match change.kind {
        ChangeKind::Added => None,
        ChangeKind::Modified => Some(format!("- modified {}", plain(&change.path))),
        ChangeKind::Deleted => Some(format!("- deleted {}", plain(&change.path))),
    });
    let added = new_files(report).into_iter().map(|line| line.replacen("- ", "- added ", 1));
    added.chain(at_most(CHANGES_SHOWN, others)).collect()
}

/// Every new file by its name or, if there are too many for a pull request, by the directory that it is in.
pub(super) fn new_files(report: &Report) -> Vec<String> {
    let added = report.changes.iter().filter(|change| change.kind == ChangeKind::Added);
    let paths = Vec::from_iter(added.map(|change| change.path.as_str()));
    let listing = |depth: usize| {
        let mut groups: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for &path in &paths {
            let end = path.match_indices('/').nth(depth).map_or(path.len(), |(slash, _)| slash + 1);
            groups.entry(&path[..end]).or_default().push(path);
        }
        Vec::from_iter(groups.into_iter().map(|(dir, files)| match files.as_slice() {
            [only] => format!("- {}", plain(only)),
            _ => format!("- {} in {}", text::count(files.len(), "file"), plain(dir)),
        }))
    };
    let fits = |lines: &Vec<String>| lines.iter().map(String::len).sum::<usize>() <= NEW_FILES_CHARACTERS;
    let mut listings = [usize::MAX, 4, 3, 2, 1, 0].into_iter().map(listing);
    listings.find(fits).unwrap_or_else(|| at_most(CHANGES_SHOWN, listing(0).into_iter()))
}

pub(super) fn follow_ups(report: &Report) -> String {
    let newest_first = report.follow_ups.iter().rev().map(|it| format!("- {}", plain(&it.causes.join("; "))));
    section("Follow-ups, the latest first", at_most(20, newest_first))
}

/// One line that can't become markup, a link, a mention or a table cell.
pub fn plain(text: &str) -> String {
    let line = text::one_line(text, 600);
    // Balanced backticks are kept as code, in which nothing but the table's bar has a meaning.
    let parts: Vec<&str> = line.split('`').collect();
    if parts.len().is_multiple_of(2) || parts[1..parts.len().max(2) - 1].contains(&"") {
        return escaped(&line);
    }
    let part = |(index, part): (usize, &&str)| {
        if index % 2 == 0 {
            escaped(part)
        } else if part.contains('|') {
            escaped(&format!("`{part}`"))
        } else {
            format!("`{part}`")
        }
    };
    parts.iter().enumerate().map(part).collect()
}

fn escaped(text: &str) -> String {
    let mut escaped = String::new();
    for c in text.chars() {
        match c {
            '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '|' | '&' | '~' | '$' => {
                escaped.extend(['\\', c])
            }
            // A backslash does not stop a forge from notifying `@someone`. A word joiner does.
            '@' => escaped.push_str("@\u{2060}"),
            c => escaped.push(c),
        }
    }
    escaped
}

pub(super) fn fenced(text: &str) -> String {
    let text = text::printable(text);
    let fence = "`".repeat(text.split(|c| c != '`').map(str::len).max().unwrap_or(0).max(2) + 1);
    format!("{fence}text\n{}\n{fence}", text.trim_end())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_stays_text() {
        assert_eq!(plain("a | <img src=x>\n# [b](c)"), r"a \| \<img src=x\> # \[b\](c)");
        assert_eq!(plain("check `a_<b>`, `c|d` and *e*"), r"check `a_<b>`, \`c\|d\` and \*e\*");
        assert_eq!(plain("``<b>`"), r"\`\`\<b\>\`");
        assert_eq!(fenced("```\n<b>"), "````text\n```\n<b>\n````");
    }
}
