//! `verify`, and how a proof is shown at a terminal and in CI.

use super::out::{self, BAD, DIM, GOOD, NOTABLE, PLAIN, Styled, styled};
use super::{Exit, actions, args, here};
use crate::checks::Checked;
use crate::error::RequestError;
use crate::facts::{Proof, ProofResult, WorkClaim};
use crate::gate::{self, Request, Verified};
use crate::verify::{Error, Observer};
use crate::{evidence, text};

const POINTS_SHOWN: usize = 10;

pub async fn verify(args: args::Verify) -> Result<Exit, RequestError> {
    let args::Verify { base, workflow, set, claim, accept, hunk_timeout, no_confine, json } = args;
    let (inputs, claim) = (set.into_iter().collect(), claim.unwrap_or_default());
    let request =
        Request { base, workflow, inputs, no_confine, claim, accept, hunk_timeout, ..Request::default() };
    let verified = gate::verify_change(here().await?, &request, &Progress { is_shown: !json }).await?;
    let Verified { base, merge_base, proof, checks, cautions, .. } = &verified;
    let exit = match proof.result {
        ProofResult::Refuted => Exit::Failed,
        ProofResult::NeedsReview => Exit::Waiting,
        ProofResult::Unknown if proof.claim == WorkClaim::Change => Exit::Waiting,
        ProofResult::Proven | ProofResult::Preserved | ProofResult::Unknown => Exit::Success,
    };
    if json {
        out::json(&verified);
    } else {
        styled(style_of(proof).bold(), text::one_line(&proof.headline, 600)).to_stdout();
        let mut lines = vec![labelled("base", &format!("{base}, from commit {:.12}", merge_base.0))];
        for check in checks {
            let has_failed = check.own_proof().is_some_and(|proof| proof.refuted_because.is_some());
            lines.push(labelled(
                "check",
                &format!(
                    "`{}`: {}",
                    check.name,
                    if check.passed || has_failed {
                        &check.summary
                    } else {
                        "holds, apart from its review points"
                    }
                ),
            ));
            lines.extend(
                check
                    .tail
                    .lines()
                    .filter(|_| has_failed)
                    .map(|line| styled(DIM, format!("           | {line}"))),
            );
        }
        lines.extend(proof_lines(proof));
        lines.extend(cautions.iter().map(|caution| labelled("note", &text::one_line(caution, 600))));
        if proof.result == ProofResult::NeedsReview {
            lines
                .push(labelled("next", "mend the review points, or have a person accept them: add --accept"));
        }
        lines.iter().for_each(Styled::to_stdout);
    }
    annotate(proof);
    cautions.iter().for_each(|caution| actions::annotate("warning", None, caution));
    let notes =
        String::from_iter(cautions.iter().map(|caution| format!("- ⚠ {}\n", evidence::plain(caution))));
    actions::summarise(&format!("# autopilot verify\n\n{}\n\n{notes}", evidence::proof_markdown(proof)));
    Ok(exit)
}

struct Progress {
    is_shown: bool,
}

impl Observer for Progress {
    type Error = Error;

    async fn before_command(&self, check: &str) -> Result<(), Error> {
        if self.is_shown {
            styled(DIM, format!("check {check}")).to_stderr();
        }
        Ok(())
    }

    async fn after_check(&self, _: &Checked) -> Result<(), Error> {
        Ok(())
    }

    async fn after_commands(&self) -> Result<(), Error> {
        Ok(())
    }
}

pub fn style_of(proof: &Proof) -> anstyle::Style {
    match proof.result {
        ProofResult::Proven | ProofResult::Preserved => GOOD,
        ProofResult::NeedsReview | ProofResult::Unknown => NOTABLE,
        ProofResult::Refuted => BAD,
    }
}

pub fn labelled(label: &str, text: &str) -> Styled {
    styled(DIM, format!("  {label:<9}")).and(PLAIN, text.replace('\n', "\n           "))
}

/// What follows the headline.
pub fn proof_lines(proof: &Proof) -> Vec<Styled> {
    let open = Vec::from_iter(proof.open_points().map(evidence::point_in_text));
    let more =
        open.len().checked_sub(POINTS_SHOWN).filter(|&more| more > 0).map(|more| format!("and {more} more"));
    let accepted =
        Vec::from_iter(proof.review.iter().filter(|point| point.accepted).map(|point| point.title()));
    let points = open.into_iter().take(POINTS_SHOWN).chain(more).map(|text| ("review", text));
    let accepted = (!accepted.is_empty()).then(|| ("accepted", text::some_of(&accepted, POINTS_SHOWN)));
    let details =
        evidence::proof_details(proof).into_iter().map(|(label, line)| (label, text::one_line(&line, 400)));
    points.chain(accepted).chain(details).map(|(label, text)| labelled(label, &text)).collect()
}

/// Under GitHub Actions, marks each open point and each unproven hunk where it is.
pub fn annotate(proof: &Proof) {
    match proof.result {
        ProofResult::Refuted => actions::annotate("error", None, &proof.headline),
        ProofResult::Unknown => actions::annotate("warning", None, &proof.headline),
        ProofResult::Proven | ProofResult::Preserved | ProofResult::NeedsReview => {}
    }
    for point in proof.open_points().take(POINTS_SHOWN) {
        let lines = point.line.map(|line| (line, line));
        actions::annotate_lines("error", point.path.as_deref(), lines, &evidence::point_in_text(point));
    }
    for place in proof.unproven.iter().take(POINTS_SHOWN) {
        actions::annotate_lines(
            "notice",
            Some(&place.path),
            Some((place.start, place.end)),
            "No test needs this change.",
        );
    }
}
