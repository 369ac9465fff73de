//! What the model writes, on stdout as it comes.

use super::live::Live;
use crate::cli::out::{PLAIN, styled};

#[derive(Default)]
pub struct Answer {
    /// The text that is being written or, between texts, the last one.
    text: String,
    /// How much of it has been printed.
    printed: usize,
    is_whole: bool,
    has_printed_any: bool,
}

impl Answer {
    /// Below a live display only whole lines can be printed.
    pub fn add(&mut self, piece: &str, is_last: bool, live: Option<&Live>) {
        if piece.is_empty() && (self.is_whole || self.text.is_empty()) {
            return;
        } else if self.is_whole {
            (self.text, self.printed) = (String::new(), 0);
        }
        self.text += piece;
        self.is_whole = is_last;
        let rest = &self.text[self.printed..];
        let ready = match live {
            Some(_) if !is_last => {
                &rest[..piece.rfind('\n').map_or(0, |at| rest.len() - piece.len() + at + 1)]
            }
            _ => rest,
        };
        let before = if self.printed == 0 && self.has_printed_any && !ready.is_empty() { "\n" } else { "" };
        let after = if is_last && !self.text.ends_with('\n') { "\n" } else { "" };
        let print = || styled(PLAIN, [before, ready, after].concat()).to_stdout_unended();
        match live {
            Some(live) => live.suspend(print),
            None => print(),
        }
        (self.printed, self.has_printed_any) =
            (self.printed + ready.len(), self.has_printed_any || !ready.is_empty());
    }

    /// A response that was fetched again without streaming has come in no pieces.
    pub fn end_turn(&mut self, last_message: &str, live: Option<&Live>) {
        self.add("", true, live);
        if !last_message.trim().ends_with(self.text.trim()) || self.text.is_empty() {
            self.add(last_message, true, live);
        }
    }
}
