//! The real binary drives the real agent CLI. Only the model is scripted.

mod checks;
mod commands;
mod crashes;
mod decoding;
mod evidence;
mod faults;
mod guards;
mod money;
mod preflight;
mod rehearsal;
mod retries;
mod session;
mod site;
mod trees;
