//! Holds a check's tests against those that it ran before the work began.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::mask;
use super::renames::{Renames, own_name};
use super::results::{Outcome, Tests};
use crate::facts::Hunk;
use crate::text;

pub(super) const NAMED_TESTS: usize = 50;
/// With more candidates than this, each lost test is not tried against each new one.
const MAX_PAIRS: usize = 1_000_000;

/// How the tests that run have changed.
#[derive(Default)]
pub struct Comparison {
    /// Gone, or skipped now.
    lost: Vec<String>,
    gained: Vec<String>,
    /// Each as `old → new`.
    renamed: Vec<String>,
    /// The tests that had several cases before.
    had_cases: BTreeSet<String>,
    failed_before: BTreeSet<String>,
    skipped_now: BTreeSet<String>,
    /// How many fewer ran, where the runner does not say which.
    shortfall: u64,
}

impl Comparison {
    /// `after` is `None` if the output no longer shows any tests.
    pub fn new(before: &Tests, after: Option<&Tests>) -> Self {
        if !before.names_all() || after.is_some_and(|after| !after.names_all()) {
            return Self {
                shortfall: before.ran().saturating_sub(after.map_or(0, Tests::ran)),
                ..Self::default()
            };
        }
        let (old, new) = (
            names(Some(before), &[Outcome::Passed, Outcome::Failed]),
            names(after, &[Outcome::Passed, Outcome::Failed]),
        );
        Self {
            lost: surplus(&old, &new),
            gained: surplus(&new, &old),
            had_cases: old.iter().filter_map(|name| test_of(name)).map(str::to_owned).collect(),
            failed_before: names(Some(before), &[Outcome::Failed]).into_iter().collect(),
            skipped_now: names(after, &[Outcome::Skipped]).into_iter().collect(),
            ..Self::default()
        }
    }

    pub fn is_even(&self) -> bool {
        self.lost.is_empty() && self.shortfall == 0
    }

    /// Finds the lost tests that have only got another name through the edits in `hunks`.
    pub fn account_for(&mut self, hunks: &[Hunk]) {
        let edits = EditedText::of(hunks);
        // A name may hold a time or an address, and pytest numbers the cases that it can't name or tell apart.
        self.pair_by(&edits, |name| Some(mask::stable(name, Path::new("\0"))), false);
        self.pair_by(&edits, |name| test_of(name).map(|test| format!("{test}{:?}", values_of(name))), false);
        if self.lost.len() * self.gained.len() <= MAX_PAIRS {
            let renames = Renames::new(hunks);
            self.pair_where(true, |old, gained| renames.successor(old, gained));
        }
        // A test that has as many cases as before has lost none, unless one that failed has given way to another.
        let (failed, others) =
            std::mem::take(&mut self.lost).into_iter().partition(|it| self.failed_before.contains(it));
        self.lost = others;
        let without_numbers = |name: &str| pattern!(r"\d+").replace_all(name, "#").into_owned();
        self.pair_by(
            &edits,
            |name| Some(test_of(name).map_or_else(|| without_numbers(name), str::to_owned)),
            true,
        );
        self.lost.extend::<Vec<String>>(failed);
        if self.lost.len() * self.gained.len() <= MAX_PAIRS {
            self.account_for_merges();
        }
        self.lost.sort();
        self.gained.retain(|name| !edits.added.contains(leaf(name)));
    }

    /// A test counts as a merger only if it holds the cases of two, so that one test can't simply be replaced by another.
    fn account_for_merges(&mut self) {
        let mut sources: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
        for old in &self.lost {
            let target = merged_into(old, &self.gained).and_then(|place| test_of(&self.gained[place]));
            if let Some((target, source)) = target.zip(test_of(old)) {
                sources.entry(target).or_default().insert(source);
            }
        }
        sources.retain(|target, sources| sources.len() > 1 || self.had_cases.contains(*target));
        let mergers = BTreeSet::from_iter(sources.into_keys().map(str::to_owned));
        self.pair_where(true, |old, gained| {
            merged_into(old, gained)
                .filter(|&place| test_of(&gained[place]).is_some_and(|it| mergers.contains(it)))
        });
    }

    /// Whether a lost test may be a new one whose name differs from run to run.
    pub fn may_have_unstable_names(&self) -> bool {
        !self.lost.is_empty() && !self.gained.is_empty()
    }

