//! Views of runs for whoever is watching. Each is a fold over the journal, and none holds a rule about runs.

mod conversation;
mod feed;
mod runs;

pub use self::conversation::{Entry, Kind, entries};
pub use self::feed::{Feed, Next};
pub use self::runs::{listings, report};
