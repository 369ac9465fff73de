//! What a program asks of the gate, and what it hears.

use crate::facts::WorkClaim;
use crate::gate::{Request, Verdict};

/// How strictly [`Autopilot::gate`](super::Autopilot::gate) judges the evidence that it finds for the checkout's tree.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct GateOptions {
    claim: WorkClaim,
    accept: bool,
    rerun: bool,
    base: Option<String>,
    allow_rehearsal: bool,
    no_confine: bool,
}

/// What `autopilot gate` finds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Gate {
    /// Whether evidence proves this very checkout.
    pub passed: bool,
    /// Why not.
    pub reasons: Vec<GateReason>,
    /// What a reviewer should look at. None of it fails the gate.
    pub cautions: Vec<String>,
}

/// One reason for which the gate fails.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GateReason {
    /// Such as `STALE` or `CHECK_FAILED`.
    pub code: String,
    /// The same in words.
    pub message: String,
    /// Relative to the top of the working tree.
    pub paths: Vec<String>,
}

impl GateOptions {
    /// Only the evidence is looked at, and nothing is run.
    pub fn new() -> Self {
        Self::default()
    }

    /// Runs the final checks again.
    pub fn rerun(self) -> Self {
        Self { rerun: true, ..self }
    }

    /// Takes the checks, inputs and policy from this git ref.
    pub fn base(self, reference: &str) -> Self {
        Self { base: Some(reference.to_owned()), ..self }
    }

    /// With `rerun` and `base`, some test must fail without the change.
    pub fn claim_change(self) -> Self {
        Self { claim: WorkClaim::Change, ..self }
    }

    /// With `rerun` and `base`, gives a person's yes to all review points.
    pub fn accept(self) -> Self {
        Self { accept: true, ..self }
    }

    /// Lets the checks write anywhere, on a machine that can't confine them.
    pub fn no_confine(self) -> Self {
        Self { no_confine: true, ..self }
    }

    /// Accepts the evidence of a rehearsal.
    pub fn allow_rehearsal(self) -> Self {
        Self { allow_rehearsal: true, ..self }
    }

    pub(super) fn request(self) -> Request {
        let Self { rerun, base, allow_rehearsal, no_confine, claim, accept } = self;
        Request { rerun, base, allow_rehearsal, no_confine, claim, accept, ..Request::default() }
    }
}

impl Gate {
    pub(super) fn of(Verdict { passed, reasons, cautions, .. }: Verdict) -> Self {
        let reasons = reasons.into_iter().map(|it| GateReason {
            code: serde_json::json!(it.code).as_str().unwrap_or_default().to_owned(),
            message: it.message,
            paths: it.paths,
        });
        Self { passed, reasons: reasons.collect(), cautions }
    }
}
