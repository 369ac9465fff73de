//! The body of a pull request: what changed and why, what was checked, and what to look at first.

use super::markdown::{at_most, follow_ups, new_files, plain, section};
use super::summary::outcome_in_words;
use super::{Description, Report};
use crate::facts::ProofResult;
use crate::text;
use crate::workflow::{FinalRule, Rules};

const LINES_IN_A_LIST: usize = 20;

/// Text of several lines that can't become markup, a link or a mention.
pub fn plain_paragraphs(text: &str) -> String {
    // A line that starts with `#` or `=` would make a heading.
    let as_text = |line: &str| pattern!("^[#=]|^-+$").replace(&plain(line), r"\$0").into_owned();
    Vec::from_iter(textwrap::fill(text, 500).lines().map(as_text)).join("\n")
}

pub fn pull_request_body(report: &Report, description: &Description, rules: &Rules) -> String {
    let mut blocks = vec![plain_paragraphs(&description.body)];
    blocks.extend(description.closing_line());
    let waits_for_review =
        report.proof.as_ref().is_some_and(|proof| proof.result == ProofResult::NeedsReview);
    if waits_for_review {
        let id = &report.run_id;
        blocks.push(format!(
            "> **This is a draft until a person accepts its review points.** To do that: `autopilot approve {id} && autopilot resume {id}`"
        ));
    }
    if report.rehearsal {
        blocks.push("> **Rehearsal.** The model was scripted, and nothing was paid.".to_owned());
    }
    blocks.extend(report.proof.as_ref().map(super::proof_markdown));
    let check = |rule: &FinalRule| {
        let what = rule.definition.run.as_ref().filter(|command| !command.contains('\n'));
        let what = what.map_or_else(|| rule.name.clone(), |command| format!("`{command}`"));
        format!("- {}: {}", plain(&what), outcome_in_words(report.final_result(&rule.phase, &rule.name)))
    };
    blocks.push(section("Checks", at_most(LINES_IN_A_LIST, rules.checks.iter().map(check))));
    let cautions = report.cautions().into_iter().map(|caution| format!("- {}", plain(&caution)));
    blocks.push(section("Look at these first", at_most(LINES_IN_A_LIST, cautions)));
    let findings = report.findings.iter().map(|it| format!("- {}", plain(&it.finding.to_string())));
    blocks.push(section("The agent's findings", at_most(LINES_IN_A_LIST, findings)));
    blocks.push(section("New files", new_files(report)));
    blocks.push(follow_ups(report));
    let headline = if waits_for_review { "waiting for review".to_owned() } else { report.headline() };
    blocks.push(format!(
        "---\n\nautopilot run {}: {}, on tree `{:.12}`. Time: {}. Cost: {}{}.",
        plain(&report.run_id.0),
        plain(&headline),
        report.tree,
        text::duration(report.duration()),
        plain(&report.spend.to_string()).trim_start_matches("cost "),
        report.remark_on_cost()
    ));
    blocks.retain(|block| !block.is_empty());
    blocks.join("\n\n") + "\n"
}
