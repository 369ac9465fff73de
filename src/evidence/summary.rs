//! `summary.txt`: all that the gate needs to know of a run, in a few lines of TOML.
//!
//! It holds nothing that a tool or a check was given or printed. Its name ends in `.txt` so that no project's formatter
//! takes it for a file of its own.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::BufReader;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{REPORT, Report};
use crate::engine::{Reason, Status};
use crate::facts::{CheckResult, Digest, ProofResult, RunId, Timestamp, Tree};
use crate::text;
use crate::workflow::{FinalRule, Rules};

pub const SUMMARY: &str = "summary.txt";

/// The version of the evidence's format. Version 1 had no summary.
pub const FORMAT: u32 = 2;

/// With the two small files that may lie beside it, a run adds at most 150 lines and 16 KB to a commit.
const MOST_LINES: usize = 140;
const MOST_BYTES: usize = 15_000;

const MOST_NOTES: usize = 10;
const NOTE_CHARACTERS: usize = 300;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub format: u32,
    pub run_id: RunId,
    pub workflow: String,
    pub status: Status,
    pub reason: Option<Reason>,
    pub verified: bool,
    /// The proof's headline.
    pub proof: Option<String>,
    /// Why a run that passed is not verified.
    pub not_verified_because: Option<String>,
    pub rehearsal: bool,
    pub worktree: bool,
    pub ended_at: Timestamp,
    pub tree: Tree,
    /// Short ids of the tree's top entries, to name what differs in a clone that does not have the tree.
    pub listing: Option<String>,
    /// What a reviewer should look at first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub review: Vec<String>,
    /// How each final check came out on the tree, by `phase: check`.
    #[serde(default)]
    pub outcomes: BTreeMap<String, String>,
    /// Rules that are too long for the summary are known by their hash alone.
    pub rules_hash: Option<Digest>,
    pub rules: Option<Rules>,
}

#[derive(Debug, PartialEq)]
pub enum Unreadable {
    /// A newer autopilot wrote it, as these words show.
    Newer(String),
    Damaged(String),
}

/// What evidence says of itself, before anything of it is checked.
#[derive(Deserialize)]
pub struct Claim {
    pub tree: Tree,
    #[serde(alias = "updated_at")]
    pub ended_at: Timestamp,
}

/// From the summary in `dir` or, without one, from its report.
pub fn claim(dir: &Path) -> Option<Claim> {
    match read_summary(dir) {
        Some(text) => toml::from_str(&text).ok(),
        None => serde_json::from_reader(BufReader::new(
            File::open(Some(dir.join(REPORT)).filter(|it| it.is_file())?).ok()?,
        ))
        .ok(),
    }
}

/// The text of the summary in `dir`, if that is a regular file.
pub fn read_summary(dir: &Path) -> Option<String> {
    let path = dir.join(SUMMARY);
    path.symlink_metadata().ok().filter(fs::Metadata::is_file).and_then(|_| text::read(&path).ok())
}

fn checksum_of(text: &str) -> Digest {
    super::hash_without_whitespace(text.as_bytes()).expect("memory can always be read")
}

impl Summary {
    pub fn of(report: &Report, rules: Rules) -> Self {
        let outcome = |rule: &FinalRule| {
            (
                format!("{}: {}", rule.phase, rule.name),
                outcome_in_words(report.final_result(&rule.phase, &rule.name)),
            )
        };
        Self {
            format: FORMAT,
            run_id: report.run_id.clone(),
            workflow: report.workflow.clone(),
            status: report.status,
            reason: report.reason,
            verified: report.verified,
            // Why a check fails may quote its output.
            proof: report.proof.as_ref().map(|proof| match proof.result {
                ProofResult::Refuted | ProofResult::Unknown if !proof.has_no_tests => {
                    proof.result.to_string()
                }
                _ => text::one_line(&proof.headline, NOTE_CHARACTERS),
            }),
            not_verified_because: report
                .conclusion
                .as_ref()
                .map(|conclusion| {
                    format!("its conclusion is \"{conclusion}\", and no final check has verified a change")
                })
                .or(report.explanation())
                .filter(|_| report.status == Status::Passed && !report.verified),
            rehearsal: report.rehearsal,
            worktree: report.worktree,
            ended_at: report.updated_at,
            tree: report.tree.clone(),
            listing: report.short_listing.as_ref().map(|lines| Vec::from_iter(lines.lines()).join(" | ")),
            review: report
                .proof
                .iter()
                .flat_map(|it| &it.review)
                .map(|it| format!("review point {}", it.title()))
                .chain(report.cautions())
                .collect(),
            outcomes: rules.checks.iter().map(outcome).collect(),
            rules_hash: None,
            rules: Some(rules),
        }
    }

