//! A fault in a user's file: what, where, and what to do about it.

use std::fmt;
use std::ops::Range;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use super::Document;

const MAX_SHOWN: usize = 50;

#[derive(Clone, Debug)]
pub struct Diagnostic {
    pub document: Document,
    pub span: Range<usize>,
    pub message: String,
    pub hint: String,
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Document { name, text } = &self.document;
        let start = text.floor_char_boundary(self.span.start);
        // A caret under the first line says where; the rest of a long value would only bury the hint.
        let line_end = text[start..].find('\n').map_or(text.len(), |length| start + length);
        let end = text.ceil_char_boundary(self.span.end).clamp(start, line_end);
        let line = &text[text[..start].rfind('\n').unwrap_or(0)..line_end];
        let unseen = if line.contains('\u{a0}') {
            " (this line has a no-break space, which only looks like a space)"
        } else {
            ""
        };
        let caret = AnnotationKind::Primary.span(start..end).label(format!("{}{unseen}", self.hint));
        let snippet = Snippet::source(&**text).path(&**name).annotation(caret);
        out.write_str(
            &Renderer::plain().render(&[Level::ERROR.primary_title(&self.message).element(snippet)]),
        )
    }
}

/// Every fault of a file and of the files that it names, in reading order.
#[derive(Debug, thiserror::Error)]
pub struct Diagnostics(Vec<Diagnostic>);

impl From<Vec<Diagnostic>> for Diagnostics {
    fn from(mut faults: Vec<Diagnostic>) -> Self {
        faults.sort_by_key(|fault| (fault.document.name.clone(), fault.span.start));
        faults.dedup_by(|a, b| {
            (&a.document.name, &a.span, &a.message) == (&b.document.name, &b.span, &b.message)
        });
        Self(faults)
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut blocks: Vec<String> = self.0.iter().take(MAX_SHOWN).map(ToString::to_string).collect();
        if self.0.len() > MAX_SHOWN {
            blocks.push(format!("and {} more", self.0.len() - MAX_SHOWN));
        }
        out.write_str(&blocks.join("\n\n"))
    }
}
