//! What the tests show of a change: whether any needs it, whether an old one breaks, and what a person has to judge.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Digest;
use crate::text;

/// How many tests and places a proof names in each of its lists. All review points are kept.
pub const MOST_LISTED: usize = 200;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Proof {
    pub result: ProofResult,
    /// The result and its figures, in one line.
    pub headline: String,
    pub claim: WorkClaim,
    /// Tests that are new, edited or were red, that fail on the base's source, and that pass on the new.
    pub fail_to_pass: Vec<String>,
    /// How many of those there are. Only the first 200 are listed.
    pub fail_to_pass_count: u64,
    /// None of them got as far as an assertion on the base's source: they do not load or compile there.
    pub only_fail_to_load: bool,
    /// How many tests passed on the base, unless only an exit code is known.
    pub old_tests: Option<u64>,
    pub review: Vec<ReviewPoint>,
    /// Tests that both passed and failed on one tree, and so prove nothing.
    pub flaky: Vec<String>,
    /// Changed source that can be undone without any test failing.
    pub unproven: Vec<Lines>,
    /// Changed source that there was no time to undo.
    pub not_tried: Vec<Lines>,
    /// Tests that the base did not have, whether or not they need the change.
    pub added_tests: Vec<String>,
    /// Old tests that were edited, and raise no review point.
    pub edited_tests: Vec<String>,
    /// Why the result is `refuted`.
    pub refuted_because: Option<String>,
    /// Why the questions could not be asked, and what would settle it.
    pub unknown_because: Option<String>,
    /// The project's test command can't fail, or there is none. A run is then not verified, whatever its claim.
    pub has_no_tests: bool,
    /// The tree is that of the base.
    pub is_unchanged: bool,
    /// Which further questions were not asked, and why.
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ProofResult {
    /// Some test needs the change, and no review point is open.
    Proven,
    /// Nothing old broke, but no test tells the new source from the old.
    Preserved,
    /// The checks hold, apart from review points that only a person can accept.
    NeedsReview,
    /// A check fails, a test can no longer fail, or a change was claimed and nothing changed.
    Refuted,
    /// The checks hold, but the questions could not be asked.
    #[default]
    Unknown,
}

/// What the work must show.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum WorkClaim {
    /// Only that nothing old breaks.
    #[default]
    None,
    /// Some test must need the change.
    Change,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReviewPoint {
    pub kind: PointKind,
    /// The test's name, or a file's path if the point is about all of it. There is none for `no_test`.
    pub test: Option<String>,
    /// The agent's, or the key of the workflow that allows it.
    pub reason: Option<String>,
    pub accepted: bool,
    /// Relative to the top of the working tree.
    pub path: Option<String>,
    /// Where the test is now.
    pub line: Option<usize>,
    pub before: Option<String>,
    pub after: Option<String>,
    /// How the test fails, or failed as the base had it.
    pub failure: Option<String>,
    /// It stays the same for as long as the test's before and after do, and so does a person's acceptance.
    pub id: Digest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PointKind {
    /// It fails on the new source as the base had it and passes as edited, or an edit has left its body empty.
    ChangedTest,
    /// It is gone or newly skipped, and was not renamed.
    LostTest,
    /// It failed before the work, and still fails.
    StillFailing,
    /// A change is claimed, and no test needs it.
    NoTest,
}

/// Lines of a file as it is now, counted from 1.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Lines {
    pub path: String,
    pub start: usize,
    pub end: usize,
}

/// The agent's reason for some review points.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Explanation {
    /// A test's name, a pattern of names in which `*` is any text, or `no_test` if no test shows the change.
    pub about: String,
    /// Why that is right, for the person who will review it.
    pub reason: String,
}

impl Proof {
    pub fn refuted(why: impl Into<String>) -> Self {
        Self { refuted_because: Some(why.into()), ..Self::default() }.concluded()
    }

    pub fn open_points(&self) -> impl Iterator<Item = &ReviewPoint> {
        self.review.iter().filter(|point| !point.accepted)
    }

    /// A change was claimed, nothing has changed, and the agent has said why.
    pub fn reason_for_no_change(&self) -> Option<&str> {
        let point = self.review.iter().find(|point| point.kind == PointKind::NoTest && self.is_unchanged);
        point?.reason.as_deref()
    }

    /// The one proof of several checks. The worst result wins, and any of them can meet a claim.
    pub fn of_all(proofs: impl IntoIterator<Item = Self>) -> Option<Self> {
        let mut all = proofs.into_iter().reduce(Self::joined)?;
        if all.fail_to_pass_count > 0 || all.unknown_because.is_some() {
            all.review.retain(|point| point.kind != PointKind::NoTest);
        }
        Some(all.concluded())
    }