    /// `first` is what the comparison was made with, and `second` is from another run of the same tree.
    pub fn account_for_unstable_names(&mut self, first: &Tests, second: &Tests, hunks: &[Hunk]) {
        let [first, second] = [first, second].map(|tests| names(Some(tests), &[Outcome::Passed]));
        let (unstable, twins) = (BTreeSet::from_iter(surplus(&first, &second)), surplus(&second, &first));
        self.gained.retain(|name| unstable.contains(name));
        if self.gained.len() * (twins.len() + self.lost.len()) > MAX_PAIRS {
            return;
        }
        let shapes = BTreeMap::from_iter(self.gained.iter().filter_map(|name| {
            let shapes = twins.iter().map(|twin| shared_ends(name, twin));
            Some((name.clone(), shapes.max_by_key(|(start, end)| start.len() + end.len())?))
        }));
        let edits = EditedText::of(hunks);
        self.pair_where(false, |old, gained| {
            let fits = |new| {
                shapes.get(new).is_some_and(|(start, end)| old.starts_with(start) && old.ends_with(end))
            };
            gained.iter().position(fits).filter(|_| !edits.removed.contains(leaf(old)))
        });
    }

    /// Pairs lost tests with new ones that have the same key. A name that is written out in the source is a test's own,
    /// and does not change by itself.
    fn pair_by(&mut self, edits: &EditedText, key: impl Fn(&str) -> Option<String>, is_reported: bool) {
        let mut unpaired: BTreeMap<Option<String>, Vec<String>> = BTreeMap::new();
        for name in self.gained.drain(..).rev() {
            unpaired.entry(key(&name)).or_default().push(name);
        }
        self.lost.retain(|old| {
            let is_generated = |new: &mut String| {
                (test_of(old).is_some() && !edits.removes_subtest(old))
                    || !(edits.removes_subtest(old)
                        || edits.removed.contains(leaf(old))
                        || edits.added.contains(leaf(new)))
            };
            let candidates = key(old)
                .filter(|_| !self.skipped_now.contains(old))
                .and_then(|key| unpaired.get_mut(&Some(key)));
            let Some(new) = candidates.and_then(|names| names.pop_if(is_generated)) else { return true };
            self.renamed.extend(is_reported.then(|| format!("{old} → {new}")));
            false
        });
        self.gained = unpaired.into_values().flatten().collect();
        self.gained.sort();
    }

    fn pair_where(&mut self, is_reported: bool, successor: impl Fn(&str, &[String]) -> Option<usize>) {
        self.lost.retain(|old| {
            let place = successor(old, &self.gained).filter(|_| !self.skipped_now.contains(old));
            let Some(place) = place else { return true };
            let new = self.gained.remove(place);
            self.renamed.extend(is_reported.then(|| format!("{old} → {new}")));
            false
        });
    }

    /// Where only counts are known, one name stands for all that are lost. Each rename is `old → new`.
    pub fn into_lost_and_renamed(mut self) -> (Vec<String>, Vec<String>) {
        self.lost.extend(
            (self.shortfall > 0)
                .then(|| format!("{} that the runner does not name", text::count(self.shortfall, "test"))),
        );
        (self.lost, self.renamed)
    }
}

struct EditedText {
    removed: String,
    added: String,
}

impl EditedText {
    /// Whether `name` is a subtest of Go's with a body of its own, and not a row of a table, and its first line is removed.
    fn removes_subtest(&self, name: &str) -> bool {
        let Some((_, title)) = own_name(name).1.rsplit_once('/').filter(|_| !name.ends_with(']')) else {
            return false;
        };
        let starts = [
            format!("Run(\"{title}\""),
            format!("Run(\"{}\"", title.replace('_', " ")),
            format!(") {title}("),
        ];
        starts.iter().any(|start| self.removed.contains(start))
    }

    fn of(hunks: &[Hunk]) -> Self {
        let joined = |lines: fn(&Hunk) -> &Vec<String>| {
            Vec::from_iter(hunks.iter().flat_map(lines).cloned()).join("\n")
        };
        Self { removed: joined(|hunk| &hunk.removed), added: joined(|hunk| &hunk.added) }
    }
}

/// Sorted. Several tests may share one name.
fn names(tests: Option<&Tests>, outcomes: &[Outcome]) -> Vec<String> {
    let cases =
        tests.into_iter().flat_map(|tests| &tests.cases).filter(|test| outcomes.contains(&test.outcome));
    let mut names = Vec::from_iter(cases.map(|test| test.name.clone()));
    names.sort();
    names
}

/// What is left of `names` once each of `others` has taken one of its own name away.
fn surplus(names: &[String], others: &[String]) -> Vec<String> {
    let mut left: BTreeMap<&String, usize> = BTreeMap::new();
    others.iter().for_each(|name| *left.entry(name).or_default() += 1);
    let is_taken = |count: &mut usize| std::mem::replace(count, count.saturating_sub(1)) > 0;
    names.iter().filter(|name| !left.get_mut(name).is_some_and(is_taken)).cloned().collect()
}

/// The name without its file and its groups.
fn leaf(name: &str) -> &str {
    let (own, case) = own_name(name);
    &name[name.len() - own.len() - case.len()..]
}

