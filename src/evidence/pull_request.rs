//! The body of a pull request: what changed and why, what was checked, and what to look at first.

use super::markdown::{at_most, new_files, plain, section};
use super::summary::outcome_in_words;
use super::{Description, Report};
use crate::text;
use crate::workflow::{FinalRule, Rules};

const LINES_IN_A_LIST: usize = 20;

pub fn pull_request_body(report: &Report, description: &Description, rules: &Rules) -> String {
    // A line that starts with `#` or `=` would make a heading.
    let as_text = |line: &str| pattern!("^[#=]|^-+$").replace(&plain(line), r"\$0").into_owned();
    let body = textwrap::fill(&description.body, 500);
    let mut blocks = vec![Vec::from_iter(body.lines().map(as_text)).join("\n")];
    blocks.extend(description.closing_line());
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
    blocks.push(format!(
        "---\n\nautopilot run {}: {}, on tree `{:.12}`. Time: {}. Cost: {}.",
        plain(&report.run_id.0),
        plain(&report.headline()),
        report.tree,
        text::duration(report.duration()),
        plain(&report.spend.to_string()).trim_start_matches("cost ")
    ));
    blocks.retain(|block| !block.is_empty());
    blocks.join("\n\n") + "\n"
}
