//! All that is printed goes through here. Results go to stdout, and progress to stderr.
//!
//! Text is made printable before it is coloured, and a reader that has gone away is no error.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anstyle::{AnsiColor, Style};
use textwrap::core::display_width;

use super::actions;
use crate::engine::Status;
use crate::error::RequestError;
use crate::text;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();
pub const NOTABLE: Style = AnsiColor::Yellow.on_default();

pub fn style_of(status: Status, verified: bool) -> Style {
    match status {
        Status::Passed if verified => GOOD,
        Status::Running => PLAIN,
        Status::Passed | Status::Waiting | Status::Interrupted => NOTABLE,
        Status::Failed | Status::Stalled | Status::OverBudget | Status::Error => BAD,
    }
}

static LOSS: OnceLock<io::Error> = OnceLock::new();

/// Takes the result of a write to stdout. A failure stops no run, and is kept for [`loss`].
pub fn is_written(result: io::Result<()>) -> bool {
    let Err(error) = result else { return true };
    if error.kind() != io::ErrorKind::BrokenPipe {
        let _ = LOSS.set(error);
    }
    false
}

/// Why stdout lacks something that its reader waits for, as on a full disk.
pub fn loss() -> Option<&'static io::Error> {
    is_written(io::stdout().flush());
    LOSS.get()
}

/// Text that is safe for a terminal.
#[derive(Default)]
pub struct Styled(String);

pub fn styled(style: Style, text: impl AsRef<str>) -> Styled {
    Styled::default().and(style, text)
}

impl Styled {
    pub fn and(mut self, style: Style, text: impl AsRef<str>) -> Self {
        self.0 += &format!("{style}{}{style:#}", actions::defused(&text::printable(text.as_ref())));
        self
    }

    pub fn to_stdout(&self) {
        is_written(writeln!(anstream::stdout(), "{}", self.0));
    }

    pub fn to_stdout_unended(&self) {
        let mut stdout = anstream::stdout();
        is_written(write!(stdout, "{}", self.0).and_then(|()| stdout.flush()));
    }

    pub fn to_stderr(&self) {
        let _ = writeln!(anstream::stderr(), "{}", self.0);
    }

    /// For a library that writes to stderr by itself.
    pub fn for_stderr(self) -> String {
        match anstream::AutoStream::choice(&io::stderr()) {
            anstream::ColorChoice::Never => text::printable(&self.0),
            _ => self.0,
        }
    }
}

impl std::fmt::Display for Styled {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.0)
    }
}

pub fn result(text: &str) {
    styled(PLAIN, text.trim_end()).to_stdout();
}

pub fn notice(text: impl AsRef<str>) -> Styled {
    styled(NOTABLE, "! ").and(PLAIN, text)
}

pub fn warning(text: &str) {
    notice(text::one_line(text, 1000)).to_stderr();
}

pub fn json(value: &impl serde::Serialize) {
    result(&escaped(&crate::evidence::pretty(value)));
}

/// JSON escapes the first control characters by itself. The others are escaped here, so no value changes.
pub fn escaped(json: &str) -> String {
    let mut escaped = String::new();
    for c in json.chars() {
        match c {
            '\u{7f}'.. if text::is_unprintable(c) => escaped += &format!("\\u{:04x}", u32::from(c)),
            c => escaped.push(c),
        }
    }
    escaped
}

pub fn error(text: &str) {
    styled(BAD.bold(), "error: ").and(PLAIN, text).to_stderr();
}

pub fn refusal(refusal: &RequestError) {
    match refusal {
        RequestError::InvalidFile(faults) => styled(PLAIN, faults.to_string()).to_stderr(),
        RequestError::Obstacles(obstacles) => {
            obstacles.iter().for_each(|obstacle| error(&obstacle.to_string()))
        }
        RequestError::Usage(_)
        | RequestError::WrongValues(_)
        | RequestError::Lock(_)
        | RequestError::Harness(_) => error(&refusal.to_string()),
    }
}

/// Rows whose cells line up. The last cell of each is not padded.
pub fn table(rows: &[Vec<(Style, String)>]) -> Vec<Styled> {
    let width = |column: usize| {
        rows.iter().filter_map(|row| Some(display_width(&row.get(column)?.1))).max().unwrap_or(0)
    };
    let widths: Vec<usize> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let line = |row: &Vec<(Style, String)>| {
        let last = row.iter().rposition(|(_, text)| !text.is_empty()).unwrap_or(0);
        let cells = row.iter().zip(&widths).enumerate().take(last + 1);
        cells.fold(Styled::default(), |line, (column, ((style, text), &width))| {
            let padding = if column == last { 0 } else { width + 2 - display_width(text) };
            line.and(*style, format!("{text}{:padding$}", ""))
        })
    };
    rows.iter().map(line).collect()
}

/// A path as it would be typed here.
pub fn near(path: &Path) -> String {
    let here = std::env::current_dir().unwrap_or_else(|_| PathBuf::from("/nowhere"));
    path.strip_prefix(here).unwrap_or(path).display().to_string()
}

/// Those of stdout, if it is a terminal.
pub fn columns() -> Option<usize> {
    terminal_size::terminal_size_of(io::stdout()).map(|(columns, _)| columns.0.into())
}

fn fit(text: &str, room: usize) -> String {
    let mut clipped = (1..=room).rev().map(|count| text::clip(text, count));
    clipped.find(|it| display_width(it) <= room).unwrap_or_default()
}

/// Prints a table whose last column is cut to the terminal's width. If little of it would be left, it gets its own line.
pub fn screen_table(headings: &[&str], rows: impl Iterator<Item = Vec<(Style, String)>>) {
    const LEAST_ROOM: usize = 24;
    let heading = Vec::from_iter(headings.iter().map(|&title| (BOLD, title.to_owned())));
    let mut rows = Vec::from_iter([heading].into_iter().chain(rows));
    let lasts = Vec::from_iter(rows.iter_mut().filter_map(Vec::pop));
    let width = |column: usize| rows.iter().map(|row| display_width(&row[column].1) + 2).max().unwrap_or(0);
    let used: usize = (0..headings.len() - 1).map(width).sum();
    let lines = match columns() {
        Some(columns) if columns < used + LEAST_ROOM => {
            // One very long id is no reason for every row to wrap.
            let groups = rows.chunks(if used - 2 > columns { 1 } else { rows.len() });
            let below = |(line, (_, last)): (Styled, (Style, String))| {
                line.and(DIM, format!("\n  {}", fit(&last, columns.saturating_sub(2))))
            };
            groups.flat_map(table).zip(lasts).map(below).collect()
        }
        columns => {
            let cut = |text: String| columns.map(|columns| fit(&text, columns - used)).unwrap_or(text);
            for (row, (style, text)) in rows.iter_mut().zip(lasts) {
                row.push((style, cut(text)));
            }
            table(&rows)
        }
    };
    Styled(Vec::from_iter(lines.iter().map(Styled::to_string)).join("\n")).to_stdout();
}
