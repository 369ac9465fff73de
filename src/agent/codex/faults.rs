//! The class of a turn's error, from Codex's own code for it.

use chrono::{DateTime, Local, NaiveDate, NaiveTime, TimeDelta, TimeZone};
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
        Some("usageLimitExceeded") => usage_limit(&error.message, limits, Local::now()),
        Some(code) if code.ends_with("SpendLimitExceeded") => FaultKind::SpendLimit,
        Some("badRequest" | "cyberPolicy" | "bioPolicy" | "misalignmentPolicyViolation") => {
            FaultKind::Refused
        }
        // A 400 has no code of its own, and is passed on as the API's JSON. A stream that broke off has words.
        Some("other") if serde_json::from_str::<Value>(&error.message).is_ok() => FaultKind::Refused,
        _ => fault_of_status(info.as_object().and_then(|it| it.values().next()?["httpStatusCode"].as_u64())),
    };
    Fault::new(kind, crate::text::one_line(&error.message, 1000))
}

/// One code stands both for a subscription's limit and for an account without credit. Only the words tell them apart.
fn usage_limit<Zone: TimeZone>(message: &str, limits: &RateLimits, now: DateTime<Zone>) -> FaultKind {
    match full_until(limits).or(reset_in(message, now)) {
        Some(resets_at) => FaultKind::UsageLimit { resets_at },
        // It does not say until when, so it is tried again from time to time.
        None if message.contains("usage limit") => FaultKind::Unavailable,
        None => FaultKind::NoCredit,
    }
}

/// Codex writes the time in this machine's zone, without its seconds, and with its date unless that is today.
fn reset_in<Zone: TimeZone>(message: &str, now: DateTime<Zone>) -> Option<Timestamp> {
    let found =
        pattern!(r"[Tt]ry again at (?:(\w{3} \d+)[a-z]{2}, (\d{4}) )?(\d+:\d\d [AP]M)").captures(message)?;
    let date = match found.get(1).zip(found.get(2)) {
        Some((day, year)) => {
            NaiveDate::parse_from_str(&format!("{} {}", day.as_str(), year.as_str()), "%b %d %Y").ok()?
        }
        None => now.date_naive(),
    };
    let time = date.and_time(NaiveTime::parse_from_str(&found[3], "%I:%M %p").ok()?);
    Some(now.timezone().from_local_datetime(&time).latest()?.to_utc() + TimeDelta::minutes(1))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_usage_limit_lasts_until_the_time_that_codex_names() {
        let at = |time| DateTime::parse_from_rfc3339(time).unwrap();
        let until = |time| FaultKind::UsageLimit { resets_at: at(time).to_utc() };
        for (message, expected) in [
            ("You've hit your usage limit. Try again at 3:45 PM.", until("2027-01-02T15:46:00+09:00")),
            (
                "You've hit your usage limit. Buy credits or try again at Feb 1st, 2027 12:05 AM.",
                until("2027-02-01T00:06:00+09:00"),
            ),
            ("You've hit your usage limit. Try again later.", FaultKind::Unavailable),
            ("Quota exceeded. Check your plan and billing details.", FaultKind::NoCredit),
        ] {
            assert_eq!(
                usage_limit(message, &RateLimits::default(), at("2027-01-02T08:00:00+09:00")),
                expected,
                "{message}"
            );
        }
    }
}