    fn joined(mut self, other: Self) -> Self {
        fn add<T: PartialEq>(list: &mut Vec<T>, more: Vec<T>) -> usize {
            let (offered, new) =
                (more.len(), Vec::from_iter(more.into_iter().filter(|it| !list.contains(it))));
            let repeated = offered - new.len();
            list.extend(new);
            repeated
        }
        let is_firm = |proof: &Self| proof.fail_to_pass_count > 0 && !proof.only_fail_to_load;
        self.only_fail_to_load =
            (self.only_fail_to_load || other.only_fail_to_load) && !is_firm(&self) && !is_firm(&other);
        self.fail_to_pass_count +=
            other.fail_to_pass_count.saturating_sub(add(&mut self.fail_to_pass, other.fail_to_pass) as u64);
        self.old_tests = self.old_tests.into_iter().chain(other.old_tests).reduce(|sum, more| sum + more);
        let known = std::collections::BTreeSet::from_iter(self.review.iter().map(|point| point.id.clone()));
        self.review.extend(other.review.into_iter().filter(|point| !known.contains(&point.id)));
        // A part is needed if any check needs it.
        let is_unproven_there = |lines: &Lines| other.unproven.contains(lines);
        let undecided = self.unproven.iter().filter(|lines| other.not_tried.contains(lines)).cloned();
        self.not_tried.retain(|lines| is_unproven_there(lines) || other.not_tried.contains(lines));
        self.not_tried.extend(undecided);
        self.unproven.retain(is_unproven_there);
        add(&mut self.flaky, other.flaky);
        add(&mut self.added_tests, other.added_tests);
        add(&mut self.edited_tests, other.edited_tests);
        add(&mut self.notes, other.notes);
        Self {
            claim: self.claim.max(other.claim),
            refuted_because: self.refuted_because.or(other.refuted_because),
            unknown_because: self.unknown_because.or(other.unknown_because),
            has_no_tests: self.has_no_tests || other.has_no_tests,
            is_unchanged: self.is_unchanged || other.is_unchanged,
            ..self
        }
    }

    /// Works out the result and the headline from the other fields.
    pub fn concluded(mut self) -> Self {
        let is_empty_claim =
            self.claim == WorkClaim::Change && self.is_unchanged && self.unknown_because.is_none();
        let (result, words) = if let Some(why) = &self.refuted_because {
            (ProofResult::Refuted, why.clone())
        } else if self.reason_for_no_change().is_some() {
            (ProofResult::Preserved, "nothing has changed".to_owned())
        } else if is_empty_claim {
            (ProofResult::Refuted, "a change is claimed, but nothing has changed".to_owned())
        } else if self.open_points().next().is_some() {
            (ProofResult::NeedsReview, self.open_points_in_words())
        } else if let Some(why) = &self.unknown_because {
            (ProofResult::Unknown, why.clone())
        } else if let Some(evidence) = self.evidence_in_words() {
            (ProofResult::Proven, format!("{evidence}, and {}", self.old_tests_in_words()))
        } else if self.is_unchanged {
            (ProofResult::Preserved, format!("nothing has changed, and {}", self.old_tests_in_words()))
        } else {
            (ProofResult::Preserved, format!("{}, and no test needs this change", self.old_tests_in_words()))
        };
        (self.result, self.headline) = (result, format!("{}: {words}", result.to_string().replace('_', " ")));
        self
    }

    fn evidence_in_words(&self) -> Option<String> {
        let count = Some(self.fail_to_pass_count).filter(|&count| count > 0)?;
        let tests =
            if self.old_tests.is_none() { "the test command".to_owned() } else { counted(count, "test") };
        let verb = match (self.only_fail_to_load, count == 1 || self.old_tests.is_none()) {
            (false, true) => "fails",
            (false, false) => "fail",
            (true, true) => "does not load or compile",
            (true, false) => "do not load or compile",
        };
        let aside = if self.only_fail_to_load { " (weaker evidence than a failed assertion)" } else { "" };
        Some(format!("{tests} {verb} without this change{aside}"))
    }

    fn old_tests_in_words(&self) -> String {
        let accepted = self.review.iter().filter(|point| point.kind != PointKind::NoTest).count();
        match self.old_tests {
            _ if accepted > 0 => format!(
                "the old tests still pass, apart from {}",
                counted(accepted as u64, "accepted review point")
            ),
            None => "the old tests still pass".to_owned(),
            Some(0) => "no test passed before it".to_owned(),
            Some(1) => "the 1 old test still passes".to_owned(),
            Some(count) => format!("all {} still pass", counted(count, "old test")),
        }
    }

    fn open_points_in_words(&self) -> String {
        use PointKind::{ChangedTest, LostTest, NoTest, StillFailing};
        let of_kind = |kind: PointKind| {
            let count = self.open_points().filter(|point| point.kind == kind).count();
            (count > 0).then(|| kind.in_words(count))
        };
        let parts = [ChangedTest, LostTest, StillFailing, NoTest].into_iter().filter_map(of_kind);
        Vec::from_iter(parts.chain(self.evidence_in_words())).join("; ")
    }
}

