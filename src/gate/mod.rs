//! Does this evidence prove this checkout? It needs git and the two directories: no agent, key or run state.

mod base;
mod rerun;
mod sealed;
mod stale;

use std::fs;
use std::path::PathBuf;

use futures_util::future::OptionFuture;
use serde::Serialize;

use self::sealed::Sealed;
use crate::engine::Status;
use crate::evidence::Report;
use crate::facts::{CheckResult, RunId, Tree};
use crate::runner::Trouble;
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
    /// The run, as its events tell it.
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

async fn judge(workspace: Workspace, request: &Request) -> Result<Verdict, Trouble> {
    let tree = workspace.snapshot().await?;
    let mut verdict = Verdict::new(Some(tree.clone()));
    let Some(sealed) = choose(&workspace, request, &tree).await else {
        let place = request.evidence.clone().unwrap_or_else(|| workspace.evidence_root());
        let place = place.strip_prefix(workspace.root()).unwrap_or(&place).display();
        let runs =
            Vec::from_iter(runs(&workspace).filter_map(|dir| Some(dir.file_name()?.to_str()?.to_owned())));
        let cure = match request.evidence.as_ref().and_then(|dir| dir.file_name()?.to_str()) {
            Some(named) if !runs.is_empty() => text::suggest(named, runs.iter().map(String::as_str)),
            _ => "for work done by hand, make some: autopilot run --workflow verify".to_owned(),
        };
        verdict.object(Code::NoEvidence, format!("there is no evidence in {place}; {cure}"));
        return Ok(verdict);
    };
    (verdict.run_id, verdict.report) =
        (sealed.report.as_ref().map(|report| report.run_id.clone()), sealed.report.clone());
    for (code, message) in objections(&sealed, request) {
        verdict.object(code, message);
    }
    if let Some(report) = sealed.report.as_ref().filter(|report| report.tree != tree) {
        stale::object(&workspace, &tree, (&sealed, report), &mut verdict).await?;
    }
    for hidden in workspace.hidden(None, &tree).await? {
        verdict.object(Code::Stale, format!("the checkout is not its tree: {hidden}"));
    }
    verdict.cautions.extend(sealed.report.iter().flat_map(|report| report.cautions()));
    if let Some(report) = sealed.report.as_ref().filter(|report| report.workflow == crate::workflow::TASK) {
        let checks =
            report.all_phases().flat_map(|phase| &phase.checks).filter_map(|check| check.command.as_ref());
        verdict.cautions.extend(checks.map(|it| {
            format!("the evidence is of a task with the check `{it}`, and not of the project's workflow")
        }));
    }

    match &request.base {
        Some(name) => base::hold_to(name, &workspace, &tree, &sealed, request, &mut verdict).await?,
        None if request.rerun => {
            if let Some(setting) = sealed.setting(&workspace) {
                rerun::final_checks(setting, request, &tree, None, &mut verdict).await?;
            }
        }
        None => {}
    }
    Ok(verdict)
}

/// The directories of evidence in the checkout.
fn runs(workspace: &Workspace) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(workspace.evidence_root()).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).filter(|dir| dir.is_dir())
}

/// The best evidence for `tree` or, if there is none, the latest.
async fn choose(workspace: &Workspace, request: &Request, tree: &Tree) -> Option<Sealed> {
    if let Some(dir) = &request.evidence {
        return OptionFuture::from(dir.is_dir().then(|| Sealed::open(workspace, dir))).await;
    }
    let mut claims: Vec<(bool, String, PathBuf)> = runs(workspace)
        .map(|dir| {
            let claim = sealed::claim(&dir);
            (claim["tree"] == tree.0, claim["updated_at"].as_str().unwrap_or_default().to_owned(), dir)
        })
        .collect();
    claims.sort_by(|a, b| b.cmp(a));
    let mut opened = Vec::new();
    for (.., dir) in claims.iter().take(claims.partition_point(|(matches, ..)| *matches).max(1)) {
        opened.push(Sealed::open(workspace, dir).await);
    }
    opened.into_iter().min_by_key(|sealed| objections(sealed, request).len())
}

/// What is wrong with the evidence, whichever checkout it is held against.
fn objections(sealed: &Sealed, request: &Request) -> Vec<(Code, String)> {
    let mut found: Vec<(Code, String)> = sealed
        .damage
        .iter()
        .map(|what| (Code::Damaged, format!("the evidence is not whole: {what}")))
        .collect();
    let Some(report) = &sealed.report else { return found };
    let grounds = report.grounds().map(|grounds| format!(": {grounds}")).unwrap_or_default();
    if report.status != Status::Passed {
        found.push((Code::NotPassed, format!("the run did not pass: it is {}{grounds}", report.headline())));
    } else if !report.verified {
        found.push((Code::NotVerified, format!("the run is not verified{grounds}")));
    }
    if report.rehearsal && !request.allow_rehearsal {
        found.push((Code::Rehearsal, "the run was a rehearsal; --allow-rehearsal accepts one".to_owned()));
    }
    found
}
