//! Holds a check's tests against those that it ran before the work began.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::mask;
use super::results::{Outcome, Tests};
use crate::facts::{CheckResult, Hunk};
use crate::shell::Pattern;
use crate::text;

pub(super) const NAMED_TESTS: usize = 50;
/// With more candidates than this, no rename is looked for.
const MAX_PAIRS: usize = 1_000_000;

/// How the tests that run have changed.
pub struct Comparison {
    /// Gone, or skipped now.
    lost: Vec<String>,
    /// New, and passing.
    gained: Vec<String>,
    /// How many fewer ran, where the runner does not say which.
    shortfall: u64,
}

impl Comparison {
    /// `after` is `None` if the output no longer shows any tests.
    pub fn new(before: &Tests, after: Option<&Tests>) -> Self {
        if !before.names_all() || after.is_some_and(|after| !after.names_all()) {
            return Self {
                lost: Vec::new(),
                gained: Vec::new(),
                shortfall: before.ran().saturating_sub(after.map_or(0, Tests::ran)),
            };
        }
        // A name may hold an address or a time, and several tests may share one.
        let mut balance: BTreeMap<String, (Vec<&String>, Vec<&String>)> = BTreeMap::new();
        let key = |name: &str| mask::stable(name, Path::new("\0"));
        for test in
            before.cases.iter().filter(|test| matches!(test.outcome, Outcome::Passed | Outcome::Failed))
        {
            balance.entry(key(&test.name)).or_default().0.push(&test.name);
        }
        for test in after.iter().flat_map(|after| &after.cases).filter(|test| test.outcome == Outcome::Passed)
        {
            balance.entry(key(&test.name)).or_default().1.push(&test.name);
        }
        let surplus = |more: &[&String], fewer: &[&String]| {
            Vec::from_iter(more.iter().skip(fewer.len()).map(|&name| name.clone()))
        };
        Self {
            lost: balance.values().flat_map(|(old, new)| surplus(old, new)).collect(),
            gained: balance.values().flat_map(|(old, new)| surplus(new, old)).collect(),
            shortfall: 0,
        }
    }

    pub fn is_even(&self) -> bool {
        self.lost.is_empty() && self.shortfall == 0
    }

    /// Fails `result` for each lost test that was not renamed in `hunks`, and that no pattern allows to go.
    pub fn fail_for_losses(
        mut self,
        mut result: CheckResult,
        hunks: &[Hunk],
        allowed: &[Pattern],
    ) -> CheckResult {
        let renamed = self.renames(hunks);
        let is_allowed =
            |name: &String| allowed.iter().any(|pattern| pattern.matches(std::slice::from_ref(name)));
        let (dropped, lost): (Vec<String>, Vec<String>) = self.lost.into_iter().partition(is_allowed);
        let first = |names: &[String]| names.iter().take(NAMED_TESTS).cloned().collect();
        let problem = match (lost.len(), self.shortfall) {
            (0, 0) => None,
            (0, _) if is_allowed(&String::new()) => None,
            (0, fewer) => Some(format!("{} fewer ran than before the work", text::count(fewer, "test"))),
            (count, _) => Some(format!(
                "{} gone or newly skipped: {}",
                text::count(count, "test"),
                text::some_of(&lost, 10)
            )),
        };
        if let Some(problem) = problem {
            result = result.failing(&problem, &problem);
        }
        CheckResult {
            lost_tests: first(&lost),
            allowed_lost_tests: first(&dropped),
            renamed_tests: first(&renamed),
            ..result
        }
    }

