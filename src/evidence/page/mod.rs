//! A run as a page. `report.html` has all its parts in one file, and the server shows the same parts as they change.
//!
//! The page can be read without scripts. `report.js` adds syntax colours, and the reader's own time zone.

mod activity;
mod attachments;
mod checks;
mod diff;
mod graph;
mod junit;
mod markdown;
mod notes;
mod review;
mod template;

use std::path::Path;

use serde_json::json;

pub use self::diff::WholeDiff;
pub use self::graph::svg;
pub use self::junit::junit;
pub use self::template::render;
use super::report::AttemptReport;
use super::{Listing, PhaseReport, Report};
use crate::engine::Status;
use crate::facts::{Digest, Proof, ProofResult};
use crate::{journal, text};

pub const STYLESHEET: &str = include_str!("style.css");
pub const SCRIPT: &str = include_str!("report.js");
pub const HIGHLIGHTER: &str = include_str!("vendor/highlight.min.js");

pub struct Page<'a> {
    report: &'a Report,
    run_dir: &'a Path,
    /// What stands between `#` and an element's id, in a link within the page.
    links: String,
}

impl<'a> Page<'a> {
    pub fn new(report: &'a Report, run_dir: &'a Path) -> Self {
        Self { report, run_dir, links: String::new() }
    }

    pub fn with_links_from(self, prefix: &str) -> Self {
        Self { links: prefix.to_owned(), ..self }
    }

    /// Only its own two scripts may run, by a nonce that no text within the page could have known.
    pub fn as_file(&self, diff: &WholeDiff) -> Result<String, journal::Error> {
        let (report, body) =
            (self.report, [self.header(false), self.review(diff), self.activity()?].concat());
        let nonce = format!("{:.32}", Digest::of(&body));
        // Within a script element, this would keep the end tag from ending it.
        let highlighter = body.contains("data-language=").then(|| HIGHLIGHTER.replace("<!--", r"\x3C!--"));
        let highlighter = highlighter.map(|code| format!("<script nonce=\"{nonce}\">\n{code}</script>\n"));
        let scripts = highlighter.unwrap_or_default()
            + &format!("<script nonce=\"{nonce}\" type=\"module\">\n{SCRIPT}</script>\n");
        let values = json!({ "id": report.run_id, "headline": report.headline(), "nonce": nonce, "stylesheet": STYLESHEET, "tree": report.tree, "left_out": report.left_out });
        let frame = render(include_str!("report.html"), values);
        let (top, bottom) = frame.split_once("<!-- body -->").expect("the template has a place for the body");
        Ok([top, &body, &bottom.replace("<!-- scripts -->", &scripts)].concat())
    }

    pub fn header(&self, is_undone: bool) -> String {
        let report = self.report;
        let is_asking = report.status == Status::Running && Listing::of(report).needs_person;
        let mood = match report.status {
            _ if is_undone => "waiting",
            Status::Running if is_asking => "waiting",
            Status::Passed if report.verified && report.pilot().is_none() => "passed",
            Status::Running => "running",
            Status::Passed | Status::Waiting | Status::Interrupted => "waiting",
            Status::Failed | Status::Stalled | Status::OverBudget | Status::Error => "failed",
        };
        // A run that has failed or was cut off must not open with the word "proven".
        let speaks_for_run = |proof: &&Proof| match report.status {
            _ if is_undone => false,
            Status::Passed | Status::Waiting => true,
            _ => proof.result == ProofResult::Refuted && !report.may_have_unseen_changes(),
        };
        let status = match report.headline().replace("over_budget", "over budget") {
            headline if is_undone => format!("undone, after it had ended as: {headline}"),
            _ if is_asking => "waiting for you".to_owned(),
            headline => headline,
        };
        let values = json!({
            "id": report.run_id,
            "workflow": report.workflow,
            "started_at": text::time_of_day(report.started_at),
            "mood": mood,
            "status": status,
            "proof": report.proof.as_ref().map(|proof| &proof.headline),
            "is_proof_first": report.proof.as_ref().filter(speaks_for_run).is_some(),
            "cause": super::listing::cause(report).or_else(|| report.explanation()),
            "is_rehearsal": report.rehearsal,
            "pilot": report.pilot(),
            "cost": report.spend.cost_usd,
            "remark_on_cost": report.remark_on_cost(),
            "duration_ms": report.duration_ms,
            "attempts": self.attempts().iter().filter(|(phase, _)| phase.children.is_empty()).count(),
            "files_changed": (report.status != Status::Running).then_some(report.changes.len()),
            "branch": report.branch,
            "landed_on": report.landed_on,
            "pull_request": report.pull_request.as_ref().map(|it| {
                json!({ "url": it.url, "is_web_address": pattern!(r"^https?://").is_match(&it.url) })
            }),
        });
        render(include_str!("header.html"), values)
    }

    /// In the order in which they began. The first has the id `attempt-1` in the page.
    fn attempts(&self) -> Vec<(&'a PhaseReport, &'a AttemptReport)> {
        let of_phase = |phase: &'a PhaseReport| phase.history.iter().map(move |attempt| (phase, attempt));
        let mut attempts = Vec::from_iter(self.report.all_phases().flat_map(of_phase));
        attempts.sort_by_key(|(_, attempt)| attempt.offset_ms);
        attempts
    }
}
