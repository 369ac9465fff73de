//! A run's directory: its journal, the frozen copy of what it was started with, and its inbox.

mod activity;
mod changes;
pub mod decisions;
mod evidence;
pub mod inbox;
mod inputs;
mod listing;
pub mod live_text;
mod places;
pub mod portable_files;
mod runs;
mod secrets;

pub use self::activity::{attach_lock_file, is_attached, is_running};
pub use self::changes::{latest_tree, whole_diff, with_changes_so_far};
pub use self::decisions::pending_decision;
pub use self::evidence::{evidence_dir, write_evidence};
pub use self::inputs::{
    environment_of, freeze, ignore_rules, replay, require_intact_workflow, save_ignore_rules, script, source,
    workflow_origin,
};
pub use self::listing::{dismiss, is_dismissed, listing, save_listing};
#[cfg(feature = "temporal")]
pub use self::places::CLUSTER_FILE;
pub use self::places::{claim, is_on_cluster, own_workspace, workspace_for, workspace_of};
pub use self::runs::{find, find_phase, report, run_ids, start, stored_report, taken};
pub use self::secrets::{all_secrets, gather_secrets, redacted_diff, save_secret_hashes, secrets};