/// The test that `name` is one case of.
fn test_of(name: &str) -> Option<&str> {
    let (_, case) = own_name(name);
    name.strip_suffix(case).filter(|_| !case.is_empty())
}

/// What a case's name says of its values, without the numbers that a runner gives to tell cases apart.
fn values_of(name: &str) -> Vec<String> {
    let (_, case) = own_name(name);
    let case = pattern!(r"(?:_\d+|#\d\d)$").replace(case.trim_matches(['[', ']', '/']), "");
    case.split('-').map(|value| pattern!(r"^(.*\D)\d+$").replace(value, "$1").into_owned()).collect()
}

/// The place of a case that has the values of `old`, in another test of the same file or class.
fn merged_into(old: &str, candidates: &[String]) -> Option<usize> {
    let scope = |name| test_of(name).map(|test: &str| test.strip_suffix(own_name(name).0));
    let (own_scope, values) = (scope(old)?, values_of(old));
    candidates.iter().position(|new| {
        scope(new) == Some(own_scope)
            && test_of(new) != test_of(old)
            && surplus(&values, &values_of(new)).is_empty()
    })
}

/// The whole words with which both names start, and those with which both end.
fn shared_ends(one: &str, other: &str) -> (String, String) {
    let start = String::from_iter(one.chars().zip(other.chars()).take_while(|(a, b)| a == b).map(|(a, _)| a));
    let end =
        one.chars().rev().zip(other.chars().rev()).take_while(|(a, b)| a == b).map(|(a, _)| a.len_utf8());
    let end = &one[one.len() - end.sum::<usize>()..];
    let is_in_value = |c: char| c.is_alphanumeric() || "-_.+=".contains(c);
    (start.trim_end_matches(is_in_value).to_owned(), end.trim_start_matches(is_in_value).to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The tests of a pytest run that has printed `lines`. One that starts with `_` is only counted.
    fn tests(lines: &[&str]) -> Tests {
        let count = |word| lines.iter().filter(|line| line.ends_with(word)).count();
        let listed = String::from_iter(
            lines.iter().filter(|line| !line.starts_with('_')).map(|line| format!("{line}\n")),
        );
        let output = format!("{listed}{} passed, {} failed in 0.1s", count("PASSED"), count("FAILED"));
        crate::checks::results::tests::read_tests(&output).unwrap()
    }

    /// What is lost and renamed when the lines of a pytest run go from `before` to `after`.
    fn verdict(before: &[&str], after: &[&str], hunk: [&[&str]; 2]) -> String {
        let [removed, added] = hunk.map(|lines| lines.iter().map(|&line| line.to_owned()).collect());
        let mut comparison = Comparison::new(&tests(before), Some(&tests(after)));
        comparison.account_for(&[Hunk { path: String::new(), line: 1, removed, added }]);
        let (lost, renamed) = comparison.into_lost_and_renamed();
        let first = if lost.is_empty() { "ok".to_owned() } else { format!("lost: {}", lost.join(", ")) };
        [vec![first], renamed].concat().join("; ")
    }

    const NO_HUNK: [&[&str]; 2] = [&[], &[]];

    #[test]
    fn a_test_that_is_gone_or_skipped_is_named_even_if_others_were_added() {
        let before = ["t.py::a FAILED", "t.py::b[1] PASSED", "t.py::b[2] PASSED", "t.py::c SKIPPED"];
        let after = ["t.py::a SKIPPED", "t.py::b[1] PASSED", "t.py::new PASSED", "t.py::newer[3] PASSED"];
        assert_eq!(verdict(&before, &after, NO_HUNK), "lost: t.py::a, t.py::b[2]");
    }

    #[test]
    fn a_rename_is_a_move_or_a_change_of_the_name_alone() {
        let before = ["t.py::old[1] PASSED"];
        assert_eq!(
            verdict(&before, &["u.py::K::old[1] PASSED"], NO_HUNK),
            "ok; t.py::old[1] → u.py::K::old[1]"
        );
        let after = ["t.py::new[1] PASSED"];
        assert_eq!(
            verdict(&before, &after, [&["def old(n):"], &["def new(n):"]]),
            "ok; t.py::old[1] → t.py::new[1]"
        );
        let replaced: [&[&str]; 2] = [&["def old(n):", " assert f(n)"], &["def new(n):", " pass"]];
        assert!(verdict(&before, &after, replaced).starts_with("lost"));
    }

    #[test]
    fn a_test_may_gain_cases_and_a_case_may_be_reworded() {
        assert!(
            verdict(&["t.py::a PASSED"], &["t.py::a[1] PASSED", "t.py::a[2] PASSED"], NO_HUNK)
                .starts_with("ok;")
        );
        let (before, after) = (["t.py::a[small_sums] PASSED"], ["t.py::a[tiny_sums] PASSED"]);
        assert!(
            verdict(&before, &after, [&["run('small sums', f)"], &["run('tiny sums', f)"]])
                .starts_with("ok;")
        );
    }

    #[test]
    fn cases_are_compared_within_their_test() {
        let before = ["t.py::a[rows0-x] PASSED", "t.py::a[rows1-y] FAILED", "t.py::a[z] PASSED"];
        let shifted = [
            "t.py::a[rows0-new] PASSED",
            "t.py::a[rows1-x] PASSED",
            "t.py::a[rows2-y] PASSED",
            "t.py::a[z0] PASSED",
        ];
        assert_eq!(verdict(&before, &shifted, NO_HUNK), "ok");
        let edited = ["t.py::a[rows0-x] PASSED", "t.py::a[rows1-y] PASSED", "t.py::a[w] PASSED"];
        assert_eq!(verdict(&before, &edited, NO_HUNK), "ok; t.py::a[z] → t.py::a[w]");
        for (after, lost) in [
            (
                ["t.py::a[rows0-x] PASSED", "t.py::a[rows1-easy] PASSED", "t.py::a[z] PASSED"],
                "t.py::a[rows1-y]",
            ),
            (["t.py::a[rows0-x] PASSED", "t.py::a[rows1-y] PASSED", "t.py::b[w] PASSED"], "t.py::a[z]"),
        ] {
            assert_eq!(verdict(&before, &after, NO_HUNK), format!("lost: {lost}"));
        }
        let skipped = ["t.py::a[1] SKIPPED", "t.py::a[2] PASSED"];
        assert!(verdict(&["t.py::a[1] PASSED"], &skipped, NO_HUNK).starts_with("lost"));
    }

    #[test]
    fn two_tests_may_be_merged_if_their_cases_go_along() {
        let before = ["t.py::a[1] PASSED", "t.py::b[2] PASSED"];
        assert!(
            verdict(&before, &["t.py::a[1-up] PASSED", "t.py::a[2-down] PASSED"], NO_HUNK).starts_with("ok")
        );
        assert!(
            verdict(&before, &["t.py::c[1-up] PASSED", "t.py::c[2-down] PASSED"], NO_HUNK).starts_with("ok")
        );
        assert!(verdict(&before, &["t.py::a[1] PASSED", "t.py::a[3] PASSED"], NO_HUNK).starts_with("lost"));
    }

    #[test]
    fn neither_a_skipped_test_nor_a_deleted_subtest_lives_on_in_another() {
        let after = ["t.py::a SKIPPED", "u.py::a PASSED"];
        assert!(verdict(&["t.py::a FAILED"], &after, NO_HUNK).starts_with("lost"));
        let hunk: [&[&str]; 2] =
            [&["t.Run(\"bad password\", func() {", "check()", "})"], &["t.Run(\"dates\", nothing)"]];
        let [before, after] = [["t.go::TestA/bad_password PASSED"], ["t.go::TestA/dates PASSED"]];
        assert!(verdict(&before, &after, hunk).starts_with("lost"));
    }

    #[test]
    fn names_that_only_look_alike_are_other_tests() {
        for (old, new) in [
            ("Adding two numbers", "Adding zero"),
            ("waits 5 seconds", "waits 9 seconds"),
            ("test_1900", "test_2000"),
        ] {
            let [before, after] = [old, new].map(|name| format!("t.py::{name} PASSED"));
            let hunk: [&[&str]; 2] = [&[&format!("it('{old}')"), "check()"], &[&format!("it('{new}')")]];
            assert!(verdict(&[&before], &[&after], hunk).starts_with("lost"), "{old}");
        }
    }

    #[test]
    fn a_name_that_differs_between_two_runs_of_one_tree_is_no_loss() {
        let run = |word: &str| tests(&[&format!("t.py::finds {word} again PASSED"), "t.py::new PASSED"]);
        let mut comparison =
            Comparison::new(&tests(&["t.py::finds qzx again PASSED", "t.py::old PASSED"]), Some(&run("abc")));
        comparison.account_for(&[]);
        assert!(comparison.may_have_unstable_names());
        comparison.account_for_unstable_names(&run("abc"), &run("akc"), &[]);
        assert_eq!(comparison.lost, ["t.py::old"]);
    }

    #[test]
    fn where_names_are_not_known_counts_stand_in() {
        let before = ["_ PASSED", "_ PASSED", "t.py::a FAILED"];
        assert_eq!(verdict(&before, &["_ PASSED"; 3], NO_HUNK), "ok");
        assert_eq!(verdict(&before, &["_ PASSED"; 2], NO_HUNK), "lost: 1 test that the runner does not name");
    }

    #[test]
    fn a_file_that_did_not_load_is_no_test_to_lose() {
        assert_eq!(verdict(&["ERROR t.py"], &["t.py::a PASSED"], NO_HUNK), "ok");
    }
}
