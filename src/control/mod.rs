//! What other commands do to a run that they do not drive.

mod approval;
mod attach;
mod change_request;
mod choices;
mod clean;
mod export;
mod land;
mod prune_evidence;
mod rehearsal_script;
mod steering;
mod undo;

pub use self::approval::{ApprovalTarget, decide, has_changed_since};
pub use self::attach::Attachment;
pub use self::change_request::{ChangeRequest, WayToAgent, way_to_agent};
pub use self::choices::Choices;
pub use self::clean::{CleanOptions, Step, clean};
pub use self::export::{export, import};
pub use self::land::{Landing, has_branch_moved, is_worktree_edited, land};
pub use self::prune_evidence::{Pruned, prune_evidence};
pub use self::rehearsal_script::rehearsal_of;
pub use self::steering::{label, send, stop};
pub use self::undo::{Target, Undone, undo};
