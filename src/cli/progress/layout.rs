//! The three columns of a progress line: a mark, the phase's name and the text.

use std::time::Duration;

use textwrap::core::display_width;

use crate::cli::out::{BAD, DIM, GOOD, NOTABLE, PLAIN, Styled, styled};
use crate::engine::{AttemptEvent, Event, Record, ToolEvent};
use crate::evidence::Report;
use crate::evidence::wording::{Line, Tone};
use crate::facts::short_tool_name;
use crate::text;

const WIDEST_NAME: usize = 32;

pub struct Layout {
    /// It changes only if the workflow is reloaded.
    name_width: usize,
}

impl Layout {
    pub fn of(report: &Report) -> Self {
        // The names of items are not known yet.
        let widths = report
            .all_phases()
            .map(|phase| if phase.fans_out() { WIDEST_NAME } else { display_width(&phase.name.0) });
        Self { name_width: widths.max().unwrap_or(0).min(WIDEST_NAME) }
    }

    pub fn line(&self, line: &Line, record: &Record, report: &Report) -> Styled {
        let (style, mark) = match line.tone {
            Tone::Start => (PLAIN, "▸"),
            Tone::Prompt | Tone::Call | Tone::Detail => (DIM, " "),
            Tone::Passed | Tone::Approved => (GOOD, "✓"),
            Tone::Skipped => (DIM, "–"),
            Tone::Failed => (BAD, "✗"),
            Tone::Denied | Tone::Warning => (NOTABLE, "!"),
            Tone::Question => (NOTABLE, "?"),
            Tone::GoingBack => (NOTABLE, "↩"),
            Tone::FromPerson => (NOTABLE, "»"),
        };
        let name = fitted(record.scope.node.as_ref().map_or("", |node| &node.0), self.name_width);
        styled(style, format!("{mark} {name}  ")).and(PLAIN, text_of(line, record, report))
    }
}

/// The line's own words, with what only the report can add to them.
fn text_of(line: &Line, record: &Record, report: &Report) -> String {
    let tool = line.tool.as_deref().map(|tool| format!("{} ", short_tool_name(tool))).unwrap_or_default();
    let longest = match line.tone {
        Tone::Call => 100,
        Tone::Question => 220,
        _ => 1500,
    };
    let words = format!("{tool}{}", text::one_line(&line.text, longest));
    if let Event::Tool(ToolEvent::PermissionAsked { .. }) = record.event {
        format!("{words}; to allow it: autopilot approve {} --call {}", report.run_id, record.seq)
    } else if let Event::Attempt(AttemptEvent::Ended { failure: None, .. }) = record.event
        && let Some(phase) = record.scope.node.as_ref().and_then(|node| report.phase(node))
        && let Some(attempt) = phase.history.last()
    {
        let outcome = if phase.fans_out() {
            Some(phase.tally()).filter(|tally| !tally.is_empty()).unwrap_or("no items".to_owned())
        } else {
            words
        };
        format!(
            "{outcome} ({}, {})",
            text::duration(Duration::from_millis(attempt.duration_ms)),
            attempt.spend
        )
    } else {
        words
    }
}

/// `name` in exactly `width` columns. A longer one loses its middle, since items differ most at their ends.
fn fitted(name: &str, width: usize) -> String {
    let mut characters = Vec::from_iter(text::one_line(name, usize::MAX).chars());
    let width_of = |characters: &[char]| display_width(&String::from_iter(characters));
    if width_of(&characters) > width {
        let cut = (width / 4).min(characters.len() - 1);
        characters[cut] = '…';
        while width_of(&characters) > width && characters.len() > cut + 1 {
            characters.remove(cut + 1);
        }
    }
    String::from_iter(&characters) + &" ".repeat(width.saturating_sub(width_of(&characters)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_takes_the_same_columns() {
        assert_eq!(fitted("fix", 12), "fix         ");
        assert_eq!(fitted("each[src/deep/down/leap.rs]", 16), "each…wn/leap.rs]");
        for name in ["", "each[日本語のとても長いファイルの名前.md]", "each[🦜🦜🦜🦜🦜🦜🦜🦜]", "each[a\nb]"]
        {
            assert_eq!(display_width(&fitted(name, 16)), 16, "{name}");
        }
    }
}