    /// Pairs lost tests with new ones: under the same name in another place, or where a hunk changes the name alone.
    fn renames(&mut self, hunks: &[Hunk]) -> Vec<String> {
        if self.lost.len() * self.gained.len() > MAX_PAIRS {
            return Vec::new();
        }
        let hunks: Vec<&Hunk> = hunks
            .iter()
            .filter(|hunk| !hunk.added.is_empty() && hunk.removed.len() == hunk.added.len())
            .collect();
        let mut unpaired: BTreeSet<usize> = (0..self.gained.len()).collect();
        let gained: Vec<(&str, &str)> = self.gained.iter().map(|name| own_name(name)).collect();
        let rewordings: BTreeSet<Rewording<'_>> = hunks
            .iter()
            .filter_map(|hunk| {
                let mut lines = hunk.removed.iter().zip(&hunk.added).map(|(was, is)| rewording(was, is));
                lines.next().filter(|first| lines.all(|other| other == *first))
            })
            .collect();
        let mut renamed = Vec::new();
        self.lost.retain(|old| {
            let (old_name, case) = own_name(old);
            let about_it: Vec<&&Hunk> =
                hunks.iter().filter(|hunk| hunk.removed.iter().any(|line| line.contains(old_name))).collect();
            let becomes = |new_name: &str| {
                let swaps = |hunk: &&&Hunk| {
                    hunk.removed
                        .iter()
                        .zip(&hunk.added)
                        .all(|(was, is)| was.replace(old_name, new_name) == *is)
                };
                old_name == new_name || about_it.iter().any(swaps)
            };
            let is_successor = |&&new: &&usize| {
                let has_cases_now = self.gained[new]
                    .strip_prefix(old)
                    .is_some_and(|rest| rest.starts_with(['[', '/']) || rest.starts_with(" > "));
                // A title with a placeholder in it, or a subtest's with spaces, is not in the source as it is reported.
                has_cases_now
                    || (gained[new].1 == case && becomes(gained[new].0))
                    || rewordings.contains(&rewording(old, &self.gained[new]))
            };
            let Some(&new) = unpaired.iter().find(is_successor) else {
                return true;
            };
            unpaired.remove(&new);
            renamed.push(format!("{old} → {}", self.gained[new]));
            false
        });
        renamed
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
fn own_name(full: &str) -> (&str, &str) {
    if let Some((_, title)) = full.rsplit_once(" > ") {
        return (title, "");
    }
    let (path, _) = full.split_once('[').unwrap_or((full, ""));
    let start = path.rfind("::").map_or(0, |at| at + 2);
    full[start..].split_at(full[start..].find(['[', '/']).filter(|_| start > 0).unwrap_or(full.len() - start))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What the check says when the lines of a pytest run go from `before` to `after`.
    fn verdict(before: &[&str], after: &[&str], hunk: [&[&str]; 2], allowed: &str) -> String {
        let tests = |lines: &[&str]| {
            let count = |word| lines.iter().filter(|line| line.ends_with(word)).count();
            let listed = lines
                .iter()
                .filter(|line| !line.starts_with('_'))
                .map(|line| format!("{line}\n"))
                .collect::<String>();
            crate::checks::runners::read_tests(&format!(
                "{listed}{} passed, {} failed in 0.1s",
                count("PASSED"),
                count("FAILED")
            ))
            .unwrap()
        };
        let [removed, added] = hunk.map(|lines| lines.iter().map(|&line| line.to_owned()).collect());
        let hunks = [Hunk { path: String::new(), line: 1, removed, added }];
        let allowed = Vec::from_iter((!allowed.is_empty()).then(|| Pattern::new(allowed)));
        let result = Comparison::new(&tests(before), Some(&tests(after))).fail_for_losses(
            crate::checks::passed("t", "ok"),
            &hunks,
            &allowed,
        );
        [result.summary]
            .into_iter()
            .chain(result.renamed_tests)
            .chain(result.allowed_lost_tests)
            .collect::<Vec<_>>()
            .join("; ")
    }

    const NO_HUNK: [&[&str]; 2] = [&[], &[]];

    #[test]
    fn a_test_that_is_gone_or_skipped_is_named_even_if_others_were_added() {
        let before = ["t.py::a FAILED", "t.py::b[1] PASSED", "t.py::b[2] PASSED", "t.py::c SKIPPED"];
        let after = ["t.py::a SKIPPED", "t.py::b[1] PASSED", "t.py::new PASSED", "t.py::newer[2] PASSED"];
        assert_eq!(
            verdict(&before, &after, NO_HUNK, ""),
            "2 tests gone or newly skipped: t.py::a, t.py::b[2]"
        );
        assert_eq!(verdict(&before, &after, NO_HUNK, "t.py::*"), "ok; t.py::a; t.py::b[2]");
    }

    #[test]
    fn a_rename_is_a_move_or_a_change_of_the_name_alone() {
        let before = ["t.py::old[1] PASSED"];
        assert_eq!(
            verdict(&before, &["u.py::K::old[1] PASSED"], NO_HUNK, ""),
            "ok; t.py::old[1] → u.py::K::old[1]"
        );
        let after = ["t.py::new[1] PASSED"];
        assert_eq!(
            verdict(&before, &after, [&["def old(n):"], &["def new(n):"]], ""),
            "ok; t.py::old[1] → t.py::new[1]"
        );
        let replaced: [&[&str]; 2] = [&["def old(n):", " assert f(n)"], &["def new(n):", " pass"]];
        assert!(verdict(&before, &after, replaced, "").starts_with("1 test gone"));
    }

    #[test]
    fn a_test_may_gain_cases_and_a_case_may_be_reworded() {
        assert!(
            verdict(&["t.py::a PASSED"], &["t.py::a[1] PASSED", "t.py::a[2] PASSED"], NO_HUNK, "")
                .starts_with("ok;")
        );
        let (before, after) = (["t.py::a[small_sums] PASSED"], ["t.py::a[tiny_sums] PASSED"]);
        assert!(
            verdict(&before, &after, [&["run('small sums', f)"], &["run('tiny sums', f)"]], "")
                .starts_with("ok;")
        );
        assert!(verdict(&before, &after, NO_HUNK, "").starts_with("1 test gone"));
    }

    #[test]
    fn where_names_are_not_known_counts_stand_in() {
        let before = ["_ PASSED", "_ PASSED", "t.py::a FAILED"];
        assert_eq!(verdict(&before, &["_ PASSED"; 3], NO_HUNK, ""), "ok");
        assert_eq!(verdict(&before, &["_ PASSED"; 2], NO_HUNK, ""), "1 test fewer ran than before the work");
        assert_eq!(verdict(&before, &["_ PASSED"; 2], NO_HUNK, "*"), "ok");
    }

    #[test]
    fn a_file_that_did_not_load_is_no_test_to_lose() {
        assert_eq!(verdict(&["ERROR t.py"], &["t.py::a PASSED"], NO_HUNK, ""), "ok");
    }
}
