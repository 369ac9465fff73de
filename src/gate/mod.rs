//! Does this evidence prove this checkout? It needs git and the two directories: no agent, key or run state.

mod base;
mod change;
mod found;
mod full;
mod rerun;
mod stale;

use std::fs;
use std::path::PathBuf;

use futures_util::future::OptionFuture;
use serde::Serialize;

pub use self::change::{Verified, verify_change};
use self::found::Found;
use crate::engine::Status;
use crate::error::HarnessError;
use crate::evidence::{self, Report, SUMMARY, Summary};
use crate::facts::{CheckResult, Proof, RunId, Tree, WorkClaim};
use crate::text;
use crate::workflow::Inputs;
use crate::workspace::Workspace;

#[derive(Default)]
pub struct Request {
    /// A run's evidence. Default: that of a run on the checkout's tree.
    pub evidence: Option<PathBuf>,
    pub allow_rehearsal: bool,
    pub rerun: bool,
    /// The checks may write anywhere, for a machine that can't confine them.
    pub no_confine: bool,
    pub base: Option<String>,
    /// The workflow to take from `base`.
    pub workflow: Option<String>,
    /// Inputs for that workflow.
    pub inputs: Inputs,
    /// What the change must show. The base's checks have no say in that.
    pub claim: WorkClaim,
    /// A person's yes to all review points.
    pub accept: bool,
    /// In place of the workflow's.
    pub hunk_timeout: Option<std::time::Duration>,
}

#[derive(Serialize)]
pub struct Verdict {
    pub schema: u32,
    pub passed: bool,
    pub run_id: Option<RunId>,
    /// The checkout's.
    pub tree: Option<Tree>,
    pub reasons: Vec<Objection>,
    /// What a reviewer should look at. None of it fails the gate.
    pub cautions: Vec<String>,
    /// The checks that the gate ran itself.
    pub checks: Vec<CheckResult>,
    /// What those show of the change, if they were also run on the base.
    pub proof: Option<Proof>,
    #[serde(skip)]
    pub summary: Option<Summary>,
    /// The run as its events tell it, if the evidence is a full record.
    #[serde(skip)]
    pub report: Option<Report>,
}

#[derive(Serialize)]
pub struct Objection {
    pub code: Code,
    pub message: String,
    /// Relative to the top of the working tree.
    pub paths: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Code {
    NoEvidence,
    Damaged,
    /// A newer autopilot wrote the evidence.
    NewerFormat,
    NotPassed,
    NotVerified,
    Rehearsal,
    Stale,
    /// The base can't be had, or has no checks to hold the work to.
    NoBase,
    /// The evidence was not made with the base's checks.
    OtherChecks,
    ReadOnlyChanged,
    CheckFailed,
    /// The checks hold, but can't show what is claimed.
    NotProven,
    /// The gate itself could not finish.
    Error,
}

impl Verdict {
    fn new(tree: Option<Tree>) -> Self {
        Self {
            schema: 1,
            passed: true,
            run_id: None,
            tree,
            reasons: Vec::new(),
            cautions: Vec::new(),
            checks: Vec::new(),
            proof: None,
            summary: None,
            report: None,
        }
    }

    pub fn of_error(error: &dyn std::fmt::Display) -> Self {
        let mut verdict = Self::new(None);
        verdict.object(Code::Error, error.to_string());
        verdict
    }

    fn object(&mut self, code: Code, message: impl Into<String>) {
        self.object_to(code, message, Vec::new());
    }

