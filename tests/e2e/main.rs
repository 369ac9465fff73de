//! The real binary drives the real agent CLI. Only the model is scripted.

mod approvals;
mod checks;
mod commands;
mod crashes;
mod decoding;
mod evidence;
mod false_passes;
mod faults;
mod gate;
mod guards;
mod money;
mod preflight;
mod publish;
mod rehearsal;
mod reports;
mod retries;
mod session;
mod site;
mod transfer;
mod trees;
