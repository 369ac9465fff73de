//! From a request to a run that is ready to go, or to a refusal that has cost nothing.

pub mod dry_run;
pub mod follow_up;
pub mod journaling;
pub mod new_run;
pub mod outside_changes;
pub mod request;
pub mod resume;
pub mod setup;
pub mod task;
pub mod throwaway;
#[cfg(feature = "temporal")]
pub mod without_process;
