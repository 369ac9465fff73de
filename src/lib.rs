//! autopilot drives a coding agent through a graph of phases with nobody watching, and passes only what
//! its own checks have proven.
//!
//! This library does what the `autopilot` program does, through the same runner: every call leaves a journal and
//! evidence, and the project's guards and budgets hold. It needs `claude` on PATH and a git repository.
//!
//! ```no_run
//! use autopilot::{Autopilot, Task};
//!
//! fn main() -> Result<(), autopilot::Error> {
//!     autopilot::init();
//!     let task = Task::new("Fix the leap year bug").agent("debugger").check("cargo test");
//!     let outcome = Autopilot::at(".").ask(task)?;
//!     println!("{}: {}", outcome.status, outcome.summary);
//!     Ok(())
//! }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Do one task | [`Autopilot::ask`], or [`Autopilot::start`] to stream it |
//! | Hold a conversation | [`Autopilot::session`] |
//! | Run a workflow and follow its events | [`Autopilot::run`], [`Autopilot::resume`] |
//! | Do several tasks at once | [`Autopilot::ask_all`] |
//! | Add tools and guards | [`Autopilot::tool`], [`Autopilot::before_tool`], [`Autopilot::after_tool`], [`Autopilot::permission`] |
//! | Check a checkout against evidence | [`Autopilot::gate`] |
//!
//! Every call blocks. From async code, make it in your runtime's `spawn_blocking`.
//!
//! Some types here implement `schemars::JsonSchema` for the server's sake. That is no part of the interface.

#![deny(clippy::print_stdout, clippy::print_stderr, missing_docs)]

/// A regular expression that is fixed in the source, compiled on its first use.
macro_rules! pattern {
    ($text:expr) => {{
        static PATTERN: std::sync::LazyLock<regex::Regex> =
            std::sync::LazyLock::new(|| regex::Regex::new(&$text).expect("a fixed pattern"));
        &*PATTERN
    }};
}

mod agent;
mod backend;
mod background;
mod backlog;
mod catalog;
mod checks;
mod cli;
mod cluster;
mod confine;
mod control;
mod database;
mod disk;
mod document;
mod engine;
mod environment;
mod error;
mod evidence;
mod facts;
mod forge;
mod gate;
mod journal;
mod library;
mod mcp;
mod mcp_messages;
mod notify;
mod patch;
mod paths;
mod policy;
mod pool;
mod process;
mod ranking;
mod rehearsal;
mod runner;
mod secrets;
mod server;
mod shell;
mod store;
mod system;
#[cfg(test)]
mod tests;
mod text;
mod tools;
mod verify;
mod watch;
mod workflow;
mod workspace;

use std::process::ExitCode;

pub use serde_json;

pub use self::engine::Status;
pub use self::evidence::{CheckOutcome, Outcome};
pub use self::facts::{Finding, Severity, Tokens};
pub use self::library::{
    Autopilot, Error, ErrorKind, Event, Gate, GateOptions, GateReason, ResumeOptions, Run, RunOptions,
    Session, Task,
};
pub use self::tools::{Decision, ToolCall, ToolOutcome};

/// Call this first in `main`.
///
/// Each program that a run starts gets a guardian, which ends all its descendants even if your program is killed. The
/// guardian is your own executable, started again; in that process this call does the guarding, and never returns.
/// Where there is no `main` to call it in, as in a test, the `autopilot` program must be on PATH.
pub fn init() {
    process::guardian::run_if_helper_process();
    confine::shell::run_if_helper_process();
    agent::run_if_helper_process();
}

/// The `autopilot` program.
#[doc(hidden)]
pub fn main() -> ExitCode {
    init();
    cli::main()
}
