//! `clean`.

use std::collections::BTreeSet;
use std::time::Duration;

use super::out::{self, NOTABLE, PLAIN, styled};
use super::{Exit, args, here};
use crate::cluster::Mirror;
use crate::control::{self, CleanOptions, Pruned, Step};
use crate::error::RequestError;
use crate::facts::RunId;
use crate::store;

const USUAL_AGE: Duration = Duration::from_secs(30 * 24 * 3600);

pub async fn clean(
    args::Clean { ids, older_than, evidence, dry_run }: args::Clean,
) -> Result<Exit, RequestError> {
    let checkout = here().await?;
    let mut runs = BTreeSet::new();
    for id in &ids {
        let has_evidence = checkout.evidence_dir(id).is_dir() || checkout.record_dir(id).is_dir();
        match store::find(&checkout, Some(id.clone())) {
            Ok(id) => drop(runs.insert(id)),
            Err(_) if evidence && has_evidence => {}
            Err(refusal) => return Err(refusal),
        }
    }
    let how = CleanOptions {
        older_than: older_than.unwrap_or(if ids.is_empty() { USUAL_AGE } else { Duration::ZERO }),
        is_named: !ids.is_empty(),
        dry_run,
    };
    if ids.is_empty() {
        runs.extend(store::run_ids(&checkout).into_iter().chain(checkout.runs_with_worktrees()));
    }
    let removed = if dry_run { "would remove" } else { "removed" };
    let (mut exit, mut steps) = (Exit::Success, 0);
    for id in runs {
        // One damaged run must not keep the others from being cleaned.
        let done = async {
            if let Some(mirror) = Mirror::of(&checkout, &id)?.filter(|mirror| mirror.is_running() && !dry_run)
            {
                mirror.refresh_or_make_local().await?;
            }
            control::clean(&checkout, &id, &how).await
        };
        let mut done = done.await.unwrap_or_else(|refusal| {
            out::refusal(&refusal);
            exit = Exit::Precondition;
            Vec::new()
        });
        steps += done.len();
        done.retain(|step| !(evidence && matches!(step, Step::KeptEvidence(_))));
        show_steps(&id, done, dry_run);
    }
    let pruned = if evidence { control::prune_evidence(&checkout, &ids, &how).await? } else { Vec::new() };
    for Pruned { name, was_committed } in &pruned {
        let next = if *was_committed && !dry_run { "; commit that removal" } else { "" };
        styled(PLAIN, format!("{name}: {removed} its evidence{next}")).to_stdout();
    }
    if steps + pruned.len() == 0 {
        out::result("nothing to clean");
    }
    Ok(exit)
}

pub fn show_steps(id: &RunId, done: Vec<Step>, dry_run: bool) {
    let (saved, removed) = if dry_run { ("would save", "would remove") } else { ("saved", "removed") };
    for step in done {
        match step {
                Step::Saved { branch } => {
                    styled(NOTABLE, format!("{id}: {saved} unfinished work to branch {branch}"))
                }
                Step::RemovedWorktree(dir) => {
                    styled(PLAIN, format!("{id}: {removed} worktree {}", dir.display()))
                }
                Step::KeptEvidence(dir) => {
                    styled(PLAIN, format!("{id}: {saved} its evidence to {}", out::near(&dir)))
                }
                Step::KeptFiles(dir) => styled(
                    NOTABLE,
                    format!("{id}: versions of your files that exist nowhere else are in {}; delete them when you no longer need them", dir.display()),
                ),
                Step::Recovered(what) => styled(NOTABLE, format!("{id}: {what}")),
                Step::RemovedRun => styled(PLAIN, format!("{id}: {removed} the run")),
                Step::KeptRun { why } => {
                    styled(PLAIN, format!("{id}: kept the run, because {why}; to remove it: autopilot clean {id}"))
                }
                Step::Left { why } => styled(NOTABLE, format!("{id}: not cleaned, because {why}")),
            }
            .to_stdout();
    }
}
