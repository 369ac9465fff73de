//! `gate`.

use std::path::Path;

use super::out::{self, BAD, DIM, GOOD, NOTABLE, PLAIN, styled};
use super::{Exit, actions, args, here, verify};
use crate::facts::{RunId, is_name};
use crate::gate::{self, Request, Verdict};
use crate::workspace::Workspace;
use crate::{evidence, text};

pub async fn gate(args: args::Gate) -> Exit {
    let mut verdict = match here().await {
        Ok(checkout) => gate::gate(checkout.clone(), &request(&checkout, &args)).await,
        Err(refusal) => Verdict::of_error(&refusal),
    };
    let mut seen = std::collections::BTreeSet::new();
    verdict.cautions.retain(|note| seen.insert(note.clone()));

    let headline = match (&verdict.run_id, &verdict.tree) {
        (Some(id), Some(tree)) if verdict.passed => {
            format!("gate passed: run {id} is verified on this tree, {tree:.12}")
        }
        (Some(id), _) => format!("gate failed: run {id} does not prove this checkout"),
        (None, _) => "gate failed".to_owned(),
    };
    if args.json {
        out::json(&verdict);
    } else {
        styled(if verdict.passed { GOOD } else { BAD }.bold(), &headline).to_stdout();
        let line = |style, mark, text: &str| {
            styled(style, format!("  {mark} ")).and(PLAIN, text.replace('\n', "\n    ")).to_stdout()
        };
        for reason in &verdict.reasons {
            line(BAD, '✗', &reason.message);
        }
        for check in &verdict.checks {
            if check.passed {
                line(GOOD, '✓', &format!("check `{}` passes on this checkout: {}", check.name, check.summary))
            } else {
                check.tail.lines().for_each(|line| styled(DIM, format!("    | {line}")).to_stdout())
            }
        }
        for note in &verdict.cautions {
            line(NOTABLE, '!', &text::one_line(note, 600));
        }
        let of_run = verdict.summary.as_ref().and_then(|summary| summary.proof.as_ref());
        let headline =
            verdict.proof.as_ref().map(|proof| &proof.headline).or(of_run.filter(|_| verdict.passed));
        let headline = headline.map(|text| verify::labelled("proof", &text::one_line(text, 600)));
        headline
            .into_iter()
            .chain(verdict.proof.iter().flat_map(verify::proof_lines))
            .for_each(|line| line.to_stdout());
    }
    annotate(&verdict, &headline);
    if verdict.passed { Exit::Success } else { Exit::Failed }
}

fn request(checkout: &Workspace, args: &args::Gate) -> Request {
    let evidence = args.evidence.as_ref().map(|named| match checkout.evidence_dir(&RunId(named.clone())) {
        of_run if is_name(named) && (of_run.is_dir() || !Path::new(named).is_dir()) => of_run,
        _ => std::path::absolute(named).unwrap_or_default(),
    });
    let args::Gate { allow_rehearsal, rerun, base, workflow, set, .. } = args;
    Request {
        evidence,
        allow_rehearsal: *allow_rehearsal,
        rerun: *rerun,
        no_confine: args.no_confine,
        base: base.clone(),
        workflow: workflow.clone(),
        inputs: set.iter().cloned().collect(),
        claim: args.claim.unwrap_or_default(),
        accept: args.accept,
        hunk_timeout: None,
    }
}

fn annotate(verdict: &Verdict, headline: &str) {
    for reason in &verdict.reasons {
        actions::annotate("error", reason.paths.first().map(String::as_str), &reason.message);
    }
    for note in &verdict.cautions {
        actions::annotate("warning", None, note);
    }
    verdict.proof.iter().filter(|proof| proof.refuted_because.is_none()).for_each(verify::annotate);
    let proof =
        verdict.proof.as_ref().map(|proof| evidence::proof_markdown(proof) + "\n\n").unwrap_or_default();
    let checks = verdict
        .checks
        .iter()
        .filter(|check| check.passed)
        .map(|check| format!("✓ check {}: {}", check.name, check.summary));
    let reasons = verdict.reasons.iter().map(|reason| format!("✗ {}", reason.message));
    let lines = reasons.chain(checks).chain(verdict.cautions.iter().map(|note| format!("⚠ {note}")));
    let list: String = lines.map(|line| format!("- {}\n", evidence::plain(&line))).collect();
    // Written afresh from the events: `report.md` itself is the pull request's to write.
    let report = verdict.report.as_ref().map(evidence::markdown);
    let report = report.or(verdict.summary.as_ref().map(evidence::summary_markdown)).unwrap_or_default();
    actions::summarise(&format!("# {}\n\n{proof}{list}\n{report}", evidence::plain(headline)));
}
