//! The whole change, line by line, with a mark on each part that no test needs.

use std::path::Path;

use serde::Serialize;

use crate::evidence::Report;
use crate::facts::{ChangeKind, Digest, Lines, Proof, Tree};
use crate::journal::Blobs;
use crate::patch::{self, FilePatch, Section};
use crate::text;

/// A file whose lines would take the page past this many is only named.
const MOST_LINES: usize = 100_000;

/// From the tree that a run started on.
pub struct WholeDiff {
    pub tree: Tree,
    /// `None` if it can't be had.
    pub patch: Option<Vec<u8>>,
}

impl WholeDiff {
    /// As the run stored it when it last ended, unless its trees have changed since.
    pub fn stored(report: &Report, run_dir: &Path) -> Self {
        let patch = match &report.diff {
            _ if report.start_tree == report.tree => Some(Vec::new()),
            Some(([start, end], blob)) if (start, end) == (&report.start_tree, &report.tree) => {
                Blobs::new(run_dir).get(blob).ok()
            }
            _ => None,
        };
        Self { tree: report.tree.clone(), patch }
    }
}

#[derive(Serialize)]
pub struct File {
    /// It stays the same as long as the path does, and `digest` as long as all that is shown of the file does.
    id: String,
    digest: Digest,
    path: String,
    old_path: String,
    kind: ChangeKind,
    /// What the lines do not show, such as that it has become executable.
    remarks: Vec<String>,
    language: String,
    added: usize,
    removed: usize,
    unproven: usize,
    sections: Vec<Rows>,
}

