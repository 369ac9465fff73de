//! How a turn ended, from the CLI's own events. The text of an error is passed on, and never decided by.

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
                Some(format!("{reason}: a hook stopped it"))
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
        Some(match (class, result["api_error_status"].as_u64()) {
            ("max_output_tokens", _) => return None,
            ("authentication_failed" | "oauth_org_not_allowed", _) => FaultKind::Authentication,
            ("billing_error", _) => FaultKind::NoCredit,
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
