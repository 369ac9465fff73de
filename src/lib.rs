//! autopilot drives a coding agent through a graph of phases with nobody watching, and passes only what
//! its own checks have proven.
//!
//! `docs/architecture.md` maps the modules.

#![deny(clippy::print_stdout, clippy::print_stderr)]

/// A regular expression that is fixed in the source, compiled on its first use.
macro_rules! pattern {
    ($text:expr) => {{
        static PATTERN: std::sync::LazyLock<regex::Regex> =
            std::sync::LazyLock::new(|| regex::Regex::new(&$text).expect("a fixed pattern"));
        &*PATTERN
    }};
}

mod agent;
mod checks;
mod cli;
mod disk;
mod document;
mod engine;
mod evidence;
mod facts;
mod gate;
mod journal;
mod policy;
mod process;
mod rehearsal;
mod runner;
mod secrets;
mod shell;
mod text;
mod tools;
mod workflow;
mod workspace;

use std::process::ExitCode;

/// The `autopilot` program.
#[doc(hidden)]
pub fn main() -> ExitCode {
    let mut arguments = std::env::args_os();
    if arguments.next().is_some_and(|name| name == process::guardian::NAME) {
        return process::guardian::main(arguments);
    }
    cli::main()
}
