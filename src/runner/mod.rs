//! Carries runs out: does the jobs that the engine asks for, and feeds back what happened. It holds no rule itself.
//!
//! Each of its parts imports only those before it: `context`, `jobs`, `preflight`, `dispatcher` and `start`.
//! [`start()`] and [`resume`] refuse whatever can be refused for free, and give a [`Runner`] that holds the lock.

mod context;
mod dispatcher;
mod jobs;
mod preflight;
mod start;

pub use self::context::RunContext;
pub use self::context::agents::{AgentSources, InstalledAgents, ResolvedAgents};
pub use self::context::load::{load, load_changed, load_in_project};
pub use self::dispatcher::Runner;
pub use self::dispatcher::shared_limits::SharedLimits;
pub use self::dispatcher::update::Update;
pub use self::preflight::Diagnosis;
pub use self::start::dry_run::{Plan, check_without_starting, doctor, dry_run, lint};
pub use self::start::follow_up::{BaseBranch, FollowUpRequest, Incoming};
pub use self::start::journaling::note_delivery;
pub use self::start::new_run::start;
pub use self::start::outside_changes::OutsideChanges;
pub use self::start::request::{NewRun, ResumeRequest, sortable_id};
pub use self::start::resume::resume;
pub use self::start::setup::{lock_conversation, rehearse};
pub use self::start::task::{EarlierConversation, TaskOptions, check_prompt};
pub use self::start::throwaway::RehearsalCopy;
#[cfg(feature = "temporal")]
pub use self::{
    dispatcher::checkpointer::{Checkpoint, Checkpointer},
    dispatcher::halt::Halt,
    start::without_process,
};