#[derive(Serialize)]
struct Rows {
    heading: String,
    rows: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    /// A removed line has only its old number, and an added one only its new.
    old: Option<usize>,
    new: Option<usize>,
    text: String,
    mark: Option<Mark>,
    /// The first of a run of lines with one mark.
    begins_mark: bool,
    lacks_newline: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Mark {
    Unproven,
    Untried,
}

/// `proof` has to be about the tree that the patch leads to.
pub fn files(patch: &str, proof: Option<&Proof>) -> Vec<File> {
    let mut room = MOST_LINES;
    patch::files(patch).iter().map(|file| File::new(file, proof, &mut room)).collect()
}

/// The name by which the highlighter knows a file's language, if it does. Most extensions are such names.
pub fn language_of(path: &str) -> String {
    let path = Path::new(path);
    path.extension().or(path.file_name()).unwrap_or_default().to_string_lossy().to_lowercase()
}

impl File {
    fn new(file: &FilePatch<'_>, proof: Option<&Proof>, room: &mut usize) -> Self {
        let lists =
            proof.into_iter().flat_map(|it| [(&it.unproven, Mark::Unproven), (&it.not_tried, Mark::Untried)]);
        let mut marks =
            Vec::from_iter(lists.flat_map(|(all, mark)| all.iter().map(move |lines| (lines, mark))));
        marks.retain(|(lines, _)| lines.path == file.path);
        let lines = || file.sections.iter().flat_map(|section| &section.lines);
        let count = |sign: char| lines().filter(|line| line.starts_with(sign)).count();
        // A carriage return is spelled out only where it may be the change.
        let hides_returns = lines().all(|line| line.ends_with('\r') || line.starts_with('\\'));
        let mut remarks = remarks_on(file);
        let sections = match room.checked_sub(lines().count()) {
            Some(left) => {
                *room = left;
                Vec::from_iter(file.sections.iter().map(|section| Rows::new(section, &marks, hides_returns)))
            }
            None => {
                remarks.push(format!(
                    "A page shows at most {MOST_LINES} lines; `autopilot diff` has this file."
                ));
                Vec::new()
            }
        };
        let rows = sections.iter().flat_map(|section| &section.rows);
        Self {
            id: format!("diff-{:.12}", Digest::of(format!("{} {:?}", file.path, file.kind))),
            digest: Digest::of(format!(
                "{remarks:?}{marks:?}{}",
                String::from_iter(
                    file.sections
                        .iter()
                        .flat_map(|it| [it.heading].into_iter().chain(it.lines.iter().copied()))
                )
            )),
            path: spelled_out(&file.path),
            old_path: spelled_out(&file.old_path),
            kind: file.kind,
            remarks,
            language: language_of(&file.path),
            added: count('+'),
            removed: count('-'),
            unproven: rows.filter(|row| row.begins_mark && row.mark == Some(Mark::Unproven)).count(),
            sections,
        }
    }
}

fn spelled_out(path: &str) -> String {
    text::unmasked(path).replace('\n', "\\n").replace('\t', "\\t")
}

fn remarks_on(file: &FilePatch<'_>) -> Vec<String> {
    let mode = match file.modes {
        [_, Some("100755")] => Some("It is executable now."),
        [Some("100755"), _] => Some("It is no longer executable."),
        [_, Some("120000")] => Some("It is a symbolic link."),
        _ => None,
    };
    mode.into_iter().chain(file.is_binary.then_some("It is a binary file.")).map(str::to_owned).collect()
}

impl Rows {
    fn new(section: &Section<'_>, marks: &[(&Lines, Mark)], hides_returns: bool) -> Self {
        let (mut old_numbers, mut new_numbers) = (section.old_start.., section.new_start..);
        let mut rows = Vec::<Row>::new();
        for (sign, text) in section.lines.iter().map(|line| line.split_at_checked(1).unwrap_or((" ", ""))) {
            if sign == "\\" {
                rows.last_mut().into_iter().for_each(|row| row.lacks_newline = true);
                continue;
            }
            rows.push(Row {
                old: if sign == "+" { None } else { old_numbers.next() },
                new: if sign == "-" { None } else { new_numbers.next() },
                text: text::unmasked(text.strip_suffix('\r').filter(|_| hides_returns).unwrap_or(text)),
                mark: None,
                begins_mark: false,
                lacks_newline: false,
            });
        }
        let mut line_before = section.new_start.saturating_sub(1);
        for block in rows.chunk_by_mut(|one, next| one.is_changed() == next.is_changed()) {
            if block[0].is_changed() {
                mark_block(block, line_before, marks);
            }
            line_before = block.iter().rev().find_map(|row| row.new).unwrap_or(line_before);
        }
        Self { heading: section.heading.to_owned(), rows }
    }
}

impl Row {
    fn is_changed(&self) -> bool {
        self.old.is_none() || self.new.is_none()
    }
}

/// A proof names lines as they are now. Removed lines go with the first that replaces them, or else with the line before.
fn mark_block(block: &mut [Row], line_before: usize, marks: &[(&Lines, Mark)]) {
    let place_of_removed = block.iter().find_map(|row| row.new).unwrap_or(line_before.max(1));
    let mut last = None;
    for row in block {
        let line = row.new.unwrap_or(place_of_removed);
        row.mark =
            marks.iter().find(|(lines, _)| (lines.start..=lines.end).contains(&line)).map(|(_, mark)| *mark);
        (row.begins_mark, last) = (row.mark.is_some() && row.mark != last, row.mark);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows_of(lines: &str, proof: &Proof) -> Vec<Row> {
        let patch = format!("diff --git a/a.py b/a.py\n@@ -1,9 +1,9 @@\n{lines}");
        files(&patch, Some(proof)).remove(0).sections.remove(0).rows
    }

    #[test]
    fn only_the_changed_lines_that_the_proof_names_are_marked() {
        let lines = |start, end| Lines { path: "a.py".into(), start, end };
        let elsewhere = Lines { path: "b.py".into(), ..lines(1, 99) };
        let proof = Proof {
            unproven: vec![lines(4, 5), lines(6, 6), elsewhere],
            not_tried: vec![lines(8, 8)],
            ..Proof::default()
        };
        let rows = rows_of(" 1\n-old\n+2\n 3\n-old\n+4\n+5\n 6\n-only removed\n 7\n+8\n", &proof);
        let marked = Vec::from_iter(
            rows.iter().filter_map(|row| Some((row.text.as_str(), row.mark?, row.begins_mark))),
        );
        let (unproven, untried) = (Mark::Unproven, Mark::Untried);
        assert_eq!(
            marked,
            [
                ("old", unproven, true),
                ("4", unproven, false),
                ("5", unproven, false),
                ("only removed", unproven, true),
                ("8", untried, true)
            ]
        );
        assert_eq!((rows[9].old, rows[9].new), (Some(7), Some(7)));
    }

    #[test]
    fn what_would_not_show_is_spelled_out_unless_every_line_has_it() {
        let texts = |lines| Vec::from_iter(rows_of(lines, &Proof::default()).into_iter().map(|row| row.text));
        assert_eq!(texts("-a\r\n+b\r\n"), ["a", "b"]);
        assert_eq!(texts("-a\r\n+a\u{202e}\n\\ No newline at end of file\n"), ["a\\r", "a\\u{202e}"]);
    }
}