/// `1,991 old tests`.
fn counted(count: u64, noun: &str) -> String {
    let digits = count.to_string().into_bytes();
    let groups = Vec::from_iter(digits.rchunks(3).rev().map(String::from_utf8_lossy));
    format!("{} {noun}{}", groups.join(","), if count == 1 { "" } else { "s" })
}

impl PointKind {
    /// The key of a check that accepts such points beforehand.
    pub fn allowing_key(self) -> &'static str {
        match self {
            Self::ChangedTest => "allow_changed",
            Self::LostTest => "allow_lost",
            Self::StillFailing => "allow_failing",
            Self::NoTest => "claim",
        }
    }

    /// What `count` points of this kind say.
    pub fn in_words(self, count: usize) -> String {
        let tests = text::count(count, "test");
        match (self, count) {
            (Self::ChangedTest, 1) => "1 old test was changed in what it checks".to_owned(),
            (Self::ChangedTest, _) => format!("{count} old tests were changed in what they check"),
            (Self::LostTest, _) => format!("{tests} gone or newly skipped"),
            (Self::StillFailing, 1) => "1 test failed before the work and still fails".to_owned(),
            (Self::StillFailing, _) => format!("{tests} failed before the work and still fail"),
            (Self::NoTest, _) => "no test fails without this change".to_owned(),
        }
    }
}

impl ReviewPoint {
    /// It is about the whole change, so an acceptance holds for as long as the digest of that stays the same.
    pub fn no_test(change: &Digest) -> Self {
        Self::without_texts(PointKind::NoTest, None, &change.to_string())
    }

    pub fn still_failing(test: &str, failure: Option<String>) -> Self {
        Self { failure, ..Self::without_texts(PointKind::StillFailing, Some(test.to_owned()), test) }
    }

    fn without_texts(kind: PointKind, test: Option<String>, identity: &str) -> Self {
        let (reason, accepted, path, line, before, after, failure) = Default::default();
        Self {
            kind,
            test,
            reason,
            accepted,
            path,
            line,
            before,
            after,
            failure,
            id: Digest::of(format!("{kind} {identity}")),
        }
    }

    pub fn is_excused(&self) -> bool {
        self.accepted || self.reason.is_some()
    }

    /// `changed_test: tests/test_leap.py::test_2100`.
    pub fn title(&self) -> String {
        format!("{}: {}", self.kind, self.test.clone().unwrap_or_else(|| self.kind.in_words(1)))
    }
}

impl fmt::Display for Lines {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { path, start, end } = self;
        if start == end { write!(out, "{path}:{start}") } else { write!(out, "{path}:{start}-{end}") }
    }
}

// People read the same words that scripts do.
impl fmt::Display for ProofResult {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(out)
    }
}

impl fmt::Display for PointKind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(out)
    }
}

impl std::str::FromStr for WorkClaim {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_lowercase().as_str() {
            "none" => Ok(Self::None),
            "change" => Ok(Self::Change),
            _ => Err(format!("a claim is `change` or `none`, and not `{}`", text::one_line(text, 40))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn point(kind: PointKind) -> ReviewPoint {
        ReviewPoint::without_texts(kind, None, "")
    }

    fn proven() -> Proof {
        Proof { fail_to_pass_count: 2, old_tests: Some(1991), ..Proof::default() }
    }

    #[test]
    fn the_headline_has_the_result_and_its_figures() {
        let headline = proven().concluded().headline;
        assert_eq!(headline, "proven: 2 tests fail without this change, and all 1,991 old tests still pass");
    }

    #[test]
    fn the_worst_result_wins_and_one_check_can_meet_a_claim() {
        let unmet =
            Proof { claim: WorkClaim::Change, review: vec![point(PointKind::NoTest)], ..Proof::default() };
        let lost = Proof { review: vec![point(PointKind::LostTest)], ..Proof::default() };
        let unknown = Proof { unknown_because: Some("why".into()), ..Proof::default() };
        for (proofs, result) in [
            (vec![unmet.clone(), Proof::default()], ProofResult::NeedsReview),
            (vec![unmet, proven()], ProofResult::Proven),
            (vec![proven(), unknown.clone()], ProofResult::Unknown),
            (vec![unknown, lost.clone()], ProofResult::NeedsReview),
            (vec![lost, Proof::refuted("lint"), proven()], ProofResult::Refuted),
        ] {
            assert_eq!(Proof::of_all(proofs).unwrap().result, result);
        }
    }

    #[test]
    fn a_claim_without_a_change_is_refuted_unless_the_agent_says_why() {
        let result = |point| {
            Proof { claim: WorkClaim::Change, is_unchanged: true, review: vec![point], ..Proof::default() }
                .concluded()
                .result
        };
        assert_eq!(result(ReviewPoint { accepted: true, ..point(PointKind::NoTest) }), ProofResult::Refuted);
        assert_eq!(
            result(ReviewPoint { reason: Some("fixed already".into()), ..point(PointKind::NoTest) }),
            ProofResult::Preserved
        );
    }
}
