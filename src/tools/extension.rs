//! What a program that uses the library adds to its runs: tools, hooks and a permission callback.
//!
//! Each is called on a thread of its own, and may block. One that panics or does not return has failed.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::time::timeout;

use super::{Reply, run_blocking};
use crate::agent::Tool;
use crate::text;

/// Within the minute after which the agent's CLI blocks the call by itself.
const HOOK_LIMIT: Duration = Duration::from_secs(50);
const TOOL_LIMIT: Duration = Duration::from_secs(600);
const PERMISSION_LIMIT: Duration = Duration::from_secs(300);

/// A call of any tool, as a hook sees it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ToolCall {
    /// Such as `Bash`, or `mcp__autopilot__` and the name of a tool that autopilot serves.
    pub tool: String,
    /// The arguments, as the model gave them.
    pub input: Value,
    /// The path of the phase that it is made in.
    pub phase: String,
    /// The kind of subagent that makes it, if one does.
    pub subagent: Option<String>,
}

/// How a call went.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ToolOutcome {
    /// Whether the model got an error.
    pub failed: bool,
    /// Of a command, where it is known.
    pub exit_code: Option<i32>,
    /// The end of a successful command's output, without secrets.
    pub output: Option<String>,
}

/// A hook's or a permission callback's answer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Decision {
    /// No objection. The workflow's policy still holds.
    Allow,
    /// The call does not run. The reason goes to the model, and into the evidence.
    Deny(String),
}

type Decider = Arc<dyn Fn(&ToolCall) -> Decision + Send + Sync>;
type Watcher = Arc<dyn Fn(&ToolCall, &ToolOutcome) + Send + Sync>;

#[derive(Clone)]
pub struct CallerTool {
    pub tool: Tool,
    pub function: Arc<dyn Fn(Value) -> Reply + Send + Sync>,
}

#[derive(Clone, Default)]
pub struct Extensions {
    pub tools: Vec<CallerTool>,
    pub before: Vec<Decider>,
    pub after: Vec<Watcher>,
    pub permission: Option<Decider>,
}

async fn within<T: Send + 'static>(
    limit: Duration,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, String> {
    let late = |_| format!("it gave no answer in {}", text::duration(limit));
    timeout(limit, run_blocking(|| Ok(work()))).await.map_err(late).flatten()
}

/// Why the call may not run, if any of `deciders` objects or fails.
async fn denial(deciders: Vec<Decider>, call: ToolCall, limit: Duration) -> Option<String> {
    let first = move || {
        deciders.iter().find_map(|decide| match decide(&call) {
            Decision::Allow => None,
            Decision::Deny(reason) => Some(reason),
        })
    };
    within(limit, first).await.unwrap_or_else(|why| Some(format!("the calling program's hook failed: {why}")))
}

impl Extensions {
    pub fn has_guards(&self) -> bool {
        !self.before.is_empty() || self.permission.is_some()
    }

    pub async fn denial(&self, call: ToolCall) -> Option<String> {
        denial(self.before.clone(), call, HOOK_LIMIT).await
    }

    pub async fn refusal(&self, call: ToolCall) -> Option<String> {
        denial(Vec::from_iter(self.permission.clone()), call, PERMISSION_LIMIT).await
    }

    pub async fn tell(&self, call: ToolCall, outcome: ToolOutcome) -> Result<(), String> {
        let watchers = self.after.clone();
        within(HOOK_LIMIT, move || watchers.iter().for_each(|watch| watch(&call, &outcome))).await
    }
}

impl CallerTool {
    pub async fn call(self, arguments: Value) -> Reply {
        within(TOOL_LIMIT, move || (self.function)(arguments)).await.flatten()
    }
}
