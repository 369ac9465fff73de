//! The proof of a change. A green suite was usually green before the work too, so four more questions are asked of it:
//!
//! | Question | What is run | Where |
//! |---|---|---|
//! | Does anything old break? | The base's tests on the new source | [`old_tests`] |
//! | Does any test need the change? | The new tests on the base's source | [`new_tests`] |
//! | Can a test still fail? | A planted test that must fail | [`planted`] |
//! | Which parts does no test need? | The tests, with one hunk of source undone at a time | [`hunks`] |
//!
//! All of that happens in a scratch copy.

mod already_red;
mod bench;
mod by_exit_code;
mod by_name;
mod change;
mod hunks;
mod new_tests;
mod old_tests;
mod planted;
mod points;

use self::bench::Bench;
use self::change::SplitChange;
pub use self::points::{Excuses, may_fail};
use super::{Baseline, Comparing, Error, Observer, PlannedCheck, Request, red};
use crate::checks::{Checked, Comparison, Outcome, Tests};
use crate::environment::Environment;
use crate::facts::{MOST_LISTED, PointKind, Proof, ReviewPoint, Tree, WorkClaim};
use crate::shell::{self, Effect};
use crate::text;
use crate::workflow::Check;

/// Judges the results of one round of checks against their base.
pub(super) struct Prover<'a, O> {
    environment: &'a Environment,
    request: &'a Request<'a>,
    /// What the checks have run on.
    tree: &'a Tree,
    bench: Bench<'a, O>,
    pub cautions: Vec<String>,
}

