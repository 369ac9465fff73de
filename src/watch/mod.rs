//! Views of runs for whoever is watching. Each is a fold over the journal, and none holds a rule about runs.

mod conversation;
mod runs;

pub use self::conversation::{Conversation, Entry, Kind};
pub use self::runs::{labelled, listings};