    /// `passed, verified`, or `stalled (STALLED_SAME_BLOCKER)`.
    pub fn headline(&self) -> String {
        super::report::headline(self.status, self.reason, self.verified, None)
    }

    pub fn hash_of(rules: &Rules) -> Digest {
        Digest::of(serde_json::json!(rules).to_string())
    }

    /// The listing with one entry on each line, as the workspace reads it.
    pub fn listing_lines(&self) -> Option<String> {
        self.listing.as_ref().map(|listing| listing.replace(" | ", "\n"))
    }

    /// The file's text, shortened as far as its limits demand.
    pub fn into_text(mut self) -> String {
        let more = self.review.len().saturating_sub(MOST_NOTES);
        self.review =
            self.review.iter().take(MOST_NOTES).map(|note| text::one_line(note, NOTE_CHARACTERS)).collect();
        self.review.extend((more > 0).then(|| format!("and {more} more, which the run's report lists")));
        self.workflow = text::one_line(&self.workflow, NOTE_CHARACTERS);
        self.not_verified_because =
            self.not_verified_because.map(|why| text::one_line(&why, NOTE_CHARACTERS));
        let mut left_out = 0;
        loop {
            let text = self.render(left_out);
            if text.len() <= MOST_BYTES && text.lines().count() <= MOST_LINES {
                return text;
            }
            left_out += self.shorten();
        }
    }

    /// Leaves out the part that is least needed, and says how many outcomes that was.
    fn shorten(&mut self) -> usize {
        let outcomes = self.outcomes.len();
        if let Some(rules) = &self.rules {
            (self.rules_hash, self.rules) = (Some(Self::hash_of(rules)), None);
        } else if self.listing.is_some() {
            self.listing = None;
        } else if outcomes > 0 {
            self.outcomes = std::mem::take(&mut self.outcomes).into_iter().take(outcomes * 9 / 10).collect();
        } else {
            self.review.pop();
        }
        outcomes - self.outcomes.len()
    }

    fn render(&self, outcomes_left_out: usize) -> String {
        let mut body = toml::to_string_pretty(self).expect("a summary has only what TOML can hold");
        if outcomes_left_out > 0 {
            body += &format!("# The run's report has the outcomes of {outcomes_left_out} more checks.\n");
        }
        let heading = "# The evidence of an autopilot run. `autopilot gate` checks that it is for this code.";
        let checksum = checksum_of(&format!("{heading}checksum = \"\"{body}"));
        format!("{heading}\nchecksum = \"{checksum}\"\n{body}")
    }

    /// Whitespace makes no difference. A summary that is damaged and can still be read comes with that damage.
    pub fn parse(text: &str) -> Result<(Self, Option<String>), Unreadable> {
        let damaged = |error: toml::de::Error| {
            Unreadable::Damaged(format!("{SUMMARY} can't be read: {}", error.message()))
        };
        let table: toml::Table = text.parse().map_err(damaged)?;
        let format = table.get("format").and_then(toml::Value::as_integer).unwrap_or_default();
        if format > i64::from(FORMAT) {
            return Err(Unreadable::Newer(format!("has format {format}")));
        }
        let checksum = table.get("checksum").and_then(toml::Value::as_str).unwrap_or_default();
        let is_whole = checksum_of(&text.replacen(checksum, "", 1)).0 == checksum;
        Ok((
            toml::from_str(text).map_err(damaged)?,
            (!is_whole).then(|| format!("{SUMMARY} has been changed")),
        ))
    }
}

