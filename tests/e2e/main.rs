//! The real binary drives the real agent CLI. Only the model is scripted.

mod agents;
mod approvals;
mod ask;
mod assembly;
mod backends;
mod checks;
#[cfg(feature = "temporal")]
mod cluster;
mod codex_worker;
mod commands;
mod conformance;
mod crashes;
mod decoding;
mod evidence;
mod false_passes;
mod fan_out;
mod faults;
#[cfg(feature = "temporal")]
mod fleet;
mod formats;
mod gate;
mod graph;
mod guards;
mod host;
mod http;
mod jobs;
mod library;
mod manual;
mod mcp;
mod money;
mod pool;
mod preflight;
mod prompt_cache;
mod public_items;
mod publish;
mod rehearsal;
mod reload;
mod reports;
mod retries;
mod server;
mod session;
mod sessions;
mod site;
mod surface;
#[cfg(feature = "otlp")]
mod telemetry;
mod tools;
mod transfer;
mod trees;
mod watching;
mod worktrees;
