//! A proof in words, in the same order everywhere: the headline, the review points, and then what no test needs.

use super::markdown::{at_most, fenced, plain, section};
use crate::facts::{Lines, PointKind, Proof, ReviewPoint};
use crate::text;

const POINTS_IN_MARKDOWN: usize = 12;
const LINES_OF_A_TEXT: usize = 14;
const NAMES_SHOWN: usize = 10;

/// Each text that the point has, with its label.
fn texts_of(point: &ReviewPoint) -> impl Iterator<Item = (&'static str, String)> {
    let failure = if point.kind == PointKind::ChangedTest { "as it was, it fails" } else { "it fails" };
    let texts = [("before", &point.before), ("after", &point.after), (failure, &point.failure)];
    texts.into_iter().filter_map(|(label, text)| {
        let mut lines =
            Vec::from_iter(textwrap::dedent(text.as_deref()?).lines().map(|line| text::clip(line, 200)));
        if lines.len() > LINES_OF_A_TEXT {
            lines.splice(LINES_OF_A_TEXT / 2..lines.len() - LINES_OF_A_TEXT / 2, ["…".to_owned()]);
        }
        Some((label, lines.join("\n")))
    })
}

fn title_of(point: &ReviewPoint) -> String {
    format!("{}{}", point.title(), if point.accepted { " (accepted)" } else { "" })
}

/// Its first line is its title, and the others are indented.
pub fn point_in_text(point: &ReviewPoint) -> String {
    let reason = point.reason.iter().map(|reason| format!("  reason: {}", text::one_line(reason, 1000)));
    let texts =
        texts_of(point).map(|(label, text)| format!("  {label}:\n{}", textwrap::indent(&text, "    ")));
    Vec::from_iter([title_of(point)].into_iter().chain(texts).chain(reason)).join("\n")
}

/// What follows the review points, each line with a short label.
pub fn proof_details(proof: &Proof) -> Vec<(&'static str, String)> {
    let places = |all: &[Lines]| Vec::from_iter(all.iter().map(Lines::to_string));
    let lists = [
        ("unproven", "no test needs these changes", places(&proof.unproven)),
        (
            "untried",
            "there was no time to find out if a test needs these (`limits.hunk_timeout`)",
            places(&proof.not_tried),
        ),
        ("flaky", "these both passed and failed, and so prove nothing", proof.flaky.clone()),
        ("shown by", "these fail without the change", proof.fail_to_pass.clone()),
        (
            "edited",
            "these old tests were edited, and pass both as they were and as they are",
            proof.edited_tests.clone(),
        ),
    ];
    let lists = lists.into_iter().filter(|(.., names)| !names.is_empty());
    let lines =
        lists.map(|(label, what, names)| (label, format!("{what}: {}", text::some_of(&names, NAMES_SHOWN))));
    lines.chain(proof.notes.iter().map(|note| ("note", note.clone()))).collect()
}

pub fn proof_markdown(proof: &Proof) -> String {
    let point =
        |point: &ReviewPoint| {
            let mut blocks = vec![format!("### {}", plain(&title_of(point)))];
            blocks.extend(
                point.reason.iter().map(|reason| format!("Reason: {}", plain(&text::one_line(reason, 1000)))),
            );
            blocks.extend(texts_of(point).map(|(label, text)| {
                format!("{}:\n\n{}", capitalised(label), fenced(&text::clip(&text, 700)))
            }));
            blocks.join("\n\n") + "\n"
        };
    let mut points = Vec::from_iter(&proof.review);
    points.sort_by_key(|point| point.accepted);
    let details =
        proof_details(proof).into_iter().map(|(_, line)| format!("- {}", plain(&capitalised(&line))));
    let mut blocks = vec![
        format!("**{}**", plain(&proof.headline)),
        section("Review points", at_most(POINTS_IN_MARKDOWN, points.into_iter().map(point)))
            .trim_end()
            .to_owned(),
        section("What the tests show", details),
    ];
    blocks.retain(|block| !block.is_empty());
    blocks.join("\n\n")
}

fn capitalised(text: &str) -> String {
    text.chars().take(1).flat_map(char::to_uppercase).chain(text.chars().skip(1)).collect()
}
