//! Whether a test that is gone lives on under a new name: in another place, or where a hunk changes the name alone.

use std::collections::BTreeSet;

use crate::facts::Hunk;

pub struct Renames<'a> {
    /// Those that replace each line by one other.
    hunks: Vec<&'a Hunk>,
    rewordings: BTreeSet<Rewording<'a>>,
}

impl<'a> Renames<'a> {
    pub fn new(hunks: &'a [Hunk]) -> Self {
        let hunks = Vec::from_iter(
            hunks.iter().filter(|it| !it.added.is_empty() && it.removed.len() == it.added.len()),
        );
        let rewording_of = |hunk: &&'a Hunk| {
            let mut lines = hunk.removed.iter().zip(&hunk.added).map(|(was, is)| rewording(was, is));
            lines.next().filter(|first| lines.all(|other| other == *first))
        };
        Self { rewordings: hunks.iter().filter_map(rewording_of).collect(), hunks }
    }

    /// The place among `candidates` of what `old` is now called.
    pub fn successor(&self, old: &str, candidates: &[String]) -> Option<usize> {
        let (old_name, case) = own_name(old);
        let about_it = Vec::from_iter(
            self.hunks.iter().filter(|it| it.removed.iter().any(|line| line.contains(old_name))),
        );
        let becomes = |new_name: &str| {
            let swaps = |hunk: &&&Hunk| {
                hunk.removed.iter().zip(&hunk.added).all(|(was, is)| was.replace(old_name, new_name) == *is)
            };
            old_name == new_name || about_it.iter().any(swaps)
        };
        candidates.iter().position(|new| {
            let has_cases_now = new
                .strip_prefix(old)
                .is_some_and(|rest| rest.starts_with(['[', '/']) || rest.starts_with(" > "));
            let (new_name, new_case) = own_name(new);
            // A title with a placeholder in it, or a subtest's with spaces, is not in the source as it is reported.
            has_cases_now
                || (new_case == case && becomes(new_name))
                || self.rewordings.contains(&rewording(old, new))
        })
    }
}

/// The words that were taken out, and those that were put in their place.
type Rewording<'a> = (Vec<&'a str>, Vec<&'a str>);

fn rewording<'a>(old: &'a str, new: &'a str) -> Rewording<'a> {
    let words = |text: &'a str| {
        text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect::<Vec<_>>()
    };
    let (mut old, mut new) = (words(old), words(new));
    while !old.is_empty() && old.last() == new.last() {
        old.pop();
        new.pop();
    }
    let shared = old.iter().zip(&new).take_while(|(was, is)| was == is).count();
    (old.split_off(shared), new.split_off(shared))
}

/// A test's name as its source has it, and what tells one of its cases from another.
pub fn own_name(full: &str) -> (&str, &str) {
    if let Some((_, title)) = full.rsplit_once(" > ") {
        return (title, "");
    }
    let (path, _) = full.split_once('[').unwrap_or((full, ""));
    let start = path.rfind("::").map_or(0, |at| at + 2);
    full[start..].split_at(full[start..].find(['[', '/']).filter(|_| start > 0).unwrap_or(full.len() - start))
}

/// The name of the test that `full` is a case of, or else `full` itself.
pub fn without_case(full: &str) -> &str {
    &full[..full.len() - own_name(full).1.len()]
}