/// Only figures, since a check's own summary may quote its output.
pub fn outcome_in_words(result: Option<&CheckResult>) -> String {
    let Some(result) = result else { return "did not run on this tree".to_owned() };
    let verdict = if result.passed { "passed" } else { "failed" };
    match (result.tests, result.exit_code) {
        (Some(tests), _) => {
            format!(
                "{verdict} ({} passed, {} failed, {} skipped)",
                text::count(tests.passed, "test"),
                tests.failed,
                tests.skipped
            )
        }
        (None, Some(code)) => format!("{verdict} (exit {code})"),
        (None, None) => verdict.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::workflow::{Inputs, Source, Workflow};

    fn summary(checks: usize, command: &str) -> Summary {
        let phase =
            |n| format!("[[phase]]\nname = 'p{n}'\ncheck = [{{ run = '''{command}''', final = true }}]\n");
        let workflow = Workflow::compile(Source::from_text("w", &String::from_iter((0..checks).map(phase))));
        let rules = Arc::new(workflow.unwrap()).rules("r1", "", &Inputs::new()).unwrap();
        Summary {
            format: FORMAT,
            run_id: RunId("r1".into()),
            workflow: "w".into(),
            status: Status::Failed,
            reason: Some(Reason::Blocked),
            verified: false,
            proof: None,
            not_verified_because: None,
            rehearsal: false,
            worktree: false,
            ended_at: Timestamp::UNIX_EPOCH,
            tree: Tree("ab".repeat(20)),
            listing: Some("0123456789 src/".into()),
            review: vec!["existing tests were edited: a".into()],
            outcomes: rules
                .checks
                .iter()
                .map(|it| (format!("{}: {}", it.phase, it.name), "passed".into()))
                .collect(),
            rules_hash: None,
            rules: Some(rules),
        }
    }

    #[test]
    fn whitespace_is_no_damage_and_any_other_edit_is() {
        let summary = summary(2, "make test");
        let text = summary.clone().into_text();
        let spaced = text.replace(" = ", "=").replace('\n', "  \n\n  ");
        for same in [&text, &text.replace('\n', "\r\n"), &spaced, text.trim_end()] {
            assert_eq!(Summary::parse(same), Ok((summary.clone(), None)));
        }
        for (old, new) in
            [("verified = false", "verified = true"), ("make test", "true"), ("checksum", "sum")]
        {
            assert_eq!(
                Summary::parse(&text.replace(old, new)).unwrap().1.unwrap(),
                "summary.txt has been changed"
            );
        }
    }

    #[test]
    fn a_newer_format_is_told_apart_from_damage() {
        assert_eq!(
            Summary::parse("format = 3\nstatus = 'splendid'"),
            Err(Unreadable::Newer("has format 3".into()))
        );
        assert!(matches!(Summary::parse("format = 2\nstatus = 'splendid'"), Err(Unreadable::Damaged(_))));
    }

    #[test]
    fn no_workflow_and_no_run_takes_it_past_its_limits() {
        for (checks, command) in
            [(90, "make".to_owned()), (200, "make".to_owned()), (1, "make\n".repeat(4000))]
        {
            let mut long = summary(checks, &command);
            long.review = vec!["🙂".repeat(5000); 300];
            let hash = Summary::hash_of(long.rules.as_ref().unwrap());
            let text = long.into_text();
            assert!(text.len() <= MOST_BYTES && text.lines().count() <= MOST_LINES);
            let (read, damage) = Summary::parse(&text).unwrap();
            assert_eq!((read.rules, read.rules_hash, damage), (None, Some(hash), None));
        }
    }
}
