//! The real binary drives the real agent CLI. Only the model is scripted.

mod approvals;
mod checks;
mod commands;
mod crashes;
mod decoding;
mod evidence;
mod false_passes;
mod fan_out;
mod faults;
mod gate;
mod graph;
mod guards;
mod host;
mod jobs;
mod money;
mod preflight;
mod publish;
mod rehearsal;
mod reload;
mod reports;
mod retries;
mod session;
mod site;
mod transfer;
mod trees;
mod worktrees;
