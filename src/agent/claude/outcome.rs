//! How a turn ended, from the CLI's own events. An error's text decides only where the API gives it no code.

use chrono::DateTime;
use serde_json::Value;

use crate::agent::TurnOutcome;
use crate::facts::{Fault, FaultKind};

/// How a turn ends that has reached `--max-budget-usd`.
pub const BUDGET_EXHAUSTED: &str = "budget_exhausted";

/// What has been seen of the turn that is under way.
#[derive(Default)]
pub struct Turn {
    pub prompt_id: String,
    /// Whether we have asked for it to end.
    pub stopping: bool,
    /// A fault that we ended it for, and that its result will therefore not show.
    pub fault: Option<Fault>,
    /// The class of the last API error.
    pub error: Option<String>,
    /// When a usage limit that has been reached resets, in seconds since the epoch.
    pub resets_at: Option<i64>,
    pub last_message_id: Option<String>,
    /// The text with which the last response ended, unless it ended with a tool call.
    pub closing_words: Option<String>,
    pub compacted: bool,
    /// In words, with the reason that the user's hook has given.
    pub stopped_by_hook: Option<String>,
}

impl Turn {
    /// The CLI also starts turns of its own, when a background job ends.
    pub fn is_ended_by(&self, result: &Value) -> bool {
        match result["user_message_uuids"].as_array().filter(|ids| !ids.is_empty()) {
            Some(ids) => ids.iter().any(|id| *id == self.prompt_id),
            None => result.get("origin").is_none() && result["is_error"] == true,
        }
    }

    pub fn outcome(self, result: &Value) -> TurnOutcome {
        let errors = result["errors"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let said = result["result"].as_str().into_iter().chain(errors).collect::<Vec<_>>().join("; ");
        let ran = result["is_error"] == false && result["num_turns"].as_u64() > Some(0);
        let reason = result["terminal_reason"].as_str();
        let cut_short = match reason {
            Some("completed") if ran => None,
            None if self.compacted && result["local_command"] == "compact" => None,
            _ if self.fault.is_some() || self.stopping => {
                return self.fault.map_or(TurnOutcome::Stopped, TurnOutcome::Faulted);
            }
            // The CLI says so even of a response that had finished the turn.
            Some(BUDGET_EXHAUSTED) => {
                let last_message_id = self.last_message_id;
                return self.closing_words.map_or(TurnOutcome::Stopped, |last_message| {
                    TurnOutcome::Finished { cut_short: None, last_message, last_message_id }
                });
            }
            Some("prompt_too_long" | "blocking_limit") => {
                return TurnOutcome::Faulted(Fault::new(FaultKind::ContextFull, said));
            }
            _ if result["is_error"] == true
                && let Some(kind) = self.api_fault(result) =>
            {
                return TurnOutcome::Faulted(Fault::new(kind, said));
            }
            Some(reason @ ("hook_stopped" | "stop_hook_prevented")) => {
                self.stopped_by_hook.clone().or(Some(format!("{reason}: a hook stopped it")))
            }
            Some(reason) if reason != "completed" => Some(format!("{reason}: {said}")),
            Some(_) | None => Some(format!("the prompt never reached the model: {said}")),
        };
        let last_message = if cut_short.is_none() { said } else { String::new() };
        let cut_short = cut_short.map(|why| why.trim_end_matches([':', ' ']).to_owned());
        TurnOutcome::Finished { cut_short, last_message, last_message_id: self.last_message_id }
    }

    fn api_fault(&self, result: &Value) -> Option<FaultKind> {
        let class =
            self.error.as_deref().or((result["terminal_reason"] == "api_error").then_some("unknown"))?;
        let resets_at = self.resets_at.and_then(|seconds| DateTime::from_timestamp(seconds, 0));
        let code = result["api_error_code"].as_str().unwrap_or_default();
        let is_spend_limit = code.contains("spend_limit")
            || pattern!(r"reached your (?:specified )?(?:workspace )?API usage limits")
                .is_match(result["result"].as_str().unwrap_or_default());
        Some(match (class, result["api_error_status"].as_u64()) {
            ("max_output_tokens", _) => return None,
            _ if ["account_on_hold", "verification_required"].iter().any(|it| [class, code].contains(it)) => {
                FaultKind::AccountBlocked
            }
            _ if is_spend_limit => FaultKind::SpendLimit,
            // A subscription's limit that resets is waited for, even if credits would lift it.
            _ if code.ends_with("credits_required") && resets_at.is_none() => FaultKind::NoCredit,
            ("cloud_credential_error", _) => FaultKind::CloudCredentials,
            ("authentication_failed" | "oauth_org_not_allowed", _) => FaultKind::Authentication,
            ("billing_error", _) | (_, Some(402)) => FaultKind::NoCredit,
            ("model_not_found", _) => FaultKind::UnknownModel,
            ("rate_limit", _) => {
                resets_at.map_or(FaultKind::Unavailable, |resets_at| FaultKind::UsageLimit { resets_at })
            }
            (_, Some(408 | 409)) => FaultKind::Unavailable,
            ("invalid_request", _) | (_, Some(400..500)) => FaultKind::Refused,
            _ => FaultKind::Unavailable,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_class_of_error_that_only_a_real_account_brings_about_is_not_waited_for() {
        for class in ["account_on_hold", "verification_required"] {
            let turn = Turn { error: Some(class.to_owned()), ..Turn::default() };
            assert_eq!(turn.api_fault(&json!({})), Some(FaultKind::AccountBlocked));
        }
    }
}
