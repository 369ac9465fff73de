//! The class of a turn's error, from Codex's own code for it.

use chrono::DateTime;
use serde_json::Value;

use super::wire::{RateLimits, TurnError};
use crate::agent::peer::fault_of_status;
use crate::facts::{Fault, FaultKind, Timestamp};

/// `limits` is the last word on the account's usage limits.
pub fn fault(error: &TurnError, limits: &RateLimits) -> Fault {
    let info = &error.codex_error_info;
    let kind = match info.as_str() {
        Some("contextWindowExceeded") => FaultKind::ContextFull,
        Some("unauthorized") => FaultKind::Authentication,
        Some("modelNotFound") => FaultKind::UnknownModel,
        // Only a subscription's limit has a time at which it ends.
        Some("usageLimitExceeded") => {
            full_until(limits).map_or(FaultKind::NoCredit, |resets_at| FaultKind::UsageLimit { resets_at })
        }
        Some(code) if code.ends_with("SpendLimitExceeded") => FaultKind::NoCredit,
        Some("badRequest" | "cyberPolicy" | "bioPolicy" | "misalignmentPolicyViolation") => {
            FaultKind::Refused
        }
        // A 400 has no code of its own, and is passed on as the API's JSON. A stream that broke off has words.
        Some("other") if serde_json::from_str::<Value>(&error.message).is_ok() => FaultKind::Refused,
        _ => fault_of_status(info.as_object().and_then(|it| it.values().next()?["httpStatusCode"].as_u64())),
    };
    Fault::new(kind, crate::text::one_line(&error.message, 1000))
}

/// When the last of the account's limits that have been reached resets.
fn full_until(limits: &RateLimits) -> Option<Timestamp> {
    let full = limits.primary.iter().chain(&limits.secondary).filter(|window| window.used_percent >= 100.0);
    full.filter_map(|window| DateTime::from_timestamp(window.resets_at?, 0)).max()
}

/// The same, if the account has credits that pay for its use until then.
pub fn paid_until(limits: &RateLimits) -> Option<Timestamp> {
    full_until(limits).filter(|_| limits.credits.has_credits && !limits.credits.unlimited)
}
