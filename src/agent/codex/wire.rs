//! The parts of Codex's messages that autopilot reads.

use serde::Deserialize;
use serde_json::Value;

use crate::agent::peer::rpc::{Frame, or_default, read, readable_items};

pub enum Notification {
    RateLimits(RateLimits),
    TokenTotal(TokenCounts),
    TurnStarted(Turn),
    TurnCompleted(Turn),
    TextDelta(String),
    ItemStarted(Item),
    ItemCompleted(Item),
    /// An error after which Codex tries again by itself.
    Retrying(TurnError),
    Other,
}

impl Notification {
    /// Also gives the id of the thread that it is about, if it names one.
    pub fn of(frame: &Frame) -> (Self, Option<String>) {
        let params: Params = read(&frame.params);
        let notification = match frame.method.as_deref().unwrap_or_default() {
            "account/rateLimits/updated" => Self::RateLimits(params.rate_limits),
            "thread/tokenUsage/updated" => Self::TokenTotal(params.token_usage.total),
            "turn/started" => Self::TurnStarted(params.turn),
            "turn/completed" => Self::TurnCompleted(params.turn),
            "item/agentMessage/delta" => Self::TextDelta(params.delta),
            "item/started" => Self::ItemStarted(params.item),
            "item/completed" => Self::ItemCompleted(params.item),
            "error" if params.will_retry => Self::Retrying(params.error),
            _ => Self::Other,
        };
        (notification, params.thread_id)
    }
}

/// The parameters of any notification.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Params {
    #[serde(deserialize_with = "or_default")]
    pub thread_id: Option<String>,
    #[serde(deserialize_with = "or_default")]
    pub rate_limits: RateLimits,
    #[serde(deserialize_with = "or_default")]
    pub token_usage: TokenUsage,
    #[serde(deserialize_with = "or_default")]
    pub turn: Turn,
    #[serde(deserialize_with = "or_default")]
    pub item: Item,
    #[serde(deserialize_with = "or_default")]
    pub delta: String,
    #[serde(deserialize_with = "or_default")]
    pub error: TurnError,
    #[serde(deserialize_with = "or_default")]
    pub will_retry: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Turn {
    #[serde(deserialize_with = "or_default")]
    pub id: Option<String>,
    #[serde(deserialize_with = "or_default")]
    pub status: String,
    #[serde(deserialize_with = "or_default")]
    pub error: TurnError,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TurnError {
    #[serde(deserialize_with = "or_default")]
    pub message: String,
    /// A code, or an object whose one value has an `httpStatusCode`.
    pub codex_error_info: Value,
}

/// One step of a turn: a message, a command or another tool call.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Item {
    #[serde(deserialize_with = "or_default")]
    pub id: String,
    #[serde(rename = "type", deserialize_with = "or_default")]
    pub kind: String,
    #[serde(deserialize_with = "or_default")]
    pub status: Option<String>,
    #[serde(deserialize_with = "or_default")]
    pub text: String,
    #[serde(deserialize_with = "or_default")]
    pub command: String,
    #[serde(deserialize_with = "or_default")]
    pub cwd: String,
    #[serde(deserialize_with = "or_default")]
    pub exit_code: Option<i32>,
    #[serde(deserialize_with = "or_default")]
    pub aggregated_output: Option<String>,
    #[serde(deserialize_with = "or_default")]
    pub server: String,
    #[serde(deserialize_with = "or_default")]
    pub tool: String,
    pub arguments: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TokenUsage {
    #[serde(deserialize_with = "or_default")]
    pub total: TokenCounts,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TokenCounts {
    /// This includes what was read from the cache, and what was written to it.
    #[serde(deserialize_with = "or_default")]
    pub input_tokens: u64,
    #[serde(deserialize_with = "or_default")]
    pub output_tokens: u64,
    #[serde(deserialize_with = "or_default")]
    pub cached_input_tokens: u64,
    #[serde(deserialize_with = "or_default")]
    pub cache_write_input_tokens: u64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RateLimits {
    #[serde(deserialize_with = "or_default")]
    pub primary: Option<LimitWindow>,
    #[serde(deserialize_with = "or_default")]
    pub secondary: Option<LimitWindow>,
    #[serde(deserialize_with = "or_default")]
    pub credits: Credits,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LimitWindow {
    #[serde(deserialize_with = "or_default")]
    pub used_percent: f64,
    #[serde(deserialize_with = "or_default")]
    pub resets_at: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Credits {
    #[serde(deserialize_with = "or_default")]
    pub has_credits: bool,
    #[serde(deserialize_with = "or_default")]
    pub unlimited: bool,
}

/// What a hook is given on its stdin.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct HookInput {
    #[serde(deserialize_with = "or_default")]
    pub hook_event_name: String,
    #[serde(deserialize_with = "or_default")]
    pub tool_use_id: String,
    #[serde(deserialize_with = "or_default")]
    pub tool_name: String,
    #[serde(deserialize_with = "or_default")]
    pub cwd: Option<String>,
    pub tool_input: Value,
    #[serde(deserialize_with = "or_default")]
    pub tool_response: Option<String>,
}

/// What the tools that autopilot looks into have in their input.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ToolInput {
    #[serde(deserialize_with = "or_default")]
    pub command: String,
    #[serde(deserialize_with = "or_default")]
    pub path: String,
}

/// The answer to `account/read`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AccountStatus {
    #[serde(deserialize_with = "or_default")]
    pub account: Account,
    #[serde(deserialize_with = "or_default")]
    pub requires_openai_auth: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Account {
    #[serde(rename = "type", deserialize_with = "or_default")]
    pub kind: Option<String>,
}

/// The answer to `hooks/list`, with an entry for each directory that was asked about.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HookLists {
    #[serde(deserialize_with = "readable_items")]
    pub data: Vec<HookList>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HookList {
    #[serde(deserialize_with = "readable_items")]
    pub hooks: Vec<Hook>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Hook {
    #[serde(deserialize_with = "or_default")]
    pub key: String,
    #[serde(deserialize_with = "or_default")]
    pub source: String,
    #[serde(deserialize_with = "or_default")]
    pub current_hash: String,
}

/// The answer to `thread/start`, `thread/resume` and `thread/fork`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OpenedThread {
    #[serde(deserialize_with = "or_default")]
    pub thread: Thread,
    #[serde(deserialize_with = "or_default")]
    pub model: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Thread {
    #[serde(deserialize_with = "or_default")]
    pub id: String,
}
