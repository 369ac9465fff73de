//! A scripted model on loopback. The agent's CLI, its tools and its hooks are real; only the model is not.
//!
//! The reply follows from the conversation in the request, so resumes and parallel sessions need no state.

mod anthropic;
mod chat;
mod place;
mod responses;
mod script;
mod server;

use std::fmt;

pub use self::script::Script;
pub use self::server::Model;
use crate::facts::NodePath;

/// How a prompt begins that comes after the agent's last words, and belongs to the same turn.
pub const REMINDER: &str = "A reminder from autopilot.";

/// The line that ends each of autopilot's prompts. It tells the agent where it is, and the script too.
#[derive(Clone, Debug, PartialEq)]
pub struct PromptMarker {
    pub run_id: String,
    pub phase: NodePath,
    pub attempt: u32,
}

impl fmt::Display for PromptMarker {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "(autopilot run {}, phase {}, attempt {})", self.run_id, self.phase, self.attempt)
    }
}

impl PromptMarker {
    fn last_in(text: &str) -> Option<Self> {
        let form = pattern!(r"\(autopilot run ([^ ]+), phase (.+), attempt ([0-9]+)\)");
        let (_, [run_id, phase, attempt]) = form.captures_iter(text).last()?.extract();
        Some(Self {
            run_id: run_id.to_owned(),
            phase: NodePath(phase.to_owned()),
            attempt: attempt.parse().ok()?,
        })
    }
}