impl<'a, O: Observer> Prover<'a, O> {
    /// The working tree holds `left`, which differs from `tree` if the checks have changed it.
    pub fn new(
        environment: &'a Environment,
        request: &'a Request<'a>,
        [tree, left]: [&'a Tree; 2],
        observer: &'a O,
    ) -> Self {
        Self {
            environment,
            request,
            tree,
            bench: Bench::new(environment, request, left, observer),
            cautions: Vec::new(),
        }
    }

    /// Gives each result its proof, and fails it for review points that have no reason.
    pub async fn judge(&mut self, checks: &mut [(&PlannedCheck, Checked)]) -> Result<(), O::Error> {
        let found = async {
            let mut proofs = Vec::new();
            for (planned, checked) in checks.iter_mut() {
                proofs.push(self.proof_of(planned, checked).await?);
            }
            Ok::<_, O::Error>(proofs)
        };
        let proofs = found.await;
        self.bench.close().await?;
        let proofs = proofs?;
        let has_evidence = self.request.proven_trees.contains(self.tree)
            || proofs.iter().flatten().any(|it| it.fail_to_pass_count > 0);
        for ((planned, checked), proof) in checks.iter_mut().zip(proofs) {
            let Some(mut proof) = proof else { continue };
            proof.claim = self.claim_of(planned)?;
            let could_tell = proof.unknown_because.is_none() && proof.refuted_because.is_none();
            if proof.claim == WorkClaim::Change && could_tell && !has_evidence {
                let change = self.request.workspace.digest_of_change(self.request.base, self.tree).await;
                proof.review.push(ReviewPoint::no_test(&change.map_err(Error::from)?));
            }
            points::settle(self.environment, planned, &self.request.excuses, proof, &mut checked.result)?;
        }
        Ok(())
    }

    fn claim_of(&self, planned: &PlannedCheck) -> Result<WorkClaim, Error> {
        let own = planned.check().as_run().map(|run| planned.phase.claim_of(run)).transpose()?;
        Ok(self.request.claim.or(own).unwrap_or_default())
    }

    /// Whether some final check claims a change, so that a person has to accept one that no test shows.
    fn will_ask_for_a_test(&self) -> Result<bool, Error> {
        for phase in self.environment.phase_contexts(None)? {
            for run in phase.instance.final_checks().filter_map(Check::as_run) {
                if phase.claim_of(run)? == WorkClaim::Change {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// `None` if the check has failed by itself, or is one that only has to hold.
    async fn proof_of(
        &mut self,
        planned: &PlannedCheck,
        checked: &mut Checked,
    ) -> Result<Option<Proof>, O::Error> {
        let Some(run) = planned.check().as_run() else { return Ok(None) };
        let recorded = self.request.comparing.recorded();
        let written = self.environment.checker(&planned.phase).with_values(&run.command);
        if run.fails {
            red::require_new_failure(checked, &written, recorded);
            if self.will_ask_for_a_test()? {
                red::allow_for_no_test(checked, self.request.excuses.reason_for(None));
            }
            return Ok(None);
        }
        let (planned, claims) = (&planned.with_test_command(), self.claim_of(planned)? == WorkClaim::Change);
        if let Some(why) = why_nothing_is_tested(planned, checked, claims) {
            return Ok(Some(without_tests(why)));
        }

        let is_same_command =
            |baseline: &&Baseline| run.has_baseline() && text::is_masked_form(&baseline.command, &written);
        let of_run = recorded.iter().filter(is_same_command).find(|baseline| !baseline.is_pinned);
        let must_measure = match (self.request.comparing, of_run) {
            (Comparing::WithBase, _) => run.has_baseline(),
            // A command that was detected only after the work has no baseline yet.
            (Comparing::WithRecorded(_), Some(baseline)) => baseline.command.is_empty(),
            (Comparing::WithRecorded(_), None) => claims && run.claim.is_some(),
        };
        let measured = if must_measure { Some(self.measure_base(planned, checked).await?) } else { None };
        let own = measured.as_ref().or(of_run);

        let ran_none = |tests: Option<&Tests>| tests.is_some_and(|tests| tests.ran() == 0);
        let had_none = own
            .is_some_and(|own| ran_none(own.tests.as_ref()) || (measured.is_some() && own.tests.is_none()));
        if planned.detected_input().is_some()
            && had_none
            && ran_none(checked.tests.as_ref())
            && checked.has_only_test_failures
        {
            return Ok(Some(without_tests(
                "the project has no tests; add one that needs the change".to_owned(),
            )));
        }
        let baselines = Vec::from_iter(measured.iter().chain(recorded));
        let place = (self.environment, &mut self.bench);
        let still_failing = already_red::still_failing(place, (planned, self.tree), checked, &baselines);
        let Some(still_failing) = still_failing.await? else { return Ok(None) };
        let pinned = Vec::from_iter(
            recorded.iter().filter(|it| it.is_pinned && (it.tests.is_some() || is_same_command(it))),
        );
        let Some(own) = own.filter(|own| runs_tests(planned, checked, own)) else {
            let why = "this check was only searched for tests that failed before the work".to_owned();
            let proof = Proof { review: still_failing, unknown_because: Some(why), ..Proof::default() };
            return Ok((!proof.review.is_empty()).then_some(proof));
        };

        let bases = Vec::from_iter([own].into_iter().chain(pinned.iter().copied()).map(|it| &it.tree));
        let key = format!(
            "{} {bases:?} {:?} {:?} {claims}",
            planned.identity(self.environment)?,
            checked.result.tests,
            run.tests
        );
        let change = SplitChange::new(self.environment, planned, &own.tree, self.tree).await?;
        let remembered = self.request.memory.and_then(|memory| memory.borrow().proof(self.tree, &key));
        let mut proof = match remembered {
            Some((proof, renamed)) => {
                checked.result.renamed_tests = renamed;
                proof
            }
            None => {
                let mut proof =
                    Proof { review: still_failing, is_unchanged: own.tree == *self.tree, ..Proof::default() };
                let to_keep = [own].into_iter().chain(pinned.iter().copied().filter(is_same_command));
                for baseline in to_keep {
                    self.find_lost_tests(planned, checked, baseline, &change, &mut proof).await?;
                }
                if planned.phase.instance.is_in_item() && !claims {
                    // The check that has this baseline asks the questions, of all the items together.
                    return Ok((!proof.review.is_empty()).then_some(proof));
                } else {
                    self.ask(planned, checked, (own, &pinned), &change, (claims, &mut proof)).await?;
                }
                proof
            }
        };
        let has_advice = !(proof.unproven.is_empty() && proof.not_tried.is_empty());
        let can_advise = proof.unknown_because.is_none() && proof.refuted_because.is_none() && !has_advice;
        if self.request.finds_unproven_hunks && planned.check().is_final && can_advise {
            let limit = self.environment.workflow.limits.hunk_timeout;
            hunks::find_unproven(&mut self.bench, planned, checked, &change, limit, &mut proof).await?;
        }
        // What could not be found out may be, once the agent has mended something that git ignores.
        if let Some(memory) = self.request.memory.filter(|_| proof.unknown_because.is_none()) {
            memory.borrow_mut().keep_proof(
                self.tree,
                key,
                (proof.clone(), checked.result.renamed_tests.clone()),
            );
        }
        Ok(Some(proof))
    }

    async fn measure_base(
        &mut self,
        planned: &PlannedCheck,
        checked: &Checked,
    ) -> Result<Baseline, O::Error> {
        let (base, command) = (self.request.base, checked.result.command.clone().unwrap_or_default());
        if base == self.tree {
            return Ok(Baseline::of(checked.clone(), base));
        }
        let on_base = self.bench.run_check(planned, base, &[], None).await?;
        let had_command =
            self.request.comparing.recorded().iter().all(|baseline| !baseline.command.is_empty());
        self.cautions.extend(on_base.why_losses_would_not_show().filter(|_| had_command));
        Ok(Baseline { command, ..Baseline::of(on_base, base) })
    }

    async fn find_lost_tests(
        &mut self,
        planned: &PlannedCheck,
        checked: &mut Checked,
        baseline: &Baseline,
        change: &SplitChange,
        proof: &mut Proof,
    ) -> Result<(), O::Error> {
        let Some(before) = &baseline.tests else { return Ok(()) };
        let mut comparison = Comparison::new(before, checked.tests.as_ref());
        if comparison.is_even() {
            return Ok(());
        }
        let hunks = planned.phase.workspace.hunks(&baseline.tree, self.tree).await.map_err(Error::from)?;
        comparison.account_for(&hunks);
        if comparison.may_have_unstable_names()
            && let Some(first) = &checked.tests
            && let Some(second) = self.bench.run(planned, self.tree, &[]).await?.tests
        {
            comparison.account_for_unstable_names(first, &second, &hunks);
        }
        let (lost, renamed) = comparison.into_lost_and_renamed();
        checked.result.renamed_tests.extend(renamed.into_iter().take(MOST_LISTED));
        for name in lost {
            points::add(&mut proof.review, change.point(PointKind::LostTest, &name, None));
        }
        Ok(())
    }

    async fn ask(
        &mut self,
        planned: &PlannedCheck,
        checked: &Checked,
        (own, pinned): (&Baseline, &[&Baseline]),
        change: &SplitChange,
        (claims, proof): (bool, &mut Proof),
    ) -> Result<(), O::Error> {
        let mut held = Vec::new();
        for &baseline in pinned {
            held.push((
                baseline,
                SplitChange::new(self.environment, planned, &baseline.tree, self.tree).await?,
            ));
        }
        let is_named = |tests: &&Tests| tests.names_all() && !tests.are_packages();
        match checked
            .tests
            .as_ref()
            .filter(is_named)
            .filter(|_| own.tests.as_ref().is_none_or(|it| is_named(&it)))
        {
            Some(now) => {
                by_name::ask(&mut self.bench, planned, checked, now, (own, change), &held, proof).await
            }
            None => {
                let must_be_able_to_fail = claims || planned.detected_input().is_some();
                by_exit_code::ask(
                    &mut self.bench,
                    planned,
                    checked,
                    (own, change),
                    &held,
                    must_be_able_to_fail,
                    proof,
                )
                .await
            }
        }
    }
}

fn without_tests(why: String) -> Proof {
    Proof { has_no_tests: true, unknown_because: Some(why), ..Proof::default() }
}

/// For the project's test command, or one that is to show a change, if it is plain that it can't.
fn why_nothing_is_tested(planned: &PlannedCheck, checked: &Checked, claims: bool) -> Option<String> {
    let is_for_tests =
        planned.detected_input().is_some() || (claims && planned.check().as_run()?.claim.is_some());
    match checked
        .result
        .command
        .as_deref()
        .filter(|_| is_for_tests && checked.result.passed && checked.tests.is_none())
    {
        None if planned.detected_input().is_some() && checked.output.is_none() => Some(
            "no test command was found in the project; add tests, or give a command with --set test='…'"
                .to_owned(),
        ),
        Some(command)
            if pattern!(r"^\s*(?:(?:true|:|exit 0|echo\b[^;&|]*)\s*(?:;|&&|$)\s*)+$").is_match(command) =>
        {
            Some(by_exit_code::cannot_fail(command))
        }
        _ => None,
    }
}

/// Other checks, such as a linter, only have to hold.
fn runs_tests(planned: &PlannedCheck, checked: &Checked, baseline: &Baseline) -> bool {
    let is_declared =
        planned.check().as_run().is_some_and(|run| run.claim.is_some() || !run.tests.is_empty());
    let steps = shell::steps(checked.result.command.as_deref().unwrap_or_default());
    let says_so = |text: &str| pattern!(r"(?i)test|\bspecs?\b").is_match(text);
    let has_test_step =
        steps.iter().any(|step| step.effect() != Effect::None && says_so(&step.words.join(" ")));
    let has_ever_run_any =
        |tests: &Tests| tests.cases.iter().any(|test| test.outcome != Outcome::Broken) || tests.ran() > 0;
    checked.tests.iter().chain(&baseline.tests).any(has_ever_run_any)
        || is_declared
        || planned.detected_input().is_some()
        || has_test_step
        || (says_so(&planned.check().name) && steps.iter().any(|step| step.effect() != Effect::None))
}