    fn object_to(&mut self, code: Code, message: impl Into<String>, paths: Vec<String>) {
        let named = if paths.is_empty() { String::new() } else { format!(": {}", text::some_of(&paths, 10)) };
        self.reasons.push(Objection { code, message: message.into() + &named, paths });
        self.passed = false;
    }
}

pub async fn gate(workspace: Workspace, request: &Request) -> Verdict {
    judge(workspace, request).await.unwrap_or_else(|trouble| Verdict::of_error(&trouble))
}

async fn judge(workspace: Workspace, request: &Request) -> Result<Verdict, HarnessError> {
    let workspace = workspace.with_writable_state()?;
    let tree = workspace.snapshot().await?;
    let mut verdict = Verdict::new(Some(tree.clone()));
    let Some(found) = choose(&workspace, request, &tree).await else {
        let place = request.evidence.clone().unwrap_or_else(|| workspace.evidence_root());
        let place = place.strip_prefix(workspace.root()).unwrap_or(&place).display();
        let runs =
            Vec::from_iter(runs(&workspace).filter_map(|dir| Some(dir.file_name()?.to_str()?.to_owned())));
        let advice = match request.evidence.as_ref().and_then(|dir| dir.file_name()?.to_str()) {
            Some(named) if !runs.is_empty() => text::suggest(named, runs.iter().map(String::as_str)),
            _ => {
                "to make evidence for work that was done by hand: autopilot run --workflow verify".to_owned()
            }
        };
        verdict.object(Code::NoEvidence, format!("there is no evidence in {place}; {advice}"));
        return Ok(verdict);
    };
    verdict.run_id = found.summary.as_ref().map(|summary| summary.run_id.clone());
    verdict.summary.clone_from(&found.summary);
    verdict.report = found.record.as_ref().map(|record| record.report.clone());
    for (code, message) in objections(&found, request) {
        verdict.object(code, message);
    }
    if found.newer.is_some() {
        return Ok(verdict);
    }
    if let Some(summary) = found.summary.as_ref().filter(|summary| summary.tree != tree) {
        let is_format_1 = found.record.as_ref().is_some_and(|record| record.format == 1);
        if is_format_1 && workspace.tree_of_format_1(&tree).await? == summary.tree {
            let gap = "autopilot 0.1.0 wrote this evidence, so it does not cover any directory that is named e2e-evidence";
            verdict.cautions.push(gap.to_owned());
        } else {
            stale::object(&workspace, &tree, (&found, summary), &mut verdict).await?;
        }
    }
    for hidden in workspace.hidden(None, &tree).await? {
        verdict
            .object(Code::Stale, format!("the checkout has content that a commit would not hold: {hidden}"));
    }
    verdict.cautions.extend(found.summary.iter().flat_map(|summary| summary.review.clone()));
    if let Some(summary) = found.summary.as_ref().filter(|summary| summary.workflow == crate::workflow::TASK)
    {
        let checks = summary.rules.iter().flat_map(|rules| &rules.checks);
        verdict.cautions.extend(checks.filter_map(|check| check.definition.run.as_ref()).map(|it| {
            format!("the evidence comes from `autopilot ask` with the check `{it}`, and not from the project's workflow")
        }));
    }

    match &request.base {
        Some(name) => {
            base::check_against_base(name, &workspace, &tree, &found, request, &mut verdict).await?
        }
        None if request.rerun => rerun::own_checks(&found, &workspace, request, &tree, &mut verdict).await?,
        None => {}
    }
    Ok(verdict)
}

/// The directories of evidence in the checkout.
fn runs(workspace: &Workspace) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(workspace.evidence_root()).into_iter().flatten().flatten();
    // When a branch with a committed summary is left, git takes the summary and leaves the links to the record.
    let is_left_over = |dir: &PathBuf| {
        let record = workspace.records_dir().join(dir.file_name().unwrap_or_default());
        dir.join(evidence::EVENTS).is_symlink()
            && !dir.join(SUMMARY).exists()
            && record.join(SUMMARY).exists()
    };
    entries.map(|entry| entry.path()).filter(move |dir| dir.is_dir() && !is_left_over(dir))
}

/// The best evidence for `tree` or, if there is none, the latest.
async fn choose(workspace: &Workspace, request: &Request, tree: &Tree) -> Option<Found> {
    if let Some(dir) = &request.evidence {
        return OptionFuture::from(dir.is_dir().then(|| Found::in_dir(workspace, dir))).await;
    }
    let mut claims: Vec<_> = runs(workspace)
        .map(|dir| {
            let claim = evidence::claim(&dir);
            (claim.as_ref().is_some_and(|it| it.tree == *tree), claim.map(|it| it.ended_at), dir)
        })
        .collect();
    claims.sort_by(|a, b| b.cmp(a));
    let mut opened = Vec::new();
    for (.., dir) in claims.iter().take(claims.partition_point(|(matches, ..)| *matches).max(1)) {
        opened.push(Found::in_dir(workspace, dir).await);
    }
    opened.into_iter().min_by_key(|found| objections(found, request).len())
}

/// What is wrong with the evidence, whichever checkout it is held against.
fn objections(found: &Found, request: &Request) -> Vec<(Code, String)> {
    if let Some(sign) = &found.newer {
        let version = env!("CARGO_PKG_VERSION");
        let message = format!(
            "the evidence {sign}, so a newer autopilot wrote it; upgrade this autopilot, which is version {version}"
        );
        return vec![(Code::NewerFormat, message)];
    } else if found.is_unfinished {
        let message =
            format!("the run did not pass: it has no {SUMMARY}, so it is still running or was killed");
        return vec![(Code::NotPassed, message)];
    }
    let damage = found.damage.iter().map(|what| (Code::Damaged, format!("the evidence is damaged: {what}")));
    let mut objections = Vec::from_iter(damage);
    let Some(summary) = &found.summary else { return objections };
    let explanation =
        found.record.as_ref().map_or(summary.not_verified_because.clone(), |it| it.report.explanation());
    let explanation = explanation.map(|explanation| format!(": {explanation}")).unwrap_or_default();
    if summary.status != Status::Passed {
        objections.push((
            Code::NotPassed,
            format!("the run did not pass: it is {}{explanation}", summary.headline()),
        ));
    } else if !summary.verified {
        objections.push((Code::NotVerified, format!("the run is not verified{explanation}")));
    }
    if summary.rehearsal && !request.allow_rehearsal {
        objections.push((
            Code::Rehearsal,
            "the run was a rehearsal with a scripted model; to accept it, add --allow-rehearsal".to_owned(),
        ));
    }
    objections
}
