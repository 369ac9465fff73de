//! What a front end sees of a run while it runs.

use tokio::sync::oneshot;

use crate::engine::Record;
use crate::evidence::Report;

/// What a front end gets to see of a run.
pub enum Update<'a> {
    /// A record, and the report with that record in it.
    Record(&'a Record, &'a Report),
    /// The next piece of a text that the model is writing. It is not stored.
    Writing { text: &'a str, is_last: bool },
    /// A question of yes or no. To drop the sender is to say that nobody is there.
    Question { what: String, reply: oneshot::Sender<bool> },
}
